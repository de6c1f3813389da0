"""Own code through the real commands: as submitted, and analysed with the files gone."""

import csv
import json
import os

from oml_analysis import load_study
from oml_runner import load_encoder
from oml_runner.run.worker.stopping import StopRequest
from oml_runner.run.worker.worker import Worker
from oml_runner.study.planning.work import WorkerOptions
from own_code.study import FILES
from support.commands import run


def test_a_grid_runs_and_is_followed_and_drawn_with_the_files_gone(study):
    study.edit("learner.py", "import torch\n", "import torch\nprint('imported')\n")
    grids = ["model.encoder=[{kind='layers.py:Tiny',width={grid=[4,8]}}]"]
    done = study.oml_run("--json", *(f"--set={grid}" for grid in grids))
    assert json.loads(done.stdout)["evaluations"]["new"] == 2
    assert "nothing to do" in study.oml_run(*(f"--set={grid}" for grid in grids)).stderr
    for name in FILES:
        (study.folder / name).unlink()

    profiled = {"env": os.environ | {"PYTHONPROFILEIMPORTTIME": "1"}}
    status = run("oml-jobs", "status", "--json", **profiled)
    assert json.loads(status.stdout)["studies"][0]["evaluations"]["done"] == 2
    analysis = run("oml-analyze", "results", **profiled)
    assert " torch\n" not in status.stderr + analysis.stderr
    with (study.store.root / "report" / "tiny" / "summary.csv").open(encoding="utf-8") as file:
        assert {row["model.encoder[0].width"] for row in csv.DictReader(file)} == {"4", "8"}
    assert set(load_study("results").chosen_margin.values.ravel()) <= {0, 1}
    encoder = load_encoder("results", "mine model.encoder[0].width=4", trust_code=True)
    assert encoder.layers[0].module.body[0].weight.shape == (4, 6)


def test_a_failure_shows_the_users_frames_and_a_mended_learner_reuses_the_weights(study):
    study.edit("learner.py", "-= self.margin", "-= self.marign")
    assert "learner.py, line 13, in learn: AttributeError" in study.oml_run(expect=1).stderr
    weights = study.stamps("pretrain/*/weights.pt")
    study.edit("learner.py", "import torch\n", "# Moves every line.\nimport torch\n")
    assert "scores[y] -= self.marign" in run("oml-jobs", "logs", "mine/mine seed=0").stdout
    study.edit("learner.py", "marign", "margin")
    assert "1 runs to do" in study.oml_run().stderr
    assert study.stamps("pretrain/*/weights.pt") == weights


def work_as_planned(study, plan):
    options = WorkerOptions(results=study.store.root, device="cpu")
    return Worker(plan.units[0], options, StopRequest()).run()


def test_a_worker_runs_the_source_as_submitted(study):
    plan = study.plan(prepare=True)
    for name in FILES:
        study.write(name, "raise SystemExit('edited')")
    assert work_as_planned(study, plan) == 0


def test_damaged_sources_and_arrays_are_named_and_then_repaired(study):
    plan = study.plan(prepare=True)
    pretraining = plan.units[0].pretraining
    for path in (
        study.store.source(pretraining.config["pretrain"]["source_id"]),
        pretraining.decoded,
    ):
        content = path.read_bytes()
        path.write_bytes(
            content.replace(b"0.1", b"0.2") if path.suffix == ".json" else content[:-99]
        )
        assert work_as_planned(study, plan) == 1
        assert str(path) in study.cause(pretraining.id)
        study.plan(prepare=True)
    assert work_as_planned(study, plan) == 0


def test_an_installed_package_that_changed_since_submission_fails_its_run(study, monkeypatch):
    study.write("site-packages/lab_learner.py", FILES["learner.py"])
    monkeypatch.syspath_prepend(study.folder / "site-packages")
    plan = study.plan("online.mine.kind=lab_learner:Perceptron", prepare=True)
    study.edit("site-packages/lab_learner.py", "0.01", "0.02")
    assert work_as_planned(study, plan) == 1
    assert "has changed since" in study.cause(plan.units[0].evaluations[0].id)
