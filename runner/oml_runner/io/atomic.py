"""Write files so that a reader sees the old content or the new, and never a part."""

import glob
import json
import os
import secrets
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from oml_runner.core.errors import NO_ROOM


@contextmanager
def replacing(path: Path, *, durable: bool = True) -> Iterator[Path]:
    """Yield a temporary path beside `path`, and rename it to `path` if the block succeeds.

    `durable` flushes to the disk first, so that the content also outlives a power cut.
    """
    with temporary_beside(path) as temporary:
        yield temporary
        if durable:
            with temporary.open("rb+") as written:
                os.fsync(written.fileno())
        temporary.replace(path)


@contextmanager
def temporary_beside(path: Path) -> Iterator[Path]:
    """Yield a path that is gone after the block, and can be renamed to `path` in one step."""
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary = path.with_name(f".{path.name}.{secrets.token_hex(4)}.partial")
    try:
        yield temporary
    except OSError as error:
        # A failed write names no file, and a failed open names the temporary one.
        is_write = error.errno in NO_ROOM and not error.filename
        if is_write or str(temporary) in (str(error.filename), str(error.filename2)):
            error.filename = str(path)
        raise
    finally:
        with suppress(OSError):  # A read-only disk refuses this too, which would hide the cause.
            temporary.unlink()


def compact_json(content: object) -> str:
    return json.dumps(content, separators=(",", ":"), ensure_ascii=False)


def write_bytes(path: Path, content: bytes | memoryview, *, durable: bool = True) -> None:
    with replacing(path, durable=durable) as temporary:
        temporary.write_bytes(content)


def write_json(path: Path, content: object, *, durable: bool = True) -> None:
    write_bytes(path, f"{json.dumps(content)}\n".encode(), durable=durable)


def discard_partials(path: Path) -> None:
    """Remove what killed writers of `path` left behind. The caller must be its only writer."""
    for partial in path.parent.glob(f".{glob.escape(path.name)}.*.partial"):
        partial.unlink(missing_ok=True)
