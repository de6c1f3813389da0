"""Read the encoder out of a finished pretraining's weights."""

import json
from typing import Any

from oml_runner.kinds.configs import PretrainingConfig
from oml_runner.kinds.layers.base import TensorSpec
from oml_runner.kinds.model import Model
from oml_runner.learning.encoders.network import Encoder, build_encoder
from oml_runner.learning.online.states import load_tensors
from oml_runner.storage.sources import Sources
from oml_runner.storage.store import Store
from oml_runner.worker import checkpoints


def read_encoder(store: Store, pretraining_id: str) -> Encoder:
    """Of any own code, only that of the layers is imported."""
    stored = checkpoints.load(store.weights(pretraining_id), keys=("network", "config"))
    config = json.loads(stored["config"])
    if "inputs" in stored:
        inputs = TensorSpec(*stored["inputs"])
    else:  # Weights of the first release, whose data sets all state their shape.
        inputs = PretrainingConfig.model_validate(config).dataset.input_spec
    encoder = build_encoder(Sources(store).parse(Model, config["model"]), inputs, config["seed"])
    load_tensors(encoder, encoder_part(stored["network"]))
    return encoder.eval()


def encoder_part(network: dict[str, Any]) -> dict[str, Any]:
    """The encoder's `state_dict`, out of a network's."""
    prefix = "encoder."
    return {name.removeprefix(prefix): v for name, v in network.items() if name.startswith(prefix)}
