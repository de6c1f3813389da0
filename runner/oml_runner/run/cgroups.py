"""The limits of a container or a SLURM job, which the machine's own figures don't show."""

import math
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

_ROOT = Path("/sys/fs/cgroup")
_MEMBERSHIP = Path("/proc/self/cgroup")


def cores() -> float:
    """Return the share of processor time, which is infinite where there is no quota."""
    quotas = [math.inf]
    for group in _groups("cpu"):
        words = _words(group / "cpu.max") or [
            *_words(group / "cpu.cfs_quota_us"),
            *_words(group / "cpu.cfs_period_us"),
        ]
        if len(words) == 2 and words[0].isdecimal():  # No quota is written as max or as -1.
            quotas.append(int(words[0]) / int(words[1]))
    return min(quotas)


def memory_bytes() -> float:
    names = ("memory.max", "memory.limit_in_bytes")
    words = [word for group in _groups("memory") for name in names for word in _words(group / name)]
    return min((int(word) for word in words if word.isdecimal()), default=math.inf)


def _groups(controller: str) -> Iterator[Path]:
    """Yield this process's group and its parents, whose limits hold too."""
    with suppress(OSError):
        for line in _MEMBERSHIP.read_text().splitlines():
            _, controllers, path = line.split(":", 2)
            # Version 2 has one tree, and version 1 a tree for each controller.
            if not controllers or controller in controllers.split(","):
                tree, own = _ROOT / (controllers and controller), Path(path.lstrip("/"))
                yield from (tree / group for group in (own, *own.parents))


def _words(path: Path) -> list[str]:
    with suppress(OSError):
        return path.read_text().split()
    return []
