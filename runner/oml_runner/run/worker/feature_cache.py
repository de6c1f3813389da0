"""A fixed first layer's outputs, kept in the cache for all runs that have the same one."""

import hashlib
import json
import zipfile
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import filelock
import numpy as np
import torch
from torch import Tensor

from oml_runner.datasets.base import Dataset
from oml_runner.io.atomic import replacing
from oml_runner.io.folders import unwritable_cache
from oml_runner.layers.base import Layer
from oml_runner.run.worker.stopping import Stopped, StopRequest
from oml_runner.study.planning.identity import ID_LENGTH, canonical


@dataclass(frozen=True)
class FeatureCache:
    folder: Path
    stop: StopRequest | None = None
    """It is heeded between two blocks, because a run's first step may encode a whole data set."""

    @classmethod
    def of(cls, layer: Layer, dataset: Dataset, decoded: Path, stop: StopRequest | None) -> Self:
        settings = json.dumps([canonical(layer), dataset.input_settings], sort_keys=True)
        digest = hashlib.sha256(settings.encode()).hexdigest()[:ID_LENGTH]
        return cls(decoded.with_name(f"{decoded.stem}-features-{digest}"), stop)

    def get(self, name: str, compute: Callable[[], Tensor]) -> Tensor:
        """Return the stored tensor of this name, which the first process to ask for it computes."""
        path = self.folder / f"{name}.npz"
        if (stored := _read(path)) is not None:
            return stored
        if self.stop:
            raise Stopped
        try:
            self.folder.mkdir(exist_ok=True)
            with filelock.FileLock(path.with_suffix(".lock")):
                if (stored := _read(path)) is None:
                    stored = compute().cpu()
                    with replacing(path, durable=False) as temporary, temporary.open("wb") as file:
                        np.savez(file, stored.numpy())
        except OSError as error:
            raise unwritable_cache(path, "features", error) from error
        return stored


def _read(path: Path) -> Tensor | None:
    """Return None if the file is absent, or fails its checksum."""
    damage = (OSError, ValueError, EOFError, KeyError, zipfile.BadZipFile)
    with suppress(*damage), path.open("rb") as file, np.load(file) as stored:
        return torch.from_numpy(stored["arr_0"])
    return None
