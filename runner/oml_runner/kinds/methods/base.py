"""What every pretraining method has, trained or not."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Iterable
from typing import TYPE_CHECKING, Annotated, ClassVar, Literal, Self

from oml_runner.kinds.kind import Kind
from oml_runner.kinds.mistakes import Mistake
from oml_runner.kinds.section import Unhashed

if TYPE_CHECKING:
    from oml_runner.kinds.datasets.base import Dataset, TrainingPool
    from oml_runner.kinds.evaluation import StreamDemand
    from oml_runner.kinds.model import Model
    from oml_runner.learning.encoders.network import Network
    from oml_runner.learning.problems.interface import Problem
    from oml_runner.learning.training.loop import Training


class Method(Kind):
    protocol_defaults: ClassVar[dict[str, object]] = {}
    """The defaults of `[evaluation]` that differ after this method."""
    output_per_function: ClassVar[bool] = False
    """Whether, in regression, each training function has an output of its own."""

    start_from: Annotated[str, Unhashed] = ""
    """Another arm's label, or a file of weights. The encoder starts as that one."""

    @abstractmethod
    def build(self, network: Network, problem: Problem, seed: int) -> Training | None:
        """The work that trains `network` in place, if there is any."""

    def suited_to(self, dataset: Dataset, model: Model) -> Self:
        """Return it with the defaults that depend on its other keys and on the kind of data."""
        return self

    def fitted_to(self, pool: TrainingPool) -> Self:
        """Return it with any default that asks for more than the training split has cut down."""
        return self

    def head_outputs(self, outputs: int) -> int:
        """The head's outputs in pretraining, where the data alone would need `outputs`."""
        return outputs

    def prepare(self, network: Network) -> None:
        """Change a new network: freeze weights, or add modules that train with it."""

    @property
    def has_own_prepare(self) -> bool:
        return not type(self).prepare.__module__.startswith("oml_runner.")

    @property
    def trains_one_head(self) -> bool:
        """Whether its head may be a start for any function, which regression then keeps."""
        return self.has_own_prepare

    @property
    def distinct_tasks(self) -> int:
        """How many different classes or functions one step needs."""
        return 0

    @property
    def needs_data(self) -> bool:
        return True

    def stream_demands(self) -> Iterable[StreamDemand]:
        return ()

    def check_pool(self, pool: TrainingPool, samples_noun: str) -> Iterable[Mistake]:
        """What it asks for that the training split doesn't have."""
        return ()


class Scratch(Method):
    """No pretraining. Unless the protocol says otherwise, every layer learns online."""

    protocol_defaults: ClassVar = {"frozen_layers": 0, "reset": "head"}

    kind: Literal["scratch"]

    def build(self, network: Network, problem: Problem, seed: int) -> None:
        return None

    @property
    def needs_data(self) -> bool:
        return False
