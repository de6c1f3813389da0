"""`oml-analyze`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option, echo

from oml_runner.console.commands import make_app, reporting_errors
from oml_runner.console.messages import say

app = make_app()


@app.command()
def main(
    results: Annotated[Path, Argument(metavar="RESULTS", help="The results folder of `oml-run`.")],
    out: Annotated[
        Path | None, Option(metavar="DIR", help="Where to write [default: RESULTS/report].")
    ] = None,
    studies: Annotated[
        list[str] | None, Option("--study", metavar="NAME", help="Analyse only this study.")
    ] = None,
) -> None:
    """Write each study's figures, tables, summary.csv and index.html, finished or not."""
    with reporting_errors():
        from oml_analysis.report.analyze import analyze

        for page in analyze(results, out or results / "report", studies or [], say):
            echo(page)
