"""Content ids: the same resolved settings on the same data always get the same id."""

import hashlib
import json

from pydantic_core import to_jsonable_python

from oml_runner.core.settings import Added, Settings, Unhashed
from oml_runner.study.configs import PretrainingConfig, RunConfig
from oml_runner.study.storage.store import ID_LENGTH


def pretraining_id(config: PretrainingConfig, fingerprint: str, start: str | None = None) -> str:
    """Hash a pretraining. `start` is the id or the digest of the weights that it starts from."""
    settings = {name: canonical(getattr(config, name)) for name in PretrainingConfig.model_fields}
    return content_id([settings, config.pretrain.revision, fingerprint, *filter(None, [start])])


def evaluation_id(config: RunConfig, pretraining: str, fingerprint: str | None = None) -> str:
    """Hash an evaluation. `fingerprint` is that of the streams' data, if it is another data set."""
    settings = [canonical(config.online), config.online.revision, canonical(config.evaluation)]
    settings += config.evaluation.revisions()
    return content_id([pretraining, *settings, *filter(None, [fingerprint])])


def canonical(value: object) -> object:
    """Return a config as simple values, without the fields that can't change its results."""
    if isinstance(value, list):
        return [canonical(entry) for entry in value]
    if not isinstance(value, Settings):
        return value
    fields = type(value).model_fields
    marks = {name: field.metadata for name, field in fields.items()}
    unhashed = {k for k, v in value if any(m in (Unhashed, Added(v)) for m in marks.get(k, ()))}
    table = {name: canonical(entry) for name, entry in value if name not in unhashed}
    if "kind" in fields:
        # Like an `Added` key at its earlier value, the first revision stays out of the hash.
        code = value.code_identity
        table["kind"] = [code, value.revision] if value.revision > 1 else code
    return table


def content_id(content: object) -> str:
    text = json.dumps(content, sort_keys=True, default=to_jsonable_python)
    return hashlib.sha256(text.encode()).hexdigest()[:ID_LENGTH]
