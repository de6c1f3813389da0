"""Find what a file of weights was trained on, as far as the file says."""

import json
from contextlib import suppress
from pathlib import Path

from pydantic import ValidationError

from oml_runner.core.errors import InputError
from oml_runner.core.settings import STORED
from oml_runner.datasets import DATASETS
from oml_runner.datasets.base import Dataset
from oml_runner.io.dataset_info import DataPaths
from oml_runner.study.storage.torch_files import values_in


def seen_by_file(weights: Path, paths: DataPaths | None) -> list[str]:
    """Return the digests of the classes that a run's weights saw, or none if that is unknown.

    Without `paths`, no data is looked for.
    """
    try:
        stored = values_in(weights)
        if stored["seen"]:
            return [str(digest) for digest in stored["seen"]]
        config = json.loads(stored["config"])
        kind = DATASETS.built_in[config["dataset"]["kind"]]
    except Exception:  # Anyone's file may hold anything, and own code in it isn't run.
        return []
    # Weights that list no digests still name their data, which counts if it can be found from here.
    with suppress(InputError, ValidationError):
        dataset = kind.model_validate(config["dataset"], context=STORED)
        assert isinstance(dataset, Dataset)
        samples = paths and dataset.describe(paths, download=False).samples
        if samples and stored.get("samples_seen"):
            validated = config["pretrain"].get("validation", {}).get("every")
            return samples.seen_in_pretraining(validated=bool(validated))
    return []
