"""benchmarks/wave_floor.py, against a sum over a fine grid of amplitudes."""

import runpy
from pathlib import Path

import torch

SCRIPT = Path(__file__).parents[1] / "benchmarks" / "wave_floor.py"


def test_the_posterior_mean_is_that_of_a_grid():
    generator, noise = torch.Generator().manual_seed(0), 0.7
    functions = torch.randn(6, 2, 4, generator=generator).double()
    inputs = functions[:, 0] + noise * torch.randn(6, 4, generator=generator)
    amplitudes = 0.5 + (torch.arange(2000).double() + 0.5) / 2000
    waves, targets = (amplitudes[:, None, None, None] * functions).flatten(0, 1).unbind(1)
    weights = (-torch.cdist(inputs, waves).square() / (2 * noise**2)).softmax(1)
    found = runpy.run_path(str(SCRIPT))["posterior_mean"](inputs, functions, noise)
    torch.testing.assert_close(found, weights @ targets, atol=1e-5, rtol=0)
