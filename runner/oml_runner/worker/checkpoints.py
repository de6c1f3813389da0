"""Save and load tensors and plain values. Loading never runs code."""

import io
from collections.abc import Collection
from pathlib import Path
from typing import Any

import torch

from oml_runner.errors import DamagedFileError
from oml_runner.learning.devices import out_of_memory
from oml_runner.storage.atomic import replacing
from oml_runner.storage.store import FORMAT_VERSION, check_archive


def save(path: Path, content: dict[str, Any]) -> None:
    # Through memory, so that a full disk is an OSError and not torch's "unexpected pos".
    buffer = io.BytesIO()
    torch.save({"format_version": FORMAT_VERSION, **content}, buffer)
    with replacing(path) as temporary:
        temporary.write_bytes(buffer.getbuffer())


def load(path: Path, keys: Collection[str] = ()) -> dict[str, Any]:
    """Load a file that must hold `keys`. Raises `DamagedFileError` or `NewerFormatError`."""
    check_archive(path)
    damaged = DamagedFileError(f"{path} is damaged, or holds more than tensors and plain values.")
    stored = io.BytesIO(path.read_bytes())
    try:
        content = torch.load(stored, map_location="cpu", weights_only=True)
    except Exception as error:  # A bad pickle can raise almost anything.
        if out_of_memory(error):
            raise  # The file may be sound, and must not be replaced.
        raise damaged from error
    if not (isinstance(content, dict) and all(key in content for key in keys)):
        raise damaged
    return content
