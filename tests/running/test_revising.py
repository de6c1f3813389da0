"""Changing a spec never hides finished work."""

import json
import shutil

import pytest
import torch

from oml_runner import InputError, load_encoder
from oml_runner.io.dataset_info import DataPaths
from oml_runner.io.files import read_all
from oml_runner.run.jobs.states import Observer, runs_of
from oml_runner.study.planning.revision import departures
from running.project import Project

FOLLOWER = 'pretrain.next={ kind = "oml", steps = 2, start_from = "oml" }'


def test_seeds_that_leave_are_named_with_the_way_to_keep_them(project):
    project.work("seeds=[0, 1]")
    said = project.oml_run("--set", "seeds=[2]", "--dry-run").stderr
    assert "2 finished run(s) leave the study tiny" in said
    assert "Seeds [0, 1]. Keep them with --set 'seeds=[0, 1, 2]'" in said
    assert departures(project.plan("seeds=[0, 1, 2]")) == []


def test_arms_points_and_settings_that_leave_are_told_apart(project):
    adam = "online.adam={ kind = 'adam', lr_candidates = [0.001] }"
    project.work("pretrain.oml.lr={ grid = [0.1, 0.2] }", adam)
    plan = project.plan("pretrain.oml.lr={ grid = [0.1] }", "pretrain.oml.steps=6")
    assert departures(plan)[1:-1] == [
        "  Arms whose settings, code or data changed: oml/sgd.",
        "  Points that the search no longer has: oml/sgd lr=0.2.",
        "  Arms that the spec no longer has: oml/adam.",
    ]


def test_deleted_weights_are_trained_only_when_something_needs_them(project):
    project.work()
    weights = project.store.weights(project.ids()[0])
    weights.unlink()
    assert project.work() == []
    states = Observer(project.store).look(runs_of(project.store.read_manifest("tiny")))
    assert {state.phase for state in states} == {"done"}
    with pytest.raises(InputError, match="--with-weights"):
        load_encoder(project.store.root, "oml")
    for need in (["--with-weights"], ["--set", FOLLOWER]):
        project.oml_run(*need)
        assert weights.exists()
        weights.unlink()
    assert project.work("evaluation.streams=2") == [0]
    assert weights.exists()


def test_a_moved_folder_resumes_where_it_is(project, undisturbed):
    project.stop_midway(project.store.pretraining_checkpoint(project.ids()[0]))
    moved = Project(project.folder.rename(project.folder.with_name("elsewhere")))
    assert moved.work() == [0]
    assert "resumed at step" in moved.log(moved.ids()[0])
    assert (moved.numbers(), project.folder.exists()) == (undisturbed, False)


def test_a_lone_file_of_weights_gives_the_encoder_and_says_what_it_takes(project, tmp_path):
    project.work()
    lone = shutil.copy(project.store.weights(project.ids()[0]), tmp_path / "lone.pt")
    encoder, inputs = load_encoder(lone), torch.randn(3, 11)
    assert torch.equal(encoder(inputs), load_encoder(project.store.root, "oml")(inputs))
    assert str(encoder.inputs).startswith("Inputs are [sample, 11]: z from -5 to 5")


@pytest.mark.parametrize(
    "settings", [{}, {"invert": True, "pixel_scale": 4, "mean": [1], "std": [2]}]
)
def test_an_encoder_prepares_images_as_its_evaluation_did(images, settings):
    overrides = [f"dataset.{key}={json.dumps(value)}" for key, value in settings.items()]
    images.work(*overrides)
    plan = images.plan(*overrides)
    dataset = plan.study.points[0].config.dataset
    problem = dataset.build(plan.units[0].pretraining.decoded, 0, torch.device("cpu"))
    files = dataset.find(DataPaths(images.data), download=False)
    _, content = next(read_all(files.listing().classes))
    (file := images.folder / "first.png").write_bytes(content)
    prepared = load_encoder(images.store.root, "oml").inputs.prepare([file])
    torch.testing.assert_close(prepared, problem.inputs(torch.tensor([0]), torch.tensor([0])))
