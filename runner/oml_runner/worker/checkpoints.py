"""Save and load tensors and plain values. Loading never runs code."""

import io
import pickle
import zipfile
from pathlib import Path
from typing import Any

import torch

from oml_runner.atomic import replacing
from oml_runner.errors import DamagedFileError
from oml_runner.store import FORMAT_VERSION, require_known_format


def save(path: Path, content: dict[str, Any]) -> None:
    # Through memory, so that a full disk is an OSError and not torch's "unexpected pos".
    buffer = io.BytesIO()
    torch.save({"format_version": FORMAT_VERSION, **content}, buffer)
    with replacing(path) as temporary:
        temporary.write_bytes(buffer.getbuffer())


def load(path: Path) -> dict[str, Any]:
    """Raises `DamagedFileError` or `NewerFormatError`."""
    damaged = DamagedFileError(f"{path} is damaged, or holds more than tensors and plain values.")
    stored = io.BytesIO(path.read_bytes())
    try:
        # torch doesn't verify the checksums that its own archives carry.
        with zipfile.ZipFile(stored) as archive:
            if archive.testzip() is not None:
                raise damaged
        stored.seek(0)
        content = torch.load(stored, map_location="cpu", weights_only=True)
    except (
        zipfile.BadZipFile,
        pickle.UnpicklingError,
        RuntimeError,
        ValueError,
        EOFError,
    ) as error:
        raise damaged from error
    if not isinstance(content, dict):
        raise damaged
    require_known_format(content.get("format_version"), path)
    return content
