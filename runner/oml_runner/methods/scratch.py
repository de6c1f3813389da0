"""The arm that isn't pretrained."""

from collections.abc import Iterable
from typing import Annotated, ClassVar, Literal, Self

from oml_runner.core.kind import Facts, Kind
from oml_runner.core.mistakes import Mistake
from oml_runner.core.settings import Unhashed
from oml_runner.datasets.base import Dataset, TrainingPool
from oml_runner.layers.model import Model
from oml_runner.learners.base import Learner
from oml_runner.scenarios.protocol import StreamDemand


class Scratch(Kind):
    """No pretraining. Unless the protocol says otherwise, every layer learns online."""

    protocol_defaults: ClassVar[dict[str, object]] = {"frozen_layers": 0, "reset": "head"}
    # Planning asks these of every arm. `TrainedMethod` says what they mean.
    needs_data: ClassVar = False
    output_per_function: ClassVar = False
    trains_one_head: ClassVar = False
    distinct_tasks: ClassVar = 0

    kind: Literal["scratch"]
    start_from: Annotated[str, Unhashed] = ""
    """Another arm's label, or a file of weights. The encoder starts as that one."""

    def suited_to(self, dataset: Dataset, model: Model) -> Self:
        return self

    def fitted_to(self, pool: TrainingPool) -> Self:
        return self

    def stream_demands(self) -> Iterable[StreamDemand]:
        return ()

    def check(self, run: Facts) -> Iterable[Mistake]:
        return ()

    def check_online(self, online: Learner, run: Facts) -> Iterable[Mistake]:
        return online.check_untrained(run)

    def check_pool(self, pool: TrainingPool, samples_noun: str) -> Iterable[Mistake]:
        return ()
