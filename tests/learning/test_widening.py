"""Candidates that widen by themselves."""

import math

import numpy as np
import pytest
from numpy.testing import assert_allclose

from oml_runner.learning.encoders.network import starting_network
from oml_runner.learning.evaluation.protocol import OnlineEvaluation
from oml_runner.learning.evaluation.representation import Representation
from oml_runner.learning.evaluation.widening import further_candidates
from support.problems import finish, make_config, make_problem, through_a_file

pytestmark = pytest.mark.usefixtures("float64")


def widened(score, rates, bounds=(1e-9, 1e3), sign=1):
    candidates = [{"lr": rate} for rate in rates]
    while True:
        scores = np.array([[score(c["lr"]) for c in candidates]])
        if not (further := further_candidates(candidates, scores, {"lr": bounds}, sign)):
            return [c["lr"] for c in candidates[len(rates) :]]
        candidates += further


def peak_at(best):
    return lambda rate: 0.9 - 0.1 * abs(math.log10(rate / best))


@pytest.mark.parametrize(
    ("score", "options", "added"),
    [
        (peak_at(0.01), {}, []),
        (peak_at(1e-5), {}, [1e-4, 1e-5, 1e-6]),
        (peak_at(1), {}, [1, 10]),
        (peak_at(1e-8), {"bounds": (3e-5, 1)}, [1e-4, 3e-5]),
        (lambda rate: 0.9 - 2 * rate, {}, [1e-4, 1e-5]),
        (lambda rate: 1 - peak_at(1)(rate), {"sign": -1}, [1, 10]),
        (lambda rate: 1.0, {}, []),
        (lambda rate: 0.5 * (1e-6 < rate < 1e-4), {}, [1e-4, 1, 1e-5, 10, 1e-6]),
        (lambda rate: math.inf, {"sign": -1, "bounds": (1e-4, 1)}, [1e-4, 1]),
    ],
    ids=["inside", "below", "above", "bound", "level", "errors", "perfect", "all lost", "diverged"],
)
def test_rates_are_added_until_the_best_lies_inside(score, options, added):
    assert widened(score, [0.1, 0.01, 0.001], **options) == added


def test_a_new_value_meets_every_value_of_the_other_settings():
    candidates = [{"lr": lr, "strength": s} for lr in (1, 3) for s in (5, 7)]
    further = further_candidates(candidates, np.array([[0.1, 0.2, 0.4, 0.3]]), {"lr": [1, 50]}, 1)
    assert further == [{"lr": 9, "strength": 5}, {"lr": 9, "strength": 7}]


def evaluation(rates, **protocol):
    config = make_config("sine", online={"lr_candidates": rates}, evaluation=protocol)
    problem = make_problem(config)
    representation = Representation(starting_network(config, problem), problem)
    return OnlineEvaluation(representation, config.online, config.evaluation, config.seed)


def test_the_result_is_that_of_listing_the_rates_also_after_any_interruption():
    start = {"rates": [30.0, 10.0], "widen": {"lr": [1e-6, 100]}}
    work = evaluation(**start)
    while not work.finished:
        work.step()
        saved, work = through_a_file(work.state_dict()), evaluation(**start)
        work.load_state_dict(saved)
    found = work.arrays()
    rates = found["candidate_lr"]
    assert rates.min() < rates[found["chosen"][-1]] < 10
    for name, expected in finish(evaluation(rates.tolist())).arrays().items():
        assert_allclose(found[name], expected, err_msg=name)
