"""A user's function that returns arrays. Planning calls it, and jobs read the cached result."""

from __future__ import annotations

import inspect
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from oml_runner.core.errors import InputError, OwnCodeError
from oml_runner.core.lazy import torch
from oml_runner.core.own.frames import calling_own_code
from oml_runner.core.seeds import seeded_globals
from oml_runner.core.wrapping import WrappedKind
from oml_runner.datasets.array_problem import ArrayProblem
from oml_runner.datasets.base import Dataset
from oml_runner.datasets.problem import Problem
from oml_runner.io.dataset_info import DataPaths, DatasetInfo
from oml_runner.layers.base import TensorSpec

if TYPE_CHECKING:
    from oml_runner.io.arrays import ArraySet


class _Overview(NamedTuple):
    """What planning keeps. A grid may have many data sets, whose arrays wouldn't all fit."""

    survey: DatasetInfo
    inputs: TensorSpec
    has_classes: bool


class FunctionDataset(WrappedKind, Dataset, extra="allow"):
    @classmethod
    def accepts(cls, value: Any) -> bool:
        return callable(value) and not inspect.isclass(value)

    @property
    def input_spec(self) -> TensorSpec:
        return self._overview().inputs

    @property
    def has_classes(self) -> bool:
        return self._overview().has_classes

    def survey(self, places: DataPaths, *, download: bool) -> DatasetInfo:
        return self._overview().survey

    def decode(self, places: DataPaths) -> None:
        from oml_runner.io import array_cache

        survey = self._overview().survey
        assert survey.decoded is not None
        if array_cache.is_sound(survey.decoded):
            return
        with self.definition.with_its_settings():
            arrays = self._arrays()
        if arrays.fingerprint() != survey.fingerprint:
            raise OwnCodeError(
                f"{self.title} returns other arrays each time, so no run could be repeated or "
                "resumed. Give its random generator a seed, as in np.random.default_rng(0)."
            )
        array_cache.write(survey.decoded, arrays)

    def build(self, decoded: Path | None, seed: int, device: torch.device) -> Problem:
        from oml_runner.io import array_cache

        assert decoded is not None
        return ArrayProblem.of_arrays(array_cache.read(decoded), device)

    def _overview(self) -> _Overview:
        def surveyed() -> _Overview:
            from oml_runner.io import array_cache

            arrays = self._arrays()
            return _Overview(
                array_cache.survey_of(arrays),
                TensorSpec(arrays.inputs.shape[1:], integer=arrays.inputs.dtype.kind == "i"),
                has_classes=arrays.targets is None,
            )

        return self.once("overview", surveyed)

    def _arrays(self) -> ArraySet:
        from oml_runner.io.arrays import from_splits

        with seeded_globals("data"), calling_own_code(f"{self.title} fails"):
            returned = self.call()
        try:
            return from_splits(returned)
        except InputError as error:
            raise OwnCodeError(f"{self.title}: {error}") from error
