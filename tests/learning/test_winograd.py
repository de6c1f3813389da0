"""Convolution by tiles, against torch's own in float64."""

import copy
from unittest import mock

import pytest
import torch

from oml_runner.nn.fast import winograd
from support.problems import finish, make_config, make_training


def derivatives(convolve, conv, images):
    """The outputs, a loss's gradients, and the gradients of their norm."""
    leaves = [images, *conv.parameters()]
    outputs = convolve(conv, images).relu_()
    first = torch.autograd.grad(outputs.sin().sum(), leaves, create_graph=True)
    return outputs, *first, *torch.autograd.grad(sum(g.square().sum() for g in first), leaves)


@pytest.mark.parametrize("sides", [(3, 3), (8, 8), (9, 20), (19, 13)])
@pytest.mark.parametrize(("padding", "bias"), [(0, True), (1, False), (3, True)])
def test_the_outputs_and_two_derivatives_are_those_of_a_convolution(sides, padding, bias):
    torch.manual_seed(0)
    conv = torch.nn.Conv2d(3, 5, 3, padding=padding, bias=bias).double()
    images = torch.randn(2, 3, *sides, dtype=torch.float64, requires_grad=True)
    expected = derivatives(torch.nn.Conv2d.forward, conv, images)
    torch.testing.assert_close(derivatives(winograd.convolve, conv, images), expected)


def test_single_precision_keeps_five_digits():
    torch.manual_seed(0)
    conv, images = torch.nn.Conv2d(256, 256, 3), torch.randn(1, 256, 19, 19).relu()
    expected = copy.deepcopy(conv).double()(images.double())
    assert (winograd.convolve(conv, images) - expected).norm() < 1e-5 * expected.norm()


@pytest.mark.parametrize(
    ("channels", "stride", "count", "side", "expected"),
    [
        (256, 1, 40, 41, True),
        (256, 1, 32, 19, True),
        (256, 2, 40, 41, False),
        (64, 1, 40, 41, False),
        (256, 1, 1, 19, False),
        (256, 1, 256, 5, False),
        (128, 1, 4, 224, False),
    ],
)
def test_only_large_work_on_wide_layers_takes_the_tiles(channels, stride, count, side, expected):
    conv = torch.nn.Conv2d(channels, channels, 3, stride)
    images = torch.zeros(()).expand(count, channels, side, side)
    with winograd.allowed():
        assert winograd.pays(conv, images) == expected
    assert not winograd.pays(conv, images)


def test_training_takes_the_tiles_and_has_the_same_losses():
    layers = [{"kind": "conv", "channels": 128, "padding": 1}] * 2
    method = {"kind": "pretraining", "batch_size": 128, "steps": 3}
    config = make_config("images", model={"encoder": layers}, pretrain=method)
    with mock.patch.object(winograd, "convolve", wraps=winograd.convolve) as convolve:
        found = finish(make_training(config)).history["loss"]
    with mock.patch.object(winograd, "pays", return_value=False):
        expected = finish(make_training(config)).history["loss"]
    assert convolve.call_count == 3
    assert found == pytest.approx(expected, rel=1e-3)
