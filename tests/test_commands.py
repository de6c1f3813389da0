"""Every command's own usage, which rests on how typer and click fit together."""

import pytest

from support.commands import run


@pytest.mark.parametrize("name", ["oml-run", "oml-jobs", "oml-results", "oml-specs", "oml-analyze"])
def test_a_command_shows_its_usage_when_asked_and_when_misused(name):
    assert "Usage:" in run(name, "--help").stdout
    for arguments in ([], ["--no-such-flag"]):
        done = run(name, *arguments, expect=2)
        assert "Usage:" in done.stdout + done.stderr
