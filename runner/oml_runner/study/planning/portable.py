"""Write a spec as one table that names its code and starting weights by their stored copies."""

import json
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from oml_runner.core.errors import OwnCodeError
from oml_runner.core.own.reference import Reference
from oml_runner.study.planning.starts import Start, WeightsFile
from oml_runner.study.spec.study import Study

OWN_CODE = "own_code"
RESULTS = "results"


def portable_spec(study: Study, starts: Sequence[Start]) -> dict[str, Any]:
    """Return the merged spec, with the paths of an exported archive."""
    files = {
        (point.pretrain, point.config.pretrain.start_from): f"{RESULTS}/sources/{start.digest}.pt"
        for point, start in zip(study.points, starts, strict=True)
        if isinstance(start, WeightsFile)
    }

    def moved(value: Any, key: tuple[str, ...]) -> Any:
        if isinstance(value, dict):
            return {name: moved(child, (*key, name)) for name, child in value.items()}
        if isinstance(value, list):
            return [moved(child, key) for child in value]
        if isinstance(value, Reference) and value.rpartition(":")[0].strip().endswith(".py"):
            with suppress(OwnCodeError):  # Code that no point uses needn't exist.
                source, name = value.definition.source, value.definition.name
                return f"{OWN_CODE}/{source.id}/{source.main}.py:{name}"
        if isinstance(value, str) and key[0] == "pretrain" and "start_from" in key[2:]:
            return files.get((key[1], value), value)
        return value

    # A value that every arm overrides may be anything, even a date, which JSON lacks.
    return dict(json.loads(json.dumps(moved(study.document.table, ()), default=str)))
