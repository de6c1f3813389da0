"""A graph keeps a step's memory for as long as it lives, and must not die during a capture."""

import gc
import logging
import weakref
from contextlib import nullcontext
from unittest import mock

import pytest
import torch
from numpy.testing import assert_equal
from torch.testing import assert_close

from oml_runner.engine import rollout, schedule
from oml_runner.engine.evaluation import OnlineEvaluation
from oml_runner.engine.representation import Representation
from oml_runner.engine.training import Training
from oml_runner.nn import devices
from oml_runner.nn.graphs import cuda
from oml_runner.nn.graphs.step import EAGER_CALLS, GraphedStep
from support.graphs import record, use_recordings
from support.kinds import online_config, training_config
from support.problems import finish, make_training

STEPS = EAGER_CALLS + 3


class Card:
    """Has room for either a graph or eager work, but not for both."""

    def __init__(self, monkeypatch):
        self.graphs, self.captures, self._monkeypatch = weakref.WeakSet(), 0, monkeypatch

    def capture(self, work, generators):
        replay = record(work, generators)
        self.graphs.add(replay.__self__)
        self.captures += 1
        return replay

    def fill_with(self, owner, name):
        method = getattr(owner, name)

        def needing_room(*arguments):
            if self.graphs:
                raise torch.cuda.OutOfMemoryError("out of memory")
            return method(*arguments)

        self._monkeypatch.setattr(owner, name, needing_room)


@pytest.fixture
def card(monkeypatch, caplog):
    """The collector is off, so that nothing is freed by luck."""
    caplog.set_level(logging.INFO, "oml_runner")
    use_recordings(monkeypatch)
    monkeypatch.setattr(devices, "_process", devices._Process())
    monkeypatch.setattr(cuda, "capture", (card := Card(monkeypatch)).capture)
    monkeypatch.setattr(schedule, "CHUNK_ROWS", 1)
    monkeypatch.setattr(rollout, "_LESSONS_FOR_A_GRAPH", 1)
    gc.disable()
    yield card
    gc.enable()


def stepped(work, steps):
    for _ in range(steps):
        work.step()
    return work


def evaluation(device="cpu"):
    config = online_config("sine", "adam", 2, learned=STEPS)
    start = make_training(config, device)
    representation = Representation(start.network, start.problem)
    return OnlineEvaluation(representation, config.online, config.evaluation, 0)


def assert_same_weights(found, expected):
    assert_close(found.network.state_dict(), expected.network.state_dict())


@pytest.mark.parametrize("fails", [False, True])
def test_the_collector_rests_during_a_capture(fails, monkeypatch):
    monkeypatch.setattr(torch.cuda, "CUDAGraph", mock.Mock())
    monkeypatch.setattr(torch.cuda, "graph", lambda *_, **__: nullcontext())
    monkeypatch.setattr(torch.cuda, "current_device", lambda: 0)
    monkeypatch.setattr(torch.cuda, "default_generators", [mock.Mock()])
    monkeypatch.setattr(cuda, "_capture_stream", lambda: None)
    monkeypatch.setattr(cuda, "on_capture_stream", nullcontext)
    collects = []

    def work():
        collects.append(gc.isenabled())
        if fails:
            raise RuntimeError("not permitted")

    with pytest.raises(RuntimeError, match="not permitted") if fails else nullcontext():
        cuda.capture(work, [])
    assert [*collects, gc.isenabled()] == [False, True]


def test_a_rollouts_graph_ends_with_it(card):
    work = finish(evaluation())
    assert (work.finished, card.captures, len(card.graphs)) == (True, 2, 0)


def test_a_trainings_graph_ends_with_its_last_step_or_with_it(card):
    config = training_config("sine", "oml", steps=STEPS)
    dropped, finished = (stepped(make_training(config), EAGER_CALLS) for _ in range(2))
    assert len(card.graphs) == 2
    del dropped
    assert len(card.graphs) == 1
    assert finish(finished).finished
    assert not card.graphs


def test_the_check_of_a_graph_needs_the_memory_of_one_step(card, caplog):
    card.fill_with(Training, "objective")
    finish(make_training(training_config("sine", "oml", steps=STEPS)))
    assert caplog.messages == ["training runs as a CUDA graph"]


@pytest.mark.parametrize("fault", ["raises", "differs"])
def test_a_graph_that_fails_its_check_makes_room_for_the_eager_step(fault, card, monkeypatch):
    def capture(work, generators):
        replay = card.capture(work, generators)
        if fault == "raises":
            raise torch.cuda.OutOfMemoryError("out of memory")
        return lambda: [replay(), replay()]

    config = training_config("sine", "oml", steps=STEPS)
    expected = finish(make_training(config))
    card.fill_with(Training, "objective")
    monkeypatch.setattr(cuda, "capture", capture)
    assert_same_weights(finish(make_training(config)), expected)


def test_a_graph_makes_room_for_a_validation(card, caplog):
    probe = {"every": EAGER_CALLS + 1, "learned": 2, "train_samples": 4, "test_samples": 3}
    config = training_config("images", "oml", steps=STEPS, validation=probe)
    expected = finish(make_training(config))
    card.fill_with(OnlineEvaluation, "tune")
    found = finish(make_training(config))
    assert "its validation needs the graph's memory" in caplog.text
    assert found.history == expected.history
    assert_same_weights(found, expected)


@pytest.mark.usefixtures("float64")
def test_a_single_copys_graph_makes_room_for_its_scoring(card):
    expected = finish(evaluation()).arrays()
    card.fill_with(rollout.Rollout, "score")
    found = finish(evaluation()).arrays()
    assert_equal(found["chosen"], expected["chosen"])
    assert_close(found["test_mse"], expected["test_mse"])


def test_each_gpu_has_its_own_capture_stream(monkeypatch):
    monkeypatch.setattr(torch.cuda, "Stream", lambda gpu=0: f"stream of {gpu}")
    for gpu in (70, 71):  # The streams are kept, so these are numbers that no real card has.
        monkeypatch.setattr(torch.cuda, "current_device", lambda gpu=gpu: gpu)
        assert cuda._capture_stream() == f"stream of {gpu}"


@pytest.mark.cuda
def test_a_step_of_over_half_the_free_memory_runs_as_a_graph_and_gives_it_back():
    device = torch.device("cuda")
    total, free = torch.zeros((), device=device), devices.free_memory(device)

    def work():
        total.add_(torch.ones(int(0.6 * free), dtype=torch.uint8, device=device)[-1])

    step = GraphedStep("the step", work, lambda: [total], lambda: None, device)
    for _ in range(STEPS):
        step()
    assert (step.reason, step.replays, total.item()) == (None, True, STEPS)
    assert devices.free_memory(device) < 0.5 * free
    del step
    assert devices.free_memory(device) > 0.9 * free


@pytest.mark.cuda
def test_a_capture_survives_a_dead_graph_in_a_cycle():
    total = torch.zeros((), device="cuda")
    cycles = [[cuda.capture(lambda: total.add_(1), [])]]
    cycles[0].append(cycles[0])

    def work():
        cycles.clear()
        garbage = [[] for _ in range(1_000_000)]  # Enough to start a collection.
        total.add_(len(garbage))

    cuda.capture(work, [])()
    assert total.item() == 1_000_000
