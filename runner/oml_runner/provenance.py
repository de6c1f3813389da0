"""Which code and libraries made a result."""

import json
import platform
import subprocess
from importlib import metadata
from pathlib import Path

DISTRIBUTION = "oml-runner"


def commit() -> str:
    """The commit of a checkout or of an install from git, marked if the code was edited since."""
    checkout = Path(__file__).resolve().parents[2]
    try:
        if (checkout / ".git").exists() and (checkout / "runner" / "oml_runner").is_dir():
            head = _git(checkout, "rev-parse", "HEAD")
            return head + ("-dirty" if _git(checkout, "status", "--porcelain", "runner") else "")
        origin = json.loads(metadata.distribution(DISTRIBUTION).read_text("direct_url.json") or "")
        return str(origin["vcs_info"]["commit_id"])
    except (OSError, subprocess.SubprocessError, ImportError, ValueError, KeyError):
        return "unknown"


def _git(checkout: Path, *arguments: str) -> str:
    command = ["git", "--no-optional-locks", "-C", str(checkout), *arguments]
    return subprocess.run(command, capture_output=True, text=True, check=True).stdout.strip()


def versions() -> dict[str, str]:
    found = {"python": platform.python_version()}
    for name in (DISTRIBUTION, "torch", "numpy", "pillow"):
        try:
            found[name] = metadata.version(name)
        except metadata.PackageNotFoundError:
            found[name] = "unknown"
    return found
