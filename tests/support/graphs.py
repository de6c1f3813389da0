"""A stand-in for CUDA graphs on a CPU: a recording of operations, with their tensors and constants.

As with a real graph, a replay runs none of the step's Python and uses the same memory.
"""

from contextlib import nullcontext

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only

from oml_runner.nn.graphs import cuda
from oml_runner.nn.online_layers import DenseLayers


class Recording(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self._calls = []

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        result = function(*args, **(kwargs or {}))
        if not (function.is_view or torch.Tag.inplace_view in function.tags):
            call = tree_map_only(torch.Tensor, torch.Tensor.detach, (args, kwargs or {}, result))
            self._calls.append((function, *call))
        return result

    @torch.no_grad()
    def replay(self):
        for function, args, kwargs, result in self._calls:
            again = function(*args, **kwargs)
            for place, value in zip(tree_leaves(result), tree_leaves(again), strict=True):
                if isinstance(place, torch.Tensor) and place.data_ptr() != value.data_ptr():
                    place.copy_(value)


def record(work, generators):
    with Recording() as recording:
        work()
    return recording.replay


def never_waits(work):
    work()
    return False


def use_recordings(monkeypatch):
    monkeypatch.setattr(cuda, "has_graphs", lambda device: True)
    monkeypatch.setattr(cuda, "capture", record)
    monkeypatch.setattr(cuda, "on_capture_stream", nullcontext)
    monkeypatch.setattr(cuda, "waits_for_device", never_waits)
    # The compiled loops are a CPU's alone, and pass torch by.
    monkeypatch.setattr(DenseLayers, "can_compile", lambda *_: False)
