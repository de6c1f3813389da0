"""Tell a finished pretraining's curves from those that a stopped one leaves."""

import json
from contextlib import suppress

from oml_runner.core.errors import DamagedFileError
from oml_runner.io.checksums import read_checked_json
from oml_runner.study.storage.store import History, Store
from oml_runner.study.storage.torch_files import values_in


def reaches_the_end(store: Store, pretraining_id: str, history: History) -> bool:
    """Return whether the curves have the last step. Without a config, any curve has to do."""
    with suppress(FileNotFoundError, DamagedFileError, KeyError, TypeError):
        steps = read_checked_json(store.pretraining_config(pretraining_id))["pretrain"]["steps"]
        return bool(max(history["step"], default=0) >= steps)
    return True


def finished_history(store: Store, pretraining_id: str) -> History | None:
    """Return the whole curves, from their own file or else from the weights, which repeat them."""
    with suppress(DamagedFileError):
        history = store.read_history(pretraining_id)
        if history and reaches_the_end(store, pretraining_id, history):
            return history
    held: History | None = json.loads(
        values_in(store.weights(pretraining_id)).get("history", "null")
    )
    return held
