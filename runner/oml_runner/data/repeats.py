"""Find samples that occur twice, and say which of them would spoil a result."""

import hashlib
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple


class Repeat(NamedTuple):
    """The samples that two classes share, or that one class has twice."""

    first_class: int
    second_class: int
    samples: int
    example: str


def repeated_rows(rows: Iterable[Any]) -> Iterator[tuple[int, int]]:
    """The positions of each row's first occurrence and of a later one."""
    first: dict[bytes, int] = {}
    for position, row in enumerate(rows):
        content = row if isinstance(row, bytes) else row.tobytes()
        if (
            earlier := first.setdefault(
                hashlib.sha1(content, usedforsecurity=False).digest(), position
            )
        ) != position:
            yield earlier, position


def find_repeats(
    rows: Iterable[Any], classes: Sequence[int], names: Sequence[object]
) -> list[Repeat]:
    """Each row has a class number and a name."""
    counts: Counter[tuple[int, int]] = Counter()
    examples = {}
    for first, second in repeated_rows(rows):
        counts[pair := (classes[first], classes[second])] += 1
        if pair not in examples:
            examples[pair] = f"{names[first]} and {names[second]}"
    return [Repeat(*pair, count, examples[pair]) for pair, count in counts.items()]


def describe_repeats(
    repeats: Iterable[Sequence[Any]], splits: Mapping[str, Iterable[int]]
) -> list[str]:
    split_of = {number: split for split, numbers in splits.items() for number in numbers}
    counts: Counter[str] = Counter()
    examples: dict[str, str] = {}
    for first, second, samples, example in repeats:
        one, other = split_of.get(first), split_of.get(second)
        if one and other and one != other:
            harm = f"are in both {one} and {other}, so not all of those are unseen"
        elif one == other == "test" and first == second:
            harm = "occur twice in a test class, so a stream may be tested on what it learned"
        elif one == other == "test":
            harm = "are in two test classes, so no learner can get both right"
        else:
            continue
        counts[harm] += samples
        examples.setdefault(harm, example)
    return [
        f"{count:,} sample(s) {harm}. For example: {examples[harm]}."
        for harm, count in counts.items()
    ]
