"""Endings that the test cluster can't bring about, or only slowly."""

import pytest

from jobs.project import PRETRAINING, Project
from oml_runner.run.jobs.causes import ATTEMPT_MARK
from oml_runner.run.jobs.ledger import JobOrder, Ledger
from oml_runner.study.planning.work import WorkerOptions

NAME = "oml-tiny-0"
STOPPED = "slurmstepd: error: *** JOB 7 ON node1 CANCELLED AT 2025-01-01T10:00:00"


@pytest.fixture
def project(tmp_path):
    """A study in the hands of job 7, which SLURM has forgotten."""
    project = Project(tmp_path)
    plan, ledger = project.plan(), Ledger(project.store)
    project.store.write_manifest(plan.manifest)
    order = JobOrder(units=plan.units, settings=WorkerOptions(results=project.store.root))
    submission = ledger.add(NAME, "tiny", [order])
    submission.slurm_id = "7"
    ledger.save(submission)
    project.wrap("squeue", "true")
    project.wrap("sacct", "exit 1")
    return project


@pytest.mark.parametrize(
    ("log", "cause"),
    [
        (f"{STOPPED} DUE TO TIME LIMIT ***", "time limit"),
        (f"{STOPPED} DUE TO NODE FAILURE, SEE SLURMCTLD LOG FOR DETAILS ***", "its node failed"),
        (f"{STOPPED} DUE TO PREEMPTION ***", "preempted"),
        (f"{STOPPED} DUE TO PREEMPTION ***\n{ATTEMPT_MARK}\n{STOPPED} ***", "cancelled"),
        ("slurmstepd: error: Detected 1 oom_kill event in StepId=7.0.", "out of memory"),
        ("ImportError: no torch\nsrun: error: Exited", "the job ended with: ImportError: no torch"),
    ],
)
def test_without_accounting_the_log_gives_the_cause(project, log, cause):
    Ledger(project.store).job_log(NAME, "7").write_text(f"{ATTEMPT_MARK}\n{log}\n")
    assert project.status()[PRETRAINING]["cause"].startswith(cause)


def test_accounting_gives_the_cause(project):
    project.wrap("sacct", f"echo '7|TIMEOUT|None|{NAME}'")
    assert project.status()[PRETRAINING]["cause"] == "time limit"


@pytest.mark.parametrize("answer", [f"7|SUSPENDED|None|{NAME}", f"7|NOVEL|None|{NAME}", "garbled"])
def test_a_job_counts_as_queued_unless_it_is_known_to_have_ended(project, answer):
    project.wrap("squeue", f"echo '{answer}'")
    assert project.states() == {"queued"}


def test_a_damaged_record_of_a_live_job_stops_submitting(project):
    project.wrap("squeue", f"echo '7|PENDING|None|{NAME}'")
    for command in ("sbatch", "srun"):
        project.wrap(command, "exit 1")
    (Ledger(project.store).folder(NAME) / "submission.json").write_text("{")
    message = project.submit(expect=1).stderr
    assert "submission.json is damaged" in message
    assert "Nothing was submitted" in message
