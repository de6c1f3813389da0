"""Store a whole results folder: `PYTHONPATH=tests python tests/release/record_folder.py`.

folder/ holds what commit 72a3ffc wrote. Users have the like, so it stays as it is.
"""

import json
import shutil
import tarfile
import tempfile
from pathlib import Path

import numpy as np
import torch
import xarray as xr

from oml_runner.run.jobs.ledger import JobOrder, Ledger
from oml_runner.study.planning.work import WorkerOptions
from release.record import checkpoint_of, is_midway, runs_by_label
from running.project import Project

FOLDER = Path(__file__).with_name("folder")
ARCHIVE = FOLDER / "stored.tar.xz"
STUDIES = ("classes", "functions", "own")


def numbers_of(project, run):
    if (path := project.store.result(run.id)).exists():
        return {name: array.values.tolist() for name, array in xr.load_dataset(path).items()}
    return project.store.read_history(run.id) or {}


def _write_images(path):
    random = np.random.default_rng(0)
    images = random.integers(128, size=(16, 1, 8, 8)) + random.integers(128, size=(16, 8, 8, 8))
    np.savez(path, images=images.reshape(-1, 8, 8).astype(np.uint8), labels=np.arange(128) // 8)


def _record_study(project):
    runs = runs_by_label(project)
    units, options = project.plan(prepare=True).units, WorkerOptions(results=project.store.root)
    order = JobOrder(units=units, settings=options)
    Ledger(project.store).add(f"oml-{project.name}-00000000", project.name, [order])

    def keep_checkpoints():
        for label, run in runs.items():
            path = checkpoint_of(project, label, run)
            kept = project.folder / "checkpoints" / f"{run.id}.pt"
            if path.exists() and not kept.exists() and is_midway(torch.load(path)["state"]):
                shutil.copy(path, kept)

    assert not any(project.work(stop_when=keep_checkpoints, checkpoint_seconds=0.0))
    return {label: {"id": r.id, "numbers": numbers_of(project, r)} for label, r in runs.items()}


def record(scratch):
    shutil.copytree(FOLDER, scratch, dirs_exist_ok=True)
    _write_images(scratch / "images.npz")
    (scratch / "checkpoints").mkdir()
    runs = {name: _record_study(Project(scratch, name=name)) for name in STUDIES}
    (scratch / "runs.json").write_text(json.dumps(runs))
    with tarfile.open(ARCHIVE, "w:xz") as archive:
        for name in ("results", "checkpoints", "runs.json", "images.npz"):
            archive.add(scratch / name, name)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        record(Path(folder))
