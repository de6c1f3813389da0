"""The layers that learn online, as functions of their weights.

Weights, inputs and targets all lead with a dimension of independent copies, as in `head_sgd`.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property

import torch
from torch import Tensor, nn

from oml_runner.nn.blocks import ForeignBlock
from oml_runner.nn.calling import with_weights
from oml_runner.nn.criteria import Criterion, CrossEntropy
from oml_runner.nn.devices import differentiable_kernels
from oml_runner.nn.fast import conv_sgd, head_sgd
from oml_runner.nn.passes import DensePass, ModulePass, Pass, per_copy

_CORE_CACHE_BYTES = 1024**2

AtOutputs = Callable[[Tensor, Tensor], Tensor]
"""It maps outputs and targets to each sample's gradient there, as `Criterion.gradient` does."""


class OnlineLayers(ABC):
    is_dense = False
    criterion: Criterion

    @property
    def takes_copies(self) -> bool:
        """Whether it can run more than one copy at a time."""
        return True

    @abstractmethod
    def predict(self, weights: list[Tensor], inputs: Tensor) -> Tensor: ...

    @abstractmethod
    def forward(self, weights: list[Tensor], inputs: Tensor) -> Pass:
        """Start a step on a batch of `inputs` [copy, sample, ...]."""

    def gradients(
        self, weights: list[Tensor], inputs: Tensor, targets: Tensor, counted: Tensor | None = None
    ) -> list[Tensor]:
        """Return each copy's gradient of the mean loss of the `counted` samples, or else of all."""
        return self.forward(weights, inputs).of_mean_loss(self.criterion, targets, counted)

    @abstractmethod
    def squared_gradients(
        self, weights: list[Tensor], inputs: Tensor, targets: Tensor, at_outputs: AtOutputs
    ) -> list[Tensor]:
        """Return the sum over the samples of the square of each one's gradient."""

    @abstractmethod
    def features(self, weights: list[Tensor], inputs: Tensor) -> Tensor:
        """Return the inputs of the output layer."""

    def snapshot(self, weights: list[Tensor]) -> list[Tensor]:
        """Return a copy of all that a prediction depends on."""
        return [tensor.clone() for tensor in (*weights, *self.buffers())]

    def recall(self, snapshot: list[Tensor], inputs: Tensor) -> Tensor:
        """Predict as at the time of a snapshot."""
        return self.predict(snapshot, inputs)

    def buffers(self) -> list[Tensor]:
        """Return what else a step changes, such as the statistics of batch normalisation."""
        return []

    @abstractmethod
    def descend(
        self, weights: list[Tensor], inputs: Tensor, targets: Tensor, lr: Tensor
    ) -> list[Tensor]:
        """Return new weights, after an SGD step on each batch of `inputs` [copy, step, batch, ...].

        They are differentiable, unless gradients are turned off.
        """

    def predict_after(
        self, weights: list[Tensor], inputs: Tensor, targets: Tensor, queries: Tensor, lr: Tensor
    ) -> Tensor:
        return self.predict(self.descend(weights, inputs, targets, lr), queries)

    def can_compile(self, weights: list[Tensor], batch: int) -> bool:
        """Return whether `fast.kernels` apply: to a linear classifier with one sample a step."""
        return False


def online_layers_of(module: nn.Module, criterion: Criterion) -> OnlineLayers:
    """Return the module as layers in which all its parameters learn, in their order."""
    if is_dense(module):
        return DenseLayers(criterion)
    return ModuleLayers(criterion, module, list(dict(module.named_parameters())), one_by_one=True)


def is_dense(module: nn.Module) -> bool:
    """Return whether it is linear layers with ReLU between them, and nothing else.

    A subclass, a hook or a shared weight may compute something that the fast paths don't.
    """
    layers = list(module) if type(module) is nn.Sequential else [module]
    linear = (len(layers) + 1) // 2
    names = [name.rpartition(".")[2] for name, _ in module.named_parameters()]
    return (
        [type(layer) for layer in layers] == ([nn.Linear, nn.ReLU] * linear)[:-1]
        and names == ["weight", "bias"] * linear
        and not any(map(is_hooked, module.modules()))
    )


def is_hooked(module: nn.Module) -> bool:
    """Return whether calling it may do anything but what its class says."""
    forwards = module._forward_hooks or module._forward_pre_hooks or "forward" in vars(module)
    return bool(forwards or module._backward_hooks or module._backward_pre_hooks)


@dataclass
class DenseLayers(OnlineLayers):
    """Linear layers with ReLU between them, which take the fast paths."""

    is_dense = True

    criterion: Criterion

    def predict(self, weights: list[Tensor], inputs: Tensor) -> Tensor:
        return head_sgd.predict(weights, _flat(inputs, 2, weights))

    def forward(self, weights: list[Tensor], inputs: Tensor) -> DensePass:
        return DensePass(weights, _flat(inputs, 2, weights))

    def squared_gradients(
        self, weights: list[Tensor], inputs: Tensor, targets: Tensor, at_outputs: AtOutputs
    ) -> list[Tensor]:
        forward = self.forward(weights, inputs)
        return forward.squared_gradients(at_outputs(forward.outputs, targets))

    def features(self, weights: list[Tensor], inputs: Tensor) -> Tensor:
        inputs = _flat(inputs, 2, weights)
        return self.predict(weights[:-2], inputs).relu_() if weights[:-2] else inputs

    def descend(
        self, weights: list[Tensor], inputs: Tensor, targets: Tensor, lr: Tensor
    ) -> list[Tensor]:
        inputs = _flat(inputs, 3, weights)
        # Beyond the core's own cache, factors save more traffic than the loop saves overhead.
        fits = weights[0][0].nbytes <= _CORE_CACHE_BYTES
        compiled = fits and self.can_compile(weights, targets.shape[2])
        if not compiled or any(tensor.requires_grad for tensor in (*weights, inputs)):
            return head_sgd.descend(weights, inputs, targets, lr, self.criterion)
        from oml_runner.nn.fast import kernels  # Here, so that no other work waits for it.

        weights = [weight.clone() for weight in weights]
        kernels.sgd(weights, inputs.flatten(2), targets.flatten(1), lr)
        return weights

    def predict_after(
        self, weights: list[Tensor], inputs: Tensor, targets: Tensor, queries: Tensor, lr: Tensor
    ) -> Tensor:
        return head_sgd.predict_after(weights, inputs, targets, queries, lr, self.criterion)

    def can_compile(self, weights: list[Tensor], batch: int) -> bool:
        classifier = len(weights) == 2 and isinstance(self.criterion, CrossEntropy)
        full_precision = weights[0].dtype in (torch.float32, torch.float64)
        return classifier and full_precision and batch == 1 and weights[0].is_cpu


def _flat(inputs: Tensor, start: int, weights: list[Tensor]) -> Tensor:
    return (
        inputs.flatten(start)
        if inputs.is_floating_point()
        else inputs.flatten(start).to(weights[0])
    )


@dataclass
class ModuleLayers(OnlineLayers):
    """Any module, step by step. Parameters other than `names` stay as they are."""

    criterion: Criterion
    module: nn.Module
    names: list[str]
    one_by_one: bool = field(default=False, kw_only=True)
    """Whether it calls the module once for each copy, which any module bears."""

    @property
    def takes_copies(self) -> bool:
        # Many modules can't run under vmap, such as an LSTM.
        return not any(isinstance(part, ForeignBlock) for part in self.module.modules())

    @cached_property
    def _call(self) -> Callable[..., Tensor]:
        return with_weights(self.module)

    def predict(self, weights: list[Tensor], inputs: Tensor) -> Tensor:
        if len(inputs) == 1:
            return self._one_copy([w.squeeze(0) for w in weights], inputs.squeeze(0))[None]
        if self.one_by_one:
            each = zip(*weights, inputs, strict=True)
            return torch.stack([self._one_copy(own, samples.clone()) for *own, samples in each])
        outputs: Tensor = torch.vmap(self._one_copy)(weights, inputs)
        return outputs

    def _one_copy(self, weights: list[Tensor], inputs: Tensor) -> Tensor:
        return self._call(dict(zip(self.names, weights, strict=True)), inputs)

    def forward(self, weights: list[Tensor], inputs: Tensor) -> Pass:
        with differentiable_kernels(self.module):
            return ModulePass(weights, lambda leaves: self.predict(leaves, inputs))

    def squared_gradients(
        self, weights: list[Tensor], inputs: Tensor, targets: Tensor, at_outputs: AtOutputs
    ) -> list[Tensor]:
        sums = [torch.zeros_like(weight) for weight in weights]
        for sample, target in zip(*(torch.split(t, 1, 1) for t in (inputs, targets)), strict=True):
            # One sample has no statistics of its own, so this never runs in training mode.
            forward = ModuleLayers.forward(self, weights, sample)
            gradients = forward.gradients(at_outputs(forward.outputs, target))
            torch._foreach_addcmul_(sums, gradients, gradients)
        return sums

    def features(self, weights: list[Tensor], inputs: Tensor) -> Tensor:
        seen: list[Tensor] = []
        last = self.module.get_submodule(self.names[-1].rpartition(".")[0])
        with last.register_forward_pre_hook(lambda _, given: seen.append(given[0].flatten(1))):
            for *own, samples in zip(*weights, inputs, strict=True):
                self._one_copy(own, samples)
        return torch.stack(seen)

    def descend(
        self, weights: list[Tensor], inputs: Tensor, targets: Tensor, lr: Tensor
    ) -> list[Tensor]:
        if head_sgd.is_training(weights, inputs):
            weights = [w if w.requires_grad else w.detach().requires_grad_() for w in weights]
            with differentiable_kernels(self.module, twice=True):
                for features, wanted in zip(inputs.unbind(1), targets.unbind(1), strict=True):
                    outputs = self.predict(weights, features.clone())
                    loss = len(inputs) * self.criterion.mean(outputs, wanted)
                    found = torch.autograd.grad(
                        loss, weights, create_graph=True, materialize_grads=True
                    )
                    weights = [w - per_copy(lr, g) * g for w, g in zip(weights, found, strict=True)]
            return weights
        weights = [weight.clone() for weight in weights]
        for batch in zip(inputs.unbind(1), targets.unbind(1), strict=True):
            for weight, gradient in zip(weights, self.gradients(weights, *batch), strict=True):
                weight.addcmul_(gradient, per_copy(lr, gradient), value=-1)
        return weights


class TrainingLayers(ModuleLayers):
    """One stream's own module, which is in training mode during a step."""

    @property
    def takes_copies(self) -> bool:
        return False

    def forward(self, weights: list[Tensor], inputs: Tensor) -> Pass:
        self.module.train()
        try:
            return super().forward(weights, inputs)
        finally:
            self.module.eval()

    def buffers(self) -> list[Tensor]:
        return list(self.module.buffers())

    def recall(self, snapshot: list[Tensor], inputs: Tensor) -> Tensor:
        count, names = len(self.names), [*self.names, *dict(self.module.named_buffers())]
        tensors = [*(weight[0] for weight in snapshot[:count]), *snapshot[count:]]
        return self._call(dict(zip(names, tensors, strict=True)), inputs[0])[None]


@dataclass
class ConvolutionalLayers(ModuleLayers):
    """Bare convolutions and then linear layers, with ReLU between them."""

    windows: list[conv_sgd.Window]

    def descend(
        self, weights: list[Tensor], inputs: Tensor, targets: Tensor, lr: Tensor
    ) -> list[Tensor]:
        inputs = inputs.to(weights[0].dtype)
        return conv_sgd.descend(weights, self.windows, inputs, targets, lr, self.criterion)
