"""`oml-analyze` as a user runs it."""

import csv
import io
import re
import shutil
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest
from PIL import Image
from typer.testing import CliRunner

from oml_analysis.cli import app
from oml_analysis.report import analyze
from oml_runner.study.storage.results import Result, write_result
from oml_runner.study.storage.status import Status, write_status
from support.commands import run, write_spec
from support.studies import FakePoint, write_study

AWKWARD = "=_<script>document.title='$x_1$'</script>,&/../up"
TROUBLES = {
    "absent": "missing.",
    "busy": "running. Evaluation: step 3/9",
    "crashed": "failed. Pretraining: out of <memory>",
    "truncated": "damaged.",
    "hollow": "damaged.",
    "future": "newer format.",
}


@pytest.fixture(scope="module")
def troubled(tmp_path_factory):
    """One analysis of a study in which all that can go wrong has."""
    root = tmp_path_factory.mktemp("troubled")
    points = {arm: FakePoint(arm, method="srnn") for arm in [AWKWARD, *TROUBLES]}
    store = write_study(root / "résultats 100%", points.values())
    ids = {arm: point.entry(0)["id"] for arm, point in points.items()}
    for arm in ("absent", "busy", "crashed"):
        store.result(ids[arm]).unlink()
    write_status(store, ids["busy"], Status("running", step=3, steps=9))
    store.result(f".{ids['busy']}").with_suffix(".nc.0.partial").write_bytes(b"\x89HDF")
    failure = Status("failed", cause="out of <memory>")
    write_status(store, points["crashed"].entry(0)["pretraining_id"], failure)
    store.result(ids["truncated"]).write_bytes(store.result(ids["truncated"]).read_bytes()[:3000])
    sound = points[AWKWARD].result(0)
    for arm, change in (("hollow", {"config": "{"}), ("future", {"format_version": 99})):
        write_result(store, ids[arm], Result(sound.arrays, sound.attributes | change))
    store.manifest("broken").write_text('{"format_version": 1, "runs": [{}]}')
    done = run("oml-analyze", store.root, "--out", root / "out")
    return SimpleNamespace(store=store, done=done, folder=root / "out" / "study")


@pytest.fixture
def analyse(monkeypatch):
    """The command in this process, without the time that figures take."""
    monkeypatch.setattr(analyze, "make_figures", lambda view: [])
    return lambda *arguments: CliRunner().invoke(app, list(map(str, arguments)))


def read_summary(folder):
    with (folder / "summary.csv").open(encoding="utf-8", newline="") as file:
        return list(csv.DictReader(file))


def test_every_troubled_run_is_named_and_the_rest_is_analysed(troubled):
    page = (troubled.folder / "index.html").read_text(encoding="utf-8")
    for arm, trouble in TROUBLES.items():
        assert f"{arm}/sgd seed=0: {trouble}" in troubled.done.stderr
        assert f"<td>{arm}/sgd seed=0</td><td>{trouble.split('.')[0]}</td>" in page
    assert "broken.json is damaged" in troubled.done.stderr
    assert troubled.done.stdout == f"{troubled.folder / 'index.html'}\n"
    assert {row["pretrain"] for row in read_summary(troubled.folder)} == {f"'{AWKWARD}"}


def test_the_outputs_have_fixed_names_and_the_page_links_to_each(troubled):
    figures = "figure2_accuracy figure3_representations forgetting_accuracy learning_rates"
    figures += " published_accuracy"
    tables = "scores continual accuracy_matrix compute published sparsity chosen_settings"
    expected = {"summary.csv"}
    for names, suffixes in ((f"{figures} training_loss", "png pdf"), (tables, "csv tex")):
        expected |= {f"{name}.{suffix}" for name in names.split() for suffix in suffixes.split()}
    written = {path.name for path in troubled.folder.parent.rglob("*")}
    assert written == expected | {"study", "index.html", ".outputs.json"}
    page = (troubled.folder / "index.html").read_text(encoding="utf-8")
    assert set(re.findall(r'(?:href|src)="(?!#|data:)([^"]*)"', page)) == expected


def test_a_browser_shows_the_page_alone_with_its_labels_as_text(troubled, browser, tmp_path):
    browser.open(Path(shutil.copy(troubled.folder / "index.html", tmp_path)), 1100, 2400)
    pixels = Image.open(io.BytesIO(browser.screenshot())).convert("RGB").getcolors(2**24)
    srnn_green = sum(count for count, (r, g, b) in pixels if r < 40 and g > 140 and 95 < b < 140)
    assert srnn_green > 500
    browser.click("#scores td")
    assert browser.each("#scores td")[0] == AWKWARD
    assert browser.each("dialog h3") == [f"{AWKWARD} / Online SGD"]
    assert "stored no spec" in browser.each("dialog .note")[0]
    assert browser.evaluate("document.title") == "study"


def test_a_second_analysis_writes_the_same_bytes(troubled, tmp_path):
    run("oml-analyze", troubled.store.root, "--out", tmp_path, "--study", "study")
    for path in troubled.folder.iterdir():
        assert path.read_bytes() == (tmp_path / "study" / path.name).read_bytes(), path.name


def test_real_results_are_analysed(tmp_path):
    run("oml-run", write_spec(tmp_path), "--results", tmp_path / "results")
    run("oml-analyze", tmp_path / "results")
    folder = tmp_path / "results" / "report" / "tiny"
    rows = [(row["metric"], row["learned"], row["streams"]) for row in read_summary(folder)]
    assert rows == [("test_mse", count, "3") for count in "123"]
    assert {path.stem for path in folder.glob("*.pdf")} == {
        *("figure1a_error", "figure1bc_error_per_function", "figure3_representations"),
        *("forgetting_error", "learning_rates", "training_loss"),
    }


def test_stale_outputs_go_and_the_users_files_stay(analyse, tmp_path):
    folder = tmp_path / "report" / "study"
    write_study(tmp_path, [FakePoint(), FakePoint(online="replay")])
    analyse(tmp_path)
    assert (folder / "table2_learners.tex").exists()
    (folder / "figure_of_mine.png").write_text("mine")
    write_study(tmp_path, [FakePoint()])
    analyse(tmp_path)
    assert not list(folder.glob("table2_*"))
    assert (folder / "figure_of_mine.png").read_text() == "mine"


def test_every_study_is_analysed_unless_one_is_named(analyse, tmp_path):
    write_study(tmp_path, [FakePoint()], name="done")
    store = write_study(tmp_path, [point := FakePoint("srnn")], name="queued")
    store.result(point.entry(0)["id"]).unlink()
    analyse(tmp_path, "--study", "done")
    assert [path.name for path in (tmp_path / "report").iterdir()] == ["done"]
    assert analyse(tmp_path).exit_code == 0
    assert "0 of 1 runs finished" in (tmp_path / "report" / "queued" / "index.html").read_text()


def test_folders_join_their_studies_of_one_name_or_all_when_combined(analyse, tmp_path):
    laptop, cluster = tmp_path / "laptop", tmp_path / "cluster"
    write_study(laptop, [FakePoint()], (0,))
    write_study(cluster, [FakePoint()], (1,))
    write_study(cluster, [FakePoint("srnn")], (0, 1), name="rival")
    analyse(laptop, cluster)
    assert {row["seeds"] for row in read_summary(laptop / "report" / "study")} == {"2"}
    analyse(laptop, cluster, "--combine", "paper")
    assert {row["pretrain"] for row in read_summary(laptop / "report" / "paper")} == {"oml", "srnn"}


def test_a_notebooks_backend_does_not_matter(tmp_path, monkeypatch):
    monkeypatch.setenv("MPLBACKEND", "module://matplotlib_inline.backend_inline_absent")
    write_study(tmp_path, [FakePoint()])
    assert run("oml-analyze", tmp_path).stdout.endswith("index.html\n")


def test_a_missing_seed_makes_only_its_pair_provisional(analyse, tmp_path):
    store = write_study(tmp_path, [FakePoint(), point := FakePoint("srnn")], seeds=(0, 1))
    store.result(point.entry(1)["id"]).unlink()
    analyse(tmp_path)
    rows = read_summary(tmp_path / "report" / "study")
    assert {(r["pretrain"], r["seeds"], r["ci_over"], r["provisional"]) for r in rows} == {
        ("oml", "2", "seeds", "False"),
        ("srnn", "1", "streams", "True"),
    }


def test_a_studys_name_cannot_lead_out_of_the_output_folder(analyse, tmp_path):
    write_study(tmp_path, [FakePoint()], name="..")
    assert analyse(tmp_path).exit_code == 2
    assert not list(tmp_path.rglob("index.html"))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["nowhere"], "There are no results in nowhere."),
        (["unstarted"], "No run in unstarted has a readable result.\n  study: oml/sgd seed=0"),
        (["results", "--study", "stduy"], "Did you mean 'study'?"),
        (["results", "--baseline", "sdg"], "--baseline: no arm or pair is called 'sdg'. Did you"),
        (["results", "--combine", "../up"], "give a simple name"),
        (["results", "--style", "absent.toml"], "absent.toml: can't be read"),
        (["results", "--out", "file"], "Name another folder with --out."),
    ],
)
def test_bad_input_gets_one_message(analyse, tmp_path, monkeypatch, arguments, message):
    monkeypatch.chdir(tmp_path)
    write_study(tmp_path / "results", [FakePoint()])
    shutil.copytree("results/studies", "unstarted/studies")
    (tmp_path / "file").touch()
    done = analyse(*arguments)
    assert done.exit_code == 2
    assert done.output.startswith("Error: ")
    assert message in done.output


def test_help_imports_nothing_heavy_and_analysis_no_torch():
    script = """
import sys, oml_analysis.cli
assert not {"numpy", "matplotlib", "xarray"} & sys.modules.keys()
import oml_analysis.report.analyze, oml_analysis.api.dataset
assert "torch" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", script], check=True)
