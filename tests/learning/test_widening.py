"""Candidates that widen by themselves."""

import math

import numpy as np
import pytest
from numpy.testing import assert_allclose

from oml_runner.engine.evaluation import OnlineEvaluation
from oml_runner.engine.representation import Representation
from oml_runner.engine.starting_network import starting_network
from oml_runner.engine.widening import further_candidates
from support.problems import finish, make_config, make_problem, through_a_file

pytestmark = pytest.mark.usefixtures("float64")


LISTED = [0.3, 0.1, 0.03, 0.01, 0.003, 0.001]
BOUNDS = (1e-24, 1e6)


def tried(score, rates=LISTED, bounds=BOUNDS, sign=1):
    candidates = [{"lr": rate} for rate in rates]
    while True:
        scores = np.array([[score(c["lr"]) for c in candidates]])
        if not (further := further_candidates(candidates, scores, {"lr": bounds}, sign)):
            return [c["lr"] for c in candidates]
        candidates += further


def noise(rate):
    return 0.005 * math.sin(1e3 * math.log(rate))


# Each is a score of the decades by which a rate is too large, with the sign and the best score.
LANDSCAPES = {
    "level on both sides": (lambda d: 0.13 + 0.6 / (1 + 10 ** (2 * d)), 1, 0.73),
    "a peak between two levels": (lambda d: 0.02 + 0.1 * (d > 0) + 0.7 * 2 ** -(d * d), 1, 0.82),
    "a peak among chance": (lambda d: 0.02 + 0.7 * 2 ** -(d * d), 1, 0.72),
    "a sharp peak on a level": (lambda d: (0.6 + 0.2 * 9 ** -(d * d)) * (d < 0.7), 1, 0.8),
    "errors": (lambda d: math.inf if d > 0.5 else 4.25 - 4.2 * 2 ** -(d * d / 8), -1, 0.05),
}


@pytest.mark.parametrize("name", LANDSCAPES)
@pytest.mark.parametrize("best_rate", [2e-19, 4e-13, 7e-9, 1.5e-5, 0.017, 50.0, 6e3])
def test_the_best_rate_is_found_at_any_scale_with_few_candidates(name, best_rate):
    landscape, sign, best = LANDSCAPES[name]

    def score(rate):
        return landscape(math.log10(rate / best_rate)) + noise(rate)

    rates = tried(score, sign=sign)
    assert max(sign * score(rate) for rate in rates) > sign * best - 0.04
    assert len(set(rates)) == len(rates) < 32
    assert BOUNDS[0] <= min(rates) < max(rates) <= BOUNDS[1]


def test_nothing_is_added_to_a_list_that_holds_a_broad_peak_or_a_perfect_score():
    assert tried(lambda rate: 0.9 if 0.002 < rate < 0.2 else 0.1, bounds=(1e-9, 1)) == [
        *LISTED,
        0.0017,
        0.17,
    ]
    assert tried(lambda rate: 1.0) == LISTED


def test_whole_numbers_stay_whole():
    found = tried(lambda k: 0.9 - 0.2 * abs(math.log10(k / 40)), [1, 2, 3], (1.0, 1000.0))
    assert {type(k) for k in found} == {int}
    assert any(25 < k < 60 for k in found)


def test_a_new_value_meets_only_the_best_values_of_the_other_settings():
    candidates = [{"lr": lr, "strength": s} for lr in (1.0, 2.0) for s in (5, 7)]
    further = further_candidates(candidates, np.array([[0.1, 0.2, 0.6, 0.3]]), {"lr": [1, 50]}, 1)
    assert further == [{"lr": 50, "strength": 5}]


def evaluation(rates, **protocol):
    config = make_config("sine", online={"lr_candidates": rates}, evaluation=protocol)
    problem = make_problem(config)
    representation = Representation(
        starting_network(config.model, config.pretrain, problem, config.seed), problem
    )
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
