"""Seeded flips, truncations and zeroed sectors in every kind of file, and a disk that fills."""

import gzip
import itertools
import shutil
from contextlib import suppress
from pathlib import Path

import numpy as np
import pytest
import torch

from oml_runner.core.errors import DamagedFileError
from oml_runner.io.checksums import read_checked_json
from oml_runner.run.jobs.ledger import JobOrder, Ledger
from oml_runner.run.slurm.snapshot import Snapshot
from oml_runner.run.worker import checkpoints
from oml_runner.study.planning.work import WorkerOptions
from oml_runner.study.storage import netcdf
from oml_runner.study.storage.results import read_result
from oml_runner.study.storage.status import Status, read_status, write_status
from running.project import Project
from support.faults import damaged_versions, full_disk

RELEASED = Path(__file__).parents[1] / "fixtures" / "format_1"


def plain(value):
    """In a form that compares exactly."""
    if isinstance(value, dict):
        return {key: plain(child) for key, child in value.items()}
    return np.asarray(value).tobytes() if isinstance(value, np.ndarray | torch.Tensor) else value


def assert_harmless_or_named(path, read, trials):
    content, expected, refusals = path.read_bytes(), read(), []
    for damaged in damaged_versions(content, trials):
        path.write_bytes(damaged)
        try:
            assert read() == expected
        except DamagedFileError as error:
            refusals.append(str(error))
    path.write_bytes(content)
    assert [message for message in refusals if str(path) not in message] == []
    assert len(refusals) > trials / 4


def test_damage_to_any_file_of_a_results_folder_is_harmless_or_named(project):
    project.stop_midway(project.store.pretraining_checkpoint(project.ids()[0]))
    store, (parent, run_id), ledger = project.store, project.ids(), Ledger(project.store)
    checkpoint = store.pretraining_checkpoint(parent)
    assert_harmless_or_named(checkpoint, lambda: repr(checkpoints.load(checkpoint)), 100)
    project.work()
    ledger.add(
        "job",
        "tiny",
        [JobOrder(units=project.plan().units, settings=WorkerOptions(results=store.root))],
    )
    write_status(store, run_id, Status("failed", cause="a cause"))
    for path, read in {
        store.result(run_id): lambda: plain(vars(read_result(store.result(run_id)))),
        store.weights(parent): lambda: plain(checkpoints.load(store.weights(parent))),
        store.history(parent): lambda: store.read_history(parent),
        store.manifest("tiny"): lambda: store.read_manifest("tiny"),
        ledger.folder("job") / "0.json": lambda: ledger.read_order("job", 0),
        (record := ledger.folder("job") / "submission.json"): lambda: read_checked_json(record),
        store.status(run_id): lambda: read_checked_json(store.status(run_id)),
    }.items():
        assert_harmless_or_named(path, read, 150)
    assert read_status(store, run_id).cause == "a cause"


def test_damage_to_the_releases_files_which_have_no_checksum_is_harmless_or_named(tmp_path):
    result, weights = tmp_path / "result.nc", Path(shutil.copy(RELEASED / "weights.pt", tmp_path))
    result.write_bytes(gzip.decompress((RELEASED / "result.nc.gz").read_bytes()))
    assert_harmless_or_named(result, lambda: plain(vars(read_result(result))), 150)
    assert_harmless_or_named(weights, lambda: plain(checkpoints.load(weights)), 600)


def test_a_flag_that_makes_torch_skip_a_released_tensor_is_harmless(tmp_path):
    content = bytearray((RELEASED / "weights.pt").read_bytes())
    entry = content.rindex(b"PK\x01\x02", 0, content.rindex(b"/data/0"))
    content[entry + 38] |= 0x10  # The attribute that marks a folder.
    (path := tmp_path / "weights.pt").write_bytes(content)
    assert plain(checkpoints.load(path)) == plain(checkpoints.load(RELEASED / "weights.pt"))


def test_a_file_on_which_hdf5_never_ends_is_named(tmp_path):
    content = bytearray(gzip.decompress((RELEASED / "result.nc.gz").read_bytes()))
    sound, heap = bytes(content), content.index(b"GCOL")
    # An entry of the global heap with a length of 0 is read again and again.
    content[heap + 16 : heap + 528] = bytes(512)
    (path := tmp_path / "result.nc").write_bytes(content)
    with pytest.raises(DamagedFileError):
        read_result(path)
    assert netcdf.is_safe_to_parse(sound)


@pytest.mark.parametrize("name", ["history.json", "config.json"])
def test_running_again_repairs_a_pretrainings_records(project, name):
    project.work()
    path = project.store.pretraining_folder(project.ids()[0]) / name
    sound = path.read_bytes()
    path.write_bytes(sound[:-20])
    assert project.plan(prepare=True).notes[0].startswith(f"{path} is damaged")
    assert path.read_bytes() == sound


def test_a_damaged_snapshot_is_repaired(project):
    snapshot = Snapshot(project.store)
    snapshot.save()
    # lazy_loader reads these at run time, to find what each package offers.
    assert all((snapshot.folder / f"oml_runner/{p}/__init__.pyi").is_file() for p in (".", "nn"))
    first, second = (snapshot.folder / path for path in list(snapshot.files)[:2])
    first.write_bytes(b"#" + first.read_bytes()[1:])
    second.unlink()
    snapshot.save()
    assert {
        path: (snapshot.folder / path).read_bytes() for path in snapshot.files
    } == snapshot.files


def test_damage_to_the_data_cache_is_harmless_or_repaired(images, tmp_path, monkeypatch):
    monkeypatch.setenv("OML_CACHE", str(tmp_path / "cache"))
    dataset = images.plan().study.points[0].config.dataset

    def seen():
        run = images.plan(prepare=True).units[0].pretraining
        problem = dataset.build(run.decoded, 0, torch.device("cpu"))
        return run.id, plain(problem.training_inputs(1000)), problem.sizes.tolist()

    expected = seen()
    for path in [*tmp_path.glob("cache/catalogs/*"), *tmp_path.glob("cache/decoded/*.npy")]:
        for damaged in damaged_versions(path.read_bytes(), 9):
            path.write_bytes(damaged)
            assert seen() == expected


def test_a_disk_that_fills_at_any_write_loses_nothing(tmp_path, undisturbed):
    for room in itertools.count():
        project = Project(tmp_path / str(room))
        project.ids()
        with suppress(OSError), full_disk(project.store.root, room) as disk:
            project.work()
        assert project.plan().notes == []
        assert not project.stamps("**/*.partial")
        assert not any(project.work())
        assert project.numbers() == undisturbed
        if not disk.filled:
            break
    assert room > 5
