"""A study's output folder. Only files that an earlier analysis wrote are ever removed from it."""

import json
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

from oml_runner.core.errors import InputError
from oml_runner.io.atomic import replacing, write_json

_LEDGER = ".outputs.json"


def require_writable(folder: Path) -> None:
    with _writing_to(folder):
        folder.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=folder).close()


def replace_outputs(folder: Path, files: Mapping[str, bytes]) -> None:
    ledger = folder / _LEDGER
    with _writing_to(folder):
        earlier = _listed(ledger)
        # Files are listed before they are written, so that an interruption leaves none unknown.
        write_json(ledger, sorted(earlier | files.keys()), durable=False)
        for name, content in files.items():
            with replacing(folder / name, durable=False) as temporary:
                temporary.write_bytes(content)
        for path in list(folder.iterdir()):
            if path.name in earlier and path.name not in files:
                path.unlink(missing_ok=True)
        write_json(ledger, sorted(files), durable=False)


def _listed(ledger: Path) -> set[str]:
    try:
        return set(map(str, json.loads(ledger.read_bytes())))
    except (FileNotFoundError, ValueError, TypeError):
        return set()


@contextmanager
def _writing_to(folder: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        cause = f"Can't write to {folder}: {error.strerror}."
        raise InputError(f"{cause} Name another folder with --out.") from error
