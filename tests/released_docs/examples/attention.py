"""A learner whose memory grows: it keeps every sample, and lets a query attend to them."""

import torch
import torch.nn.functional as F
from torch import nn


class Attention(nn.Module):
    def __init__(self, features: int, outputs: int, width: int = 64, sharpness: float = 10.0):
        super().__init__()
        self.outputs, self.sharpness = outputs, sharpness
        self.project = nn.Linear(features, width)
        self.register_buffer("keys", torch.empty(0, width))
        self.register_buffer("labels", torch.empty(0, dtype=torch.int64))

    def learn(self, inputs, targets):
        self.keys = torch.cat([self.keys, F.normalize(self.project(inputs))])
        self.labels = torch.cat([self.labels, targets])

    def predict(self, inputs):
        similarity = F.normalize(self.project(inputs)) @ self.keys.T
        attention = (self.sharpness * similarity).softmax(1)
        votes = attention.new_zeros(len(inputs), self.outputs).index_add(1, self.labels, attention)
        return (votes + 1e-9).log()
