"""Keep own code as it was submitted, and parse the stored configs that name it."""

import json
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self, TypeVar

from pydantic import BaseModel, ValidationError

from oml_runner.core.errors import DamagedFileError, InputError
from oml_runner.core.kind import definitions
from oml_runner.core.own.importing import Imports
from oml_runner.core.own.reference import as_submitted
from oml_runner.core.own.source import SourceCode
from oml_runner.core.settings import STORED
from oml_runner.io.atomic import write_json
from oml_runner.study.storage.store import Store
from oml_runner.study.storage.trust import code_named_in

T = TypeVar("T", bound=BaseModel)


@dataclass(frozen=True)
class Sources:
    store: Store
    held: Mapping[str, SourceCode] = field(default_factory=dict)
    """The sources that came with a file of weights, by id."""
    _imports: Imports = field(default_factory=Imports)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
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

    def named_in(self, stored: object) -> dict[str, str]:
        """Return the sources that a stored table names, as JSON and by id."""
        return {i: self.read(i).model_dump_json() for i in source_ids(stored)}

    def parse(self, model: type[T], stored: dict[str, Any]) -> T:
        """Turn a stored table into its model. This imports any own code that it names, and
        gives torch the settings that this code makes on import."""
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
    damaged = DamagedFileError(f"{path} is missing or damaged. Run its spec again.")
    try:
        source = SourceCode.model_validate(json.loads(path.read_bytes()))
    except (FileNotFoundError, ValueError) as error:
        raise damaged from error
    if source.id != source_id:
        raise damaged
    return source


def source_ids(stored: object) -> list[str]:
    return [source_id for _, source_id in code_named_in(stored) if source_id]
