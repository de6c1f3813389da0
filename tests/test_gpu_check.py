"""benchmarks/gpu_check.py, rehearsed on a CPU with a tiny study."""

import subprocess
import sys
from pathlib import Path

from support.commands import write_spec

SCRIPT = Path(__file__).parents[1] / "benchmarks" / "gpu_check.py"


def check(folder, *arguments):
    report = folder / "report.md"
    command = [sys.executable, SCRIPT, "--device", "cpu", "--report", report, *arguments]
    return subprocess.run(command, capture_output=True).returncode, report.read_text()


def test_each_stage_leaves_its_output_in_the_report(tmp_path):
    stages = ["--stages", "cards", "estimate", "rehearsal"]
    options = ["--spec", write_spec(tmp_path)]
    status, report = check(tmp_path, *stages, *options)
    assert status == 0, report
    assert report.count(": passed, after") == 3
    for output in ('"build":"torch ', "peak memory"):
        assert output in report


def test_a_stage_that_fails_doesnt_stop_the_next(tmp_path):
    status, report = check(tmp_path, "--stages", "estimate", "cards", "--spec", "absent.toml")
    assert status == 1
    assert "Estimate: failed with status 2" in report
    assert "Cards: passed" in report


def test_a_stage_that_outlasts_its_share_is_stopped(tmp_path):
    status, report = check(tmp_path, "--stages", "graphs", "--minutes", "0.1")
    assert status == 1
    assert "Benchmark with graphs: out of time" in report
