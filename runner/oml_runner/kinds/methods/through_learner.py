"""Meta-training through any learner that has a gradient."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING, Annotated, Literal

from oml_runner.kinds.learners import AnyLearner
from oml_runner.kinds.methods.episodic import TrajectoryMethod
from oml_runner.kinds.mistakes import Mistake
from oml_runner.kinds.own.signature import CANDIDATES
from oml_runner.kinds.section import ClassesOnly

if TYPE_CHECKING:
    from torch import Tensor

    from oml_runner.kinds.configs import RunConfig
    from oml_runner.learning.encoders.network import Network
    from oml_runner.learning.training.step import Step


class ThroughLearner(TrajectoryMethod):
    """The query loss after `learner` has learned the support set. With `prototypes`, ProtoNet."""

    kind: Literal["through_learner"]
    learner: AnyLearner
    """A table like an online arm's. Its parameters are trained with the encoder's, and an online
    arm of the same kind starts from them."""
    learn_scale: Annotated[bool, ClassesOnly] = False
    """Train the factor on the logits too, starting from `logit_scale`."""

    @property
    def trains_one_head(self) -> bool:
        return self.learner.adapts_encoder

    def prepare(self, network: Network) -> None:
        import torch

        network.add_prior(self.learner)
        if self.learn_scale:
            network.log_scale = torch.nn.Parameter(torch.zeros(()))

    def loss(self, step: Step) -> Tensor:
        support, query = self.episode(step)
        layout = (1, self.tasks, -1, self.inner_batch_size)
        inputs, targets, _ = support.map(lambda rows: rows.reshape(*layout, *rows.shape[1:]))
        copies = step.copies(self.learner.candidates(), self.inner_batch_size)
        outputs = self.learner.predict_after(copies, inputs, targets, query.inputs[None])
        if self.learn_scale:
            outputs = outputs * step.network.get_parameter("log_scale").exp()
        return step.criterion.mean(outputs * self.logit_scale, query.targets[None])

    def check(self, run: RunConfig) -> Iterator[Mistake]:
        yield from super().check(run)
        learner = self.learner
        if not learner.differentiable:
            yield Mistake.at("pretrain.learner.kind", f"no gradient passes through {learner.title}")
            return
        for name, values in learner.searched().items():
            if len(values) > 1:
                message = "pretraining needs a list of one value. Try several as a grid of lists"
                yield Mistake(("pretrain", "learner", name + CANDIDATES), message)
        episode = {
            "learned": [self.tasks],
            "batch_size": self.inner_batch_size,
            "outputs": "classes",
        }
        inner = run.model_copy(
            update={"online": learner, "evaluation": run.evaluation.model_copy(update=episode)}
        )
        if mistakes := list(learner.check(inner)):
            yield from (Mistake(("pretrain", "learner", *m.key[1:]), m.message) for m in mistakes)
        elif run.online.code_identity == learner.code_identity:
            yield from run.online.check_prior(run, learner, inner.stream_outputs)
