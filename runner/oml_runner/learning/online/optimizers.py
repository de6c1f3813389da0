"""The online update rules. Each works on all copies at once, candidate after candidate."""

from collections.abc import Iterator
from typing import Protocol

import torch
import torch.nn.functional as F
from torch import Tensor

from oml_runner.learning.adam import Adam
from oml_runner.learning.online.heads import Copies, DenseHead, per_copy
from oml_runner.spec import online

Candidates = list[dict[str, float]]


class Learner(Protocol):
    @property
    def state(self) -> list[Tensor]:
        """Everything that learning changes."""

    def learn(self, inputs: Tensor, targets: Tensor) -> None:
        """Learn whole tasks, [copy, task, step, sample, ...]."""

    def predict(self, inputs: Tensor) -> Tensor: ...


def build_learner(
    spec: online.OnlineLearner,
    copies: Copies,
    weights: list[Tensor],
    candidates: Candidates,
    batch: int,
) -> Learner:
    """`weights` holds as many copies for each of the `candidates`. A step has `batch` samples."""
    compiles = isinstance(copies, DenseHead) and copies.can_compile(weights, batch)
    match spec:
        case online.Prototypes():
            return Prototypes(len(weights[0]), weights[-1].shape[1], weights[0], spec.distance)
        case online.Mer():
            return Mer(copies, weights, candidates, spec)
        case online.Ewc():
            return Ewc(_RULES[spec.optimizer](copies, weights, candidates))
        case _ if compiles and update_rule(spec) == "adam":
            return CompiledAdamLearner(copies, weights, candidates)
        case _:
            return _RULES[update_rule(spec)](copies, weights, candidates)


def update_rule(spec: online.OnlineLearner) -> str:
    """`sgd` or `adam` for a learner that only schedules samples, and otherwise its own kind."""
    schedules = online.Oracle | online.ApproxIid | online.Replay
    return spec.optimizer if isinstance(spec, schedules) else spec.kind


def _each(inputs: Tensor, targets: Tensor, merged: int = 1) -> Iterator[tuple[Tensor, Tensor]]:
    """Go along the dimension after the copies, or along that many `merged` into one."""
    return zip(*(part.flatten(1, merged).unbind(1) for part in (inputs, targets)), strict=True)


class SgdLearner:
    def __init__(self, copies: Copies, weights: list[Tensor], candidates: Candidates) -> None:
        self.copies, self.weights, self.candidates = copies, weights, candidates
        self.lr = self.setting("lr")

    @property
    def state(self) -> list[Tensor]:
        return self.weights

    def setting(self, name: str) -> Tensor:
        """[copy]: each copy's value of a searched setting."""
        streams = len(self.weights[0]) // len(self.candidates)
        return self.weights[0].new_tensor(
            [c[name] for c in self.candidates for _ in range(streams)]
        )

    def learn(self, inputs: Tensor, targets: Tensor) -> None:
        steps = inputs.flatten(1, 2), targets.flatten(1, 2)
        self.weights = self.copies.descend(self.weights, *steps, self.lr)

    def apply(self, gradients: list[Tensor]) -> None:
        for weight, gradient in zip(self.weights, gradients, strict=True):
            weight.addcmul_(gradient, per_copy(self.lr, gradient), value=-1)

    def predict(self, inputs: Tensor) -> Tensor:
        return self.copies.predict(self.weights, inputs)


class AdamLearner(SgdLearner):
    def __init__(self, copies: Copies, weights: list[Tensor], candidates: Candidates) -> None:
        super().__init__(copies, weights, candidates)
        self._optimizers = [Adam(own) for own in self._by_candidate(weights)]

    @property
    def state(self) -> list[Tensor]:
        return [*self.weights, *(tensor for adam in self._optimizers for tensor in adam.state)]

    def learn(self, inputs: Tensor, targets: Tensor) -> None:
        for batch in _each(inputs, targets, merged=2):
            self.apply(self.copies.gradients(self.weights, *batch))

    def apply(self, gradients: list[Tensor]) -> None:
        groups = zip(self._optimizers, self._by_candidate(gradients), self.candidates, strict=True)
        for adam, own, candidate in groups:
            adam.step(own, candidate["lr"])

    def _by_candidate(self, tensors: list[Tensor]) -> list[list[Tensor]]:
        parts = (tensor.chunk(len(self.candidates)) for tensor in tensors)
        return [list(own) for own in zip(*parts, strict=True)]


class CompiledAdamLearner(AdamLearner):
    def __init__(self, copies: Copies, weights: list[Tensor], candidates: Candidates) -> None:
        matrix, bias = weights
        super().__init__(copies, [matrix.mT.contiguous().mT, bias], candidates)

    def learn(self, inputs: Tensor, targets: Tensor) -> None:
        from oml_runner.learning.fast import kernels  # Here, so that no other work waits for it.

        streams = self._by_candidate([inputs.flatten(1, 3).flatten(2), targets.flatten(1)])
        for adam, own, candidate in zip(self._optimizers, streams, self.candidates, strict=True):
            kernels.adam(adam, own[0], own[1], candidate["lr"])


_RULES = {"sgd": SgdLearner, "adam": AdamLearner}


class Mer(SgdLearner):
    """Riemer et al. (2019), Algorithm 1."""

    def __init__(
        self, copies: Copies, weights: list[Tensor], candidates: Candidates, spec: online.Mer
    ) -> None:
        super().__init__(copies, weights, candidates)
        self._layout = (spec.batches, spec.replayed + 1)
        self._within, self._across = self.setting("within"), self.setting("across")

    def learn(self, inputs: Tensor, targets: Tensor) -> None:
        for step in _each(inputs, targets, merged=2):
            before = self.weights
            xs, ys = (part.reshape(len(part), *self._layout, -1, *part.shape[2:]) for part in step)
            for batch in _each(xs, ys):
                descended = self.copies.descend(self.weights, *batch, self.lr)
                self.weights = _reptile(self.weights, descended, self._within)
            self.weights = _reptile(before, self.weights, self._across)


def _reptile(start: list[Tensor], end: list[Tensor], rate: Tensor) -> list[Tensor]:
    """`start + rate * (end - start)`, written into `end`."""
    return [e.lerp_(s, per_copy(1 - rate, e)) for s, e in zip(start, end, strict=True)]


class Ewc:
    """Kirkpatrick et al. (2017). The penalties `strength / 2 * F_t * (w - w_t)^2` of all tasks sum
    to one quadratic, whose gradient is `curvature * w - pull`."""

    def __init__(self, rule: SgdLearner) -> None:
        self._rule = rule
        self._strength = rule.setting("strength")
        self._curvature = [torch.zeros_like(weight) for weight in rule.weights]
        self._pull = [torch.zeros_like(weight) for weight in rule.weights]

    @property
    def state(self) -> list[Tensor]:
        return [*self._rule.state, *self._curvature, *self._pull]

    def learn(self, inputs: Tensor, targets: Tensor) -> None:
        copies, weights = self._rule.copies, self._rule.weights
        for task_inputs, task_targets in _each(inputs, targets):
            for batch in _each(task_inputs, task_targets):
                gradients = copies.gradients(weights, *batch)
                terms = zip(gradients, weights, self._curvature, self._pull, strict=True)
                self._rule.apply([g.addcmul_(c, w).sub_(pull) for g, w, c, pull in terms])
            self._consolidate(task_inputs, task_targets)

    def _consolidate(self, inputs: Tensor, targets: Tensor) -> None:
        """Add the penalty of a task, with the empirical Fisher of its samples."""
        copies, weights = self._rule.copies, self._rule.weights
        squares = [torch.zeros_like(weight) for weight in weights]
        for sample, target in _each(inputs, targets, merged=2):
            gradients = copies.gradients(weights, sample[:, None], target[:, None])
            for square, gradient in zip(squares, gradients, strict=True):
                square.addcmul_(gradient, gradient)
        scale = self._strength / targets[0].numel()
        for fisher, w, curvature, pull in zip(
            squares, weights, self._curvature, self._pull, strict=True
        ):
            fisher *= per_copy(scale, fisher)
            curvature += fisher
            pull.addcmul_(fisher, w)

    def predict(self, inputs: Tensor) -> Tensor:
        return self._rule.predict(inputs)


class Prototypes:
    def __init__(self, copies: int, classes: int, first_layer: Tensor, distance: str) -> None:
        self._sums = first_layer.new_zeros(copies, classes, first_layer.shape[2])
        self._counts = first_layer.new_zeros(copies, classes)
        self._distance = distance

    @property
    def state(self) -> list[Tensor]:
        return [self._sums, self._counts]

    def learn(self, inputs: Tensor, targets: Tensor) -> None:
        features, labels = inputs.flatten(1, 3), targets.flatten(1)
        self._sums.scatter_add_(1, labels[..., None].expand_as(features), features)
        self._counts.scatter_add_(1, labels, features.new_ones(labels.shape))

    def predict(self, inputs: Tensor) -> Tensor:
        means = self._sums / self._counts.clamp(min=1)[..., None]
        if self._distance == "cosine":
            nearness = inputs @ F.normalize(means, dim=2).mT
        else:
            nearness = inputs @ means.mT - means.square().sum(2)[:, None] / 2
        return nearness.masked_fill(self._counts[:, None] == 0, torch.finfo(means.dtype).min)
