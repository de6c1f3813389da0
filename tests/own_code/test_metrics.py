"""A user's own metrics and curves, from the spec to the report."""

import csv
import json

import numpy as np
import pytest
from numpy.testing import assert_allclose

from oml_analysis import load_study, plot_anytime, plot_costs, plot_metrics
from oml_analysis.report.analyze import analyze
from oml_analysis.styling.style import Style
from oml_runner.study.storage.trust import code_named_in
from own_code.study import from_scratch

METRICS = """
import torch

def hits(outputs, targets, top: int = 1):
    found = (outputs.topk(top).indices == targets[:, None]).any(1).float().mean()
    outputs.zero_()
    torch.rand(3)
    return found
"""
ASKED = "evaluation.metrics=['metrics.py:hits', 'nll', { kind = 'ece', bins = 3 }]"


@pytest.fixture(autouse=True)
def _with_metrics(study):
    study.write("metrics.py", METRICS)


def rows(path):
    return list(csv.DictReader(path.read_text(encoding="utf-8").splitlines()))


def test_measurements_reach_the_tables_and_figures_and_change_no_score(study):
    study.edit(
        "method.py", "noise = ", "step.log('$size$', step.features.norm())\n        noise = "
    )
    plain, asked = study.scores(), (ASKED, "evaluation.score_every=3", "online.lda.kind=lda")
    measured = study.scores(*asked)
    assert study.ids()[0] == study.ids(*asked)[0]
    for name, array in plain.items():
        np.testing.assert_array_equal(measured[name], array, err_msg=name)
    assert_allclose(measured["metric_hits"], measured["test_accuracy"], rtol=1e-6)

    (study.folder / "metrics.py").unlink()
    style = Style(formats=["png"])
    (page,) = analyze([study.store.root], study.folder / "out", [], lambda _: None, style)
    summary = [row for row in rows(page.with_name("summary.csv")) if row["online"] == "mine"]
    for name in ("hits", "nll", "ece"):
        found = [float(row["mean"]) for row in summary if row["metric"] == name]
        assert_allclose(found, measured[f"metric_{name}"].mean(1))
    mine = rows(page.with_name("continual.csv"))[0]
    assert float(mine["anytime_accuracy"]) == pytest.approx(measured["anytime_score"].mean())
    costs = ("learner_parameters", "state_bytes", "online_samples")
    assert [rows(page.with_name("compute.csv"))[0][name] for name in costs] == ["0", "128", "16"]
    drawn = {path.stem for path in page.parent.glob("*.png")}
    assert {"metrics", "anytime_accuracy", "cost_accuracy", "training_logged"} <= drawn

    loaded = load_study(study.store.root)
    assert [panel.get_ylabel() for panel in plot_metrics(loaded).axes] == ["hits", "nll", "ece"]
    (along,) = plot_anytime(loaded).axes
    assert along.lines[0].get_xdata().tolist() == [3, 6, 9, 12, 15, 16]
    memory, compute = plot_costs(loaded).axes
    assert [panel.lines[0].get_xdata()[0] for panel in (memory, compute)] == [128, 16]


def test_a_metrics_code_and_settings_are_in_its_evaluations_id_alone(study):
    before = study.ids(ASKED)
    other_setting = study.ids("evaluation.metrics=[{ kind = 'metrics.py:hits', top = 2 }]")
    study.edit("metrics.py", "torch.rand(3)", "torch.rand(4)")
    pretrainings, evaluations = zip(before, other_setting, study.ids(ASKED), strict=True)
    assert (len(set(pretrainings)), len(set(evaluations))) == (1, 3)


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("return found", "return found / missing", "metrics.py, line 7, in hits: NameError"),
        (".float().mean()", "", "hits (metrics.py, line 3) should return one number, but returns"),
        ("return found", "return {'top': found}", "returns dict"),
        ("return found", "pass", "returns NoneType"),
        ("top: int = 1", "top: int", "evaluation.metrics[0].top: is required"),
        ("outputs, targets, top: int = 1", "outputs", "must be called as name(outputs, targets"),
    ],
)
def test_a_broken_metric_is_refused_before_any_pretraining(study, old, new, cause):
    study.edit("metrics.py", old, new)
    refusal = study.refusal(ASKED)
    assert "evaluation.metrics" in refusal
    assert cause in refusal


@pytest.mark.parametrize(
    ("asked", "cause"),
    [
        ("['nl']", "Did you mean 'nll'?"),
        ("['ece', { kind = 'ece', bins = 3 }]", "the name ece is taken"),
        ("'ece'", "should be a list"),
        ("[{ kind = 'metrics.py:hits', tp = 2 }]", "Did you mean 'top'?"),
    ],
)
def test_a_mistake_in_the_list_is_named(study, asked, cause):
    assert cause in study.refusal(f"evaluation.metrics={asked}")


def test_a_metric_that_fails_only_on_real_outputs_costs_no_pretraining(study):
    study.edit("metrics.py", "    return", "    assert len(targets) > 50\n    return")
    assert study.work(ASKED) == [1]
    pretraining, evaluation = study.ids(ASKED)
    assert "metrics.py, line 7, in hits: AssertionError" in study.cause(evaluation)
    study.edit("metrics.py", "> 50", "> 5")
    assert pretraining in study.plan(ASKED).done


def test_a_metric_that_a_stored_spec_names_counts_as_code(study):
    spec = json.loads(json.dumps(study.plan(ASKED).manifest["spec"]))
    assert any(kind.endswith("metrics.py:hits") for kind, _ in code_named_in(spec))


def test_an_own_learners_costs_count_its_optimiser_and_its_buffer(tmp_path):
    text = """
class Mine(Trainer):
    def __init__(self, network):
        super().__init__(network)
        self.buffer = oml_runner.Buffer(5)
    def learn(self, inputs, targets):
        self.buffer.add(inputs, targets)
        super().learn(*map(torch.cat, zip((inputs, targets), self.buffer.sample(2))))
"""
    found = from_scratch(tmp_path / "own", text).scores("model.encoder=[{kind='linear',width=5}]")
    weights, steps = 7 * 5 + 6 * 4, 2 * 3
    assert found["learner_parameters"].tolist() == [weights]
    # Adam keeps two moments of each weight, and a count of steps for each of the four tensors.
    assert found["state_bytes"].tolist() == [4 * (3 * weights + 4) + 5 * (6 * 4 + 8)]
    assert found["online_samples"].tolist() == [16 + 2 * steps]
