"""A study in which every kind is a user's own, and each draws random numbers."""

import textwrap
from dataclasses import dataclass

import pytest

from oml_runner.core.errors import InputError
from oml_runner.run.worker.worker import Worker
from oml_runner.study.planning.work import WorkerOptions
from oml_runner.study.storage.results import read_result
from running.project import Project, StopWhen

FILES = {
    "data.py": """
        import numpy as np

        def blobs(noise=0.3):
            def split(labels):
                centres = np.random.randn(len(labels), 1, 6)
                inputs = centres + noise * np.random.randn(len(labels), 10, 6)
                return inputs.reshape(-1, 6), np.repeat(labels, 10)

            return {
                "train": split(np.arange(-5, 5) * 7),
                "validation": split(np.arange(100, 104)),
                "test": split(np.arange(200, 206)),
            }
        """,
    "layers.py": """
        from torch import nn

        from parts.noise import dropout

        class Tiny(nn.Module):
            def __init__(self, width: int, rate=0.2):
                super().__init__()
                self.body = nn.Sequential(nn.LazyLinear(width), nn.Tanh(), dropout(rate))

            def forward(self, inputs):
                return self.body(inputs)
        """,
    "parts/noise.py": """
        def dropout(rate):
            from torch import nn

            return nn.Dropout(rate)
        """,
    "method.py": """
        import random

        import torch

        from oml_runner import Oml

        class Noisy(Oml):
            penalty: float = 0.1

            def loss(self, step):
                noise = random.random() * torch.rand_like(step.features)
                return super().loss(step) + self.penalty * (noise * step.features).abs().mean()
        """,
    "learner.py": """
        import torch
        from torch import nn

        class Perceptron(nn.Module):
            def __init__(self, features, outputs, margin=0.0):
                super().__init__()
                self.margin = margin
                self.register_buffer("weight", 0.01 * torch.randn(outputs, features))

            def learn(self, inputs, targets):
                for x, y in zip(nn.functional.dropout(inputs, 0.1), targets):
                    scores = self.weight @ x
                    scores[y] -= self.margin
                    if (guess := scores.argmax()) != y:
                        self.weight[y] += x
                        self.weight[guess] -= x

            def predict(self, inputs):
                return inputs @ self.weight.T
        """,
}

SPEC = """
dataset.kind = "data.py:blobs"
model.encoder = [{ kind = "layers.py:Tiny", width = 8 }]
pretrain.mine = { kind = "method.py:Noisy", steps = 4, lr = 0.01 }
online.mine = { kind = "learner.py:Perceptron", margin_candidates = [0.0, 1.0] }

[evaluation]
learned = [2, 4]
streams = 2
tuning_streams = 1
streams_per_count = false
train_samples = 4
test_samples = 6
representation_samples = 10
"""


@dataclass
class OwnStudy(Project):
    text: str = SPEC

    def with_files(self, files=FILES):
        for name, text in files.items():
            self.write(name, text)
        return self

    def write(self, name, text):
        (self.folder / name).parent.mkdir(parents=True, exist_ok=True)
        (self.folder / name).write_text(textwrap.dedent(text).lstrip("\n"), encoding="utf-8")

    def edit(self, name, old, new):
        text = (self.folder / name).read_text(encoding="utf-8")
        assert old in text
        self.write(name, text.replace(old, new))

    def refusal(self, *overrides):
        """The one line that the study is refused with, before anything is written."""
        with pytest.raises(InputError) as caught:
            self.plan(*overrides, prepare=True)
        assert not self.store.root.exists()
        (line,) = str(caught.value).splitlines()
        return line

    def work_on(self, plan, stop_when=lambda: False):
        """Do the first unit of a plan that was made earlier, and return the exit status."""
        options = WorkerOptions(results=self.store.root, device="cpu")
        return Worker(plan.units[0], options, StopWhen(stop_when)).run()

    def scores(self, *overrides):
        """Run it, and return the first evaluation's arrays."""
        ids = self.ids(*overrides)
        assert not any(self.work(*overrides)), [self.log(run_id) for run_id in ids]
        return read_result(self.store.result(ids[1])).arrays


HEADER = "import torch\nimport torch.nn.functional as F\nfrom torch import nn\nimport oml_runner\n"


def with_learner(folder, text):
    spec = SPEC.replace('"learner.py:Perceptron", margin_candidates = [0.0, 1.0]', '"mine.py:Mine"')
    return OwnStudy(folder, spec).with_files(FILES | {"mine.py": HEADER + text})


FROM_SCRATCH = """
dataset.kind = "data.py:blobs"
model.encoder = [{ kind = "linear", width = 8, norm = "batch" }, { kind = "linear", width = 5 }]
online.mine.kind = "mine.py:Mine"

[evaluation]
learned = [2, 4]
classes_per_task = 2
batch_size = 3
streams = 1
streams_per_count = false
train_samples = 4
test_samples = 6
representation_samples = 10
"""
# Own code tells a test what it sees through the list `sys.seen`, which no checkpoint holds.
TRAINER = """
import copy, sys

class Trainer(nn.Module):
    def __init__(self, network, lr=0.1):
        super().__init__()
        self.network, self.optimizer = network, torch.optim.Adam(network.parameters(), lr)
    def loss(self, inputs, targets):
        return F.cross_entropy(self.network(inputs), targets)
    def learn(self, inputs, targets):
        self.optimizer.zero_grad()
        self.loss(inputs, targets).backward()
        self.optimizer.step()
    def predict(self, inputs):
        return self.network(inputs)
"""


def from_scratch(folder, text):
    files = {"data.py": FILES["data.py"], "mine.py": HEADER + TRAINER + text}
    return OwnStudy(folder, FROM_SCRATCH).with_files(files)
