"""A user's function that returns arrays. Planning calls it, and jobs read the cached result."""

from __future__ import annotations

import inspect
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from oml_runner.data import Places, Survey
from oml_runner.errors import InputError, OwnCodeError
from oml_runner.kinds.datasets.base import FiniteDataset
from oml_runner.kinds.layers.base import TensorSpec
from oml_runner.kinds.own.frames import calling_own_code
from oml_runner.kinds.own.plain import PlainKind

if TYPE_CHECKING:
    import torch

    from oml_runner.data.arrays import ArraySet
    from oml_runner.learning.problems.interface import Problem


class _Overview(NamedTuple):
    """What planning keeps. A grid may have many data sets, whose arrays wouldn't all fit."""

    survey: Survey
    inputs: TensorSpec
    has_classes: bool


class PlainDataset(PlainKind, FiniteDataset, extra="allow"):
    @classmethod
    def accepts(cls, value: Any) -> bool:
        return callable(value) and not inspect.isclass(value)

    @property
    def input_spec(self) -> TensorSpec:
        return self._overview().inputs

    @property
    def has_classes(self) -> bool:
        return self._overview().has_classes

    def survey(self, places: Places, *, download: bool) -> Survey:
        return self._overview().survey

    def decode(self, places: Places) -> None:
        from oml_runner.data import array_cache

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
        from oml_runner.data import array_cache
        from oml_runner.learning.problems.arrays import ArrayProblem

        assert decoded is not None
        return ArrayProblem.of_arrays(array_cache.read(decoded), device)

    def _overview(self) -> _Overview:
        def surveyed() -> _Overview:
            from oml_runner.data import array_cache

            arrays = self._arrays()
            return _Overview(
                array_cache.survey_of(arrays),
                TensorSpec(arrays.inputs.shape[1:], integer=arrays.inputs.dtype.kind == "i"),
                has_classes=arrays.targets is None,
            )

        return self.once("overview", surveyed)

    def _arrays(self) -> ArraySet:
        from oml_runner.data.arrays import from_splits
        from oml_runner.learning.randomness import seeded_globals

        with seeded_globals("data"), calling_own_code(f"{self.title} fails"):
            returned = self.call()
        try:
            return from_splits(returned)
        except InputError as error:
            raise OwnCodeError(f"{self.title}: {error}") from error
