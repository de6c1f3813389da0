"""Steps as graphs: on a GPU the real ones, and everywhere a recording that stands in for them."""

import logging
import random

import pytest
import torch
from numpy.testing import assert_allclose
from torch.testing import assert_close

from oml_runner.core import torch_settings
from oml_runner.engine import rollout, schedule
from oml_runner.engine.evaluation import OnlineEvaluation
from oml_runner.engine.representation import Representation
from oml_runner.nn import devices
from oml_runner.nn.graphs import cuda
from oml_runner.nn.graphs.step import EAGER_CALLS, GraphedStep
from support.graphs import record, use_recordings
from support.kinds import LEARNERS, TRAININGS, WITHOUT_A_RATE, online_config, training_config
from support.problems import finish, make_training, through_a_file

pytestmark = pytest.mark.usefixtures("float64")

STEPS = EAGER_CALLS + 3
CHANGING_RATE = {"steps": STEPS, "schedule": "cosine", "warmup_steps": 2}
# A GPU's libraries may choose other kernels during a capture.
TOLERANCE = {"cpu": {"rtol": 0, "atol": 0}, "cuda": {"rtol": 1e-4, "atol": 1e-6}}


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=pytest.mark.cuda)])
def device(request, monkeypatch, caplog):
    caplog.set_level(logging.INFO, "oml_runner")
    if request.param == "cpu":
        use_recordings(monkeypatch)
    monkeypatch.setattr(devices, "_process", devices._Process())
    with torch_settings.restored():
        yield request.param


def training(config, device, *, graphs):
    return make_training(config, devices.prepare(device, graphs=graphs))


def assert_same_training(found, expected, device):
    assert_close(found.network.state_dict(), expected.network.state_dict(), **TOLERANCE[device])
    assert_allclose(found.history["loss"], expected.history["loss"], **TOLERANCE[device])
    assert found.samples_seen == expected.samples_seen


@pytest.mark.parametrize(
    ("base", "name", "hidden"),
    [*((*pair, []) for pair in TRAININGS), ("sine", "oml", [4]), ("images", "rows", [4])],
    ids=str,
)
def test_each_method_trains_as_a_graph_to_the_same_weights(base, name, hidden, device, caplog):
    config = training_config(base, name, hidden, **CHANGING_RATE)
    graphed = finish(training(config, device, graphs=True))
    assert caplog.messages == ["training runs as a CUDA graph"]
    assert_same_training(graphed, finish(training(config, device, graphs=False)), device)


def test_a_method_that_reads_the_steps_number_trains_without_a_graph(device, caplog):
    config = training_config("images", "pretraining", zap_every=EAGER_CALLS + 1, **CHANGING_RATE)
    graphed = finish(training(config, device, graphs=True))
    assert "without a CUDA graph: it depends on the step's number" in caplog.text
    assert_same_training(graphed, finish(training(config, device, graphs=False)), device)


@pytest.mark.parametrize("graphs_at_first", [True, False])
def test_a_checkpoint_resumes_with_graphs_whatever_wrote_it(graphs_at_first, device):
    probe = {"every": 3, "learned": 2, "train_samples": 4, "test_samples": 3, "keep_best": True}
    config = training_config("images", "oml", steps=2 * STEPS, validation=probe)
    first = training(config, device, graphs=graphs_at_first)
    for _ in range(STEPS):
        first.step()
    resumed = training(config, device, graphs=True)
    resumed.load_state_dict(through_a_file(first.state_dict()))
    finish(resumed)
    assert_same_training(resumed, finish(training(config, device, graphs=False)), device)


@pytest.mark.parametrize(("base", "kind"), [p for p in LEARNERS if p[1] not in WITHOUT_A_RATE])
@pytest.mark.parametrize("frozen", [0, 2])
def test_each_learner_gives_the_same_scores_as_a_graph(
    base, kind, frozen, device, caplog, monkeypatch
):
    monkeypatch.setattr(schedule, "CHUNK_ROWS", 1)
    monkeypatch.setattr(rollout, "_LESSONS_FOR_A_GRAPH", 1)
    config = online_config(base, kind, frozen, learned=STEPS)

    def arrays(graphs):
        start = training(config, device, graphs=graphs)
        representation = Representation(start.network, start.problem)
        evaluation = OnlineEvaluation(representation, config.online, config.evaluation, 0)
        return finish(evaluation).arrays()

    graphed, eager = arrays(graphs=True), arrays(graphs=False)
    assert set(caplog.messages) == {f"{config.online.title} runs as a CUDA graph"}
    for name in eager:
        assert_allclose(graphed[name], eager[name], err_msg=name, **TOLERANCE[device])


def reads_back(state):
    state["total"].add_(1 if state["total"].item() < 5 else 2)


def selects_by_value(state):
    state["total"].add_(1 + state["total"][state["total"] > 5].sum())


def draws_in_python(state):
    state["total"].add_(1 + (random.random() > 0.99999))


def rebinds(state):
    state["total"] = state["total"] + 1


def counts(state):
    state["calls"] += 1
    state["total"].add_(1 + (state["calls"] > EAGER_CALLS))


def counts_out_of_sight(state):
    state["hidden"].append(None)
    state["total"].add_(len(state["hidden"]))


def makes_a_list(state):
    state["total"].add_(torch.tensor([1.0], device=state["total"].device))


def stepped(work, device, *, graph=True):
    """The total after some steps, and the reason against a graph."""
    state = {"total": torch.zeros(1, device=device), "calls": 0, "hidden": []}
    step = GraphedStep(
        "the step",
        lambda: work(state),
        lambda: [state["total"], state["calls"]],
        lambda: random.seed(0),
        torch.device(device),
    )
    for _ in range(STEPS):
        step() if graph else work(state)
    return state["total"].item(), step.reason


@pytest.mark.parametrize(
    ("work", "reason"),
    [
        (reads_back, "reads values back"),
        (selects_by_value, "reads values back"),
        (draws_in_python, "random numbers in Python"),
        (rebinds, "replaces a tensor"),
        (counts, "replaces a tensor or a value"),
        (counts_out_of_sight, "differ from step to step"),
        (makes_a_list, "a tensor from the host"),
    ],
)
def test_a_step_that_is_unfit_says_why_and_runs_plainly(work, reason, device, caplog):
    total, _ = stepped(work, device)
    assert total == stepped(work, device, graph=False)[0]
    (message,) = caplog.messages
    assert message.startswith("the step runs without a CUDA graph")
    assert reason in message


def fails_midway(work, generators):
    work()
    raise RuntimeError("operation not permitted\nand more")


def replays_twice(work, generators):
    replay = record(work, generators)
    return lambda: [replay(), replay()]


@pytest.mark.parametrize(
    ("capture", "reason"),
    [
        (record, None),
        (fails_midway, "its capture failed: operation not permitted"),
        (replays_twice, "its replay doesn't give the eager step's numbers"),
    ],
)
def test_a_bad_capture_costs_no_step_and_adds_none(capture, reason, monkeypatch):
    use_recordings(monkeypatch)
    monkeypatch.setattr(cuda, "capture", capture)
    assert stepped(lambda state: state["total"].add_(1), "cpu") == (STEPS, reason)
