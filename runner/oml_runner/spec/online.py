"""The `[online.LABEL]` tables: how a stream is learned."""

import itertools
from typing import Annotated, ClassVar, Literal

from pydantic import Field

from oml_runner.kinds.section import Choices, Count, Positive, Section

Fraction = Annotated[float, Field(gt=0, le=1)]
Optimizer = Literal["sgd", "adam"]


class Learner(Section):
    """Every key that ends in `_candidates` is searched within the run, on the tuning streams."""

    revision: ClassVar[int] = 1

    def searched(self) -> dict[str, list[float]]:
        """The values to try of each searched setting, such as `{"lr": [0.03, 0.01]}`."""
        return {
            key.removesuffix("_candidates"): values
            for key, values in self
            if key.endswith("_candidates")
        }

    def candidates(self) -> list[dict[str, float]]:
        """Every combination of the searched settings, such as `{"lr": 0.03}`."""
        searched = self.searched()
        return [dict(zip(searched, c, strict=True)) for c in itertools.product(*searched.values())]


class GradientLearner(Learner):
    lr_candidates: Choices[Positive] = Field(
        default=[0.3, 0.1, 0.03, 0.01, 0.003, 0.001, 3e-4, 1e-4, 3e-5, 1e-5]
    )
    """Rates to choose from."""


class Sgd(GradientLearner):
    """One pass of SGD in the stream's order."""

    kind: Literal["sgd"]


class Adam(GradientLearner):
    """One pass of Adam in the stream's order."""

    kind: Literal["adam"]


class Oracle(GradientLearner):
    """Several shuffled passes over the stream: the paper's upper bound."""

    kind: Literal["oracle"]
    optimizer: Optimizer = "sgd"
    """The update rule."""
    passes: Count = 5
    """Passes over the stream."""


class ApproxIid(GradientLearner):
    """One shuffled pass over the stream."""

    kind: Literal["approx_iid"]
    optimizer: Optimizer = "sgd"
    """The update rule."""


class Replay(GradientLearner):
    """ER-Reservoir: each step adds samples from a reservoir of the stream so far."""

    kind: Literal["replay"]
    optimizer: Optimizer = "sgd"
    """The update rule."""
    capacity: Count = 200
    """Samples that the reservoir holds."""
    replayed: Count = 10
    """Samples drawn from it for each step."""


class Mer(GradientLearner):
    """Meta-Experience Replay: reservoir replay with Reptile steps within and across batches."""

    kind: Literal["mer"]
    capacity: Count = 200
    """Samples that the reservoir holds."""
    batches: Count = 1
    """Batches for each step of the stream."""
    replayed: Count = 10
    """SGD steps on replayed samples in each batch, before the one on the current sample."""
    within_candidates: Choices[Fraction] = Field(default=[0.3, 1.0])
    """Reptile rates within a batch to choose from."""
    across_candidates: Choices[Fraction] = Field(default=[1.0])
    """Reptile rates across batches to choose from."""


class Ewc(GradientLearner):
    """Elastic weight consolidation, with a diagonal Fisher penalty added at each task's end."""

    kind: Literal["ewc"]
    optimizer: Optimizer = "sgd"
    """The update rule."""
    strength_candidates: Choices[Positive] = Field(default=[0.1, 1.0, 10.0, 100.0])
    """Weights of the penalty (λ) to choose from."""


class Prototypes(Learner):
    """Running class means of the encoder's features; the nearest mean wins."""

    kind: Literal["prototypes"]
    distance: Literal["euclidean", "cosine"] = "euclidean"
    """What nearest means."""


OnlineLearner = Sgd | Adam | Oracle | ApproxIid | Replay | Mer | Ewc | Prototypes
Online = Annotated[OnlineLearner, Field(discriminator="kind")]
