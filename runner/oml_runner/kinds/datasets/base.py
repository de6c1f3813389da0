"""What a data set tells planning, and how it becomes a problem to learn."""

from __future__ import annotations

import operator
from abc import abstractmethod
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, ClassVar, NamedTuple

from oml_runner.data import Places, Survey
from oml_runner.kinds.kind import Kind
from oml_runner.kinds.layers.base import TensorSpec
from oml_runner.kinds.mistakes import Mistake

if TYPE_CHECKING:
    import torch

    from oml_runner.kinds.configs import RunConfig
    from oml_runner.learning.problems.interface import Problem


class Dataset(Kind):
    protocol_defaults: ClassVar[dict[str, object]] = {}
    """The defaults of `[evaluation]` that differ on this data."""

    @property
    @abstractmethod
    def input_spec(self) -> TensorSpec: ...

    @property
    @abstractmethod
    def has_classes(self) -> bool:
        """False for regression."""

    @property
    def bytes_per_streamed_sample(self) -> int:
        """What a drawn stream holds for each sample: by default a key and a label, twice over."""
        return 48

    @property
    def input_settings(self) -> dict[str, object]:
        """Those that turn a cached sample into the network's input."""
        return {}

    @abstractmethod
    def survey(self, places: Places, *, download: bool) -> Survey | None:
        """Find and fingerprint the data. None means that it is absent and `download` is False."""

    @property
    def stated_pool(self) -> TrainingPool | None:
        """What pretraining can draw from, if the settings alone tell."""
        return None

    def fitted(self, run: RunConfig, survey: Survey) -> RunConfig:
        """Return the run with any default that asks for more than the data has cut down."""
        return run

    def check_data(self, run: RunConfig, survey: Survey) -> Iterable[Mistake]:
        """What the run asks for that the data doesn't have."""
        return ()

    def decode(self, places: Places) -> None:
        """Write the file that the survey names, which is all that jobs read."""

    @abstractmethod
    def build(self, decoded: Path | None, seed: int, device: torch.device) -> Problem: ...


class TrainingPool(NamedTuple):
    """What pretraining can draw from a data set."""

    real_classes: int
    symmetries: int
    smallest_class: int
    smallest_name: str = ""


class FiniteDataset(Dataset):
    """Classes or functions that each have a fixed list of samples."""

    samples_noun: ClassVar[str] = "samples"
    validation_symmetries: ClassVar[int] = 1
    """Turned and mirrored images can make up for a shortage of validation classes."""

    def training_pool(self, sizes: list[int]) -> TrainingPool:
        return TrainingPool(len(sizes), 1, min(sizes))

    def fitted(self, run: RunConfig, survey: Survey) -> RunConfig:
        sizes, method, protocol = survey.class_sizes, run.pretrain, run.evaluation
        if sizes["train"]:
            method = method.fitted_to(self.training_pool(sizes["train"]))
        if protocol.dataset is None:
            tuning = len(sizes["validation"]) * self.validation_symmetries
            most = len(sizes["test"])
            protocol = protocol.fitted_to(
                min(most, tuning) if protocol.tune_on == "validation" else most
            )
        return run.model_copy(update={"pretrain": method, "evaluation": protocol})

    def check_data(self, run: RunConfig, survey: Survey) -> Iterator[Mistake]:
        yield from self._check_streams(run, survey)
        if not survey.class_sizes["train"]:
            if run.pretrain.needs_data:
                yield Mistake.at("dataset", "leaves no classes for pretraining")
            return
        pool = self.training_pool(survey.class_sizes["train"])
        if pool.smallest_class == min(survey.class_sizes["train"]):
            pool = pool._replace(smallest_name=survey.smallest_class("train"))
        classes = pool.real_classes * pool.symmetries
        if isinstance(run.model.outputs, int) and run.model.outputs < classes:
            yield Mistake.at("model.outputs", f"is too few for the {classes} training classes")
        yield from run.pretrain.check_pool(pool, self.samples_noun)

    def _check_streams(self, run: RunConfig, survey: Survey) -> Iterator[Mistake]:
        one, many = ("class", "classes") if self.has_classes else ("function", "functions")
        for table, split, tasks, samples in run.stream_demands():
            sizes = survey.class_sizes[split]
            symmetries = self.validation_symmetries if split == "validation" else 1
            if not sizes:
                fix = "Hold some out in [dataset], or set evaluation.tune_on"
                yield Mistake.at("dataset", f"has no {split} {many}. {fix}")
            elif tasks > len(sizes) * symmetries:
                turned = ", even with their turns and mirror images" if symmetries > 1 else ""
                found = f"the {len(sizes)} {split} {many} are too few{turned}"
                yield Mistake.at(f"{table}.learned", f"asks for {tasks} {many}, but {found}")
            elif samples > min(sizes):
                needs = f"needs {samples} {self.samples_noun} in all"
                found = (
                    f"the smallest {split} {one} has {min(sizes)}: {survey.smallest_class(split)!r}"
                )
                yield Mistake.at(f"{table}.train_samples", f"{needs}, but {found}")
            elif survey.training_sizes:
                yield from self._check_official_parts(run, survey, table, split)

    def _check_official_parts(
        self, run: RunConfig, survey: Survey, table: str, split: str
    ) -> Iterator[Mistake]:
        training = survey.training_sizes[split]
        test = map(operator.sub, survey.class_sizes[split], training)
        for key, part, sizes in (("train", "training", training), ("test", "test", test)):
            needed = operator.attrgetter(f"{table}.{key}_samples")(run)
            size, name = min(zip(sizes, survey.class_names[split], strict=True))
            if needed > size:
                found = f"the {split} class {name!r} has {size} official {part} {self.samples_noun}"
                yield Mistake.at(f"{table}.{key}_samples", f"asks for {needed}, but {found}")
