"""Draw a stream from a pool of tasks that each hold a fixed list of samples."""

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from oml_runner.kinds.evaluation import Evaluation
from oml_runner.learning.problems.interface import Stream


def class_stream(
    pool: NDArray[np.int64], length: int, protocol: Evaluation, rng: np.random.Generator
) -> Stream:
    """Each class's first samples are learned, in a random order, and the next ones test it.

    A key is a pair of a class from `pool` and a position. A target is a place in the stream.
    """
    chosen = rng.choice(len(pool), length, replace=protocol.replacement)
    classes = pool[np.sort(chosen) if protocol.class_order == "index" else chosen]
    positions = np.tile(np.arange(protocol.train_samples + protocol.test_samples), (length, 1))
    train, test = np.split(positions, [protocol.train_samples], axis=1)

    def keyed(positions: NDArray[np.int64]) -> tuple[Tensor, Tensor]:
        keys = np.stack(np.broadcast_arrays(classes[:, None], positions), -1)
        return torch.tensor(keys), torch.arange(length)[:, None].expand(positions.shape)

    return Stream(*keyed(rng.permuted(train, axis=1)), *keyed(test))
