"""The `[online.LABEL]` tables: how a stream is learned. A new file here adds a built-in learner."""

from typing import Annotated

from oml_runner.kinds.family import Family
from oml_runner.kinds.learners.base import Learner
from oml_runner.kinds.learners.plain import PlainLearner

LEARNERS = Family(Learner, "an nn.Module class, or a subclass of oml_runner.Learner", PlainLearner)
AnyLearner = Annotated[Learner, LEARNERS]
