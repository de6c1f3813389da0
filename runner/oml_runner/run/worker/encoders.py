"""Read the encoder out of a finished pretraining's weights."""

import json
from pathlib import Path
from typing import Any

from oml_runner.core.errors import InputError
from oml_runner.core.kind import own_kinds
from oml_runner.core.own.inputs import Inputs
from oml_runner.core.own.source import SourceCode
from oml_runner.layers.base import TensorSpec
from oml_runner.layers.model import Model, build_encoder
from oml_runner.nn.network import Encoder
from oml_runner.nn.states import load_tensors
from oml_runner.nn.unsaved_state import restore_unsaved
from oml_runner.run.worker import checkpoints
from oml_runner.run.worker.encoder_inputs import EncoderInputs
from oml_runner.study.storage.sources import Sources
from oml_runner.study.storage.store import Store
from oml_runner.study.storage.trust import code_named_in


def read_encoder(weights: Path, *, trust_code: bool) -> Encoder:
    """Build the stored encoder. Of any own code, only that of the layers is imported."""
    stored = checkpoints.load(weights, keys=("network", "config"))
    config = json.loads(stored["config"])
    if not trust_code and (kinds := sorted({kind for kind, _ in code_named_in(config["model"])})):
        raise InputError(
            f"Loading {weights} runs the code of {', '.join(kinds)}. "
            "If you wrote it or trust it, pass trust_code=True."
        )
    held = {i: SourceCode.model_validate_json(text) for i, text in stored["sources"].items()}
    sources = Sources(Store(weights.absolute().parent.parent.parent), held)
    inputs = TensorSpec(*stored["inputs"])
    with (seen := Inputs(held.values())).watching():
        model = sources.parse(Model, config["model"])
        encoder = build_encoder(model, inputs, config["seed"])
    for path, digest in seen.read.items():
        if stored["input_digests"] is not None and digest not in stored["input_digests"]:
            raise InputError(f"{path}, which its layers read, changed after {weights} was made.")
    load_tensors(encoder, encoder_part(stored["network"]))
    if any(own_kinds(model)):
        restore_unsaved(encoder, "encoder", stored["unsaved"])
    encoder.inputs = EncoderInputs(tuple(inputs.shape), config["dataset"])
    encoder.seen = stored["seen"]
    return encoder.eval()


def encoder_part(network: dict[str, Any]) -> dict[str, Any]:
    """Return the encoder's `state_dict`, out of a network's."""
    prefix = "encoder."
    return {name.removeprefix(prefix): v for name, v in network.items() if name.startswith(prefix)}
