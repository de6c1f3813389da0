"""Why a job ended with work left."""

import functools
import os
import re
from contextlib import suppress
from pathlib import Path

from more_itertools import map_reduce

from oml_runner.run.jobs import slurm_commands as slurm
from oml_runner.run.jobs.queue import GONE, Job, Queue

OUT_OF_MEMORY = slurm.ENDINGS["OUT_OF_MEMORY"]
_OF_LOG = {
    "DUE TO TIME LIMIT": slurm.ENDINGS["TIMEOUT"],
    "DUE TO PREEMPTION": slurm.ENDINGS["PREEMPTED"],
    "DUE TO NODE FAILURE": slurm.ENDINGS["NODE_FAIL"],
    r"CANCELLED AT \S+( DUE to SIGNAL \w+)? \*\*\*": slurm.ENDINGS["CANCELLED"],
    r"task 0: Killed": "killed (SIGKILL)",
}
_MEMORY_IN_LOG = re.compile(r"oom[-_]kill|Out Of Memory|[Ee]xceeded (job )?memory limit")
ATTEMPT_MARK = "oml-runner: attempt starts"
"""Each attempt of a job begins its part of the log with this line."""
_TAIL_BYTES = 20_000


class Causes:
    """Asks the job's own note, then SLURM's controller, its accounting, and last the job's log."""

    def __init__(self, queue: Queue) -> None:
        self._queue = queue
        self.of = functools.cache(self._find)

    def _find(self, job: Job) -> str:
        ledger, name = self._queue.ledger, job.submission.name
        if noted := ledger.read_ending(name, job.index):
            return noted
        if job.id is None:
            return "interrupted"
        state = job.state
        if state == GONE and (listing := self._accounted.get((name, job.index))):
            state = listing.state
        log = _tail(ledger.job_log(name, job.id)).rpartition(ATTEMPT_MARK)[2]
        if _MEMORY_IN_LOG.search(log):
            return OUT_OF_MEMORY
        return slurm.ENDINGS.get(state) or _read_cause(log, state)

    @functools.cached_property
    def _accounted(self) -> slurm.Listings:
        gone = [job for job in self._queue.jobs if job.state == GONE and job.submission.slurm_id]
        ids = map_reduce(gone, lambda j: j.cluster, lambda j: str(j.submission.slurm_id), set)
        answers = (slurm.accounted(some, cluster) for cluster, some in ids.items())
        return {key: listing for answer in answers for key, listing in answer.items()}


def _read_cause(log: str, state: str) -> str:
    for pattern, cause in _OF_LOG.items():
        if re.search(pattern, log):
            return cause
    if lines := [line for line in log.splitlines() if line.strip()]:
        own = [line for line in lines if not line.startswith("srun:")]
        return f"the job ended with: {(own or lines)[-1].strip()}"
    if state == GONE:
        return "cancelled before it started, or its node can't write to the results folder"
    return "the job left no log: check that its node can write to the results folder"


def _tail(path: Path) -> str:
    with suppress(OSError), path.open("rb") as file:
        file.seek(max(0, file.seek(0, os.SEEK_END) - _TAIL_BYTES))
        return file.read().decode(errors="replace")
    return ""
