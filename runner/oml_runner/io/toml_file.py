"""Read TOML as people save it, for specs and site profiles alike."""

import json
import re
import tomllib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from oml_runner.core.errors import InputError
from oml_runner.core.mistakes import Key
from oml_runner.io.files import naming_unreadable

Table = dict[str, Any]

MAX_BYTES = 1_000_000
MAX_DEPTH = 16

# tomllib needs memory quadratic in a dotted key's length, so a long one must never reach it.
_KEY_PART = r"""[ \t]*+(?:[\w-]++|"(?:[^"\\\n]|\\.)*+"|'[^'\n]*+')[ \t]*+"""
_LONG_KEY = re.compile(rf"\.(?:{_KEY_PART}\.){{{MAX_DEPTH}}}")
_SYNTAX_FIXES = {
    r"[\u2018\u2019\u201c-\u201e]": "Use straight quotes instead of curly ones.",
    r"[^\S \t]|[\u200b\ufeff]": "It holds an unusual or invisible space. Type the line again.",
    r'"[^"]*\\': "Write a path with forward slashes, or in single quotes.",
    r"= *\d+,\d": "Write numbers as 0.03 or 20_000, and lists in brackets.",
    r"\b(True|False|TRUE|FALSE)\b": "Write true and false in lower case.",
    r"[=\[,] *\.\d": "Write a zero before the decimal point.",
    r"= *(?!true|false)[A-Za-z]": "Put text in quotes.",
    r"^ *```": "Remove the Markdown fences.",
    r"^ *[\w.]+ *:": "Write KEY = VALUE.",
}


def read_toml(path: Path) -> Table:
    return parse_toml(read_text(path, MAX_BYTES), str(path))


def read_text(path: Path, limit: int) -> str:
    """Read at most `limit` bytes of UTF-8, UTF-16 or UTF-32, with `\\n` for line ends."""
    with naming_unreadable(path), path.open("rb") as file:
        content = file.read(limit + 1)
    if len(content) > limit:
        raise InputError(f"{path}: is larger than the limit of {limit:,} bytes.")
    try:
        text = content.decode(json.detect_encoding(content))
    except UnicodeDecodeError as error:
        line = content.count(b"\n", 0, error.start) + 1
        raise InputError(f"{path}: line {line} isn't valid UTF-8. Save it as UTF-8.") from error
    return text.replace("\r\n", "\n").replace("\r", "\n")


def parse_toml(text: str, origin: str) -> Table:
    too_deep = InputError(f"{origin}: is nested deeper than the limit of {MAX_DEPTH} levels.")
    if "\0" in text:
        raise InputError(f"{origin}: isn't plain text in UTF-8. Save it as UTF-8.")
    if _LONG_KEY.search(text):
        raise too_deep
    try:
        table = tomllib.loads(text)
    except RecursionError:
        raise too_deep from None
    except tomllib.TOMLDecodeError as error:
        fix = _syntax_fix(text, error)
        raise InputError(f"{origin}: isn't valid TOML: {error}. {fix}".strip()) from error
    except ValueError as error:
        raise InputError(f"{origin}: holds a number with thousands of digits.") from error
    for key, value in walk(table):
        if len(key) > MAX_DEPTH:
            raise too_deep
        if isinstance(value, int) and value.bit_length() > 63:
            raise InputError(f"{origin}: {dotted(key)}: is too large for a 64-bit integer.")
    return table


def _syntax_fix(text: str, error: tomllib.TOMLDecodeError) -> str:
    position = re.search(r"at line (\d+)", str(error))
    line = text.split("\n")[int(position[1]) - 1 if position else -1][:1000]
    if "overwrite" in str(error) or "twice" in str(error):
        return "Write each key and each table once."
    return next((fix for sign, fix in _SYNTAX_FIXES.items() if re.search(sign, line)), "")


def walk(value: object, key: Key = ()) -> Iterator[tuple[Key, object]]:
    yield key, value
    if isinstance(value, dict | list):
        for part, child in value.items() if isinstance(value, dict) else enumerate(value):
            yield from walk(child, (*key, part))


def dotted(key: Key) -> str:
    """Spell a key as in `model.encoder[2].stride`."""
    return "".join(f"[{p}]" if isinstance(p, int) else f".{_name(p)}" for p in key).lstrip(".")


def _name(part: str) -> str:
    return part if re.fullmatch(r"[A-Za-z0-9_-]+", part) else as_toml(part)


def as_toml(value: object) -> str:
    """Spell a value as a spec would."""
    if isinstance(value, dict):
        entries = ", ".join(f"{_name(name)} = {as_toml(child)}" for name, child in value.items())
        return f"{{ {entries} }}" if value else "{}"
    if isinstance(value, list):
        return f"[{', '.join(map(as_toml, value))}]"
    if isinstance(value, str):
        return json.dumps(value, ensure_ascii=not value.isprintable())
    return str(value).lower()


def holds(value: Any, key: Key) -> bool:
    """Return whether `key` leads to a value within nested tables and lists."""
    for part in key:
        is_position = isinstance(value, list) and isinstance(part, int) and part < len(value)
        if not (is_position or (isinstance(value, dict) and part in value)):
            return False
        value = value[part]
    return True
