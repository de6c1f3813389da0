"""The outer loop of every trained method, one resumable step at a time."""

import copy
import math
from contextlib import nullcontext
from typing import Any

import torch
from torch import Tensor

from oml_runner.core.errors import DivergedError, OwnCodeError
from oml_runner.core.kind import own_kinds
from oml_runner.core.seeds import derive, seed_globals
from oml_runner.datasets.problem import Problem
from oml_runner.engine.outer_optimizer import OuterOptimizer
from oml_runner.engine.validation import validation
from oml_runner.methods.step import Step
from oml_runner.methods.trained import TrainedMethod
from oml_runner.nn import devices
from oml_runner.nn.blocks import ForeignBlock
from oml_runner.nn.fast import winograd
from oml_runner.nn.graphs.step import GraphedStep, weakly
from oml_runner.nn.held_state import HeldState
from oml_runner.nn.network import Network
from oml_runner.nn.states import load_tensors, loose_attributes, on_device
from oml_runner.nn.unsaved_state import UnsavedState

_HISTORY_POINTS = 200
_LONGEST_WINDOW = 100


def learning_rate(method: TrainedMethod, step: int) -> float:
    """Return the rate of a step, counted from 0."""
    warmup = min(1.0, (step + 1) / max(method.warmup_steps, 1))
    decay = (1 + math.cos(math.pi * step / method.steps)) / 2 if method.schedule == "cosine" else 1
    return method.lr * warmup * decay


class Training:
    """It trains `network` in place. A step's randomness depends only on the seed and its number."""

    def __init__(
        self, network: Network, problem: Problem, method: TrainedMethod, seed: int
    ) -> None:
        method = method.ready_for(network, problem)
        self.network, self.problem, self.method, self.seed = network, problem, method, seed
        self.completed = 0
        self.samples_seen = 0
        self.history: dict[str, Any] = {
            name: [] for name in ("step", "loss", "validation_step", "validation_score")
        }
        self._weights: list[Tensor] = [w for w in network.parameters() if w.requires_grad]
        if not self._weights:
            raise OwnCodeError(f"{method.title}: every weight is frozen, so nothing would train")
        if any(map(torch.nn.parameter.is_lazy, self._weights)):
            raise OwnCodeError(f"{method.title}: prepare must run a lazy module that it adds once")
        self._optimizer = OuterOptimizer(self._weights, network.encoder, method)
        self._encoder = torch.compile(network.encoder) if method.compile else network.encoder
        self._generator = torch.Generator(
            problem.device if problem.device.type == "cuda" else "cpu"
        )
        # The loss is summed on the device, and read back only once for each window of steps.
        self._window = max(1, min(method.steps // _HISTORY_POINTS, _LONGEST_WINDOW))
        self._loss_sum = self._weights[0].new_zeros(())
        self._logged: dict[str, Tensor] = {}
        """The sum and the count of the window's values, for each of `step.log`'s names."""
        self._best: dict[str, Tensor] = {}
        # A graph would freeze a Python number. CUDA's Adam takes its rate in single precision.
        precision = torch.float64 if problem.device.type == "cpu" else torch.float32
        self._rate = torch.zeros((), dtype=precision, device=problem.device)
        self._samples_per_step = 0
        self._graph = self._new_graph()
        self._held: HeldState | None = None
        self._unsaved: UnsavedState | None = None
        self._unsaved_at_best: dict[str, Any] | None = None
        if any(own_kinds(method)) or any(type(m) is ForeignBlock for m in network.modules()):
            self._held = HeldState({"network": network, "method": method}, network.parameters())
            self._held.require_saveable()
            self._unsaved = UnsavedState(network)

    def _new_graph(self) -> GraphedStep | None:
        device = self.problem.device
        if not devices.uses_graphs(device):
            return None
        work, state, reseed = map(weakly, (self._work, self._changed_by_work, self._reseed))
        graph = GraphedStep("training", work, state, reseed, device, [self._generator])
        if self.method.compile:
            graph.give_up("its encoder is compiled")
        return graph

    @property
    def settled(self) -> bool:
        """Whether the steps from here on all take the same path."""
        return self._graph is None or self._graph.settled

    @property
    def finished(self) -> bool:
        return self.completed >= self.method.steps

    def progress(self) -> tuple[int, int, float | None]:
        losses = self.history["loss"]
        loss = losses[-1] if losses else self._window_loss() if self.completed else None
        return self.completed, self.method.steps, loss

    def step(self) -> None:
        self._rate.fill_(learning_rate(self.method, self.completed))
        if self._graph:
            self._graph()
        else:
            self._reseed()
            self._work()
        self.samples_seen += self._samples_per_step
        self.completed += 1
        if self._graph and self.finished:
            self._graph.release()
        if self._held and self.completed == 1:
            # State that can't be saved is refused now, and not hours later.
            self._held.snapshot()
            self._unsaved_now()
        if self.completed % self._window == 0 or self.finished:
            self._record_loss()
        every = self.method.validation.every
        if every and (self.completed % every == 0 or self.finished):
            self._validate()

    def _reseed(self) -> None:
        self._generator.manual_seed(derive(self.seed, "training", self.completed))
        seed_globals(self.seed, "own code", self.completed)

    def _work(self) -> None:
        """Do a step's arithmetic, which is all on the device."""
        try:
            with devices.tensor_float_32() if self.method.precision == "tf32" else nullcontext():
                loss = self.objective()
                loss.backward()  # type: ignore[no-untyped-call]
            self._update()
        finally:
            for weight in self._weights:
                weight.grad = None
        self._loss_sum += loss.detach()

    def _changed_by_work(self) -> list[object]:
        tensors = [*self.network.parameters(), *self.network.buffers(), self._loss_sum]
        return [tensors, self._optimizer.state(), self._logged, self._loose_attributes()]

    def objective(self) -> Tensor:
        """Draw one step's data, and return its loss."""
        method, generator = self.method, self._generator
        sample = method.sample(self.problem, generator)
        self._samples_per_step = len(sample.inputs)
        criterion = self.problem.criterion
        step = Step(self.network, sample, criterion, self._encode, generator, self.completed)
        with torch.no_grad():
            method.before_loss(step)
        loss = method.loss(step)
        for name, value in step.logged:
            if name not in self._logged:
                self._logged[name] = self._loss_sum.new_zeros(2)
            self._logged[name][0].add_(value)
            self._logged[name][1].add_(1)
        if self._graph and step.used_number:
            self._graph.give_up("it depends on the step's number")
        if not (isinstance(loss, Tensor) and loss.numel() == 1):
            found = (
                f"the shape {list(loss.shape)}" if isinstance(loss, Tensor) else type(loss).__name__
            )
            raise OwnCodeError(
                f"{method.title}: loss should return a tensor of one number, but returns {found}"
            )
        if not loss.requires_grad:
            raise OwnCodeError(f"{method.title}: its loss has no gradient, so nothing would train")
        return loss.squeeze() if loss.ndim else loss

    def _encode(self, inputs: Tensor) -> Tensor:
        bf16 = self.method.precision == "bf16"
        with torch.autocast(inputs.device.type, torch.bfloat16) if bf16 else winograd.allowed():
            features: Tensor = self._encoder(inputs)
        return features.to(self._loss_sum.dtype)

    def _update(self) -> None:
        method = self.method
        for weight in self._weights:
            if weight.grad is not None and weight.grad.is_sparse:  # An embedding's may be.
                weight.grad = weight.grad.to_dense()
        if method.clip_value:
            torch.nn.utils.clip_grad_value_(self._weights, method.clip_value)
        if method.clip_norm:
            torch.nn.utils.clip_grad_norm_(self._weights, method.clip_norm)
        if method.rebuild_optimizer:
            self._optimizer.forget()
        # A GPU rounds the rate in the same way with a graph and without.
        as_tensor = self._graph or self._rate.is_cuda
        rate = self._rate if as_tensor else learning_rate(method, self.completed)
        # Autocast leaves Adam alone, and speeds up Muon's products of matrices.
        bf16 = method.precision == "bf16"
        with torch.autocast(self.problem.device.type, torch.bfloat16) if bf16 else nullcontext():
            self._optimizer.step(rate)

    def _window_loss(self) -> float:
        steps = self.history["step"]
        return self._loss_sum.item() / (self.completed - (steps[-1] if steps else 0))

    def _record_loss(self) -> None:
        loss = self._window_loss()
        if not math.isfinite(loss):
            advice = self.method.advice_on_divergence(at_once=not self.history["loss"])
            raise DivergedError(f"diverged: the loss is {loss} by step {self.completed}. {advice}")
        self.history["step"].append(self.completed)
        self.history["loss"].append(loss)
        self._loss_sum.zero_()
        for name, sums in self._logged.items():
            total, count = sums.tolist()
            if count:
                curves = self.history.setdefault("logged", {})
                curve = curves.setdefault(name, {"step": [], "value": []})
                curve["step"].append(self.completed)
                curve["value"].append(total / count)
                sums.zero_()

    def _validate(self) -> None:
        settings, sign = self.method.validation, self.problem.criterion.sign
        score = self._validation_score()
        earlier = self.history["validation_score"]
        if settings.keep_best and all(sign * score > sign * other for other in earlier):
            self._best = copy.deepcopy(dict(self.network.state_dict()))
            self._unsaved_at_best = self._unsaved_now()
        self.history["validation_step"].append(self.completed)
        earlier.append(score)
        if settings.keep_best and self.finished:
            load_tensors(self.network, self._best)

    def _validation_score(self) -> float:
        def tune() -> float:
            with validation(self.network, self.problem, self.method.validation, self.seed) as probe:
                return probe.tune()

        try:
            return tune()
        except (MemoryError, RuntimeError) as error:
            if not (devices.out_of_memory(error) and self._graph and self._graph.replays):
                raise
            self._graph.give_up("its validation needs the graph's memory")
        return tune()

    def _loose_attributes(self) -> dict[str, dict[str, Any]]:
        """Return the attributes that `state_dict` leaves out, such as a user's layer's counter."""
        modules = self.network.named_modules(prefix="network")
        found = {n: loose_attributes(m) for n, m in modules if type(m).__module__[:6] != "torch."}
        return found | {"method": self.method.__pydantic_private__ or {}}

    def unsaved_state(self) -> dict[str, Any]:
        """Return what training has changed in the network outside its `state_dict`."""
        return self._unsaved_now() if self._unsaved_at_best is None else self._unsaved_at_best

    def _unsaved_now(self) -> dict[str, Any]:
        return self._unsaved.snapshot() if self._unsaved else {}

    def state_dict(self) -> dict[str, Any]:
        return {
            "completed": self.completed,
            "samples_seen": self.samples_seen,
            "history": self.history,
            "network": dict(self.network.state_dict()),
            "optimizer": self._optimizer.tensors(),
            "loss_sum": self._loss_sum,
            "logged": self._logged,
            "best": self._best,
            "held": self._held and self._held.snapshot(),
            "unsaved_at_best": self._unsaved_at_best,
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.completed, self.samples_seen = state["completed"], state["samples_seen"]
        self.history, self._best = state["history"], state["best"]
        self._unsaved_at_best = state["unsaved_at_best"]
        if self._held and state["held"]:
            self._held.restore(state["held"])  # This gives the buffers their shapes.
            self.network.load_state_dict(state["network"])
        else:
            load_tensors(self.network, state["network"])
        self._optimizer.load(state["optimizer"])
        self._loss_sum.copy_(state["loss_sum"])
        self._logged = on_device(state["logged"], self.problem.device)
        self._graph = self._new_graph()  # Loading has moved the buffers.
        # A checkpoint without held state may list single attributes instead.
        owners = dict(self.network.named_modules(prefix="network")) | {"method": self.method}
        for name, attributes in state.get("attributes", {}).items():
            for key, value in attributes.items():
                setattr(owners[name], key, on_device(value, self.problem.device))
