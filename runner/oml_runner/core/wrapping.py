"""The base of the kinds that wrap a user's function or module, which knows nothing of them."""

import inspect
from collections.abc import Callable
from typing import Any, ClassVar, TypeVar

from pydantic import model_validator

from oml_runner.core.kind import Kind
from oml_runner.core.own.reference import Definition
from oml_runner.core.own.signature import Signature

T = TypeVar("T")


class WrappedKind(Kind):
    """Its settings are pydantic's extra keys, so that none can hide one of the kind's methods.

    A subclass says `extra="allow"` itself, because its other base would overrule this one.
    """

    definition: ClassVar[Definition]

    @classmethod
    def accepts(cls, value: Any) -> bool:
        """Return whether this kind can wrap a user's class or function."""
        return inspect.isroutine(value) or is_module_class(value)

    @classmethod
    def signature(cls) -> Signature:
        return cls.definition.remembered(Signature, lambda: Signature(cls.definition))

    @classmethod
    def known_keys(cls) -> list[str]:
        return ["kind", *cls.signature().keys]

    @model_validator(mode="before")
    @classmethod
    def _resolve_settings(cls, table: dict[str, Any]) -> dict[str, Any]:
        given = {key: value for key, value in table.items() if key != "kind"}
        return cls.signature().resolved(given) | {"kind": table["kind"]}

    @property
    def settings(self) -> dict[str, Any]:
        return self.model_extra or {}

    def call(self, *arguments: object, **searched: float) -> Any:
        named = self.signature().arguments(self.settings | searched)
        return self.definition.value(*arguments, **named)

    def once(self, key: object, work: Callable[[], T]) -> T:
        """Do `work` once for these settings and this key."""
        return self.definition.remembered((repr(self.settings), key), work)


def is_module_class(value: object) -> bool:
    if not inspect.isclass(value):
        return False
    from torch import nn

    return issubclass(value, nn.Module)
