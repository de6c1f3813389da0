"""Muon against torch's own, and against the mathematics of its iteration."""

import copy

import pytest
import torch
from torch import nn
from torch.testing import assert_close

from oml_runner.core.seeds import torch_generator
from oml_runner.nn.muon import Muon, orthogonalised
from support.problems import finish, make_config, make_step, make_training, through_a_file

ENCODER = [{"kind": "conv", "channels": 3, "norm": "batch"}, {"kind": "linear", "width": 5}]


def config(**settings):
    method = {"kind": "pretraining", "optimizer": "muon", "steps": 4, "lr": 0.01, "batch_size": 8}
    return make_config("images", pretrain=method | settings, model={"encoder": ENCODER})


@pytest.mark.usefixtures("float64")
@pytest.mark.parametrize("shape", [(4, 9), (9, 4), (5, 5), (1, 6)], ids=str)
def test_orthogonalising_changes_only_the_singular_values(shape):
    matrix = torch.randn(shape, generator=torch_generator(0))
    left, values, right = torch.linalg.svd(matrix, full_matrices=False)
    values = values / values.norm()
    for _ in range(5):
        values = 3.4445 * values - 4.775 * values**3 + 2.0315 * values**5
    assert_close(orthogonalised(1e3 * matrix), left * values @ right)
    assert ((values > 0.6) & (values < 1.25)).all()


@pytest.mark.skipif(not hasattr(torch.optim, "Muon"), reason="this torch has no Muon")
@pytest.mark.parametrize("rebuild", [False, True])
def test_the_encoders_matrices_follow_torchs_muon_and_the_rest_its_adamw(rebuild):
    training = make_training(config(weight_decay=2.0, rebuild_optimizer=rebuild))
    twin = copy.deepcopy(training.network)
    matrices = [layer.map.weight for layer in twin.encoder.layers]
    others = [weight for weight in twin.parameters() if all(weight is not m for m in matrices)]
    flat = [nn.Parameter(matrix.detach().flatten(1).clone()) for matrix in matrices]
    for step in range(4):
        if step == 0 or rebuild:
            adam = torch.optim.AdamW(others, 0.01, weight_decay=2.0)
            muon = torch.optim.Muon(flat, 0.01, weight_decay=2.0, adjust_lr_fn="match_rms_adamw")
        twin.zero_grad()
        batch = training.problem.batch(8, torch_generator(0, "training", step))
        training.method.loss(make_step(twin, training.problem, batch)).backward()
        for own, matrix in zip(flat, matrices, strict=True):
            own.data, own.grad = matrix.detach().flatten(1).clone(), matrix.grad.flatten(1)
        adam.step()
        muon.step()
        training.step()
        ours = [layer.map.weight for layer in training.network.encoder.layers]
        for own, matrix, found in zip(flat, matrices, ours, strict=True):
            # torch works in bf16, so each of its steps is a few percent off.
            length = (own - (1 - 0.01 * 2.0) * matrix.flatten(1)).norm()
            assert (found.flatten(1) - own).norm() < 0.06 * length
            matrix.data.copy_(found)
        assert_close(training.network.state_dict(), twin.state_dict())


def test_a_matrix_without_a_gradient_only_decays():
    matrix = torch.ones(2, 3)
    Muon([matrix], 0.5).step([torch.zeros(2, 3)], 0.1)
    assert_close(matrix, torch.full((2, 3), 0.95))


def test_it_resumes_exactly():
    first, second = (make_training(config(weight_decay=1.0, decayed="matrices")) for _ in range(2))
    first.step()
    first.step()
    second.load_state_dict(through_a_file(first.state_dict()))
    weights = [finish(training).network.state_dict() for training in (first, second)]
    assert_close(*weights, rtol=0, atol=0)


def test_under_bf16_it_orthogonalises_in_bf16_and_keeps_its_weights_in_fp32(monkeypatch):
    pairs = []

    def recording(matrix):
        pairs.append((matrix, orthogonalised(matrix)))
        return pairs[-1][1]

    monkeypatch.setattr("oml_runner.nn.muon.orthogonalised", recording)
    training = make_training(config(precision="bf16"))
    training.step()
    monkeypatch.undo()
    assert {found.dtype for _, found in pairs} == {torch.bfloat16}
    for matrix, found in pairs:
        exact = orthogonalised(matrix.double())
        assert (found - exact).norm() < 0.06 * exact.norm()
    assert {weight.dtype for weight in training.network.parameters()} == {torch.float32}
