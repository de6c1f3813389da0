"""What is wrong with a key of a spec, and how a list of such mistakes becomes one error."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Self

from oml_runner.core.errors import InputError

Key = tuple[str | int, ...]

MAX_SHOWN = 20


@dataclass(frozen=True)
class Mistake:
    key: Key
    message: str

    @classmethod
    def at(cls, dotted_key: str, message: str) -> Self:
        """Return the mistake at a key that is written without an arm's label: `pretrain.shots`."""
        return cls(tuple(dotted_key.split(".")), message)


def refuse(messages: Iterable[str]) -> None:
    """Raise one error that lists each of the messages once, if there are any."""
    lines = [m if m.endswith((".", "?")) else f"{m}." for m in dict.fromkeys(messages)]
    if len(lines) > MAX_SHOWN:
        lines[MAX_SHOWN:] = ["... and more."]
    if lines:
        raise InputError("\n".join(lines))
