"""Read TOML as people save it, for specs and site profiles alike."""

import codecs
import tomllib
from pathlib import Path
from typing import Any

from oml_runner.errors import InputError

Table = dict[str, Any]
Key = tuple[str | int, ...]

MAX_BYTES = 1_000_000
MAX_DEPTH = 16

# UTF-32's little-endian mark begins with UTF-16's, so it is tried first.
_MARKS = [
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
]


def read_toml(path: Path) -> Table:
    try:
        with path.open("rb") as file:
            content = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise InputError(f"{path}: can't be read: {error.strerror}.") from error
    if len(content) > MAX_BYTES:
        raise InputError(f"{path}: is larger than the limit of {MAX_BYTES:,} bytes.")
    return parse_toml(decode_text(content, path), str(path))


def decode_text(content: bytes, path: Path) -> str:
    """Decode UTF-8, or the encoding that a byte-order mark names, with `\\n` for line ends."""
    encoding = next((name for mark, name in _MARKS if content.startswith(mark)), "utf-8-sig")
    try:
        text = content.decode(encoding)
    except UnicodeDecodeError as error:
        line = content.count(b"\n", 0, error.start) + 1
        raise InputError(f"{path}: line {line} isn't valid UTF-8. Save it as UTF-8.") from error
    return text.replace("\r\n", "\n").replace("\r", "\n")


def parse_toml(text: str, source: str) -> Table:
    too_deep = InputError(f"{source}: is nested deeper than the limit of {MAX_DEPTH} levels.")
    try:
        table = tomllib.loads(text)
    except RecursionError:
        raise too_deep from None
    except ValueError as error:
        raise InputError(f"{source}: isn't valid TOML: {error}.") from error
    if _deeper_than(table, MAX_DEPTH):
        raise too_deep
    return table


def _deeper_than(value: object, levels: int) -> bool:
    if not isinstance(value, dict | list):
        return False
    children = value.values() if isinstance(value, dict) else value
    return levels == 0 or any(_deeper_than(child, levels - 1) for child in children)


def dotted(key: Key) -> str:
    """Spell a key as in `model.encoder[2].stride`."""
    return "".join(f"[{p}]" if isinstance(p, int) else f".{p}" for p in key).removeprefix(".")


def holds(value: object, key: Key) -> bool:
    """Whether `key` leads to a value within nested tables and lists."""
    for part in key:
        if isinstance(value, dict) and part in value:  # noqa: SIM114 (mypy narrows each branch)
            value = value[part]
        elif isinstance(value, list) and isinstance(part, int) and part < len(value):
            value = value[part]
        else:
            return False
    return True
