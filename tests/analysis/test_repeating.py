"""A row's command goes through a real shell and `oml-run`'s parser, and plans the same runs."""

import os
import subprocess

import pytest
import torch
from typer.testing import CliRunner

from oml_analysis.reading.study import FinishedRun, StudyResults, UnfinishedRun
from oml_analysis.report.repeating import repeats
from oml_runner.cli.run import app
from oml_runner.run import launch
from oml_runner.study.configs import RunConfig
from support.commands import TINY_SINE, write_spec
from support.images import write_mnist
from support.studies import FakePoint

AWKWARD = r"""it's $HOME `x` \n & /a/b"""
SEARCH = f"""
[pretrain.'''{AWKWARD}''']
kind = "oml"
""".replace("'''", '"').replace("\\", "\\\\")
SEARCH += """steps = { grid = [3, 4], zip = "size" }
model.encoder = [{ kind = "linear", width = { grid = [4, 8], zip = "size" } }]
lr = { log_uniform = [1e-4, 1e-2] }
draws = 2

[online.ridge]
kind = "ridge"
evaluation.train_samples = { grid = [8, 16] }
"""
STARTS = """
[pretrain.first]
kind = "pretraining"
steps = 3
model.encoder = { grid = [[{ kind = "linear", width = 4 }], [{ kind = "linear", width = 8 }]] }

[pretrain.second]
kind = "oml"
steps = 3
start_from = "first"
model.encoder = [{ kind = "linear", width = 4 }]

[pretrain.loaded]
kind = "oml"
steps = 3
start_from = "weights.pt"
"""
FROM_SCRATCH = """
dataset.kind = "sine"
model.encoder = [{ kind = "linear", width = 4 }]
online.sgd = { kind = "sgd", lr_candidates = { grid = [[0.1], [0.01]] } }
online.untuned = { kind = "sgd", lr_candidates = [0.1] }
"""
OWN = """
[pretrain.mine]
kind = "FOLDER/my-code.py:Mine"
steps = 3
"""
CODE = "from oml_runner import Oml\n\nclass Mine(Oml):\n    penalty: float = 0.1\n"


@pytest.fixture
def plan(monkeypatch, tmp_path):
    """Return the plan that `oml-run` makes of its arguments."""
    plans = []

    def plan_only(request):
        plans.append(request.plan())
        return 0

    def planned(*arguments):
        done = CliRunner().invoke(app, [*map(str, arguments), "--dry-run"], catch_exceptions=False)
        assert done.exit_code == 0, done.output
        return plans.pop()

    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(launch, "run_here", plan_only)
    return planned


def evaluations(plan):
    return {run.id: run for unit in plan.units for run in unit.evaluations}


def as_study(plan, *, finished=True):
    runs = evaluations(plan)
    outcomes = [
        FinishedRun(e, {}, {}, runs[e["id"]].config) if finished else UnfinishedRun(e, "missing")
        for e in plan.manifest["runs"]
    ]
    return StudyResults(plan.study.name, "", [], outcomes, plan.manifest["spec"])


def through_a_shell(repeat, seeds):
    """Run the command with an `oml-run` that only prints its arguments."""
    script = """print_all() { printf '%s\\0' "$@"; }\nalias oml-run=print_all\n"""
    script += repeat.writing() + repeat.running(seeds)
    done = subprocess.run(["sh", "-c", script], capture_output=True, check=True, text=True)
    return done.stdout.split("\0")[:-1]


@pytest.mark.parametrize(
    ("spec", "flags", "finished"),
    [
        (TINY_SINE + SEARCH, [], True),
        (TINY_SINE + SEARCH, ["--smoke"], True),
        (TINY_SINE + STARTS, [], True),
        (TINY_SINE + OWN, [], True),
        (FROM_SCRATCH, [], True),
        (FROM_SCRATCH, ["--smoke"], False),
    ],
    ids=["search", "smoke", "starts", "own code", "from scratch", "unfinished"],
)
def test_the_command_plans_exactly_its_run(plan, tmp_path, spec, flags, finished):
    (tmp_path / "my-code.py").write_text(CODE)
    torch.save({}, tmp_path / "weights.pt")
    path = write_spec(tmp_path, spec.replace("FOLDER", os.fspath(tmp_path)))
    study = as_study(plan(path, "--set", "seeds=[3, 7]", *flags), finished=finished)
    commands = repeats(study)
    last_seed = [entry for entry in study.entries if entry["seed"] == study.entries[-1]["seed"]]
    assert len(last_seed) > 1
    for entry in last_seed:
        repeat = commands[entry["id"]]
        assert tmp_path.name not in repeat.writing()
        assert list(evaluations(plan(*through_a_shell(repeat, [entry["seed"]])))) == [entry["id"]]


def test_the_command_states_what_a_later_default_would_change(plan, tmp_path):
    study = as_study(plan(write_spec(tmp_path), "--set=seeds=[0, 1]", "--set=pretrain.oml.lr=0.07"))
    del study.spec["pretrain"]["oml"]["lr"]
    [repeat] = set(repeats(study).values())
    again = plan(*through_a_shell(repeat, [0, 1]))
    assert list(evaluations(again)) == [entry["id"] for entry in study.entries]


def test_a_smoke_runs_budgets_are_not_cut_twice(plan, tmp_path):
    write_mnist(tmp_path / "mnist", train=60)
    path, data = write_spec(tmp_path, FROM_SCRATCH.replace("sine", "mnist")), ("--data", tmp_path)
    study = as_study(plan(path, "--smoke", *data))
    run_id = study.entries[0]["id"]
    assert list(evaluations(plan(*through_a_shell(repeats(study)[run_id], [0]), *data))) == [run_id]


def test_a_backbone_is_never_validated_since_that_loads_torch(monkeypatch):
    monkeypatch.setattr(RunConfig, "model_validate", pytest.fail)
    model = {"encoder": [{"kind": "backbone", "name": "a/b"}]}
    point = FakePoint(tables={"model": model})
    spec = {
        "model": model,
        "pretrain": {"oml": {"kind": "oml"}},
        "online": {"sgd": {"kind": "sgd"}},
    }
    run = FinishedRun(point.entry(0), {}, {}, point.config(0))
    [repeat] = repeats(StudyResults("study", "", [], [run], spec)).values()
    assert 'name = "a/b"' in repeat.writing()
