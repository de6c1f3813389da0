"""Pretrained models' files in the cache. The host that submits downloads them, and jobs don't."""

import importlib.util
from pathlib import Path

from oml_runner.data.folders import cache_folder
from oml_runner.errors import InputError, OmlError

CONFIG = "config.json"
WEIGHTS = "model.safetensors"
"""Unlike a pickle of weights, this format can't hold code."""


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
            raise InputError(
                f"{file} of {name} at {commit[:8]} can't be downloaded: {cause} "
                f"Check the name and the commit, or put the file into {folder}."
            ) from error
    return folder


def downloaded(name: str, commit: str) -> Path:
    if not ((folder := _folder(commit)) / WEIGHTS).exists():
        raise OmlError(
            f"{folder}: the weights of {name} aren't there on this host. "
            "Set OML_CACHE to a folder that all hosts share, and run the study again."
        )
    return folder
