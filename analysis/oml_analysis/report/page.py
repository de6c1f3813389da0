"""index.html: one self-contained page for a study."""

import base64
import json
from collections.abc import Sequence
from importlib import resources

import jinja2

from oml_analysis.figures import RenderedFigure
from oml_analysis.reading.study import FinishedRun
from oml_analysis.styling.names import marked
from oml_analysis.styling.view import View
from oml_analysis.tables.formats import Leading, ReportTable, display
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
    cautions: Sequence[str],
    troubled: ReportTable,
    figures: Sequence[RenderedFigure],
    tables: Sequence[ReportTable],
) -> str:
    environment = jinja2.Environment(
        autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
    environment.filters["display"] = display
    environment.filters["base64"] = lambda content: base64.b64encode(content).decode()
    environment.tests["leading"] = lambda cell: isinstance(cell, Leading)
    template = resources.files(__package__).joinpath("page.html").read_text(encoding="utf-8")
    return environment.from_string(template).render(
        study=view.study,
        cautions=cautions,
        troubled=troubled,
        figures=figures,
        tables=tables,
        provenance=_provenance(view.study.runs),
        configs=[
            (
                marked(view.point(point), [point]).shown,
                json.dumps(_without_seed(point.runs[0]), indent=2, ensure_ascii=False),
            )
            for point in view.selected
        ],
    )


def _without_seed(run: FinishedRun) -> dict[str, object]:
    return {key: value for key, value in run.config.items() if key != "seed"}


def _provenance(runs: Sequence[FinishedRun]) -> dict[str, list[str]]:
    """Every distinct value, since a study's runs may come from several machines and commits."""
    found = {
        title: sorted({str(run.attributes[key]) for run in runs if key in run.attributes})
        for key, title in _PROVENANCE.items()
    }
    found["Seeds"] = [", ".join(map(str, sorted({run.entry["seed"] for run in runs})))]
    if created := [str(run.attributes["created"]) for run in runs if "created" in run.attributes]:
        found["Finished"] = [f"{min(created)} to {max(created)}"]
    # Runs share pretrainings, and labels may share runs: each id counts once.
    pretrainings = {run.entry["pretraining_id"]: run.attributes for run in runs}.values()
    evaluations = {run.entry["id"]: run.attributes for run in runs}.values()
    samples = sum(int(attributes.get("images_seen", 0)) for attributes in pretrainings)
    trained = sum(float(attributes.get("pretraining_seconds", 0)) for attributes in pretrainings)
    evaluated = sum(float(attributes.get("wall_seconds", 0)) for attributes in evaluations)
    found["Pretrainings"] = [
        f"{len(pretrainings):,}, in {duration(trained)}, on {samples:,} samples"
    ]
    found["Evaluations"] = [f"{len(evaluations):,}, in {duration(evaluated)}"]
    return {title: values for title, values in found.items() if values and runs}
