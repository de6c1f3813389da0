"""What all trained methods share: each step draws a sample, and an optimiser descends its loss."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING, Annotated, ClassVar, Literal, Self

from pydantic import Field

from oml_runner import nn
from oml_runner.core.kind import Facts, Kind
from oml_runner.core.lazy import Tensor, torch
from oml_runner.core.mistakes import Mistake
from oml_runner.core.settings import (
    Added,
    Choices,
    ClassesOnly,
    Count,
    Natural,
    NonNegative,
    Positive,
    Settings,
    Unhashed,
)
from oml_runner.datasets.base import Dataset, TrainingPool
from oml_runner.layers.base import summaries
from oml_runner.layers.model import Model
from oml_runner.learners.base import Learner
from oml_runner.methods.step import Step
from oml_runner.scenarios.protocol import StreamCount, StreamDemand

if TYPE_CHECKING:
    from oml_runner.datasets.problem import Batch, Problem

UNIT_LOGITS = 16.0
"""The factor that makes logits of cosines sharp enough to learn from."""
_RATE_TIMES_INPUTS = 1.5
_LEAST_RATE = 1e-4


class Validation(Settings):
    """Online learning of validation tasks on the frozen encoder, now and then during training."""

    smoke_limits: ClassVar = {"every": 2, "learned": 2, "streams": 1}

    every: Natural = 0
    """Steps between validations. 0 turns them off."""
    keep_best: bool = False
    """Keep the weights that validated best, instead of the last."""
    learned: Count = 10
    """Classes or functions in each validation stream."""
    streams: StreamCount = 4
    """Validation streams."""
    train_samples: Count = 15
    """Samples learned of each class or function."""
    test_samples: Count = 5
    """Other samples of each, for the score."""
    batch_size: Count = 1
    """Samples in each online step."""
    optimizer: Literal["sgd", "adam"] = "sgd"
    """The online optimiser."""
    lr_candidates: Choices[Positive] = Field(default=[0.03, 0.01, 0.003, 0.001])
    """Online rates. The best one's score counts."""
    widen: Annotated[bool, Added(False)] = False
    """Add rates as the evaluation's tuning does. It is on unless it or `lr_candidates` is set."""
    draw_samples: Annotated[bool, Added(False)] = False
    """Draw each stream's samples, instead of taking a class's first. It is on unless it is set."""

    def resolved(self) -> Self:
        """Fill in the defaults. They stay out of the id of a method that doesn't validate."""
        if not self.every:
            return self
        return self.with_defaults(widen=not self.is_chosen("lr_candidates"), draw_samples=True)

    def for_smoke_test(self) -> Self:
        cuts = {"lr_candidates": sorted(self.lr_candidates)[:2], "widen": False}
        return super().for_smoke_test().model_copy(update=cuts)


class TrainedMethod(Kind):
    """The outer loop's keys, and the hooks through which `engine/training.py` runs a method."""

    smoke_limits: ClassVar = {"steps": 2, "warmup_steps": 1}
    needs_data: ClassVar = True
    size_key: ClassVar[str] = "batch_size"
    """The key to raise if a step has too few samples."""
    output_per_function: ClassVar[bool] = True
    """Whether, in regression, each training function has an output of its own."""

    kind: str
    start_from: Annotated[str, Unhashed] = ""
    """Another arm's label, or a file of weights. The encoder starts as that one."""
    steps: Count = 20_000
    """Optimiser steps."""
    optimizer: Annotated[Literal["adam", "muon"], Added("adam")] = "adam"
    """[`muon`](methods.md#pretraining) takes over the encoder's matrices from Adam."""
    lr: Positive = 3e-3
    """The optimiser's rate. The default is [lower for wide layers](methods.md#defaults)."""
    schedule: Literal["constant", "cosine"] = "cosine"
    """Keep the rate, or lower it to zero along half a cosine."""
    warmup_steps: Natural = 0
    """Steps over which the rate first rises linearly. Unless it is set, a twentieth of `steps`."""
    weight_decay: NonNegative = 0.0
    """Decoupled weight decay, as in AdamW."""
    decayed: Annotated[Literal["all", "matrices"], Added("all")] = "all"
    """The weights that decay. `matrices` spares biases and the scales of norms."""
    clip_norm: NonNegative = 5.0
    """Largest norm of the whole gradient. 0 means no limit."""
    clip_value: NonNegative = 0.0
    """Largest size of each gradient entry. 0 means no limit."""
    rebuild_optimizer: bool = False
    """Forget the optimiser's moments at every step, as the report's code does."""
    precision: Literal["fp32", "tf32", "bf16"] = "fp32"
    """Arithmetic of the encoder and Muon. `tf32` acts only on CUDA, and `bf16` spares the head."""
    compile: bool = False
    """Run the encoder through `torch.compile`, which needs a C++ compiler."""
    logit_scale: Annotated[Positive, ClassesOnly] = 1.0
    """Factor on the logits of the training loss, for features of unit length."""
    validation: Validation = Validation()
    """Validation during training."""

    def prepare(self, network: nn.Network) -> None:
        """Change a new network: freeze weights, or add modules that train with it."""

    def after_prepare(self, network: nn.Network) -> None:
        """Add what must fit the final head, which a subclass's `prepare` may have replaced."""

    def sample(self, problem: Problem, generator: torch.Generator) -> Batch:
        """Draw one step's data."""
        return problem.batch(self.samples_per_step, generator)

    def before_loss(self, step: Step) -> None:
        """Change the weights themselves, such as by redrawing some. It runs without gradients."""

    @abstractmethod
    def loss(self, step: Step) -> Tensor:
        """Return the single number that this step lowers."""

    @property
    @abstractmethod
    def samples_per_step(self) -> int: ...

    @property
    def distinct_tasks(self) -> int:
        """The number of different classes or functions that one step needs."""
        return 0

    @property
    def has_own_prepare(self) -> bool:
        return not type(self).prepare.__module__.startswith("oml_runner.")

    @property
    def trains_one_head(self) -> bool:
        """Whether its head may be a start for any function, which regression then keeps."""
        return self.has_own_prepare

    def head_outputs(self, classes: int) -> int:
        """Return the head's outputs in pretraining on so many classes."""
        return classes

    def suited_to(self, dataset: Dataset, model: Model) -> Self:
        """Return the method with the defaults that depend on its other keys and on the data."""
        method = self._changed({"validation": self.validation.resolved()})
        # Adam moves each weight by about the rate, so a unit moves further the more inputs it has.
        layers = zip(model.encoder, summaries(model.encoder, dataset.input_spec), strict=True)
        inputs = [s.weights / s.output.shape[0] for layer, s in layers if not layer.is_fixed]
        bearable = float(f"{max(_RATE_TIMES_INPUTS / max([1, *inputs]), _LEAST_RATE):.1g}")
        return method.with_defaults(lr=min(self.lr, bearable), warmup_steps=self.steps // 20)

    def fitted_to(self, pool: TrainingPool) -> Self:
        """Return the method with its defaults cut down to what the training split has."""
        return self

    def ready_for(self, network: nn.Network, problem: Problem) -> Self:
        """Return the method with any setting that depends on the starting weights settled."""
        return self

    def advice_on_divergence(self, *, at_once: bool) -> str:
        """Name the keys to change. `at_once` means that no finite loss had been recorded."""
        clip = "" if self.clip_norm else ", or set its clip_norm"
        return f"Lower the arm's lr, which is {self.lr:g}{clip}."

    def without_validation(self) -> Self:
        return self.model_copy(update={"validation": Validation()})

    def stream_demands(self) -> Iterator[StreamDemand]:
        if (probe := self.validation).every:
            sizes = probe.learned, probe.train_samples, probe.test_samples
            yield StreamDemand("pretrain.validation", "validation", *sizes)

    def check(self, run: Facts) -> Iterator[Mistake]:
        if self.validation.keep_best and not self.validation.every:
            yield Mistake.at("pretrain.validation.keep_best", "needs validation.every above 0")
        if self.samples_per_step == 1 and run.has_batch_norm:
            message = "batch normalisation needs more than one sample a step"
            yield Mistake(("pretrain", self.size_key), message)

    def check_online(self, online: Learner, run: Facts) -> Iterable[Mistake]:
        """Yield why this learner can't be scored on what the method trains."""
        return online.check_untrained(run)

    def check_pool(self, pool: TrainingPool, samples_noun: str) -> Iterable[Mistake]:
        """Yield what the method asks for that the training split doesn't have."""
        return ()
