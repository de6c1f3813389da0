"""What all trained methods share: each step draws a sample, and Adam descends its loss."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Iterator
from typing import TYPE_CHECKING, Annotated, ClassVar, Literal, Self

from pydantic import Field

from oml_runner.kinds.evaluation import StreamCount, StreamDemand
from oml_runner.kinds.layers.base import summaries
from oml_runner.kinds.methods.base import Method
from oml_runner.kinds.mistakes import Key, Mistake
from oml_runner.kinds.model import FORWARD_AND_BACK, Model, total_products
from oml_runner.kinds.section import (
    Added,
    Choices,
    ClassesOnly,
    Count,
    Natural,
    NonNegative,
    Positive,
    Section,
)

if TYPE_CHECKING:
    import torch
    from torch import Tensor

    from oml_runner.kinds.configs import RunConfig
    from oml_runner.kinds.datasets.base import Dataset
    from oml_runner.learning.encoders.network import Network
    from oml_runner.learning.problems.interface import Batch, Problem
    from oml_runner.learning.training.loop import Training
    from oml_runner.learning.training.step import Step

UNIT_LOGITS = 16.0
"""The factor that makes logits of cosines sharp enough to learn from."""
_RATE_TIMES_INPUTS = 1.5
_LEAST_RATE = 1e-4


class Validation(Section):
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

    def rehearsal(self) -> Self:
        cuts = {"lr_candidates": sorted(self.lr_candidates)[:2], "widen": False}
        return super().rehearsal().model_copy(update=cuts)


class TrainedMethod(Method):
    smoke_limits: ClassVar = {"steps": 2, "warmup_steps": 1}
    size_key: ClassVar[str]
    """The key to raise if a step has too few samples."""

    steps: Count = 20_000
    """Optimiser steps."""
    lr: Positive = 3e-3
    """Adam's rate. The default is [lower for wide layers](methods.md#defaults)."""
    schedule: Literal["constant", "cosine"] = "cosine"
    """Keep the rate, or lower it to zero along half a cosine."""
    warmup_steps: Natural = 0
    """Steps over which the rate first rises linearly. Unless it is set, a twentieth of `steps`."""
    weight_decay: NonNegative = 0.0
    """Decoupled weight decay, as in AdamW."""
    clip_norm: NonNegative = 5.0
    """Largest norm of the whole gradient. 0 means no limit."""
    clip_value: NonNegative = 0.0
    """Largest size of each gradient entry. 0 means no limit."""
    rebuild_optimizer: bool = False
    """Forget Adam's moments at every step, as the report's code does."""
    precision: Literal["fp32", "tf32", "bf16"] = "fp32"
    """Arithmetic of the encoder. `tf32` acts on CUDA only; under `bf16` the head stays fp32."""
    compile: bool = False
    """Run the encoder through `torch.compile`, which needs a C++ compiler."""
    logit_scale: Annotated[Positive, ClassesOnly] = 1.0
    """Factor on the logits of the training loss, for features of unit length."""
    validation: Validation = Validation()
    """Validation during training."""

    @abstractmethod
    def sample(self, problem: Problem, generator: torch.Generator) -> Batch:
        """One step's data."""

    @abstractmethod
    def loss(self, step: Step) -> Tensor:
        """The single number that this step lowers."""

    @property
    @abstractmethod
    def samples_per_step(self) -> int: ...

    def before_loss(self, step: Step) -> None:
        """Change the weights themselves, such as by redrawing some. It runs without gradients."""

    def suited_to(self, dataset: Dataset, model: Model) -> Self:
        method = self._changed({"validation": self.validation.resolved()})
        # Adam moves each weight by about the rate, so a unit moves further the more inputs it has.
        layers = zip(model.encoder, summaries(model.encoder, dataset.input_spec), strict=True)
        inputs = [s.weights / s.output.shape[0] for layer, s in layers if not layer.is_fixed]
        bearable = float(f"{max(_RATE_TIMES_INPUTS / max([1, *inputs]), _LEAST_RATE):.1g}")
        return method.with_defaults(lr=min(self.lr, bearable), warmup_steps=self.steps // 20)

    def build(self, network: Network, problem: Problem, seed: int) -> Training:
        from oml_runner.learning.training.loop import Training

        return Training(network, problem, self, seed)

    def advice_on_divergence(self, *, at_once: bool) -> str:
        """Name the keys to change. `at_once` means that no finite loss had been recorded."""
        clip = "" if self.clip_norm else ", or set its clip_norm"
        return f"Lower the arm's lr, which is {self.lr:g}{clip}."

    def without_validation(self) -> Self:
        return self.model_copy(update={"validation": Validation()})

    def stream_demands(self) -> Iterator[StreamDemand]:
        if (probe := self.validation).every:
            samples = probe.train_samples + probe.test_samples
            yield StreamDemand("pretrain.validation", "validation", probe.learned, samples)

    def check(self, run: RunConfig) -> Iterator[Mistake]:
        if self.validation.keep_best and not self.validation.every:
            yield Mistake.at("pretrain.validation.keep_best", "needs validation.every above 0")
        if self.validation.train_samples % self.validation.batch_size:
            yield Mistake.at("pretrain.validation.batch_size", "must divide its train_samples")
        if self.samples_per_step == 1 and any(
            layer.batch_norm for layer in run.encoder_layers + run.gate_layers
        ):
            message = "batch normalisation needs more than one sample a step"
            yield Mistake(("pretrain", self.size_key), message)

    def array_sizes(self, run: RunConfig) -> dict[Key, int]:
        widest = max(run.dataset.input_spec.size, *(s.output.size for s in run.encoder_layers))
        sizes: dict[Key, int] = {
            ("pretrain", name): samples * widest for name, samples in self.samples_by_key().items()
        }
        for name in ("train_samples", "test_samples") if self.validation.every else ():
            samples = self.validation.learned * getattr(self.validation, name)
            sizes["pretrain", "validation", name] = samples * run.features
        return sizes

    def samples_by_key(self) -> dict[str, int]:
        return {self.size_key: self.samples_per_step}

    def cost(self, run: RunConfig) -> float | None:
        if (encoder := total_products(run.encoder_layers + run.gate_layers)) is None:
            return None
        outputs = run.model.outputs if isinstance(run.model.outputs, int) else 1
        head = run.model.head_products(run.dataset.input_spec, outputs)
        return self.steps * self.samples_per_step * FORWARD_AND_BACK * (encoder + head)
