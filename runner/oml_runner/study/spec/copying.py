"""Copy a shipped spec or site profile out for editing."""

import os
from pathlib import Path

import tomlkit

from oml_runner.core.errors import InputError, suggest
from oml_runner.io.toml_file import walk
from oml_runner.study.spec import shipped
from oml_runner.study.spec.document import lineage


def collection_of(name: str) -> shipped.Collection:
    for collection in shipped.COLLECTIONS:
        if name in shipped.names(collection):
            return collection
    names = (known for collection in shipped.COLLECTIONS for known in shipped.names(collection))
    raise InputError(f"{name}: no shipped spec or profile has this name. {suggest(name, names)}")


def copy_shipped(name: str, destination: str | None = None) -> list[Path]:
    """Write the copy and its parents and its code, and return the paths. Nothing is overwritten."""
    collection = collection_of(name)
    # ./slurm is where --cluster NAME looks first.
    target = _target(name, destination or ("slurm/" if collection == "slurm" else "./"))
    files = _with_parents(shipped.folder(collection) / f"{name}.toml", target)
    if taken := [path for path in files if os.path.lexists(path)]:
        raise InputError(f"{taken[0]} already exists. Name another file or folder for the copy.")
    written: list[Path] = []
    try:
        for path, text in files.items():
            path.parent.mkdir(parents=True, exist_ok=True)
            with path.open("x", encoding="utf-8") as file:
                written.append(path)
                file.write(text)
    except OSError as error:
        for partial in written:
            partial.unlink()
        raise InputError(f"Can't write {path}: {error.strerror}.") from error
    return written


def _target(name: str, destination: str) -> Path:
    path = Path(os.path.expanduser(destination))
    if destination.endswith("/") or path.is_dir():
        return path / f"{name}.toml"
    return path if path.suffix == ".toml" else Path(f"{path}.toml")


def _with_parents(spec: Path, target: Path) -> dict[Path, str]:
    """Return each file's text. A copy gets its own parents, so no edit changes another study."""
    chain = lineage(spec)
    copies = [target, *(target.parent / f"{target.stem}_base" / p.name for p, _ in chain[1:])]
    files = {}
    for (original, table), copy, parent in zip(chain, copies, [*copies[1:], None], strict=True):
        document = tomlkit.parse(original.read_text(encoding="utf-8"))
        if parent:
            document["extends"] = parent.relative_to(copy.parent).as_posix()
        files[copy] = document.as_string()
        for _, value in walk(table):
            if isinstance(value, str) and (name := value.partition(":")[0]).endswith(".py"):
                files[copy.with_name(name)] = original.with_name(name).read_text(encoding="utf-8")
    return files
