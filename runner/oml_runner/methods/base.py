"""What every pretraining method has, trained or not."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Annotated, ClassVar, Literal, Self

from oml_runner import nn
from oml_runner.core.kind import Facts, Kind
from oml_runner.core.mistakes import Mistake
from oml_runner.core.settings import Unhashed
from oml_runner.datasets.base import Dataset, TrainingPool
from oml_runner.layers.model import Model
from oml_runner.learners.base import Learner
from oml_runner.scenarios.protocol import StreamDemand


class Method(Kind):
    protocol_defaults: ClassVar[dict[str, object]] = {}
    """The defaults of `[evaluation]` that differ after this method."""
    output_per_function: ClassVar[bool] = False
    """Whether, in regression, each training function has an output of its own."""

    kind: str
    start_from: Annotated[str, Unhashed] = ""
    """Another arm's label, or a file of weights. The encoder starts as that one."""

    def check(self, run: Facts) -> Iterable[Mistake]:
        """Yield what doesn't fit together, within this table or between it and the run."""
        return ()

    def suited_to(self, dataset: Dataset, model: Model) -> Self:
        """Return it with the defaults that depend on its other keys and on the kind of data."""
        return self

    def fitted_to(self, pool: TrainingPool) -> Self:
        """Return it with any default that asks for more than the training split has cut down."""
        return self

    def head_outputs(self, outputs: int) -> int:
        """The head's outputs in pretraining, where the data alone would need `outputs`."""
        return outputs

    def prepare(self, network: nn.Network) -> None:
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

    def check_online(self, online: Learner, run: Facts) -> Iterable[Mistake]:
        """Yield why this learner can't be scored on what the method trains."""
        return online.check_untrained(run)

    def check_pool(self, pool: TrainingPool, samples_noun: str) -> Iterable[Mistake]:
        """What it asks for that the training split doesn't have."""
        return ()


class Scratch(Method):
    """No pretraining. Unless the protocol says otherwise, every layer learns online."""

    protocol_defaults: ClassVar = {"frozen_layers": 0, "reset": "head"}

    kind: Literal["scratch"]

    @property
    def needs_data(self) -> bool:
        return False
