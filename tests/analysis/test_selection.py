import numpy as np
import pytest

from oml_analysis.reading.study import read_study
from oml_analysis.scores.selection import Selection
from support.studies import FakePoint, write_study


def tuned(value, score, **options):
    """A grid point with the given tuning score, or a function that gives each seed's."""
    of_seed = score if callable(score) else lambda seed: score
    counts = len(options.get("learned", FakePoint.learned))
    arrays = {"tuning_score": lambda seed: np.full((counts, 5, 4), of_seed(seed))}
    return FakePoint(axes={"beta": value}, arrays=arrays, **options)


def winner(store):
    [point] = Selection(read_study(store, "study")).selected
    return point.axes["beta"]


@pytest.mark.parametrize(("dataset", "best_of"), [("omniglot", max), ("sine", min)])
def test_selection_agrees_with_a_plain_loop(tmp_path, dataset, best_of):
    arms, values, seeds = ("sgd", "adam", "mer"), range(5), range(2)
    generator = np.random.default_rng(0)
    scores = generator.random((len(arms), len(values), len(seeds), 3, 5, 4))
    chosen = generator.integers(5, size=(len(arms), len(values), len(seeds), 3))
    points = [
        FakePoint(
            online=arm,
            dataset=dataset,
            axes={"beta": value},
            arrays={
                "tuning_score": scores[index, value].__getitem__,
                "chosen": chosen[index, value].__getitem__,
            },
        )
        for index, arm in enumerate(arms)
        for value in values
    ]
    expected = {}
    for index, arm in enumerate(arms):
        totals = dict.fromkeys(values, 0.0)
        for value in values:
            for seed in seeds:
                totals[value] += sum(scores[index, value, seed, 2, chosen[index, value, seed, 2]])
        expected[arm] = best_of(totals, key=totals.get)
    selection = Selection(read_study(write_study(tmp_path, points, seeds), "study"))
    assert {point.online: point.axes["beta"] for point in selection.selected} == expected


def test_test_scores_never_choose(tmp_path):
    assert winner(write_study(tmp_path, [tuned(1, 0.5, skill=0.9), tuned(2, 0.6, skill=0.1)])) == 2


def test_a_tie_goes_to_the_first_in_the_spec(tmp_path):
    assert winner(write_study(tmp_path, [tuned(2, 0.5), tuned(1, 0.5, skill=1)])) == 2


@pytest.mark.parametrize("failure", [np.inf, np.nan])
def test_a_point_that_diverged_on_one_seed_loses(tmp_path, failure):
    fragile = tuned(1, lambda seed: failure if seed else 0.01, dataset="sine")
    store = write_study(tmp_path, [fragile, tuned(2, 3.0, dataset="sine")], seeds=(0, 1))
    assert winner(store) == 2


def test_one_lucky_seed_does_not_beat_a_finished_point(tmp_path):
    lucky = tuned(1, 0.9)
    store = write_study(tmp_path, [lucky, tuned(2, 0.5)], seeds=(0, 1))
    assert winner(store) == 1
    store.result(lucky.entry(1)["id"]).unlink()
    assert winner(store) == 2


@pytest.mark.parametrize(
    "advantage", [{"evaluation": {"tune_on": "test_images"}}, {"learned": (5, 10)}]
)
def test_an_easier_protocol_does_not_win(tmp_path, advantage):
    assert winner(write_study(tmp_path, [tuned(1, 0.9, **advantage), tuned(2, 0.5)])) == 2
