"""Damage to files, and a disk that fills."""

import builtins
import errno
import io
import os
from contextlib import contextmanager
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

SECTOR = 512


def damaged_versions(content, count):
    """In turn: a flipped bit, a truncation, and a sector of zeros."""
    generator = np.random.default_rng(len(content))
    for trial, place in enumerate(generator.integers(len(content), size=count).tolist()):
        damaged, sector = bytearray(content), place - place % SECTOR
        if trial % 3 == 0:
            damaged[place] ^= 1 << trial % 8
        elif trial % 3 == 1:
            del damaged[place:]
        else:
            damaged[sector : sector + SECTOR] = bytes(len(damaged[sector : sector + SECTOR]))
        yield bytes(damaged)


@contextmanager
def full_disk(folder, room):
    """Under `folder`, `room` files can be written. Later ones are made, but stay empty."""
    disk, real_open = SimpleNamespace(room=room, filled=False), Path.open

    def opening(path, mode="r", *arguments, **options):
        file = real_open(path, mode, *arguments, **options)
        if "w" in mode and path.absolute().is_relative_to(folder):
            disk.room -= 1
            if disk.room < 0:
                disk.filled = True
                file.close()
                raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        return file

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Path, "open", opening)
        yield disk


HALF = b"half of a file"
FULL_DEVICE = Path("/dev/full")


@contextmanager
def failing_disk(folder, code, room=0):
    """Under `folder`, every write after `room` fails with this errno, whoever makes it.

    A full disk leaves `HALF` in the file. A read-only one also refuses to make and remove files.
    """
    disk, real_open = SimpleNamespace(room=room, failed=False), io.open

    def is_on_disk(path):
        return not isinstance(path, int) and Path(os.fsdecode(path)).absolute().is_relative_to(
            folder
        )

    def fail(path):
        disk.failed = True
        raise OSError(code, os.strerror(code), os.fspath(path))

    def opening(path, mode="r", *arguments, **options):
        if not (is_on_disk(path) and set(mode) & set("wxa")):
            return real_open(path, mode, *arguments, **options)
        if code == errno.EROFS:
            fail(path)
        file = real_open(path, mode, *arguments, **options)
        disk.room -= "a" not in mode
        if disk.room < 0 and "a" not in mode:
            os.write(file.fileno(), HALF)
            disk.failed = True
            with real_open(FULL_DEVICE, "wb") as full:
                os.dup2(full.fileno(), file.fileno())
        return file

    def refusing(real):
        def change(path, *arguments, **options):
            is_made = real is make_folder and os.path.isdir(path)  # noqa: PTH112
            if is_on_disk(path) and not is_made:
                fail(path)
            return real(path, *arguments, **options)

        return change

    make_folder = os.mkdir
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(io, "open", opening)
        patch.setattr(builtins, "open", opening)
        for name in ("mkdir", "unlink", "rmdir", "replace") if code == errno.EROFS else ():
            patch.setattr(os, name, refusing(getattr(os, name)))
        yield disk
