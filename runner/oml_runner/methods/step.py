"""What a method's loss is given."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property

from oml_runner import nn
from oml_runner.core.lazy import Tensor, torch
from oml_runner.datasets.problem import Batch, Encode


@dataclass
class Step:
    """One step of pretraining."""

    network: nn.Network
    sample: Batch
    """What the method's `sample` drew."""
    criterion: nn.Criterion
    """`criterion.mean(outputs, targets)` is the cross-entropy, or else the squared error."""
    encode: Encode
    """The encoder, in the method's precision."""
    generator: torch.Generator
    """A generator on the device, seeded for this step."""
    _number: int = 0
    used_number: bool = False
    """A loss that depends on the step's number can't be replayed as a graph."""
    logged: list[tuple[str, Tensor | float]] = field(default_factory=list)

    def log(self, name: str, value: Tensor | float) -> None:
        """Add a number to the curve of this name. It is averaged over steps as the loss is."""
        if not (isinstance(name, str) and name.strip()):
            raise TypeError(f"step.log takes a name and then a number, but the name is {name!r}")
        if not isinstance(value, torch.Tensor):
            self.logged.append((name, float(value)))
        elif value.numel() == 1:
            self.logged.append((name, value.detach().squeeze()))
        else:
            found = f"{name!r} has the shape {list(value.shape)}"
            raise ValueError(f"step.log takes one number, but {found}. Take its mean")

    @property
    def number(self) -> int:
        """The step's number, counted from 0."""
        self.used_number = True
        return self._number

    @cached_property
    def features(self) -> Tensor:
        """The encoder's outputs [sample, feature] on the inputs, which are computed only once."""
        return self.encode(self.sample.inputs)

    def copies(
        self, candidates: Sequence[Mapping[str, float]], batch_size: int = 1, episodes: int = 1
    ) -> nn.Copies:
        """Return a learner's copies within the loss, one for each episode, with head and prior."""
        network = self.network
        first = (network.seed, "training", self._number)
        return nn.Copies(
            candidates=candidates,
            streams=[first, *((*first, episode) for episode in range(1, episodes))],
            features=network.widths[0],
            outputs=network.widths[-1],
            batch_size=batch_size,
            criterion=self.criterion,
            device=self.features.device,
            dtype=self.features.dtype,
            layers=nn.online_layers_of(network.head, self.criterion),
            starting_weights=lambda: nn.shared_by(episodes, network.head.parameters()),
            prior=network.prior,
            trained_from=network.prior_seed_key,
            in_pretraining=True,
        )
