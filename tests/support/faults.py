"""Damage to files, and a disk that fills."""

import errno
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
