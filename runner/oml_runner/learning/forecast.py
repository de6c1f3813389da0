"""What a whole training or evaluation would cost, from measuring a few of its steps."""

import functools
from collections import defaultdict
from collections.abc import Callable

import numpy as np

from oml_runner.kinds.evaluation import Evaluation
from oml_runner.learning.evaluation.protocol import OnlineEvaluation
from oml_runner.learning.evaluation.representation import Representation
from oml_runner.learning.evaluation.rollout import Rollout, StreamBatch
from oml_runner.learning.training.loop import Training
from oml_runner.learning.training.validation import validation

Measure = Callable[[Callable[[], object]], float]
"""Calls a function, and returns what that cost, such as its seconds."""

_SCORED_TASKS = 10


def training_cost(training: Training, measure: Measure, steps: int = 1, least: float = 0) -> float:
    """Measures `steps` steps, and more until they have cost `least`."""
    method, training.method = training.method, training.method.without_validation()
    start = [measure(training.step)]
    while not (training.settled or training.finished):
        start.append(measure(training.step))
    later: list[float] = []
    while (len(later) < steps or sum(later) < least) and not training.finished:
        later.append(measure(training.step))
    total = sum(start) + (method.steps - len(start)) * float(np.median(later or start))
    if every := method.validation.every:
        probe = validation(training.network, training.problem, method.validation, training.seed)
        with probe as evaluation:
            total += -(-method.steps // every) * measure(evaluation.tune)
    return total


def encoding_cost(representation: Representation, protocol: Evaluation, measure: Measure) -> float:
    """Of the features that a task's evaluations share. Afterwards the problem's streams use only
    a few classes, so that `evaluation_cost` has next to nothing left to encode."""
    problem = representation.problem
    classes = problem.streamed_classes(protocol)
    problem.keep_few_classes()
    features = representation.features(protocol)
    costs = []
    for keys in problem.class_keys():
        before = features.encoded_classes
        cost = measure(functools.partial(features.prepare, keys))
        if encoded := features.encoded_classes - before:  # A GPU encodes many classes at once.
            costs.append(cost / encoded)
    return classes * float(np.median(costs)) if costs else 0.0


def evaluation_cost(
    evaluation: OnlineEvaluation, measure: Measure, pieces: int = 1, *, warm_up: bool = False
) -> float:
    """Measures `pieces` pieces of one rollout of each shape. It leaves the encoding out."""
    protocol = evaluation.protocol
    alike: dict[object, list[StreamBatch]] = defaultdict(list)
    for batch in evaluation.likely_batches():
        outputs = protocol.stream_outputs(batch.length, classes=evaluation.has_classes)
        alike[batch.tuning, outputs, len(batch.streams), len(batch.candidates)].append(batch)
    total = 0.0
    for batches in alike.values():
        longest = max(batches, key=lambda batch: batch.counts[-1])
        rollout = evaluation.start(longest)  # The first start also encodes.
        total += len(batches) * measure(functools.partial(evaluation.start, longest))
        if warm_up and rollout.settled:
            rollout.learn(rollout.learning_pieces[0])
        setting_up, learning = _learning_cost(rollout, measure, pieces)
        total += len(batches) * setting_up
        total += learning * sum(batch.counts[-1] for batch in batches) / longest.counts[-1]
        # A learner may solve for its answer once, which only the first scoring pays for.
        few = min(_SCORED_TASKS * protocol.classes_per_task, longest.counts[-1])
        first, second = (measure(functools.partial(rollout.score, few)) for _ in range(2))
        counts = [count for batch in batches for count in batch.counts]
        total += len(counts) * max(first - second, 0) + min(first, second) * sum(counts) / few
    return total


def _learning_cost(rollout: Rollout, measure: Measure, samples: int) -> tuple[float, float]:
    """What making a graph costs beyond the steps that it takes, and what all the steps cost."""
    pieces = rollout.learning_pieces
    warming = []
    while not rollout.settled:
        warming.append(measure(functools.partial(rollout.learn, pieces[0])))
    # From all along the stream, because a step may get dearer as classes arrive.
    places = sorted({(2 * n + 1) * len(pieces) // (2 * samples) for n in range(samples)})
    chosen = [pieces[place] for place in places]
    cost = sum(measure(functools.partial(rollout.learn, piece)) for piece in chosen)
    per_task = cost / sum(piece.stop - piece.start for piece in chosen)
    setting_up = sum(warming) - len(warming) * per_task * (pieces[0].stop - pieces[0].start)
    return setting_up, per_task * pieces[-1].stop
