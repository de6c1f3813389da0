"""Which samples a reservoir and a memory of tasks hold and replay."""

import numpy as np
import pytest

from oml_runner.nn.reservoir import NO_SLOT, Reservoir
from oml_runner.nn.task_memory import TaskMemory


@pytest.mark.parametrize(("capacity", "count"), [(1, 3), (6, 4), (50, 8)])
def test_a_reservoirs_slots_say_what_it_holds(capacity, count):
    steps = 100 + np.arange(120).reshape(-1, 3)
    places, slots = Reservoir(np.random.default_rng(0)).replay(steps, capacity, count, draws=2)
    held = {}
    for step, of_step, in_slots in zip(steps, places, slots, strict=True):
        assert list(of_step[:3]) == list(step)
        for drawn, picked in zip(*(p[3:].reshape(2, -1) for p in (of_step, in_slots)), strict=True):
            found = picked != NO_SLOT
            assert len(set(picked[found])) == found.sum() == min(count, len(held))
            assert list(drawn[found]) == [held[slot] for slot in picked[found]]
        new = [pair for pair in zip(in_slots[:3], step, strict=True) if pair[0] != NO_SLOT]
        assert len(dict(new)) == len(new)
        held |= new
    assert sorted(held) == list(range(capacity))

    reservoir = Reservoir(np.random.default_rng(0))
    parts = [reservoir.replay(part, capacity, count, 2) for part in np.split(steps, [1, 8, 9])]
    assert np.array_equal(np.concatenate(parts, 1), [places, slots])


def test_a_reservoir_replays_every_earlier_sample_equally_often():
    steps, rngs = np.arange(22).reshape(-1, 2), np.random.default_rng(0).spawn(1000)
    last = [Reservoir(rng).replay(steps, 5, 4).places[-1, 2:] for rng in rngs]
    counts = np.bincount(np.concatenate(last))
    assert len(counts) == 20
    assert np.abs(counts - 200).max() < 4 * np.sqrt(200)


@pytest.mark.parametrize(("per_task", "shares"), [(6, [[6], [3, 3]]), (2, [[2], [2, 2]])])
def test_finished_tasks_share_a_task_memory_equally(per_task, shares):
    memory = TaskMemory(np.random.default_rng(0), [0, 10, 20, 30], per_task)
    places, slots = memory.replay(np.arange(30).reshape(-1, 2), 6, 6)
    found = [set(row[kept]) for row, kept in zip(places, slots != NO_SLOT, strict=True)]
    assert found == [set()] * 5 + [found[5]] * 5 + [found[10]] * 5
    assert [np.bincount([p // 10 for p in found[n]]).tolist() for n in (5, 10)] == shares
    assert {place for place in found[10] if place < 10} <= found[5]
