"""Time contestants in turn, and count the operations and memory of a call."""

import statistics
import time
import weakref

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves


def seconds(function):
    began = time.perf_counter()
    function()
    if torch.cuda.is_initialized():
        torch.cuda.synchronize()
    return time.perf_counter() - began


def race(contestants, rounds, warmups=1):
    """Each contestant's median seconds. They take turns, so that all meet the same noise."""
    laps = [[seconds(run) for run in contestants] for _ in range(warmups + rounds)]
    return [statistics.median(own) for own in zip(*laps[warmups:], strict=True)]


def require_agreement(what, found, expected, tolerance=1e-3):
    found, expected = (torch.cat([t.flatten() for t in tensors]) for tensors in (found, expected))
    error = ((found - expected).norm() / expected.norm()).item()
    if not error <= tolerance:
        raise SystemExit(f"{what}: the contestants disagree, by a relative error of {error:.2g}")


class _Memory(TorchDispatchMode):
    """Follows the bytes of the tensors that are made and still live."""

    def __init__(self):
        super().__init__()
        self.peak_bytes = 0
        self._live = {}

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        result = function(*args, **(kwargs or {}))
        if function.is_view:
            return result
        given = {id(storage) for storage in _storages((args, kwargs))}
        for storage in _storages(result):
            if id(storage) not in given:
                self._live[id(storage)] = storage.nbytes()
                weakref.finalize(storage, self._live.pop, id(storage), None)
        self.peak_bytes = max(self.peak_bytes, sum(self._live.values()))
        return result


class _Counter(TorchDispatchMode):
    count = 0

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        self.count += not function.is_view
        return function(*args, **(kwargs or {}))


def operations(function):
    """Those other than views, which on a GPU are kernels."""
    with _Counter() as counter:
        function()
    return counter.count


def _storages(tree):
    return [leaf.untyped_storage() for leaf in tree_leaves(tree) if isinstance(leaf, torch.Tensor)]


def peak_bytes(function):
    with _Memory() as memory:
        function()
    return memory.peak_bytes
