"""What a machine can't hold is refused at once, and what it accepts starts within its memory."""

import json
import resource
import subprocess
import sys
from pathlib import Path

import pytest

from support.commands import run


@pytest.mark.parametrize(
    "setting", ["evaluation.train_samples=100000000", "pretrain.oml.shots=10000000"]
)
def test_a_run_that_outgrows_the_machine_is_refused(project, setting):
    def capped():
        resource.setrlimit(resource.RLIMIT_AS, (16 * 10**9, 16 * 10**9))

    said = project.oml_run("--set", setting, expect=2, preexec_fn=capped).stderr
    assert f"{setting.partition('=')[0]}: needs at least" in said
    assert "this machine has" in said


@pytest.mark.parametrize(
    ("profile", "expect"),
    [("memory_gb = 2", 2), ("memory_gb = 200", 0), ("gres = 'gpu:1'\ngpu_memory_gb = 8", 2)],
)
def test_on_a_cluster_the_profile_decides(project, profile, expect):
    arguments = [project.spec, "--set", "pretrain.oml.shots=10000000", "--dry-run"]
    (site := project.folder / "site.toml").write_text(profile)
    said = run("oml-run", *arguments, "--cluster", site, expect=expect, cwd=project.folder).stderr
    assert (f"a job of {site} has" in said) == bool(expect)


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux enforces a cap on memory")
def test_each_number_at_its_limit_is_refused_or_takes_its_first_steps(tmp_path, small_omniglot):
    script = [sys.executable, Path(__file__).with_name("at_the_limits.py"), small_omniglot]
    done = subprocess.run(script, cwd=tmp_path, capture_output=True, text=True, check=True)
    outcomes = json.loads(done.stdout.splitlines()[-1])
    assert len(outcomes) > 100
    assert {"refused", "runs"} <= set(outcomes.values())
    assert {k: v for k, v in outcomes.items() if v not in ("refused", "runs", "diverges")} == {}
