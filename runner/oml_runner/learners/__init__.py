"""The `[online.LABEL]` tables: how a stream is learned. A new file here adds a built-in learner."""

from typing import Annotated

from oml_runner.core.registry import Registry
from oml_runner.learners.base import Learner
from oml_runner.learners.user_module import ModuleLearner

LEARNERS = Registry(
    Learner, "an nn.Module class, or a subclass of oml_runner.Learner", ModuleLearner
)
AnyLearner = Annotated[Learner, LEARNERS]
