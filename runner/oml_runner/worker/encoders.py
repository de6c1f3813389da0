"""Read the encoder out of a finished pretraining's weights."""

from pathlib import Path

from oml_runner.kinds.configs import PretrainingConfig
from oml_runner.learning.encoders.network import Encoder, build_network
from oml_runner.worker import checkpoints


def read_encoder(weights: Path) -> Encoder:
    stored = checkpoints.load(weights, keys=("network", "config"))
    config = PretrainingConfig.model_validate_json(stored["config"])
    encoder = build_network(config.model, config.dataset.input_shape, outputs=1, seed=0).encoder
    encoder.load_state_dict(
        {
            name.removeprefix("encoder."): value
            for name, value in stored["network"].items()
            if name.startswith("encoder.")
        }
    )
    return encoder.eval()
