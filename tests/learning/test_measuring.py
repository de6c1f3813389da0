"""Metrics, scores along the stream and costs, each against a count or a loop of its own."""

from typing import ClassVar, Literal

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import log_softmax

from oml_runner import Learner, Pretraining
from oml_runner.metrics.base import Metric
from oml_runner.metrics.ece import Ece
from oml_runner.metrics.nll import Nll
from oml_runner.nn.costs import bytes_in
from support.problems import finish, make_config, make_evaluation, make_training, through_a_file
from support.scenarios import NORMALISED, TEST, TRAINING, evaluate, problem, study

pytestmark = pytest.mark.usefixtures("float64")

SAMPLES = TRAINING.sum()
TASK_SIZES = TRAINING.reshape(3, 2).sum(1)
STEPS = 2 * -(-TASK_SIZES // 4)
WEIGHTS = 37 * 7 + 8 * 6
SAMPLE_BYTES = 36 * 8 + 8


def with_protocol(config, **keys):
    return config.model_copy(update={"evaluation": config.evaluation.model_copy(update=keys)})


@pytest.mark.parametrize("bins", [1, 4, 15])
def test_the_built_in_metrics_are_their_definitions(bins):
    rng = np.random.default_rng(bins)
    labels = rng.integers(0, 5, 300)
    logits = 3 * rng.normal(size=(300, 5)) + 2 * np.eye(5)[labels]
    logits[:3] = [1000, 0, 0, -np.inf, 0]
    labels[:3] = 0
    logs = log_softmax(logits, 1)
    confidence, is_right, gap = np.exp(logs.max(1)), logs.argmax(1) == labels, 0
    for low in range(bins):
        if (inside := (low / bins < confidence) & (confidence <= (low + 1) / bins)).any():
            gap += inside.mean() * abs(is_right[inside].mean() - confidence[inside].mean())
    given = torch.tensor(logits), torch.tensor(labels)
    assert Ece(kind="ece", bins=bins).measure(*given) == pytest.approx(gap)
    assert Nll(kind="nll").measure(*given) == pytest.approx(-logs[np.arange(300), labels].mean())


def spied(config):
    """Return the evaluation's arrays, and all that a metric was given."""
    calls = []

    class Spy(Metric):
        def measure(self, outputs, targets):
            calls.append((outputs, targets))
            return float(len(targets))

    config = with_protocol(config, metrics=[Spy(kind="spy")])
    given = problem() if config.dataset.has_classes else None
    return finish(make_evaluation(config, given)).arrays(), calls


@pytest.mark.parametrize("scenario", ["class", "task", "domain"])
def test_a_metric_gets_the_predictions_that_were_scored_and_none_of_tuning(scenario):
    online = {"kind": "sgd", "lr_candidates": [0.1, 0.01]}
    arrays, calls = spied(study(scenario, online, tuning_streams=2))
    sizes = TEST.reshape(3, 2).sum(1)
    assert_array_equal(arrays["metric_spy"], sizes.cumsum()[:, None].repeat(2, 1))
    assert len(calls) == 3 * 2
    for stream, (outputs, targets) in enumerate(calls[-2:]):
        by_task = (outputs.argmax(1) == targets).double().split(sizes.tolist())
        assert_allclose([part.mean() for part in by_task], arrays["final_task_score"][stream])
        assert outputs.isfinite().sum(1).unique().tolist() == [6 if scenario == "class" else 2]


@pytest.mark.parametrize(("base", "shape"), [("sine", (20,)), ("waves", (12, 4))])
def test_in_regression_outputs_and_targets_have_one_shape(base, shape):
    arrays, calls = spied(make_config(base, online={"kind": "sgd", "lr_candidates": [0.01]}))
    outputs, targets = calls[-1]
    assert outputs.shape == targets.shape == shape
    assert (outputs - targets).square().mean() == pytest.approx(arrays["test_mse"][-1, -1])


def test_a_stream_that_diverged_has_no_value():
    arrays, calls = spied(make_config("sine", online={"kind": "sgd", "lr_candidates": [3e38]}))
    assert arrays["diverged"].all()
    assert np.isnan(arrays["metric_spy"]).all()
    assert not calls


class Counting(Learner):
    """It predicts the number of samples that it has learned, as a class of six."""

    kind: Literal["counting"] = "counting"
    adapts_encoder: ClassVar = True

    def start(self, copies):
        return copies.zeros().long()

    def learn(self, copies, state, inputs, targets):
        return state + targets[0].numel()

    def predict(self, copies, state, inputs):
        return torch.eye(6)[state % 6][:, None].expand(-1, inputs.shape[1], -1)


@pytest.mark.parametrize(("every", "batch"), [(1, 1), (7, 4), (19, 19), (25, 1), (1000, 4)])
def test_scores_along_the_stream_come_when_due_and_on_the_tasks_that_have_begun(every, batch):
    config = study("class", score_every=every, batch_size=batch, epochs=1, train_samples=8)
    arrays = evaluate(config.model_copy(update={"online": Counting()}))
    wanted, shown = {}, 0
    for task in range(3):
        for start in range(0, 16, batch):
            before, shown = shown, shown + min(batch, 16 - start)
            if shown // every > before // every or shown == 48:
                of_tasks = (TEST * (np.arange(6) == shown % 6)).reshape(3, 2).sum(1)
                wanted[shown] = (of_tasks / TEST.reshape(3, 2).sum(1))[: task + 1].mean()
    assert_array_equal(arrays["anytime_samples"], [list(wanted)] * 2)
    assert_allclose(arrays["anytime_score"], [list(wanted.values())] * 2)


@pytest.mark.parametrize("kind", ["sgd", "der", "ewc", "icarl", "gdumb", "mer", "lda"])
def test_measuring_changes_no_score(kind):
    online = {"kind": kind} | ({} if kind == "lda" else {"lr_candidates": [0.1, 0.01]})
    online |= {"passes": 2} if kind == "gdumb" else {}
    config = study("blurred", online, NORMALISED, tuning_streams=1, streams=1)
    plain = evaluate(config)
    measured = evaluate(with_protocol(config, score_every=9, metrics=[Nll(kind="nll")]))
    assert measured.keys() - plain.keys() == {"anytime_score", "anytime_samples", "metric_nll"}
    for name, array in plain.items():
        assert_array_equal(measured[name], array, err_msg=name)
    assert_allclose(measured["anytime_score"][:, -1], plain["test_accuracy"][-1])


def test_a_learner_that_shuffles_has_no_scores_along_the_stream():
    joint = {"kind": "joint", "lr_candidates": [0.1]}
    assert "anytime_score" not in evaluate(study("class", joint, score_every=5))


def test_measurements_resume_after_any_step():
    online = {"kind": "der", "lr_candidates": [0.1], "replayed": 3}
    online |= {"alpha_candidates": [0.5], "beta_candidates": [0.5]}
    config = study("class", online, score_every=9, metrics=[{"kind": "ece"}], epochs=1)
    work = make_evaluation(config, problem())
    while not work.finished:
        work.step()
        state, work = through_a_file(work.state_dict()), make_evaluation(config, problem())
        work.load_state_dict(state)
    np.testing.assert_equal(work.arrays(), evaluate(config))


AT_ONE_RATE = {"lr_candidates": [0.01]}
DER = {"alpha_candidates": [1.0], "beta_candidates": [1.0]}


@pytest.mark.parametrize(
    ("online", "numbers", "stored", "samples"),
    [
        ({"kind": "sgd"}, WEIGHTS, 0, 2 * SAMPLES),
        ({"kind": "joint"}, WEIGHTS, SAMPLES, 2 * SAMPLES),
        ({"kind": "ewc", "strength_candidates": [1.0]}, 3 * WEIGHTS, 0, 2 * SAMPLES),
        ({"kind": "replay", "capacity": 9}, WEIGHTS, 9, 2 * SAMPLES + 10 * STEPS.sum()),
        (
            {"kind": "agem", "per_task": 5, "replayed": 5},
            WEIGHTS,
            15,
            2 * SAMPLES + 5 * STEPS[1:].sum(),
        ),
        (
            {"kind": "der", "capacity": 9, "replayed": 3} | DER,
            WEIGHTS + 10 * 6,
            9,
            2 * SAMPLES + 6 * (STEPS.sum() - 1),
        ),
    ],
    ids=lambda value: value["kind"] if isinstance(value, dict) else "",
)
def test_the_costs_of_gradient_learners(online, numbers, stored, samples):
    arrays = evaluate(study("class", online | AT_ONE_RATE))
    assert arrays["learner_parameters"].tolist() == [WEIGHTS] * 2
    assert arrays["state_bytes"].tolist() == [8 * numbers + stored * SAMPLE_BYTES] * 2
    assert arrays["online_samples"].tolist() == [samples] * 2


def test_a_covariance_matrix_counts_as_memory():
    arrays = evaluate(study("class", {"kind": "lda", "shrinkage_candidates": [0.1]}))
    assert arrays["state_bytes"].tolist() == [8 * (6 + 6 * 7 + 7 * 7)] * 2


def test_shared_and_broadcast_tensors_count_once():
    whole, row = torch.zeros(10, 10, dtype=torch.float32), torch.zeros(4, dtype=torch.int8)
    loop = [whole, {"part": whole[:3]}, row.expand(50, 4), np.zeros(3), Counting, len]
    loop.append(loop)
    assert bytes_in(loop) == 400 + 4 + 24
    assert bytes_in(whole[:3]) == 120


class Logging(Pretraining):
    def loss(self, step):
        loss = super().loss(step)
        step.log("twice the loss", 2 * loss)
        if step.number % 3 == 0:
            step.log("number", step.number)
        return loss


def logging_config():
    config = make_config("sine", pretrain={"kind": "pretraining", "steps": 400, "batch_size": 2})
    return config.model_copy(update={"pretrain": Logging(**dict(config.pretrain))})


def test_logged_values_are_averaged_as_the_loss_is_and_resume():
    training = make_training(logging_config())
    for _ in range(7):
        training.step()
    resumed = make_training(logging_config())
    resumed.load_state_dict(through_a_file(training.state_dict()))
    for _ in range(3):
        resumed.step()
    history = resumed.history
    assert history["logged"]["number"] == {"step": [2, 4, 8, 10], "value": [0, 3, 6, 9]}
    assert history["logged"]["twice the loss"]["step"] == history["step"] == [2, 4, 6, 8, 10]
    assert_allclose(history["logged"]["twice the loss"]["value"], 2 * np.array(history["loss"]))
