"""Record which code and libraries made a result."""

import json
import platform
import subprocess
from importlib import metadata
from pathlib import Path

import oml_runner

DISTRIBUTION = "oml-runner"
PACKAGE = Path(oml_runner.__file__).resolve().parent
CHECKOUT = PACKAGE.parent.parent
"""The top of the repository, if this is an editable install."""


def commit() -> str:
    """Return the commit of a checkout or of an install from git, marked if it was edited since."""
    try:
        if (CHECKOUT / ".git").exists() and (CHECKOUT / "runner" / "oml_runner").is_dir():
            current = _git("rev-parse", "HEAD")
            return current + ("-dirty" if _git("status", "--porcelain", "runner") else "")
        origin = json.loads(metadata.distribution(DISTRIBUTION).read_text("direct_url.json") or "")
        return str(origin["vcs_info"]["commit_id"])
    except (OSError, subprocess.SubprocessError, ImportError, ValueError, KeyError):
        return "unknown"


def _git(*arguments: str) -> str:
    command = ["git", "--no-optional-locks", "-C", str(CHECKOUT), *arguments]
    return subprocess.run(command, capture_output=True, text=True, check=True).stdout.strip()


def versions() -> dict[str, str]:
    found = {"python": platform.python_version()}
    for name in (DISTRIBUTION, "torch", "numpy", "pillow"):
        found[name] = next((d.version for d in metadata.distributions(name=name)), "unknown")
    return found
