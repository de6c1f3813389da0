"""What a learner is told about the copies of itself that run side by side."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field

import torch
from torch import Tensor, nn

from oml_runner.core.seeds import SeedKey, torch_generator
from oml_runner.nn.criteria import Criterion
from oml_runner.nn.online_layers import OnlineLayers


@dataclass(frozen=True)
class Copies:
    """One copy for each candidate and stream, candidate after candidate.

    Pretraining has one candidate, and a stream for each of the step's episodes.
    """

    candidates: Sequence[Mapping[str, float]]
    streams: Sequence[SeedKey]
    """Each stream's name, from which all its random numbers come."""
    features: int
    outputs: int
    batch_size: int
    """Samples in each step."""
    criterion: Criterion
    device: torch.device
    dtype: torch.dtype
    layers: OnlineLayers
    """The layers that a gradient learner trains."""
    starting_weights: Callable[[], list[Tensor]]
    """It draws those layers' weights for every copy."""
    example: Tensor | None = None
    """One input of those layers, for its shape and type. Only an evaluation has it."""
    network: Callable[[], nn.Module] | None = None
    """It gives a trainable module of those layers, with the first stream's starting weights."""
    training_mode: bool = False
    """Whether those layers are in training mode while they learn."""
    prior: nn.Module | None = None
    """What the learner's `build_prior` returned."""
    trained_from: SeedKey | None = None
    """If pretraining has trained the prior, or is doing so, the key that seeded it."""
    in_pretraining: bool = False
    _settings: dict[str, Tensor] = field(default_factory=dict, init=False, repr=False)

    @property
    def count(self) -> int:
        return len(self.candidates) * len(self.streams)

    def setting(self, name: str) -> Tensor:
        """Return each copy's value of a searched setting."""
        values = [candidate[name] for candidate in self.candidates for _ in self.streams]
        if len(self.candidates) == 1:
            return torch.full((self.count,), values[0], dtype=self.dtype, device=self.device)
        if name not in self._settings:  # A list comes from the host, which a graph can't repeat.
            self._settings[name] = torch.tensor(values, dtype=self.dtype, device=self.device)
        return self._settings[name].clone()

    def of_prior(self, name: str) -> Tensor:
        """Return one of the prior's parameters or buffers."""
        tensor: Tensor = getattr(self.prior, name)
        return tensor

    def zeros(self, *shape: int) -> Tensor:
        """Return zeros of the shape [copy, *shape]."""
        return torch.zeros(self.count, *shape, dtype=self.dtype, device=self.device)

    def generators(self, *occasion: str | int) -> list[torch.Generator]:
        """Return a new generator on the CPU for each copy, seeded by its stream and `occasion`."""
        names = [*self.streams] * len(self.candidates)
        return [torch_generator(*name, "learner", *occasion) for name in names]


def shared_by(copies: int, weights: Iterable[Tensor]) -> list[Tensor]:
    """Return views of the weights that lead with a dimension of so many equal copies."""
    return [w[None] if copies == 1 else w.expand(copies, *w.shape) for w in weights]


def in_turn(inputs: Tensor, targets: Tensor, merged: int = 1) -> Iterator[tuple[Tensor, Tensor]]:
    """Go along the dimension after the copies, or along that many `merged` into one."""
    if merged > 1:
        inputs, targets = inputs.flatten(1, merged), targets.flatten(1, merged)
    return zip(inputs.unbind(1), targets.unbind(1), strict=True)
