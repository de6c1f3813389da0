"""Ordinary modules and arrays, through the API, against plain loops."""

import copy
import warnings
from types import SimpleNamespace

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from hypothesis import given, settings
from hypothesis import strategies as st
from torch import nn
from torch.func import functional_call
from torch.nn.attention import SDPBackend, sdpa_kernel

from oml_runner import InputError, evaluate_online, oml_loss

WIDTH, RATES = 6, [0.05, 0.01]
PROTOCOL = {"learned": [2], "streams": 2, "tuning_streams": 1, "train_samples": 3}
PROTOCOL |= {"test_samples": 2, "output_init": "zeros", "draw_samples": False}
PROTOCOL |= {"tune_on": "test_images", "keep_copies": True}


class Recurrent(nn.Module):
    def __init__(self, kind, batch_first=True):
        super().__init__()
        self.cells = kind(3, WIDTH, batch_first=batch_first)

    def forward(self, inputs):
        return self.cells(inputs.reshape(len(inputs), 2, 3))[0][:, -1]


class Cosine(nn.Linear):
    def forward(self, inputs):
        return 3 * F.linear(F.normalize(inputs), F.normalize(self.weight)) + self.bias


def linear():
    return nn.Linear(WIDTH, WIDTH)


def tied():
    first, second = linear(), linear()
    second.weight = first.weight
    return nn.Sequential(first, nn.Tanh(), second)


def hooked(module):
    module.register_forward_hook(lambda _, inputs, outputs: 2 * outputs)
    return module


def old(wrap):
    with warnings.catch_warnings(action="ignore"):
        return wrap(linear())


def attention():
    layer = nn.TransformerEncoderLayer(2, 1, 4, dropout=0.0, batch_first=True)
    return nn.Sequential(nn.Unflatten(1, (3, 2)), layer, nn.Flatten())


def convolution():
    return nn.Sequential(nn.Unflatten(1, (2, 3)), nn.Conv1d(2, 2, 3, padding=1), nn.Flatten())


LAYERS = {
    "linear": linear,
    "no bias": lambda: nn.Linear(WIDTH, WIDTH, bias=False),
    "relu": nn.ReLU,
    "in place": lambda: nn.LeakyReLU(0.3, inplace=True),
    "layer norm": lambda: nn.LayerNorm(WIDTH),
    "batch norm": lambda: nn.BatchNorm1d(WIDTH).eval(),
    "dropout": lambda: nn.Dropout().eval(),
    "prelu": nn.PReLU,
    "lstm": lambda: Recurrent(nn.LSTM),
    "gru": lambda: Recurrent(nn.GRU),
    "attention": attention,
    "convolution": convolution,
    "subclass": lambda: Cosine(WIDTH, WIDTH),
    "tied": tied,
    "used twice": lambda: nn.Sequential(layer := linear(), nn.Tanh(), layer),
    "hook": lambda: hooked(linear()),
    "weight norm": lambda: nn.utils.parametrizations.weight_norm(linear()),
    "old weight norm": lambda: old(nn.utils.weight_norm),
    "spectral norm": lambda: nn.utils.parametrizations.spectral_norm(linear()).eval(),
    "old spectral norm": lambda: old(nn.utils.spectral_norm).eval(),
}
LAYOUTS = {
    "tensor": torch.tensor,
    "array": np.array,
    "flipped": lambda array: array[..., ::-1].copy()[..., ::-1],
    "fortran": np.asfortranarray,
    "big-endian": lambda array: array.astype(">f8"),
    "read-only": lambda array: np.broadcast_to(array, array.shape),
    "lists": np.ndarray.tolist,
    "list of tensors": lambda array: list(torch.tensor(array)),
    "with a gradient": lambda array: torch.tensor(array, requires_grad=True),
    "half": lambda array: array.astype(np.float16),
    "long double": lambda array: array.astype(np.longdouble),
}
MODES = [torch.enable_grad, torch.no_grad, torch.inference_mode]
# A task's three training samples are one and the same, so that their order doesn't matter.
INPUTS = np.random.default_rng(0).integers(8, size=(2, 3, WIDTH))[:, [0, 0, 0, 1, 2]] / 4
TARGETS = np.random.default_rng(1).normal(size=(2, 3))[:, [0, 0, 0, 1, 2]]


def built(names):
    torch.manual_seed(0)
    return nn.Sequential(*(LAYERS[name]() for name in names), linear()).double()


def errors_of(encoder, inputs=INPUTS, **protocol):
    """Its two rates and two streams are run side by side."""
    pair, online = (inputs, TARGETS), {"kind": "sgd", "lr_candidates": RATES}
    found = evaluate_online(
        encoder, test=pair, validation=pair, online=online, evaluation=PROTOCOL | protocol
    )
    return SimpleNamespace(streams=found.test_mse.values[0], rate=RATES[found.chosen.item()])


def plain_error(encoder, frozen, rate, order):
    head = nn.Linear(WIDTH, 1).double()
    for weight in head.parameters():
        nn.init.zeros_(weight)
    network, inputs = nn.Sequential(encoder.eval(), head), torch.tensor(INPUTS)
    optimizer = torch.optim.SGD([*encoder[frozen:].parameters(), *head.parameters()], rate)
    for task in order:
        for sample in range(3):
            optimizer.zero_grad()
            (
                network(inputs[task, sample][None].clone()) - TARGETS[task, sample]
            ).square().backward()
            optimizer.step()
    return np.mean(
        (network(inputs[:, 3:].flatten(0, 1)).detach().numpy().reshape(2, 2) - TARGETS[:, 3:]) ** 2
    )


def assert_evaluated_plainly(names, frozen, layout=np.array, mode=torch.enable_grad):
    with mode():
        found = errors_of(built(names), layout(INPUTS), frozen_layers=frozen)
    either = [plain_error(built(names), frozen, found.rate, order) for order in ((0, 1), (1, 0))]
    for error in found.streams:
        assert error in map(pytest.approx, either)


def unrolled(encoder, head, inputs, labels):
    weights, features = dict(head.named_parameters()), encoder(inputs)
    with sdpa_kernel(SDPBackend.MATH):
        for row in range(3):
            outputs = functional_call(head, weights, features[row][None].clone())
            loss = F.cross_entropy(outputs, labels[row][None])
            gradients = torch.autograd.grad(loss, list(weights.values()), create_graph=True)
            weights = {k: w - 0.3 * g for (k, w), g in zip(weights.items(), gradients, strict=True)}
    return F.cross_entropy(functional_call(head, weights, features[3:].clone()), labels[3:])


def assert_meta_trained_plainly(names, mode=torch.enable_grad):
    inputs, labels = (
        torch.tensor(INPUTS[:, 2:].reshape(-1, WIDTH)[:5]),
        torch.tensor([0, 1, 2, 1, 0]),
    )
    encoder, pairs = built([]), ((inputs[:3], labels[:3]), (inputs[3:], labels[3:]))
    expected, head = unrolled(encoder, built(names), inputs, labels), built(names)
    with mode():
        found = oml_loss(encoder, head, *pairs, inner_lr=0.3)
    torch.testing.assert_close(head.state_dict(), built(names).state_dict())
    torch.testing.assert_close(found, expected)
    if mode is torch.enable_grad:
        gradients = (torch.autograd.grad(loss, encoder[0].weight) for loss in (found, expected))
        torch.testing.assert_close(*gradients)


@pytest.mark.parametrize("name", LAYERS)
def test_each_module_learns_online_and_serves_as_a_head(name):
    assert_evaluated_plainly([name], frozen=0)
    assert_meta_trained_plainly([name])


@settings(max_examples=60)
@given(st.data(), st.lists(st.sampled_from(list(LAYERS)), max_size=3), st.sampled_from(MODES))
def test_any_stack_of_them_does_on_any_layout_and_in_any_mode(data, names, mode):
    frozen = data.draw(st.integers(0, len(names) + 1))
    assert_evaluated_plainly(
        names, frozen, LAYOUTS[data.draw(st.sampled_from(list(LAYOUTS)))], mode
    )
    assert_meta_trained_plainly(names, mode)


@pytest.mark.parametrize("dtype", [np.uint8, np.int16, np.uint16, np.int64, bool])
def test_integers_are_pixels_to_a_linear_layer_and_tokens_to_an_embedding(dtype):
    values = (4 * INPUTS).astype(dtype)
    tokens = nn.Sequential(nn.Embedding(8, 2, sparse=True), nn.Flatten())
    for encoder, same in ((built([]), np.float64), (tokens, np.int64)):
        found, expected = (
            errors_of(encoder, v, frozen_layers=0) for v in (values, values.astype(same))
        )
        np.testing.assert_array_equal(found.streams, expected.streams)


def test_a_hook_on_the_whole_sequence_torchscript_and_half_precision_keep_their_outputs():
    doubled = nn.Sequential(built([]), hooked(nn.Identity()))
    with warnings.catch_warnings(action="ignore"):
        script = torch.jit.script(built(["relu"]))
    half = built([]).bfloat16()
    for encoder, same in (
        (hooked(built([])), doubled),
        (script, built(["relu"])),
        (half, copy.deepcopy(half).float()),
    ):
        np.testing.assert_allclose(errors_of(encoder).streams, errors_of(same).streams)
    with pytest.raises(InputError, match="TorchScript module can only be frozen"):
        errors_of(script, frozen_layers=0)


def test_settings_may_be_tuples_and_numpy_values():
    as_numpy = {"learned": (np.int64(2),), "streams": np.int32(2), "rate_per_count": np.True_}
    np.testing.assert_equal(errors_of(built([]), **as_numpy).streams, errors_of(built([])).streams)


@pytest.mark.parametrize(
    ("encoder", "options", "cause"),
    [
        (nn.BatchNorm1d(WIDTH, track_running_stats=False), {}, "mixes the samples of a batch"),
        (Recurrent(nn.GRU, batch_first=False), {}, "mixes the samples of a batch"),
        (nn.LSTM(WIDTH, 2), {}, "should return one tensor .* but returns tuple"),
        (nn.Linear(5, 2), {}, r"fails on torch.float32 inputs of shape \[5, 6\]"),
        (tied(), {"frozen_layers": 1}, "shares its weights with one that learns"),
        (torch.relu, {}, "should be an nn.Module"),
        (linear(), {"inputs": [INPUTS[0], INPUTS[1, :4]]}, "cut them to the shortest"),
        (
            linear(),
            {"inputs": np.where(INPUTS > 1.6, np.nan, INPUTS)},
            r"sample \d of row \d is NaN",
        ),
        (linear(), {"inputs": INPUTS.astype(str)}, "should hold numbers"),
        (linear(), {"inputs": INPUTS + 1j}, "complex"),
        (linear(), {"inputs": np.ma.masked_less(INPUTS, 1)}, "masked"),
    ],
)
def test_what_cannot_be_evaluated_is_named(encoder, options, cause):
    with pytest.raises(InputError, match=cause):
        errors_of(encoder, **options)


@pytest.mark.parametrize("head", [nn.Linear(WIDTH, 3), Cosine(WIDTH, 3)], ids=["fast", "textbook"])
@pytest.mark.parametrize("stray", [3, -100])
def test_a_label_without_an_output_is_named(head, stray):
    pair = torch.zeros(3, WIDTH), np.array([1, 2, stray])
    with pytest.raises(InputError, match=f"The label {stray} has no output"):
        oml_loss(linear(), head, pair, pair, inner_lr=0.1)


def test_fractions_are_no_labels():
    inputs = torch.zeros(2, WIDTH)
    with pytest.raises(InputError, match="both as integers"):
        oml_loss(linear(), linear(), (inputs, [0, 1]), (inputs, [0.9, 1.0]), inner_lr=0.1)
