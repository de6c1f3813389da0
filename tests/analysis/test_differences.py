"""Differences from the baseline, and the answer at the top of the page."""

import numpy as np
import pytest
from scipy import stats

from oml_analysis.figures import differences as figures
from oml_analysis.report.answers import answers
from oml_analysis.report.cautions import baseline_cautions
from oml_analysis.scores.baseline import baseline_mistake
from oml_analysis.scores.comparisons import BASELINE, Comparison, compare_arms, run_tests
from oml_analysis.tables import differences
from support.studies import FakePoint, point_of, scoring

SEEDS = (0, 1, 2)
HIGH, NEAR, LOW = [0.80, 0.82, 0.84], [0.81, 0.80, 0.82], [0.301, 0.32, 0.339]
GRID = [
    scoring(np.add(scores, shift), pretrain, online)
    for pretrain, scores in (("oml", HIGH), ("pretraining", LOW))
    for online, shift in (("lda", [0.1, 0.11, 0.13]), ("sgd", 0))
]


@pytest.mark.parametrize(
    ("baseline", "pairs"),
    [
        (None, ["oml/lda pretraining/lda", "oml/sgd pretraining/sgd"]),
        ("online.sgd", ["oml/lda oml/sgd", "pretraining/lda pretraining/sgd"]),
        (
            "oml/sgd",
            [f"{arm} oml/sgd" for arm in ("oml/lda", "pretraining/lda", "pretraining/sgd")],
        ),
    ],
)
def test_a_baseline_is_one_arm_or_a_pair(viewed, baseline, pairs):
    records = differences.from_baseline(viewed(GRID, SEEDS, baseline=baseline)).records
    assert [f"{record['first']} {record['second']}" for record in records] == pairs


def test_a_label_of_both_groups_has_to_say_which():
    runs = [FakePoint("oracle", "oracle").entry(0)]
    assert "Write pretrain.oracle or online.oracle" in baseline_mistake("oracle", runs)
    assert baseline_mistake("online.oracle", runs) is None


def test_a_hidden_baseline_is_never_replaced_by_another(viewed):
    view = viewed(GRID, SEEDS, baseline="pretraining", show={"pretrain": ["oml"]})
    assert not differences.from_baseline(view).rows
    assert "baseline pretraining" in next(baseline_cautions(view))


def test_the_figure_and_the_table_hold_scipys_paired_intervals(viewed):
    view = viewed([scoring(HIGH), scoring(NEAR, "pretraining"), scoring(LOW, "srnn")], SEEDS)
    near, far = differences.from_baseline(view).records
    test = stats.ttest_rel(HIGH, NEAR)
    assert (near["ci_low"], near["ci_high"]) == pytest.approx(test.confidence_interval(), 1e-4)
    # Two of the three pairs differ, so Holm's procedure ends on a lone test at 5%.
    assert (near["corrected_low"], near["p_value"]) == pytest.approx((near["ci_low"], test.pvalue))
    [drawing] = figures.from_baseline(view)
    dots = [line for line in drawing.figure.axes[0].lines if line.get_marker() == "o"]
    assert [dot.get_xdata()[0] for dot in dots] == pytest.approx([1, 100 * far["difference"]])
    assert [dot.get_markerfacecolor() == "white" for dot in dots] == [True, False]


def test_a_corrected_interval_leaves_out_zero_exactly_if_p_is_small():
    generator, outcomes = np.random.default_rng(0), set()
    for _ in range(30):
        scores = generator.normal(generator.normal(0.5, 0.06, (3, 3, 1)), 0.01, (3, 3, 4))
        points = [
            point_of(dict(enumerate(scores[arms])), *map(str, arms)) for arms in np.ndindex(3, 3)
        ]
        [listed] = compare_arms([points])
        further = [Comparison(point, points[0], BASELINE) for point in points[1:]]
        run_tests(further, listed, 36)
        p_values = {frozenset((c.first, c.second)): c.p_value for c in listed}
        for c in [*listed, *further]:
            assert (c.p_value < 0.05) == (c.corrected.low > 0 or c.corrected.high < 0)
            assert c.p_value == pytest.approx(
                p_values.get(frozenset((c.first, c.second)), c.p_value)
            )
            outcomes.add((c.p_value < 0.05, c.p_uncorrected < 0.05))
        reference = stats.ttest_rel(scores[0, 1], scores[0, 0])
        interval = reference.confidence_interval(further[0].corrected_level)
        assert further[0].corrected[1:] == pytest.approx(interval)
    assert outcomes == {(True, True), (False, True), (False, False)}


@pytest.mark.parametrize(
    ("arms", "seeds", "verdict", "words"),
    [
        ([LOW, HIGH], 3, "clear", "b / Online SGD leads by 50.0 points, and beats every rival"),
        ([HIGH, NEAR, LOW], 3, "unsure", "leads by 1.00 points, but the test doesn't confirm"),
        ([HIGH, NEAR, LOW], 3, "unsure", "beats 1 of its 2 rivals at p < 0.05. Not told apart"),
        ([HIGH, LOW, [0, 0.1, 0.8]], 3, "unsure", "isn't shown to beat every rival"),
        ([HIGH, LOW], 1, "untested", "weren't tested, because there is only one seed"),
        ([0.75, 0.5], 3, "untested", "the difference is the same in every repeat"),
        ([HIGH, HIGH], 3, "untested", "No arm leads: a / Online SGD and b / Online SGD tie."),
        ([HIGH], 3, "untested", "has no rival, so no lead was tested"),
    ],
)
def test_the_answer_says_only_what_the_tests_support(viewed, arms, seeds, verdict, words):
    [answer] = answers(viewed(list(map(scoring, arms, "abc")), range(seeds)))
    assert answer.verdict == verdict
    assert words in " ".join([answer.headline, *answer.details])


def test_each_condition_has_its_answer_and_a_shuffled_stream_never_leads_it(viewed):
    arms = {1: {"sgd": HIGH, "lda": LOW, "joint": 0.99}, 15: {"sgd": LOW, "lda": HIGH}}
    points = [
        scoring(s, "scratch", arm, axes={"evaluation.epochs": n}, evaluation={"epochs": n})
        for n, scores in arms.items()
        for arm, s in scores.items()
    ]
    one, many = answers(viewed(points, SEEDS))
    assert (one.condition, many.condition) == ("epochs = 1", "epochs = 15")
    assert one.headline.startswith("Online SGD leads")
    assert many.headline.startswith("LDA leads")
    assert "Ranked apart, on a shuffled stream: Joint with 99.0%." in one.details


def test_the_lowest_error_leads_and_a_diverged_rival_is_untested(viewed):
    def erring(label, errors):
        arrays = {"test_mse": lambda seed: np.full((1, 6), errors[seed])}
        return FakePoint(label, dataset="sine", learned=(3,), arrays=arrays)

    view = viewed([erring("a", HIGH), erring("b", LOW), erring("c", [np.inf] * 3)], SEEDS)
    [answer] = answers(view)
    assert answer.headline.startswith("b / Online SGD leads by 0.500 in error, but isn't shown")
    assert "Not tested: c / Online SGD." in answer.details
    [drawing] = figures.from_baseline(view)
    drawing.figure.draw_without_rendering()
