"""The checksum that ends each stored file, so that it travels with every copy.

It lies where each format allows free text, so other programs read the files as usual. A file
that another program has saved again has none.
"""

import io
import json
import re
import zlib
from contextlib import suppress
from pathlib import Path
from typing import IO, Any

from oml_runner.core.errors import DamagedFileError
from oml_runner.io.atomic import write_bytes

_MARK = b"oml-1-crc32:"
_DIGITS = 8
_JSON_KEY = "checksum"
# No JSON library puts a space here, so a file that one has rewritten counts as having no checksum.
_JSON_END = b'" }\n'
_ENDING = re.compile(rb"%b([0-9a-f]{%d})(%b)?\Z" % (_MARK, _DIGITS, re.escape(_JSON_END)))
_CHUNK_BYTES = 1 << 20

CHECKSUM_BYTES = len(_MARK) + _DIGITS


def checksum_of(content: bytes | memoryview) -> bytes:
    """Return what to append to `content`."""
    return b"%b%08x" % (_MARK, zlib.crc32(content))


def crc_up_to(file: IO[bytes], end: int, crc: int = 0) -> int:
    """Continue `crc` with the file's first `end` bytes."""
    file.seek(0)
    while chunk := file.read(min(_CHUNK_BYTES, end - file.tell())):
        crc = zlib.crc32(chunk, crc)
    return crc


def verify(file: IO[bytes], path: Path) -> bool:
    """Return whether the file has a checksum. Raise `DamagedFileError` if it has a wrong one."""
    start = file.seek(max(0, file.seek(0, io.SEEK_END) - CHECKSUM_BYTES - len(_JSON_END)))
    ending = _ENDING.search(file.read())
    if ending and crc_up_to(file, start + ending.start()) != int(ending[1], 16):
        raise DamagedFileError(f"{path} is damaged: its checksum doesn't match.")
    file.seek(0)
    return ending is not None


def checked_json(content: object) -> bytes:
    """Encode a dict that isn't empty, with the checksum as its last key."""
    start = f'{json.dumps(content)[:-1]}, "{_JSON_KEY}": "'.encode()
    return start + checksum_of(start) + _JSON_END


def write_checked_json(path: Path, content: object, *, durable: bool = True) -> None:
    write_bytes(path, checked_json(content), durable=durable)


def read_checked_json(path: Path) -> dict[str, Any]:
    """Read a JSON object. Raise `DamagedFileError` for anything but a sound one."""
    stored, content = path.read_bytes(), None
    verify(io.BytesIO(stored), path)
    with suppress(ValueError, RecursionError):
        content = json.loads(stored)
    if not isinstance(content, dict):
        raise DamagedFileError(f"{path} is damaged.")
    content.pop(_JSON_KEY, None)
    return content
