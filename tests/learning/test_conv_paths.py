"""The paths for convolutions that learn, against autograd on torch's own layers."""

import copy

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.testing import assert_close

from oml_runner.nn.blocks import Block
from oml_runner.nn.criteria import CrossEntropy, SquaredError
from oml_runner.nn.fast import conv_sgd

pytestmark = pytest.mark.usefixtures("float64")


@pytest.mark.parametrize(
    ("kernel", "stride", "padding"), [(3, 1, 0), (3, 2, 1), (4, 2, 0), (2, 3, 1), (1, 1, 0)]
)
@pytest.mark.parametrize(("batch", "classes"), [(1, 4), (3, 4), (2, None)])
def test_sgd_on_patches_is_sgd_on_convolutions(kernel, stride, padding, batch, classes):
    torch.manual_seed(0)
    inputs = torch.randn(2, 5, batch, 2, 13, 10)
    targets = torch.randint(classes, inputs.shape[:3]) if classes else torch.randn(inputs.shape[:3])
    convolutions = [nn.Conv2d(*sizes, kernel, stride, padding) for sizes in ((2, 5), (5, 3))]
    body = nn.Sequential(convolutions[0], nn.ReLU(), convolutions[1], nn.ReLU(), nn.Flatten())
    features = body(inputs[0, 0]).shape[1]
    module = nn.Sequential(body, nn.Linear(features, 6), nn.ReLU(), nn.Linear(6, classes or 1))
    rates, criterion = torch.tensor([0.1, 0.02]), CrossEntropy() if classes else SquaredError()
    weights = [torch.stack([weight.detach()] * 2) for weight in module.parameters()]
    windows = [conv_sgd.Window(stride, padding)] * 2
    found = conv_sgd.descend(weights, windows, inputs, targets, rates, criterion)
    for index, rate in enumerate(rates.tolist()):
        own = copy.deepcopy(module)
        optimizer = torch.optim.SGD(own.parameters(), rate)
        for x, y in zip(inputs[index], targets[index], strict=True):
            optimizer.zero_grad()
            (F.cross_entropy(own(x), y) if classes else F.mse_loss(own(x)[:, 0], y)).backward()
            optimizer.step()
        assert not torch.equal(own[0][0].weight, convolutions[0].weight)
        assert_close([w[index] for w in found], list(own.parameters()), rtol=1e-10, atol=1e-12)


@pytest.mark.parametrize("padding", [0, 1])
def test_a_strided_convolution_of_one_pixel_on_few_channels_has_a_gradient(padding):
    conv = torch.nn.Conv2d(3, 16, 1, stride=2, padding=padding).float()
    block = Block(conv, None, relu=False).drawn("torch", (0, "conv"))
    for size in (32, 16, 7):
        inputs = (
            torch.randn(34, 3, size, size).float().contiguous(memory_format=torch.channels_last)
        )
        found = block(inputs.requires_grad_())
        expected = copy.deepcopy(conv).double()(inputs.double())
        torch.testing.assert_close(found, expected.to(found))
        gradients = (torch.autograd.grad(t.square().sum(), inputs) for t in (found, expected))
        torch.testing.assert_close(*gradients, rtol=1e-4, atol=1e-4)
