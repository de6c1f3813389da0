import numpy as np
import torch
from torch import nn

from oml_runner import Oml


def blobs():
    random = np.random.default_rng(0)

    def split(labels):
        inputs = random.normal(size=(len(labels), 1, 6)) + random.normal(size=(len(labels), 10, 6))
        return inputs.reshape(-1, 6), np.repeat(labels, 10)

    return {
        "train": split(range(6)),
        "validation": split(range(6, 10)),
        "test": split(range(10, 14)),
    }


class Ramp(nn.Module):
    """It counts its training steps in an attribute, which only a checkpoint can bring back."""

    def __init__(self, width: int):
        super().__init__()
        self.map = nn.LazyLinear(width)
        self.calls = 0

    def forward(self, inputs):
        if not self.training:
            return self.map(inputs).tanh()
        self.calls += 1
        return self.map(inputs).tanh() * self.calls / 4


class Sparse(Oml):
    penalty: float = 0.1

    def loss(self, step):
        return super().loss(step) + self.penalty * step.features.abs().mean()


class Perceptron(nn.Module):
    def __init__(self, features, outputs, margin=0.0):
        super().__init__()
        self.margin = margin
        self.register_buffer("weight", 0.01 * torch.randn(outputs, features))

    def learn(self, inputs, targets):
        for x, y in zip(inputs, targets, strict=True):
            scores = self.weight @ x
            scores[y] -= self.margin
            if (guess := scores.argmax()) != y:
                self.weight[y] += x
                self.weight[guess] -= x

    def predict(self, inputs):
        return inputs @ self.weight.T
