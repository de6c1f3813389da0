"""Start an encoder from a file of weights: a run's `weights.pt`, or an encoder's `state_dict`."""

from pathlib import Path

import torch

from oml_runner.errors import InputError
from oml_runner.learning.encoders.network import Encoder
from oml_runner.learning.online.states import load_tensors
from oml_runner.worker.encoders import encoder_part


def load_starting_weights(encoder: Encoder, path: Path, name: str) -> None:
    """`name` is what the spec calls the file."""
    try:
        stored = torch.load(path, map_location="cpu", weights_only=True)
    except OSError:
        raise
    except Exception as error:  # A bad pickle can raise almost anything.
        raise InputError(
            f"{name} is damaged, or holds more than tensors and plain values."
        ) from error
    if not isinstance(stored, dict):
        raise InputError(f"{name} should hold a state_dict, not a {type(stored).__name__}.")
    if "format_version" in stored and "network" not in stored:
        raise InputError(f"{name} is a checkpoint. Name a finished run's weights.pt.")
    given = encoder_part(stored["network"]) if "format_version" in stored else stored
    own = encoder.state_dict()
    # The state_dict of a user's module itself, where that is the whole encoder.
    if (prefixed := {f"layers.0.module.{key}": v for key, v in given.items()}).keys() == own.keys():
        given = prefixed
    for key in [*own, *given]:
        ours, theirs = (_shape(tensors, key) for tensors in (own, given))
        if ours != theirs:
            raise InputError(f"{name} doesn't fit: {key} is {theirs} there, and {ours} here.")
    load_tensors(encoder, given)


def _shape(tensors: dict[str, object], key: str) -> str:
    return f"of shape {list(getattr(tensors[key], 'shape', ()))}" if key in tensors else "absent"
