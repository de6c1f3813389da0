"""Scenarios in specs, and specs without `[pretrain]`."""

import tomllib

import pytest
from jsonschema import Draft7Validator

from oml_runner.study.spec.schema import spec_schema
from support.commands import write_spec

BLURRED = """
dataset.kind = "mnist"
model.encoder = [{ kind = "linear", width = 8 }]
online.sgd = { kind = "sgd", lr_candidates = [0.1] }
evaluation.classes_per_task = 2
evaluation.scenario = { kind = "task_incremental", blur = 0.1 }
"""
TASK = {"kind": "task_incremental", "blur": 0.1}
PERMUTED = {"kind": "permuted", "tasks": 20}


@pytest.fixture
def child():
    write_spec(".", BLURRED, "parent")
    return lambda lines: f'extends = "parent"\n{lines}'


@pytest.mark.parametrize(
    ("line", "scenarios"),
    [
        ("evaluation.scenario.kind = 'permuted'", [PERMUTED]),
        ("online.sgd.evaluation.scenario = { kind = 'permuted' }", [PERMUTED]),
        ("pretrain.a = { kind = 'scratch', evaluation.scenario.kind = 'permuted' }", [PERMUTED]),
        ("evaluation.scenario.kind = 'task_incremental'", [TASK]),
        ("online.sgd.evaluation.scenario.blur = 0.2", [TASK | {"blur": 0.2}]),
        ("evaluation.scenario.blur = { grid = [0.1, 0.5] }", [TASK, TASK | {"blur": 0.5}]),
        (
            "evaluation.scenario.kind = { grid = ['task_incremental', 'domain_incremental'] }",
            [TASK, TASK | {"kind": "domain_incremental"}],
        ),
        (
            "evaluation.scenario.grid = [{ kind = 'permuted' }, { kind = 'task_incremental' }]",
            [PERMUTED, TASK | {"blur": 0}],
        ),
    ],
)
def test_another_kind_replaces_the_scenario_and_other_keys_merge(study, child, line, scenarios):
    for found in (study(text=child(line)), study(line, text=BLURRED)):
        assert [
            point.config.evaluation.scenario.model_dump() for point in found.points
        ] == scenarios
    Draft7Validator(spec_schema()).validate(tomllib.loads(line))


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("evaluation.scenario = 'permuted'", 'Write { kind = "permuted" }'),
        ("evaluation.scenario.grid = ['permuted', 'rotated']", 'Write { kind = "permuted" }'),
        ("evaluation.blur = 0.3", "Did you mean evaluation.scenario.blur?"),
        ("evaluation.scenario.tasks = 3", "tasks: unknown key. It needs another kind: permuted, "),
        ("evaluation.train_samples = 'All'", 'Write "all"'),
        ("online.sgd.on = ['oml']", "Choose from: scratch"),
        (
            "online.sgd.evaluation.scenario.blur = 0.2\nevaluation.scenario.blurr = 1",
            "tiny.toml: evaluation.scenario.blurr: unknown key",
        ),
        (
            "online.sgd.evaluation.scenario = { kind = 'rotated', degrees = 500 }",
            "tiny.toml: online.sgd.evaluation.scenario.degrees: should be less",
        ),
    ],
)
def test_a_mistake_has_its_place_and_its_fix(refusal, child, line, message):
    (said,) = refusal(text=child(line)).splitlines()
    assert message in said


def test_only_a_spec_without_pretraining_redraws_the_whole_network(study):
    (alone,) = study("online.sgd.on=['scratch']", text=BLURRED).points
    assert (alone.pretrain, alone.config.evaluation.reset) == ("scratch", "network")
    (trained,) = study("pretrain.oml.kind=oml", text=BLURRED).points
    assert (trained.pretrain, trained.config.evaluation.reset) == ("oml", "last_layer")


@pytest.mark.parametrize("table", ["evaluation", "online.sgd.evaluation"])
def test_no_role_makes_a_key_of_the_scenario_tunable(refusal, table):
    axis = f"{table}.scenario.blur={{ grid = [0.1, 0.2], role = 'hyperparameter' }}"
    assert f": {table}.scenario.blur: can't be a hyperparameter" in refusal(axis, text=BLURRED)
