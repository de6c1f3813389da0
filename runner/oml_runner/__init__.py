"""Run meta-learned continual learning experiments from a TOML spec.

docs/python.md describes the functions, and docs/extending.md the classes.
"""

import importlib
from typing import TYPE_CHECKING

from oml_runner.errors import InputError, OmlError

__all__ = [
    "Anml",
    "BatchMethod",
    "Copies",
    "EpisodicMethod",
    "InputError",
    "Learner",
    "MamlRep",
    "Mistake",
    "Oml",
    "OmlError",
    "Pretraining",
    "Srnn",
    "Step",
    "ThroughLearner",
    "evaluate_online",
    "load_encoder",
    "oml_loss",
    "run_spec",
]

if TYPE_CHECKING:
    from oml_runner.api.evaluation import evaluate_online
    from oml_runner.api.meta_loss import oml_loss
    from oml_runner.api.studies import load_encoder, run_spec
    from oml_runner.kinds.learners.base import Learner
    from oml_runner.kinds.methods.anml import Anml
    from oml_runner.kinds.methods.episodic import EpisodicMethod
    from oml_runner.kinds.methods.maml_rep import MamlRep
    from oml_runner.kinds.methods.oml import Oml
    from oml_runner.kinds.methods.supervised import BatchMethod, Pretraining, Srnn
    from oml_runner.kinds.methods.through_learner import ThroughLearner
    from oml_runner.kinds.mistakes import Mistake
    from oml_runner.learning.online.copies import Copies
    from oml_runner.learning.training.step import Step
else:
    _HOMES = {
        "evaluate_online": "api.evaluation",
        "oml_loss": "api.meta_loss",
        "load_encoder": "api.studies",
        "run_spec": "api.studies",
        "Learner": "kinds.learners.base",
        "Anml": "kinds.methods.anml",
        "EpisodicMethod": "kinds.methods.episodic",
        "MamlRep": "kinds.methods.maml_rep",
        "Oml": "kinds.methods.oml",
        "BatchMethod": "kinds.methods.supervised",
        "Pretraining": "kinds.methods.supervised",
        "Srnn": "kinds.methods.supervised",
        "ThroughLearner": "kinds.methods.through_learner",
        "Mistake": "kinds.mistakes",
        "Copies": "learning.online.copies",
        "Step": "learning.training.step",
    }

    def __getattr__(name: str) -> object:
        # Imported on first use, so that the commands don't wait for torch.
        if name not in _HOMES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(importlib.import_module(f"{__name__}.{_HOMES[name]}"), name)
