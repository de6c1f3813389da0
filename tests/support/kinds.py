"""A tiny config for every built-in method and learner."""

from support.problems import GATE, make_config

EPISODE = {"shots": 3, "queries": 2}
METHODS = {
    "oml": EPISODE | {"clip_norm": 1.0, "clip_value": 1.0, "reset": "output_layer"},
    "first order": EPISODE | {"first_order": True, "query_from": "trajectory"},
    "truncated": EPISODE | {"truncate": 4, "order": "shuffled", "rebuild_optimizer": True},
    "maml_rep": EPISODE | {"kind": "maml_rep"},
    "anml": EPISODE | {"kind": "anml"},
    "pretraining": {"kind": "pretraining"},
    "srnn": {"kind": "srnn"},
    "muon": {"kind": "pretraining", "optimizer": "muon", "weight_decay": 1, "decayed": "matrices"},
}
IMAGE_METHODS = {
    "rows": EPISODE | {"reset": "rows", "halves": True, "remember": 2},
    "protonet": EPISODE | {"kind": "through_learner", "learner": {"kind": "prototypes"}},
    "r2d2": EPISODE
    | {
        "kind": "through_learner",
        "learn_scale": True,
        "learner": {"kind": "ridge", "penalty_candidates": [1.0]},
    },
    "asb": EPISODE | {"kind": "asb", "remember": 2},
    "zero": EPISODE | {"reset": "zero", "tasks": 4, "neighbours": 2},
}
TRAININGS = [
    *(("sine", name) for name in METHODS),
    *(("images", name) for name in METHODS | IMAGE_METHODS),
]


def training_config(base, name, hidden=(), **settings):
    dataset = (
        {"symmetries": 8, "jitter": {"shift": 0.1}, "flip": True, "crop_padding": 1, "std": [0.5]}
        if base == "images"
        else {}
    )
    model = {"head_widths": list(hidden), "gate": GATE[base] if name == "anml" else []}
    method = (METHODS | IMAGE_METHODS)[name] | settings
    return make_config(base, pretrain=method, dataset=dataset, model=model)


WITHOUT_A_RATE = ("prototypes", "lda", "ridge", "gemcl", "matching")
LEARNERS = [
    *((base, kind) for base in ("sine", "images") for kind in ("sgd", "adam", "mer", "ewc")),
    *(("images", kind) for kind in ("oracle", "replay", *WITHOUT_A_RATE, "pglr")),
]


def online_config(base, kind, frozen, learned=2):
    online = {"kind": kind} | ({} if kind in WITHOUT_A_RATE else {"lr_candidates": [0.01, 0.001]})
    online |= {"replayed": 1} if kind == "mer" else {}
    frozen = "encoder" if kind in (*WITHOUT_A_RATE, "pglr") else frozen
    return make_config(
        base, online=online, evaluation={"learned": [learned], "frozen_layers": frozen}
    )
