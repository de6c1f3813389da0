"""The `[evaluation]` table: the protocol that every online learner is held to."""

import math
from collections.abc import Iterator, Sequence
from typing import Annotated, ClassVar, Literal, NamedTuple, Self

from more_itertools import duplicates_everseen
from pydantic import AfterValidator, Field

from oml_runner.core.lazy import np
from oml_runner.core.mistakes import Mistake
from oml_runner.core.settings import (
    Added,
    Choices,
    ClassesOnly,
    Count,
    Natural,
    Positive,
    SetsTheTest,
    Settings,
    Tunable,
    Unhashed,
)
from oml_runner.datasets import AnyDataset
from oml_runner.datasets.problem import Amount, Sampling, divided, fifth_of
from oml_runner.metrics import AnyMetric
from oml_runner.metrics.base import SCORES
from oml_runner.scenarios import AnyScenario
from oml_runner.scenarios.base import StreamData
from oml_runner.scenarios.incremental import ClassIncremental, Incremental


def _low_then_high(ends: list[float]) -> list[float]:
    if len(ends) != 2 or ends[0] >= ends[1]:
        raise ValueError("should be the lowest value to try and then the highest, as in [1e-7, 10]")
    return ends


StreamCount = Annotated[int, Field(ge=1, le=100_000)]
Bounds = Annotated[list[Positive], AfterValidator(_low_then_high)]

_SMOKE_STEPS_PER_TASK = 3
_MOST_COUNTS = 1000
_ALONG_ONE_STREAM = {"streams_per_count": False, "rate_per_count": False}
_USUAL_SCENARIO = ClassIncremental(kind="class_incremental")


class StreamDemand(NamedTuple):
    """The largest streams that a table of the spec draws from a split."""

    table: str
    split: str
    classes: int
    train_samples: Amount
    test_samples: Amount


class StreamSupply(NamedTuple):
    """What a data set has for streams."""

    test_classes: Sequence[int]
    """The number of samples in each."""
    training_sizes: Sequence[int]
    """Under an official split, how many of each class's samples are for training."""
    validation_classes: int
    """With any that turning and mirroring add."""
    is_whole: bool
    """Whether the test classes are all that the data set has."""
    input_shape: tuple[int, ...]

    def stream_sizes(self, train: Amount, test: Amount) -> list[tuple[int, int]]:
        """Return how many samples a stream would learn and test of each class."""
        if not self.training_sizes:
            return [divided(size, train, test) for size in self.test_classes]
        return [
            (training if train == "all" else train, size - training if test == "all" else test)
            for size, training in zip(self.test_classes, self.training_sizes, strict=True)
        ]


class Evaluation(Settings):
    """The protocol. Some defaults depend on the data set and the scenario."""

    smoke_limits: ClassVar = {
        "epochs": 2,
        "streams": 2,
        "tuning_streams": 1,
        "test_samples": 5,
        "representation_samples": 16,
    }

    scenario: Annotated[AnyScenario, Added(_USUAL_SCENARIO), SetsTheTest] = _USUAL_SCENARIO
    """How the classes become [a stream of tasks](scenarios.md)."""
    learned: Annotated[Choices[Count], AfterValidator(sorted)] = Field(
        default=[10, 50, 75, 100, 150, 200]
    )
    """The numbers of classes or functions after which the score is taken, or of tasks where each
    has all classes. The default stops at as many as the data has. Where a stream holds all of the
    data's classes, it is the end of every task."""
    streams: StreamCount = 50
    """Streams that are reported."""
    tuning_streams: Annotated[int, Field(ge=0, le=100_000)] = 5
    """Streams on which each candidate is tried. With `reset = "network"`, a lone one gets none."""
    tune_on: Literal["validation", "held_out_images", "train_images", "test_images"] = "validation"
    """Choose on validation tasks, on the last fifth of the test tasks' training samples, or as the
    sources do on those tasks' whole training or test data. Without validation tasks, the default is
    the second."""
    train_samples: Annotated[Count | Literal["all"], SetsTheTest] = 15
    """Samples learned of each class or function."""
    test_samples: Annotated[Count | Literal["all"], SetsTheTest] = 5
    """Other samples of each, for the test score. If both are `"all"` and the data has no official
    split, a fifth of each class tests."""
    epochs: Annotated[Count, Added(1), SetsTheTest] = 1
    """Passes over a task before the next."""
    batch_size: Count = 1
    """Samples in each online step. A task's last batch may be short."""
    classes_per_task: Annotated[Count, ClassesOnly, SetsTheTest] = 1
    """Classes whose images are shuffled together into one task, in the incremental scenarios."""
    class_order: Annotated[Literal["random", "index", "first"], ClassesOnly, SetsTheTest] = "random"
    """A stream has random classes in a random order or by index, or the first ones in order."""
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
    reset: Annotated[Literal["network", "head", "last_layer", "none"], Tunable] = "last_layer"
    """What is redrawn before each stream. An output layer of the wrong size always is. The
    default is `"network"` without `[pretrain]`, `"head"` for `scratch`, and `"none"` in regression
    if the head was trained."""
    output_init: Annotated[Literal["random", "zeros"], Tunable] = "zeros"
    """How a redrawn output layer starts. If the whole network is redrawn, the default is random."""
    training_mode: Annotated[bool, Added(False), Tunable] = False
    """While layers learn online, their batch normalisation follows the stream and their dropout
    acts. See [the default](scenarios.md#batch-normalisation-and-augmentation)."""
    augment: Annotated[bool, Added(False), Tunable] = False
    """Apply the data set's `jitter`, `flip` and `crop_padding` to the samples that streams learn.
    It is on by default if the whole network is redrawn."""
    outputs: Annotated[Count | Literal["classes"], ClassesOnly] = "classes"
    """The head's outputs for classes: a number, or as many as the stream has classes."""
    metrics: Annotated[list[AnyMetric], Added([])] = Field(default=[])
    """What else to [measure](measurements.md). An entry may be its `kind` alone: `"ece"`."""
    score_every: Annotated[Count | None, Added(None)] = None
    """Also score the longest stream each time that it has shown so many more samples."""
    representation_samples: Count = 2000
    """Training inputs over which the representation's statistics are taken."""
    draw_samples: Annotated[bool, Added(False)] = True
    """Each stream draws a class's samples, instead of taking the first."""
    # An id says which samples are left out, so it changes only where there are any.
    keep_copies: Annotated[bool, Unhashed, Added(True)] = False
    """Test also on samples that occur twice in the data, as small discrete inputs do by chance."""
    dataset: Annotated[AnyDataset | None, Added(None)] = None
    """Another data set for the tuning and the reported streams, with inputs of the same shape."""

    def tasks_at(self, count: int) -> int:
        """Return how many tasks a count of `learned` stands for."""
        return count if self.scenario.counts_tasks else count // self.classes_per_task

    def classes_at(self, count: int) -> int:
        """Return how many classes or functions a stream that ends at this count draws."""
        return self.classes_per_task if self.scenario.counts_tasks else count

    def stream_outputs(self, count: int, target_size: int | None) -> int:
        """Return the outputs of a stream that ends at this count. Classes have no `target_size`."""
        if target_size:
            return target_size
        return self._labels_at(count) if self.outputs == "classes" else self.outputs

    def _labels_at(self, count: int) -> int:
        return self.scenario.outputs(self.classes_at(count), self.classes_per_task)

    @property
    def samples_per_class(self) -> int | None:
        """The training and test samples of a class together. None if that depends on the class."""
        if self.train_samples == "all" or self.test_samples == "all":
            return None
        return self.train_samples + self.test_samples

    def sampling(self, *, tuning: bool) -> Sampling:
        """Return how the tuning streams or the reported ones are drawn."""
        return Sampling(
            "validation" if tuning and self.tune_on == "validation" else "test",
            self.train_samples,
            self.test_samples,
            held_out=self._held_out() if tuning and self.tune_on == "held_out_images" else 0,
            class_order=self.class_order,
            replacement=self.replacement,
            draw_samples=self.draw_samples,
            keep_copies=self.keep_copies,
            fixed_pools=self.tune_on in ("held_out_images", "train_images"),
        )

    def _held_out(self) -> int | Literal["fifth"]:
        """Return how many samples of a class are held out: a fifth, in whole batches if it can."""
        if (samples := self.train_samples) == "all":
            return "fifth"
        whole = math.ceil(fifth_of(samples) / self.batch_size) * self.batch_size
        divides = samples * self.classes_per_task % self.batch_size == 0
        return whole if divides and whole < samples else fifth_of(samples)

    def stream_demands(self) -> Iterator[StreamDemand]:
        classes = self.classes_at(self.learned[-1])
        tunes_on_validation = self.tune_on == "validation" and self.tuning_streams
        for split in ("test", "validation") if tunes_on_validation else ("test",):
            yield StreamDemand("evaluation", split, classes, self.train_samples, self.test_samples)

    def revisions(self) -> list[str]:
        """Name each part of this protocol whose code has come to give other results, for the id."""
        in_use = {
            "widening 2": bool(self.widen),
            "drawing 2": self.draw_samples and self.tune_on == "train_images",
        }
        return [name for name, is_used in in_use.items() if is_used]

    def resolved(self) -> Self:
        """Return it with the defaults that depend on its other keys."""
        protocol = self.with_defaults(output_init="random") if self.reset == "network" else self
        if self.scenario.counts_tasks:
            return protocol.with_defaults(**_ALONG_ONE_STREAM)
        whole_tasks = {max(n // self.classes_per_task, 1) for n in self.learned}
        return protocol.with_defaults(
            learned=[tasks * self.classes_per_task for tasks in sorted(whole_tasks)]
        )

    def fitted_to(self, data: StreamSupply) -> Self:
        """Return it with the defaults that depend on the data's classes."""
        classes, per_task = len(data.test_classes), self.classes_per_task
        if not classes:
            return self
        can_validate = data.validation_classes >= (classes if self.scenario.counts_tasks else 1)
        protocol = self if can_validate else self.with_defaults(tune_on="held_out_images")
        if self.scenario.counts_tasks:
            tasks = self.scenario.task_count(lambda: self._example_of(data))
            protocol = protocol._changed({"classes_per_task": classes})
            return protocol.with_defaults(learned=_task_ends(tasks, 1))
        if data.is_whole and classes >= per_task:
            if self.reset == "network" or not self.is_chosen("learned"):
                protocol = protocol.with_defaults(**_ALONG_ONE_STREAM)
            return protocol.with_defaults(learned=_task_ends(classes // per_task, per_task))
        most = (
            min(classes, data.validation_classes) if protocol.tune_on == "validation" else classes
        )
        if not 0 < (most := most - most % per_task) < self.learned[-1]:
            return protocol
        return protocol.with_defaults(learned=[*(n for n in self.learned if n < most), most])

    def _example_of(self, data: StreamSupply) -> StreamData:
        sizes = zip(*data.stream_sizes(self.train_samples, self.test_samples), strict=True)
        classes = len(data.test_classes)
        train, test = (np.arange(classes).repeat(np.maximum(counts, 1)) for counts in sizes)
        return StreamData(train, test, data.input_shape, classes)

    def check(self, layers: int) -> Iterator[Mistake]:
        per_task, scenario = self.classes_per_task, self.scenario
        if isinstance(self.frozen_layers, int) and self.frozen_layers > layers:
            yield Mistake.at("evaluation.frozen_layers", f"the encoder has only {layers} layers")
        for name in duplicates_everseen([*SCORES, *(metric.name for metric in self.metrics)]):
            yield Mistake.at("evaluation.metrics", f"the name {name} is taken. Each needs its own")
        if isinstance(scenario, Incremental):
            if any(count % per_task for count in self.learned):
                message = f"must be multiples of classes_per_task, {per_task}"
                yield Mistake.at("evaluation.learned", message)
            if per_task < scenario.fewest_classes_per_task:
                why = f"under {scenario.kind} a task of one class leaves nothing to choose"
                yield Mistake.at("evaluation.classes_per_task", f"must be 2 or more: {why}")

    def check_against(self, data: StreamSupply) -> Iterator[Mistake]:
        """Yield what is wrong with the protocol once it is fitted to this data."""
        longest = self.learned[-1]
        if isinstance(self.outputs, int) and self.outputs < (labels := self._labels_at(longest)):
            yield Mistake.at("evaluation.outputs", f"is too few for {labels} classes")
        if not data.test_classes:
            return
        if self.scenario.counts_tasks:
            tasks = self.scenario.task_count(lambda: self._example_of(data))
            if longest != tasks:
                why = f"counts tasks under {self.scenario.title}, and so must end at {tasks}"
                yield Mistake.at("evaluation.learned", why)
        fewest = min(train for train, _ in data.stream_sizes(self.train_samples, self.test_samples))
        blur = self.scenario.blur if isinstance(self.scenario, Incremental) else 0
        if blur and not round(blur * (samples := fewest * self.classes_per_task)):
            yield Mistake.at(
                "evaluation.scenario.blur", f"moves none of a task's {samples} samples"
            )
        if fewest == 1 and self.tune_on == "held_out_images" and self.tuning_streams:
            message = "leaves nothing to learn once held_out_images has taken a sample"
            yield Mistake.at("evaluation.train_samples", message)

    def for_smoke_test(self) -> Self:
        """Keep two short tasks. A scenario that counts tasks has its own limit on them."""
        cut = super().for_smoke_test()
        cuts: dict[str, object] = {"widen": {}}
        if self.scenario.counts_tasks:
            cut.model_fields_set.discard("learned")
        else:
            ends = {min(tasks * self.classes_per_task, self.learned[-1]) for tasks in (1, 2)}
            cuts["learned"] = sorted(ends)
        if self.train_samples != "all":
            cuts["train_samples"] = min(self.train_samples, _SMOKE_STEPS_PER_TASK * self.batch_size)
        return cut._changed(cuts)

    def with_few_samples(self, data: StreamSupply) -> Self:
        """Cut "all" down for `--smoke`, which takes knowing the smallest class."""
        if self.samples_per_class or not data.test_classes:
            return self
        sizes = data.stream_sizes(self.train_samples, self.test_samples)
        train, test = (max(1, min(counts)) for counts in zip(*sizes, strict=True))
        most = _SMOKE_STEPS_PER_TASK * self.batch_size
        return self._changed({"train_samples": min(train, most), "test_samples": min(test, most)})


def _task_ends(tasks: int, per_task: int) -> list[int]:
    """Return the count at the end of each task, or of evenly spaced ones if there are too many."""
    return [per_task * n for n in range(tasks, 0, -math.ceil(tasks / _MOST_COUNTS))][::-1]
