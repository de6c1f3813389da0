"""A spec without pretraining: its defaults, its refusals, and the manual's recipe."""

import re
import shlex
from pathlib import Path

import pandas as pd
import pytest

from oml_runner.core.errors import InputError
from running.project import Project
from support.commands import run
from support.images import write_mnist

SPEC = """
dataset.kind = "mnist"
model.encoder = [{ kind = "linear", width = 8 }]
online.sgd = { kind = "sgd", lr_candidates = [0.1] }
"""
PERMUTED = 'evaluation.scenario={kind="permuted",tasks=3}'
NORMALISED = 'model.encoder=[{kind="linear",width=8,norm="batch"}]'
SCRATCH = 'pretrain.scratch.kind="scratch"'


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    write_mnist((folder := tmp_path_factory.mktemp("scratch")) / "data" / "mnist")
    return Project(folder, SPEC, data=folder / "data")


@pytest.mark.parametrize(
    ("overrides", "expected"),
    [
        ([], {"reset": "network", "output_init": "random", "learned": [2, 4, 6, 8, 10]}),
        ([], {"tuning_streams": 0, "frozen_layers": 0, "augment": False}),
        (["evaluation.tuning_streams=3"], {"tuning_streams": 0}),
        (["evaluation.classes_per_task=5"], {"learned": [5, 10]}),
        (["online.sgd.lr_candidates=[0.1,0.2]"], {"tuning_streams": 2}),
        (['model.init={grid=["xavier","kaiming"]}'], {"tuning_streams": 2}),
        (["evaluation.epochs={grid=[1,2]}"], {"tuning_streams": 0}),
        ([PERMUTED], {"learned": [1, 2, 3], "classes_per_task": 10}),
        (["dataset.flip=true"], {"augment": True}),
        ([SCRATCH, "dataset.flip=true"], {"reset": "head", "augment": False, "tuning_streams": 2}),
        ([SCRATCH, NORMALISED], {"training_mode": True}),
        ([SCRATCH, NORMALISED, "evaluation.batch_size=1"], {"training_mode": False}),
    ],
)
def test_defaults(project, overrides, expected):
    protocol = project.plan(*overrides).study.points[0].config.evaluation
    assert {key: getattr(protocol, key) for key in expected} == expected


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ([PERMUTED, "evaluation.learned=[10]"], "learned: counts tasks .* must end at 3"),
        (
            ['evaluation={classes_per_task=1,scenario.kind="domain_incremental"}'],
            "classes_per_task: must be 2 or more",
        ),
        (["evaluation.outputs=9"], "outputs: is too few for 10 classes"),
        (['evaluation.scenario={kind="class_incremental",blur=0.001}'], "blur: moves none"),
        (["evaluation.augment=true"], "augment: .* has no jitter"),
        (
            ["evaluation.tuning_streams=0", "online.sgd.lr_candidates=[0.1,0.2]"],
            "tuning_streams: must be 1 or more",
        ),
        (
            ["evaluation.tuning_streams=0", 'model.init={grid=["xavier","kaiming"]}'],
            "tuning_streams: .* the grid's points",
        ),
        (['pretrain.oml={kind="oml",evaluation.reset="network"}'], "would discard"),
        (['dataset.kind="sine"', PERMUTED], "permuted needs classes"),
        (['dataset.kind="sine"', 'evaluation.test_samples="all"'], "endless samples"),
    ],
)
def test_refusals(project, overrides, message):
    with pytest.raises(InputError, match=message):
        project.plan(*overrides)


def test_an_own_learner_is_tried_out_with_the_outputs_that_it_will_get(project):
    (project.folder / "ten.py").write_text(
        "import torch\n"
        "class Ten(torch.nn.Module):\n"
        "    def __init__(self, features, outputs):\n"
        "        super().__init__()\n"
        "        assert outputs == 10\n"
        "    def learn(self, inputs, targets): pass\n"
        "    def predict(self, inputs): return torch.zeros(len(inputs), 10)\n"
    )
    assert project.plan('online.ten.kind="ten.py:Ten"', PERMUTED).units
    with pytest.raises(InputError, match=r"online\.ten\.kind: .*AssertionError"):
        project.plan('online.ten.kind="ten.py:Ten"', "evaluation.classes_per_task=3")


def test_a_smoke_test_tries_every_scenario(project):
    kinds = ["class_incremental", "task_incremental", "domain_incremental"]
    points = project.plan(f"evaluation.scenario.kind={{grid={kinds}}}", smoke=True).study.points
    assert [point.config.evaluation.scenario.kind for point in points] == kinds


def test_the_recipe_of_the_manual(project, tmp_path, monkeypatch):
    page = (Path(__file__).parents[2] / "docs" / "scenarios.md").read_text(encoding="utf-8")
    spec, commands = re.findall(r"```\w+\n(.*?)```", page, re.DOTALL)
    (tmp_path / "scenarios.toml").write_text(spec, encoding="utf-8")
    monkeypatch.setenv("OML_DATA", str(project.data))
    for line in commands.splitlines():
        run(*shlex.split(line), cwd=tmp_path)
    (matrix,) = tmp_path.rglob("accuracy_matrix.csv")
    summary = pd.read_csv(matrix.with_name("summary.csv"))
    assert summary["scenario"].nunique() == 3
    assert set(summary["learned"]) == {2, 4, 6, 8, 10}


def test_arms_from_scratch_run_side_by_side(project):
    second = "--set=online.adam={ kind = 'adam', lr_candidates = [0.01] }"
    said = project.oml_run(second, "--jobs", "2", "--data", project.folder / "data").stderr
    assert "3 runs to do, 2 at a time" in said
    assert not project.plan(second.removeprefix("--set=")).unfinished()
