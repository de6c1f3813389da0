"""The stored format's version, and all that is known about earlier formats.

Each function takes what a file holds and returns it as today's format has it. None writes, so a
read-only folder opens too. Format 1 gained keys over time, so a file of it may lack any of those.
"""

import json
import math
import os
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

from oml_runner.core.errors import DamagedFileError, InputError, NewerFormatError
from oml_runner.core.settings import STORED
from oml_runner.datasets import DATASETS
from oml_runner.io.checksums import read_checked_json

FORMAT_VERSION = 2
OBSOLETE_FILE = r"state/([0-9a-f]{16})\.(?:crc|same)"
OBSOLETE_CONTENT = rb'\A(?:1 [0-9a-f]{8}|"[0-9a-f]{16}")\n\Z'
"""Format 1 kept such files, which nothing reads any more."""

Stored = dict[str, Any]

_CURRENT = {"format_version": FORMAT_VERSION}
_BUFFERS = ("running_mean", "running_var", "num_batches_tracked")


def is_current(version: object, path: Path) -> bool:
    """Return False for an earlier format. Raise for a later one, and if there is no version."""
    if not isinstance(version, int):
        raise DamagedFileError(f"{path} is damaged: it has no format version.")
    if version > FORMAT_VERSION:
        raise NewerFormatError(
            f"{path} has format {version}, and this release reads up to {FORMAT_VERSION}. "
            "Upgrade oml-runner."
        )
    return version == FORMAT_VERSION


def manifest(stored: Stored, path: Path) -> Stored:
    is_current(stored.get("format_version"), path)
    return stored | _CURRENT


def result(attributes: Stored, path: Path, shapes: Callable[[], Any]) -> Stored:
    """Upgrade a run file's attributes. `shapes` gives those of its network's tensors, if known."""
    if is_current(attributes.get("format_version"), path):
        return attributes
    added = {"start_samples": 0, "start_seconds": 0.0}
    with suppress(ValueError, LookupError, TypeError):  # Its reader names a damaged config.
        learner = json.loads(attributes["config"])["online"]
        is_shuffled = learner["kind"] in ("oracle", "approx_iid")
        added["shuffled_passes"] = learner.get("passes", 1) if is_shuffled else 0
    if "encoder_parameters" not in attributes and (network := shapes()):
        names = (n for n in network if n.startswith("encoder.") and not n.endswith(_BUFFERS))
        added["encoder_parameters"] = sum(math.prod(network[name]) for name in names)
    return added | attributes | _CURRENT


def torch_file(stored: Stored, path: Path) -> Stored:
    """Upgrade finished weights or a checkpoint."""
    if is_current(stored.get("format_version"), path):
        return stored
    if "state" in stored:
        return {"settings": {}} | stored | {"state": _state(stored["state"])} | _CURRENT
    added: Stored = {"start_cost": (0.0, 0), "history": "null", "sources": {}, "unsaved": []}
    added |= {"seen": [], "input_digests": None}
    if "inputs" not in stored and "config" in stored:  # Only built-in data sets existed then.
        table = json.loads(stored["config"])["dataset"]
        dataset: Any = DATASETS.built_in[table["kind"]].model_validate(table, context=STORED)
        added["inputs"] = tuple(dataset.input_spec)
    return added | stored | _CURRENT


def _state(state: Stored) -> Stored:
    if "network" in state:
        return {"held": None, "unsaved_at_best": None, "logged": {}} | state
    if not state:
        return state
    added = {"part": 0, "revision": 1, "measured": {}, "draws": 0}
    rollout = state["rollout"] and added | state["rollout"]
    return {"held": None, "candidates": None, "measurements": {}} | state | {"rollout": rollout}


def submission(stored: Stored, path: Path) -> Stored:
    """Upgrade the record of a submission, whose jobs may still be running their own code."""
    if is_current(stored.pop("format_version", 1), path) or stored.get("results"):
        return stored
    results, user = path.parents[2], str(path.parent.stat().st_uid)
    with suppress(FileNotFoundError, DamagedFileError, KeyError):
        results = read_checked_json(path.with_name("0.json"))["settings"]["results"]
    with suppress(KeyError):  # The account has no name on this host.
        user = path.parent.owner()
    added = {"results": results, "user": user, "cluster": os.environ.get("SLURM_CLUSTERS")}
    return {"entry_point": "oml_runner.cluster.job:run_job"} | stored | added


def order(stored: Stored, path: Path) -> Stored:
    """Upgrade a job's order. Raise if today's code can't compute what its ids stand for."""
    if is_current(stored.pop("format_version", 1), path):
        return stored
    units = stored.pop("tasks")
    for run in (run for unit in units for run in (unit["pretraining"], *unit["evaluations"])):
        _upgrade_run(run, path)
    return stored | {"units": units}


def _upgrade_run(run: Stored, path: Path) -> None:
    for key in ("copy_of", "unvalidated_id"):
        run.pop(key, None)
    if run.get("start_run"):
        _upgrade_run(run["start_run"], path)
    if run.get("inputs") is None:
        if run.get("decoded") or run["config"].get("evaluation", {}).get("widen"):
            changed = "the cache of data" if run.get("decoded") else "the widening of candidates"
            raise InputError(f"{path} was submitted before {changed} changed. Run its spec again.")
        run["inputs"] = {}
