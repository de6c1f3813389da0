"""Profiles and dry runs, which need no SLURM."""

import json
import re
from pathlib import Path

import pytest

from jobs.project import ADAM, Project, with_seeds
from oml_runner.core.errors import InputError
from oml_runner.run.slurm.profile import Profile, find_profile, read_profile
from oml_runner.study.spec import shipped
from support.commands import TINY_SINE


@pytest.fixture
def project(tmp_path):
    """A machine without SLURM."""
    return Project(tmp_path, with_seeds(3, TINY_SINE + ADAM), PATH=str(tmp_path / "bin"))


def dry_run(project, *arguments):
    return json.loads(project.submit("--dry-run", "--json", *arguments).stdout)


def test_the_shipped_profiles_are_valid():
    gpus = {name: read_profile(find_profile(name)).gpus() for name in shipped.names("slurm")}
    assert gpus == {"slurm": 1, "preemptible": 1, "cpu": 0}


def test_the_docs_list_every_key():
    page = (Path(__file__).parents[2] / "docs" / "cluster.md").read_text()
    table = page.partition("## Profile keys")[2].partition("\n## ")[0]
    assert set(re.findall(r"^\| `(\w+)`", table, re.MULTILINE)) == set(Profile.model_fields)


def test_the_nearest_profile_of_a_name_wins(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path / "config"))
    assert find_profile("slurm") == shipped.folder("slurm") / "slurm.toml"
    for folder in (tmp_path / "config" / "oml-runner" / "slurm", tmp_path / "slurm"):
        folder.mkdir(parents=True)
        (folder / "slurm.toml").touch()
        assert find_profile("slurm").samefile(folder / "slurm.toml")
    monkeypatch.setenv("HOME", str(tmp_path / "config"))
    assert find_profile("~/oml-runner/slurm/slurm.toml").is_relative_to(tmp_path / "config")
    with pytest.raises(InputError, match="Did you mean 'preemptible'"):
        find_profile("preemptable")


def test_a_profile_from_a_windows_editor(tmp_path):
    path = tmp_path / "site.toml"
    path.write_bytes('account = "café"\r\nsetup = ["""a\r\nb"""]\r\n'.encode("utf-16"))
    assert read_profile(path) == Profile(account="café", setup=["a\nb"])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('partiton = "a"', "partiton: unknown key. Did you mean 'partition'"),
        ('time_minutes = "00:10:00"', "time_minutes: should be an integer"),
        ("time_minutes = 2", "Raise time_minutes, or lower warning_seconds"),
        ("memory_gb = 0", "memory_gb: should be greater than 0"),
        ('gres = "gpu:1"\ngpus_per_node = 1', "gres: gpus_per_node asks for GPUs too"),
        ('gpus_per_node = "a100"', "a type and a number"),
        ('setup = "module load cuda"', "For one value, write ["),
        ('account = "a\\nb"', "account: should be one line"),
        ('sbatch.comment = "a\\nb"', "sbatch.comment: should be one line"),
        ('sbatch.time = "1:00:00"', "set time_minutes"),
        ('sbatch.job_name = "mine"', "can't be set"),
        ('sbatch."-p" = "main"', "long name"),
        ('memory_gb = 4\nsbatch.mem-per-cpu = "1G"', "asks for memory too"),
    ],
)
def test_a_mistake_is_named_with_its_file_and_key(tmp_path, text, message):
    path = tmp_path / "site.toml"
    path.write_text(text)
    with pytest.raises(InputError, match=rf"site\.toml: .*{re.escape(message)}"):
        read_profile(path)


@pytest.mark.parametrize(
    ("keys", "jobs", "gpu_hours"),
    [
        ({}, 3, 0),
        ({"gres": "gpu:a100:2,tmp:10"}, 3, 9),
        ({"gpus_per_node": "a100:1", "tasks_per_job": 2}, 2, 3),
        ({"more": "sbatch.gpus = 1", "evaluations_per_task": 1}, 6, 9),
    ],
)
def test_a_dry_run_bounds_the_gpu_hours_and_writes_nothing(project, keys, jobs, gpu_hours):
    project.profile(time_minutes=90, **keys)
    shown = dry_run(project)
    assert (shown["jobs"], shown["gpu_hours"]) == (jobs, gpu_hours)
    assert shown["evaluations"] == {"new": 6, "queued": 0, "done": 0}
    assert not project.store.root.exists()


def test_a_dry_run_prints_the_script(project):
    project.profile("sbatch.mail_type = 'FAIL'", gres="gpu:1", setup=["module load cuda"])
    project.environment["SBATCH_ACCOUNT"] = "my-lab"
    printed = project.submit("--dry-run").stdout
    wanted = {"#SBATCH --mail-type=FAIL", "#SBATCH --account=my-lab", "module load cuda"}
    assert wanted <= set(printed.splitlines())
    assert "At most 1.0 GPU hours" in printed


def test_cpu_jobs_ask_for_no_gpu(project):
    project.profile("sbatch.mem-per-gpu = '4G'", gres="gpu:1,tmp:10", memory_gb=None)
    script = dry_run(project, "--device", "cpu")["script"]
    options = [line for line in script.splitlines() if line.startswith("#SBATCH --")]
    assert "#SBATCH --gres=tmp:10" in options
    assert not [line for line in options if "gpu" in line and "--output" not in line]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([], "There is no sbatch here"),
        (["--device", "cuda"], "asks for no GPU"),
        (["--jobs", "2"], "tasks_per_job"),
        (["--results", "100%accuracy"], "holds '%a'"),
        (["--results", "back\\slash"], "can't write logs"),
    ],
)
def test_a_refusal_comes_before_any_work(project, arguments, message):
    before = set(project.folder.iterdir())
    assert message in project.submit(*arguments, expect=2).stderr
    assert set(project.folder.iterdir()) == before
