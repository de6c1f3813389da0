"""A user's arrays, checked and sorted by class or function."""

from __future__ import annotations

import hashlib
import itertools
import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from oml_runner.core.errors import InputError, suggest
from oml_runner.core.lazy import NDArray, np
from oml_runner.io.dataset_info import SPLITS, by_split
from oml_runner.io.repeated_samples import Samples, digest, joined_by_class

_FORMS = (
    "(inputs, labels) with integer labels, or for regression (inputs, targets, labels), where "
    "the labels say which function each sample belongs to"
)
_OFFICIAL_FORM = '{"train": (inputs, labels), "test": (inputs, labels)}'


class ArraySet(NamedTuple):
    """The samples lie class after class. In regression, a function takes the place of a class."""

    inputs: NDArray[Any]
    """[sample, ...]: float32, int64 for tokens, or bytes for decoded images."""
    sizes: NDArray[np.int64]
    """[class]: its number of samples."""
    splits: Mapping[str, NDArray[np.int64]]
    """The class numbers of each split."""
    training_sizes: NDArray[np.int64] | None = None
    """[class]: under an official split, how many of its first samples are for training."""
    targets: NDArray[Any] | None = None
    """For regression: [sample], or with several outputs [sample, output]."""
    labels: Sequence[int] = ()
    """[class], for messages. The cache doesn't keep them."""

    def named(self) -> dict[str, NDArray[Any]]:
        optional = {"targets": self.targets, "training_sizes": self.training_sizes}
        given = {name: array for name, array in optional.items() if array is not None}
        return {"inputs": self.inputs, "sizes": self.sizes, **given, **self.splits}

    def fingerprint(self) -> str:
        hashed = hashlib.sha256()
        for name, array in self.named().items():
            hashed.update(f"{name} {array.dtype} {array.shape}".encode())
            hashed.update(np.ascontiguousarray(array).data)
        return hashed.hexdigest()[:16]

    def samples(self) -> Samples:
        # In regression a sample is an input with its target, because functions share inputs.
        parts = [self.inputs] if self.targets is None else [self.inputs, self.targets]
        digests = (digest(b"".join(p.tobytes() for p in row)) for row in zip(*parts, strict=True))
        joined = by_split(joined_by_class(digests, self.sizes.tolist()), self.splits)
        training = () if self.training_sizes is None else self.training_sizes[self.splits["test"]]
        return Samples(joined, self.targets is None, list(map(int, training)))


class _Split(NamedTuple):
    inputs: NDArray[Any]
    targets: NDArray[np.float32] | None
    labels: NDArray[Any]
    has_own_labels: bool


def from_splits(returned: object) -> ArraySet:
    """Check and sort what a data set's function has returned, or raise `InputError`."""
    if not isinstance(returned, Mapping):
        found = type(returned).__name__
        raise InputError(f"should return a dict with the keys {', '.join(SPLITS)}, not {found}")
    if unknown := [name for name in returned if name not in SPLITS]:
        raise InputError(f"{unknown[0]!r} is no split. {suggest(str(unknown[0]), SPLITS)}")
    if "test" not in returned:
        raise InputError("returns no 'test' split")
    splits = {name: _parts_of(name, returned[name]) for name in SPLITS if name in returned}
    if len(splits.get("validation", splits["test"])) != len(splits["test"]):
        raise InputError(f"validation and test should both be {_OFFICIAL_FORM}, or neither")
    _check_alike(parts := {name: part for own in splits.values() for name, part in own.items()})
    training = {name: next(iter(own.values())) for name, own in splits.items()}
    classes = {name: np.unique(part.labels) for name, part in training.items()}
    for one, other in itertools.combinations((n for n in splits if training[n].has_own_labels), 2):
        if len(shared := np.intersect1d(classes[one], classes[other])):
            raise InputError(
                f"the label {shared[0]} is in both {one} and {other}, but each split needs classes "
                "or functions of its own. If they are different ones, give them different labels. "
                "For training and test samples of the same classes, return "
                f'{{"test": {_OFFICIAL_FORM}}}'
            )
    counts = [len(classes.get(name, ())) for name in SPLITS]
    ranges = np.split(np.arange(sum(counts), dtype=np.int64), np.cumsum(counts)[:-1])
    numbers = dict(zip(SPLITS, ranges, strict=True))

    def class_numbers(name: str, part: _Split) -> NDArray[np.int64]:
        return numbers[name][classes[name].searchsorted(part.labels)]

    of_all = np.concatenate([class_numbers(n, p) for n in splits for p in splits[n].values()])
    of_training = np.concatenate([class_numbers(*named) for named in training.items()])
    order = np.argsort(of_all, kind="stable")
    targets = [part.targets for part in parts.values() if part.targets is not None]
    return ArraySet(
        inputs=np.concatenate([part.inputs for part in parts.values()])[order],
        targets=np.concatenate(targets)[order] if targets else None,
        sizes=np.bincount(of_all),
        splits=numbers,
        training_sizes=np.bincount(of_training) if len(splits["test"]) > 1 else None,
        labels=[label for labels in classes.values() for label in labels.tolist()],
    )


def _parts_of(split: str, given: object) -> dict[str, _Split]:
    """Return a split's samples by their name in messages: as one part, or as the official two."""
    if not isinstance(given, Mapping):
        return {split: _checked(split, given)}
    if given.keys() != {"train", "test"}:
        raise InputError(f"{split} is a dict, and so should be {_OFFICIAL_FORM}")
    names = {key: f"{split}[{key!r}]" for key in ("train", "test")}
    parts = {name: _checked(name, given[key]) for key, name in names.items()}
    train, test = parts.values()
    if len(stray := np.setxor1d(train.labels, test.labels)):
        raise InputError(f"only one of {' and '.join(parts)} has the label {stray[0]}")
    return parts


def _checked(split: str, given: object) -> _Split:
    if not isinstance(given, tuple | list) or len(given) not in (2, 3):
        raise InputError(f"{split} should be {_FORMS}")
    inputs, *targets, labels = (_numbers(split, part) for part in given)
    is_floats = labels.dtype.kind == "f" and labels.shape[1:] not in ((), (1,))
    if by_function := not targets and is_floats and labels.shape[:2] == inputs.shape[:2]:
        # The arrays are [function, sample], as `evaluate_online` takes them.
        inputs, *targets = (part.reshape(-1, *part.shape[2:]) for part in (inputs, labels))
        labels = np.arange(len(labels)).repeat(labels.shape[1])
    if (labels := as_whole_numbers(labels)).dtype.kind == "f":
        raise InputError(f"{split} has labels that aren't whole numbers. It should be {_FORMS}")
    if not inputs.size:
        raise InputError(f"{split} has no samples")
    for array in (*targets, labels):
        if len(array) != len(inputs) or not array.size or (array is labels and array[0].size > 1):
            wanted = "one value" if array is labels else "one target"
            needs = f"needs {wanted} for each, not an array of shape {list(array.shape)}"
            raise InputError(f"{split} has {len(inputs)} inputs, and {needs}")
    # Bytes and booleans are pixels. Wider integers are taken for tokens.
    is_tokens = inputs.dtype.kind in "iu" and inputs.itemsize > 1
    inputs = inputs[:, None] if inputs.ndim == 1 else inputs
    return _Split(
        inputs.astype(np.int64) if is_tokens else _finite(split, "inputs", inputs),
        _finite(split, "targets", _flat_targets(targets[0])) if targets else None,
        labels.ravel(),
        has_own_labels=not by_function,
    )


def _flat_targets(targets: NDArray[Any]) -> NDArray[Any]:
    return targets.ravel() if targets[0].size == 1 else targets.reshape(len(targets), -1)


def target_size_of(targets: NDArray[Any] | None) -> int | None:
    """Return the number of values in each sample's target. Classes have none."""
    return None if targets is None else math.prod(targets.shape[1:])


def problem_named(target_size: int | None) -> str:
    """Name the problem that has such targets, for a message."""
    if target_size is None:
        return "classes"
    return "regression" if target_size == 1 else f"regression of {target_size} outputs"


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
        found = f"{name} that are NaN, or infinite in 32 bits"
        raise InputError(f"{split} has {found}, first in sample {spoilt[0]}")
    return floats


def _check_alike(parts: Mapping[str, _Split]) -> None:
    def described(part: _Split) -> str:
        problem = problem_named(target_size_of(part.targets))
        return f"{part.inputs.dtype} inputs of shape {list(part.inputs.shape[1:])} for {problem}"

    (first, expected), *others = ((name, described(part)) for name, part in parts.items())
    for name, found in others:
        if found != expected:
            raise InputError(f"{name} has {found}, but {first} has {expected}")
