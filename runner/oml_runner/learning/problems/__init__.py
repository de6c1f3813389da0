"""Regression and classification, behind the one interface that training and evaluation use."""

import torch

from oml_runner.data import ImageSet
from oml_runner.learning.problems.images import ImageProblem
from oml_runner.learning.problems.interface import Problem
from oml_runner.learning.problems.sine import SineProblem
from oml_runner.spec.datasets import Images, Sine

__all__ = ["Problem", "build_problem"]


def build_problem(
    dataset: Sine | Images, images: ImageSet | None, seed: int, device: torch.device
) -> Problem:
    if isinstance(dataset, Sine):
        return SineProblem(dataset, seed, device)
    assert images is not None
    return ImageProblem(dataset, images, device)
