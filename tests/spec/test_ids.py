"""An id changes with whatever changes a result, and with nothing else."""

import json
from typing import Annotated

import pytest
from hypothesis import given
from hypothesis import strategies as st

from oml_runner.core.settings import Added, Settings
from oml_runner.datasets.sine import Sine
from oml_runner.io.toml_file import as_toml
from oml_runner.learners.base import Learner
from oml_runner.methods.trained import TrainedMethod
from oml_runner.study.configs import RunConfig
from oml_runner.study.planning import identity
from support.commands import TINY_SINE
from support.released import with_released_defaults

BARE_SINE = """
dataset.kind = "sine"
model.encoder = [{ kind = "linear", width = 4 }]
pretrain.oml.kind = "oml"
online.sgd.kind = "sgd"
"""
DATASETS = {
    "sine": {},
    "omniglot": {},
    "mini_imagenet": {},
    "image_folder": {"folder": "pets", "train": ["a*"], "test": ["b*"]},
}


def ids(config, fingerprint="data"):
    pretraining = identity.pretraining_id(config, fingerprint)
    return pretraining, identity.evaluation_id(config, pretraining)


def ids_of(study):
    (point,) = study.points
    return ids(point.config)


def tables(dataset="sine", pretrain="oml", online="sgd"):
    layers = [{"kind": "conv", "channels": 4}, {"kind": "linear", "width": 4}]
    return {
        "dataset": {"kind": dataset, **DATASETS[dataset]},
        "model": {"encoder": layers[1:] if dataset == "sine" else layers},
        "pretrain": {"kind": pretrain},
        "online": {"kind": online},
    }


# If one of these changes, everyone's stored results count as new. To add a field, mark it `Added`.
PINNED = {
    ("sine", "oml", "sgd"): ("61dbd127f9884c18", "1020ffde6e14cf57"),
    ("sine", "pretraining", "adam"): ("260aecdee247bb1b", "78b126c2cd40286f"),
    ("sine", "scratch", "oracle"): ("dd72db59d9de3eac", "aa4e90c96d37d8f9"),
    ("omniglot", "srnn", "approx_iid"): ("a3a138a9322174bf", "1773929b0f72e844"),
    ("omniglot", "maml_rep", "replay"): ("371221aa0b23ad00", "96f5e0d55240651b"),
    ("omniglot", "anml", "mer"): ("4a9ac399a9240dfb", "c7e370e8dc44dcce"),
    ("mini_imagenet", "oml", "ewc"): ("c5601d2811e45d62", "50ed10dc6d132e41"),
    ("image_folder", "oml", "prototypes"): ("bb5f6f2805e8bdf1", "7d8a18fad204f037"),
}


@pytest.mark.parametrize("kinds", PINNED, ids="-".join)
def test_the_changelogs_lines_restore_the_ids_of_the_release(kinds):
    assert ids(RunConfig.model_validate(with_released_defaults(tables(*kinds)))) == PINNED[kinds]


settings = st.fixed_dictionaries(
    {
        "pretrain": st.fixed_dictionaries(
            {"steps": st.integers(1, 2), "lr": st.sampled_from([1, 1.0, 0.5])}
        ),
        "online": st.fixed_dictionaries({"lr_candidates": st.sampled_from([[1], [1.0], [1, 2]])}),
        "evaluation": st.fixed_dictionaries({"streams": st.integers(1, 2)}),
    }
)


def configured(chosen):
    base = tables()
    return RunConfig.model_validate(base | {k: base.get(k, {}) | v for k, v in chosen.items()})


@given(settings, settings)
def test_ids_are_equal_exactly_when_the_settings_are(first, second):
    for mixed in (second, *(first | {table: second[table]} for table in second)):
        ours, theirs = ids(configured(first)), ids(configured(mixed))
        assert (ours[0] == theirs[0]) == (first["pretrain"] == mixed["pretrain"])
        assert (ours[1] == theirs[1]) == (first == mixed)


@given(st.sampled_from(list(PINNED)), st.randoms())
def test_writing_out_every_default_in_any_order_keeps_the_ids(kinds, random):
    def shuffled(pairs):
        return dict(random.sample(pairs, len(pairs)))

    config = RunConfig.model_validate(tables(*kinds))
    explicit = json.loads(config.model_dump_json(), object_pairs_hook=shuffled)
    assert ids(RunConfig.model_validate(explicit)) == ids(config)


@pytest.mark.parametrize(
    "same",
    [
        *(f"evaluation.{key}={as_toml(value)}" for key, value in Sine.protocol_defaults.items()),
        "evaluation.learned=[10,9,8,7,6,5,4,3,2,1]",
        "evaluation.frozen_layers=1",
        "evaluation.frozen_layers=encoder",
        "dataset.id_scale=3",
        "dataset.id_scale=3.0",
        "pretrain.oml.weight_decay=0",
        "pretrain.oml.weight_decay=-0.0",
        "pretrain.oml.lr={grid=[0.003]}",
        "pretrain.oml.validation={}",
        "description=other",
        "checkpoint_seconds=5",
    ],
)
def test_another_spelling_keeps_the_ids(study, same):
    assert ids_of(study(same, text=BARE_SINE)) == ids_of(study(text=BARE_SINE))


def test_labels_and_folders_are_no_part_of_an_id(study):
    assert ids_of(study(text=TINY_SINE.replace("pretrain.oml", "pretrain.mine"))) == ids_of(study())
    moved = tables("image_folder")
    moved["dataset"]["folder"] = "elsewhere"
    assert ids(RunConfig.model_validate(moved)) == ids(
        RunConfig.model_validate(tables("image_folder"))
    )


def test_scratch_freezes_nothing_by_default(study):
    scratch = BARE_SINE.replace('kind = "oml"', 'kind = "scratch"')
    assert ids_of(study(text=scratch)) == ids_of(study("evaluation.frozen_layers=0", text=scratch))


def test_the_data_the_seed_and_smoke_change_both_ids():
    config = RunConfig.model_validate(tables())
    changed = [config.model_copy(update=change) for change in ({"seed": 1}, {"smoke": True})]
    found = [ids(config), ids(config, "other data"), *map(ids, changed)]
    assert len({one for pair in found for one in pair}) == 8


def test_a_revision_changes_the_ids_that_depend_on_it(monkeypatch):
    config = RunConfig.model_validate(tables())
    before = ids(config)
    monkeypatch.setattr(Learner, "revision", Learner.revision + 1)
    assert [a == b for a, b in zip(ids(config), before, strict=True)] == [True, False]
    monkeypatch.setattr(TrainedMethod, "revision", TrainedMethod.revision + 1)
    assert ids(config)[0] != before[0]


def test_an_added_field_is_hashed_unless_it_has_its_earlier_value():
    class Later(Settings):
        steps: int = 1
        momentum: Annotated[float, Added(0.0)] = 0.9

    assert identity.canonical(Later(momentum=0)) == {"steps": 1}
    assert identity.canonical(Later()) == {"steps": 1, "momentum": 0.9}
