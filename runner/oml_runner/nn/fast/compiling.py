"""Compile a loop for the CPU."""

import functools
import threading
from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba
import torch
from numpy.typing import NDArray

Array = NDArray[Any]
Kernel = TypeVar("Kernel", bound=Callable[..., Any])

FAST_MATH = {"reassoc", "contract"}
"""Sums may be reordered, for vector instructions. Infinities and NaNs keep their meaning."""


def compiled(**options: Any) -> Callable[[Kernel], Kernel]:
    def compile_(function: Kernel) -> Kernel:
        try:
            return cast(Kernel, numba.njit(cache=True, **options)(function))
        except RuntimeError:  # There is no folder that it may write to, as in many containers.
            return cast(Kernel, numba.njit(**options)(function))

    return compile_


def use_torch_threads() -> None:
    _use_threads(torch.get_num_threads(), threading.get_ident())


@functools.lru_cache(maxsize=1)
def _use_threads(threads: int, caller: int) -> None:
    """Set the count that numba keeps for each `caller`. That takes longer than a small step."""
    numba.set_num_threads(min(threads, numba.config.NUMBA_NUM_THREADS))  # type: ignore[attr-defined]
    # numba may share torch's OpenMP runtime, and resets its thread count when it starts.
    torch.set_num_threads(threads)
