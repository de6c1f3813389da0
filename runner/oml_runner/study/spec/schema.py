"""A JSON Schema of the spec file as people write it, for completion in editors.

The models describe one resolved run. A file also has grids, arms and overrides, and its tables
may be partial, because a parent or an arm can supply the rest.
"""

from typing import Any

from oml_runner.study.configs import RunConfig
from oml_runner.study.spec.axes import RANGES, ROLES
from oml_runner.study.spec.keys import OVERRIDES, SHARED_TABLES
from oml_runner.study.spec.outline import Outline
from oml_runner.study.spec.search import ArmSearch

Schema = dict[str, Any]

EXTENDS: Schema = {
    "type": "string",
    "description": "A parent spec: a path relative to this file, or a shipped spec's name.",
}
ON: Schema = {
    "type": "array",
    "items": {"type": "string"},
    "minItems": 1,
    "description": "The pretraining arms to evaluate. Left out: all of them.",
}
OWN_KIND: Schema = {
    "type": "string",
    "pattern": ":",
    "description": 'Your own code, as "file.py:Name" or "package.module:Name".',
}
_OWN_TABLE: Schema = {"type": "object", "required": ["kind"], "properties": {"kind": OWN_KIND}}
_TWO_NUMBERS: Schema = {"type": "array", "items": {"type": "number"}, "minItems": 2, "maxItems": 2}
_RANGE: Schema = {"description": "Draw a number between these two."} | _TWO_NUMBERS
_NOTES = ("description", "default")


def spec_schema() -> Schema:
    resolved = _for_editors(RunConfig.model_json_schema(ref_template="#/definitions/{model}"))
    models: dict[str, Schema] = resolved["$defs"]
    tables: dict[str, Schema] = resolved["properties"]
    metric = models["Evaluation"]["properties"]["metrics"]["items"]
    built_in = [models[name]["properties"]["kind"]["const"] for name in _members(metric)]
    metric["anyOf"] += [{"enum": built_in}, OWN_KIND]  # A metric may be its kind alone.
    definitions = {name: _partial(model) for name, model in models.items()}
    scenario = models["Evaluation"]["properties"]["scenario"]
    for union in (tables["dataset"], tables["pretrain"], tables["online"], scenario):
        kinds = [models[name]["properties"]["kind"]["const"] for name in _members(union)]
        axis_of_kinds = _axis({"anyOf": [{"enum": kinds}, OWN_KIND]})
        for name in _members(union):
            definitions[name]["properties"]["kind"]["anyOf"][1] = axis_of_kinds
    top = _for_editors(Outline.model_json_schema())["properties"]
    for name in SHARED_TABLES:
        top[name] = {"description": top[name]["description"], "allOf": [tables[name]]}
    for group, overridable in OVERRIDES.items():
        top[group]["additionalProperties"] = tables[group]
        extra = {name: tables[name] for name in overridable}
        extra |= _for_editors(ArmSearch.model_json_schema())["properties"]
        for name in _members(tables[group]):
            definitions[name]["properties"] |= extra | ({"on": ON} if group == "online" else {})
    return {
        # The newest draft that editors widely understand.
        "$schema": "http://json-schema.org/draft-07/schema#",
        "title": "oml-runner spec",
        "type": "object",
        "properties": {"extends": EXTENDS, **top},
        "additionalProperties": False,
        "definitions": definitions,
    }


def _for_editors(schema: Any) -> Any:
    """Drop pydantic's titles, and add a user's own code beside each choice of kinds."""
    if isinstance(schema, list):
        return [_for_editors(entry) for entry in schema]
    if not isinstance(schema, dict):
        return schema
    kept = {word: _for_editors(value) for word, value in schema.items() if word != "title"}
    if "$ref" in kept.get("anyOf", [{}])[0]:
        kept["anyOf"].append(_OWN_TABLE)
    return kept


def _members(union: Schema) -> list[str]:
    return [member["$ref"].rpartition("/")[2] for member in union["anyOf"] if "$ref" in member]


def _partial(model: Schema) -> Schema:
    table = {word: value for word, value in model.items() if word != "required"}
    return table | {"properties": {k: _or_grid(v) for k, v in model["properties"].items()}}


def _or_grid(field: Schema) -> Schema:
    value = {word: entry for word, entry in field.items() if word not in _NOTES}
    if "items" in value:
        value["items"] = _or_grid(value["items"])
    notes = {word: field[word] for word in _NOTES if word in field}
    return notes | {"anyOf": [value, _axis(value)]}


def _axis(value: Schema) -> Schema:
    values = {"type": "array", "items": value, "minItems": 1}
    forms: Schema = {
        "grid": values | {"description": "Run once for each of these values."},
        "choice": values | {"description": "Draw one of these values."},
    }
    if any(part.get("type") in ("number", "integer") for part in value.get("anyOf", [value])):
        forms |= dict.fromkeys(RANGES, _RANGE)
    return {
        "type": "object",
        "properties": forms | {"zip": {"type": "string"}, "role": {"enum": list(ROLES)}},
        "anyOf": [{"required": ["zip"]}, {"properties": {"grid": {"uniqueItems": True}}}],
        "oneOf": [{"required": [form]} for form in forms],
        "additionalProperties": False,
    }
