"""The examples on MNIST, and an own scenario as own code."""

import copy
import runpy

import pytest
import torch
import torch.nn.functional as F
from torch import nn

from oml_runner.study.spec import shipped
from oml_runner.study.spec.copying import copy_shipped
from oml_runner.study.storage.results import read_result
from own_code.study import OwnStudy
from own_code.test_ids import kept
from support.images import write_mnist

SCENARIO = "growing_noise.py"


def example(name, folder):
    copy_shipped(name, str(folder))
    write_mnist(folder / "data", train=40)
    return OwnStudy(folder, name=name, data=folder / "data")


def accuracies(study, *overrides):
    """Run it, and return each online arm's mean accuracy at the end."""
    assert study.work(*overrides) == [0]
    runs = study.plan(*overrides).units[0].evaluations
    results = {run.label: read_result(study.store.result(run.id)).arrays for run in runs}
    return {
        label.split()[0].partition("/")[2]: arrays["test_accuracy"][-1].mean()
        for label, arrays in results.items()
    }


def test_der_takes_the_steps_of_its_equation():
    """The buffer holds all, and each draw takes all, so no random numbers matter."""
    torch.manual_seed(0)
    network = nn.Sequential(nn.Linear(4, 6), nn.Tanh(), nn.Linear(6, 3)).double()
    own = runpy.run_path(str(shipped.folder("examples") / "der.py"))["DarkReplay"]
    learner = own(copy.deepcopy(network), lr=0.1, alpha=0.3, beta=0.7)
    inputs, labels, logits = torch.randn(6, 5, 4).double(), torch.randint(3, (6, 5)), []
    for step in range(6):
        learner.learn(inputs[step], labels[step])
        outputs = network(inputs[: step + 1])
        surprise = -(outputs.log_softmax(2) * F.one_hot(labels[: step + 1], 3)).sum(2)
        loss = surprise[step].mean()
        if step:
            drift = (outputs[:step] - torch.stack(logits)).square().mean()
            loss = loss + 0.3 * drift + 0.7 * surprise[:step].mean()
        logits.append(outputs[step].detach())
        weights = list(network.parameters())
        for weight, gradient in zip(weights, torch.autograd.grad(loss, weights), strict=True):
            weight.data -= 0.1 * gradient
    torch.testing.assert_close(learner.predict(inputs[0]), network(inputs[0]))


def test_der_remembers_what_sgd_forgets_and_is_sgd_without_its_terms(tmp_path):
    study, one = example("der", tmp_path), "evaluation.streams=1"
    by_class = accuracies(study, one)
    assert by_class["der"] > by_class["sgd"] + 0.3
    by_task = accuracies(study, one, "evaluation.scenario.kind=task_incremental")
    assert by_task["der"] >= max(by_class["der"], 0.9)
    assert accuracies(study, one, "online.der={alpha=0.0,beta=0.0}")["der"] == by_class["sgd"]


@pytest.fixture
def noisy(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    study = example("growing_noise", tmp_path)
    study.edit("growing_noise.toml", "streams = 3", "streams = 1")
    return study


def test_noise_grows_from_task_to_task(noisy):
    by_task = noisy.scores("evaluation={scenario.step=1.0,epochs=3}")["final_task_score"][0]
    assert len(by_task) == 4
    assert by_task[0] > by_task[-1] + 0.3


def test_a_scenario_counts_in_ids_by_its_code_and_by_the_files_that_it_reads(noisy):
    before = noisy.ids()
    noisy.edit(SCENARIO, "import torch", "import torch  # A comment.")
    assert noisy.ids() == before
    noisy.write("gain.txt", "1")
    noisy.edit(SCENARIO, "+ std", "+ np.loadtxt('gain.txt').item() * std")
    assert kept(noisy, before) == [True, False, False]
    before = noisy.ids()
    assert noisy.work() == [0]
    noisy.write("gain.txt", "2")
    assert kept(noisy, before) == [True, False, False]


def test_a_scenario_runs_and_is_exported_as_submitted(noisy):
    plan = noisy.plan(prepare=True)
    (noisy.folder / SCENARIO).unlink()
    assert noisy.work_on(plan) == 0
    (source,) = plan.manifest["sources"]
    kind = plan.manifest["spec"]["evaluation"]["scenario"]["kind"]
    assert kind == f"own_code/{source}/{SCENARIO}:GrowingNoise"


def test_a_mistake_in_a_scenario_shows_its_line(noisy):
    noisy.edit(SCENARIO, "data.test_labels", "data.labels")
    assert f"{SCENARIO}, line 21, in split: AttributeError" in noisy.refusal()
    noisy.edit(SCENARIO, "data.labels", "data.test_labels")
    noisy.edit(SCENARIO, "randn_like", "randn_lik")
    assert noisy.work() == [1]
    assert f"{SCENARIO}, line 12, in add_noise: AttributeError" in noisy.cause(noisy.ids()[1])
