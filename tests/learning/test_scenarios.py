"""Scenarios, epochs and classes of unequal size, judged by what a learner is shown."""

import copy
import functools
import itertools
from types import SimpleNamespace
from typing import ClassVar

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from numpy.testing import assert_allclose, assert_array_equal
from scipy import ndimage
from torch import nn
from torch.profiler import profile

from oml_runner import Scenario, Task
from oml_runner.core.seeds import derive
from oml_runner.engine import schedule
from oml_runner.engine.starting_network import starting_network
from oml_runner.learners import LEARNERS
from oml_runner.nn import budget, transforms
from oml_runner.scenarios.incremental import _blurred
from support.problems import finish, make_config, make_evaluation, through_a_file
from support.scenarios import (
    DENSE,
    IMAGES,
    IS_TEST,
    LABELS,
    NORMALISED,
    SCENARIOS,
    TEST,
    TRAINING,
    evaluate,
    joined,
    problem,
    rows_of,
    study,
    watched,
)

pytestmark = pytest.mark.usefixtures("float64")


@pytest.mark.parametrize("scenario", ["class", "task", "domain"])
def test_each_epoch_shows_all_of_a_tasks_training_samples_once(scenario):
    for stream in watched(study(scenario)):
        assert len(stream["tasks"]) == 3
        for number, batches in enumerate(stream["tasks"]):
            wanted = np.flatnonzero((number == LABELS // 2) & ~IS_TEST)
            sizes = [4] * (len(wanted) // 4) + [len(wanted) % 4]
            assert [len(batch[1]) for batch in batches] == 2 * sizes
            first, second = rows_of(joined(batches, 0)).reshape(2, -1)
            assert sorted(first) == sorted(second) == list(wanted)
            assert list(first) != list(second)
            labels = LABELS[[*first, *second]] % (2 if scenario == "domain" else 6)
            assert joined(batches, 1).tolist() == list(labels)
            assert (joined(batches, 2) == number).all()
        assert all((task is None) == (scenario != "task") for _, task in stream["asked"])


@pytest.mark.parametrize("scenario", ["blurred", "blurred task"])
def test_blur_sends_its_share_of_each_task_to_the_others(scenario):
    for stream in watched(study(scenario, epochs=1)):
        rows = [rows_of(joined(batches, 0)) for batches in stream["tasks"]]
        assert sorted(np.concatenate(rows)) == list(np.flatnonzero(~IS_TEST))
        arrivals = np.array([np.bincount(LABELS[own] // 2, minlength=3) for own in rows])
        assert (arrivals.sum(0) - arrivals.diagonal()).tolist() == [6, 7, 7]
        assert arrivals.min() >= 3
        for _, labels, task in itertools.chain(*stream["tasks"]):
            assert task is None if scenario == "blurred" else task.equal(labels // 2)


def test_each_permuted_task_has_one_order_for_training_and_testing():
    orders = set()
    for stream in watched(study("permuted", epochs=1, learned=[3])):

        def order_of(images):
            originals = IMAGES[rows_of(images)].flatten(1)
            found = (images.flatten(1)[..., None] == originals[:, None]).double().argmax(2)
            return list(map(tuple, found.tolist()))

        learned = []
        for batches in stream["tasks"]:
            assert sorted(rows_of(joined(batches, 0))) == list(np.flatnonzero(~IS_TEST))
            assert joined(batches, 1).tolist() == list(LABELS[rows_of(joined(batches, 0))])
            learned += set(order_of(joined(batches, 0)))
        tested = next(x for x, _ in stream["asked"] if len(x) == 3 * TEST.sum())
        assert IS_TEST[rows_of(tested)].all()
        assert order_of(tested) == [order for order in learned for _ in range(TEST.sum())]
        orders |= set(learned)
    assert len(orders) == 6


@pytest.mark.parametrize("shape", [(9, 9), (7, 10)])
def test_a_rotation_is_scipys(shape):
    images = torch.rand(3, 2, *shape)
    expected = ndimage.rotate(images, 35, (2, 3), reshape=False, order=1, mode="nearest")
    assert_allclose(transforms.rotate(images, 35), expected, atol=1e-12)


def reference(config, stream, rule):
    """Return each task's accuracy at the end, by torch.optim on what the watcher was shown."""
    protocol, name = config.evaluation, stream["name"]
    scenario = protocol.scenario.kind
    fresh = starting_network(config.model, config.pretrain, problem(), derive(*name, "network"))
    head = nn.Linear(7, 2 if scenario == "domain_incremental" else 6)
    nn.init.zeros_(head.weight), nn.init.zeros_(head.bias)
    network = nn.Sequential(copy.deepcopy(fresh.encoder), head)
    optimizer = rule(network.parameters(), 0.1)

    def outputs_for(inputs, labels):
        others = torch.arange(head.out_features) // 2 != labels[:, None] // 2
        return network(inputs).masked_fill(others & (scenario == "task_incremental"), -torch.inf)

    for inputs, labels, _ in itertools.chain(*stream["tasks"]):
        network[0].layers[-1].train(len(inputs) > 1)  # One value has no variance.
        optimizer.zero_grad()
        F.cross_entropy(outputs_for(inputs, labels), labels).backward()
        optimizer.step()
    network.eval()
    labels = torch.tensor(LABELS[IS_TEST])
    inputs, tasks = IMAGES[IS_TEST], labels // 2
    if protocol.scenario.counts_tasks:
        inputs = next(x for x, _ in stream["asked"] if len(x) == 3 * len(labels))
        labels, tasks = labels.repeat(3), torch.arange(3).repeat_interleave(len(labels))
    labels = labels % head.out_features
    right = (outputs_for(inputs, labels).argmax(1) == labels).double()
    return [right[tasks == task].mean().item() for task in range(3)]


@pytest.mark.parametrize("encoder", [DENSE, NORMALISED], ids=["dense", "batch norm"])
@pytest.mark.parametrize("kind", ["sgd", "adam"])
@pytest.mark.parametrize("scenario", SCENARIOS)
def test_the_scores_are_those_of_torch_optim(scenario, kind, encoder):
    online = {"kind": kind, "lr_candidates": [0.1]}
    config = study(scenario, online, encoder, output_init="zeros")
    rule = torch.optim.Adam if kind == "adam" else torch.optim.SGD
    expected = np.array([reference(config, stream, rule) for stream in watched(config)])
    arrays = evaluate(config)
    assert_allclose(arrays["final_task_score"], expected)
    assert_allclose(arrays["test_accuracy"][-1], expected.mean(1))
    assert_allclose(arrays["forgetting"][-1], expected.mean(0))
    assert np.isnan(arrays["forgetting"]).tolist() == np.triu(np.ones((3, 3)), 1).tolist()


def one_candidate(kind):
    learner = LEARNERS.built_in[kind](kind=kind)
    middles = {f"{name}_candidates": [v[len(v) // 2]] for name, v in learner.searched().items()}
    return {"kind": kind} | middles | learner.smoke_limits


@pytest.mark.parametrize("kind", LEARNERS.built_in)
@pytest.mark.parametrize("scenario", ["task", "domain", "rotated"])
def test_every_learner_runs_or_is_refused(scenario, kind):
    if (scenario, kind) == ("task", "ridge"):
        with pytest.raises(AssertionError, match="can't keep to one task"):
            study(scenario, one_candidate(kind))
    else:
        assert not evaluate(study(scenario, one_candidate(kind), epochs=1))["diverged"].any()


@pytest.mark.parametrize(
    ("scenario", "kind"),
    [
        *(("blurred", kind) for kind in LEARNERS.built_in),
        *itertools.product(["task", "domain", "rotated"], ["der", "lda"]),
    ],
)
def test_every_learner_runs_in_any_grouping_and_resumes(scenario, kind, monkeypatch):
    config = study(scenario, one_candidate(kind), class_order="random", streams=3)
    together = evaluate(config)
    assert not together["diverged"].any()
    monkeypatch.setattr(budget, "_MOST_CPU_COPIES", 1)
    monkeypatch.setattr(schedule, "_LESSON_STEPS", 2)
    work = make_evaluation(config, problem())
    for step in itertools.count():
        work.step()
        if work.finished:
            break
        if step % 13 == 5:
            state, work = through_a_file(work.state_dict()), make_evaluation(config, problem())
            work.load_state_dict(state)
    for name, array in work.arrays().items():
        assert_allclose(array, together[name], err_msg=name)


def test_batch_normalisation_resumes_and_takes_a_last_batch_of_one():
    config = study("class", encoder=NORMALISED, batch_size=6, streams=1)
    assert TRAINING[:2].sum() % 6 == 1
    work = make_evaluation(config, problem())
    while not work.finished:
        work.step()
        state, work = through_a_file(work.state_dict()), make_evaluation(config, problem())
        work.load_state_dict(state)
    assert_array_equal(work.arrays()["train_accuracy"], evaluate(config)["train_accuracy"])
    frozen = evaluate(study("class", encoder=NORMALISED, batch_size=6, training_mode=False))
    assert (frozen["train_accuracy"][:, :1] != work.arrays()["train_accuracy"]).any()


@pytest.mark.parametrize("kind", ["sgd", "prototypes"])
def test_streams_differ_by_their_weights_alone(kind):
    def distinct(reset):
        fixed = {"classes_per_task": 1, "learned": [6], "epochs": 1, "batch_size": 50}
        config = study(
            "class", one_candidate(kind), reset=reset, streams=4, output_init="zeros", **fixed
        )
        return len(np.unique(evaluate(config)["final_task_score"], axis=0))

    assert distinct("head") == 1
    assert distinct("network") > 1


def test_tuning_sees_only_training_samples_and_scores_a_fifth_of_each_class():
    config = study("class", epochs=1, learned=[6], tuning_streams=2, streams=1)
    assert config.evaluation.tune_on == "held_out_images"
    for stream in (s for s in watched(config) if "tuning" in s["name"]):
        learned = rows_of(joined(list(itertools.chain(*stream["tasks"])), 0))
        scored = rows_of(stream["asked"][-1][0])
        assert sorted([*learned, *scored]) == list(np.flatnonzero(~IS_TEST))
        assert np.bincount(LABELS[scored]).tolist() == [3, 2, 3, 2, 2, 3]


def test_augmentation_changes_what_is_learned_and_nothing_that_is_scored():
    def shown(**protocol):
        protocol |= {"reset": "network", "learned": [4], "streams": 1, "tuning_streams": 0}
        config = make_config(
            "images",
            dataset={"jitter": {"degrees": 30.0}},
            pretrain={"kind": "scratch"},
            online={"kind": "sgd", "lr_candidates": [0.1]},
            evaluation=protocol | {"epochs": 2},
        )
        work, seen = make_evaluation(config), {"learn": [], "predict": []}
        with pytest.MonkeyPatch.context() as patch:
            for name, inputs in seen.items():
                method = getattr(type(config.online), name)

                def noting(self, copies, state, given, *rest, method=method, inputs=inputs):
                    inputs.append(given.reshape(-1, 36))
                    return method(self, copies, state, given, *rest)

                patch.setattr(type(config.online), name, noting)
            finish(work)
        return [torch.cat(inputs) for inputs in seen.values()]

    (learned, scored), (unchanged, also_scored) = shown(), shown(augment=False)
    assert (len(learned.unique(dim=0)), len(unchanged.unique(dim=0))) == (32, 16)
    assert_allclose(scored, also_scored)


def test_the_largest_allocation_grows_neither_with_epochs_nor_with_tasks(monkeypatch):
    monkeypatch.setattr(schedule, "_LESSON_VALUES", 36 * 16)
    monkeypatch.setattr("oml_runner.engine.scoring._SCORED_VALUES", 36 * 16)

    @functools.cache
    def largest(tasks, epochs):
        monkeypatch.setitem(SCENARIOS, "permuted", {"kind": "permuted", "tasks": tasks})
        with profile(profile_memory=True) as measured:
            evaluate(study("permuted", learned=[tasks], epochs=epochs, streams=1))
        return max(event.self_cpu_memory_usage for event in measured.events())

    assert largest(12, 1) == largest(2, 6) == largest(2, 1) > 0


def own_study(split, **protocol):
    class Own(Scenario):
        definition: ClassVar = SimpleNamespace(title="Own")
        kind: str = "own"

        def split(self, data, rng):
            return split(data, rng)

    config = study("permuted", epochs=1, **protocol)
    protocol = config.evaluation.model_copy(update={"scenario": Own()})
    return config.model_copy(update={"evaluation": protocol})


def test_an_own_task_stays_as_it_was_yielded():
    def split(data, rng):
        order, table = np.arange(len(data.train_labels)), rng.permutation(6)
        for number in range(3):
            rng.shuffle(order)
            yield Task(order[:5], [0], lambda x: x * (number + 1), lambda y: table[y])  # noqa: B023

    for stream in watched(own_study(split)):
        shown = [joined(batches, 0) / (n + 1) for n, batches in enumerate(stream["tasks"])]
        assert len({tuple(rows_of(inputs)) for inputs in shown}) == 3


def test_an_own_maps_noise_doesnt_depend_on_the_streams_beside_it(monkeypatch):
    def split(data, rng):
        train, test = np.arange(len(data.train_labels)), np.arange(len(data.test_labels))
        return [Task(train, test, lambda x: x + 3 * torch.randn_like(x))] * 3

    together = evaluate(own_study(split, streams=3))["final_task_score"]
    monkeypatch.setattr("oml_runner.engine.scoring._SCORED_IMAGES", 7)
    assert_allclose(evaluate(own_study(split, streams=1))["final_task_score"], together[:1])


def test_a_prediction_that_is_told_the_task_gets_one_task():
    for stream in watched(study("task")):
        assert {len(task.unique()) for _, task in stream["asked"]} == {1}


def test_blur_sends_few_samples_both_forwards_and_backwards():
    tasks = _blurred(np.split(np.arange(300), 20), 0.3, np.random.default_rng(0))
    assert sorted(np.concatenate(tasks)) == list(range(300))
    assert {len(task) for task in tasks} == {15}
    assert tasks[10].min() < 150 < 165 <= tasks[10].max()


def test_the_first_classes_are_those_of_every_stream():
    for stream in watched(study("class", class_order="first", learned=[4], streams=4)):
        assert set(LABELS[rows_of(joined(stream["tasks"][1], 0))]) == {2, 3}


def test_a_gate_and_frozen_layers_keep_their_statistics():
    model = {"encoder": [NORMALISED[0]] * 2, "gate": NORMALISED[:1]}
    protocol = {"frozen_layers": 1, "batch_size": 2}
    work = make_evaluation(config := make_config("images", model=model, evaluation=protocol))
    rollout = finish(work.start(work.likely_batches()[-1]))
    steps = [int(b) for b in rollout._copies.layers.buffers() if not b.is_floating_point()]
    assert config.evaluation.training_mode
    assert steps == [0, 8, 0]


def test_a_lesson_stays_short_after_a_tiny_first_task():
    config = study("class", epochs=32, batch_size=1, classes_per_task=1, learned=[2])
    tasks = [Task(np.arange(size), np.arange(1)) for size in (2, 2000)]
    stream = SimpleNamespace(name=(0,), tasks=tasks)
    events = schedule.Schedule(config.online, config.evaluation, [stream], [2], 1).events
    lessons = [action for _, action in events if isinstance(action, schedule.Lesson)]
    assert max(len(one.epochs) * len(one.samples) for one in lessons) <= 2000
