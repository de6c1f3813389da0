"""What a whole training or evaluation would cost, from measuring a few of its steps."""

import functools
from collections import Counter, defaultdict
from collections.abc import Callable

import numpy as np

from oml_runner.datasets.problem import Split
from oml_runner.engine.batching import StreamBatch
from oml_runner.engine.evaluation import OnlineEvaluation
from oml_runner.engine.representation import Representation
from oml_runner.engine.rollout import Rollout
from oml_runner.engine.schedule import Lesson
from oml_runner.engine.training import Training
from oml_runner.engine.validation import validation
from oml_runner.scenarios.protocol import Evaluation

Measure = Callable[[Callable[[], object]], float]
"""Calls a function, and returns what that cost, such as its seconds."""

_SCORED_TASKS = 10


def training_cost(training: Training, measure: Measure, steps: int = 1, least: float = 0) -> float:
    """Forecast a training from `steps` steps, and more until they have cost `least`."""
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
    """Forecast the features that evaluations share.

    Afterwards streams use only a few classes, so `evaluation_cost` has little left to encode.
    """
    problem = representation.problem
    if not representation.features_key(protocol)[0]:
        return 0.0
    streams = Counter[Split](["test"] * protocol.streams)
    streams[protocol.sampling(tuning=True).split] += protocol.tuning_streams
    classes = problem.streamed_classes(protocol.classes_at(protocol.learned[-1]), +streams)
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
    evaluation: OnlineEvaluation, measure: Measure, lessons: int = 1, *, warm_up: bool = False
) -> float:
    """Forecast an evaluation, without its encoding, from a few lessons of each kind of rollout."""
    protocol = evaluation.protocol
    alike: dict[object, list[StreamBatch]] = defaultdict(list)
    for batch in evaluation.likely_batches():
        outputs = protocol.stream_outputs(batch.length, evaluation.problem.target_size)
        alike[batch.tuning, outputs, len(batch.streams), len(batch.candidates)].append(batch)
    total = 0.0
    for batches in alike.values():
        longest = max(batches, key=lambda batch: batch.counts[-1])
        rollout = evaluation.start(longest)  # The first start also encodes.
        total += len(batches) * measure(functools.partial(evaluation.start, longest))
        if warm_up and rollout.settled:
            rollout.learn(rollout.lessons[0])
        setting_up, learning = _learning_cost(rollout, measure, lessons)
        total += len(batches) * setting_up
        total += learning * sum(batch.counts[-1] for batch in batches) / longest.counts[-1]
        # A learner may solve for its answer once, which only the first scoring pays for.
        few = 1 if protocol.scenario.counts_tasks else _SCORED_TASKS * protocol.classes_per_task
        few = min(few, longest.counts[-1])
        first, second = (measure(functools.partial(rollout.score, few)) for _ in range(2))
        counts = [count for batch in batches for count in batch.counts]
        per_task = 1 if protocol.scenario.counts_tasks else protocol.classes_per_task
        pauses = [pause.tasks * per_task for own in rollout.pauses.values() for pause in own]
        counts += pauses * sum(batch.counts[-1] == longest.counts[-1] for batch in batches)
        total += len(counts) * max(first - second, 0) + min(first, second) * sum(counts) / few
    return total


def _learning_cost(rollout: Rollout, measure: Measure, samples: int) -> tuple[float, float]:
    """Return the extra cost of making a graph, and the cost of all the steps."""
    lessons = rollout.lessons
    warming = []
    while not rollout.settled:
        warming.append(measure(functools.partial(rollout.learn, lessons[0])))
    # From all along the stream, because a step may get dearer as classes arrive.
    places = sorted({(2 * n + 1) * len(lessons) // (2 * samples) for n in range(samples)})
    chosen = [lessons[place] for place in places]
    cost = sum(measure(functools.partial(rollout.learn, lesson)) for lesson in chosen)
    per_sample = cost / sum(map(_samples_in, chosen))
    setting_up = sum(warming) - len(warming) * per_sample * _samples_in(lessons[0])
    return setting_up, per_sample * sum(map(_samples_in, lessons))


def _samples_in(lesson: Lesson) -> int:
    return len(lesson.epochs) * len(lesson.samples)
