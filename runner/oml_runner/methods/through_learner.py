"""Meta-training through any learner that has a gradient."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from functools import partial
from typing import Annotated, ClassVar, Literal

from oml_runner import nn
from oml_runner.core.kind import Facts
from oml_runner.core.lazy import Tensor, torch
from oml_runner.core.mistakes import Mistake
from oml_runner.core.own.signature import CANDIDATES
from oml_runner.core.settings import ClassesOnly, Count
from oml_runner.learners import AnyLearner
from oml_runner.learners.base import Guidance, Learner
from oml_runner.methods.episodic import EpisodicMethod
from oml_runner.methods.step import Step


class ThroughLearner(EpisodicMethod):
    """The query loss after `learner` has learned the support set. With `prototypes`, ProtoNet."""

    takes_many_episodes: ClassVar = True

    kind: Literal["through_learner"]
    learner: AnyLearner
    """A table like an online arm's. Its parameters are trained with the encoder's, and an online
    arm of the same kind starts from them."""
    learn_scale: Annotated[bool, ClassesOnly] = False
    """Train the factor on the logits too, starting from `logit_scale`."""
    inner_batch_size: Count = 1
    """Samples in each inner step."""

    @property
    def shots_at_once(self) -> int:
        return self.inner_batch_size

    @property
    def trains_one_head(self) -> bool:
        return self.learner.adapts_encoder

    def prepare(self, network: nn.Network) -> None:
        build = partial(self.learner.prior_to_train, has_classes=network.has_classes)
        network.add_prior(build, self.learner.code_identity)
        if self.learn_scale:
            network.log_scale = torch.nn.Parameter(torch.zeros(()))

    def loss(self, step: Step) -> Tensor:
        support, query = self.all_episodes(step)
        layout = (self.tasks, -1, self.inner_batch_size)
        inputs, targets, _ = support.map(lambda rows: torch.unflatten(rows, 1, layout))
        copies = step.copies(self.learner.candidates(), self.inner_batch_size, len(inputs))
        guidance = Guidance(lambda: step.number, partial(self._query_tasks, copies.device))
        episode = inputs, targets, query.inputs
        outputs, further = self.learner.predict_in_training(copies, *episode, guidance)
        if self.learn_scale:
            outputs = outputs * step.network.get_parameter("log_scale").exp()
        loss = step.criterion.mean(outputs * self.logit_scale, query.targets)
        for name, term in further.items():
            step.log(name, term)
            loss = loss + term
        return loss

    def _query_tasks(self, device: torch.device) -> Tensor:
        tasks = torch.arange(self.tasks, device=device)[:, None]
        parts = [tasks.expand(-1, count).flatten() for count in (self.shots, self.unseen_queries)]
        return self._split_each(torch.cat(parts).repeat(self.episodes_per_step))[1]

    def check(self, run: Facts) -> Iterator[Mistake]:
        yield from super().check(run)
        learner = self.learner
        if not learner.differentiable:
            yield Mistake.at("pretrain.learner.kind", f"no gradient passes through {learner.title}")
            return
        for name, values in learner.searched().items():
            if len(values) > 1:
                message = "pretraining needs a list of one value. Try several as a grid of lists"
                yield Mistake(("pretrain", "learner", name + CANDIDATES), message)
        episode = self._facts_of_episode(run)
        for mistake in list(learner.check(episode) or ()) or learner.check_trained(episode):
            yield Mistake(("pretrain", "learner", *mistake.key[1:]), mistake.message)

    def check_online(self, online: Learner, run: Facts) -> Iterable[Mistake]:
        if online.code_identity != self.learner.code_identity:
            return super().check_online(online, run)
        return online.check_prior(run, self.learner, self._facts_of_episode(run).outputs)

    def _facts_of_episode(self, run: Facts) -> Facts:
        outputs = self.tasks if run.has_classes else run.outputs
        return run._replace(outputs=outputs, batch_size=self.inner_batch_size)
