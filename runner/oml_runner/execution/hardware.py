"""Share this machine's cores or GPUs among workers, without importing torch."""

import os
import re
import shutil
import subprocess
import sys
from dataclasses import dataclass

from oml_runner.errors import InputError

_WORKER_BYTES = 2 * 1024**3
_DEVICE = re.compile(r"auto|cpu|cuda(:\d+)?")


@dataclass(frozen=True)
class Slot:
    """Room for one worker at a time."""

    device: str
    threads: int


def check_device_name(device: str) -> None:
    if not _DEVICE.fullmatch(device):
        raise InputError(f"--device {device}: choose from auto, cpu, cuda or cuda:N.")


def share_out(device: str, jobs: int | None, tasks: int, cores: int | None = None) -> list[Slot]:
    """Slots for at most `jobs` workers: by default one per GPU, or else one per core.

    `tasks` should count finished tasks too. The thread count decides how sums are rounded, so a
    resumed study must get the slots that it had before.
    """
    cores = cores or usable_cores()
    devices = _devices(device)
    default = len(devices) if devices != ["cpu"] else min(cores, _memory() // _WORKER_BYTES)
    count = max(1, min(jobs or default, tasks))
    return [Slot(devices[i % len(devices)], max(1, cores // count)) for i in range(count)]


def usable_cores() -> int:
    if sys.platform == "linux":
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


def _memory() -> int:
    return os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")


def _devices(device: str) -> list[str]:
    if device == "cpu":
        return ["cpu"]
    gpus = [f"cuda:{index}" for index in range(count_gpus())]
    if device == "auto":
        return gpus or ["cpu"]
    if chosen := [gpu for gpu in gpus if device in ("cuda", gpu)]:
        return chosen
    found = f"torch finds only {', '.join(gpus)}" if gpus else "torch finds no GPU"
    raise InputError(
        f"--device {device}: {found} here. Install a CUDA build of torch, or pass --device cpu."
    )


def count_gpus() -> int:
    """The GPUs that torch can use. Only a machine with a driver pays for asking it."""
    if not may_have_gpu():
        return 0
    question = [sys.executable, "-c", "import torch; print(torch.cuda.device_count())"]
    answer = subprocess.run(question, capture_output=True, text=True, check=False).stdout.split()
    return int(answer[-1]) if answer and answer[-1].isdigit() else 0


def may_have_gpu() -> bool:
    """Whether a GPU driver is installed."""
    nodes = ("/dev/nvidiactl", "/dev/kfd", "/dev/dxg")
    tools = ("nvidia-smi", "rocm-smi")
    return any(os.access(node, os.F_OK) for node in nodes) or any(map(shutil.which, tools))
