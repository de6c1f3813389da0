"""Every output marks tuning on test images, and none holds a private path."""

import json

import pytest
from matplotlib.text import Text

import oml_analysis
from oml_analysis.figures import draw_figures
from oml_analysis.figures.render import RenderedFigure, paper_style
from oml_analysis.reading.private_paths import public_message
from oml_analysis.report import analyze
from oml_analysis.styling.style import FigureName, Style
from oml_runner.io.atomic import write_json
from oml_runner.study.storage.status import Status, write_status
from support.studies import FakePoint, write_study


def texts(figure):
    return [text.get_text() for text in figure.findobj(Text)]


@pytest.fixture
def outputs(monkeypatch, tmp_path):
    """Analyse a folder, and return the text of each file. A figure's file holds its labels."""

    def labels_only(view):
        with paper_style(view.style):
            return [
                RenderedFigure(*d[:3], 1, b"", {"svg": "\n".join(texts(d.figure)).encode()})
                for d in draw_figures(view)
            ]

    def analyse(results, say=print):
        [page] = analyze.analyze([results], tmp_path / "out", [], say, Style())
        return {path.name: path.read_text("utf-8") for path in page.parent.glob("[!.]*")}

    monkeypatch.setattr(analyze, "make_figures", labels_only)
    return analyse


def test_tuning_on_test_images_is_marked_in_every_output(outputs, tmp_path):
    def arms(dataset, **options):
        leaky = {"tune_on": "test_images"}
        # A name that every figure has to shorten.
        name = f"leaky on {dataset} " + "and so on " * 30
        measured = dict.fromkeys(("state_bytes", "online_samples"), [1.0] * 6)
        measured |= dict.fromkeys(("anytime_score", "anytime_samples"), [[0.5, 1.0]] * 6)
        measured["metric_mine"] = [[1.0] * 6] * 3
        options |= {"dataset": dataset, "method": "oml", "arrays": measured}
        return [
            *(
                FakePoint(name, online, {"lr": lr}, evaluation=leaky, **options)
                for online in ("sgd", "oracle")
                for lr in (1, 2)
            ),
            *(
                FakePoint(f"sound {dataset}", online, **options)
                for online in ("sgd", "oracle", "lda", "mer", "ewc")
            ),
        ]

    points = [*arms("omniglot"), *arms("sine", learned=(1, 2, 10))]
    store = write_study(tmp_path, points)
    history = {"step": [1], "loss": [2], "validation_step": [1], "validation_score": [1]}
    history["logged"] = {"mine": {"step": [1], "value": [1]}}
    for point in points:
        write_json(store.history(point.entry(0)["pretraining_id"]), history, durable=False)

    def is_marked(labels):
        return "† Tuned on test images" in labels and any(text.endswith(" †") for text in labels)

    files = outputs(tmp_path)
    figures = {name.removesuffix(".svg").removesuffix("_lr") for name in files if ".svg" in name}
    assert figures == set(FigureName.__args__)
    assert sum(name.endswith(".tex") for name in files) == 10
    for name, text in files.items():
        lines = text.splitlines()
        if name.endswith(".svg"):
            assert is_marked(lines), name
        elif name.endswith(".csv"):
            marks = [line for line in lines if "test images" in line.replace("_", " ")]
            assert marks == [line for line in lines[1:] if "leaky" in line] != [], name
        else:
            mark = "†" if name.endswith(".html") else r"{\textdagger}"
            rows = [line for line in lines if line.startswith(("<tr data-opens", "leaky"))]
            assert all(mark in row for row in rows if "leaky" in row), name
            assert f"{mark} Tuned on test images" in text, name

    study = oml_analysis.load_study(tmp_path)
    assert set(study.test_mse.tuned_on.values) == {"test_images", "validation"}
    sine = study.isel(run=study.metric == "test_mse")
    for name in oml_analysis.__all__:
        function = getattr(oml_analysis, name)
        if name.startswith("plot_"):
            assert is_marked(texts(function(sine, *["lr"] * (name == "plot_axis")))), name
        elif name.endswith("_table"):
            rows = function(sine).to_csv().replace("_", " ").splitlines()
            assert {"test images" in row for row in rows if "leaky" in row} == {True}, name


def test_no_output_holds_a_private_path(outputs, tmp_path, monkeypatch):
    home = tmp_path / "Ada Quill" / "aquill"
    monkeypatch.setenv("HOME", str(home))

    class WithPaths(FakePoint):
        def config(self, seed):
            config = super().config(seed)
            config["dataset"] |= {"folder": self.axes["dataset.folder"], "file": str(home)}
            config["pretrain"]["start_from"] = "/cluster/secret project/weights.pt"
            config["online"]["notes"] = [f"see {home}/secret/notes.txt", r"C:\secret\a.csv"]
            return config

    points = [
        WithPaths("oml", online, {"dataset.folder": f"{home}/{folder}/images"}, learner=kind)
        for online, kind in (("sgd", "sgd"), ("own", f"{home}/secret/mine.py:Mean"), ("x", "lda"))
        for folder in ("secret", "secret2")
    ]
    store = write_study(home / "secret results", points)
    manifest = json.loads(json.dumps(store.read_manifest("study")))
    store.write_manifest(manifest | {"description": f"Images from {home}/secret/raw."})
    failed, damaged = (point.entry(0) for point in points[-2:])
    store.result(failed["id"]).unlink()
    cause = f"ValueError: no access for aquill ({home}/secret/mine.py, line 3)"
    write_status(store, failed["id"], Status("failed", cause=cause))
    store.result(damaged["id"]).write_bytes(b"cut")
    store.history(damaged["pretraining_id"]).write_text("{")

    said = []
    files = outputs(store.root, said.append)
    for name, text in files.items():
        assert not [word for word in ("secret", "uill", tmp_path.name) if word in text], name
    assert "no access for USER (mine.py, line 3)" in files["index.html"]
    assert "weights.pt" in files["index.html"]
    assert {line.split(",")[2] for line in files["summary.csv"].splitlines()[1:]} == {
        "images",
        "2/images",
    }
    assert cause in said[0]


@pytest.mark.parametrize(
    ("private", "public"),
    [
        ("No such file: '/mnt/My Data/a b.npz'", "No such file: 'a b.npz'"),
        ("/a/b.nc is damaged. See /c/d/e.log, step 3/9", "b.nc is damaged. See e.log, step 3/9"),
        ("in /home/bob and /Users/eve/", "in USER and USER"),
        (r"at C:\Users\bob\x.py:3 or ~bob/lab/y", "at x.py:3 or y"),
        ("file:///srv/lab/z.pt", "z.pt"),
        ("https://example.org/a/b, oml/sgd, 1 / 2", "https://example.org/a/b, oml/sgd, 1 / 2"),
    ],
)
def test_a_message_loses_its_folders_and_nothing_else(private, public):
    assert public_message(private) == public
