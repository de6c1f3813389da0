"""Every arm of every shipped spec, on its own kind of data but with thinner layers."""

import dataclasses
import json

import pytest

from oml_runner.io.cache import cache_folder
from oml_runner.io.dataset_info import DataPaths
from oml_runner.run.worker.stopping import StopRequest
from oml_runner.run.worker.worker import Worker
from oml_runner.study.planning.plan import make_plan
from oml_runner.study.planning.work import WorkerOptions
from oml_runner.study.spec import shipped
from oml_runner.study.spec.study import expand
from oml_runner.study.storage.results import read_result
from oml_runner.study.storage.store import Store
from support.backbones import place_weights
from support.commands import run
from support.images import (
    write_cifar10,
    write_cifar100,
    write_mini_imagenet,
    write_mnist,
    write_omniglot,
)


@pytest.fixture(scope="module")
def stand_ins(tmp_path_factory):
    folder = tmp_path_factory.mktemp("data")
    write_omniglot(folder / "omniglot", background=10, evaluation=3, characters=4)
    write_mini_imagenet(folder / "mini_imagenet", classes=(10, 2, 2), images=16)
    write_cifar100(folder / "cifar100", images=8)
    write_mnist(folder / "mnist")
    write_cifar10(folder / "cifar10")
    place_weights(cache_folder())
    return folder


def narrow(learner):
    widths = type(learner).model_fields.keys() & {"width", "head_width", "latent"}
    return learner.model_copy(update=dict.fromkeys(widths, 4))


def thinned(point):
    def thin(layers):
        sizes = {"conv": {"channels": 4}, "linear": {"width": 4}, "residual": {"channels": 4}}
        return [layer.model_copy(update=sizes.get(layer.kind, {})) for layer in layers]

    model = point.config.model
    update = {name: thin(getattr(model, name)) for name in ("encoder", "gate")}
    model = model.model_copy(update=update | {"head_widths": [4] * len(model.head_widths)})
    config = point.config.model_copy(update={"model": model, "online": narrow(point.config.online)})
    if learner := getattr(config.pretrain, "learner", None):
        method = config.pretrain.model_copy(update={"learner": narrow(learner)})
        config = config.model_copy(update={"pretrain": method})
    return dataclasses.replace(point, config=config)


def diverged_arms(study, data, results):
    """Run a study on thin layers, and name the pairs of arms in which a stream diverged."""
    store = Store(results)
    study = dataclasses.replace(study, points=list(map(thinned, study.points)))
    plan = make_plan(study, store, DataPaths(data), prepare=True)
    for unit in plan.units:
        status = Worker(unit, WorkerOptions(results=results, device="cpu"), StopRequest()).run()
        assert status == 0, [store.log(run.id).read_text() for run in unit.runs]
    return {
        (entry["pretrain"], entry["online"])
        for entry in plan.manifest["runs"]
        if read_result(store.result(entry["id"])).arrays["diverged"].any()
    }


@pytest.mark.parametrize("name", shipped.names("specs"))
def test_every_arm_runs_under_smoke(name, stand_ins, tmp_path):
    study = expand(name, smoke=True)
    arms = {(point.pretrain, point.online) for point in study.points}
    assert arms == {(point.pretrain, point.online) for point in expand(name).points}
    assert not diverged_arms(study, stand_ins, tmp_path)


def test_a_smoke_test_notices_an_arm_that_diverges(stand_ins, tmp_path):
    wild = "online.wild={ kind = 'sgd', on = ['oml'], lr_candidates = [1e30] }"
    study = expand("quickstart", [wild], smoke=True)
    assert diverged_arms(study, stand_ins, tmp_path) == {("oml", "wild")}


@pytest.mark.parametrize("name", [n for n in shipped.names("specs") if n.startswith("omniglot")])
def test_real_omniglot_has_what_each_spec_asks_for(name, real_omniglot, tmp_path):
    plan = make_plan(expand(name), Store(tmp_path), DataPaths(real_omniglot))
    assert not plan.notes
    assert plan.counts()["evaluations"]["new"] > 0


def test_the_paper_networks_have_the_papers_features():
    for name, features in (("omniglot_grid", 2304), ("mini_imagenet", 2304), ("sine_grid", 900)):
        configs = [point.config for point in expand(name).points]
        assert {c.features for c in configs} == {features}


@pytest.mark.parametrize(
    ("arguments", "warns"),
    [
        (["omniglot_grid"], True),
        (["omniglot_grid", "--smoke"], False),
        (["omniglot_laptop"], False),
        (["omniglot_laptop", "--set", "evaluation.epochs=100000"], True),
    ],
)
def test_a_study_that_would_take_days_says_so(arguments, warns, tmp_path):
    done = run("oml-run", *arguments, "--dry-run", "--json", "--device", "cpu", cwd=tmp_path)
    assert ("--smoke" in done.stderr and "omniglot_laptop" in done.stderr) == warns
    assert json.loads(done.stdout)["pretrainings"]["new"] > 0
