"""docs/lifecycle.md, followed to the letter."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import xarray as xr

PAGE = (Path(__file__).parents[2] / "docs" / "lifecycle.md").read_text(encoding="utf-8")


def test_a_study_goes_from_laptop_to_cluster_to_supplement(project):
    laptop, work, reader = (project.folder / name for name in ("laptop", "work", "reader"))
    for folder in (laptop, work / "slurm", reader):
        folder.mkdir(parents=True)
    (laptop / "paper.toml").write_text(re.search(r"```toml\n(.*?)```", PAGE, re.DOTALL)[1])
    shutil.copy(project.folder / "slurm" / "site.toml", work / "slurm" / "mysite.toml")
    project.wrap("rsync", f'cp -r "${{@/#cluster:/{project.folder}/}}"')
    path = os.pathsep.join([str(Path(sys.executable).parent), project.environment["PATH"]])
    said = []
    blocks = re.findall(r"```sh\n(.*?)```", PAGE, re.DOTALL)
    for folder, block in zip((laptop, work, laptop, reader), blocks, strict=True):
        if folder == reader:
            shutil.copy(laptop / "paper.zip", reader)
        options = {"cwd": folder, "env": project.environment | {"PATH": path}, "text": True}
        done = subprocess.run(["bash", "-ec", block], capture_output=True, **options)
        assert done.returncode == 0, done.stdout + done.stderr
        said.append(done.stdout + done.stderr)
    assert "submitted 1 job(s)" in said[1]
    assert (laptop / "results" / "report" / "paper-final" / "figure4_lr.pdf").exists()
    results = sorted((reader / "paper" / "again" / "runs").iterdir())
    assert len(results) == 2
    for result in results:
        original = xr.load_dataset(work / "results" / "runs" / result.name)
        xr.testing.assert_allclose(xr.load_dataset(result), original, rtol=1e-3)
