"""Set a device up for work, and choose its arithmetic."""

import ctypes
import math
import platform
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import torch
from torch.nn.attention import SDPBackend, sdpa_kernel

from oml_runner.core import torch_settings
from oml_runner.nn import gpus
from oml_runner.nn.graphs import cuda

_M_TRIM_THRESHOLD, _M_MMAP_MAX = -1, -4
_NEVER = -1
_CONTEXT_BYTES = 1024**3
"""What CUDA itself takes in each process, beside torch's tensors."""
_BYTES_PER_CPU_BATCH = 2 * 1024**3
_LARGEST_BATCH_SCALE = 32

_GPU_SETTINGS = {
    # Torch would otherwise round to TF32 without a word. The first two are what the rest inherit.
    "backends precision": "none",
    "backends.cudnn precision": "none",
    "matmul": "highest",
    "cudnn allow_tf32": False,
    # A kernel that is chosen by a race, or that adds in no fixed order, makes runs differ.
    "cudnn benchmark": False,
    "cublas workspace": ":4096:8",
    # An operation that has no repeatable form still runs, and torch warns of it.
    "deterministic": 1,
    # In that mode, the fused forms of attention would keep their unrepeatable gradients.
    **{f"{kernel} attention": False for kernel in ("flash", "mem_efficient", "cudnn")},
    "math attention": True,
    # Nothing reads a tensor before writing it, so that mode's filling would only cost launches.
    "fill new tensors": False,
}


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
        _set_gpu_arithmetic()
        # Streams, graphs and the memory's limit all belong to the current GPU.
        torch.cuda.set_device(torch.device(device).index or 0)
        if memory_share < 1:
            _limit_memory(memory_share)
    return torch.device(device)


@contextmanager
def borrowed(device: torch.device, *, graphs: bool = True) -> Iterator[None]:
    """Set a device up for one block, in a process whose settings belong to someone else."""
    with ExitStack() as stack:
        stack.enter_context(torch_settings.restored())
        stack.callback(setattr, _process, "graphs", _process.graphs)
        _process.graphs = graphs
        if device.type == "cuda":
            _set_gpu_arithmetic()
            stack.enter_context(torch.cuda.device(device))
        yield


def _set_gpu_arithmetic() -> None:
    known = torch_settings.current()  # An older torch has fewer.
    torch_settings.apply({name: value for name, value in _GPU_SETTINGS.items() if name in known})


def _limit_memory(share: float) -> None:
    total = torch.cuda.mem_get_info()[1]
    _process.gpu_bytes = max(share * total - _CONTEXT_BYTES, share * total / 2)
    torch.cuda.set_per_process_memory_fraction(_process.gpu_bytes / total)


def uses_graphs(device: torch.device) -> bool:
    return _process.graphs and cuda.has_graphs(device)


def capacity(device: torch.device) -> int | None:
    """Return the bytes of a GPU that belong to this process, or None on any other device.

    A batch's size decides how it is rounded, so sizes follow this, and not what happens to be free.
    """
    if device.type != "cuda":
        return None
    return int(min(torch.cuda.get_device_properties(device).total_memory, _process.gpu_bytes))


def batch_scale(device: torch.device) -> int:
    """Return how many of a CPU's batches this device takes at once, as a power of two."""
    fitting = max(1, (capacity(device) or 0) // _BYTES_PER_CPU_BATCH)
    return min(1 << (fitting.bit_length() - 1), _LARGEST_BATCH_SCALE)


def free_memory(device: torch.device) -> int | None:
    """Return the bytes of a GPU that this process may still take, or None on any other device."""
    if device.type != "cuda":
        return None
    # What torch still holds after this isn't free, such as the unused part of a graph's memory.
    torch.cuda.empty_cache()
    allowed = _process.gpu_bytes - torch.cuda.memory_reserved(device)
    return int(max(0, min(torch.cuda.mem_get_info(device)[0], allowed)))


def out_of_memory(error: BaseException) -> bool:
    # On a CPU, torch reports it as a plain RuntimeError.
    exhausted = isinstance(error, MemoryError | torch.cuda.OutOfMemoryError)
    return exhausted or "allocate memory" in str(error)


def _keep_freed_memory() -> None:
    """Keep glibc from returning large tensors to the system, only to fault them in again."""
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
def differentiable_kernels(module: torch.nn.Module, *, twice: bool = False) -> Iterator[None]:
    """Run the module on kernels that have a gradient in any mode, or even a second one."""
    with ExitStack() as stack:
        # cuDNN's recurrent layers have no gradient in evaluation mode, and no second one at all.
        if any(isinstance(part, torch.nn.RNNBase) for part in module.modules()):
            stack.enter_context(torch.backends.cudnn.flags(enabled=False))
        if twice:  # The fused kernels of attention have no second gradient.
            stack.enter_context(sdpa_kernel(SDPBackend.MATH))
        yield


@contextmanager
def tensor_float_32() -> Iterator[None]:
    matmul, cudnn = torch.backends.cuda.matmul, torch.backends.cudnn
    before = matmul.allow_tf32, cudnn.allow_tf32
    matmul.allow_tf32 = cudnn.allow_tf32 = True
    try:
        yield
    finally:
        matmul.allow_tf32, cudnn.allow_tf32 = before
