"""The shipped ResNets against implementations that are written another way."""

import runpy
import tomllib

import torch
from torch.testing import assert_close
from torch.utils.flop_counter import FlopCounterMode

from oml_runner.layers.base import TensorSpec, summaries
from oml_runner.layers.model import Model, build_encoder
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
    with FlopCounterMode(display=False) as counter:
        found = encoder(images)
    assert_close(found, features_of(reference(images)).flatten(1), rtol=1e-3, atol=1e-3)
    products = sum(layer.products for layer in summaries(model.encoder, INPUTS))
    assert 2 * 3 * products == counter.get_total_flops()
    assert model.features(INPUTS) == found.shape[1]


def test_resnet18_is_that_of_transformers():
    from transformers import ResNetConfig, ResNetModel

    config = ResNetConfig(layer_type="basic", depths=[2] * 4, hidden_sizes=[64, 128, 256, 512])
    assert_same_network("resnet18", ResNetModel(config).train(), lambda found: found.pooler_output)


def test_resnet12_is_that_of_the_example():
    example = runpy.run_path(str(shipped.folder("examples") / "resnet12.py"))
    assert_same_network("resnet12", example["resnet12"](dropout=0.0), lambda found: found)
