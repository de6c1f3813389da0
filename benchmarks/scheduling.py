"""Time `--help`, planning, submitting and status for studies of 1,000 and 10,000 runs.

    python benchmarks/scheduling.py [--runs 1000 10000] [--json]

Every run has a pretraining and a job of its own, which is the most work for the scheduler. The
jobs are held in a throw-away one-node SLURM, so this needs root and the packages that
tests/cluster/one-node.sh lists. The exit status is 1 if a figure is over its budget.
"""

import argparse
import json
import os
import pickle
import subprocess
import sys
import tempfile
import time
import zipfile
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "tests"))

import numpy as np

from cluster.one_node import lacking, one_node
from oml_runner.io.dataset_info import DataPaths
from oml_runner.study.planning.plan import make_plan
from oml_runner.study.spec.study import expand
from oml_runner.study.storage.results import Result, write_result
from oml_runner.study.storage.store import Store
from oml_runner.study.storage.upgrades import FORMAT_VERSION
from support.commands import TINY_SINE, command_line

HELP_BUDGET = 0.5
BUDGETS = {"plan": 2.0, "submit": 10.0, "status": 2.0, "plan done": 2.0, "status done": 2.0}
"""Seconds for 1,000 runs."""
GROWTH = 1.2
"""Ten times the runs may take twelve times the budget."""
SEEDS = 10


def seconds(*command: str, repeats: int = 3, **options) -> float:
    """The shortest wall time of a command."""
    times = []
    for _ in range(repeats):
        began = time.perf_counter()
        done = subprocess.run(command_line(*command), capture_output=True, text=True, **options)
        times.append(time.perf_counter() - began)
        if done.returncode:
            sys.exit(done.stderr)
    return round(min(times), 2)


def measure(runs: int, folder: Path) -> dict[str, float]:
    rates = [0.001 * (1 + point) for point in range(runs // SEEDS)]
    grid = TINY_SINE.replace("steps = 5", f"steps = 5\ninner_lr = {{ grid = {rates} }}")
    (folder / "study.toml").write_text(f"seeds = {list(range(SEEDS))}\n{grid}")
    (folder / "held.toml").write_text("[sbatch]\nhold = true\n")
    with one_node(accounting=False) as cluster:
        where = {"cwd": folder, "env": os.environ | cluster.variables}
        planning, status = ("oml-run", "study.toml", "--dry-run"), ("oml-jobs", "status")
        figures = {
            "plan": seconds(*planning, **where),
            "submit": seconds("oml-run", "study.toml", "--cluster=held.toml", repeats=1, **where),
            "status": seconds(*status, **where),
        }
        assert len(cluster.queue()) == runs
        finish(folder)
        return figures | {
            "plan done": seconds(*planning, **where),
            "status done": seconds(*status, **where),
        }


def finish(folder: Path) -> None:
    """Give every run a result of a real one's size, and empty weights."""
    store = Store(folder / "results")
    scores = np.random.default_rng(0).random((10, 500))
    result = Result({"test_mse": scores}, {"config": "{}", "metric": "test_mse"})
    with zipfile.ZipFile(archive := folder / "weights.pt", "w") as weights:
        weights.writestr("weights/data.pkl", pickle.dumps({"format_version": FORMAT_VERSION}))
    write_result(store, "model", result)
    for unit in make_plan(expand(folder / "study.toml"), store, DataPaths()).units:
        store.pretraining_folder(unit.pretraining.id).mkdir()
        store.weights(unit.pretraining.id).hardlink_to(archive)
        for run in unit.evaluations:
            store.result(run.id).hardlink_to(store.result("model"))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--runs", type=int, nargs="+", default=[1000, 10_000])
    parser.add_argument("--json", action="store_true")
    arguments = parser.parse_args()
    if any(runs < 1000 or runs % SEEDS for runs in arguments.runs):
        parser.error(f"--runs takes multiples of {SEEDS}, from 1000")
    if absent := lacking(accounting=False):
        parser.error(f"this machine lacks {', '.join(absent)}")
    rows = [(f"{c} --help", seconds(c, "--help"), HELP_BUDGET) for c in ("oml-run", "oml-jobs")]
    for runs in arguments.runs:
        scale = 1 if runs == 1000 else GROWTH * runs / 1000
        with tempfile.TemporaryDirectory() as folder:
            for step, took in measure(runs, Path(folder)).items():
                rows.append((f"{step}, {runs:,} runs", took, BUDGETS[step] * scale))
    if arguments.json:
        print(json.dumps({name: {"seconds": took, "budget": most} for name, took, most in rows}))
    else:
        for name, took, most in rows:
            print(f"{name:<26}{took:>7.2f} s  {'within' if took <= most else 'OVER'} {most:g} s")
    return int(any(took > most for _, took, most in rows))


if __name__ == "__main__":
    sys.exit(main())
