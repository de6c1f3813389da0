"""Read a `filename,label` table, as programs write it and as spreadsheets save it."""

import csv
import io
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from oml_runner.core.errors import InputError
from oml_runner.io.files import composed, unreadable
from oml_runner.io.toml_file import decode_text

MAX_BYTES = 20_000_000

_COLUMNS = ("filename", "label")
_DELIMITERS = ",;\t|"
_MAX_HEADER_LINE = 20


class Row(NamedTuple):
    line: int
    filename: str
    label: str


def read_rows(path: Path) -> Iterator[Row]:
    text = _read_text(path)
    header_line, delimiter, columns = _find_header(text, path)
    for line, cells in _cells(text, delimiter, path):
        if line <= header_line or not any(cells):
            continue
        filename, label = (cells[column] if column < len(cells) else "" for column in columns)
        if not (filename and label):
            raise InputError(f"{path}: line {line} needs both a filename and a label.")
        yield Row(line, filename, label)


def _read_text(path: Path) -> str:
    try:
        if path.stat().st_size > MAX_BYTES:
            raise InputError(f"{path}: is larger than the limit of {MAX_BYTES:,} bytes.")
        return composed(decode_text(path.read_bytes(), path))
    except OSError as error:
        raise unreadable(path, error) from error


def _find_header(text: str, path: Path) -> tuple[int, str, list[int]]:
    """Return the header's line, its delimiter and our columns. A title may come before it."""
    for line, content in enumerate(text.split("\n", _MAX_HEADER_LINE)[:_MAX_HEADER_LINE], 1):
        for delimiter in _DELIMITERS:
            cells = [cell.strip().strip('"').strip().lower() for cell in content.split(delimiter)]
            if all(cells.count(name) == 1 for name in _COLUMNS):
                return line, delimiter, [cells.index(name) for name in _COLUMNS]
    raise InputError(f"{path}: needs a header line with one column each of filename and label.")


def _cells(text: str, delimiter: str, path: Path) -> Iterator[tuple[int, list[str]]]:
    reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True)
    line = 1
    try:
        for cells in reader:
            if any("\n" in cell for cell in cells):
                raise csv.Error("a quote isn't closed")
            yield line, [cell.strip() for cell in cells]
            line += 1
    except csv.Error as error:
        raise InputError(f"{path}: line {line} isn't valid CSV: {error}.") from error
