"""Stand-ins for a run's network and data, on which planning tries own code out."""

import torch
from torch import nn

from oml_runner.layers.model import build_encoder
from oml_runner.learners.base import Learner
from oml_runner.nn.copies import Copies
from oml_runner.nn.criteria import CrossEntropy, SquaredError
from oml_runner.nn.network import Encoder, Network
from oml_runner.nn.online_layers import DenseLayers
from oml_runner.nn.user_module import made_up_batches
from oml_runner.study.configs import RunConfig

_OUTPUTS = 7


def network(run: RunConfig) -> Network:
    """Build the run's network, but without a backbone, which may not be downloaded yet."""
    model = run.model
    if any(layer.is_fixed for layer in run.layers):
        encoder = Encoder([nn.Identity() for _ in model.encoder])
    else:
        encoder = build_encoder(model, run.dataset.input_spec, seed=0)
    outputs = _OUTPUTS if run.dataset.has_classes else 1
    return Network(encoder, [run.features, *model.head_widths, outputs])


@torch.no_grad()
def learn(learner: Learner, run: RunConfig) -> None:
    """Let each of the learner's candidates start, learn one batch and predict."""
    features, outputs, samples = run.features, run.stream_outputs, run.evaluation.batch_size
    criterion = CrossEntropy() if run.dataset.has_classes else SquaredError()
    inputs, targets = made_up_batches(
        1, samples, features, outputs if run.dataset.has_classes else None
    )
    prior = learner.build_prior(features, outputs)
    for candidate in learner.candidates():
        copies = Copies(
            candidates=[candidate],
            streams=[("trial",)],
            features=features,
            outputs=outputs,
            batch_size=samples,
            criterion=criterion,
            device=inputs.device,
            dtype=inputs.dtype,
            layers=DenseLayers(criterion),
            starting_weights=lambda: [torch.zeros(1, outputs, features), torch.zeros(1, outputs)],
            prior=prior,
        )
        learner.predict_after(copies, inputs[None, None], targets[None, None], inputs)
