"""The cache folder, which also holds the data sets unless `--data` names another."""

import os
from pathlib import Path

import platformdirs


def cache_folder() -> Path:
    folder = os.environ.get("OML_CACHE") or platformdirs.user_cache_dir("oml-runner")
    return Path(folder).expanduser().absolute()
