"""Find the test samples that pretraining, tuning or the stream itself may have seen."""

import hashlib
import itertools
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property

from more_itertools import sliced, split_into

WAY_FORWARD = (
    "If samples are equal by chance, as small discrete inputs are, "
    "set evaluation.keep_copies = true"
)

_DIGITS = 16
_FEW = 0.05
"""The largest share of the test samples that is left out. More are no accident."""

Positions = list[list[int]]
"""The positions of some samples in each test class or function."""


def digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:_DIGITS]


def joined_by_class(digests: Iterable[str], sizes: Iterable[int]) -> list[str]:
    return ["".join(own) for own in split_into(digests, sizes)]


def _each_digest(joined: str) -> list[str]:
    return list(sliced(joined, _DIGITS))


@dataclass(frozen=True)
class Samples:
    """A data set, as far as it takes to recognise its samples anywhere else."""

    digests: Mapping[str, Sequence[str]]
    """For each split, a string for each class or function: its samples' digests, joined."""
    has_classes: bool = True
    training_sizes: Sequence[int] = ()
    """Under an official split, how many of each test class's first samples never test."""
    files: Mapping[str, Sequence[str]] = field(default_factory=dict, compare=False)
    """By digest, the names of files that are equal."""

    def seen_in_pretraining(self, *, validated: bool) -> list[str]:
        return [*self.digests["train"], *(self.digests["validation"] if validated else ())]

    def found_in(self, seen: Iterable[str], *, keep_copies: bool) -> Positions:
        """Return the test samples that are among the `seen` classes or functions."""
        classes = list(map(_each_digest, seen))
        if keep_copies:  # Even then, a whole class isn't equal by chance.
            whole, ours = {tuple(sorted(own)) for own in classes}, self._test_classes()
            return [list(tested) if tuple(sorted(own)) in whole else [] for own, tested in ours]
        known, found = set().union(*classes), []
        for own, tested in self._test_classes():
            shared = [position for position in tested if own[position] in known]
            # Different functions may well cross at some points.
            found.append(shared if self.has_classes or _is_most(shared, tested) else [])
        return found

    @cached_property
    def copies(self) -> Positions:
        """The test samples that equal one which a run may learn. Streams don't test on them."""
        # Under an official split, no stream learns a test sample.
        learnable = [own[: tested.start or None] for own, tested in self._test_classes()]
        everywhere, itself = Counter(itertools.chain(*learnable)), not self.training_sizes
        found = self._in_other_splits(keep_copies=False)
        for number, (own, tested) in enumerate(self._test_classes()):
            counts = everywhere if self.has_classes else Counter(learnable[number])
            repeated = (position for position in tested if counts[own[position]] > itself)
            found[number] = sorted({*found[number], *repeated})
        return found

    def refusal(self, names: Sequence[object], *, keep_copies: bool) -> str | None:
        """Say why the copies are too many to leave out, if they are. `names` are the classes'."""
        found = self._in_other_splits(keep_copies=True) if keep_copies else self.copies
        tested = [positions for _, positions in self._test_classes()]
        count, total = sum(map(len, found)), sum(map(len, tested))
        if count <= _FEW * total and not any(map(_is_most, found, tested)):
            return None
        fix = "Remove the copies" + ("" if keep_copies else f". {WAY_FORWARD}")
        where = "among the training" if self.training_sizes else "twice among the test"
        some = f"{count:,} of the {total:,} test samples also occur in another split or {where}"
        return f"{some} samples, so they aren't unseen. One is {self.example(found, names)}. {fix}"

    def example(self, found: Positions, names: Sequence[object]) -> str:
        """Name a sample of the class that has the most."""
        number = max(range(len(found)), key=lambda number: len(found[number]))
        position = found[number][0]
        files = self.files.get(_each_digest(self.digests["test"][number])[position])
        equal = f" ({' and '.join(files)} are equal)" if files else ""
        return f"sample {position} of {names[number]!r}{equal}"

    def _in_other_splits(self, *, keep_copies: bool) -> Positions:
        return self.found_in(self.seen_in_pretraining(validated=True), keep_copies=keep_copies)

    def _test_classes(self) -> Iterator[tuple[list[str], range]]:
        """Yield each one's digests, and the positions that streams may be tested on."""
        for number, own in enumerate(map(_each_digest, self.digests["test"])):
            yield own, range(self.training_sizes[number] if self.training_sizes else 0, len(own))


def _is_most(some: Sequence[int], of: Sequence[int]) -> bool:
    return 2 * len(some) > len(of)
