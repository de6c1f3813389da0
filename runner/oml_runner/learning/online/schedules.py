"""Which of a stream's samples each online step sees.

Shuffling and reservoir replay never look at the data, so they are drawn in advance as indices.
"""

import numpy as np
from numpy.typing import NDArray

from oml_runner.kinds.evaluation import Evaluation
from oml_runner.kinds.learners.base import Learner

Indices = NDArray[np.int64]


def schedule(
    learner: Learner, protocol: Evaluation, learned: int, rng: np.random.Generator
) -> Indices:
    """[task, step, sample]: indices into the first `learned` classes' samples, class by class."""
    order_rng, replay_rng = rng.spawn(2)
    order = np.arange(learned * protocol.train_samples, dtype=np.int64)
    task_samples = protocol.classes_per_task * protocol.train_samples
    if passes := learner.shuffled_passes:
        order = np.concatenate([order_rng.permutation(order) for _ in range(passes)])
    elif protocol.classes_per_task > 1:
        order = order_rng.permuted(order.reshape(-1, task_samples), axis=1)
    steps = learner.with_replay(order.reshape(-1, protocol.batch_size), replay_rng)
    return steps.reshape(-1, task_samples // protocol.batch_size, steps.shape[1])


def reservoir_draws(steps: Indices, capacity: int, draws: int, rng: np.random.Generator) -> Indices:
    """[step, draw]: uniform draws from a reservoir of the samples of all earlier steps.

    The first step has no past, and draws from its own samples.
    """
    reservoir = np.zeros(min(capacity, steps.size), dtype=np.int64)
    drawn = np.empty((len(steps), draws), dtype=np.int64)
    batch = steps.shape[1]
    # One row of uniforms for each step, so that a shorter stream is a prefix of a longer one.
    for step, uniforms in enumerate(rng.random((len(steps), draws + batch))):
        past = reservoir[: step * batch] if step else steps[0]
        drawn[step] = past[(uniforms[:draws] * len(past)).astype(np.int64)]
        for offset, sample in enumerate(steps[step]):
            seen = step * batch + offset
            slot = seen if seen < capacity else int(uniforms[draws + offset] * (seen + 1))
            if slot < capacity:
                reservoir[slot] = sample
    return drawn
