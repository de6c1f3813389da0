"""The settings of the whole process that change arithmetic, and that own code may change."""

import os
import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from typing import Any

import numpy as np
import torch
import torch.utils.deterministic

_Setting = tuple[Callable[[], Any], Callable[[Any], object]]
"""The function that reads a setting, and the one that writes it."""

_cuda, _cudnn = torch.backends.cuda, torch.backends.cudnn
_WITH_PRECISION = (
    *("backends", "backends.cuda.matmul"),
    *(f"backends.cudnn{part}" for part in ("", ".conv", ".rnn")),
    *(f"backends.mkldnn{part}" for part in (".matmul", ".conv", ".rnn")),
)


def _backend(path: str) -> object:
    owner: object = torch
    for name in path.split("."):
        owner = getattr(owner, name, None)
    return owner


def _attribute(owner: object, name: str) -> _Setting:
    return partial(getattr, owner, name), partial(setattr, owner, name)


def _set_default_device(device: str) -> None:
    torch.set_default_device(None if device == "cpu" else device)


def _autocast(device: str) -> _Setting:
    return partial(torch.is_autocast_enabled, device), partial(torch.set_autocast_enabled, device)


def _attention(kernel: str) -> _Setting:
    return getattr(_cuda, f"{kernel}_sdp_enabled"), getattr(_cuda, f"enable_{kernel}_sdp")


def _variable(name: str) -> _Setting:
    """Return a variable of the environment as a setting. An empty text means that it isn't set."""

    def write(value: str) -> None:
        if value:
            os.environ[name] = value
        else:
            del os.environ[name]

    return lambda: os.environ.get(name, ""), write


_SETTINGS: dict[str, _Setting] = {
    "dtype": (torch.get_default_dtype, torch.set_default_dtype),
    "device": (lambda: str(torch.get_default_device()), _set_default_device),
    "gradients": (torch.is_grad_enabled, torch.set_grad_enabled),
    "anomalies": (torch.is_anomaly_enabled, torch.set_anomaly_enabled),
    "threads": (torch.get_num_threads, torch.set_num_threads),
    "matmul": (torch.get_float32_matmul_precision, torch.set_float32_matmul_precision),
    "deterministic": (torch.get_deterministic_debug_mode, torch.set_deterministic_debug_mode),
    "fill new tensors": _attribute(torch.utils.deterministic, "fill_uninitialized_memory"),
    "cublas workspace": _variable("CUBLAS_WORKSPACE_CONFIG"),
    # Torch can't be asked for this one, but Python's own floats show it.
    "flush denormals": (lambda: sys.float_info.min / 2 == 0, torch.set_flush_denormal),
    "numpy errors": (np.geterr, lambda errors: np.seterr(**errors)),
    "mkldnn": _attribute(torch.backends.mkldnn, "enabled"),
    **{f"autocast on {device}": _autocast(device) for device in ("cpu", "cuda")},
    **{
        f"{kernel} attention": _attention(kernel)
        for kernel in ("flash", "mem_efficient", "cudnn", "math")
    },
    **{
        f"cudnn {name}": _attribute(_cudnn, name)
        for name in ("enabled", "benchmark", "deterministic", "allow_tf32")
    },
    **{
        f"{kind} sums": _attribute(_cuda.matmul, f"allow_{kind}_reduced_precision_reduction")
        for kind in ("fp16", "bf16")
    },
}
# Since torch 2.9, each backend and operation also has a precision of its own.
_SETTINGS |= {
    f"{path} precision": _attribute(owner, "fp32_precision")
    for path in _WITH_PRECISION
    if hasattr(owner := _backend(path), "fp32_precision")
}


def current() -> dict[str, Any]:
    return {name: _read(name) for name in _SETTINGS}


def _read(name: str) -> Any:
    """Return the setting, or None for a precision whose parts differ."""
    try:
        return _SETTINGS[name][0]()
    except RuntimeError:
        return None


def changed_since(earlier: Mapping[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in current().items() if value != earlier[name]}


def apply(settings: Mapping[str, Any]) -> None:
    for name, value in settings.items():
        if value is not None and _read(name) != value:
            _SETTINGS[name][1](value)


@contextmanager
def restored() -> Iterator[dict[str, Any]]:
    """Yield today's settings, and put them back after the block."""
    before = current()
    try:
        yield before
    finally:
        apply(before)
