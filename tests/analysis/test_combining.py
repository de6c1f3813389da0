"""Several studies or folders in one comparison."""

import gzip
from pathlib import Path

import pytest

from oml_analysis import comparisons_table, load_studies, scores_table
from oml_analysis.reading import combining
from running.project import Project
from support.studies import FakePoint, scoring, write_study


def test_arms_of_two_studies_are_compared_and_a_shared_run_counts_once(tmp_path):
    write_study(tmp_path, [scoring(0.5, "oml"), scoring(0.25, "srnn")], (0, 1), "paper")
    write_study(tmp_path, [scoring(0.5, "oml"), scoring(0.75, "mine")], (0, 1), "new")
    study = load_studies(tmp_path, ["paper", "new"])
    assert list(study.pretrain.values) == ["oml", "oml", "srnn", "srnn", "mine", "mine"]
    first = comparisons_table(study).iloc[1]
    assert (first["first"], first["second"], first["difference"]) == ("mine/sgd", "srnn/sgd", 0.5)


def test_two_folders_pool_the_seeds_of_an_arm(tmp_path):
    write_study(tmp_path / "laptop", [FakePoint()], (0, 1))
    write_study(tmp_path / "cluster", [FakePoint()], (1, 2))
    table = scores_table(load_studies([tmp_path / "laptop", tmp_path / "cluster"]))
    assert table["Seeds"].tolist() == [3]


@pytest.mark.parametrize(
    ("other", "expected"),
    [
        ({"features": 64}, [["oml (a)", "sgd"], ["oml (b)", "sgd"]]),
        ({"axes": {"lr": 1}}, [["oml (a)", "sgd"], ["oml (b)", "sgd"]]),
        ({"learner": "adam"}, [["oml", "sgd (a)"], ["oml", "sgd (b)"]]),
        ({"evaluation": {"train_samples": 5}}, [["oml", "sgd (a)"], ["oml", "sgd (b)"]]),
    ],
    ids=str,
)
def test_one_label_for_two_things_is_never_pooled(tmp_path, other, expected):
    write_study(tmp_path / "a", [FakePoint()], (0,))
    write_study(tmp_path / "b", [FakePoint(**other)], (1,))
    table = scores_table(load_studies([tmp_path / "a", tmp_path / "b"]))
    assert table[["Pretraining", "Online"]].to_numpy().tolist() == expected


def test_studies_on_other_data_are_not_compared(tmp_path):
    write_study(tmp_path, [FakePoint("oml")], name="a")
    write_study(tmp_path, [FakePoint("srnn", dataset="mini_imagenet")], name="b")
    study = load_studies(tmp_path)
    conditions = scores_table(study)["Condition"].tolist()
    assert conditions == ["streams.kind=omniglot", "streams.kind=mini_imagenet"]
    assert comparisons_table(study).empty


def test_a_seed_of_format_1_pools_with_todays(tmp_path):
    stored = Path(__file__).parents[1] / "fixtures" / "format_1"
    old, new = (Project(tmp_path / name, (stored / "study.toml").read_text()) for name in "ab")
    old.store.write_manifest(old.plan(prepare=True).manifest)
    old.store.result(old.ids()[1]).write_bytes(
        gzip.decompress((stored / "result.nc.gz").read_bytes())
    )
    new.work("seeds=[7]")
    assert scores_table(load_studies([old.store.root, new.store.root]))["Seeds"].tolist() == [2]


def test_combining_imports_no_code_that_a_stored_config_names(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "theirs.py").write_text("open('ran', 'w').close()")
    combining._as_in_ids("online", '{"kind": "theirs.py:Learner"}')
    assert not (tmp_path / "ran").exists()
