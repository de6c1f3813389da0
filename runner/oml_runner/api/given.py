"""A caller's arrays, settings and modules, in the forms that the runner works with."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from oml_runner.core.errors import InputError, OmlError
from oml_runner.core.own.frames import describe
from oml_runner.nn.devices import out_of_memory


def as_tensor(given: Any, name: str) -> Tensor:
    """Return a tensor of real numbers, whatever the array's layout, byte order or width."""
    if isinstance(given, list) and given and all(isinstance(part, Tensor) for part in given):
        given = [part.detach().cpu() for part in given]
    if isinstance(given, Tensor):
        tensor = given.to_dense()
    else:
        tensor = torch.from_numpy(_as_array(given, name))
    if tensor.is_complex():
        raise InputError(f"{name} holds complex numbers. Give real ones.")
    # torch can do little with wider unsigned integers.
    is_awkward = tensor.dtype in (torch.uint16, torch.uint32, torch.uint64)
    return tensor.to(torch.int64) if is_awkward else tensor


def _as_array(given: Any, name: str) -> np.ndarray[Any, Any]:
    if np.ma.is_masked(given):
        raise InputError(f"{name} has masked values. Fill them in.")
    try:
        array = np.asarray(given)
    except (ValueError, TypeError, RuntimeError) as error:
        fix = "If its parts differ in length, cut them to the shortest"
        raise InputError(f"{name} isn't one array of numbers. {fix}.") from error
    if array.dtype.kind not in "biufc":
        raise InputError(f"{name} should hold numbers, not values of type {array.dtype}.")
    too_wide = array.dtype.kind == "f" and array.itemsize > 8
    return array.astype(np.float64 if too_wide else array.dtype.newbyteorder("="), order="C")


def as_spec_value(value: Any) -> Any:
    """Turn tuples, ranges, arrays and their scalars into the lists and numbers of a spec."""
    if isinstance(value, Mapping):
        return {key: as_spec_value(child) for key, child in value.items()}
    if isinstance(value, list | tuple | range):
        return [as_spec_value(child) for child in value]
    if isinstance(value, np.ndarray | np.generic | Tensor):
        return value.tolist()
    return value


def require_module(module: object, name: str) -> None:
    if not isinstance(module, nn.Module):
        raise InputError(f"{name} should be an nn.Module, not {type(module).__name__}.")


@contextmanager
def blaming(context: str) -> Iterator[None]:
    """Turn what the caller's module raises into an `InputError`, unless memory ran out."""
    try:
        yield
    except OmlError:
        raise
    except Exception as error:
        if out_of_memory(error):
            raise
        raise InputError(f"{context}: {describe(error)}") from error
