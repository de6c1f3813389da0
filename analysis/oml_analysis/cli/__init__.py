"""`oml-analyze`."""

import os
from pathlib import Path
from typing import Annotated

from typer import Argument, Option, echo

from oml_runner.core.console.commands import make_app, reporting_errors
from oml_runner.core.console.messages import say

app = make_app()


@app.command()
def main(
    results: Annotated[
        list[Path], Argument(metavar="RESULTS...", help="Results folders of `oml-run`.")
    ],
    out: Annotated[
        Path | None, Option(metavar="DIR", help="Where to write [default: RESULTS/report].")
    ] = None,
    studies: Annotated[
        list[str] | None, Option("--study", metavar="NAME", help="Analyse only this study.")
    ] = None,
    combine: Annotated[
        str | None, Option(metavar="NAME", help="Compare the studies in one report of this name.")
    ] = None,
    style: Annotated[
        Path | None, Option(metavar="FILE", help="Names, colours, widths, fonts and formats.")
    ] = None,
    baseline: Annotated[
        str | None,
        Option(metavar="ARM", help="Show differences from this arm, or from PRETRAIN/ONLINE."),
    ] = None,
) -> None:
    """Write each study's figures, tables, summary.csv and index.html, finished or not."""
    # No backend is needed, and matplotlib refuses to load under a notebook's that isn't installed.
    os.environ.pop("MPLBACKEND", None)
    out = out or results[0] / "report"
    with reporting_errors():
        from oml_analysis.report.analyze import analyze
        from oml_analysis.styling.style import Style, load_style

        look = load_style(style) if style else Style()
        for page in analyze(results, out, studies or [], say, look, combine, baseline):
            echo(page)
