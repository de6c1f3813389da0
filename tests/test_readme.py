"""The README's study and method, under `--smoke`."""

import re
import shlex
from pathlib import Path

from support.commands import run

CHECKOUT = Path(__file__).parents[1]
README = (CHECKOUT / "README.md").read_text(encoding="utf-8")


def test_its_commands_make_its_figure(tmp_path):
    for language, name in (("toml", "first.toml"), ("python", "mine.py")):
        (tmp_path / name).write_text(re.search(f"```{language}\n(.*?)```", README, re.DOTALL)[1])
    first, analyse, own = (
        shlex.split(c, comments=True) for c in re.findall(r"^oml-.*", README, re.M)
    )
    for command in ([*first, "--smoke"], analyse, own):
        run(*command, cwd=tmp_path)
    assert (tmp_path / "results" / "report" / "first-smoke" / "figure1a_error.png").exists()
