"""Checkpoints, orders and studies that were stored under earlier code and defaults."""

import gzip
import shutil
import tomllib
from pathlib import Path

import pytest
import tomlkit
import torch

from oml_runner import load_encoder
from oml_runner.core.errors import InputError
from oml_runner.io.atomic import write_json
from oml_runner.run.jobs.ledger import Ledger
from oml_runner.run.worker import checkpoints
from oml_runner.run.worker.stopping import StopRequest
from oml_runner.run.worker.worker import Worker
from oml_runner.study.planning.revision import departures
from oml_runner.study.planning.work import WorkerOptions
from oml_runner.study.storage.results import read_result
from running.project import Project
from running.results_command import results
from support.released import with_released_defaults

FORMAT_1 = Path(__file__).parents[1] / "fixtures" / "format_1"
LAYER = """from pathlib import Path
from torch import nn
GAIN = float(Path({file!r}).read_text())
class Gain(nn.Module):
    def forward(self, inputs):
        return GAIN * inputs
"""
METHOD = "from oml_runner import Oml\nclass Mine(Oml):\n    note: int = 1\n"
SHORT = """
dataset = { kind = "sine", ids = 3 }
model.encoder = [{ kind = "linear", width = 4 }]
evaluation = { learned = [2], streams = 2, tuning_streams = 1, train_samples = 16 }
pretrain.oml = { kind = "oml", steps = 2, validation = { every = 2, learned = 2, streams = 1 } }
online.sgd.kind = "sgd"
"""


def as_released(plan):
    """Return the first work unit as it is read from an order of format 1, which lists no inputs."""
    unknown = {"pretraining": {"inputs"}, "evaluations": {"__all__": {"inputs"}}}
    unit = plan.units[0].model_dump(mode="json", exclude=unknown)
    unit["pretraining"] |= {"copy_of": None, "unvalidated_id": None}
    ledger = Ledger(plan.store)
    write_json(ledger.folder("job") / "0.json", {"tasks": [unit], "settings": {"results": "/r"}})
    return ledger.read_order("job", 0).units[0]


def carry_out(project, unit):
    options = WorkerOptions(results=project.store.root, device="cpu")
    return Worker(unit, options, StopRequest()).run()


def unpacked_export(project, folder):
    results(project, "export", "tiny", "--out", folder / "tiny.zip")
    shutil.unpack_archive(folder / "tiny.zip", folder / "reader")
    return Project(folder / "reader" / "tiny")


@pytest.mark.parametrize("kind", ["lda", "gemcl", "ridge"])
def test_streams_in_another_revisions_layout_start_again(images, kind):
    settings = [f"online.sums.kind={kind}", "evaluation.widen={}"]
    images.work(*settings)
    expected, run_id = images.numbers(), images.ids(*settings)[-1]
    images.store.result(run_id).unlink()
    path = images.store.evaluation_checkpoint(run_id)

    def evaluation(stored):
        return next(v for v in [stored, *stored.values()] if isinstance(v, dict) and "rollout" in v)

    def is_within_a_stream():
        rollout = path.exists() and evaluation(checkpoints.load(path, ()))["rollout"]
        return rollout and rollout["done"]

    images.work(*settings, stop_when=is_within_a_stream, checkpoint_seconds=0.0)
    rollout = evaluation(stored := checkpoints.load(path, ()))["rollout"]
    del rollout["revision"]
    stored["format_version"] = 1
    rollout["learner"] = {"sums": [torch.ones_like(s) for s in rollout["learner"]["sums"]]}
    checkpoints.save(path, stored)
    assert images.work(*settings) == [0]
    assert "resumed at step" in images.log(run_id)
    assert images.numbers() == expected


def test_an_earlier_order_of_cached_data_is_refused(images):
    with pytest.raises(InputError, match="the cache of data changed"):
        as_released(images.plan("evaluation.widen={}", prepare=True))


def test_an_earlier_order_that_widens_is_refused(project):
    with pytest.raises(InputError, match="widening"):
        as_released(project.plan("evaluation.widen={lr=[1e-7, 1.0]}", prepare=True))


def test_a_file_that_own_code_reads_stops_an_earlier_order_but_not_earlier_weights(tmp_path):
    (tmp_path / "gain.txt").write_text("2")
    (tmp_path / "gain.py").write_text(LAYER.format(file=str(tmp_path / "gain.txt")))
    project = Project(tmp_path, SHORT.replace("4 }]", '4 }, { kind = "gain.py:Gain" }]'))
    unit = as_released(project.plan("evaluation.widen={}", prepare=True))
    assert carry_out(project, unit) == 1
    assert "run the spec again" in project.cause(unit.pretraining.id)
    assert project.work("evaluation.widen={}") == [0]
    stored = checkpoints.load(weights := project.store.weights(unit.pretraining.id))
    del stored["input_digests"]
    checkpoints.save(weights, stored | {"format_version": 1})
    assert load_encoder(weights, trust_code=True)(torch.zeros(1, 4)).shape == (1, 4)


def test_an_export_of_a_released_result_plans_to_its_id(project, tmp_path):
    project.text = (FORMAT_1 / "study.toml").read_text()
    manifest = project.plan(prepare=True).manifest
    path = project.store.result(manifest["runs"][0]["id"])
    path.parent.mkdir(exist_ok=True)
    path.write_bytes(gzip.decompress((FORMAT_1 / "result.nc.gz").read_bytes()))
    spec = manifest["spec"]
    del spec["dataset"]["id_scale"], spec["evaluation"]["output_init"]
    del spec["evaluation"]["draw_samples"]
    for key in ("shots", "queries", "inner_lr", "schedule", "clip_norm"):
        del spec["pretrain"]["oml"][key]
    project.store.write_manifest(manifest)
    assert unpacked_export(project, tmp_path).ids()[1] == read_result(path).attributes["id"]


@pytest.fixture(params=["oml", "mine.py:Mine"])
def earlier(request, tmp_path):
    """A finished study whose manifest holds a spec that relied on the first release's defaults."""
    (tmp_path / "mine.py").write_text(METHOD)
    short = tomllib.loads(SHORT)
    short["pretrain"]["oml"]["weight_decay"] = {"grid": [0.0, 0.1]}
    full = with_released_defaults(short | {"pretrain": short["pretrain"]["oml"]})
    full["pretrain"] = {"oml": full["pretrain"] | {"inner_lr": 0.003, "kind": request.param}}
    short["pretrain"]["oml"]["kind"] = request.param
    project = Project(tmp_path, tomlkit.dumps(full))
    assert project.work() == [0, 0]
    manifest = project.store.read_manifest("tiny")
    project.spec.write_text(tomlkit.dumps(short))
    project.store.write_manifest(manifest | {"spec": project.plan().manifest["spec"]})
    return project


def test_an_export_states_earlier_defaults_and_a_rerun_blames_them(earlier, tmp_path):
    stored = earlier.store.read_manifest("tiny")["runs"]
    assert earlier.plan().manifest["runs"] != stored
    assert unpacked_export(earlier, tmp_path).plan().manifest["runs"] == stored
    assert "CHANGELOG.md" in departures(earlier.plan())[2]
    assert "CHANGELOG.md" not in "".join(departures(earlier.plan("pretrain.oml.steps=3")))


def test_an_export_adds_nothing_while_the_defaults_hold(project, tmp_path):
    project.work("pretrain.oml.steps={grid=[2, 20]}")
    exported = tomllib.loads(unpacked_export(project, tmp_path).spec.read_text())
    assert exported == project.store.read_manifest("tiny")["spec"]
