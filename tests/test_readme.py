"""The README, the tutorial and the page on measurements, followed under `--smoke`."""

import os
import re
import shlex
from pathlib import Path

import pandas as pd
import pytest

from support.commands import run
from support.images import write_mnist

CHECKOUT = Path(__file__).parents[1]


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    write_mnist((folder := tmp_path_factory.mktemp("data")) / "mnist")
    return folder


def followed(page, folder, data):
    """Save the page's files and run its commands. Return the folder of the report."""
    text = (CHECKOUT / page).read_text(encoding="utf-8")
    for block in re.findall(r"```(?:toml|python)\n(.*?)```", text, re.DOTALL):
        named = re.match(r"# (\S+)\n", block) or re.search(r"Save this as `(\S+)`", text)
        (folder / named[1]).write_text(block, encoding="utf-8")
    for line in re.findall(r"^oml-.*", text, re.MULTILINE):
        command = shlex.split(line, comments=True)
        smoke = ["--smoke"] if command[0] == "oml-run" else []
        run(*command, *smoke, cwd=folder, env=os.environ | {"OML_DATA": str(data)})
    (report,) = (folder / "results" / "report").iterdir()
    return report


def test_the_readmes_study_is_drawn(tmp_path, data):
    scores = pd.read_csv(followed("README.md", tmp_path, data) / "scores.csv")
    assert scores["Online"].tolist() == ["sgd", "replay", "der"]


def test_the_tutorial_ends_in_a_table_of_differences(tmp_path, data):
    report = followed("docs/tutorial.md", tmp_path, data)
    (row,) = pd.read_csv(report / "differences.csv").itertuples()
    assert (row.first, row.second) == ("scratch/averaged", "scratch/replay")
    assert {"differences.tex", "anytime_accuracy.png"} <= {path.name for path in report.iterdir()}


def test_the_measurements_of_their_page_are_listed(tmp_path, data):
    summary = pd.read_csv(followed("docs/measurements.md", tmp_path, data) / "summary.csv")
    assert {"nll", "ece", "brier"} <= set(summary["metric"])
