"""Turn a table's `kind` into its class: a built-in one by name, or a user's own by its file."""

import functools
import importlib
import inspect
import operator
import pkgutil
import typing
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pydantic import GetCoreSchemaHandler
from pydantic_core import CoreSchema, PydanticCustomError, PydanticKnownError, core_schema

from oml_runner.core.errors import OwnCodeError
from oml_runner.core.kind import Kind
from oml_runner.core.own.reference import SOURCE_KEY, Definition, Reference, names_code
from oml_runner.core.subclassing import kind_for
from oml_runner.core.wrapping import WrappedKind


@dataclass(frozen=True)
class Registry:
    """The kinds that may stand in one table. A field takes them as `Annotated[Base, registry]`.

    The built-in ones are the classes in the package of `base` that have `kind: Literal["name"]`.
    """

    base: type[Kind]
    own_forms: str
    """What a user's own may be, for messages."""
    wrapper: type[WrappedKind] | None = None
    """It wraps a user's function or module that isn't a subclass of `base`."""

    @functools.cached_property
    def built_in(self) -> dict[str, type[Kind]]:
        found = {
            name: member
            for member in self._classes_beside_the_base()
            for name in typing.get_args(member.model_fields["kind"].annotation)
        }
        return dict(sorted(found.items()))

    def _classes_beside_the_base(self) -> Iterator[type[Kind]]:
        package = importlib.import_module(self.base.__module__.rpartition(".")[0])
        for entry in pkgutil.iter_modules(package.__path__, f"{package.__name__}."):
            for member in vars(importlib.import_module(entry.name)).values():
                is_table = inspect.isclass(member) and Kind in member.__mro__
                if is_table and member.__module__ == entry.name and "kind" in member.model_fields:
                    yield member

    def class_of(self, kind: object) -> type[Kind] | None:
        """Return the kind's class, or None. Raise `OwnCodeError` for unusable own code."""
        if not names_code(kind):
            return self.built_in.get(kind) if isinstance(kind, str) else None
        reference = kind if isinstance(kind, Reference) else Reference(kind, [Path()])
        definition = reference.definition
        return definition.remembered(self.base, lambda: self._own_class(definition))

    def _own_class(self, definition: Definition) -> type[Kind]:
        value: Any = definition.value
        if inspect.isclass(value) and issubclass(value, self.base):
            return kind_for(definition, value)
        if self.wrapper and self.wrapper.accepts(value):
            return kind_for(definition, self.wrapper)
        raise OwnCodeError(f"{definition.title} should be {self.own_forms}")

    def __get_pydantic_core_schema__(self, _: object, handler: GetCoreSchemaHandler) -> CoreSchema:
        choices = functools.reduce(operator.or_, self.built_in.values())
        return core_schema.with_info_plain_validator_function(
            self._validate,
            json_schema_input_schema=handler.generate_schema(choices),
            # Pydantic alone would write only the fields of the base class.
            serialization=core_schema.plain_serializer_function_ser_schema(_as_json),
        )

    def _validate(self, table: object, info: core_schema.ValidationInfo) -> Kind:
        if isinstance(table, self.base) or type(table) in self.built_in.values():
            return typing.cast(Kind, table)
        if not isinstance(table, dict):
            raise PydanticKnownError("dict_type")
        kind = table.get("kind")
        try:
            if (model := self.class_of(kind)) is None:
                choices = {"choices": list(self.built_in)}
                raise PydanticCustomError("unknown_kind", "unknown kind", choices)
            return model.model_validate(table | {"kind": str(kind)}, context=info.context)
        except OwnCodeError as error:
            raise PydanticCustomError("own_code", "{cause}", {"cause": str(error)}) from error


def _as_json(kind: Kind) -> dict[str, Any]:
    source = {SOURCE_KEY: kind.definition.source.id} if kind.definition else {}
    return kind.model_dump(mode="json") | source
