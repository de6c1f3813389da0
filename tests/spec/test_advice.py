"""Whatever a refusal tells the user to write is accepted."""

import re

import pytest

from oml_runner.core.errors import InputError

# Each key, and how many of the slips get advice at least.
KEYS = {
    "seeds": 9,
    "checkpoint_seconds": 4,
    "model.head_widths": 7,
    "model.unit_length": 2,
    "evaluation.streams": 3,
    "evaluation.learned": 7,
    "evaluation.frozen_layers": 4,
    "pretrain.oml.steps": 3,
    "pretrain.oml.lr": 5,
    "pretrain.oml.draw_seed": 3,
    "online.sgd.lr_candidates": 7,
}
SLIPS = [
    *("0,1", "1,2", "0,5", "(1, 2)", "2", "2.0", "0.0", "-1", '"2"', "True", "word", "a,b"),
    *("[1, 2]", "[1, 1]", "[0, -1]", "[]", "[[1], [2]]", '["1", "2"]', "[true, false]", "1e40"),
]
ADVICE = re.compile(
    r"\. (?:Write|For one value, write|To try each value, write) (.*)\.$", re.MULTILINE
)


def advised_values(study, key):
    """Yield what the refusal of each slip tells the user to write instead."""
    for slip in SLIPS:
        try:
            study(f"{key}={slip}")
        except InputError as error:
            if advice := ADVICE.findall(str(error)):
                # Where each entry of a list gets its own advice, all of it is followed.
                yield f"[{', '.join(advice)}]" if f"{key}[" in str(error) else advice[0]


@pytest.mark.parametrize("key", KEYS)
def test_each_suggested_value_is_accepted(study, key):
    values = list(advised_values(study, key))
    assert len(values) >= KEYS[key]
    for value in values:
        study(f"{key}={value}")


@pytest.mark.parametrize("key", ["dataset.kind", "dataset.id_order"])
def test_no_value_is_suggested_where_none_would_be_accepted(study, key):
    assert list(advised_values(study, key)) == []


@pytest.mark.parametrize(
    ("override", "advice"),
    [
        ("seeds=0,1", "[0, 1]"),
        ("seeds=3", "[3]"),
        ("pretrain.oml.lr=0,5", "0.5"),
        ('pretrain.oml.steps="20"', "20"),
        ("model.unit_length=True", "true"),
        ("pretrain.oml.steps=[1, 2]", "{ grid = [1, 2] }"),
    ],
)
def test_a_common_slip_gets_its_fix(refusal, override, advice):
    assert ADVICE.search(refusal(override))[1] == advice
