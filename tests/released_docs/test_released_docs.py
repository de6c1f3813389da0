"""Whatever a user wrote by following the manual of release 0.1 still works.

The pages and examples in this folder are frozen. Where one fails, mend the product.
"""

import shlex
import shutil
from collections import Counter
from pathlib import Path

import pytest

from oml_analysis import load_study
from oml_runner.study.spec.study import expand
from oml_runner.study.storage.results import read_result
from support.commands import run, write_spec
from support.images import write_omniglot
from support.manual import RELEASED_DOCS, sections

README, EXTENDING, PYTHON, ANALYSIS, SPECS = (
    sections(RELEASED_DOCS / f"{name}.md")
    for name in ("readme", "extending", "python", "analysis", "specs")
)


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="module")
def omniglot(tmp_path_factory):
    folder = tmp_path_factory.mktemp("data")
    return write_omniglot(folder, background=10, evaluation=3, characters=4)


def block(section, language):
    (text,) = (text for written_in, text in section if written_in == language)
    return text


def commands(section):
    return [shlex.split(line, comments=True) for line in block(section, "sh").splitlines()]


def save(program):
    """Write a program into the file that its first line names."""
    Path(program.partition("\n")[0].removeprefix("# ")).write_text(program, encoding="utf-8")


def assert_every_run_has_scores(name, left_out=0):
    study = load_study("results", name)
    assert len(study.attrs["unfinished"].splitlines()) == left_out
    results = [read_result(Path("results", "runs", f"{run_id}.nc")) for run_id in study.id.values]
    assert results
    assert not any(result.arrays["diverged"].any() for result in results)


def test_the_readmes_study_is_drawn_in_the_manuals_style_and_takes_an_own_method():
    assert expand(write_spec(".", block(README["A study"], "toml"), "first")).points
    first, analyse = commands(README["A study"])
    run(*first, "--smoke")
    assert_every_run_has_scores("first-smoke")
    run(*analyse, "--style", write_spec(".", block(ANALYSIS["Style"], "toml"), "style"))
    report = Path("results", "report", "first-smoke")
    assert "OML (ours)" in (report / "figure1a_error.svg").read_text(encoding="utf-8")
    save(block(README["Your own method"], "python"))
    run(*commands(README["Your own method"])[0])
    assert_every_run_has_scores("first-smoke")
    assert "SparseOml" in "".join(load_study("results", "first-smoke").config.values)


@pytest.mark.parametrize("name", ["sparse_oml", "attention", "resnet12", "patches"])
def test_a_copied_example(name, omniglot):
    shutil.copytree(RELEASED_DOCS / "examples", ".", dirs_exist_ok=True)
    assert expand(f"{name}.toml").points, "its full budgets are accepted too"
    run("oml-run", f"{name}.toml", "--smoke", "--data", omniglot)
    assert_every_run_has_scores(f"{name}-smoke")


@pytest.mark.parametrize(("title", "left_out"), [("A method", 2), ("Many streams at once", 0)])
def test_a_program_of_extending(title, left_out):
    """The first command has `--only`, which leaves out the two arms of the quickstart."""
    (_, program), (_, command) = EXTENDING[title][-2:]
    save(program)
    run(*shlex.split(command))
    assert_every_run_has_scores("quickstart-smoke", left_out)


def test_the_python_api_and_a_study_in_python():
    names = {}
    for section in PYTHON.values():
        exec(block(section, "python"), names)
    assert_every_run_has_scores("quickstart-smoke")
    assert names["trained"](names["inputs"]).shape == (5, 512)
    assert names["scores"].test_accuracy.sel(learned=10).mean() > 0.5, "chance is 0.1"
    program = block(ANALYSIS["A study in Python"], "python")
    exec(program.replace('"quickstart"', '"quickstart-smoke"'), names)
    assert names["final"].notnull().all()
    assert Path("curves.pdf").stat().st_size
    assert Path("quickstart.nc").stat().st_size


def test_a_shipped_spec_is_listed_copied_and_checked():
    listed, _, checked = (run(*command).stdout for command in commands(SPECS["Specs"]))
    assert "omniglot_laptop" in listed
    assert "oml/sgd" in checked


def test_the_spec_with_arms_grids_and_seeds():
    spec = write_spec(".", block(SPECS["Arms, grids and seeds"], "toml"), "arms")
    study = expand(spec)
    assert len(study.seeds) == 3
    pairs = Counter((point.pretrain, point.online) for point in study.points)
    assert pairs == {("oml", "sgd"): 4, ("srnn", "sgd"): 1, ("srnn", "adam"): 1}
    run("oml-run", spec, "--smoke", "--set", "seeds=[0]")
    assert_every_run_has_scores("arms-smoke")


def test_the_searches():
    text = f'extends = "omniglot_best"\n{block(SPECS["Searches"], "toml")}'
    points = expand(write_spec(".", text)).points
    counts = Counter(point.pretrain for point in points if point.online == points[0].online)
    assert (counts["episodes"], counts["srnn"]) == (5, 20)


@pytest.mark.parametrize("command", commands(SPECS["`--set` and `--only`"]), ids=" ".join)
def test_an_example_of_set_changes_the_study(command):
    assert expand("quickstart", command[3::2]).points != expand("quickstart").points
