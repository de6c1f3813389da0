"""Save and load tensors and simple values. Loading never runs code."""

import io
import zipfile
from collections.abc import Collection
from pathlib import Path
from typing import Any

import torch

from oml_runner.core.errors import DamagedFileError
from oml_runner.io.atomic import write_bytes
from oml_runner.io.checksums import CHECKSUM_BYTES, checksum_of, verify
from oml_runner.nn.devices import out_of_memory
from oml_runner.study.storage import upgrades
from oml_runner.study.storage.torch_files import check_archive


def save(path: Path, content: dict[str, Any]) -> None:
    write_bytes(path, encode(content))


def encode(content: dict[str, Any]) -> memoryview:
    # It is built in memory, so that a full disk is an OSError and not torch's "unexpected pos".
    buffer = io.BytesIO()
    torch.save({"format_version": upgrades.FORMAT_VERSION, **content}, buffer)
    # A zip archive ends with the length of its comment, and the checksum becomes that comment.
    buffer.seek(-2, io.SEEK_END)
    buffer.write(CHECKSUM_BYTES.to_bytes(2, "little"))
    buffer.write(checksum_of(buffer.getbuffer()))
    return buffer.getbuffer()


def load(path: Path, keys: Collection[str] = ()) -> dict[str, Any]:
    """Load a file that must hold `keys`, or raise `DamagedFileError` or `NewerFormatError`."""
    check_archive(path)
    stored = io.BytesIO(path.read_bytes())
    if not verify(stored, path):
        stored = _repacked(stored)
    damaged = DamagedFileError(f"{path} is damaged, or holds more than tensors and simple values.")
    try:
        content = torch.load(stored, map_location="cpu", weights_only=True)
    except Exception as error:  # A bad pickle can raise almost anything.
        if out_of_memory(error):
            raise  # The file may be sound, and must not be replaced.
        raise damaged from error
    if not (isinstance(content, dict) and all(key in content for key in keys)):
        raise damaged
    return upgrades.torch_file(content, path)


def _repacked(stored: io.BytesIO) -> io.BytesIO:
    """Keep only the members, which have checksums: a flipped flag can make torch skip one."""
    clean = io.BytesIO()
    with zipfile.ZipFile(stored) as source, zipfile.ZipFile(clean, "w") as target:
        for name in source.namelist():
            target.writestr(name, source.read(name))
    clean.seek(0)
    return clean
