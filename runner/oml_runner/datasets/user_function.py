"""A user's function that returns arrays. Planning calls it, and jobs read the cached result."""

from __future__ import annotations

import functools
import inspect
from pathlib import Path
from typing import IO, Any, NamedTuple

from oml_runner.core.errors import InputError, OwnCodeError
from oml_runner.core.lazy import np, torch
from oml_runner.core.own.frames import calling_own_code
from oml_runner.core.seeds import seeded_globals
from oml_runner.core.wrapping import WrappedKind
from oml_runner.datasets.array_problem import ArrayProblem
from oml_runner.datasets.base import Dataset
from oml_runner.io.arrays import ArraySet, from_splits, target_size_of
from oml_runner.io.cache import cache_folder, read_or_write, reading
from oml_runner.io.dataset_info import SPLITS, DataPaths, DatasetInfo, by_split
from oml_runner.layers.base import TensorSpec


class _Overview(NamedTuple):
    """What planning keeps. A grid may have many data sets, whose arrays wouldn't all fit."""

    info: DatasetInfo
    inputs: TensorSpec
    target_size: int | None


class FunctionDataset(WrappedKind, Dataset, extra="allow"):
    @classmethod
    def accepts(cls, value: Any) -> bool:
        return callable(value) and not inspect.isclass(value)

    @property
    def input_spec(self) -> TensorSpec:
        return self._overview().inputs

    @property
    def has_classes(self) -> bool:
        return self.target_size is None

    @property
    def target_size(self) -> int | None:
        return self._overview().target_size

    def describe(self, paths: DataPaths, *, download: bool) -> DatasetInfo:
        return self._overview().info

    def build(self, decoded: Path | None, seed: int, device: torch.device) -> ArrayProblem:
        assert decoded is not None
        arrays = read_arrays(decoded)
        return ArrayProblem(arrays, device, samples=arrays.samples())

    def decode(self, paths: DataPaths) -> None:
        fingerprint = self._overview().info.fingerprint

        def write(file: IO[bytes]) -> None:
            with self.definition.with_its_settings():
                arrays = self._arrays()
            if arrays.fingerprint() != fingerprint:
                found = "returns other arrays each time, so no run could be repeated or resumed"
                fix = "Give its random generator a seed, as in np.random.default_rng(0)."
                raise OwnCodeError(f"{self.title} {found}. {fix}")
            np.savez(file, **arrays.named())  # type: ignore[arg-type]

        read_or_write(arrays_path(fingerprint), "arrays", read_arrays, write)

    def _overview(self) -> _Overview:
        return self.once("overview", lambda: _overview_of(self._arrays()))

    def _arrays(self) -> ArraySet:
        with seeded_globals("data"), calling_own_code(f"{self.title} fails"):
            returned = self.call()
        try:
            return from_splits(returned)
        except InputError as error:
            raise OwnCodeError(f"{self.title}: {error}") from error


class CachedArrays(Dataset):
    """An own data set as a job sees it: the cached arrays, without the code that made them."""

    file: Path

    @property
    def input_spec(self) -> TensorSpec:
        return _overview_of_file(self.file).inputs

    @property
    def has_classes(self) -> bool:
        return self.target_size is None

    @property
    def target_size(self) -> int | None:
        return _overview_of_file(self.file).target_size

    def describe(self, paths: DataPaths, *, download: bool) -> DatasetInfo:
        return _overview_of_file(self.file).info

    def build(self, decoded: Path | None, seed: int, device: torch.device) -> ArrayProblem:
        samples = _overview_of_file(self.file).info.samples
        return ArrayProblem(read_arrays(self.file), device, samples=samples)


def arrays_path(fingerprint: str) -> Path:
    return cache_folder() / "decoded" / f"arrays-{fingerprint}.npz"


def read_arrays(path: Path) -> ArraySet:
    with reading(path, "arrays") as file, np.load(file) as stored:
        splits = {name: stored[name] for name in SPLITS}
        targets, training_sizes = stored.get("targets"), stored.get("training_sizes")
        arrays = ArraySet(stored["inputs"], stored["sizes"], splits, training_sizes, targets)
        if path.name != arrays_path(arrays.fingerprint()).name:
            raise ValueError("the fingerprint differs")
    return arrays


def _overview_of(arrays: ArraySet) -> _Overview:
    fingerprint, training = arrays.fingerprint(), arrays.training_sizes
    info = DatasetInfo(
        fingerprint,
        by_split(arrays.sizes.tolist(), arrays.splits),
        arrays_path(fingerprint),
        by_split(list(map(str, arrays.labels)), arrays.splits),
        by_split([] if training is None else training.tolist(), arrays.splits),
        arrays.samples(),
    )
    inputs = TensorSpec(arrays.inputs.shape[1:], integer=arrays.inputs.dtype.kind == "i")
    return _Overview(info, inputs, target_size_of(arrays.targets))


@functools.cache  # A file is named after its content, and so never changes.
def _overview_of_file(file: Path) -> _Overview:
    return _overview_of(read_arrays(file))
