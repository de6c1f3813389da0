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
    source_root = str(PACKAGE.parent)
    if not source_root.endswith("-packages"):
        inherited = environment.get("PYTHONPATH")
        environment["PYTHONPATH"] = os.pathsep.join(filter(None, [source_root, inherited]))
    return environment


def usable_cores() -> int:
    allowed = len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1
    return math.ceil(min(allowed, cgroups.cores()))


def _memory() -> int:
    return int(
        min(os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES"), cgroups.memory_bytes())
    )


def capacity(device: str) -> Capacity:
    """Return what one worker can have here at most."""
    limit = resource.getrlimit(resource.RLIMIT_AS)[0]
    host = _memory() if limit == resource.RLIM_INFINITY else min(_memory(), limit)
    on_cpu = device == "cpu" or (device == "auto" and not may_have_gpu())
    return Capacity(host, None if on_cpu else LARGEST_GPU_BYTES, "this machine")


def _devices(device: str) -> list[str]:
    if device == "cpu" or (device == "auto" and not may_have_gpu()):
        return ["cpu"]
    found = survey_gpus()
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


def survey_gpus() -> GpuSurvey:
    """List the GPUs in a process of its own, which leaves no memory taken on the cards."""
    done = subprocess.run(
        [sys.executable, "-P", "-m", "oml_runner.nn.gpus"],
        capture_output=True,
        text=True,
        errors="replace",
        env=worker_environment(threads=1),
        check=False,
    )
    if done.returncode:
        cause = done.stderr.strip().rpartition("\n")[2] or f"exit status {done.returncode}"
        return GpuSurvey(build=f"torch, which fails with {cause!r}")
    return GpuSurvey.model_validate_json(done.stdout.splitlines()[-1])


def may_have_gpu() -> bool:
    """Return whether a GPU driver is installed."""
    nodes = ("/dev/nvidiactl", "/dev/kfd", "/dev/dxg")
    tools = ("nvidia-smi", "rocm-smi")
    return any(os.access(node, os.F_OK) for node in nodes) or any(map(shutil.which, tools))
