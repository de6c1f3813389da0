"""The `[evaluation]` table: the protocol that every online learner is held to."""

from typing import Annotated, Literal

from pydantic import AfterValidator, Field

from oml_runner.kinds.section import Choices, Count, Natural, Section

StreamCount = Annotated[int, Field(ge=1, le=100_000)]


class Evaluation(Section):
    """The protocol. Some defaults differ on sine."""

    learned: Annotated[Choices[Count], AfterValidator(sorted)] = Field(
        default=[10, 50, 75, 100, 150, 200]
    )
    """The numbers of classes or functions after which the score is taken."""
    streams: StreamCount = 50
    """Streams that are reported."""
    tuning_streams: StreamCount = 5
    """Streams on which each candidate rate is tried."""
    tune_on: Literal["validation", "train_images", "test_images"] = "validation"
    """Choose on validation tasks, or as the sources do on the test tasks' training or test data."""
    train_samples: Count = 15
    """Samples learned of each class or function."""
    test_samples: Count = 5
    """Other samples of each, for the test score."""
    batch_size: Count = 1
    """Samples in each online step."""
    classes_per_task: Count = 1
    """Classes whose images are shuffled together into one task."""
    class_order: Literal["random", "index"] = "random"
    """The order of a stream's classes."""
    replacement: bool = False
    """Draw classes with replacement, as the report's code does. Each draw gets its own output."""
    streams_per_count: bool = True
    """Give each count its own streams. Otherwise one set is scored along the way."""
    rate_per_count: bool = True
    """Choose a rate for each count. Otherwise the last count's rate serves all."""
    frozen_layers: Natural | Literal["encoder"] = "encoder"
    """How many of the encoder's layers stay fixed. For `scratch` the default is 0."""
    reset: Literal["head", "last_layer", "none"] = "head"
    """What is redrawn before each stream. An output layer of the wrong size always is."""
    output_init: Literal["random", "zeros"] = "random"
    """How a redrawn output layer starts."""
    outputs: Count | Literal["classes"] = "classes"
    """The head's outputs on images: a number, or as many as the stream has classes."""
    representation_samples: Count = 2000
    """Training inputs over which the representation's statistics are taken."""


SINE_DEFAULTS: dict[str, object] = {
    "learned": list(range(1, 11)),
    "train_samples": 320,
    "test_samples": 100,
    "batch_size": 8,
    "streams_per_count": False,
    "rate_per_count": False,
    "reset": "none",
}
