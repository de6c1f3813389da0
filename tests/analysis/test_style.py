"""The style file, and the functions for notebooks."""

import io
import re
from pathlib import Path

import matplotlib
import pandas as pd
import pytest
import xarray as xr
from matplotlib.figure import Figure

import oml_analysis
import oml_runner
from oml_analysis import Style, load_study, load_style, plot_axis, plot_curves, scores_table
from oml_analysis.report import analyze
from oml_analysis.styling.style import FigureName
from oml_runner import InputError
from support.commands import run
from support.studies import FakePoint, write_study

MANUAL = (Path(__file__).parents[2] / "docs" / "analysis.md").read_text(encoding="utf-8")
STYLE = re.search(r"## Style.*?```toml\n(.*?)```", MANUAL, re.DOTALL)[1]
POINTS = [
    *(FakePoint(axes={"inner_lr": rate}, skill=0.7 + rate) for rate in (0.01, 0.1)),
    FakePoint("srnn", skill=0.3, streams=4, learned=(10, 50)),
    FakePoint("pretraining", skill=0.5, features=8),
    FakePoint("pretraining", "prototypes", skill=0.6),
]


@pytest.fixture(scope="module")
def results(tmp_path_factory):
    return write_study(tmp_path_factory.mktemp("styled"), POINTS, (0, 1, 2)).root


@pytest.fixture(scope="module")
def study(results):
    return load_study(results)


@pytest.fixture
def style(tmp_path):
    (tmp_path / "style.toml").write_text(STYLE)
    return tmp_path / "style.toml"


def legend(figure):
    return [text.get_text() for text in figure.legends[0].get_texts()]


def test_the_manuals_style_changes_the_report_but_no_label_in_its_data(results, style, tmp_path):
    run("oml-analyze", results, "--style", style, "--out", tmp_path)
    folder = tmp_path / "study"
    assert {path.suffix for path in folder.glob("figure2*")} == {".pdf", ".svg"}
    pdf = (folder / "figure2_accuracy.pdf").read_bytes()
    assert (b"STIXGeneral" in pdf, b"/FontFile2" in pdf, b"/Type3" in pdf) == (True, True, False)
    assert b"/MediaBox [ 0 0 237.6 " in pdf
    assert "OML (ours) &" in (folder / "scores.tex").read_text()
    shown = pd.read_csv(folder / "scores.csv")["Pretraining"]
    assert shown.unique().tolist() == ["pretraining", "oml"]
    assert "srnn" in pd.read_csv(folder / "summary.csv")["pretrain"].tolist()


def test_a_style_sets_names_order_and_lines(study, style):
    figure = plot_curves(study, style)
    assert legend(figure)[:2] == ["Pretraining", "OML (ours)"]
    assert [line.get_color() for line in figure.axes[0].lines] == ["#D55E00", "black"]
    assert plot_axis(study, "inner_lr", style).axes[0].get_xlabel() == "Inner rate"


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("fontsize = 9", "fontsize: unknown key. Did you mean 'font_size'?"),
        ("font = 'DejaVu Serf'", "font: no TrueType font of this name is installed. Did you mean"),
        ("formats = ['jpg']", "formats[0]: should be 'png', 'pdf' or 'svg'"),
        ("column_width = 237", "column_width: should be less than or equal to 20"),
        ("pretrain.oml.color = 'bleu'", "pretrain.oml.color: 'bleu' is no colour"),
        ("pretrain.oml.colour = 'blue'", "pretrain.oml.colour: unknown key. Did you mean 'color'?"),
        ("pretrain.omm.name = 'x'", "pretrain.omm: no arm is labelled 'omm'. Did you mean 'oml'?"),
        ("baseline = 'oml/sdg'", "baseline: no arm or pair is called 'oml/sdg'. Did you mean"),
        ("show.online = ['adam']", "show.online: no arm is labelled 'adam'"),
    ],
)
def test_a_mistake_in_a_style_is_named_before_anything_is_written(
    results, tmp_path, text, expected
):
    (file := tmp_path / "bad.toml").write_text(text)
    with pytest.raises(InputError, match=re.escape(f"{file}: {expected}")):
        next(analyze.analyze([results], tmp_path / "out", [], print, load_style(file)))
    assert not (tmp_path / "out").exists()


def test_the_manual_names_every_key_and_figure():
    for name in [*Style.model_fields, *FigureName.__args__]:
        assert name in MANUAL


def test_the_reference_has_every_public_name():
    reference = (Path(__file__).parents[2] / "docs" / "api.md").read_text(encoding="utf-8")
    listed = re.findall(r"^::: .*\.(\w+)$", reference, re.MULTILINE)
    assert sorted(listed) == sorted([*oml_analysis.__all__, *oml_runner.__all__])


def test_the_frames_of_a_saved_dataset_equal_the_commands_files(
    results, study, tmp_path, monkeypatch
):
    monkeypatch.setattr(analyze, "make_figures", lambda view: [])
    [page] = analyze.analyze([results], tmp_path, [], print, Style())
    study.to_netcdf(tmp_path / "saved.nc")
    saved = xr.load_dataset(tmp_path / "saved.nc")
    names = ("summary", "scores", "comparisons", "differences", "continual", "accuracy_matrix")
    for name in (*names, "compute"):
        frame = getattr(oml_analysis, f"{name}_table")(saved)
        ours = pd.read_csv(io.StringIO(frame.to_csv(index=False)))
        pd.testing.assert_frame_equal(ours, pd.read_csv(page.with_name(f"{name}.csv")))


@pytest.mark.parametrize(
    "name",
    ["curves", "final_scores", "published", "learning_rates", "forgetting", "representations"],
)
def test_a_figure_keeps_its_fonts_when_the_user_saves_it(study, name):
    before = matplotlib.rcParams["pdf.fonttype"]
    figure = getattr(oml_analysis, f"plot_{name}")(study)
    figure.savefig(pdf := io.BytesIO(), format="pdf")
    assert isinstance(figure, Figure)
    assert b"/Type3" not in pdf.getvalue()
    assert matplotlib.rcParams["pdf.fonttype"] == before == 3


def test_a_part_of_a_study_is_chosen_from_and_drawn_alone(study):
    part = study.isel(run=(study.seed < 2) & (study.coords["inner_lr"] != 0.1))
    assert scores_table(part)["Seeds"].tolist() == [2] * 4
    assert legend(plot_curves(study.isel(run=0))) == ["OML", "95% CI over one seed's streams"]
    assert plot_curves(part)._repr_png_().startswith(b"\x89PNG")


@pytest.mark.parametrize(
    ("call", "expected"),
    [
        (lambda study: plot_curves("results"), "Give the Dataset that load_study returns"),
        (lambda study: plot_curves(study.isel(learned=[0])), "only along `run`"),
        (lambda study: plot_curves(study.isel(run=[])), "holds no run"),
        (lambda study: plot_curves(study, metric="test_acuracy"), "Did you mean 'test_accuracy'"),
        (lambda study: plot_curves(study, iid=True), "no scores of a learner that shuffles"),
        (lambda study: plot_axis(study, "iner_lr"), "Did you mean 'inner_lr'"),
        (lambda study: oml_analysis.plot_differences(study, Style(baseline="omm")), "mean 'oml'"),
        (oml_analysis.plot_task_errors, "no regression"),
    ],
)
def test_what_cannot_be_drawn_is_named(study, call, expected):
    with pytest.raises(InputError, match=expected):
        call(study)
