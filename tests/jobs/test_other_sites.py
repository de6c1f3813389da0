"""Sites with several clusters, wrapped commands or private jobs, and folders that were copied."""

import getpass
import json
import shutil
from pathlib import Path

import pytest

from jobs.project import ADAM, PRETRAINING, with_seeds
from jobs.site import Site
from oml_runner.run.jobs import slurm_commands as commands
from oml_runner.run.jobs.ledger import Ledger
from support.commands import TINY_SINE
from support.faults import full_disk


@pytest.fixture
def site(tmp_path, monkeypatch):
    yield Site(tmp_path, monkeypatch)
    commands._config.cache_clear()


@pytest.mark.parametrize(
    "way",
    [
        "cluster = 'b'",
        "cluster = 'a,b'",
        "sbatch.cluster = 'b'",
        "SBATCH_CLUSTERS",
        "SLURM_CLUSTERS",
        "wrapper",
    ],
)
def test_jobs_on_another_cluster_are_followed_and_cancelled_there(site, way):
    site.spec(TINY_SINE.replace("steps = 5", "steps = 6"), "other")
    site.submit(study="other")
    with site.monkeypatch.context() as patch:
        if way == "wrapper":
            site.wrap("sbatch", 'echo "#SBATCH --clusters=b" >> "${@: -1}"; $REAL "$@"')
        elif way.isupper():
            patch.setenv(way, "b")
        else:
            site.profile(way)
        site.submit()
    site.profile()
    assert (site.states(), site.submitted(), site.live()) == (
        {"queued"},
        [],
        [("a", "100"), ("b", "100")],
    )
    site.run("oml-jobs", "cancel", "tiny")
    assert site.live() == [("a", "100")]


def test_jobs_are_found_from_the_login_node_of_another_cluster(site):
    site.submit()
    site.change(home="b")
    assert (site.states(), site.submitted()) == ({"queued"}, [])


def test_a_job_waits_only_for_jobs_of_its_own_cluster(site):
    site.submit()
    site.spec(TINY_SINE + ADAM)
    site.profile(cluster="b")
    site.submit()
    assert [job["after"] for job in site["jobs"]] == [None, None]


@pytest.mark.parametrize(
    "wrapper",
    [
        'echo "Your last job 7 used 3% of its memory"; $REAL "$@"; echo Bye',
        '$REAL "$@" | cut -d" " -f4',
        '$REAL "$@" > /dev/null; echo "Queued. Your job 7 is still running"',
    ],
    ids=["banner", "id alone", "no id"],
)
@pytest.mark.parametrize("ids", [["100"], ["100_0", "100_1"]], ids=["job", "array"])
def test_a_wrapper_of_sbatch_hides_no_job(site, wrapper, ids):
    site.spec(with_seeds(len(ids)))
    site.wrap("sbatch", wrapper)
    site.wrap(
        "squeue", 'echo "| Down | on | Monday | 3 |"; echo "12 nodes are drained"; $REAL "$@"'
    )
    assert (site.submitted(), site.submitted(), site.states()) == (ids, [], {"queued"})
    assert list(site.store.jobs().glob(f"*/{ids[-1]}_submitted.pkl"))
    site.change(jobs=[])
    assert site.states() == {"failed"}


@pytest.mark.parametrize("status", [0, 1])
def test_a_refusal_on_standard_output_is_passed_on(site, status):
    site.wrap("sbatch", f'echo "Rejected: job 7 has used up your budget"; exit {status}')
    assert "has used up your budget" in site.submit(expect=1).stderr
    assert site.states() == {"new"}


def test_a_colleagues_hidden_job_does_not_count_as_ended(site):
    site.submit()
    ledger = Ledger(site.store)
    [submission], [job] = ledger.read()[0], site["jobs"]
    ledger.save(submission.model_copy(update={"user": "colleague"}))
    site.change(private="jobs", jobs=[job | {"user": "colleague"}])
    assert site.submitted() == []
    assert "another user's job" in site.status()[PRETRAINING]["reason"]
    assert "Can't stop job 100" in site.run("oml-jobs", "cancel", "tiny", expect=1).stderr
    site.change(private="none", jobs=[])
    assert len(site.submitted()) == 1


def test_squeue_is_asked_for_one_users_jobs(site):
    site.submit()
    site.status()
    asked = [call for call in site["calls"] if call[0] == "squeue"]
    assert {f"--user={getpass.getuser()}" in call for call in asked} == {True}


def test_jobs_of_an_earlier_spec_are_named_and_can_be_cancelled_alone(site):
    site.submit()
    said = site.submit("--set", "pretrain.oml.steps=6").stderr
    assert "still has job 100," in said
    site.run(*said.partition("cancel them with: ")[2].splitlines()[0].split())
    assert site.live() == [("a", "101")]


def test_a_copy_neither_waits_for_nor_cancels_the_originals_jobs(site):
    site.submit()
    shutil.copytree(site.store.root, "copy")
    site.run("oml-jobs", "cancel", "tiny", "--results", "copy")
    assert site.submitted("--results", "copy") == ["101"]
    site.run("oml-jobs", "cancel", "tiny", "--results", "copy")
    assert site.live() == [("a", "100")]
    Path("link").symlink_to(site.store.root)
    assert site.submitted("--results", "link") == []


def test_clean_keeps_a_queued_jobs_files_until_it_has_ended(site):
    site.submit()
    site.store.write_manifest(site.store.read_manifest("tiny") | {"runs": []})

    def unneeded():
        return json.loads(site.run("oml-results", "clean", "--json").stdout)["unneeded"]

    assert unneeded() == []
    site.change(jobs=[])
    assert [name.partition("/")[0] for name in unneeded()] == ["code", "jobs"]


def test_a_damaged_record_blocks_only_while_its_job_lives(site):
    site.profile(cluster="b")
    site.submit()
    [record] = site.store.jobs().glob("*/submission.json")
    record.write_bytes(record.read_bytes().replace(b"100", b"101"))
    assert "submission.json is damaged" in site.submit(expect=1).stderr
    site.change(jobs=[])
    assert len(site.submitted()) == 1


def test_a_disk_that_fills_at_any_write_of_a_submission_leaves_exactly_one_job(site):
    site.submit()
    site.change(jobs=[])
    for room in range(100):
        shutil.rmtree(site.store.jobs())
        with full_disk(site.store.root, room) as disk:
            done = site.submit(expect=None)
        assert ("No space left" in done.stderr) == disk.filled
        site.submit()
        assert len(site.live()) == 1
        assert list(site.store.jobs().glob("*/100_submitted.pkl"))
        site.change(jobs=[])
        if not disk.filled:
            break
    assert 3 < room < 99
