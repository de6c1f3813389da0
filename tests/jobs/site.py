"""A user's folder at a stand-in SLURM site."""

import json
import sys
from importlib import metadata
from pathlib import Path

from typer.testing import CliRunner

from jobs.project import Project
from oml_runner.run.jobs import slurm_commands as commands

STAND_IN = f"{sys.executable} -S {Path(__file__).with_name('stand_in_slurm.py')}"


class Site(Project):
    """Its commands run in this process."""

    def __init__(self, folder, monkeypatch):
        super().__init__(folder)
        self.file, self.monkeypatch = self.folder / "site.json", monkeypatch
        self.file.write_text(json.dumps({"home": "a", "private": "none", "jobs": [], "calls": []}))
        for command in ("sbatch", "squeue", "scancel", "sacct", "scontrol", "srun"):
            self.wrap(command, '$REAL "$@"')
        monkeypatch.setenv("PATH", self.environment["PATH"])
        monkeypatch.setenv("STAND_IN_SITE", str(self.file))
        monkeypatch.chdir(folder)

    def wrap(self, command, script):
        super().wrap(command, f"REAL='{STAND_IN} {command}'\n{script}")

    def run(self, name, *arguments, expect=0):
        commands._config.cache_clear()
        app = metadata.entry_points(group="console_scripts")[name].load()
        done = CliRunner().invoke(app, arguments, catch_exceptions=False)
        assert expect in (None, done.exit_code), done.output
        return done

    def __getitem__(self, key):
        return json.loads(self.file.read_text())[key]

    def change(self, **keys):
        self.file.write_text(json.dumps(json.loads(self.file.read_text()) | keys))

    def live(self):
        return [(job["cluster"], job["id"]) for job in self["jobs"] if job["state"] == "PENDING"]
