"""Start an encoder from a file of weights: a run's `weights.pt`, or what a script saved."""

import pickle
import re
import zipfile
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from oml_runner.core.errors import InputError
from oml_runner.nn.network import Encoder
from oml_runner.nn.states import load_tensors
from oml_runner.run.worker.encoders import encoder_part

_ONLY_MODULE = "layers.0.module."
"""Where a user's module lies in an encoder that has nothing else."""
_EXTRA_STATE = "_extra_state"
_WRAPPER = re.compile(r"(?<![^.])(module|_orig_mod|[^.]*_wrapped_module)\.")
"""A level that one of torch's wrappers adds, which may lie anywhere in a name."""

State = dict[str, Any]


def load_starting_weights(encoder: Encoder, path: Path, name: str) -> None:
    """Load the file into the encoder. `name` is what the spec calls the file."""
    stored = _read(path, name)
    if isinstance(stored, dict) and stored.keys() >= {"format_version", "seconds"}:
        if "network" not in stored:
            raise InputError(f"{name} is a checkpoint. Name a finished run's weights.pt.")
        stored = encoder_part(stored["network"])
    if not (tensors := dict(_flattened(stored))):
        raise InputError(f"{name} holds no state_dict. Save module.state_dict(), not the module.")
    load_tensors(encoder, _state_for(encoder.state_dict(), tensors, name))


class _Skipped:
    """A stand-in for any object that a script saved beside the weights, such as its arguments."""

    def __init__(self, *arguments: object) -> None:
        pass

    def __setstate__(self, state: object) -> None:
        pass


def _read(path: Path, name: str) -> object:
    try:
        is_archive = zipfile.is_zipfile(path)
        others = torch.serialization.get_unsafe_globals_in_checkpoint(path) if is_archive else []
        with torch.serialization.safe_globals([(_Skipped, other) for other in others]):
            return torch.load(path, map_location="cpu", weights_only=True)
    except (OSError, MemoryError):
        raise
    except pickle.UnpicklingError as error:
        problem = "holds objects that only their own code could read"
        raise InputError(f"{name} {problem}. Save the state_dict alone.") from error
    except Exception as error:  # A bad pickle can raise almost anything.
        raise InputError(f"{name} is damaged, or isn't a file of torch.save.") from error


def _flattened(stored: object, path: str = "") -> Iterator[tuple[str, Any]]:
    """Name each tensor by the keys that lead to it, so that nesting is just another prefix."""
    if isinstance(stored, Tensor) or path.endswith(f"{_EXTRA_STATE}."):
        yield path.removesuffix("."), stored
    elif isinstance(stored, Mapping | list | tuple):
        for key, child in stored.items() if isinstance(stored, Mapping) else enumerate(stored):
            yield from _flattened(child, f"{path}{key}.")


def _state_for(own: State, tensors: State, name: str) -> State:
    """Find the one part of the file that has exactly the encoder's tensors."""
    misfits = []
    for spelled in (str, partial(_WRAPPER.sub, "")):
        fitting = {}
        for prefix, part in _parts(own, tensors, spelled):
            if differing := [key for key in own | part if _shape(own, key) != _shape(part, key)]:
                misfits.append((len(differing), differing[0], part))
            else:
                fitting[prefix] = part
        if fitting:
            return _the_only(fitting, name)
    _, key, part = min(misfits, key=lambda misfit: misfit[0])
    found = f"{key} is {_shape(part, key)} there, and {_shape(own, key)} here"
    raise InputError(f"{name} doesn't fit: {found}.")


def _parts(
    own: State, tensors: State, spelled: Callable[[str], str]
) -> Iterator[tuple[str, State]]:
    """Yield each prefix that might hold the encoder, and its tensors under the encoder's names."""
    theirs = {spelled(key): value for key, value in tensors.items()}
    for outer in ("", _ONLY_MODULE):
        ours = {spelled(key.removeprefix(outer)): key for key in own}
        endings = [f".{key}" for key in ours]
        prefixes = {key.removesuffix(e) + "." for key in theirs for e in endings if key.endswith(e)}
        for prefix in sorted({"", *prefixes}):
            within = {k.removeprefix(prefix): v for k, v in theirs.items() if k.startswith(prefix)}
            yield prefix, {ours.get(key, key): value for key, value in within.items()}


def _the_only(fitting: dict[str, State], name: str) -> State:
    (prefix, first), *others = fitting.items()
    for other_prefix, other in others:
        if any(isinstance(v, Tensor) and not torch.equal(v, other[k]) for k, v in first.items()):
            prefixes = " and ".join(repr(p.removesuffix(".")) for p in (prefix, other_prefix))
            raise InputError(f"{name} has weights that fit under both {prefixes}. Save one alone.")
    return first


def _shape(tensors: State, key: str) -> str:
    return f"of shape {list(getattr(tensors[key], 'shape', ()))}" if key in tensors else "absent"
