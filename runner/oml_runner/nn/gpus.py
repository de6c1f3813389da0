"""Which GPUs this build of torch can use. Only running an operation on a card tells.

As a program it prints the answer as JSON, for a process that mustn't load torch itself.
"""

import re

from pydantic import BaseModel

from oml_runner.core.lazy import torch

_BUILDS = "pytorch.org/get-started lists the builds"


class Card(BaseModel):
    device: str
    fault: str | None = None
    """Why it can't be used, and what to install."""


class GpuSurvey(BaseModel):
    build: str
    cards: list[Card] = []


def survey() -> GpuSurvey:
    toolkit = f"CUDA {torch.version.cuda}" if torch.version.cuda else "ROCm"
    build = f"torch {torch.__version__}, built for "
    build += toolkit if torch.version.cuda or torch.version.hip else "the CPU alone"
    devices = [f"cuda:{index}" for index in range(torch.cuda.device_count())]
    return GpuSurvey(build=build, cards=[Card(device=d, fault=_fault(d, build)) for d in devices])


def _fault(device: str, build: str) -> str | None:
    card, fix = device, "Update the GPU's driver, or install a torch for an older CUDA"
    try:
        major, minor = torch.cuda.get_device_capability(device)
        card = f"{device} ({torch.cuda.get_device_name(device)}, compute {major}.{minor})"
        fix = _fix(10 * major + minor, torch.cuda.get_arch_list())
        ones = torch.ones(2, 2, device=device)
        (ones @ ones).sum().item()
    except Exception as error:  # torch raises several unrelated classes here.
        cause = str(error).strip().partition("\n")[0].rstrip(".")
        return f"{card} fails under {build}: {cause}. {fix}."
    return None


def _fix(capability: int, architectures: list[str]) -> str:
    known = [int(found[0]) for name in architectures if (found := re.search(r"\d+", name))]
    if known and capability < min(known):
        return f"The card is too old for this build: install a torch for CUDA 12.6 ({_BUILDS})"
    if known and capability > max(known):
        return f"The card is too new for this build: install a torch for a later CUDA ({_BUILDS})"
    return "Check with nvidia-smi that it is healthy, and not taken by another process"


if __name__ == "__main__":
    print(survey().model_dump_json())
