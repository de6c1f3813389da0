"""`oml-results`, run in this process."""

import json

from typer.testing import CliRunner

from oml_runner.cli.results import app


def results(project, *arguments, expect=0):
    """Return the command's JSON, or else its message."""
    words = [*map(str, arguments), "--results", str(project.store.root), "--json"]
    done = CliRunner().invoke(app, words, catch_exceptions=False)
    assert done.exit_code == expect, done.output
    return json.loads(done.stdout) if done.stdout else done.stderr
