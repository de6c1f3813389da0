"""Random streams named by a seed and a purpose, so that all methods see the same data."""

import hashlib
import random
from collections.abc import Iterator
from contextlib import contextmanager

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


def seed_globals(*purpose: str | int) -> None:
    """Seed the generators that a user's code draws from unasked, as dropout does."""
    seed = derive(*purpose)
    # Not torch.manual_seed, which is slow while CUDA hasn't started.
    torch.default_generator.manual_seed(seed)
    if torch.cuda.is_initialized():  # type: ignore[no-untyped-call]
        torch.cuda.manual_seed_all(seed)
    np.random.seed(seed % 2**32)
    random.seed(seed)


@contextmanager
def seeded_globals(*purpose: str | int) -> Iterator[None]:
    """`seed_globals` for one block, after which a caller's own random numbers go on as before."""
    started = torch.cuda.is_initialized()  # type: ignore[no-untyped-call]
    of_numpy, of_python = np.random.get_state(), random.getstate()
    with torch.random.fork_rng(range(torch.cuda.device_count()) if started else []):
        try:
            seed_globals(*purpose)
            yield
        finally:
            np.random.set_state(of_numpy)
            random.setstate(of_python)
