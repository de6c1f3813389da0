"""Whatever a refusal tells the user to write is accepted."""

import re

import pytest

from oml_runner.core.errors import InputError

KEYS = [
    *("seeds", "checkpoint_seconds", "dataset.kind", "dataset.id_order", "model.head_widths"),
    *("model.unit_length", "evaluation.streams", "evaluation.learned", "evaluation.frozen_layers"),
    *(
        "pretrain.oml.steps",
        "pretrain.oml.lr",
        "pretrain.oml.draw_seed",
        "online.sgd.lr_candidates",
    ),
]
SLIPS = [
    *("0,1", "1,2", "0,5", "(1, 2)", "2", "2.0", "0.0", "-1", '"2"', "True", "word", "a,b"),
    *("[1, 2]", "[1, 1]", "[0, -1]", "[]", "[[1], [2]]", '["1", "2"]', "[true, false]", "1e40"),
]
ADVICE = re.compile(
    r"\. (?:Write|For one value, write|To try each value, write) (.*)\.$", re.MULTILINE
)


@pytest.mark.parametrize("key", KEYS)
def test_each_suggested_value_is_accepted(study, key):
    for slip in SLIPS:
        try:
            study(f"{key}={slip}")
        except InputError as error:
            if advice := ADVICE.findall(str(error)):
                # Where each entry of a list gets its own advice, all of it is followed.
                study(
                    f"{key}=[{', '.join(advice)}]"
                    if f"{key}[" in str(error)
                    else f"{key}={advice[0]}"
                )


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
