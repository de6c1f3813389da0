"""Share this machine's cores or GPUs among workers, without importing torch."""

import math
import os
import re
import resource
import shutil
import subprocess
import sys
from dataclasses import asdict, dataclass

from oml_runner.core.console.messages import say
from oml_runner.core.errors import InputError
from oml_runner.nn.gpus import GpuSurvey
from oml_runner.run import cgroups
from oml_runner.study.limits import LARGEST_GPU_BYTES, Capacity
from oml_runner.study.planning.work import WorkerOptions
from oml_runner.study.storage.provenance import PACKAGE

PYTHON = (sys.executable, "-P", "-m")
"""This runs a module. -P keeps a user's own random.py or data.py from shadowing another."""
_WORKER_BYTES = 2 * 1024**3
_DEVICE = re.compile(r"auto|cpu|cuda(:\d+)?")


@dataclass(frozen=True)
class Slot:
    """The share of the machine that one worker gets."""

    device: str
    threads: int
    memory_share: float = 1.0
    """The share of its GPU's memory."""

    def applied_to(self, options: WorkerOptions) -> WorkerOptions:
        return options.model_copy(update=asdict(self))


def check_device_name(device: str) -> None:
    if not _DEVICE.fullmatch(device):
        raise InputError(f"--device {device}: choose from auto, cpu, cuda or cuda:N.")


def share_out(device: str, jobs: int | None, units: int, cores: int | None = None) -> list[Slot]:
    """Return slots for at most `jobs` workers: by default one per GPU, or else one per core.

    `units` should count finished units too. The thread count decides how sums are rounded, so a
    resumed study must get the slots that it had before.
    """
    cores = cores or usable_cores()
    devices = _devices(device)
    default = len(devices) if devices != ["cpu"] else min(cores, _memory() // _WORKER_BYTES)
    count = max(1, min(jobs or default, units))
    chosen = [devices[i % len(devices)] for i in range(count)]
    return [Slot(name, max(1, cores // count), 1 / chosen.count(name)) for name in chosen]


def worker_environment(threads: int) -> dict[str, str]:
    environment = os.environ | {"OMP_NUM_THREADS": str(threads)}
    # The worker must run this very code, also when it is a job's snapshot.
    if not PACKAGE.parent.name.endswith("-packages"):
        folders = [str(PACKAGE.parent), environment.get("PYTHONPATH")]
        environment["PYTHONPATH"] = os.pathsep.join(filter(None, folders))
    return environment


def run_module(*arguments: str, threads: int = 1, given: str = "") -> tuple[int, str]:
    """Run one of our modules, and return its exit status and its last line of output or error."""
    command, env = [*PYTHON, *arguments], worker_environment(threads)
    done = subprocess.run(command, input=given.encode(), capture_output=True, env=env, check=False)
    said = done.stderr if done.returncode else done.stdout
    return done.returncode, said.decode(errors="replace").strip().rpartition("\n")[2]


def usable_cores() -> int:
    allowed = len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1
    return math.ceil(min(allowed, cgroups.cores()))


def _memory() -> int:
    installed = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
    return int(min(installed, cgroups.memory_bytes()))


def capacity(device: str) -> Capacity:
    """Return what one worker can have here at most."""
    limit = resource.getrlimit(resource.RLIMIT_AS)[0]
    host = _memory() if limit == resource.RLIM_INFINITY else min(_memory(), limit)
    return Capacity(host, None if _means_cpu(device) else LARGEST_GPU_BYTES, "this machine")


def _devices(device: str) -> list[str]:
    if _means_cpu(device):
        return ["cpu"]
    found = find_gpus()
    wanted = [card for card in found.cards if device in ("auto", "cuda", card.device)]
    usable = [card.device for card in wanted if not card.fault]
    faults = [card.fault for card in wanted if card.fault]
    if found.cards and not wanted:
        faults = [f"torch finds only {', '.join(card.device for card in found.cards)} here."]
    elif not found.cards:
        faults = [f"{found.build}, finds no GPU here. To use one, install a CUDA build of torch."]
    if not usable and device != "auto":
        raise InputError(f"--device {device}: {' '.join(faults)} Or pass --device cpu.")
    if faults:
        say("\n".join([*faults, f"Going on with {', '.join(usable) or 'the CPU'}."]))
    return usable or ["cpu"]


def find_gpus() -> GpuSurvey:
    """List the GPUs in a process of its own, which leaves no memory taken on the cards."""
    exit_status, said = run_module("oml_runner.nn.gpus")
    if exit_status:
        return GpuSurvey(build=f"torch, which fails with {said or f'exit status {exit_status}'!r}")
    return GpuSurvey.model_validate_json(said)


def _means_cpu(device: str) -> bool:
    return device == "cpu" or (device == "auto" and not may_have_gpu())


def may_have_gpu() -> bool:
    """Return whether a GPU driver is installed."""
    nodes = ("/dev/nvidiactl", "/dev/kfd", "/dev/dxg")
    tools = ("nvidia-smi", "rocm-smi")
    return any(os.access(node, os.F_OK) for node in nodes) or any(map(shutil.which, tools))
