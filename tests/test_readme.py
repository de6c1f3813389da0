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


def test_every_link_of_the_manual_leads_somewhere():
    def anchors(page):
        headings = re.findall(r"^#+ (.*)", page.read_text(encoding="utf-8"), re.M)
        return {re.sub(r"[^\w -]", "", h.lower()).replace(" ", "-") for h in headings}

    for page in [CHECKOUT / "README.md", *CHECKOUT.glob("docs/*.md")]:
        for link in re.findall(r"\]\((?!http)([^)\s]+)\)", page.read_text(encoding="utf-8")):
            name, _, anchor = link.partition("#")
            target = page.parent / name if name else page
            assert target.exists(), f"{page.name}: {link}"
            assert not anchor or anchor in anchors(target), f"{page.name}: {link}"
