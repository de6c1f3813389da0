"""What every data set, layer, pretraining method and learner has, built in or a user's own."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import Any, ClassVar, NamedTuple

from oml_runner.core.mistakes import Mistake
from oml_runner.core.own.reference import Definition
from oml_runner.core.settings import Settings


class Facts(NamedTuple):
    """What a kind's `check` is told about the run."""

    input_shape: tuple[int, ...]
    features: int
    outputs: int
    """The number of outputs in the longest stream."""
    has_classes: bool
    """False for regression."""
    has_batch_norm: bool = False
    has_gate: bool = False
    batch_size: int = 1
    """The number of samples in each step of a stream."""


class Kind(Settings):
    """A table whose `kind` picks the class. The class's fields are the table's other keys."""

    revision: ClassVar[int] = 1
    """Raised when a change to the code changes results, which then count as new."""
    definition: ClassVar[Definition | None] = None
    """Where a user's own kind comes from."""

    kind: str

    def __init_subclass__(cls, **options: Any) -> None:
        """Pydantic makes a field of each annotated name, which would hide what the kind has."""
        super().__init_subclass__(**options)
        annotations = vars(cls).get("__annotations__", {})
        annotations.pop("revision", None)
        for name, annotation in annotations.items():
            owner = next((base for base in cls.__mro__[1:] if name in vars(base)), None)
            if owner and "ClassVar" not in str(annotation):
                raise TypeError(
                    f"{cls.__name__} can't have a setting called {name}, because {owner.__name__} "
                    "uses that name. Rename it, or drop its annotation"
                )

    def __setattr__(self, name: str, value: object) -> None:
        if not name.startswith("_"):
            raise AttributeError(
                f"{self.title} can't set {name}: it holds settings, and no state. "
                "Keep that in a method's network, or in a learner's state"
            )
        super().__setattr__(name, value)

    def check(self, run: Facts) -> Iterable[Mistake]:
        """Yield what doesn't fit together, within this table or between it and the run."""
        return ()

    @property
    def code_identity(self) -> Any:
        """What tells this kind's code from any other, wherever its file lies."""
        return self.definition.identity if self.definition else self.kind

    @property
    def title(self) -> str:
        """The kind's name in a message, with its file and line if it is a user's."""
        return self.definition.title if self.definition else self.kind


def own_kinds(value: object) -> Iterator[Kind]:
    """Yield each kind within a table that is a user's own."""
    if isinstance(value, Kind) and value.definition:
        yield value
    if isinstance(value, Settings | list):
        for entry in value if isinstance(value, list) else vars(value).values():
            yield from own_kinds(entry)


def definitions(value: object) -> list[Definition]:
    return [kind.definition for kind in own_kinds(value) if kind.definition]
