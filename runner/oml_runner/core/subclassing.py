"""Make a user's subclass of a kind ready for a spec, or say what keeps it from that."""

import difflib
import inspect
from typing import Any

from pydantic import TypeAdapter, ValidationInfo, create_model, field_validator
from pydantic_core import PydanticSerializationError, to_json

from oml_runner.core.console.messages import say_once
from oml_runner.core.errors import OwnCodeError, suggest
from oml_runner.core.kind import Kind
from oml_runner.core.own.frames import calling_own_code
from oml_runner.core.own.reference import Definition


def kind_for(definition: Definition, parent: type[Kind]) -> type[Kind]:
    """Return a class whose `kind` is the user's text. `parent` is theirs, or wraps theirs."""
    lineage = parent.__mro__
    ours = next(c for c in lineage if c.__module__.startswith("oml_runner."))
    assert issubclass(ours, Kind)
    _check(definition.title, parent, lineage[: lineage.index(ours)], ours)
    validators: dict[str, Any] = {}
    if fields := parent.model_fields.keys() - ours.model_fields.keys():
        validators["_from_toml"] = field_validator(*fields, mode="before")(_from_toml)
    with calling_own_code(f"{definition.title} can't be used"):
        parent.model_rebuild()
        own = create_model(
            definition.name, __base__=parent, __validators__=validators, kind=(str, ...)
        )
    own.definition = definition
    # A user's revision is part of the definition. The id needs that of our code too.
    own.revision = ours.revision
    return own


def _from_toml(cls: type[Kind], value: object, info: ValidationInfo) -> object:
    """Read a value as from JSON, so that a list can be a tuple, and a string a path or an enum."""
    annotation: Any = cls.model_fields[info.field_name or ""].annotation
    try:
        return TypeAdapter(annotation).validate_json(to_json(value), strict=True)
    except PydanticSerializationError as error:
        raise ValueError("can't be stored as a setting. Drop its annotation") from error


def _check(title: str, model: type[Kind], theirs: tuple[type, ...], ours: type[Kind]) -> None:
    if missing := sorted(model.__abstractmethods__):
        raise OwnCodeError(f"{title} has no method {' or '.join(missing)}")
    defined = {name: value for ancestor in theirs for name, value in vars(ancestor).items()}
    if "__init__" in defined:
        raise OwnCodeError(
            f"{title} can't have an __init__, nor be a dataclass. Write each setting as an "
            "annotated attribute, as in `penalty: float = 0.1`"
        )
    for name in defined.get("smoke_limits", {}).keys() - model.model_fields.keys():
        fix = suggest(name, model.model_fields)
        raise OwnCodeError(f"{title}: smoke_limits names {name!r}, which is no setting. {fix}")
    hooks = [name for name in dir(ours) if name not in defined and not name.startswith("_")]
    for name, value in defined.items():
        if inspect.isfunction(value) and not hasattr(ours, name):
            for hook in difflib.get_close_matches(name, hooks, n=1, cutoff=0.85):
                say_once(f"Note: {title} has a method {name}. Did you mean to override {hook}?")
