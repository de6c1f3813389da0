"""Every command on a disk that is full or read-only."""

import errno
import itertools
import os
import resource
import shutil
import subprocess

import pytest

from jobs.project import with_seeds
from jobs.site import Site
from oml_runner.core.errors import OmlError
from oml_runner.run import pool
from oml_runner.run.jobs import one_run
from oml_runner.run.jobs import slurm_commands as commands
from oml_runner.run.jobs.ledger import POOL_VARIABLE, JobOrder
from oml_runner.run.slurm import snapshot
from oml_runner.run.worker.stopping import StopRequest
from oml_runner.study.planning.work import WorkerOptions
from oml_runner.study.storage import results
from running.project import Project
from support.commands import command_line
from support.faults import FULL_DEVICE, HALF, failing_disk

pytestmark = pytest.mark.skipif(not FULL_DEVICE.exists(), reason=f"needs {FULL_DEVICE}")

RUN = "oml-run tiny.toml --device cpu --set seeds=[0,7]"
WRITERS = [
    f"{RUN} --jobs 1",
    f"{RUN} --estimate",
    f"{RUN} --cluster site",
    f"{RUN} --cluster site --estimate",
    "oml-jobs rerun oml/sgd --study queued --device cpu",
    "oml-results export tiny --weights",
    "oml-results merge results --results merged",
    "oml-specs copy quickstart",
    "oml-analyze results --study tiny --style style.toml",
]
DELETERS = ["oml-jobs cancel queued", "oml-results clean --yes"]
READERS = [
    f"{RUN} --dry-run",
    f"{RUN} --dry-run --cluster site",
    "oml-jobs status",
    "oml-jobs logs oml/sgd --study tiny",
    "oml-results list",
    "oml-results clean",
    "oml-specs list",
    "oml-specs schema",
]


class WorkBeginsError(Exception):
    """The command has written all that it writes before its runs or trials start."""


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("finished"))
    project.work("seeds=[5]")
    project.work()
    return project


@pytest.fixture
def site(finished, tmp_path, monkeypatch):
    """A finished study, what an earlier version left, and a queued study."""
    (package := tmp_path / "oml_runner").mkdir()
    (package / "module.py").write_text("pass")
    monkeypatch.setattr(snapshot, "PACKAGE", package)
    site = Site(tmp_path / "disk", monkeypatch)
    shutil.copytree(finished.store.root, site.store.root)
    (site.folder / "style.toml").write_text('formats = ["svg"]')
    site.spec(f"seeds = [3]\n{finished.text}", "queued")
    site.submit(study="queued")
    yield site
    commands._config.cache_clear()


def assert_one_message(done, code):
    [message] = [line for line in done.stderr.splitlines() if os.strerror(code) in line]
    assert message.startswith("Error: ")
    assert done.stderr.count("Error") == 1
    assert ".partial" not in message
    assert done.exit_code in (1, 2)


@pytest.mark.parametrize("command", WRITERS + DELETERS)
def test_a_read_only_folder_gets_one_message(site, command):
    with failing_disk(site.folder, errno.EROFS):
        assert_one_message(site.run(*command.split(), expect=None), errno.EROFS)


@pytest.mark.parametrize("code", [errno.EROFS, errno.ENOSPC], ids=errno.errorcode.get)
def test_commands_that_only_read_need_no_room(site, code):
    with failing_disk(site.folder, code):
        for command in READERS:
            assert site.run(*command.split()).stdout


def test_a_full_disk_can_be_cleaned_and_its_jobs_cancelled(site):
    with failing_disk(site.folder, errno.ENOSPC):
        for command in DELETERS:
            site.run(*command.split())
    assert (site.live(), len(list(site.store.root.glob("runs/*")))) == ([], 1)


@pytest.mark.parametrize("command", WRITERS)
def test_a_disk_that_fills_at_any_write_gets_one_message_and_no_half_file(
    site, monkeypatch, command
):
    def begin(*_, **__):
        raise WorkBeginsError

    monkeypatch.setattr(pool.Pool, "_fill", begin)
    monkeypatch.setattr("oml_runner.run.estimate.run_trials", begin)
    monkeypatch.setattr("oml_runner.run.slurm.estimate.polls", begin)
    monkeypatch.setattr("oml_runner.run.worker.worker.Worker.run", begin)
    monkeypatch.setattr(StopRequest, "listen", lambda _: None)
    monkeypatch.setattr(one_run.logging, "StreamHandler", one_run.logging.NullHandler)
    monkeypatch.setenv(POOL_VARIABLE, "")
    # Drawing takes seconds, and all of a report's files are written alike.
    for room in (0, 3) if "analyze" in command else itertools.count():
        try:
            with failing_disk(site.folder, errno.ENOSPC, room) as disk:
                done = site.run(*command.split(), expect=None)
        except WorkBeginsError:
            break
        if not disk.failed:
            break
        assert_one_message(done, errno.ENOSPC)
        files = [path for path in site.folder.rglob("*") if path.is_file()]
        assert [p for p in files if p.suffix == ".partial" or p.read_bytes() == HALF] == []
    assert room > 0


def test_workers_that_fill_the_disk_end_the_study_with_one_message(tmp_path):
    project = Project(tmp_path, with_seeds(3))
    said = project.oml_run(
        "--jobs=1",
        "--set=dataset.ids=500",
        expect=1,
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (25_000, 25_000)),
        # Under the limit, Python would leave truncated bytecode files.
        env=os.environ | {"PYTHONDONTWRITEBYTECODE": "1"},
    ).stderr
    assert said.count("no room to write") == said.count("Error") == 1
    assert len(list(project.store.root.glob("logs/*"))) == 1
    assert not project.stamps("**/*.partial")


def test_a_worker_without_room_for_its_status_is_not_called_a_crash(tmp_path):
    project = Project(tmp_path)
    plan = project.plan(prepare=True)
    settings = WorkerOptions(results=project.store.root)
    running = pool.Pool(JobOrder(units=[], settings=settings), [])
    with failing_disk(tmp_path, errno.ENOSPC), pytest.raises(OmlError, match="No space left"):
        running._settle(plan.units[0], 1)


def test_full_scratch_space_is_named_although_hdf5_hides_the_cause(tmp_path, monkeypatch):
    def fail(*_):
        raise RuntimeError("NetCDF: HDF error")

    monkeypatch.setattr(results, "_write_netcdf", fail)
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    with failing_disk(tmp_path, errno.ENOSPC), pytest.raises(OSError, match="No space left"):
        results.encode_result(results.Result({}, {}))


@pytest.mark.parametrize("command", ["list", "schema"])
def test_output_to_a_full_disk_gets_one_message(command):
    with FULL_DEVICE.open("w") as full:
        done = subprocess.run(
            command_line("oml-specs", command), stdout=full, stderr=subprocess.PIPE, text=True
        )
    [message] = done.stderr.splitlines()
    assert (done.returncode, "no room to write the output" in message) == (1, True)
