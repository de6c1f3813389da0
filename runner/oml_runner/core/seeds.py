"""Random streams named by a seed key, so that all methods see the same data."""

from __future__ import annotations

import hashlib
import random
from collections.abc import Iterator
from contextlib import contextmanager

from oml_runner.core.lazy import np, torch

SeedKey = tuple[str | int, ...]


def derive(*seed_key: str | int) -> int:
    return int.from_bytes(hashlib.sha256(repr(seed_key).encode()).digest()[:8]) >> 1


def numpy_generator(*seed_key: str | int) -> np.random.Generator:
    return np.random.default_rng(derive(*seed_key))


def torch_generator(*seed_key: str | int) -> torch.Generator:
    """Return a generator on the CPU, whose draws are the same whatever device they go to."""
    return torch.Generator().manual_seed(derive(*seed_key))


def seed_globals(*seed_key: str | int) -> None:
    """Seed the generators that a user's code draws from unasked, as dropout does."""
    seed = derive(*seed_key)
    # Not torch.manual_seed, which is slow while CUDA hasn't started.
    torch.default_generator.manual_seed(seed)
    if torch.cuda.is_initialized():  # type: ignore[no-untyped-call]
        torch.cuda.manual_seed_all(seed)
    np.random.seed(seed % 2**32)
    random.seed(seed)


@contextmanager
def seeded_globals(*seed_key: str | int) -> Iterator[None]:
    """Seed the global generators for one block, and then let them go on as before."""
    started = torch.cuda.is_initialized()  # type: ignore[no-untyped-call]
    of_numpy, of_python = np.random.get_state(), random.getstate()
    with torch.random.fork_rng(range(torch.cuda.device_count()) if started else []):
        try:
            seed_globals(*seed_key)
            yield
        finally:
            np.random.set_state(of_numpy)
            random.setstate(of_python)
