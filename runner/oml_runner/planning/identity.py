"""Content ids: the same resolved settings on the same data always get the same id."""

import hashlib
import json

from oml_runner.kinds.configs import PretrainingConfig, RunConfig
from oml_runner.kinds.section import Added, Section, Unhashed

ID_LENGTH = 16


def pretraining_id(config: PretrainingConfig, fingerprint: str) -> str:
    settings = {name: canonical(getattr(config, name)) for name in PretrainingConfig.model_fields}
    return _digest([settings, config.pretrain.revision, fingerprint])


def evaluation_id(config: RunConfig, pretraining: str) -> str:
    online = config.online
    return _digest([pretraining, canonical(online), online.revision, canonical(config.evaluation)])


def canonical(value: object) -> object:
    """A config as plain values, without the fields that can't change its results."""
    if isinstance(value, list):
        return [canonical(entry) for entry in value]
    if not isinstance(value, Section):
        return value
    fields = type(value).model_fields
    return {
        name: canonical(entry)
        for name, entry in value
        if not any(mark in (Unhashed, Added(entry)) for mark in fields[name].metadata)
    }


def _digest(content: object) -> str:
    return hashlib.sha256(json.dumps(content, sort_keys=True).encode()).hexdigest()[:ID_LENGTH]
