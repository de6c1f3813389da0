"""index.html: one self-contained page for a study."""

import base64
import math
from collections.abc import Callable, Mapping

import jinja2

from oml_analysis.figures.render import RenderedFigure
from oml_analysis.report.answers import answers
from oml_analysis.report.cautions import troubled_runs
from oml_analysis.report.repeating import Repeat
from oml_analysis.report.run_details import RunDetails
from oml_analysis.scores.intervals import Estimate
from oml_analysis.styling.view import View
from oml_analysis.tables.catalogue import explained
from oml_analysis.tables.formats import Cell, Leading, ReportTable, display
from oml_analysis.tables.scores import every_run
from oml_runner.core.console.messages import duration

_PROVENANCE = {
    "commit": "Commit",
    "versions": "Versions",
    "device": "Device",
    "platform": "Platform",
    "data_fingerprint": "Data fingerprint",
    "format_version": "Result format",
}


def render_page(
    view: View,
    cautions: list[str],
    figures: list[RenderedFigure],
    tables: list[ReportTable],
    repeats: Mapping[str, Repeat],
) -> str:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("oml_analysis.report", "templates"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {"display": display, "number": _number, "shades": _shades}
    environment.filters["base64"] = lambda content: base64.b64encode(content).decode()
    environment.tests["leading"] = lambda cell: isinstance(cell, Leading)
    return environment.get_template("page.html").render(
        study=view.study,
        answers=list(answers(view)),
        cautions=cautions,
        troubled=troubled_runs(view.study),
        figures=figures,
        tables=tables,
        runs=explained(view, every_run(view)),
        details=RunDetails(view, repeats),
        provenance=_provenance(view),
    )


def _number(cell: Cell) -> str:
    """Return the number that a cell sorts by, as JavaScript reads it, or else nothing."""
    value = cell.mean if isinstance(cell, Estimate) else getattr(cell, "value", cell)
    if not isinstance(value, int | float) or math.isnan(value):
        return ""
    return f"{value:.10g}".replace("inf", "Infinity")


def _shades(table: ReportTable) -> Callable[[Cell], str]:
    """Return what colours a cell, from white at the table's lowest value to blue at its highest."""
    pairs = (pair for row in table.rows for pair in zip(table.columns, row, strict=True))
    shaded = [cell for column, cell in pairs if column in table.shaded]
    values = [cell for cell in shaded if isinstance(cell, float) and math.isfinite(cell)]
    low, high = min(values, default=0), max(values, default=0)

    def shade(cell: Cell) -> str:
        score = cell if isinstance(cell, float) and math.isfinite(cell) else low
        share = (score - low) / (high - low or 1)
        return f"hsl(203 75% {100 - 40 * share:.0f}%)"

    return shade


def _provenance(view: View) -> dict[str, list[str]]:
    """List every distinct value, since runs may come from several machines and commits."""
    runs = view.study.runs
    found = {
        title: sorted({str(run.attributes[key]) for run in runs if key in run.attributes})
        for key, title in _PROVENANCE.items()
    }
    found["Scenarios"] = list(dict.fromkeys(point.scenario for point in view.selected))
    found["Seeds"] = [", ".join(map(str, sorted({run.entry["seed"] for run in runs})))]
    if created := [str(run.attributes["created"]) for run in runs if "created" in run.attributes]:
        found["Finished"] = [f"{min(created)} to {max(created)}"]
    # Runs share pretrainings, and labels may share runs: each id counts once.
    pretrainings = {run.entry["pretraining_id"]: run.attributes for run in runs}.values()
    evaluations = {run.entry["id"]: run.attributes for run in runs}.values()
    samples = sum(int(attributes.get("images_seen", 0)) for attributes in pretrainings)
    trained = sum(float(attributes.get("pretraining_seconds", 0)) for attributes in pretrainings)
    evaluated = sum(float(attributes.get("wall_seconds", 0)) for attributes in evaluations)
    if view.has_pretraining:
        cost = f"in {duration(trained)}, on {samples:,} samples"
        found["Pretrainings"] = [f"{len(pretrainings):,}, {cost}"]
    found["Evaluations"] = [f"{len(evaluations):,}, in {duration(evaluated)}"]
    return {title: values for title, values in found.items() if values and runs}
