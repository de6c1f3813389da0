"""`oml_runner.Buffer` is a uniform reservoir."""

import copy

import pytest
import torch
from scipy import stats

from oml_runner import Buffer


def filled(capacity, samples, batch):
    buffer = Buffer(capacity)
    for numbers in torch.arange(samples).split(batch):
        buffer.add(numbers, numbers[:, None, None] * torch.ones(2, 3))
    return buffer


@pytest.mark.parametrize("batch", [1, 7, 20])
def test_every_sample_is_as_likely_to_be_held_and_to_be_drawn(batch):
    torch.manual_seed(0)
    buffers = [filled(4, 20, batch) for _ in range(500)]
    for found in ([b.tensors[0] for b in buffers], [b.sample(2)[0] for b in buffers]):
        assert all(len(numbers.unique()) == len(numbers) for numbers in found)
        assert stats.chisquare(torch.cat(found).bincount(minlength=20)).pvalue > 0.01


def test_the_tensors_of_a_sample_stay_together_and_a_draw_is_at_most_all():
    buffer = filled(50, 333, 10)
    numbers, images = buffer.sample(128)
    assert len(buffer) == 50
    assert sorted(numbers) == sorted(buffer.tensors[0])
    assert torch.equal(images, numbers[:, None, None].expand(50, 2, 3).float())


def test_it_holds_all_until_it_is_full_and_a_generous_capacity_costs_nothing():
    assert not Buffer(5)
    assert not filled(0, 9, 3)
    assert filled(10**12, 25, 10).tensors[0].tolist() == list(range(25))


def test_it_keeps_copies_without_gradients():
    (buffer := Buffer(3)).add(values := torch.ones(2, requires_grad=True) * 2)
    values.detach().zero_()
    buffer.sample(2)[0].zero_()
    assert buffer.tensors[0].tolist() == [2, 2]
    assert not buffer.tensors[0].requires_grad


def test_a_loaded_buffer_goes_on_as_the_saved_one():
    saved, loaded = filled(8, 30, 7), Buffer(8)
    loaded.load_state_dict(copy.deepcopy(saved.state_dict()))
    for buffer in (saved, loaded):
        torch.manual_seed(0)
        buffer.add(torch.arange(30, 60), torch.rand(30, 2, 3))
    torch.testing.assert_close(loaded.tensors, saved.tensors, rtol=0, atol=0)
    with pytest.raises(ValueError, match="another capacity than 9"):
        Buffer(9).load_state_dict(saved.state_dict())


def test_it_follows_the_device_of_its_module():
    buffer = filled(8, 5, 5).to("meta")
    buffer.add(torch.arange(9), torch.rand(9, 2, 3))
    assert [(t.device.type, len(t)) for t in buffer.sample(6)] == [("meta", 6)] * 2


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda _: Buffer(2.5), "capacity should be an integer from 0, not 2.5"),
        (lambda _: Buffer(3).sample(1), "is empty"),
        (lambda b: b.sample(-1), "integer from 0, not -1"),
        (lambda b: b.add(), r"of one length, not \[\]"),
        (lambda b: b.add(torch.arange(2), 3), r"not \[\[2\], 'int'\]"),
        (lambda b: b.add(torch.arange(2), torch.rand(3, 2, 3)), "of one length"),
        (lambda b: b.add(torch.arange(2)), "have the types and sizes"),
        (lambda b: b.add(torch.rand(2), torch.rand(2, 2, 3)), "torch.int64"),
    ],
)
def test_a_mistake_is_named_and_loses_nothing(call, cause):
    buffer = filled(8, 5, 5)
    with pytest.raises(ValueError, match=cause):
        call(buffer)
    assert buffer.tensors[0].tolist() == [0, 1, 2, 3, 4]
