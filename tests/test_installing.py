"""The package as a user gets it: from a wheel or a git URL, run in an empty folder."""

import csv
import os
import subprocess
import sys
from pathlib import Path

import pytest
import xarray

CHECKOUT = Path(__file__).parents[1]


def install(source, folder):
    """Returns a function that runs the commands of that copy. Its dependencies are this one's."""
    site, work = folder / "site", folder / "empty folder"
    work.mkdir()
    options = ["--quiet", "--no-deps", "--no-index", "--no-build-isolation", "--target", site]
    subprocess.run([sys.executable, "-m", "pip", "install", *options, source], check=True)

    def run(name, *arguments):
        command = [sys.executable, site / "bin" / name, *arguments]
        environment = os.environ | {"PYTHONPATH": str(site)}
        done = subprocess.run(command, cwd=work, env=environment, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return done.stdout

    assert (site / "oml_runner" / "_shipped" / "slurm" / "slurm.toml").is_file()
    return run, work


def test_the_quickstart_from_a_wheel_shows_what_it_promises(tmp_path):
    build = [sys.executable, "-m", "build", "--no-isolation", "--outdir", tmp_path, CHECKOUT]
    subprocess.run(build, check=True, capture_output=True)
    run, work = install(next(tmp_path.glob("*.whl")), tmp_path)
    third_of_the_steps = [f"--set=pretrain.{arm}.steps=2000" for arm in ("oml", "pretraining")]
    run("oml-run", "quickstart", "--device", "cpu", *third_of_the_steps)
    run("oml-analyze", "results/")
    report = work / "results" / "report" / "quickstart"
    with (report / "summary.csv").open(encoding="utf-8") as file:
        error = {
            r["pretrain"]: float(r["mean"]) for r in csv.DictReader(file) if r["learned"] == "10"
        }
    assert error["oml"] <= 0.05
    assert error["pretraining"] > 5 * error["oml"]
    assert (report / "figure1a_error.png").is_file()
    assert "data:image/png" in (report / "index.html").read_text(encoding="utf-8")
    run("oml-specs", "copy", "sparse_oml")
    assert "sparse/sgd" in run("oml-run", "sparse_oml.toml", "--dry-run")


@pytest.mark.skipif(not (CHECKOUT / ".git").exists(), reason="needs a git checkout")
def test_an_install_from_git_runs_and_records_its_commit(tmp_path):
    head = subprocess.check_output(["git", "-C", CHECKOUT, "rev-parse", "HEAD"], text=True).strip()
    run, work = install(f"git+{CHECKOUT.as_uri()}@{head}", tmp_path)
    run("oml-run", "quickstart", "--smoke", "--device", "cpu")
    results = [xarray.load_dataset(path) for path in (work / "results" / "runs").glob("*.nc")]
    assert [result.commit for result in results] == [head, head]
