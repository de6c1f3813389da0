"""Time `oml-analyze` on a made-up study of the Omniglot grid's shape, and take its peak memory.

python benchmarks/analysis.py --runs 1000 10000 --json
"""

import argparse
import itertools
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

from support.studies import FakePoint, write_study

METHODS = ("oml", "pretraining", "srnn", "maml_rep", "anml")
LEARNERS = ("sgd", "adam", "replay", "approx_iid")
SEEDS = range(5)
RUNS_PER_GRID_VALUE = len(METHODS) * len(LEARNERS) * len(SEEDS)


def write_grid(results: Path, runs: int) -> None:
    rates = [round(1e-4 * (1 + index), 6) for index in range(runs // RUNS_PER_GRID_VALUE)]
    shape = {"learned": (10, 50, 75, 100, 150, 200), "streams": 50, "features": 2304}
    points = [
        FakePoint(method, learner, {"lr": rate}, skill=0.9 - 0.1 * METHODS.index(method), **shape)
        for method, learner, rate in itertools.product(METHODS, LEARNERS, rates)
    ]
    write_study(results, points, SEEDS)


def measure(runs: int) -> dict[str, float]:
    with tempfile.TemporaryDirectory() as results:
        write_grid(Path(results), runs)
        command = [Path(sys.executable).with_name("oml-analyze"), results]
        start = time.perf_counter()
        with subprocess.Popen(command, stdout=subprocess.DEVNULL) as process:
            _, status, usage = os.wait4(process.pid, 0)
        seconds = time.perf_counter() - start
    if status:
        sys.exit("oml-analyze failed.")
    bytes_per_unit = 1 if sys.platform == "darwin" else 1024
    return {
        "runs": runs,
        "seconds": round(seconds, 2),
        "cpu_seconds": round(usage.ru_utime + usage.ru_stime, 2),
        "peak_megabytes": round(usage.ru_maxrss * bytes_per_unit / 1e6),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, nargs="+", default=[1000], help="the studies' sizes")
    parser.add_argument("--json", action="store_true", help="print the figures as JSON")
    arguments = parser.parse_args()
    if any(runs <= 0 or runs % RUNS_PER_GRID_VALUE for runs in arguments.runs):
        parser.error(f"--runs takes positive multiples of {RUNS_PER_GRID_VALUE}")
    rows = [measure(runs) for runs in arguments.runs]
    if arguments.json:
        print(json.dumps(rows))
    else:
        for row in rows:
            print("{runs:>7,} runs {seconds:7.1f} s {peak_megabytes:6,} MB".format(**row))


if __name__ == "__main__":
    main()
