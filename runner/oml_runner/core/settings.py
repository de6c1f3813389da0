"""The rules that every table of a spec follows."""

import ast
import functools
import inspect
import textwrap
from dataclasses import dataclass
from itertools import pairwise
from typing import Annotated, Any, ClassVar, Literal, Self, TypeVar

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    GetJsonSchemaHandler,
    ValidationInfo,
    model_validator,
)
from pydantic_core import CoreSchema

from oml_runner.core.own.reference import Definition

T = TypeVar("T")

STORED = "stored"
"""The context in which pydantic validates a config that a run has stored."""


class Settings(BaseModel):
    """A table that refuses unknown keys, loose types and numbers that aren't finite."""

    model_config = ConfigDict(
        extra="forbid",
        strict=True,
        frozen=True,
        allow_inf_nan=False,
        # Otherwise a default 1 and an explicit 1.0 would get different ids.
        validate_default=True,
    )

    smoke_limits: ClassVar[dict[str, int]] = {}
    """The most that `--smoke` leaves of each budget. A subclass lists only its further ones."""
    revision: ClassVar[int] = 1
    """A kind raises it when a change to its code changes results, which then count as new."""
    definition: ClassVar[Definition | None] = None
    """Where a user's own kind comes from."""

    def __init_subclass__(cls, **options: Any) -> None:
        """Refuse a key that would hide a method or an attribute of a base class."""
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

    @property
    def code_identity(self) -> Any:
        """What tells this kind's code from any other, wherever its file lies."""
        return self.definition.identity if self.definition else self.title

    @property
    def title(self) -> str:
        """The table's name in a message, with its file and line if it is a user's kind."""
        built_in: str = getattr(self, "kind", type(self).__name__)
        return self.definition.title if self.definition else built_in

    @classmethod
    def __get_pydantic_json_schema__(
        cls, core_schema: CoreSchema, handler: GetJsonSchemaHandler
    ) -> dict[str, Any]:
        """Describe each key by the docstring below it.

        Pydantic's `use_attribute_docstrings` would parse the source at each import of each class.
        """
        schema = handler(core_schema)
        keys = handler.resolve_ref_schema(schema).get("properties", {})
        for parent in reversed(cls.__mro__[: cls.__mro__.index(Settings)]):
            for key, text in _docstrings_of_keys(parent).items():
                if key in keys:
                    keys[key]["description"] = text
        return schema

    @model_validator(mode="before")
    @classmethod
    def _fill_in_added_keys(cls, table: Any, info: ValidationInfo) -> Any:
        """Give a key that a stored run lacks its earlier value, and not today's default."""
        is_stored = info.context == STORED and isinstance(table, dict)
        return cls.earlier_values() | table if is_stored else table

    @classmethod
    def earlier_values(cls) -> dict[str, object]:
        """Return the value of each `Added` key that runs had before the key existed."""
        marks = ((name, m) for name, field in cls.model_fields.items() for m in field.metadata)
        return {name: mark.earlier for name, mark in marks if isinstance(mark, Added)}

    @classmethod
    def known_keys(cls) -> list[str]:
        return list(cls.model_fields)

    def for_smoke_test(self) -> Self:
        """Return this table with its budgets cut, for `--smoke`."""
        update: dict[str, Any] = {
            name: value.for_smoke_test() for name, value in self if isinstance(value, Settings)
        }
        for ancestor in reversed(type(self).__mro__):
            for name, limit in vars(ancestor).get("smoke_limits", {}).items():
                if isinstance(getattr(self, name), int | float):
                    update[name] = min(getattr(self, name), limit)
        return self._changed(update)

    def with_defaults(self, **defaults: object) -> Self:
        """Return it with these values, for the keys that neither spec nor user's class sets."""
        return self._changed({k: value for k, value in defaults.items() if not self.is_chosen(k)})

    def is_chosen(self, key: str) -> bool:
        """Return whether the spec, or a user's subclass, gives this key its value."""
        return key in self.model_fields_set or key in _declared_by_users(type(self))

    def _changed(self, update: dict[str, Any]) -> Self:
        """Copy it with other values, and keep the record of which keys the spec wrote."""
        changed = self.model_copy(update=update)
        changed.model_fields_set.intersection_update(self.model_fields_set)
        return changed


@functools.cache
def _docstrings_of_keys(table: type) -> dict[str, str]:
    (definition,) = ast.parse(textwrap.dedent(inspect.getsource(table))).body
    found = {}
    for statements in pairwise(ast.iter_child_nodes(definition)):
        match statements:
            case ast.AnnAssign(target=ast.Name(key)), ast.Expr(ast.Constant(str(text))):
                found[key] = inspect.cleandoc(text)
    return found


def _declared_by_users(table: type[Settings]) -> set[str]:
    ours = ("oml_runner.", "pydantic.")
    theirs = (parent for parent in table.__mro__ if not parent.__module__.startswith(ours))
    return {name for parent in theirs for name in inspect.get_annotations(parent)}


@dataclass(frozen=True)
class Added:
    """Marks a key that stored runs may lack. At its `earlier` value it stays out of ids."""

    earlier: object


@dataclass(frozen=True)
class Widened:
    """Marks a list of candidates that tuning extends this far, unless the spec writes the list."""

    low: float
    high: float


class Unhashed:
    """Marks a field that doesn't change results, such as a path. It stays out of ids."""


class ClassesOnly:
    """Marks a field that means nothing in regression, where it must keep its default."""


class Tunable:
    """Marks a field of a data set or of the protocol whose grid tuning may choose from."""


class SetsTheTest:
    """Marks a field that changes the reported streams. Arms that differ in it aren't compared."""


def _distinct(values: list[T]) -> list[T]:
    for position, value in enumerate(values):
        if value in values[:position]:
            raise ValueError(f"{value!r} is listed twice")
    return values


def _fits_float32(value: float) -> float:
    if value > 3e38:
        raise ValueError(f"{value:g} is too large for 32-bit arithmetic")
    return value + 0.0  # Turns -0.0 into 0.0, which would otherwise get another id.


Count = Annotated[int, Field(ge=1, le=10**9)]
Natural = Annotated[int, Field(ge=0, le=10**9)]
Positive = Annotated[float, Field(gt=0), AfterValidator(_fits_float32)]
NonNegative = Annotated[float, Field(ge=0), AfterValidator(_fits_float32)]
Fraction = Annotated[float, Field(gt=0, le=1)]
Choices = Annotated[list[T], Field(min_length=1, max_length=1000), AfterValidator(_distinct)]


def _not_a_switch(value: object) -> object:
    # Even when strict, pydantic reads true as the literal 1, which here means "off".
    if isinstance(value, bool):
        raise ValueError("should be 1, 4 or 8, not true or false")
    return value


Symmetries = Annotated[Literal[1, 4, 8], BeforeValidator(_not_a_switch)]
"""An image alone, in its four quarter turns, or in those and their mirror images."""
