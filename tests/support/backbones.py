"""A tiny stand-in for the shipped specs' backbone, so that no test asks the hub for it."""

import json
import tomllib

from oml_runner.study.spec import shipped

TINY_RESNET = {"model_type": "resnet", "embedding_size": 4, "hidden_sizes": [8], "depths": [1]}


def place_config(cache):
    """Enough to validate the spec. Returns the model's folder."""
    spec = tomllib.loads((shipped.folder("specs") / "cifar100_backbone.toml").read_text())
    folder = cache / "backbones" / spec["model"]["encoder"][0]["commit"]
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "config.json").write_text(json.dumps(TINY_RESNET))
    return folder


def place_weights(cache):
    from transformers import AutoConfig, AutoModel

    folder = place_config(cache)
    AutoModel.from_config(AutoConfig.from_pretrained(folder)).save_pretrained(folder)
