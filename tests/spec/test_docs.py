"""docs/specs.md stays in step with the code. Run this file to write its tables of keys again."""

import itertools
import re
import shlex
import typing
from collections import Counter
from pathlib import Path

import pytest
from pydantic import BaseModel

from oml_runner.core.settings import Tunable
from oml_runner.datasets.images import Jitter
from oml_runner.datasets.sine import Sine
from oml_runner.io.toml_file import MAX_BYTES, MAX_DEPTH, as_toml
from oml_runner.layers.model import LAYERS, Model
from oml_runner.methods.trained import Validation
from oml_runner.scenarios.protocol import Evaluation
from oml_runner.study import limits
from oml_runner.study.configs import RunConfig
from oml_runner.study.spec import outline
from oml_runner.study.spec.document import MAX_PARENTS
from oml_runner.study.spec.keys import models_of
from oml_runner.study.spec.schema import EXTENDS, ON
from oml_runner.study.spec.search import ArmSearch
from oml_runner.study.spec.study import MAX_RUNS, expand

PAGE = Path(__file__).parents[2] / "docs" / "specs.md"
MARK = "<!-- Everything below is generated. -->\n"
MANUAL, _, REFERENCE = PAGE.read_text(encoding="utf-8").partition(MARK)

TABLES = {
    "The top level": [outline.Outline],
    "`[dataset]`": list(models_of("dataset").values()),
    "`dataset.jitter`": [Jitter],
    "`[model]`": [Model],
    "Layers of `model.encoder` and `model.gate`": list(LAYERS.built_in.values()),
    "`[pretrain.LABEL]`": list(models_of("pretrain").values()),
    "`pretrain.LABEL.validation`": [Validation],
    "`[online.LABEL]`": list(models_of("online").values()),
    "The search of an arm": [ArmSearch],
    "`[evaluation]`": [Evaluation],
    "`evaluation.scenario`": list(models_of("evaluation.scenario").values()),
    "Entries of `evaluation.metrics`": list(models_of("evaluation.metrics").values()),
}
OUTSIDE_THE_MODELS = {"The top level": {"extends": EXTENDS}, "`[online.LABEL]`": {"on": ON}}
BOUNDS = {"minimum": "≥", "exclusiveMinimum": ">", "maximum": "≤", "exclusiveMaximum": "<"}


def kinds_of(model):
    return typing.get_args(model.model_fields["kind"].annotation)


def code(value):
    return f"`{as_toml(value)}`"


def type_of(field):
    if members := field.get("anyOf"):
        if "$ref" in members[0] or "anyOf" in members[0]:
            return "table"
        return " or ".join(type_of(member) for member in members if member != {"type": "null"})
    if "enum" in field or "const" in field:
        return ", ".join(map(code, field.get("enum") or [field["const"]]))
    if field.get("type") == "array":
        return f"list of {type_of(field['items'])}"
    if field.get("type", "object") == "object":
        return "table"
    bounds = (f"{s} {field[w]:,}" for w, s in BOUNDS.items() if field.get(w, 10**9) != 10**9)
    return f"{field['type']} {', '.join(bounds)}".strip()


def default_of(model, name):
    field = model.model_fields[name]
    if field.is_required():
        return "required"
    if field.default is None:
        return "none"
    if isinstance(field.default, BaseModel):
        return "see below"
    on_sine = Sine.protocol_defaults.get(name) if model is Evaluation else None
    return code(field.default) + ("" if on_sine is None else f"; on sine {code(on_sine)}")


def key_row(name, field, default, role=""):
    return f"`{name}`", type_of(field), default, " ".join(field["description"].split()) + role


def role_of(model, name):
    """Stated only where it isn't that of the rest of its table."""
    return " A hyperparameter." * (Tunable in model.model_fields[name].metadata)


def table(header, rows):
    first, *rest = (f"| {' | '.join(row)} |" for row in [header, *rows])
    return "\n".join([first, "|---" * len(header) + "|", *rest])


def section(title, models):
    """Each key is listed once, with the kinds that take it."""
    owners = {}
    for name, field in OUTSIDE_THE_MODELS.get(title, {}).items():
        owners[key_row(name, field, "none")] = models
    for model in models:
        for name, field in model.model_json_schema()["properties"].items():
            if name != "kind":
                row = key_row(name, field, default_of(model, name), role_of(model, name))
                owners.setdefault(row, []).append(model)
    yield f"### {title}"
    if len(models) > 1:
        yield table(["`kind`", "What it is"], [(code(*kinds_of(m)), m.__doc__) for m in models])
    groups = {}
    for row, takers in owners.items():
        groups.setdefault(tuple(takers), []).append(row)
    for takers, rows in sorted(groups.items(), key=lambda group: -len(group[0])):
        if len(models) > 1:
            yield f"Keys of {', '.join(f'`{kinds_of(model)[0]}`' for model in takers)}:"
        yield table(["Key", "Type", "Default", "Meaning"], rows)


def reference():
    return "".join(f"\n{part}\n" for entry in TABLES.items() for part in section(*entry))


def test_the_tables_of_keys_are_current():
    assert reference() == REFERENCE, "run: python tests/spec/test_docs.py"


def test_every_model_has_a_table():
    listed = {model.__name__ for models in TABLES.values() for model in models}
    assert listed == {"Outline", "ArmSearch", *RunConfig.model_json_schema()["$defs"]}


def test_the_example_has_the_runs_that_the_text_counts(study):
    example = study(text=re.search(r"```toml\n(.*?)```", MANUAL, re.DOTALL)[1])
    pretrainings = {
        point.config.model_dump_json(exclude={"online", "evaluation"}) for point in example.points
    }
    counts = [len(example.seeds) * len(runs) for runs in (pretrainings, example.points)]
    assert "{} pretrainings and {} evaluations".format(*counts) in MANUAL


def test_the_search_has_the_points_that_the_text_counts(study):
    arms = re.search(r"## Searches.*?```toml\n(.*?)```", MANUAL, re.DOTALL)[1]
    points = study(text=f'extends = "omniglot_best"\n{arms}').points
    counts = Counter(point.pretrain for point in points if point.online == points[0].online)
    assert f"`episodes` has {counts['episodes']} points, and `srnn` has {counts['srnn']}" in MANUAL


@pytest.mark.parametrize("line", re.findall(r"^oml-run quickstart --set.*", MANUAL, re.MULTILINE))
def test_the_examples_of_set_change_the_study(line):
    overrides = shlex.split(line, comments=True)[3::2]
    assert expand("quickstart", overrides).points != expand("quickstart").points


def test_the_limits_are_the_real_ones():
    for stated in (
        f"| {MAX_BYTES:,} bytes, nested {MAX_DEPTH} deep |",
        f"| {outline.MAX_ARMS} each, with labels of {outline.MAX_LABEL_LENGTH} characters |",
        *(f"| {limit:,} |" for limit in (MAX_PARENTS, MAX_RUNS, limits.MAX_CANDIDATES)),
        *(f"| {limit:,} |" for limit in (limits.MAX_WEIGHTS, limits.MAX_BYTES)),
    ):
        assert stated in MANUAL


def test_the_cuts_of_smoke_are_the_real_ones():
    for name, models in {
        "pretrain": models_of("pretrain").values(),
        "pretrain.validation": [Validation],
        "online": models_of("online").values(),
        "evaluation": [Evaluation],
    }.items():
        ancestors = (ancestor for model in models for ancestor in model.__mro__)
        cuts = {cut for a in ancestors for cut in vars(a).get("smoke_limits", {}).items()}
        (row,) = re.findall(rf"^\| `{name}` \| (`\w+` \d.*) \|$", MANUAL, re.MULTILINE)
        assert set(row.split(", ")) == {f"`{key}` {most}" for key, most in cuts}


def source_columns():
    """Each column of the sources' tables, as its spec, its arm and its cells."""
    for lines in re.findall(r"^\| \| Report.*?\n\n", MANUAL, re.MULTILINE | re.DOTALL):
        rows = [line.split("|")[2:-1] for line in lines.strip().splitlines()]
        for heading, _, *cells in zip(*rows, strict=True):
            yield (*re.findall(r"`(\w+)`", heading), cells)


def arm(spec, label, cells=()):
    settings = re.findall(r"`([\w.]+=\S+)`", " ".join(cells))
    study = expand(spec, [f"pretrain.{label}.{setting}" for setting in settings])
    return [point.config for point in study.points if point.pretrain == label]


@pytest.mark.parametrize("column", range(6))
def test_each_source_is_the_shipped_arm_that_its_column_names(column):
    spec, label, cells = list(source_columns())[column]
    configs = arm(spec, label)
    assert arm(spec, label, cells) == configs
    model, cells = configs[0].model, [cell.strip() for cell in cells]
    if spec.startswith("sine"):
        runs = itertools.groupby(layer.width for layer in model.encoder)
        assert ", ".join(f"{len(list(run))} × {width}" for width, run in runs) in cells
    else:
        assert [layer.stride for layer in model.encoder] == [2, 1, 2, 1, 2, 2]
        assert any(f"`[online.{config.online.kind}]`" in cells for config in configs)


def test_the_reports_code_is_expressible_too():
    departures = re.findall(r"departs from its text with (.*?)\n\n", MANUAL, re.DOTALL)
    for spec, settings in zip(("omniglot_report", "sine_report"), departures, strict=True):
        assert arm(spec, "oml", [settings]) != arm(spec, "oml")


if __name__ == "__main__":
    PAGE.write_text(MANUAL + MARK + reference(), encoding="utf-8")
