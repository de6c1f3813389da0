"""Keep own code and starting weights as submitted, and parse the configs that name them."""

import hashlib
import json
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypeVar

from pydantic import BaseModel, ValidationError

from oml_runner.core.errors import DamagedFileError, InputError
from oml_runner.core.kind import definitions
from oml_runner.core.own.importing import Imports
from oml_runner.core.own.reference import as_submitted
from oml_runner.core.own.source import SourceCode
from oml_runner.core.settings import STORED
from oml_runner.io.atomic import write_json
from oml_runner.study.storage.store import ID_LENGTH, Store
from oml_runner.study.storage.trust import code_named_in

T = TypeVar("T", bound=BaseModel)


@dataclass(frozen=True)
class Sources:
    store: Store
    held: Mapping[str, SourceCode] = field(default_factory=dict)
    """The sources that came with a file of weights, by id."""
    _imports: Imports = field(default_factory=Imports)

    def close(self) -> None:
        """Drop the modules that `parse` has imported."""
        self._imports.close()

    def save(self, sources: Iterable[SourceCode]) -> None:
        for source in sources:
            try:
                self.read(source.id)
            except DamagedFileError:
                write_json(self.store.source(source.id), source.model_dump(mode="json"))

    def read(self, source_id: str) -> SourceCode:
        return self.held.get(source_id) or read_source(self.store.source(source_id), source_id)

    def parse(self, model: type[T], stored: dict[str, Any]) -> T:
        """Turn a stored table into its model. Own code is imported, and its settings apply."""
        try:
            submitted = as_submitted(stored, self.read, self._imports)
            parsed = model.model_validate(submitted, context=STORED)
        except ValidationError as error:
            raise InputError("; ".join(details["msg"] for details in error.errors())) from error
        for definition in definitions(parsed):
            from oml_runner.core import torch_settings

            torch_settings.apply(definition.torch_settings)
        return parsed


def read_source(path: Path, source_id: str) -> SourceCode:
    with suppress(FileNotFoundError, ValueError):
        if (source := SourceCode.model_validate(json.loads(path.read_bytes()))).id == source_id:
            return source
    raise DamagedFileError(f"{path} is missing or damaged. Run its spec again.")


def source_ids(stored: object) -> list[str]:
    return [source_id for _, source_id in code_named_in(stored) if source_id]


def weights_digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:ID_LENGTH]


def verified_copy(path: Path, digest: str) -> Path:
    """Return the path of stored starting weights, if they are still those of this digest."""
    if weights_digest(path) != digest:
        raise DamagedFileError(f"{path} is damaged. Run its spec again.")
    return path
