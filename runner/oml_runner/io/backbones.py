"""Pretrained models' files in the cache. The host that submits downloads them, and jobs don't."""

import importlib.util
import json
from contextlib import suppress
from pathlib import Path

from oml_runner.core.errors import InputError, OmlError
from oml_runner.io.cache import SHARE_THE_CACHE, cache_folder

CONFIG = "config.json"
PREPROCESSOR = "preprocessor_config.json"
_INDEX = ".index.json"
_FILES = ("model.safetensors", "pytorch_model.bin")
_WEIGHTS = [file + ending for file in _FILES for ending in ("", _INDEX)]
"""The forms that weights are published in, best first. An index lists the files that hold them."""


def _folder(commit: str) -> Path:
    return cache_folder() / "backbones" / commit


def download(name: str, commit: str, file: str) -> Path:
    """Make sure that the model's folder has this file, and return the folder."""
    if importlib.util.find_spec("transformers") is None:
        raise InputError('a backbone needs transformers. In a clone: pip install ".[backbones]"')
    folder = _folder(commit)
    if not (folder / file).exists():
        from huggingface_hub import hf_hub_download

        try:
            hf_hub_download(name, file, revision=commit, local_dir=folder)
        except Exception as error:  # The hub's errors share no base class.
            cause = str(error).strip().partition("\n")[0]
            found = f"{file} of {name} at {commit[:8]} can't be downloaded: {cause}"
            fix = f"Check the name and the commit, or put the file into {folder}."
            raise InputError(f"{found} {fix}") from error
    return folder


def download_preprocessor(name: str, commit: str) -> Path | None:
    """Return the model's folder, or None if the model doesn't say how its images are prepared."""
    folder = download(name, commit, CONFIG)
    file = folder / PREPROCESSOR
    # The hub's client leaves this trace. A folder that was filled by hand is taken as it is.
    if (folder / ".cache").exists():
        try:
            download(name, commit, PREPROCESSOR)
        except InputError as error:
            if not _is_not_found(error):
                raise
            file.touch()  # An empty file spares the jobs from asking again.
    return folder if file.exists() and file.stat().st_size else None


def _is_not_found(error: BaseException) -> bool:
    """Return whether the hub answered that it has no such file, and wasn't merely out of reach."""
    status = getattr(getattr(error, "response", None), "status_code", None)
    return status == 404 or (error.__cause__ is not None and _is_not_found(error.__cause__))


def download_weights(name: str, commit: str) -> None:
    folder, errors = _folder(commit), []
    for form in [form for form in _WEIGHTS if (folder / form).exists()] or _WEIGHTS:
        try:
            download(name, commit, form)
        except InputError as error:
            errors.append(error)
            continue
        for file in _weight_files(folder):
            download(name, commit, file)
        return
    raise errors[0]


def _weight_files(folder: Path) -> list[str]:
    """List the files of the best form that the folder has. Some of them may be missing."""
    form = next((form for form in _WEIGHTS if (folder / form).exists()), _WEIGHTS[0])
    if not form.endswith(_INDEX):
        return [form]
    with suppress(ValueError, LookupError, TypeError, AttributeError):
        files = set(json.loads((folder / form).read_bytes())["weight_map"].values())
        if all(Path(file).name == file for file in files):
            return sorted(files)
    raise InputError(f"{folder / form} should list the files of weights that lie beside it.")


def downloaded(name: str, commit: str) -> Path:
    folder = _folder(commit)
    if not all((folder / file).exists() for file in _weight_files(folder)):
        found = f"the weights of {name} aren't there on this host"
        raise OmlError(f"{folder}: {found}. {SHARE_THE_CACHE}")
    return folder
