"""Find the least error that any learner can expect on `wave_pairs`.

The predictor is told the stream's functions, which is more than their samples say. Its only doubt
is which of them a noisy input comes from, and at what amplitude. It answers with the posterior's
mean, and no other answer has a smaller squared error.
"""

import argparse

import torch

from oml_runner.datasets.wave_pairs import LOWEST_AMPLITUDE, WavePairs


def posterior_mean(inputs, functions, noise):
    """`functions` are [function, 2, point]: the input's wave and the target's."""
    waves, targets = functions.unbind(1)
    lengths = waves.norm(dim=1)
    # The likelihood is a Gaussian in the amplitude, which the uniform prior cuts off.
    centre, spread = inputs @ waves.T / lengths**2, noise / lengths
    low, high = ((bound - centre) / spread for bound in (LOWEST_AMPLITUDE, LOWEST_AMPLITUDE + 1))
    mass = (torch.special.ndtr(high) - torch.special.ndtr(low)).clamp(min=1e-12)
    density = torch.distributions.Normal(0, 1).log_prob
    amplitude = centre + spread * (density(low).exp() - density(high).exp()) / mass
    evidence = (centre / spread) ** 2 / 2 + (spread * mass).log()
    return (evidence.softmax(1) * amplitude) @ targets


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tasks", type=int, default=100)
    parser.add_argument("--streams", type=int, default=10_000)
    options = parser.parse_args()
    torch.set_default_dtype(torch.float64)
    dataset, generator = WavePairs(kind="wave_pairs"), torch.Generator().manual_seed(0)
    problem, errors = dataset.build(None, 0, torch.device("cpu")), []
    for _ in range(options.streams):
        functions = problem.new_functions(options.tasks, generator)
        inputs, targets, _ = problem.samples_of(functions, generator)
        errors.append((posterior_mean(inputs, functions, dataset.noise) - targets).square().mean())
    errors = torch.stack(errors)
    half_width = 1.96 * errors.std() / len(errors) ** 0.5
    print(f"{errors.mean():.5f} ± {half_width:.5f}, as a 95% interval over the streams")


if __name__ == "__main__":
    main()
