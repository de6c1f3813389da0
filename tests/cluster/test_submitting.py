"""What reaches the queue. The jobs are held, so none of them runs."""

import json
import re
import signal

import pytest

from jobs.project import ADAM, EVALUATION, PRETRAINING, with_seeds
from support.commands import TINY_SINE, wait_until

HOLD = "[sbatch]\nhold = true"
both = pytest.mark.parametrize("cluster", ["plain", "accounted"], indirect=True)
with_accounting = pytest.mark.parametrize("cluster", ["accounted"], indirect=True)


@pytest.fixture
def project(project):
    project.spec(with_seeds(2))
    project.profile(HOLD)
    return project


@both
def test_a_repeated_command_queues_only_what_is_new(project, cluster):
    printed = project.submit().stdout
    (array,) = set(cluster.queue("%F").values())
    assert printed == f"Submitted job {array}_[0-1]\n"
    assert "4 run(s) were queued already" in project.submit().stderr
    assert len(cluster.queue()) == 2
    project.spec(with_seeds(3))
    plan = json.loads(project.run("oml-run", "tiny.toml", "--dry-run", "--json").stdout)
    assert plan["evaluations"] == {"new": 1, "queued": 2, "done": 0}
    assert len(project.submitted()) == 1
    assert {entry["job"] for entry in project.status().values()} == set(cluster.queue())
    assert "Queued (6): JobHeldUser" in project.run("oml-jobs", "status").stdout


def test_commands_at_the_same_moment_queue_each_run_once(project, cluster):
    project.wrap("sbatch", 'sleep 2; exec "$REAL" "$@"')
    commands = [project.start("oml-run", "tiny.toml", "--cluster", "site") for _ in range(3)]
    printed = [command.communicate()[0] for command in commands]
    assert [command.returncode for command in commands] == [0, 0, 0]
    assert "".join(printed).count("Submitted") == 1
    assert len(cluster.queue()) == 2


def test_a_failed_query_submits_and_cancels_nothing(project, cluster):
    jobs = project.submitted()
    project.wrap("squeue", "echo 'slurm_load_jobs error: Socket timed out' >&2; exit 1")
    assert "Socket timed out. Nothing was submitted" in project.submit(expect=1).stderr
    assert "Nothing was cancelled" in project.run("oml-jobs", "cancel", "tiny", expect=1).stderr
    assert project.states() == {"queued"}
    assert sorted(cluster.queue()) == jobs


def test_the_users_squeue_settings_hide_no_job(project):
    project.submit()
    project.environment |= {"SQUEUE_PARTITION": "urgent", "SQUEUE_USERS": "nobody"}
    assert project.submitted() == []


def test_a_job_that_sbatch_denies_having_queued_is_found(project, cluster):
    project.wrap("sbatch", '"$REAL" "$@"; echo "sbatch: error: Socket timed out" >&2; exit 1')
    project.submit(expect=1)
    project.unwrap("sbatch")
    assert project.submitted() == []
    assert len(cluster.queue()) == 2


def test_a_command_killed_before_sbatch_leaves_nothing_in_the_way(project):
    project.wrap("sbatch", "kill -9 $PPID")
    project.submit(expect=-signal.SIGKILL)
    assert project.states() == {"new"}
    project.unwrap("sbatch")
    assert len(project.submitted()) == 2


def test_arrays_are_split_at_the_sites_limit(project, cluster):
    project.spec(with_seeds(13))
    project.profile(HOLD, array_parallelism=2)
    assert len(project.submitted()) == 13
    arrays = list(cluster.queue("%F").values())
    assert sorted(arrays.count(array) for array in set(arrays)) == [1, 6, 6]
    assert "ArrayTaskThrottle=2" in cluster.run("scontrol", "show", "job", min(arrays, key=int))


@with_accounting
def test_the_same_command_finishes_a_submission_that_was_partly_refused(project, cluster):
    project.spec(with_seeds(4))
    project.profile(HOLD, account="small", array_size=2)
    refused = project.submit(expect=1)
    assert "2 job(s) were submitted and 2 were not" in refused.stderr
    assert "limits how many jobs may wait" in refused.stderr
    assert refused.stdout.count("Submitted job") == 1
    assert project.states() == {"queued", "new"}
    project.profile(HOLD, array_size=2)
    assert len(project.submitted()) == 2
    assert len(cluster.queue()) == 4


@with_accounting
@pytest.mark.parametrize(
    ("keys", "cause", "fix"),
    [
        ({"partition": "nowhere"}, "invalid partition", "Check partition"),
        ({"account": "nobody"}, "Invalid account", "Check account"),
        ({"qos": "gold"}, "Invalid qos", "Check qos"),
        ({"constraint": "fast"}, "Invalid feature", "Check constraint"),
        ({"gres": "fpga:1"}, "Invalid generic resource", "Check gpus_per_node or gres"),
        ({"memory_gb": 9000}, "Memory specification", "Lower memory_gb"),
        ({"more": "[sbatch]\nno-such = 1"}, "unrecognized option", "Check the options"),
    ],
)
def test_a_refusal_gives_the_cause_and_the_fix(project, cluster, keys, cause, fix):
    project.profile(**keys)
    message = project.submit(expect=1).stderr
    assert cause in message
    assert fix in message
    assert "site.toml" in message
    assert not cluster.queue()


def test_a_job_that_can_never_start_says_why(project):
    project.profile(partition="short", time_minutes=30)
    project.submit()
    wait_until(
        lambda: "Lower time_minutes" in project.status()[PRETRAINING]["reason"], "SLURM objects"
    )


@pytest.mark.parametrize("request_for_gpus", [{"gres": "gpu:2"}, {"gpus_per_node": 2}])
def test_the_job_is_what_the_dry_run_showed(project, cluster, request_for_gpus):
    comment = "it's $(two) words # and more"
    project.profile(f'{HOLD}\ncomment = "{comment}"', partition="main", **request_for_gpus)
    project.environment |= {"SBATCH_PARTITION": "urgent", "SBATCH_TIMELIMIT": "1"}
    shown = json.loads(project.submit("--dry-run", "--json").stdout)["script"]
    job = project.submitted()[0]
    sent = cluster.run("scontrol", "write", "batch_script", job, "-")
    assert re.sub(r"oml-tiny-\w+", "", sent).strip() == re.sub(r"oml-tiny-\w+", "", shown).strip()
    assert re.fullmatch(
        rf"main 20:00 \S*gpu:2 {re.escape(comment)}", cluster.queue("%P %l %b %k")[job]
    )


@both
def test_cancel_stops_one_studys_jobs_and_no_others(project, cluster):
    project.spec(TINY_SINE.replace("steps = 5", "steps = 6"), "other")
    ours, theirs = project.submitted(), project.submitted(study="other")
    cancelled = json.loads(project.run("oml-jobs", "cancel", "tiny", "--json").stdout)
    assert cancelled["cancelled"] == ours
    assert list(cluster.queue()) == theirs
    assert {entry["cause"] for entry in project.status().values()} == {"cancelled"}
    assert len(project.submitted()) == 2


def test_a_job_that_two_studies_share_stops_with_the_last_of_them(project, cluster):
    project.spec(TINY_SINE, "other")
    shared, _ = project.submitted()
    assert project.submitted(study="other") == []
    assert "Kept 1 job(s) for other" in project.run("oml-jobs", "cancel", "tiny").stderr
    assert list(cluster.queue()) == [shared]
    assert project.states("other") == {"queued"}
    project.run("oml-jobs", "cancel", "other")
    assert not cluster.queue()


def test_a_second_study_waits_in_the_queue_for_a_shared_pretraining(project, cluster):
    project.spec(TINY_SINE + ADAM, "other")
    maker, _ = project.submitted()
    (follower,) = project.submitted(study="other")
    assert cluster.queue("%E")[follower].startswith(f"afterany:{maker}")
    jobs = {label: entry["job"] for label, entry in project.status("other").items()}
    assert jobs == {PRETRAINING: maker, EVALUATION: maker, "oml/adam seed=0": follower}


@with_accounting
def test_accounting_remembers_what_the_controller_has_forgotten(project, cluster):
    cluster.run("scancel", project.submitted()[0].partition("_")[0])
    project.wrap("squeue", "true")
    wait_until(lambda: project.status()[PRETRAINING]["cause"] == "cancelled", "sacct knows it")
    project.wrap("sacct", "exit 1")
    assert project.status()[PRETRAINING]["cause"].startswith("cancelled before it started, or")


def test_what_a_local_process_is_making_is_not_submitted(project, cluster):
    fault = project.plant("pause", PRETRAINING)
    with project.start("oml-run", "tiny.toml", "--jobs", "1", "--device", "cpu") as local:
        try:
            project.await_pause(fault)
            assert project.submitted() == []
        finally:
            local.terminate()
            local.communicate()
    assert len(project.submitted()) == 2


def test_submitting_and_status_import_no_torch(project):
    project.environment["PYTHONPROFILEIMPORTTIME"] = "1"
    submitting, status = project.submit().stderr, project.run("oml-jobs", "status").stderr
    assert re.search(r"\| +submitit$", submitting, re.MULTILINE)
    assert not re.search(r"\| +torch$", submitting, re.MULTILINE)
    assert not re.search(r"\| +(torch|submitit)$", status, re.MULTILINE)
