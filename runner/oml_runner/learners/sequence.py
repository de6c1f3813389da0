"""What the transformers share: continual learning as sequence modelling, Lee et al. (2023).

A stream is a sequence of tokens: each sample's features, and then its target. A query is one more
token at the end. Nothing is trained along the stream, and learning is only what attention recalls.
"""

from __future__ import annotations

import math
from abc import abstractmethod
from collections.abc import Iterator
from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import Field

from oml_runner import nn
from oml_runner.core.kind import Facts
from oml_runner.core.lazy import F, Tensor, torch
from oml_runner.core.mistakes import Mistake
from oml_runner.core.settings import Count, Natural
from oml_runner.learners.base import Guidance, Learner, State

Memory = list["Tensor"]
"""What one layer keeps of the tokens so far."""

_TOKENS_AT_ONCE = 64
_SHAPING_KEYS = ("width", "layers", "heads", "head_width", "layer_norm", "binding", "label_tokens")


class SequenceLearner(Learner):
    """Queries, keys and values are [copy, head, token, number]."""

    needs_meta_training: ClassVar = True
    may_rule_out: ClassVar = False
    learns_step_by_step: ClassVar = False
    starting_gain: ClassVar[float] = 1.0
    """The factor on the weights of queries and keys, where they start by copying."""

    width: Annotated[int, Field(ge=1, le=16_384)] = 128
    """Numbers in a token. Each layer's MLP has twice as many units."""
    layers: Annotated[int, Field(ge=1, le=100)] = 2
    """Layers of attention, each followed by an MLP."""
    heads: Annotated[int, Field(ge=1, le=128)] = 4
    """Heads of attention in a layer."""
    head_width: Annotated[int, Field(ge=1, le=4096)] = 64
    """Numbers in each head's queries, keys and values."""
    layer_norm: bool = True
    """Normalise the tokens before attention and before each MLP."""
    dropout: Annotated[float, Field(ge=0, lt=1)] = 0.0
    """Dropout on what attention and each MLP add, in pretraining."""
    binding: Literal["features", "position"] = "features"
    """What ties a target's token to its sample: it holds the features too, or all tokens hold
    sinusoids of their positions."""
    label_tokens: Count | None = None
    """Tokens that each stream deals to its classes anew, and so the most classes that it can
    learn. The default is pretraining's `tasks`."""
    init: Literal["copying", "torch"] = "copying"
    """Start so that a token attends to similar ones and copies them, or as torch draws layers."""
    guided_heads: Natural = 2
    """Heads of each layer that a further loss points at the query's own task."""
    guided_steps: Natural = 1000
    """Steps of pretraining that have this loss."""

    @abstractmethod
    def affinity(self, queries: Tensor, keys: Tensor) -> Tensor:
        """Return the logarithm of each query's weight on each key, up to a common factor."""

    @abstractmethod
    def empty_memory(self, copies: nn.Copies) -> Memory: ...

    @abstractmethod
    def remember(self, memory: Memory, keys: Tensor, values: Tensor) -> Memory:
        """Return the memory with these tokens added."""

    @abstractmethod
    def recall(self, memory: Memory, queries: Tensor) -> tuple[Tensor, Tensor]:
        """Return the logarithm of each query's total weight on the memory, and its mean value."""

    def prior_to_train(self, features: int, outputs: int, *, has_classes: bool) -> torch.nn.Module:
        width, inner = self.width, self.heads * self.head_width
        modules, linear = torch.nn, torch.nn.Linear
        norm = modules.LayerNorm if self.layer_norm else modules.Identity

        def layer() -> torch.nn.Module:
            mlp = norm(width), linear(width, 2 * width), modules.GELU(), linear(2 * width, width)
            parts = {
                "before": modules.Sequential(norm(width), linear(width, 3 * inner)),
                "after": modules.Sequential(linear(inner, width), modules.Dropout(self.dropout)),
                "mlp": modules.Sequential(*mlp, modules.Dropout(self.dropout)),
            }
            return modules.ModuleDict(parts)

        prior, columns = modules.Module(), (self.label_tokens if has_classes else 0) or outputs
        prior.read_features = linear(features, width)
        spread = 1 if has_classes else outputs**-0.5
        prior.read_target = modules.Parameter(spread * torch.randn(columns, width))
        prior.layers = modules.ModuleList(layer() for _ in range(self.layers))
        prior.write = modules.Sequential(norm(width), linear(width, columns))
        if self.init == "copying":
            _start_by_copying(prior, self.starting_gain, has_classes=has_classes)
        return prior

    def start(self, copies: nn.Copies) -> State:
        memories = [self.empty_memory(copies) for _ in range(self.layers)]
        return {"columns": _dealt(copies), "tokens": 0, "memories": memories}

    def learn(self, copies: nn.Copies, state: State, inputs: Tensor, targets: Tensor) -> State:
        tokens = self._of_samples(copies, state["columns"], inputs, targets, state["tokens"])
        for part in torch.split(tokens, _TOKENS_AT_ONCE, 1):
            causal = torch.ones(part.shape[1], part.shape[1], device=part.device).tril().bool()
            for number, layer in enumerate(_model(copies).layers):
                queries, keys, values = self._projected(layer, part)
                memory = state["memories"][number]
                total, recalled = self.recall(memory, queries)
                near = self.affinity(queries, keys).where(causal, -math.inf)
                weights = torch.cat([total, near], 3).softmax(3)
                part = _updated(
                    layer, part, weights[..., :1] * recalled + weights[..., 1:] @ values
                )
                state["memories"][number] = self.remember(memory, keys, values)
        state["tokens"] += tokens.shape[1]
        return state

    def predict(self, copies: nn.Copies, state: State, inputs: Tensor) -> Tensor:
        tokens = self._of_queries(copies, inputs, state["tokens"])
        for layer, memory in zip(_model(copies).layers, state["memories"], strict=True):
            queries, keys, values = self._projected(layer, tokens)
            total, recalled = self.recall(memory, queries)
            itself = self.affinity(queries[..., None, :], keys[..., None, :]).squeeze(3)
            tokens = _updated(layer, tokens, recalled.lerp(values, (itself - total).sigmoid()))
        return _written(copies, state["columns"], tokens)

    def predict_in_training(
        self,
        copies: nn.Copies,
        inputs: Tensor,
        targets: Tensor,
        queries: Tensor,
        guidance: Guidance,
    ) -> tuple[Tensor, dict[str, Tensor]]:
        """Read the whole episode in parallel. A query sees the stream and itself."""
        columns, tasks = _dealt(copies), inputs.shape[1]
        stream = self._of_samples(copies, columns, inputs, targets, 0)
        length = stream.shape[1]
        tokens = torch.cat([stream, self._of_queries(copies, queries, length)], 1)
        places = torch.arange(tokens.shape[1], device=tokens.device)
        sees = (places[:, None] == places) | ((places[:, None] > places) & (places < length))
        is_guided = self.guided_heads and self.guided_steps and guidance.step() < self.guided_steps
        misses, count = [], queries.shape[1]
        for number, layer in enumerate(_model(copies).layers, start=1):
            asked, keys, values = self._projected(layer, tokens)
            if number == self.layers:  # No later layer reads the stream's tokens.
                asked, tokens, sees = asked[:, :, length:], tokens[:, length:], sees[length:]
            affinities = self.affinity(asked, keys)
            tokens = _updated(layer, tokens, affinities.where(sees, -math.inf).softmax(3) @ values)
            if is_guided:
                on_stream = affinities[:, : self.guided_heads, -count:, :length]
                on_tasks = torch.unflatten(on_stream, 3, (tasks, -1)).logsumexp(4)
                own = guidance.query_tasks()[:, None].expand(on_tasks.shape[:3])
                misses.append(F.cross_entropy(on_tasks.flatten(0, 2), own.flatten()))
        losses = {"attention loss": torch.stack(misses).mean()} if misses else {}
        return _written(copies, columns, tokens), losses

    def _of_samples(
        self, copies: nn.Copies, columns: Tensor, inputs: Tensor, targets: Tensor, first: int
    ) -> Tensor:
        """Return the tokens [copy, token, number] of these samples, from position `first` on."""
        model, targets = _model(copies), targets.flatten(1, 3)
        features = model.read_features(inputs.flatten(1, 3))
        if targets.is_floating_point():
            wanted = targets.reshape(*features.shape[:2], -1) @ model.read_target
        else:
            wanted = F.embedding(columns.gather(1, targets), model.read_target)
        if self.binding == "features":
            return torch.stack([features, features + wanted], 2).flatten(1, 2)
        tokens = torch.stack([features, wanted], 2).flatten(1, 2)
        return tokens + _sinusoids(first, tokens.shape[1], tokens)

    def _of_queries(self, copies: nn.Copies, inputs: Tensor, position: int) -> Tensor:
        tokens: Tensor = _model(copies).read_features(inputs)
        return tokens if self.binding == "features" else tokens + _sinusoids(position, 1, tokens)

    def _projected(self, layer: Any, tokens: Tensor) -> tuple[Tensor, ...]:
        parts = torch.unflatten(layer.before(tokens), 2, (3, self.heads, -1))
        return parts.permute(2, 0, 3, 1, 4).unbind()

    def check(self, run: Facts) -> Iterator[Mistake]:
        yield from super().check(run)
        if self.guided_heads > self.heads:
            yield Mistake.at("online.guided_heads", f"a layer has only {self.heads} heads")
        if run.has_classes and (self.label_tokens or run.outputs) < run.outputs:
            yield Mistake.at("online.label_tokens", f"is too few for {run.outputs} classes")

    def check_prior(self, run: Facts, trained: Self, outputs: int) -> Iterator[Mistake]:
        yield from self._differing_from(trained, _SHAPING_KEYS)
        if run.has_classes and not self.label_tokens and outputs < run.outputs:
            found = f"pretraining's {outputs} tasks give too few for {run.outputs} classes"
            yield Mistake.at("online.label_tokens", f"{found}. Set it here and in that learner")


def _model(copies: nn.Copies) -> Any:
    return copies.prior


def _start_by_copying(model: Any, gain: float, *, has_classes: bool) -> None:
    """From random weights, finding this takes more steps than a CPU affords."""
    for layer in model.layers:
        queries, keys, values = layer.before[1].weight.data.chunk(3)
        keys.copy_(queries.mul_(gain))
        layer.after[0].weight.data.copy_(torch.nn.init.orthogonal_(values).T)
    if has_classes:
        labels = model.read_target.data
        model.write[1].weight.data.copy_(labels / labels.shape[1] ** 0.5)


def _dealt(copies: nn.Copies) -> Tensor:
    """Return [copy, output]: the row of `read_target`, and of `write`, that each output has."""
    rows, device = len(_model(copies).read_target), copies.device
    if isinstance(copies.criterion, nn.SquaredError):
        return torch.arange(rows, device=device).expand(copies.count, rows)
    if copies.in_pretraining:  # Each step seeds the device's generator, which a graph can replay.
        draws = torch.rand(copies.count, rows, device=device)
    else:
        draws = torch.stack(
            [torch.rand(rows, generator=own) for own in copies.generators("labels")]
        )
    return draws.argsort(1)[:, : copies.outputs].to(device)


def _updated(layer: Any, tokens: Tensor, attended: Tensor) -> Tensor:
    tokens = tokens + layer.after(attended.transpose(1, 2).flatten(2))
    return torch.add(tokens, layer.mlp(tokens))


def _written(copies: nn.Copies, columns: Tensor, tokens: Tensor) -> Tensor:
    every: Tensor = _model(copies).write(tokens)
    return every.gather(2, columns[:, None].expand(-1, tokens.shape[1], -1))


def _sinusoids(first: int, count: int, like: Tensor) -> Tensor:
    """Return [token, number]: the encoding of Vaswani et al. (2017), for these positions."""
    numbers = torch.arange(like.shape[2], dtype=like.dtype, device=like.device)
    places = torch.arange(first, first + count, dtype=like.dtype, device=like.device)
    angles = places[:, None] * torch.pow(1e-4, (numbers - numbers % 2) / like.shape[2])
    return (angles + numbers % 2 * math.pi / 2).sin()
