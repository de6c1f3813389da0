"""Validate a table's keys against the signature of a user's function or class."""

import inspect
import json
import typing
from collections.abc import Mapping
from contextlib import suppress
from inspect import Parameter
from types import SimpleNamespace
from typing import Annotated, Any

from pydantic import AfterValidator, ConfigDict, Field, ValidationError, create_model
from pydantic_core import InitErrorDetails

from oml_runner.core.errors import OwnCodeError
from oml_runner.core.own.reference import SOURCE_KEY, Definition
from oml_runner.core.settings import Choices

CANDIDATES = "_candidates"

_UNSTORABLE = object()


class Signature:
    """The settings of a callable: its parameters but for those that we supply.

    We supply the `positional` ones, and any of `by_name` that it asks for. If it is `searchable`,
    any setting may instead be a list under its name and `_candidates`.
    """

    def __init__(
        self,
        definition: Definition,
        positional: tuple[str, ...] = (),
        by_name: tuple[str, ...] = (),
        *,
        searchable: bool = False,
    ) -> None:
        parameters, takes_any = _settings_of(definition, positional)
        self.by_name = [name for name in by_name if parameters.pop(name, None)]
        self._parameters, self._searchable = parameters, searchable
        self._defaults = {name: _as_json(p.default) for name, p in parameters.items()}
        types = {name: _type_of(p, definition.value) for name, p in parameters.items()}
        for name in parameters if searchable else ():
            number = Annotated[types[name], AfterValidator(_require_number)]  # type: ignore[valid-type]
            types.setdefault(name + CANDIDATES, Choices[number])
        self.keys = list(types)
        # The fields have aliases, because a setting may share a name with a pydantic method.
        fields: dict[str, Any] = {
            f"setting {name}": (kind, Field(None, alias=name)) for name, kind in types.items()
        }
        config = ConfigDict(
            strict=True,
            extra="allow" if takes_any else "forbid",
            arbitrary_types_allowed=True,
        )
        self._model = create_model(definition.name, __config__=config, **fields)

    def is_searched(self, key: str) -> bool:
        return self._searchable and key.endswith(CANDIDATES) and key not in self._parameters

    def resolved(self, given: Mapping[str, Any]) -> dict[str, Any]:
        """Return the settings and their defaults as JSON values, or raise `ValidationError`."""
        searched = {key.removesuffix(CANDIDATES) for key in given if self.is_searched(key)}
        errors = [
            *(_error(k, "isn't finite, or can't be stored as JSON") for k in _unstorable(given)),
            *(_error(n, f"{n}{CANDIDATES} is set too. Keep one") for n in searched & given.keys()),
            *(_error(k, "is a name that stored configs use") for k in given.keys() & {SOURCE_KEY}),
        ]
        if errors:
            raise ValidationError.from_exception_data("settings", errors)
        validated = self._model.model_validate_json(json.dumps(self._changed(given)))
        if missing := [
            InitErrorDetails(type="missing", loc=(name,), input=given)
            for name, parameter in self._parameters.items()
            if parameter.default is Parameter.empty and name not in {*given, *searched}
        ]:
            raise ValidationError.from_exception_data("settings", missing)
        defaults = {
            name: value
            for name, value in self._defaults.items()
            if value is not _UNSTORABLE and name not in searched
        }
        return {**defaults, **validated.model_dump(mode="json", by_alias=True, exclude_unset=True)}

    def arguments(self, settings: Mapping[str, Any]) -> dict[str, Any]:
        """Convert resolved settings to the types that the callable asks for, such as tuples."""
        single = {key: value for key, value in settings.items() if not self.is_searched(key)}
        changed = self._changed(single)
        values = dict(self._model.model_validate_json(json.dumps(changed)))
        return {name: values.get(f"setting {name}", values.get(name)) for name in changed}

    def _changed(self, settings: Mapping[str, Any]) -> dict[str, Any]:
        """Leave out the settings at their default, which needn't fit its own annotation."""
        return {
            name: value
            for name, value in settings.items()
            if not _same(value, self._defaults.get(name, _UNSTORABLE))
        }


def _settings_of(
    definition: Definition, positional: tuple[str, ...]
) -> tuple[dict[str, Parameter], bool]:
    """Return the parameters that a spec may set, and whether `**kwargs` takes any others."""
    signature = signature_of(definition.value)
    try:
        supplied = signature.bind_partial(*positional).arguments
    except TypeError as error:
        call = ", ".join([*positional, "**settings"])
        form = "built as Name" if inspect.isclass(definition.value) else "called as name"
        raise OwnCodeError(f"{definition.title} must be {form}({call})") from error
    by_name = (Parameter.POSITIONAL_OR_KEYWORD, Parameter.KEYWORD_ONLY)
    rest = [p for p in signature.parameters.values() if p.name not in supplied]
    takes_any = any(p.kind is Parameter.VAR_KEYWORD for p in rest)
    return {p.name: p for p in rest if p.kind in by_name}, takes_any


def signature_of(function: Any) -> inspect.Signature:
    # nn.Module's own constructor says that it takes anything, and takes nothing.
    constructing = next(
        (c for c in getattr(function, "__mro__", ()) if "__init__" in vars(c)), None
    )
    if constructing and constructing.__module__ == "torch.nn.modules.module":
        return inspect.Signature()
    return inspect.signature(function)


def _type_of(parameter: Parameter, function: Any) -> Any:
    """Return the annotation, or else the type that the default suggests."""
    if parameter.annotation is not Parameter.empty:
        owner = inspect.unwrap(function.__init__ if inspect.isclass(function) else function)
        alone = SimpleNamespace(__annotations__={"it": parameter.annotation})
        # An annotation may be any text, or a name that only a type checker can resolve.
        with suppress(Exception):
            names = getattr(owner, "__globals__", {})
            return typing.get_type_hints(alone, names, include_extras=True)["it"]
    suggested = {bool: bool, str: str, int: int | float, float: float}
    return suggested.get(type(parameter.default), Any)


def _require_number(value: object) -> object:
    if isinstance(value, bool) or not isinstance(value, int | float):
        raise ValueError("candidates must be numbers. Try other values as a grid")
    return value


def _same(value: object, default: object) -> bool:
    return value == default and isinstance(value, bool) == isinstance(default, bool)


def _as_json(value: object) -> object:
    try:
        return json.loads(json.dumps(value, allow_nan=False))
    except (TypeError, ValueError):
        return _UNSTORABLE


def _unstorable(settings: Mapping[str, Any]) -> list[str]:
    return [name for name, value in settings.items() if _as_json(value) is _UNSTORABLE]


def _error(key: str, message: str) -> InitErrorDetails:
    context = {"error": ValueError(message)}
    return InitErrorDetails(type="value_error", loc=(key,), input=None, ctx=context)
