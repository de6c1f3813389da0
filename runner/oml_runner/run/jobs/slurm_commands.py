"""SLURM's client commands, apart from sbatch."""

import functools
import os
import re
import subprocess
from collections.abc import Collection, Iterator, Sequence
from typing import NamedTuple

from more_itertools import chunked

from oml_runner.core.errors import OmlError

ENDINGS = {
    "BOOT_FAIL": "its node failed",
    "CANCELLED": "cancelled",
    "COMPLETED": "",
    "DEADLINE": "its deadline passed",
    "FAILED": "",
    "NODE_FAIL": "its node failed",
    "OUT_OF_MEMORY": "out of memory: raise memory_gb in the profile, or lower tasks_per_job",
    "PREEMPTED": "preempted, and not requeued",
    "TIMEOUT": "time limit",
}
"""The final states, with the cause that each names. In any other, even a new one, a job may run."""

_HEADER = "JOBID|STATE|"
_UNREADABLE = "SLURM's answer can't be read"
_TIMEOUT = 120
_IDS_PER_COMMAND = 500
_STEERING = ("SLURM_", "SLURMD_", "SBATCH_", "SRUN_", "SQUEUE_", "SACCT_", "SCANCEL_", "SUBMITIT_")
_ALLOCATED = ("CUDA_VISIBLE_DEVICES", "ROCR_VISIBLE_DEVICES", "GPU_DEVICE_ORDINAL")
_CONNECTION = ("SLURM_CONF", "SLURM_CONF_SERVER", "SLURM_JWT")


class SlurmError(OmlError):
    """A SLURM command failed, so nothing is known of what it was asked."""


class JobListing(NamedTuple):
    id: str
    state: str
    reason: str
    cluster: str | None = None
    """None for this host's own."""


Listings = dict[tuple[str, int], JobListing]
"""Listings by job name and array index. A job outside any array has index 0."""


def clean_environment() -> dict[str, str]:
    """Return the environment, less what would steer a command or leak from an enclosing job."""
    return {
        name: value
        for name, value in os.environ.items()
        if name in _CONNECTION or not (name.startswith(_STEERING) or name in _ALLOCATED)
    }


def queued(
    names: Collection[str], clusters: str | None = None, user: str | None = None
) -> Listings:
    """Return the jobs of these names that the controllers know, with those that just ended."""
    # By name, because an id is unknown after a kill, an error once purged, and reused in the end.
    options = ["--all", "--array", "--states=all", "--format=%i|%T|%r|%j"]
    # With a user, the controller sends that user's jobs instead of everyone's.
    options += [f"--user={user}"] if user else []
    listings: Listings = {}
    for cluster in clusters.split(",") if clusters else [None]:
        for some in chunked(sorted(names), _IDS_PER_COMMAND):
            answer = _run("squeue", *options, f"--name={','.join(some)}", cluster=cluster)
            found = _parse(answer, some, cluster)
            # Only the header tells a banner above an empty list from something else altogether.
            if answer.strip() and not found and _HEADER not in answer:
                raise SlurmError(f"{_UNREADABLE}: {answer.strip().splitlines()[-1]!r}")
            listings |= found
    return listings


def is_alive(name: str, clusters: str | None, user: str | None = None) -> bool:
    return any(job.state not in ENDINGS for job in queued([name], clusters, user).values())


def accounted(ids: Collection[str], cluster: str | None = None) -> Listings:
    """Return what accounting remembers of these jobs, if the site has any accounting."""
    options = ["--noheader", "--parsable2", "--allocations", "--format=JobID,State,Reason,JobName"]
    listings: Listings = {}
    try:
        for some in chunked(sorted(ids), _IDS_PER_COMMAND):
            answer = _run("sacct", *options, f"--jobs={','.join(some)}", cluster=cluster)
            listings |= _parse(answer, (), cluster)
    except SlurmError:
        return {}
    return listings


def array_limit(cluster: str | None = None) -> int | None:
    """Return the most jobs that this site takes in one array, if it will say."""
    limits = re.findall(r"(?:MaxArraySize\s*=\s*|max_array_tasks=)(\d+)", _config(cluster))
    return max(1, min(map(int, limits))) if limits else None


def home_cluster() -> str | None:
    """Return the cluster that commands on this host reach by default, if it will say."""
    found = re.search(r"^ClusterName\s*=\s*(\S+)", _config(None), re.MULTILINE)
    return found[1] if found else None


def may_hide_jobs(cluster: str | None) -> bool:
    """Return whether one user might not see another's."""
    found = re.search(r"^PrivateData\s*=(.*)", _config(cluster), re.MULTILINE)
    return not found or "jobs" in found[1]


@functools.cache
def _config(cluster: str | None) -> str:
    try:
        return _run("scontrol", "show", "config", cluster=cluster)
    except SlurmError:
        return ""


def cancel(ids: Sequence[str], cluster: str | None = None) -> None:
    for some in chunked(ids, _IDS_PER_COMMAND):
        _run("scancel", "--quiet", *some, cluster=cluster)


def requeue(job_id: str) -> None:
    _run("scontrol", "requeue", job_id)


def _run(program: str, *arguments: str, cluster: str | None = None) -> str:
    command = [program, *(["-M", cluster] if cluster else []), *arguments]
    # Long lists of array indices are otherwise cut short.
    env = clean_environment() | {"SLURM_BITSTR_LEN": "0"}
    try:
        done = subprocess.run(command, input=b"", capture_output=True, timeout=_TIMEOUT, env=env)
    except subprocess.TimeoutExpired:
        raise SlurmError(f"{program} gave no answer in {_TIMEOUT} s") from None
    except OSError as error:
        raise SlurmError(f"{program} can't be run: {error.strerror}") from error
    if done.returncode:
        said = done.stderr.decode(errors="replace").strip() or f"exit status {done.returncode}"
        raise SlurmError(f"{program} failed: {said.splitlines()[-1].rstrip('.')}")
    return done.stdout.decode(errors="replace")


def _parse(output: str, names: Sequence[str], cluster: str | None) -> Listings:
    listings = {}
    for line in map(str.strip, output.splitlines()):
        row = re.fullmatch(r"(\d+)(?:_\[?([\d,-]+)(?:%\d+)?\]?)?\|(\w+)[^|]*\|(.*)\|(.*)", line)
        if row:
            main, indices, state, reason, name = row.groups()
            for index in _expand(indices or "0"):
                job_id = f"{main}_{index}" if indices else main
                listings[name, index] = JobListing(job_id, state, reason, cluster)
        elif line.startswith("CLUSTER:") and cluster:
            cluster = line.split()[-1]
        # Anything else is a wrapper's banner, unless it looks like a job in another format.
        elif any(name in line for name in names) or re.match(r"\d+(_\S+)?\s+\S+\s+oml-", line):
            raise SlurmError(f"{_UNREADABLE}: {line!r}")
    return listings


def _expand(indices: str) -> Iterator[int]:
    for span in indices.split(","):
        first, _, last = span.partition("-")
        yield from range(int(first), int(last or first) + 1)
