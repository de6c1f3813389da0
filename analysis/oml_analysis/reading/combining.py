"""Several studies as one, so that their arms can be compared."""

import functools
import json
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

from pydantic import TypeAdapter, ValidationError

from oml_analysis.reading.study import AFTER_PRETRAINING, GROUPS, FinishedRun, Group, StudyResults
from oml_runner.core.settings import STORED
from oml_runner.study.configs import RunConfig
from oml_runner.study.planning.identity import canonical
from oml_runner.study.storage.store import ManifestRun
from oml_runner.study.storage.trust import code_named_in


def combine(name: str, studies: Sequence[StudyResults]) -> StudyResults:
    """Pool the seeds and grid points of arms whose label means the same in each study.

    Any other arm gets its study's name after the label.
    """
    if len(studies) == 1:
        return replace(studies[0], name=name)
    for group in GROUPS:
        ambiguous = _ambiguous_labels(studies, group)
        origins = zip(studies, _origins(studies), strict=True)
        studies = [_relabelled(study, group, ambiguous, origin) for study, origin in origins]
    outcomes = {_run_key(run.entry): run for study in studies for run in study.outcomes}
    # A run is finished if any of the studies has finished it.
    outcomes |= {_run_key(run.entry): run for study in studies for run in study.runs}
    description = " ".join(dict.fromkeys(study.description for study in studies)).strip()
    stores = list(dict.fromkeys(store for study in studies for store in study.stores))
    return StudyResults(name, description, stores, list(outcomes.values()))


def _origins(studies: Sequence[StudyResults]) -> list[str]:
    """Tell the studies apart by their names, or else by their folders, or else by number."""
    names = [study.name for study in studies]
    folders = [study.stores[0].root.resolve().name for study in studies]
    both = [f"{folder}/{name}" for folder, name in zip(folders, names, strict=True)]
    numbered = [f"{name} {number}" for number, name in enumerate(names, 1)]
    return next(o for o in (names, folders, both, numbered) if len(set(o)) == len(studies))


def _ambiguous_labels(studies: Sequence[StudyResults], group: Group) -> set[str]:
    runs = [run for study in studies for run in study.runs]
    meanings = {(run.entry[group], *claim) for run in runs for claim in _claims(run, group)}
    answers = Counter((label, question) for label, question, _ in meanings)
    return {label for (label, _), count in answers.items() if count > 1}


def _claims(run: FinishedRun, group: Group) -> Iterator[tuple[str, str]]:
    """Yield the questions about a label that all studies must answer alike, with the answers."""
    entry = run.entry
    config = {name: _as_in_ids(name, _text(table)) for name, table in run.config.items()}
    if group == "pretrain":
        axes = {k: v for k, v in entry["axes"].items() if not k.startswith(AFTER_PRETRAINING)}
        settings = [config[table] for table in ("dataset", "model", "pretrain")]
        run_id = entry["pretraining_id"]
        point: list[Any] = [axes]
    else:
        axes = {k: v for k, v in entry["axes"].items() if k.startswith("online.")}
        yield _text(["learner", axes]), _text(config["online"])
        settings, run_id = [config["evaluation"]], entry["id"]
        point = [entry["pretrain"], entry["axes"]]
    yield "axes", _text(sorted(axes))
    yield _text(["settings", *point]), _text([settings, config.get("smoke")])
    yield _text(["id", *point, entry["seed"]]), run_id


@functools.cache
def _as_in_ids(name: str, stored: str) -> object:
    """Return a table without the keys that stay out of ids, such as its paths."""
    table = json.loads(stored)
    # Own code and backbones would have to be imported for that.
    if not any(code_named_in(table)) and '"backbone"' not in stored:
        with suppress(ValidationError, KeyError):
            return canonical(_adapter(name).validate_python(table, context=STORED))
    return table


@functools.cache
def _adapter(name: str) -> TypeAdapter[Any]:
    return TypeAdapter(RunConfig.model_fields[name].rebuild_annotation())


def _relabelled(study: StudyResults, group: Group, labels: set[str], origin: str) -> StudyResults:
    outcomes = [replace(run, entry=run.entry.copy()) for run in study.outcomes]
    for run in outcomes:
        if run.entry[group] in labels:
            run.entry[group] += f" ({origin})"
    return replace(study, outcomes=outcomes)


def _run_key(entry: ManifestRun) -> str:
    return _text([entry["pretrain"], entry["online"], entry["axes"], entry["seed"]])


def _text(value: object) -> str:
    return json.dumps(value, sort_keys=True, default=str)
