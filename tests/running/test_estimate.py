"""`oml-run --estimate`. Its forecasts are tested in operations, which need no quiet machine."""

import json

import pytest
from torch.utils.flop_counter import FlopCounterMode

from oml_runner.engine import forecast
from oml_runner.engine.evaluation import OnlineEvaluation
from oml_runner.engine.representation import Representation
from oml_runner.run.estimate import MissingWork, add_up
from oml_runner.run.launch import Request, show_estimate
from oml_runner.run.trials import workload
from oml_runner.run.worker.trial import time_unit
from oml_runner.study.planning.timings import EvaluationTiming, Timings
from oml_runner.study.planning.work import WorkerOptions
from running.project import Project
from support.problems import finish, make_config, make_training


def products(work):
    with FlopCounterMode(display=False) as counter:
        work()
    return counter.get_total_flops()


def test_a_trainings_forecast_is_what_the_whole_of_it_takes():
    probe = {"every": 4, "learned": 2, "train_samples": 4, "test_samples": 3}
    config = make_config("sine", pretrain={"steps": 10, "validation": probe})
    whole = products(lambda: finish(make_training(config)))
    assert forecast.training_cost(make_training(config), products) == whole


@pytest.mark.parametrize(
    ("base", "online", "frozen"),
    [("images", "lda", 2), ("images", "sgd", 0), ("sine", "adam", 1), ("sine", "oracle", 2)],
)
def test_an_evaluations_forecast_is_near_what_the_whole_of_it_takes(base, online, frozen):
    rates = {} if online == "lda" else {"lr_candidates": [0.01, 0.001]}
    protocol = {"learned": [2, 4, 9], "frozen_layers": frozen, "rate_per_count": False}
    config = make_config(base, online={"kind": online} | rates, evaluation=protocol)

    def fresh():
        training = make_training(config)
        representation = Representation(training.network, training.problem)
        return representation, OnlineEvaluation(representation, config.online, config.evaluation, 0)

    whole = products(lambda: finish(fresh()[1]))
    representation, evaluation = fresh()
    found = forecast.encoding_cost(representation, config.evaluation, products)
    found += forecast.evaluation_cost(evaluation, products)
    assert found == pytest.approx(whole, rel=0.15)


def test_runs_add_up_by_arm_and_share_their_encoding(project):
    more = ["seeds=[0, 1, 2]", "online.adam={kind='adam'}", "pretrain.plain={kind='pretraining'}"]
    work = MissingWork.of(project.plan(*more))
    first = {work.arms[unit.pretraining.id]: unit for unit in reversed(work.units)}
    work.trained.add(first["oml"].pretraining.id)
    timing = EvaluationTiming(features="same", encoding=5, encoded_once=False, streams=10)
    evaluations = {workload(run.config): timing for run in first["oml"].evaluations}
    trials = {
        workload(first["oml"].pretraining.config): Timings(
            start=1, pretraining=99, evaluations=evaluations, peak_bytes=7
        ),
        workload(first["plain"].pretraining.config): Timings(failure="out of memory"),
    }
    found = add_up(work, trials, workers=2)
    oml = found.arms["oml"]
    assert (oml.pretrainings, oml.evaluations, oml.peak_bytes) == (2, 6, 7)
    assert (oml.pretraining_seconds, oml.evaluation_seconds) == (200, 75)
    assert (found.worker_seconds, found.wall_seconds) == (275, 150)
    assert "a trial of plain failed: out of memory" in found.table()
    request = Request(spec="tiny", results=project.store.root)
    assert show_estimate(request, project.plan(), lambda *_: found) == 1


def test_the_command_forecasts_what_is_missing_and_makes_no_run(project):
    more = ["--set", "seeds=[0, 1]", "--set", "pretrain.oml.lr={grid=[0.1, 0.01]}"]
    done = project.oml_run("--estimate", "--json", *more)
    assert done.stderr.count("Timing ") == 1
    (arm,) = json.loads(done.stdout)["arms"].values()
    assert (arm["pretrainings"], arm["evaluations"], arm["failure"]) == (4, 4, None)
    assert min(arm["pretraining_seconds"], arm["evaluation_seconds"], arm["peak_bytes"]) > 0
    assert not project.stamps()
    project.work()
    assert "nothing to estimate" in project.oml_run("--estimate").stderr


@pytest.mark.parametrize("scenario", ["permuted", "task_incremental"])
def test_a_trial_times_a_scenario_from_scratch(images, scenario):
    text = images.text.replace("pretrain.oml", "#")
    project = Project(images.folder, text, "alone", images.data)
    protocol = f"scenario.kind = '{scenario}', epochs = 2, classes_per_task = 2"
    tasks = ["evaluation.scenario.tasks=4"] * (scenario == "permuted")
    settings = f"evaluation={{ {protocol} }}", "evaluation.train_samples=all", *tasks
    (unit,) = project.plan(*settings, only=["scratch"], prepare=True).units
    timings = time_unit(unit, WorkerOptions(results=project.store.root, device="cpu"))
    assert timings.pretraining == 0
    assert timings.evaluations[unit.evaluations[0].id].streams > 0
