"""A data set for regression. Each function is a tilted plane over its own small patch of a map."""

import numpy as np


def patches(samples: int = 60, radius: float = 0.2):
    rng = np.random.default_rng(0)

    def split(labels):
        centres = rng.uniform(-3, 3, (len(labels), 1, 2))
        offsets = rng.uniform(-radius, radius, (len(labels), samples, 2))
        levels, slopes = rng.normal(size=(len(labels), 1)), rng.normal(size=(len(labels), 1, 2))
        heights = levels + (slopes * offsets).sum(2)
        # One row for each sample, as np.load or a table would give them.
        return (centres + offsets).reshape(-1, 2), heights.ravel(), labels.repeat(samples)

    return {
        "train": split(np.arange(1000)),
        "validation": split(np.arange(1000, 1100)),
        "test": split(np.arange(1100, 1200)),
    }
