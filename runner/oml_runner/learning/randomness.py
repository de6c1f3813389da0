"""Random streams named by a seed and a purpose, so that all methods see the same data."""

import hashlib

import numpy as np
import torch

Purpose = tuple[str | int, ...]


def derive(*purpose: str | int) -> int:
    return int.from_bytes(hashlib.sha256(repr(purpose).encode()).digest()[:8]) >> 1


def numpy_generator(*purpose: str | int) -> np.random.Generator:
    return np.random.default_rng(derive(*purpose))


def torch_generator(*purpose: str | int) -> torch.Generator:
    """A generator on the CPU, whose draws are the same whatever device they go to."""
    return torch.Generator().manual_seed(derive(*purpose))
