"""A user's arrays, checked and sorted by class or function."""

import hashlib
import itertools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from oml_runner.core.errors import InputError, suggest
from oml_runner.io.dataset_info import SPLITS
from oml_runner.io.repeated_samples import Samples, digest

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

    def samples(self) -> Samples:
        return samples_of(self.inputs, self.targets, self.sizes, self.splits)

    def named(self) -> dict[str, NDArray[Any]]:
        targets = {} if self.targets is None else {"targets": self.targets}
        return {"inputs": self.inputs, "sizes": self.sizes} | targets | self.splits

    def fingerprint(self) -> str:
        hashed = hashlib.sha256()
        for name, array in self.named().items():
            hashed.update(f"{name} {array.dtype} {array.shape}".encode())
            hashed.update(np.ascontiguousarray(array).data)
        return hashed.hexdigest()[:16]


def samples_of(
    inputs: NDArray[Any],
    targets: NDArray[Any] | None,
    sizes: NDArray[np.int64],
    splits: Mapping[str, NDArray[np.int64]],
) -> Samples:
    """In regression a sample is an input with its target, because functions share inputs."""
    parts = [inputs] if targets is None else [inputs, targets]
    digests = (digest(b"".join(p.tobytes() for p in row)) for row in zip(*parts, strict=True))
    tasks = ["".join(itertools.islice(digests, size)) for size in sizes.tolist()]
    by_split = {name: [tasks[n] for n in numbers] for name, numbers in splits.items()}
    return Samples(by_split, has_classes=targets is None)


class _Split(NamedTuple):
    inputs: NDArray[Any]
    targets: NDArray[np.float32] | None
    labels: NDArray[Any]
    has_own_labels: bool


def from_splits(returned: object) -> ArraySet:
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
    labelled = {name: tasks[name][0] for name, part in parts.items() if part.has_own_labels}
    for (one, labels), (other, others) in itertools.combinations(labelled.items(), 2):
        if len(shared := np.intersect1d(labels, others)):
            raise InputError(
                f"the label {shared[0]} is in both {one} and {other}, but each split needs classes "
                "or functions of its own. If they are different ones, give them different labels"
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


def _sorted_samples(split: str, given: object) -> _Split:
    if not isinstance(given, tuple | list) or len(given) not in (2, 3):
        raise InputError(f"{split} should be {_FORMS}")
    inputs, *targets, labels = (_numbers(split, part) for part in given)
    is_floats = labels.dtype.kind == "f" and labels.shape[1:] not in ((), (1,))
    if by_function := not targets and is_floats and labels.shape == inputs.shape[:2]:
        # [function, sample], as `evaluate_online` takes them.
        inputs, targets = inputs.reshape(-1, *inputs.shape[2:]), [labels.ravel()]
        labels = np.arange(len(labels)).repeat(labels.shape[1])
    if (labels := as_whole_numbers(labels)).dtype.kind == "f":
        raise InputError(f"{split} has labels that aren't whole numbers. It should be {_FORMS}")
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
    return _Split(
        (inputs.astype(np.int64) if is_tokens else _finite(split, "inputs", inputs))[order],
        _finite(split, "targets", targets[0].ravel())[order] if targets else None,
        labels.ravel()[order],
        has_own_labels=not by_function,
    )


def as_whole_numbers(labels: NDArray[Any]) -> NDArray[Any]:
    """Turn floats into integers if all of them are whole. Anything else stays as it is."""
    if labels.dtype.kind != "f":
        return labels
    with np.errstate(invalid="ignore"):
        whole = labels.astype(np.int64)
    return whole if (whole == labels).all() else labels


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


def _check_alike(parts: Mapping[str, _Split]) -> None:
    def described(part: _Split) -> str:
        problem = "classes" if part.targets is None else "regression"
        return f"{part.inputs.dtype} inputs of shape {list(part.inputs.shape[1:])} for {problem}"

    for name, part in parts.items():
        if described(part) != described(parts["train"]):
            found = f"{name} has {described(part)}, but train has {described(parts['train'])}"
            raise InputError(found)
