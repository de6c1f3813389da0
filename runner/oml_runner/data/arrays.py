"""A user's arrays, checked and sorted by class or function."""

import hashlib
import itertools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from oml_runner.data.model import SPLITS
from oml_runner.data.repeats import Repeat, find_repeats
from oml_runner.errors import InputError, suggest

_FORMS = (
    "(inputs, labels) with integer labels, or for regression (inputs, targets, labels), where "
    "the labels say which function each sample belongs to"
)


@dataclass(frozen=True)
class ArraySet:
    inputs: NDArray[Any]
    """[sample, ...], task after task: float32, or int64 for tokens."""
    targets: NDArray[np.float32] | None
    """[sample], for regression. Without them, each task is a class."""
    sizes: NDArray[np.int64]
    """[task]: its number of samples."""
    splits: dict[str, NDArray[np.int64]]
    """The task numbers of each split."""
    labels: Sequence[int] = ()
    """[task], for messages. The cache doesn't keep them."""

    def repeats(self) -> list[Repeat]:
        """Of classes. Functions may well share their inputs."""
        if self.targets is not None:
            return []
        numbers = np.arange(len(self.sizes)).repeat(self.sizes).tolist()
        return find_repeats(
            self.inputs, numbers, [f"one with the label {self.labels[n]}" for n in numbers]
        )

    def named(self) -> dict[str, NDArray[Any]]:
        targets = {} if self.targets is None else {"targets": self.targets}
        return {"inputs": self.inputs, "sizes": self.sizes} | targets | self.splits

    def fingerprint(self) -> str:
        digest = hashlib.sha256()
        for name, array in self.named().items():
            digest.update(f"{name} {array.dtype} {array.shape}".encode())
            digest.update(np.ascontiguousarray(array).data)
        return digest.hexdigest()[:16]


class _Samples(NamedTuple):
    inputs: NDArray[Any]
    targets: NDArray[np.float32] | None
    labels: NDArray[Any]


def from_splits(returned: object, note: Callable[[str], None]) -> ArraySet:
    """Raises `InputError` unless `returned` is what a data set's function should return."""
    if not isinstance(returned, Mapping):
        found = type(returned).__name__
        raise InputError(f"should return a dict with the keys {', '.join(SPLITS)}, not {found}")
    if unknown := [name for name in returned if name not in SPLITS]:
        raise InputError(f"{unknown[0]!r} is no split. {suggest(str(unknown[0]), SPLITS)}")
    if absent := [name for name in ("train", "test") if name not in returned]:
        raise InputError(f"returns no {absent[0]!r} split")
    parts = {name: _sorted_samples(name, returned[name]) for name in SPLITS if name in returned}
    _check_alike(parts)
    tasks = {name: np.unique(part.labels, return_counts=True) for name, part in parts.items()}
    for (one, (labels, _)), (other, (others, _)) in itertools.combinations(tasks.items(), 2):
        if len(shared := np.intersect1d(labels, others)):
            note(
                f"the label {shared[0]} is in both {one} and {other}. It counts as two tasks. "
                f"If it is one, the {other} tasks aren't unseen."
            )
    counts = [len(tasks[name][0]) if name in tasks else 0 for name in SPLITS]
    numbers = np.split(np.arange(sum(counts), dtype=np.int64), np.cumsum(counts)[:-1])
    targets = [part.targets for part in parts.values() if part.targets is not None]
    return ArraySet(
        inputs=np.concatenate([part.inputs for part in parts.values()]),
        targets=np.concatenate(targets) if targets else None,
        sizes=np.concatenate([sizes for _, sizes in tasks.values()], dtype=np.int64),
        splits=dict(zip(SPLITS, numbers, strict=True)),
        labels=[label for labels, _ in tasks.values() for label in labels.tolist()],
    )


def _sorted_samples(split: str, given: object) -> _Samples:
    if not isinstance(given, tuple | list) or len(given) not in (2, 3):
        raise InputError(f"{split} should be {_FORMS}")
    inputs, *targets, labels = (_numbers(split, part) for part in given)
    if (
        not targets
        and labels.dtype.kind == "f"
        and labels.shape == inputs.shape[:2] != inputs.shape[:1]
    ):
        # [function, sample], as `evaluate_online` takes them.
        inputs, targets = inputs.reshape(-1, *inputs.shape[2:]), [labels.ravel()]
        labels = np.arange(len(labels)).repeat(labels.shape[1])
    if labels.dtype.kind == "f":
        raise InputError(f"{split} has labels of type {labels.dtype}. It should be {_FORMS}")
    if not inputs.size:
        raise InputError(f"{split} has no samples")
    for array in (*targets, labels):
        if array.shape not in ((len(inputs),), (len(inputs), 1)):
            found = f"an array of shape {list(array.shape)}"
            raise InputError(
                f"{split} has {len(inputs)} inputs, and needs one value for each, not {found}"
            )
    order = np.argsort(labels.ravel(), kind="stable")
    # Bytes and booleans are pixels. Wider integers are taken for tokens.
    is_tokens = inputs.dtype.kind in "iu" and inputs.itemsize > 1
    inputs = inputs[:, None] if inputs.ndim == 1 else inputs
    return _Samples(
        (inputs.astype(np.int64) if is_tokens else _finite(split, "inputs", inputs))[order],
        _finite(split, "targets", targets[0].ravel())[order] if targets else None,
        labels.ravel()[order],
    )


def _numbers(split: str, given: Any) -> NDArray[Any]:
    if np.ma.is_masked(given):
        raise InputError(f"{split} has masked values. Fill them in")
    try:
        array = np.asarray(given)
    except (ValueError, TypeError, RuntimeError) as error:
        raise InputError(f"{split} holds something that isn't an array: {error}") from error
    if array.dtype.kind not in "biuf" or not array.ndim:
        found = f"{type(given).__name__} of type {array.dtype}"
        raise InputError(f"{split} should hold arrays of numbers, not a {found}")
    return array


def _finite(split: str, name: str, array: NDArray[Any]) -> NDArray[np.float32]:
    with np.errstate(over="ignore"):
        floats = array.astype(np.float32, copy=False)
    if len(spoilt := np.flatnonzero(~np.isfinite(floats).reshape(len(floats), -1).all(axis=1))):
        raise InputError(
            f"{split} has {name} that are NaN, or infinite in 32 bits, first in sample {spoilt[0]}"
        )
    return floats


def _check_alike(parts: Mapping[str, _Samples]) -> None:
    def described(part: _Samples) -> str:
        problem = "classes" if part.targets is None else "regression"
        return f"{part.inputs.dtype} inputs of shape {list(part.inputs.shape[1:])} for {problem}"

    for name, part in parts.items():
        if described(part) != described(parts["train"]):
            found = f"{name} has {described(part)}, but train has {described(parts['train'])}"
            raise InputError(found)
