"""Run meta-learned continual learning experiments from a TOML spec. See docs/python.md."""

import importlib
from typing import TYPE_CHECKING

from oml_runner.errors import InputError, OmlError

__all__ = ["InputError", "OmlError", "evaluate_online", "load_encoder", "oml_loss", "run_spec"]

if TYPE_CHECKING:
    from oml_runner.api.networks import evaluate_online, oml_loss
    from oml_runner.api.studies import load_encoder, run_spec
else:
    _HOMES = {
        "evaluate_online": "networks",
        "oml_loss": "networks",
        "load_encoder": "studies",
        "run_spec": "studies",
    }

    def __getattr__(name: str) -> object:
        # Imported on first use, so that the commands don't wait for torch.
        if name not in _HOMES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(importlib.import_module(f"{__name__}.api.{_HOMES[name]}"), name)
