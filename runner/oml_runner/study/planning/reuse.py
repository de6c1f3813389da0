"""Find finished weights that a new pretraining would only train again.

Validation without `keep_best` is part of an id, but changes no weight.
"""

import re
from contextlib import suppress

from oml_runner.methods.trained import TrainedMethod
from oml_runner.study.configs import PretrainingConfig
from oml_runner.study.storage.store import Store


def without_idle_validation(config: PretrainingConfig) -> PretrainingConfig:
    method = config.pretrain
    if not isinstance(method, TrainedMethod) or method.validation.keep_best:
        return config
    return config.model_copy(update={"pretrain": method.without_validation()})


def same_weights(store: Store, own_id: str, unvalidated_id: str) -> str | None:
    """Another pretraining whose weights are stored and would be this one's."""
    others = [unvalidated_id]
    with suppress(OSError):
        others += re.findall(r"\w+", store.same_weights(unvalidated_id).read_text(errors="replace"))
    others = [other for other in others if other != own_id and store.has_weights(other)]
    return others[0] if others and not store.has_weights(own_id) else None
