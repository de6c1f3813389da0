"""The rules that every table of a spec follows."""

from dataclasses import dataclass
from typing import Annotated, TypeVar

from pydantic import AfterValidator, BaseModel, ConfigDict, Field

T = TypeVar("T")


class Section(BaseModel):
    """A table that refuses unknown keys, loose types and numbers that aren't finite."""

    model_config = ConfigDict(
        extra="forbid",
        strict=True,
        frozen=True,
        allow_inf_nan=False,
        # Otherwise a default 1 and an explicit 1.0 would get different ids.
        validate_default=True,
        use_attribute_docstrings=True,
    )


@dataclass(frozen=True)
class Added:
    """Marks a field added after a release. At its `earlier` value it stays out of ids."""

    earlier: object


class Unhashed:
    """Marks a field that doesn't change results, such as a path. It stays out of ids."""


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
Choices = Annotated[list[T], Field(min_length=1, max_length=1000), AfterValidator(_distinct)]
