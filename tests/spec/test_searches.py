"""Zipped axes, exclusions and draws."""

import math

import pytest
from scipy import stats

from support.commands import TINY_SINE


def arm(*lines, kind="oml"):
    return "\n".join([TINY_SINE, "[pretrain.arm]", f'kind = "{kind}"', *lines])


@pytest.fixture
def axes(study):
    def of_the_arm(text, *overrides):
        points = study(*overrides, text=text).points
        return [tuple(point.axes.values()) for point in points if point.pretrain == "arm"]

    return of_the_arm


EPISODES = arm(
    'tasks = { grid = [2, 4, 8], zip = "episode" }',
    "inner_lr = { grid = [0.01, 0.1] }",
    'shots = { grid = [16, 8, 8], zip = "episode" }',
    "exclude = [{ tasks = 8, inner_lr = 0.1 }]",
)
DRAWN = arm(
    "draws = 5",
    "lr = { log_uniform = [1e-5, 1e-2] }",
    "beta = { uniform = [0.01, 0.5] }",
    kind="srnn",
)


def test_zipped_axes_advance_together_and_an_excluded_point_is_left_out(axes):
    assert axes(EPISODES) == [
        *((2, 0.01, 16), (2, 0.1, 16), (4, 0.01, 8), (4, 0.1, 8), (8, 0.01, 8))
    ]


def test_new_values_for_a_zipped_axis_stay_zipped(axes):
    assert len(axes(EPISODES, "pretrain.arm.shots.grid=[8, 16, 24]")) == 5


def test_an_excluded_point_may_be_an_invalid_one(axes):
    text = arm(
        "evaluation.batch_size = { grid = [7, 1] }", "exclude = [{evaluation.batch_size = 7}]"
    )
    assert axes(text) == [(1,)]


def test_exclusions_reach_into_lists_and_into_the_other_arm(axes):
    text = arm(
        'model.encoder = [{ kind = "linear", width = { grid = [8, 16] } }]',
        "lr = { grid = [0.1, 0.2] }",
        """exclude = [{ "model.encoder[0].width" = 8 }]""",
    )
    assert axes(text, "online.sgd.exclude=[{ pretrain.lr = 0.2 }]") == [(16, 0.1)]


def test_more_draws_and_more_drawn_keys_keep_the_earlier_values(axes):
    five = axes(DRAWN)
    more = axes(DRAWN, "pretrain.arm.draws=9", "pretrain.arm.batch_size={ choice = [8, 16] }")
    assert len(set(five)) == 5
    assert [point[:2] for point in more[:5]] == five
    assert not set(five) & set(axes(DRAWN, "pretrain.arm.draw_seed=1"))


def test_draws_never_change_because_ids_rest_on_them(axes):
    assert axes(DRAWN)[:2] == [(0.0001111, 0.1688), (1.695e-05, 0.3706)]


def test_draws_follow_their_distributions_independently(axes):
    rates, betas = zip(*axes(DRAWN, "pretrain.arm.draws=400"), strict=True)
    assert stats.kstest(rates, stats.loguniform(1e-5, 1e-2).cdf).pvalue > 0.01
    assert stats.kstest(betas, stats.uniform(0.01, 0.49).cdf).pvalue > 0.01
    assert abs(stats.pearsonr(list(map(math.log, rates)), betas).statistic) < 0.15


@pytest.mark.parametrize("form", ["uniform", "log_uniform"])
def test_only_a_key_that_takes_integers_gets_them(axes, form):
    ranges = [f"{key} = {{ {form} = [1, 4] }}" for key in ("steps", "lr")]
    steps, scales = zip(*axes(arm("draws = 60", *ranges)), strict=True)
    assert set(steps) == {1, 2, 3, 4}
    assert len(set(scales)) > 50


def test_equal_draws_run_once_and_grids_multiply_them(axes):
    text = arm("draws = 30", "lr = { choice = [0.1, 0.2] }", "steps = { grid = [1, 2] }")
    assert sorted(axes(text)) == [(0.1, 1), (0.1, 2), (0.2, 1), (0.2, 2)]


def test_a_narrow_range_gets_more_digits(axes):
    assert len(axes(arm("draws = 20", "lr = { uniform = [0.99990, 0.99999] }"))) == 20


@pytest.mark.parametrize(
    ("text", "override", "expected"),
    [
        (EPISODES, "shots.grid=[8, 16]", "shots: has 2 values, but tasks, with which"),
        (EPISODES, "tasks.grid=[2, 8, 8]", "tasks: its zipped axes give [8, 8] twice"),
        (EPISODES, "shots.zip=episdoe", "shots: no other axis has zip = 'episdoe'. Did you"),
        (EPISODES, "shots.role=conditon", "Did you mean 'condition'?"),
        (EPISODES, "exclude=[{ tasks = 2, shots = 8 }]", "exclude[0]: matches nothing: no point"),
        (EPISODES, "exclude=[{ task = 2 }]", "task is no axis. Did you mean 'tasks'?"),
        (EPISODES, "exclude=[{}]", "exclude[0]: is empty"),
        (EPISODES, "exclude=[{ shots = 8 }, { tasks = 2 }]", "exclude: leaves no point of arm/sgd"),
        (EPISODES, "exclude={ tasks = 2 }", "exclude: should be a list"),
        (EPISODES, "draws=5", "draws: no setting of this arm is drawn"),
        (EPISODES, "lr={ uniform = [0.1, 0.2] }", "lr: is drawn, but its arm doesn't say how"),
        (DRAWN, "beta.uniform=[0.5, 0.5]", "beta: the range [0.5, 0.5] is empty"),
        (DRAWN, "beta.uniform=[0.1, 0.2, 0.3]", "beta: uniform takes two finite numbers"),
        (DRAWN, "beta.uniform=[0.1, inf]", "beta: uniform takes two finite numbers"),
        (DRAWN, "beta.uniform=[-3, -2]", "beta: should be greater than"),
        (DRAWN, "lr.log_uniform=[0, 1]", "lr: the ends of log_uniform must be above 0"),
        (DRAWN, "lr={ choice = [] }", "lr: the choice is empty"),
        (DRAWN, "lr.zip=a", "lr: a draw is written { log_uniform = [low, high] }"),
        (DRAWN, "draws=0", "draws: should be greater than or equal to 1"),
    ],
    ids=lambda value: "" if "\n" in value else value,
)
def test_a_bad_search_is_refused_with_its_key(refusal, text, override, expected):
    message = refusal(f"pretrain.arm.{override}", text=text)
    assert "pretrain.arm." in message
    assert expected in message


@pytest.mark.parametrize(
    ("overrides", "expected"),
    [
        (["evaluation.widen.rl=[1e-6, 1]"], "widen.rl: sgd searches no such setting"),
        (["evaluation.widen.lr=[1, 1e-6]"], "widen.lr: should be the lowest value to try"),
        (
            ["online.mer.kind=mer", "online.mer.evaluation.widen.within=[0.1, 2]"],
            "widen.within: goes past what within may be",
        ),
    ],
)
def test_bounds_for_widening_must_fit_the_learner(refusal, overrides, expected):
    assert expected in refusal(*overrides)
