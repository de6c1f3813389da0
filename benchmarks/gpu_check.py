"""Do all that a new GPU needs in under ten minutes, and write one report as it goes.

Each stage gets a share of the time that is left, so a slow one can't keep the others from running.
"""

import argparse
import os
import shlex
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

ROOT = Path(__file__).parents[1]
PROGRAMS = Path(sys.executable).parent
_SECONDS_TO_STOP = 5


class Stage(NamedTuple):
    title: str
    share: float
    command: list[str]


def stages(options, results):
    device, python = ["--device", options.device], [sys.executable, "-u"]
    benchmark = [*python, "benchmarks/run.py", *device]
    benchmark += [f"--only={part}" for part in options.parts]
    run = [str(PROGRAMS / "oml-run"), options.spec, *device, "--results", results]
    return {
        "cards": Stage("Cards", 1, [*python, "-m", "oml_runner.nn.gpus"]),
        "tests": Stage("CUDA tests", 4, [*python, "-m", "pytest", "-q", "-m", "cuda"]),
        "graphs": Stage("Benchmark with graphs", 3, benchmark),
        "no-graphs": Stage("Benchmark without graphs", 3, [*benchmark, "--no-graphs"]),
        "estimate": Stage("Estimate", 4, [*run, "--estimate"]),
        "rehearsal": Stage("Rehearsal", 4, [*run, "--smoke"]),
    }


def carry_out(command, seconds, report):
    """The command's output goes straight to the report. Returns how it ended."""
    with subprocess.Popen(
        command, cwd=ROOT, stdout=report, stderr=report, start_new_session=True
    ) as process:
        try:
            status = process.wait(seconds)
        except subprocess.TimeoutExpired:
            return "out of time"
        finally:
            if process.poll() is None:
                _stop(process)
    return f"failed with status {status}" if status else "passed"


def _stop(process):
    os.killpg(process.pid, signal.SIGTERM)
    try:
        process.wait(_SECONDS_TO_STOP)
    except subprocess.TimeoutExpired:
        os.killpg(process.pid, signal.SIGKILL)


def check(waiting, seconds, path):
    deadline, outcomes = time.monotonic() + seconds - _SECONDS_TO_STOP, []
    with path.open("w", buffering=1) as report:
        print("# GPU check", file=report)
        for index, stage in enumerate(waiting):
            began = time.monotonic()
            allowed = (deadline - began) * stage.share / sum(s.share for s in waiting[index:])
            print(f"\n## {stage.title}\n\n```\n$ {shlex.join(stage.command)}", file=report)
            outcomes.append(carry_out(stage.command, allowed, report))
            verdict = f"{stage.title}: {outcomes[-1]}, after {time.monotonic() - began:.0f} s."
            print(f"```\n\n{verdict}", file=report)
            print(verdict, flush=True)
    return all(outcome == "passed" for outcome in outcomes)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cuda", help="cpu tries the check itself out")
    parser.add_argument("--spec", default="omniglot_grid", help="to estimate and to try out")
    parser.add_argument("--minutes", type=float, default=9.8)
    parser.add_argument("--report", type=Path, default=Path("gpu-check.md"))
    parser.add_argument("--stages", nargs="+", metavar="STAGE", help="run only these")
    parser.add_argument(
        "--parts",
        nargs="+",
        default=["over_floor", "sgd_streams", "other_streams"],
        metavar="PART",
        help="of benchmarks/run.py",
    )
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as results:
        known = stages(options, results)
        if unknown := set(options.stages or ()) - set(known):
            parser.error(f"no stage {', '.join(sorted(unknown))}: choose from {', '.join(known)}")
        chosen = [known[name] for name in options.stages or known]
        passed = check(chosen, 60 * options.minutes, options.report)
    print(f"The report is {options.report}.")
    sys.exit(not passed)


if __name__ == "__main__":
    main()
