"""Set a device up for work, and choose its arithmetic."""

import ctypes
import math
import platform
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import torch

from oml_runner.learning import gpus
from oml_runner.learning.graphs import cuda

_M_TRIM_THRESHOLD, _M_MMAP_MAX = -1, -4
_NEVER = -1
_CONTEXT_BYTES = 1024**3
"""What CUDA itself takes in each process, beside torch's tensors."""


@dataclass
class _Process:
    graphs: bool = True
    gpu_bytes: float = math.inf


_process = _Process()


def prepare(device: str, *, memory_share: float = 1.0, graphs: bool = True) -> torch.device:
    """Set this process up. `memory_share` is its part of a GPU that several workers use."""
    if device == "auto":
        device = next((card.device for card in gpus.survey().cards if not card.fault), "cpu")
    _process.graphs = graphs
    # Adam's moments decay into denormals, on which a CPU is many times slower.
    torch.set_flush_denormal(True)
    _keep_freed_memory()
    if device != "cpu":
        # torch would otherwise round convolutions to TF32 without a word.
        torch.backends.cudnn.allow_tf32 = False
        torch.backends.cudnn.benchmark = True
        # Streams, graphs and the memory's limit all belong to the current GPU.
        torch.cuda.set_device(torch.device(device).index or 0)
        if memory_share < 1:
            _limit_memory(memory_share)
    return torch.device(device)


def _limit_memory(share: float) -> None:
    total = torch.cuda.mem_get_info()[1]
    _process.gpu_bytes = max(share * total - _CONTEXT_BYTES, share * total / 2)
    torch.cuda.set_per_process_memory_fraction(_process.gpu_bytes / total)


def uses_graphs(device: torch.device) -> bool:
    return _process.graphs and cuda.has_graphs(device)


def free_memory(device: torch.device) -> int | None:
    """The bytes of a GPU that this process may still take. None on any other device."""
    if device.type != "cuda":
        return None
    used = torch.cuda.memory_allocated(device)
    free = torch.cuda.mem_get_info(device)[0] + torch.cuda.memory_reserved(device) - used
    return int(min(free, _process.gpu_bytes - used))


def out_of_memory(error: BaseException) -> bool:
    # On a CPU, torch reports it as a plain RuntimeError.
    exhausted = isinstance(error, MemoryError | torch.cuda.OutOfMemoryError)
    return exhausted or "allocate memory" in str(error)


def _keep_freed_memory() -> None:
    """glibc returns each large tensor to the system, and the next step faults it in again."""
    if platform.libc_ver()[0] == "glibc":
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(_M_MMAP_MAX, 0)
        mallopt(_M_TRIM_THRESHOLD, _NEVER)


def name(device: torch.device) -> str:
    if device.type == "cuda":
        return f"cuda ({torch.cuda.get_device_name(device)})"
    with suppress(OSError):
        for line in Path("/proc/cpuinfo").read_text().splitlines():
            if line.startswith("model name"):
                return f"cpu ({line.partition(':')[2].strip()})"
    return f"cpu ({platform.machine()})"


@contextmanager
def tensor_float_32() -> Iterator[None]:
    matmul, cudnn = torch.backends.cuda.matmul, torch.backends.cudnn
    before = matmul.allow_tf32, cudnn.allow_tf32
    matmul.allow_tf32 = cudnn.allow_tf32 = True
    try:
        yield
    finally:
        matmul.allow_tf32, cudnn.allow_tf32 = before
