"""SGD and Adam on all copies at once. The order of `tensors` is a stored format."""

from typing import Literal

from torch import Tensor

from oml_runner.nn.adam import FusedAdam, copy_into
from oml_runner.nn.copies import Copies, in_turn
from oml_runner.nn.criteria import CrossEntropy
from oml_runner.nn.fast.strips import in_whole_strips
from oml_runner.nn.online_layers import AtOutputs
from oml_runner.nn.passes import DensePass, Pass, per_copy

_SPARSE_SHARE = 0.35
"""Below this share of inputs that aren't zero, skipping the zeros beats a library's product."""
_FEWEST_SAMPLES = 8
"""With fewer in a step, keeping the updates as factors beats rewriting the matrices."""

Steps = Literal["usual", "own loss", "own update", "own loop"]
"""How much of its steps a learner takes over. One with its own loop may keep earlier weights, so
for it `descend` never writes in place."""


class SgdOptimizer:
    def __init__(self, copies: Copies, weights: list[Tensor] | None = None) -> None:
        self.copies, self.weights = copies, weights or copies.starting_weights()
        self._lr = copies.setting("lr")
        self.kept: dict[str, list[Tensor]] = {}
        """What else the learner keeps and changes in place, such as a penalty's terms."""

    def descend(self, inputs: Tensor, targets: Tensor) -> None:
        """Take a step on each batch of `inputs` [copy, step, sample, ...]."""
        self.weights = self.copies.layers.descend(self.weights, inputs, targets, self._lr)

    def look_at(self, inputs: Tensor) -> None:
        """Choose the fastest path for the coming steps on `inputs` [copy, step, sample, ...]."""

    def forward(self, inputs: Tensor) -> Pass:
        return self.copies.layers.forward(self.weights, inputs)

    def predict(self, inputs: Tensor) -> Tensor:
        return self.copies.layers.predict(self.weights, inputs)

    def squared_gradients(
        self, inputs: Tensor, targets: Tensor, at_outputs: AtOutputs
    ) -> list[Tensor]:
        """Return the sum over the samples of the square of each one's gradient."""
        return self.copies.layers.squared_gradients(self.weights, inputs, targets, at_outputs)

    def backward(self, forward: Pass, at_outputs: Tensor) -> None:
        """Take one step on the loss that has this gradient at the pass's outputs."""
        forward.descend(at_outputs, self._lr)

    def apply(self, gradients: list[Tensor]) -> None:
        """Take one step, in place."""
        for weight, gradient in zip(self.weights, gradients, strict=True):
            weight.addcmul_(gradient, per_copy(self._lr, gradient), value=-1)

    def tensors(self) -> list[Tensor]:
        return [*self.weights, *self._moments(), *self._others()]

    def _moments(self) -> list[Tensor]:
        return []

    def _others(self) -> list[Tensor]:
        kept = (tensor for tensors in self.kept.values() for tensor in tensors)
        return [*kept, *self.copies.layers.buffers()]

    def load(self, saved: list[Tensor]) -> None:
        copy_into(self.tensors(), saved)


class WideSgdOptimizer(SgdOptimizer):
    """SGD on dense layers whose first matrix has most of the weights. It stores them by input."""

    def __init__(self, copies: Copies, weights: list[Tensor]) -> None:
        first, *others = (w.mT.contiguous().mT if w.ndim == 3 else w for w in weights)
        super().__init__(copies, [in_whole_strips(first.mT)[..., : first.shape[1]].mT, *others])
        self._pass = DensePass

    def look_at(self, inputs: Tensor) -> None:
        self._pass = DensePass
        some = inputs[0, 0, :_FEWEST_SAMPLES]
        if some.count_nonzero() < _SPARSE_SHARE * some.numel():
            from oml_runner.nn.fast.sparse import SparsePass  # No other work waits for numba.

            self._pass = SparsePass

    def forward(self, inputs: Tensor) -> DensePass:
        return self._pass(self.weights, inputs.flatten(2).to(self.copies.dtype))

    def predict(self, inputs: Tensor) -> Tensor:
        self.look_at(inputs[:, None])
        return self.forward(inputs).outputs

    def squared_gradients(
        self, inputs: Tensor, targets: Tensor, at_outputs: AtOutputs
    ) -> list[Tensor]:
        self.look_at(inputs[:, None])
        forward = self.forward(inputs)
        return forward.squared_gradients(at_outputs(forward.outputs, targets))

    def descend(self, inputs: Tensor, targets: Tensor) -> None:
        self.look_at(inputs)
        criterion, rate = self.copies.criterion, self._lr / targets.shape[2]
        if self._pass is not DensePass and isinstance(criterion, CrossEntropy):
            from oml_runner.nn.fast import sparse

            sparse.descend(self.weights, inputs.flatten(3).to(self.copies.dtype), targets, self._lr)
            return
        for batch, wanted in in_turn(inputs, targets):
            forward = self.forward(batch)
            forward.descend(criterion.gradient(forward.outputs, wanted), rate)


class AdamOptimizer(SgdOptimizer):
    def __init__(self, copies: Copies, weights: list[Tensor] | None = None) -> None:
        super().__init__(copies, weights)
        self._rates = [candidate["lr"] for candidate in copies.candidates]
        self._adams = [FusedAdam(own) for own in self._by_candidate(self.weights)]

    def descend(self, inputs: Tensor, targets: Tensor) -> None:
        for batch in in_turn(inputs, targets):
            self.apply(self.copies.layers.gradients(self.weights, *batch))

    def apply(self, gradients: list[Tensor]) -> None:
        groups = zip(self._adams, self._by_candidate(gradients), self._rates, strict=True)
        for adam, own, lr in groups:
            adam.step(own, lr)

    def backward(self, forward: Pass, at_outputs: Tensor) -> None:
        self.apply(forward.gradients(at_outputs))

    def _moments(self) -> list[Tensor]:
        return [tensor for adam in self._adams for tensor in adam.tensors()]

    def load(self, saved: list[Tensor]) -> None:
        super().load(saved)
        for adam in self._adams:  # One count of steps is saved for all weights.
            adam.steps.copy_(adam.steps[0].clone())

    def _by_candidate(self, tensors: list[Tensor]) -> list[list[Tensor]]:
        parts = (tensor.chunk(len(self._rates)) for tensor in tensors)
        return [list(own) for own in zip(*parts, strict=True)]


class CompiledAdamOptimizer(AdamOptimizer):
    """Its matrices are stored by feature, which `apply` can't take."""

    def __init__(self, copies: Copies, weights: list[Tensor]) -> None:
        matrix, bias = weights
        super().__init__(copies, [matrix.mT.contiguous().mT, bias])

    def descend(self, inputs: Tensor, targets: Tensor) -> None:
        from oml_runner.nn.fast import kernels  # Here, so that no other work waits for it.

        streams = self._by_candidate([inputs.flatten(1, 2).flatten(2), targets.flatten(1)])
        for adam, (features, labels), lr in zip(self._adams, streams, self._rates, strict=True):
            kernels.adam(adam, features, labels, lr)


def start_optimizer(rule: str, copies: Copies, steps: Steps) -> SgdOptimizer:
    """Return the fastest optimiser for a learner that takes such steps."""
    weights, layers = copies.starting_weights(), copies.layers
    if rule == "adam":
        compiled = steps == "usual" and layers.can_compile(weights, copies.batch_size)
        return (CompiledAdamOptimizer if compiled else AdamOptimizer)(copies, weights)
    is_wide = len(weights) > 2 and 2 * weights[0].numel() > sum(map(Tensor.numel, weights))
    fits = layers.is_dense and weights[0].is_cpu and copies.batch_size >= _FEWEST_SAMPLES
    return (WideSgdOptimizer if is_wide and fits and steps != "own loop" else SgdOptimizer)(
        copies, weights
    )
