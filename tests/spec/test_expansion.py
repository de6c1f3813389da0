"""Arms, grids, `extends`, `--set` and `--smoke` give the runs that docs/specs.md promises."""

import itertools
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from oml_runner.study.configs import RunConfig
from oml_runner.study.spec import shipped
from oml_runner.study.spec.axes import Axis, at_point, find_axes, merge
from oml_runner.study.spec.search import Search
from oml_runner.study.spec.study import expand
from support.commands import TINY_SINE, write_spec

TWO_BY_TWO = f"""{TINY_SINE}
[pretrain.srnn]
kind = "srnn"
beta = {{ grid = [0.5, 0.1, 0.05] }}

[online.adam]
kind = "adam"
on = ["srnn"]
"""

names = st.sampled_from("abcd")
axes = st.lists(st.integers(0, 9), min_size=1, max_size=3, unique=True).map(lambda v: {"grid": v})
values = st.recursive(
    st.integers(0, 9) | axes,
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(names, inner, max_size=3),
    max_leaves=3,
)
tables = st.dictionaries(names, values, max_size=3)


def every_reading(value):
    """What a value with grids can mean, worked out without keys or axes."""
    if isinstance(value, list):
        return [list(c) for c in itertools.product(*map(every_reading, value))]
    if not isinstance(value, dict):
        return [value]
    if "grid" in value:
        return value["grid"]
    return [dict(zip(value, c, strict=True)) for c in every_reading(list(value.values()))]


@given(tables)
def test_a_table_expands_to_every_reading_in_order_and_is_left_as_it_was(table):
    before, found = repr(table), Search(find_axes(table), {})
    expanded = [at_point(table, point) for point in found.points()]
    assert expanded == every_reading(table)
    assert found.count() == len(expanded)
    assert repr(table) == before


@given(st.lists(st.integers(1, 4), max_size=5))
def test_probes_are_points_that_hold_every_value(lengths):
    found = [Axis((n,), "grid", list(range(length))) for n, length in enumerate(lengths)]
    probes, points = list(Search(found, {}).probes()), list(Search(found, {}).points())
    assert probes
    assert all(probe in points for probe in probes)
    assert [len({probe[axis.key] for probe in probes}) for axis in found] == lengths


@given(tables, tables)
def test_merging_keeps_what_is_not_overridden_and_settles(base, override):
    merged = merge(base, override)
    assert all(merged[name] == base[name] for name in base.keys() - override.keys())
    assert merge(merged, override) == merged
    for name, value in override.items():
        if not isinstance(value, dict) or "grid" in value:
            assert merged[name] == value


def test_a_grid_multiplies_its_own_arm_and_on_picks_the_pairs(study):
    pairs = [(p.pretrain, p.online, p.axes) for p in study(text=TWO_BY_TWO).points]
    assert pairs == [
        ("oml", "sgd", {}),
        *(("srnn", online, {"beta": b}) for online in ("sgd", "adam") for b in (0.5, 0.1, 0.05)),
    ]


def test_a_shared_grid_multiplies_the_arms_that_do_not_override_it(study):
    shared, own = "model.head_widths={grid=[[],[8]]}", "pretrain.srnn.model.head_widths=[4]"
    points = study(shared, own, text=TWO_BY_TWO).points
    assert [p.config.model.head_widths for p in points] == [[], [8], *[[4]] * 6]


def test_a_grid_may_sit_in_a_layer(study):
    points = study('model.encoder=[{kind="linear",width={grid=[4,8]}}]').points
    assert [(p.axes, p.config.model.encoder[0].width) for p in points] == [
        ({"model.encoder[0].width": width}, width) for width in (4, 8)
    ]


def test_the_online_arm_overrides_the_pretraining_arm_which_overrides_the_shared_table(study):
    (point,) = study(
        "pretrain.oml.evaluation={streams=7,test_samples=7}", "online.sgd.evaluation.streams=9"
    ).points
    protocol = point.config.evaluation
    assert (protocol.streams, protocol.test_samples, protocol.tuning_streams) == (9, 7, 2)


def test_extends_merges_tables_and_replaces_lists_and_grids(study):
    write_spec(".", TWO_BY_TWO, "parent")
    child = 'extends = "parent"\nevaluation.learned = [2]\npretrain.srnn.beta = { grid = [0.3] }'
    config = study(text=child).points[-1].config
    assert (config.evaluation.learned, config.evaluation.streams) == ([2], 3)
    assert len(study(text=child).points) == 3
    assert config.pretrain.beta == 0.3


def test_a_spec_may_extend_the_shipped_spec_of_its_own_name():
    own = write_spec(".", 'extends = "quickstart"\nseeds = [7]', "quickstart")
    original = expand(shipped.folder("specs") / "quickstart.toml")
    assert (expand(own).seeds, expand(own).points) == ([7], original.points)


@pytest.mark.parametrize(
    ("overrides", "betas"),
    [
        (["pretrain.srnn.beta=0.2"], [0.2]),
        (["pretrain.srnn.beta={grid=[0.2,0.3]}"], [0.2, 0.3]),
        (["pretrain.srnn.beta.grid=[0.2, 0.3]"], [0.2, 0.3]),
        (["pretrain.srnn.beta=0.2", "pretrain.srnn.beta = 1"], [1.0]),
        (["pretrain.srnn.steps=3"], [0.5, 0.1, 0.05]),
    ],
)
def test_set_replaces_a_grid_or_leaves_it_alone(study, overrides, betas):
    points = study(*overrides, text=TWO_BY_TWO).points
    assert [p.config.pretrain.beta for p in points if p.online == "adam"] == betas


@pytest.mark.parametrize("text", ["plain", "50% é", r"C:\new", 'say "a=b"', ""])
def test_set_takes_a_string_whose_quotes_the_shell_removed(study, text):
    assert study(f"description={text}").description == text


@pytest.mark.parametrize("name", shipped.names("specs"))
def test_smoke_keeps_every_pair_of_arms_with_its_network_and_data(name):
    real, smoke = expand(name), expand(name, smoke=True)
    assert (smoke.name, smoke.seeds) == (f"{name}-smoke", real.seeds[:1])
    assert {(p.pretrain, p.online) for p in smoke.points} == {
        (p.pretrain, p.online) for p in real.points
    }
    originals = {(p.pretrain, p.online, repr(p.axes)): p.config for p in real.points}
    for point in smoke.points:
        cut, full = point.config, originals[point.pretrain, point.online, repr(point.axes)]
        assert (cut.dataset, cut.model) == (full.dataset, full.model)
        assert getattr(cut.pretrain, "steps", 0) <= 2
        assert not list(RunConfig.model_validate(cut.model_dump()).check())


def test_smoke_takes_the_ends_of_a_grid_and_the_smallest_rates(study):
    points = [p for p in study(text=TWO_BY_TWO, smoke=True).points if p.online == "adam"]
    assert [p.axes for p in points] == [{"beta": 0.5}, {"beta": 0.05}]
    assert points[0].config.online.lr_candidates == [1e-5, 3e-5]
    assert points[0].config.evaluation.learned == [1, 2]


def test_smoke_keeps_neighbours_a_divisor_of_the_tasks_that_it_cuts(study):
    hard = ["dataset.kind=omniglot", "pretrain.oml.tasks=12", "pretrain.oml.neighbours=4"]
    method = study(*hard, smoke=True).points[0].config.pretrain
    assert (method.tasks, method.neighbours) == (10, 2)


WIDE = "{ kind = 'linear', width = 10000 }"
LARGE_ARM = f"pretrain.large={{ kind = 'oml', model.encoder = [{WIDE}, {WIDE}] }}"


def test_smoke_cuts_all_arms_further_if_one_has_a_large_network(study):
    def sizes(*overrides):
        run = study("dataset.kind=omniglot", *overrides, smoke=True).points[0].config
        return (
            run.pretrain.samples_per_step,
            run.evaluation.samples_per_class,
            run.evaluation.learned,
        )

    tasks = "evaluation.classes_per_task=5", "evaluation.learned=[50]"
    assert sizes(*tasks) == (20, 8, [5, 10])
    assert sizes(*tasks, LARGE_ARM) == (6, 4, [4])
    assert sizes(*tasks, LARGE_ARM, "evaluation.scenario={kind='class_incremental',blur=0.1}") == (
        6,
        8,
        [5, 10],
    )


def test_smoke_leaves_a_large_network_what_a_kind_says_that_it_needs(study):
    Path("mine.py").write_text(
        "from oml_runner import Mistake, Oml\n"
        "class Fussy(Oml):\n"
        "    def check(self, run):\n"
        "        if self.tasks < 5:\n"
        "            yield Mistake.at('pretrain.tasks', 'needs five')\n"
    )
    fussy, large = study("pretrain.oml.kind=mine.py:Fussy", LARGE_ARM, smoke=True).points
    assert (fussy.config.pretrain.tasks, large.config.pretrain.tasks) == (10, 3)


def test_candidates_are_searched_within_one_run(study):
    (point,) = study("online.sgd.kind=mer", "online.sgd.across_candidates=[0.1,0.5,1]").points
    candidates = point.config.online.candidates()
    assert len(candidates) == 2 * 2 * 3
    assert candidates[0] == {"lr": 0.003, "within": 0.3, "across": 0.1}
