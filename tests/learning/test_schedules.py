"""Which samples each online step sees."""

import numpy as np
import pytest

from oml_runner.engine.schedule import Lesson, Schedule
from oml_runner.engine.streams import draw_stream
from oml_runner.nn.reservoir import Reservoir
from support.problems import make_config, make_problem

ROWS = np.arange(16)


def steps(online, learned=4, seed=0, **protocol):
    config = make_config("images", online=online, evaluation=protocol)
    stream = draw_stream(make_problem(config), config.evaluation, (seed,), 4, tuning=False)
    schedule = Schedule(config.online, config.evaluation, [stream], [learned], 1)
    lessons = [action for _, action in schedule.events if isinstance(action, Lesson)]
    return np.concatenate([schedule.places(lesson).places[0] for lesson in lessons])


def test_plain_learners_follow_the_stream():
    assert np.array_equal(steps({"kind": "sgd"}, batch_size=2), ROWS.reshape(4, 2, 2))


def test_a_task_of_several_classes_is_shuffled_within_itself():
    tasks = steps({"kind": "sgd"}, classes_per_task=2)[..., 0]
    assert np.array_equal(np.sort(tasks), ROWS.reshape(2, 8))
    assert not np.array_equal(tasks, np.sort(tasks))


@pytest.mark.parametrize(("kind", "count"), [("oracle", 5), ("approx_iid", 1)])
def test_shuffled_learners_make_whole_passes_in_different_orders(kind, count):
    passes = steps({"kind": kind}).reshape(count, 16)
    assert (np.sort(passes) == ROWS).all()
    assert len({tuple(order) for order in [*passes, ROWS]}) == count + 1


def test_replay_adds_earlier_samples_to_the_same_stream():
    rows = steps({"kind": "replay", "replayed": 3}, classes_per_task=2).reshape(16, 4)
    assert np.array_equal(rows[:, 0], steps({"kind": "sgd"}, classes_per_task=2).ravel())
    assert set(rows[0]) == {rows[0, 0]}
    assert all(set(rows[step, 1:]) <= set(rows[:step, 0]) for step in range(1, 16))


def test_each_batch_of_mer_ends_on_the_current_sample():
    rows = steps({"kind": "mer", "batches": 2, "replayed": 3}).reshape(16, 2, 4)
    assert (rows[..., -1] == ROWS[:, None]).all()
    assert (rows[1:, :, :-1] < ROWS[1:, None, None]).all()


@pytest.mark.parametrize("kind", ["sgd", "replay", "mer"])
def test_a_shorter_pass_is_a_prefix_of_a_longer_one(kind):
    short, long = (steps({"kind": kind}, learned, classes_per_task=2) for learned in (2, 4))
    assert np.array_equal(short, long[:1])


def test_the_reservoir_is_bounded_and_holds_every_sample_equally_often():
    held = np.zeros(20)
    for seed in range(1000):
        draws = Reservoir(np.random.default_rng(seed)).draws(np.arange(21)[:, None], 5, 100)
        kept = np.unique(draws[-1])
        assert len(kept) == 5
        held[kept] += 1
    assert held / 1000 == pytest.approx(np.full(20, 5 / 20), abs=0.05)


@pytest.mark.parametrize(("capacity", "batch"), [(1, 1), (4, 3), (7, 2), (100, 5)])
def test_the_reservoir_is_algorithm_r_however_the_stream_is_cut(capacity, batch):
    stream, rng = 1000 + np.arange(30 * batch).reshape(30, batch), np.random.default_rng(0)
    held, seen, expected = [], 0, []
    for step in stream:
        uniforms, past = rng.random(6 + batch), held or step
        expected.append([past[int(u * len(past))] for u in uniforms[:6]])
        for sample, u in zip(step, uniforms[6:], strict=True):
            seen += 1
            if len(held) < capacity:
                held.append(sample)
            elif int(u * seen) < capacity:
                held[int(u * seen)] = sample
    for cuts in ([], [1, 2, 17], range(1, 30)):
        reservoir = Reservoir(np.random.default_rng(0))
        found = [reservoir.draws(part, capacity, 6) for part in np.split(stream, cuts)]
        assert np.concatenate(found).tolist() == expected


def test_each_epoch_takes_a_whole_task_in_a_new_order():
    epochs = steps({"kind": "sgd"}, classes_per_task=2, epochs=3).reshape(2, 3, 8)
    assert (np.sort(epochs) == ROWS.reshape(2, 1, 8)).all()
    assert len({tuple(order) for order in epochs[0]}) == 3
