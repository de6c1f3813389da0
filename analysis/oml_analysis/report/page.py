"""index.html: one self-contained page for a study."""

import base64
import json
from collections.abc import Mapping
from importlib import resources

import jinja2

from oml_analysis.figures.render import RenderedFigure
from oml_analysis.report.cautions import troubled_runs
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
    view: View, cautions: list[str], figures: list[RenderedFigure], tables: list[ReportTable]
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
        troubled=troubled_runs(view.study),
        figures=figures,
        tables=tables,
        provenance=_provenance(view),
        configs=[(marked(view.point(p), [p]).shown, _settings(p.config)) for p in view.selected],
    )


def _settings(config: Mapping[str, object]) -> str:
    shared = {key: value for key, value in config.items() if key != "seed"}
    return json.dumps(shared, indent=2, ensure_ascii=False)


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
