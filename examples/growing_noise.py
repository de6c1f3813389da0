"""A scenario in which each task has all the classes, under more noise than the one before."""

from functools import partial

import numpy as np
import torch

from oml_runner import Scenario, Task


def add_noise(inputs, std):
    return inputs + std * torch.randn_like(inputs)


class GrowingNoise(Scenario):
    tasks: int = 4
    step: float = 0.3

    def split(self, data, rng):
        shares = np.array_split(rng.permutation(len(data.train_labels)), self.tasks)
        test = np.arange(len(data.test_labels))
        for number, train in enumerate(shares):
            yield Task(train, test, map_inputs=partial(add_noise, std=number * self.step))
