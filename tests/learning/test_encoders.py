"""The shipped ResNets and the starting weights, against what is written another way."""

import runpy
import tomllib

import pytest
import torch
import torch.nn.functional as F
from torch.testing import assert_close

from oml_runner.layers.base import TensorSpec
from oml_runner.layers.model import Model, build_encoder
from oml_runner.nn.blocks import ChannelMeans
from oml_runner.nn.init import draw
from oml_runner.nn.network import Network
from oml_runner.study.spec import shipped

INPUTS = TensorSpec((3, 33, 33))


def assert_same_network(name, reference, features_of):
    table = tomllib.loads((shipped.folder("specs") / "base" / f"{name}.toml").read_text())
    model = Model.model_validate(table["model"])
    encoder, images = build_encoder(model, INPUTS, seed=0), torch.rand(3, *INPUTS.shape)
    features_of(reference(images))
    convolutions = [
        [part for part in module.modules() if isinstance(part, torch.nn.Conv2d)]
        for module in (encoder, reference)
    ]
    # The order of a block's shortcut and body differs, so they are matched by their shapes.
    ours, theirs = (sorted(parts, key=lambda part: part.weight.shape) for parts in convolutions)
    for own, other in zip(ours, theirs, strict=True):
        other.weight.data.copy_(own.weight)
    found = encoder(images)
    assert_close(found, features_of(reference(images)).flatten(1), rtol=1e-3, atol=1e-3)
    assert model.features(INPUTS) == found.shape[1]


def test_resnet18_is_that_of_transformers():
    from transformers import ResNetConfig, ResNetModel

    config = ResNetConfig(layer_type="basic", depths=[2] * 4, hidden_sizes=[64, 128, 256, 512])
    assert_same_network("resnet18", ResNetModel(config).train(), lambda found: found.pooler_output)


def test_resnet12_is_that_of_the_example():
    example = runpy.run_path(str(shipped.folder("examples") / "resnet12.py"))
    assert_same_network("resnet12", example["resnet12"](dropout=0.0), lambda found: found)


@pytest.mark.parametrize("init", ["xavier", "kaiming", "torch"])
@pytest.mark.parametrize(
    "build",
    [lambda: torch.nn.Linear(7, 4), lambda: torch.nn.Conv2d(2, 5, 3)],
    ids=["linear", "conv"],
)
def test_starting_weights_are_those_that_torch_draws(init, build):
    ours, theirs = build(), build()
    torch.manual_seed(1)
    if init == "torch":
        theirs.reset_parameters()
    else:
        rules = {"xavier": torch.nn.init.xavier_uniform_, "kaiming": torch.nn.init.kaiming_normal_}
        rules[init](theirs.weight)
        torch.nn.init.zeros_(theirs.bias)
    draw(ours.weight, ours.bias, init, torch.Generator().manual_seed(1))
    assert_close(ours.state_dict(), theirs.state_dict())


def test_xavier_reaches_the_encoder_and_the_head():
    layers = [{"kind": "conv", "channels": 40, "stride": 16}, {"kind": "linear", "width": 50}]
    model = Model.model_validate({"encoder": layers, "init": "xavier"})
    network = Network(build_encoder(model, INPUTS, seed=0), [50, 30], model.init)
    weights = list(network.parameters())
    sums_of_fans = [(3 + 40) * 9, 40 * 4 + 50, 50 + 30]
    for matrix, bias, fans in zip(weights[::2], weights[1::2], sums_of_fans, strict=True):
        assert matrix.abs().max().item() == pytest.approx((6 / fans) ** 0.5, rel=0.01)
        assert not bias.any()


def test_global_pooling_is_torchs_with_a_gradient_that_is_channels_last():
    images = torch.linspace(-1, 1, 120).view(2, 3, 4, 5).requires_grad_()
    found, expected = ChannelMeans()(images), F.adaptive_avg_pool2d(images, 1)
    assert_close(found, expected)
    ours, torchs = (torch.autograd.grad(y.square().sum(), images)[0] for y in (found, expected))
    assert_close(ours, torchs)
    assert ours.is_contiguous(memory_format=torch.channels_last)
