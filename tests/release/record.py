"""Record what the code does now: `PYTHONPATH=tests python tests/release/record.py`.

The files in stored/ are format 1 at its earliest. Users have the like, so they stay as they are.
"""

import hashlib
import json
import tempfile
import zipfile
from pathlib import Path

import numpy as np
import torch

from oml_runner.io.dataset_info import DataPaths
from oml_runner.run.jobs.ledger import JobOrder, Ledger
from oml_runner.study.planning.plan import make_plan
from oml_runner.study.planning.work import WorkerOptions
from oml_runner.study.spec import shipped
from oml_runner.study.spec.study import expand
from oml_runner.study.storage.results import read_result
from oml_runner.study.storage.store import Store
from running.project import Project
from support.images import write_omniglot

STORED = Path(__file__).with_name("stored")
STUDIES = ("images", "sine")
ADDED_SINCE = {"sine_laptop": lambda run: run["seed"] > 0 or run["online"] == "ridge"}
"""The runs that a spec has gained since the release."""


def _none(run):
    return False


def digest_of_ids(name, scratch, *, smoke):
    """Of every run of a shipped spec. Its images are absent, and so have a fixed fingerprint."""
    runs = make_plan(expand(name, smoke=smoke), Store(scratch), DataPaths(scratch)).manifest["runs"]
    ids = [(r["pretraining_id"], r["id"]) for r in runs if not ADDED_SINCE.get(name, _none)(r)]
    return f"{len(ids)} runs, {hashlib.sha256(json.dumps(ids).encode()).hexdigest()[:16]}"


def tiny_study(name, folder):
    text = (STORED / f"{name}.toml").read_text(encoding="utf-8")
    return Project(folder, text, data=write_omniglot(folder / "data"))


def runs_by_label(project):
    # Not by id: another Pillow may write other bytes for the same images.
    return {run.label: run for unit in project.plan().units for run in unit.runs}


def numbers_of(project, run):
    if project.store.result(run.id).exists():
        return read_result(project.store.result(run.id)).arrays
    return project.store.read_history(run.id) or {}


def checkpoint_of(project, label, run):
    store = project.store
    return (store.evaluation_checkpoint if "/" in label else store.pretraining_checkpoint)(run.id)


def is_midway(state):
    if "network" in state:
        return state["completed"] == 2
    # In tuning, where several candidates learn side by side, with something learned.
    return bool(state["rollout"] and state["rollout"]["done"] == 1)


def _record_study(name, scratch, archive):
    project, kept = tiny_study(name, scratch), {}
    runs = runs_by_label(project)

    def keep_checkpoints():
        for label in runs.keys() - kept.keys():
            path = checkpoint_of(project, label, runs[label])
            if path.exists() and is_midway(torch.load(path)["state"]):
                kept[label] = path.read_bytes()

    assert not any(project.work(stop_when=keep_checkpoints, checkpoint_seconds=0.0))
    for label, content in sorted(kept.items()):
        archive.writestr(f"{name}/{label}", content)
    return {
        label: {key: np.asarray(value).tolist() for key, value in numbers_of(project, run).items()}
        for label, run in runs.items()
    }


def _record_submission(scratch, archive):
    project = Project(scratch)
    order = JobOrder(units=project.plan().units, settings=WorkerOptions(results=Path("/results")))
    ledger = Ledger(project.store)
    ledger.add("oml-tiny-00000000", "tiny", [order])
    for path in ledger.folder("oml-tiny-00000000").iterdir():
        archive.write(path, path.relative_to(project.store.root))


def record(scratch):
    ids = {
        name + " --smoke" * smoke: digest_of_ids(name, scratch, smoke=smoke)
        for name in shipped.names("specs")
        for smoke in (False, True)
    }
    (STORED / "ids.json").write_text(json.dumps(ids, indent=0) + "\n")
    with zipfile.ZipFile(STORED / "files.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        numbers = {name: _record_study(name, scratch / name, archive) for name in STUDIES}
        archive.writestr("numbers.json", json.dumps(numbers))
        _record_submission(scratch / "submitted", archive)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        record(Path(folder))
