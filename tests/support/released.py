"""The defaults of release 0.1, as the lines that CHANGELOG.md gives to restore them."""

import re
import tomllib
from pathlib import Path

from oml_runner.study.configs import METHODS
from oml_runner.study.spec.axes import merge

CHANGELOG = (Path(__file__).parents[2] / "CHANGELOG.md").read_text(encoding="utf-8")
LINES = tomllib.loads(re.search(r"```toml\n(.*?)```", CHANGELOG, re.DOTALL)[1])


def with_released_defaults(tables):
    """Fill them into the tables of one run."""
    kind, method = tables["dataset"]["kind"], tables["pretrain"]["kind"]
    keys = METHODS.built_in[method].model_fields
    restored = {
        "dataset": {"id_scale": LINES["dataset"]["id_scale"]} if kind == "sine" else {},
        "evaluation": LINES["evaluation"] | ({"reset": "none"} if kind == "sine" else {}),
        "pretrain": {k: v for k, v in LINES["pretrain"]["LABEL"].items() if k in keys},
    }
    if method == "maml_rep":
        restored["pretrain"]["tasks"] = 5
    return merge(restored, tables)
