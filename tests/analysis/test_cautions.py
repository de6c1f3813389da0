import numpy as np
import pytest

from oml_analysis.report.cautions import cautions
from support.studies import FakePoint

LOST = {"diverged": np.ones((3, 6), "i1")}


def tuned(scores, dataset="omniglot", evaluation=None, **candidates):
    """Make a point whose candidates have these tuning scores, for all counts or for each."""
    scores = np.broadcast_to(scores, (3, np.shape(scores)[-1]))
    arrays = {f"candidate_{name}": np.array(values, float) for name, values in candidates.items()}
    chosen = scores.argmin(axis=1) if dataset == "sine" else scores.argmax(axis=1)
    arrays |= {"tuning_score": np.repeat(scores[..., None], 4, axis=2), "chosen": chosen}
    return FakePoint(dataset=dataset, evaluation=evaluation or {}, arrays=arrays)


def cautions_of(viewed, point):
    view = viewed([point, FakePoint("srnn"), FakePoint("srnn", "prototypes")])
    return list(cautions(view.study, view.selection))


@pytest.mark.parametrize(
    ("point", "expected"),
    [
        (
            tuned([0.7, 0.6, 0.5], lr=[0.1, 0.01, 0.001]),
            "best lr is 0.1, the largest tried. Extend online.sgd.lr_cand",
        ),
        (
            tuned([[0.5, 0.6, 0.5], [0.5, 0.6, 0.5], [0.5, 0.6, 0.602]], lr=[1, 0.1, 0.01]),
            "best lr at 200 learned is 0.01, the smallest tried",
        ),
        (tuned([0.1, 0.102, np.inf], "sine", lr=[0.01, 0.1, 1]), "0.01, the smallest tried"),
        (
            tuned([0.5, 0.7, 0.6], lr=[1, 1e6, 10], evaluation={"widen": {"lr": [1e-24, 1e6]}}),
            "That is the bound in evaluation.widen.lr",
        ),
        (
            tuned([0.2, 0.6, 0.5, 0.3, 0.7], lr=[1, 0.1, 0.01, 0.1, 0.1], pull=[2, 2, 2, 1, 3]),
            "online.sgd.pull_candidates",
        ),
        (FakePoint(arrays={"diverged": np.eye(3, 6, dtype="i1")}), "up to 1 of 6 streams diverged"),
        (FakePoint(arrays=LOST), "Give online.sgd.lr_candidates smaller rates"),
        (FakePoint(online="prototypes", arrays=LOST), "Check online.prototypes.kind"),
        (FakePoint(arrays=LOST | {"mean_activation": np.full(32, np.inf)}), "Check model.encoder"),
        (FakePoint(evaluation={"tune_on": "test_images"}), "Test images chose the settings"),
        (FakePoint(evaluation={"tune_on": "held_out_images"}), "were held out to choose"),
        (FakePoint(smoke=True), "smoke run"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_each_weakness_gets_one_caution(viewed, point, expected):
    [caution] = cautions_of(viewed, point)
    assert expected in caution


@pytest.mark.parametrize(
    "point",
    [
        tuned([0.7005, 0.1, 0.7], lr=[1e-24, 0.1, 1e-7]),
        tuned([0.1, 0.1005, 3], "sine", lr=[0.01, 0.1, 1]),
        tuned([np.inf] * 3, "sine", lr=[0.01, 0.1, 1]),
        tuned([0.7, 0.6, 0.5], lr=[0, 0.1, 1]),
        tuned([0.2, 0.1, 0.7, 0.7], lr=[0.1, 1, 0.01, 1], pull=[1, 1, 2, 2]),
    ],
    ids=["level accuracy", "level error", "all infinite", "switched off", "other settings differ"],
)
def test_an_edge_that_does_not_beat_its_neighbour_gets_no_caution(viewed, point):
    assert cautions_of(viewed, point) == []
