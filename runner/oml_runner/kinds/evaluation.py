"""The `[evaluation]` table: the protocol that every online learner is held to."""

import math
from collections.abc import Iterator
from typing import Annotated, ClassVar, Literal, NamedTuple, Self

from pydantic import AfterValidator, Field

from oml_runner.kinds.datasets import AnyDataset
from oml_runner.kinds.mistakes import Mistake
from oml_runner.kinds.section import (
    Added,
    Choices,
    ClassesOnly,
    Count,
    Natural,
    Positive,
    Section,
    SetsTheTest,
    Tunable,
    Unhashed,
)


def _low_then_high(ends: list[float]) -> list[float]:
    if len(ends) != 2 or ends[0] >= ends[1]:
        raise ValueError("should be the lowest value to try and then the highest, as in [1e-7, 10]")
    return ends


StreamCount = Annotated[int, Field(ge=1, le=100_000)]
Bounds = Annotated[list[Positive], AfterValidator(_low_then_high)]

_SMOKE_STEPS_PER_TASK = 3
_HELD_OUT_SHARE = 0.2


class StreamDemand(NamedTuple):
    """The largest streams that a table of the spec draws from a split."""

    table: str
    split: str
    tasks: int
    samples: int
    """Of each class or function, for learning and testing together."""


class Evaluation(Section):
    """The protocol. Some defaults differ on sine."""

    smoke_limits: ClassVar = {
        "streams": 2,
        "tuning_streams": 1,
        "test_samples": 5,
        "representation_samples": 16,
    }

    learned: Annotated[Choices[Count], AfterValidator(sorted)] = Field(
        default=[10, 50, 75, 100, 150, 200]
    )
    """The numbers of classes or functions after which the score is taken. The default stops at
    as many as the data has."""
    streams: StreamCount = 50
    """Streams that are reported."""
    tuning_streams: StreamCount = 5
    """Streams on which each candidate rate is tried."""
    tune_on: Literal["validation", "held_out_images", "train_images", "test_images"] = "validation"
    """Choose on validation tasks, on the last fifth of the test tasks' training samples, or as the
    sources do on those tasks' whole training or test data."""
    train_samples: Annotated[Count, SetsTheTest] = 15
    """Samples learned of each class or function."""
    test_samples: Annotated[Count, SetsTheTest] = 5
    """Other samples of each, for the test score."""
    batch_size: Count = 1
    """Samples in each online step."""
    classes_per_task: Annotated[Count, ClassesOnly, SetsTheTest] = 1
    """Classes whose images are shuffled together into one task."""
    class_order: Annotated[Literal["random", "index"], ClassesOnly, SetsTheTest] = "random"
    """The order of a stream's classes."""
    replacement: Annotated[bool, ClassesOnly, SetsTheTest] = False
    """Draw classes with replacement, as the report's code does. Each draw gets its own output."""
    streams_per_count: bool = True
    """Give each count its own streams. Otherwise one set is scored along the way."""
    rate_per_count: bool = True
    """Choose a rate for each count. Otherwise the last count's rate serves all."""
    widen: Annotated[dict[str, Bounds], Added({}), Tunable] = Field(default={})
    """Bounds within which tuning adds candidates, as in `{ lr = [1e-7, 10] }`. By default it does
    so for each list of a built-in learner that the spec doesn't write."""
    frozen_layers: Annotated[Natural | Literal["encoder"], Tunable] = "encoder"
    """How many of the encoder's layers stay fixed. For `scratch` the default is 0."""
    reset: Annotated[Literal["head", "last_layer", "none"], Tunable] = "last_layer"
    """What is redrawn before each stream. An output layer of the wrong size always is. The
    default is `"head"` for `scratch`, and `"none"` in regression if the head was trained."""
    output_init: Annotated[Literal["random", "zeros"], Tunable] = "zeros"
    """How a redrawn output layer starts."""
    outputs: Annotated[Count | Literal["classes"], ClassesOnly] = "classes"
    """The head's outputs for classes: a number, or as many as the stream has classes."""
    representation_samples: Count = 2000
    """Training inputs over which the representation's statistics are taken."""
    draw_samples: Annotated[bool, Added(False)] = True
    """Each stream draws a class's samples, instead of taking the first."""
    # An id says which samples are left out, so it changes only where there are any.
    keep_copies: Annotated[bool, Unhashed, Added(True)] = False
    """Test also on samples that occur twice in the data, as small discrete inputs do by chance."""
    dataset: Annotated[AnyDataset | None, Added(None)] = None
    """Another data set for the tuning and the reported streams, with inputs of the same shape."""

    @property
    def longest_stream(self) -> int:
        """Its training samples."""
        return self.learned[-1] * self.train_samples

    def fitted_to(self, most: int) -> Self:
        """Return it with the default counts cut down to streams of at most so many classes."""
        most -= most % self.classes_per_task
        if not 0 < most < self.learned[-1]:
            return self
        return self.with_defaults(learned=[*(n for n in self.learned if n < most), most])

    def revisions(self) -> list[str]:
        """Name each part of this protocol whose code has come to give other results, for the id."""
        in_use = {
            "widening 2": bool(self.widen),
            "drawing 2": self.draw_samples and self.tune_on == "train_images",
        }
        return [name for name, is_used in in_use.items() if is_used]

    def for_tuning(self) -> Self:
        """The protocol of the tuning streams."""
        if self.tune_on != "held_out_images":
            return self
        # Whole batches are held out, so that the rest still divides into batches.
        batches = math.ceil(_HELD_OUT_SHARE * self.train_samples / self.batch_size)
        held_out = batches * self.batch_size
        sizes = {"train_samples": self.train_samples - held_out, "test_samples": held_out}
        return self.model_copy(update=sizes)

    def stream_outputs(self, length: int, *, classes: bool) -> int:
        """The outputs that a stream of `length` classes or functions needs."""
        if not classes:
            return 1
        return length if self.outputs == "classes" else self.outputs

    def stream_demands(self) -> Iterator[StreamDemand]:
        samples = self.train_samples + self.test_samples
        for split in ("test", "validation") if self.tune_on == "validation" else ("test",):
            yield StreamDemand("evaluation", split, self.learned[-1], samples)

    def check(self, layers: int) -> Iterator[Mistake]:
        per_task, most = self.classes_per_task, self.learned[-1]
        if isinstance(self.frozen_layers, int) and self.frozen_layers > layers:
            yield Mistake.at("evaluation.frozen_layers", f"the encoder has only {layers} layers")
        if any(count % per_task for count in self.learned):
            message = f"must be multiples of classes_per_task, {per_task}"
            yield Mistake.at("evaluation.learned", message)
        if (samples := self.train_samples * per_task) % self.batch_size:
            message = f"must divide a task's {samples} training samples"
            yield Mistake.at("evaluation.batch_size", message)
        if isinstance(self.outputs, int) and self.outputs < most:
            yield Mistake.at("evaluation.outputs", f"is too few for {most} classes")
        if self.for_tuning().train_samples < 1:
            message = "leaves nothing to learn once held_out_images has taken a batch"
            yield Mistake.at("evaluation.train_samples", message)

    def rehearsal(self) -> Self:
        learned = {min(tasks * self.classes_per_task, self.learned[-1]) for tasks in (1, 2)}
        samples = min(self.train_samples, _SMOKE_STEPS_PER_TASK * self.batch_size)
        cuts = {"learned": sorted(learned), "train_samples": samples, "widen": {}}
        return super().rehearsal()._changed(cuts)
