"""DER++ (Buzzega et al. 2020) replays both the labels and the logits of earlier samples."""

import torch
import torch.nn.functional as F
from torch import nn

from oml_runner import Buffer


class DarkReplay(nn.Module):
    def __init__(self, network, lr=0.03, alpha=0.2, beta=1.0, capacity=200, replayed=128):
        super().__init__()
        self.network, self.alpha, self.beta, self.replayed = network, alpha, beta, replayed
        self.buffer, self.optimizer = Buffer(capacity), torch.optim.SGD(network.parameters(), lr)

    def learn(self, inputs, targets):
        logits = self.network(inputs)
        loss = F.cross_entropy(logits, targets)
        if self.buffer:
            old_inputs, _, old_logits = self.buffer.sample(self.replayed)
            loss = loss + self.alpha * F.mse_loss(self.network(old_inputs), old_logits)
            old_inputs, old_targets, _ = self.buffer.sample(self.replayed)
            loss = loss + self.beta * F.cross_entropy(self.network(old_inputs), old_targets)
        self.optimizer.zero_grad()
        loss.backward()
        self.optimizer.step()
        self.buffer.add(inputs, targets, logits)

    def predict(self, inputs):
        return self.network(inputs)
