"""Score a network in training by what it is for: learning validation tasks online."""

from collections.abc import Iterator
from contextlib import contextmanager

from oml_runner.datasets.problem import Problem
from oml_runner.engine.evaluation import OnlineEvaluation
from oml_runner.engine.representation import Representation
from oml_runner.learners.gradient import Adam, Sgd
from oml_runner.methods.trained import Validation
from oml_runner.nn.network import Network
from oml_runner.scenarios.protocol import Evaluation


@contextmanager
def validation(
    network: Network, problem: Problem, settings: Validation, seed: int
) -> Iterator[OnlineEvaluation]:
    """Yield an evaluation whose `tune` scores the best rate, on the same streams every time."""
    protocol = Evaluation(
        learned=[settings.learned],
        tuning_streams=settings.streams,
        train_samples=settings.train_samples,
        test_samples=settings.test_samples,
        batch_size=settings.batch_size,
        reset="last_layer" if problem.has_classes else "none",
        draw_samples=settings.draw_samples,
        widen=Sgd(kind="sgd").default_widening() if settings.widen else {},
    )
    rates = settings.lr_candidates
    learner = (
        Sgd(kind="sgd", lr_candidates=rates)
        if settings.optimizer == "sgd"
        else Adam(kind="adam", lr_candidates=rates)
    )
    modes = [(module, module.training) for module in network.modules()]
    learning = [weight for weight in network.parameters() if weight.requires_grad]
    try:
        yield OnlineEvaluation(Representation(network, problem), learner, protocol, seed)
    finally:  # A representation freezes its network.
        for module, training in modes:
            module.training = training
        for weight in learning:
            weight.requires_grad_()
