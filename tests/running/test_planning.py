"""What a study has left to do, and what is refused before anything is written."""

import os
import tempfile
from pathlib import Path

import pytest

from oml_runner.core.errors import InputError
from oml_runner.study.storage.store import Store
from running.project import TINY_IMAGES, Project
from support.images import write_image_folder


def new_and_done(plan):
    return [(of_kind["new"], of_kind["done"]) for of_kind in plan.counts().values()]


def finished_files(project):
    return project.stamps("pretrain/*/weights.pt") | project.stamps("runs/*.nc")


def test_a_second_run_does_nothing(project):
    assert new_and_done(project.plan("seeds=[0,1]")) == [(2, 0), (2, 0)]
    assert project.work("seeds=[0,1]") == [0, 0]
    assert new_and_done(project.plan("seeds=[0,1]")) == [(0, 2), (0, 2)]
    assert project.work("seeds=[0,1]") == []


def test_a_new_grid_value_runs_only_its_own_points(project):
    project.work("pretrain.oml.lr={grid=[0.001,0.002]}")
    before, wider = finished_files(project), "pretrain.oml.lr={grid=[0.003,0.002,0.001]}"
    assert new_and_done(project.plan(wider)) == [(1, 2), (1, 2)]
    assert project.work(wider) == [0]
    assert len(finished_files(project).items() - before.items()) == 2


def test_evaluations_and_studies_share_a_pretraining(project):
    assert project.work("evaluation.streams={grid=[2,3]}", "online.adam.kind=adam") == [0]
    weights = project.stamps("pretrain/*/weights.pt")
    text = project.text.replace("pretrain.oml", "pretrain.renamed").replace('"sgd"', '"oracle"')
    other = Project(project.folder, text, "other")
    assert new_and_done(other.plan()) == [(0, 1), (1, 0)]
    assert other.work() == [0]
    assert other.stamps("pretrain/*/weights.pt") == weights
    assert (len(weights), len(other.stamps("runs/*.nc"))) == (1, 5)
    assert other.store.studies() == ["other", "tiny"]


def test_arms_with_the_same_settings_are_one_run_under_two_labels(project):
    plan = project.plan('pretrain.twin={kind="oml",steps=5}')
    assert new_and_done(plan) == [(1, 0), (1, 0)]
    assert [run["pretrain"] for run in plan.manifest["runs"]] == ["oml", "twin"]


def test_smoke_never_counts_for_the_real_study_even_if_it_cuts_nothing(project):
    already_tiny = [
        "pretrain.oml.steps=1",
        "pretrain.oml.validation={learned=1,streams=1,lr_candidates=[0.1]}",
        "online.sgd.lr_candidates=[0.001]",
        "evaluation={learned=[1],streams=1,tuning_streams=1}",
        "evaluation={test_samples=1,representation_samples=4}",
    ]
    assert project.work(*already_tiny, smoke=True) == [0]
    assert project.store.studies() == ["tiny-smoke"]
    assert new_and_done(project.plan(*already_tiny)) == [(1, 0), (1, 0)]


def test_only_runs_its_arms_and_keeps_the_whole_study_in_the_manifest(project):
    plan = project.plan("pretrain.scratch.kind=scratch", only=["scratch"])
    assert [unit.pretraining.label for unit in plan.units] == ["scratch seed=0"]
    assert [run["pretrain"] for run in plan.manifest["runs"]] == ["oml", "scratch"]


def test_a_changed_spec_replaces_its_manifest_and_keeps_the_old_results(project):
    project.work()
    project.work("seeds=[1]")
    assert [run["seed"] for run in project.store.read_manifest("tiny")["runs"]] == [1]
    assert project.work() == []


def test_labels_never_name_files(project, tmp_path):
    project.text = project.text.replace("pretrain.oml", 'pretrain."../../../escaped"')
    assert project.work() == [0]
    assert not [path for path in tmp_path.rglob("*") if "escaped" in path.name]
    assert project.store.read_manifest("tiny")["runs"][0]["pretrain"] == "../../../escaped"


def test_the_same_images_in_another_place_are_the_same_runs_and_others_are_not(tmp_path):
    def ids(folder, images):
        write_image_folder(tmp_path / folder, ["a", "b", "c"], images)
        dataset = f'dataset={{kind="image_folder",folder="{folder}",train=["a"],test=["b","c"]}}'
        text = TINY_IMAGES.replace(", validation_alphabets = 2", "")
        protocol = 'evaluation={learned=[2],tune_on="train_images"}'
        return Project(tmp_path, text).ids(dataset, protocol, "pretrain.oml={tasks=1,remember=0}")

    assert ids("here", 20) == ids("there", 20) != ids("more", 21)


@pytest.mark.parametrize(
    ("line", "key", "expected"),
    [
        ("evaluation.learned = [7]", "", "the 6 test classes are too few"),
        ("evaluation.train_samples = 16", "", "needs 21 images"),
        (
            "evaluation = { train_samples = 1, tune_on = 'held_out_images' }",
            "evaluation.train_samples",
            "nothing to learn",
        ),
        ("pretrain.oml.shots = 20", "", "needs 24 images"),
        ("pretrain.oml.tasks = 13", "", "only 12 classes"),
        ("pretrain.oml.remember = 12", "", "only 10 other classes"),
        ("model.outputs = 11", "", "the 12 training classes"),
        (
            "dataset.validation_alphabets = 0\nevaluation.tune_on = 'validation'",
            "dataset",
            "no validation classes",
        ),
        ("dataset.validation_alphabets = 6", "", "leaves none"),
        ("pretrain.oml.dataset.validation_alphabets = 6", "", "leaves none"),
    ],
)
def test_more_than_the_data_has(images, line, key, expected):
    child = Project(images.folder, f"extends = '{images.spec}'\n{line}", "child", images.data)
    with pytest.raises(InputError) as caught:
        child.plan("seeds=[0,1]", "online.adam.kind=adam", prepare=True)
    (message,) = str(caught.value).splitlines()
    assert message.startswith(f"{child.spec}: {key or line.partition(' =')[0]}: ")
    assert expected in message
    assert not child.store.root.exists()


@pytest.mark.parametrize(
    ("keys", "expected"),
    [
        ('folder = "pets", test = ["cat"]', "dataset.test: 'cat' takes the class 'cat', which is"),
        ('folder = "pets", test = ["dgo"]', "dataset.test: 'dgo' matches no folder"),
        ('folder = "pest", test = ["dog"]', "dataset.folder: there is no folder"),
    ],
)
def test_a_bad_split_names_the_spec(project, keys, expected):
    write_image_folder(project.folder / "pets", ["cat", "dog"])
    dataset = f'dataset = {{ kind = "image_folder", train = ["c*"], {keys} }}\n'
    project.text = dataset + TINY_IMAGES.split("\n", 2)[2]
    with pytest.raises(InputError) as caught:
        project.plan(prepare=True)
    assert str(caught.value).startswith(f"{project.spec}: {expected}")


def test_a_misspelt_only(project):
    with pytest.raises(InputError, match=r"--only olm: .* Did you mean 'oml'"):
        project.plan(only=["olm"], prepare=True)
    assert not project.store.root.exists()


def test_an_unusable_results_folder_is_refused_before_the_download(images):
    images.data = None
    images.spec.with_name("results").write_text("a file")
    with pytest.raises(InputError, match=r"Can't write results to .* --results"):
        images.plan(prepare=True)


def test_a_read_only_results_folder():
    user, nobody = os.geteuid(), 65534
    # Root may write anywhere, and another user can't even enter pytest's own folders.
    with tempfile.TemporaryDirectory() as folder:
        Path(folder).chmod(0o555)
        os.seteuid(user or nobody)
        try:
            with pytest.raises(InputError, match="Permission denied"):
                Store(Path(folder) / "results").create()
        finally:
            os.seteuid(user)
