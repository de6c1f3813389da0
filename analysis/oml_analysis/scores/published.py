"""Published figures, and the test of whether a result's protocol matches theirs."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

from oml_analysis.scores.points import PointResults


class Publication(NamedTuple):
    name: str
    citation: str


PAPER = Publication("Javed & White", "Javed & White, NeurIPS 2019, arXiv:1905.12588")
REPORT = Publication(
    "Stoycheva et al.",
    "Stoycheva, Liberman Bronfman & Saitas Zarkias, NeurIPS 2019 reproducibility report, "
    "github.com/sergiolib/reproduce_oml",
)
NUMENTA = Publication(
    "Numenta", "the authors' 2020 code as run by Numenta, github.com/numenta/nupic.research"
)
BEAULIEU = Publication("Beaulieu et al.", "Beaulieu et al. 2020, figure taken second-hand")
LEE = Publication("Lee et al.", "Lee, Son & Kim, NeurIPS 2023, github.com/soochan-lee/cl-as-seq")
PUBLICATIONS = (PAPER, REPORT, NUMENTA, BEAULIEU, LEE)
"""The sources of curves."""
BUZZEGA = Publication("Buzzega et al.", "Buzzega et al., NeurIPS 2020, arXiv:2004.07211")
HSU = Publication("Hsu et al.", "Hsu et al. 2018, arXiv:1810.12488")


class Series(NamedTuple):
    source: Publication
    method: str
    metric: str
    scores: dict[int, float]
    """The score after each number of classes or functions."""
    read_off_plot: bool = False


class _Protocol(NamedTuple):
    dataset: str
    train_samples: int


_SPLIT_OMNIGLOT = _Protocol("omniglot", 15)
_ON_SPLIT_OMNIGLOT = (
    Series(PAPER, "oml", "test_accuracy", {10: 0.93, 50: 0.82, 100: 0.78, 200: 0.60}, True),
    Series(PAPER, "maml_rep", "test_accuracy", {10: 0.86, 50: 0.71, 100: 0.70, 200: 0.35}, True),
    Series(PAPER, "srnn", "test_accuracy", {10: 0.70, 50: 0.54, 100: 0.44, 200: 0.18}, True),
    Series(PAPER, "pretraining", "test_accuracy", {10: 0.39, 50: 0.19, 100: 0.14, 200: 0.08}, True),
    Series(PAPER, "oml", "train_accuracy", {200: 0.89}, True),
    Series(PAPER, "maml_rep", "train_accuracy", {200: 0.47}, True),
    Series(PAPER, "srnn", "train_accuracy", {200: 0.38}, True),
    Series(PAPER, "pretraining", "train_accuracy", {200: 0.13}, True),
    Series(REPORT, "oml", "test_accuracy", {10: 0.406, 50: 0.194, 100: 0.111, 200: 0.058}),
    Series(REPORT, "srnn", "test_accuracy", {10: 0.601, 50: 0.429, 100: 0.318, 200: 0.239}),
    Series(REPORT, "pretraining", "test_accuracy", {10: 0.254, 50: 0.131, 100: 0.064, 200: 0.023}),
    Series(REPORT, "oml", "train_accuracy", {200: 0.099}),
    Series(REPORT, "srnn", "train_accuracy", {200: 0.627}),
    Series(REPORT, "pretraining", "train_accuracy", {200: 0.043}),
    Series(NUMENTA, "oml", "test_accuracy", {10: 0.91, 50: 0.82, 100: 0.76, 200: 0.69, 600: 0.55}),
    Series(NUMENTA, "oml", "train_accuracy", {200: 0.94}),
    Series(BEAULIEU, "anml", "test_accuracy", {600: 0.638}),
)
_SERIES: dict[_Protocol | None, tuple[Series, ...]] = {
    _SPLIT_OMNIGLOT: _ON_SPLIT_OMNIGLOT,
    _Protocol("sine", 320): (
        Series(PAPER, "oml", "test_mse", {10: 0.35}, True),
        Series(PAPER, "srnn", "test_mse", {10: 0.87}, True),
        Series(PAPER, "pretraining", "test_mse", {10: 1.45}, True),
        Series(PAPER, "oracle", "test_mse", {10: 0.07}, True),
    ),
    _Protocol("sine", 1600): (
        Series(REPORT, "oml", "test_mse", {10: 3.05}),
        Series(REPORT, "pretraining", "test_mse", {10: 3.96}),
    ),
    _Protocol("omniglot", 5): (
        Series(LEE, "oml", "test_accuracy", {20: 0.752}),
        Series(LEE, "anml", "test_accuracy", {20: 0.690}),
        Series(LEE, "transformer", "test_accuracy", {20: 0.863}),
        Series(LEE, "linear_transformer", "test_accuracy", {20: 0.640}),
    ),
    _Protocol("cifar100", 5): (
        Series(LEE, "oml", "test_accuracy", {20: 0.101}),
        Series(LEE, "anml", "test_accuracy", {20: 0.119}),
        Series(LEE, "transformer", "test_accuracy", {20: 0.172}),
        Series(LEE, "linear_transformer", "test_accuracy", {20: 0.166}),
    ),
    _Protocol("wave_pairs", 5): (
        Series(LEE, "oml", "test_mse", {100: 0.05}, True),
        Series(LEE, "transformer", "test_mse", {100: 0.003}, True),
        Series(LEE, "linear_transformer", "test_mse", {100: 0.014}, True),
    ),
}

# The paper's Table 2, in percent: (tasks, classes per task), then learner, then _TABLE_2_COLUMNS.
_TABLE_2_COLUMNS = ("standard", "oml", "pretraining")
_TABLE_2 = {
    (50, 1): {
        "sgd": (4.64, 64.72, 21.16),
        "approx_iid": (53.95, 75.12, 54.29),
        "replay": (52.56, 68.16, 36.72),
        "mer": (54.88, 76.00, 62.76),
        "ewc": (5.08, 64.44, 18.72),
    },
    (20, 5): {
        "sgd": (1.40, 55.32, 11.80),
        "approx_iid": (48.02, 67.03, 46.02),
        "replay": (24.32, 60.92, 37.44),
        "mer": (29.02, 62.05, 42.05),
        "ewc": (2.04, 56.03, 10.03),
    },
}

# The paper's percentages of units that are active per input, and never active.
_SPARSITY = {"oml": (3.8, 0.0), "srnn": (15.0, 0.7), "pretraining": (38.0, 3.0)}


class FinalScore(NamedTuple):
    """The test accuracy at a stream's end in percent, over ten runs."""

    source: Publication
    mean: float
    deviation: float


class _MnistTable(NamedTuple):
    source: Publication
    widths: list[int]
    epochs: int
    scenarios: tuple[str, ...]
    rows: dict[str, tuple[tuple[float, float], ...]]
    """By learner and any capacity, the mean and the standard deviation under each scenario."""


_MNIST_TABLES = (
    _MnistTable(
        BUZZEGA,
        widths=[100, 100],
        epochs=1,
        scenarios=("class_incremental", "permuted", "rotated"),
        rows={
            "joint": ((95.57, 0.24), (94.33, 0.17), (95.76, 0.04)),
            "sgd": ((19.60, 0.04), (40.70, 2.33), (67.66, 8.53)),
            "online ewc": ((20.46, 1.01), (75.79, 2.25), (77.35, 5.77)),
            "si": ((19.27, 0.30), (65.86, 1.57), (71.91, 5.83)),
            "agem 200": ((45.72, 4.26), (66.42, 4.00), (81.91, 0.76)),
            "mer 200": ((81.47, 1.56),),
            "replay 200": ((80.43, 1.89), (72.37, 0.87), (85.01, 1.90)),
            "der 200": ((85.61, 1.40), (83.58, 0.59), (90.43, 1.87)),
            "replay 500": ((86.12, 1.89), (80.60, 0.86), (88.91, 1.44)),
            "der 500": ((91.00, 1.49), (88.21, 0.39), (92.77, 1.05)),
        },
    ),
    _MnistTable(
        HSU,
        widths=[400, 400],
        epochs=4,
        scenarios=("task_incremental", "domain_incremental", "class_incremental"),
        rows={
            "adam": ((93.46, 2.01), (55.16, 1.38), (19.71, 0.08)),
            "sgd": ((97.98, 0.09), (63.20, 0.35), (19.46, 0.04)),
            "ewc": ((97.70, 0.81), (58.85, 2.59), (19.80, 0.05)),
            "online ewc": ((98.04, 1.10), (57.33, 1.44), (19.77, 0.04)),
            "si": ((98.56, 0.49), (64.76, 3.09), (19.67, 0.09)),
            "lwf": ((99.60, 0.03), (71.02, 1.26), (24.17, 0.33)),
            "replay 1100": ((99.40, 0.08), (95.16, 0.49), (90.78, 0.85)),
            "replay 4400": ((99.57, 0.07), (97.11, 0.34), (95.59, 0.49)),
            "joint": ((99.52, 0.16), (98.59, 0.15), (97.53, 0.30)),
        },
    ),
)


def citations(sources: Iterable[Publication]) -> str:
    return "; ".join(source.citation for source in dict.fromkeys(sources))


def final_score(point: PointResults) -> FinalScore | None:
    """Return the score on MNIST that was published for the point's learner and protocol."""
    if not (_learns_all_of_mnist(point) and _has_usual_tasks(point)):
        return None
    for table in _MNIST_TABLES:
        row = dict(zip(table.scenarios, table.rows.get(_row_name(point), ()), strict=False))
        is_alike = (_widths(point), point.protocol["epochs"]) == (table.widths, table.epochs)
        if is_alike and point.scenario in row:
            return FinalScore(table.source, *row[point.scenario])
    return None


def matching_series(point: PointResults, metric: str) -> Iterator[Series]:
    """Yield the published scores of the point's method and protocol, up to its last count."""
    if not (_has_frozen_encoder(point) and point.classes_per_task == 1):
        return
    # The paper says SGD where its code uses Adam, so either counts as its online learner.
    method = point.method if point.learner in ("sgd", "adam") else point.learner
    for series in _SERIES.get(_protocol(point), ()):
        if (series.method, series.metric) == (method, metric):
            scores = {n: score for n, score in series.scores.items() if n <= point.learned[-1]}
            if scores:
                yield series._replace(scores=scores)


def table_2_percent(point: PointResults) -> float | None:
    """Return the paper's test accuracy for the point's learner, protocol and representation."""
    is_standard = point.method == "pretraining" and point.protocol["frozen_layers"] == 0
    if not (is_standard or _has_frozen_encoder(point)):
        return None
    column = "standard" if is_standard else point.method
    protocol = (point.task_counts[-1], point.classes_per_task)
    row = _TABLE_2.get(protocol, {}).get("sgd" if point.learner == "adam" else point.learner)
    if row is None or _protocol(point) != _SPLIT_OMNIGLOT:
        return None
    return dict(zip(_TABLE_2_COLUMNS, row, strict=True)).get(column)


def sparsity_percent(point: PointResults) -> tuple[float, float] | None:
    is_comparable = point.dataset == "omniglot" and not point.config.get("smoke")
    return _SPARSITY.get(point.method) if is_comparable else None


def _learns_all_of_mnist(point: PointResults) -> bool:
    """Tell whether a whole new network learns every image, and none of them shrunk."""
    protocol = point.protocol
    data = protocol.get("dataset") or point.config["dataset"]
    return (
        (point.dataset == "mnist" and data.get("image_size", 28) >= 28)
        and protocol["train_samples"] == protocol["test_samples"] == "all"
        and not (point.is_pretrained or protocol["frozen_layers"] or point.config.get("smoke"))
    )


def _has_usual_tasks(point: PointResults) -> bool:
    if point.counted == "tasks":
        return point.task_counts[-1] == 20
    is_ordered = point.protocol["class_order"] != "random"
    return is_ordered and (point.task_counts[-1], point.classes_per_task) == (5, 2)


def _widths(point: PointResults) -> list[int] | None:
    """Return the hidden layers' widths, if the network has only linear layers with ReLUs."""
    model = point.config["model"]
    layers = model.get("encoder", ())
    forms = {(it["kind"], it.get("norm", "none"), it.get("activation", "relu")) for it in layers}
    if forms != {("linear", "none", "relu")} or model.get("gate") or model.get("unit_length"):
        return None
    return [*(layer["width"] for layer in layers), *model.get("head_widths", ())]


def _row_name(point: PointResults) -> str:
    online = point.config["online"]
    if online.get("decay") is not None:
        return f"online {point.learner}"
    if point.learner == "der" and not any(online.get("beta_candidates", ())):
        return "der without labels"  # That is DER, and the rows are those of DER++.
    return f"{point.learner} {online.get('capacity', '')}".rstrip()


def _has_frozen_encoder(point: PointResults) -> bool:
    whole = ("encoder", len(point.config["model"].get("encoder", ())))
    return point.protocol["frozen_layers"] in whole


def _protocol(point: PointResults) -> _Protocol | None:
    """Return what tells the sources' streams apart, or None if they differ from all of those."""
    protocol, data = point.protocol, point.config["dataset"]
    is_usual = (
        (point.scenario, protocol["epochs"]) == ("class_incremental", 1)
        and (point.dataset != "omniglot" or protocol["test_samples"] == 5)
        and (data.get("points", 50), data.get("noise", 0.1)) == (50, 0.1)
        and not (protocol.get("dataset") or point.config.get("smoke"))
    )
    return _Protocol(point.dataset, protocol["train_samples"]) if is_usual else None
