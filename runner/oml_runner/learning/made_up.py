"""Stand-ins for a run's network and data, on which planning tries own code out."""

import torch
from torch import Tensor, nn

from oml_runner.kinds.configs import RunConfig
from oml_runner.kinds.learners.base import Learner
from oml_runner.learning.criteria import CrossEntropy, SquaredError
from oml_runner.learning.encoders.network import Encoder, Network, build_encoder
from oml_runner.learning.online.copies import Copies
from oml_runner.learning.online.heads import DenseHead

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


def batches(steps: int, samples: int, features: int, classes: int | None) -> tuple[Tensor, Tensor]:
    """Draw inputs [step, sample, feature], and their classes or else real targets."""
    shape = (steps, samples)
    targets = torch.randn(shape) if classes is None else torch.randint(classes, shape)
    return torch.randn(*shape, features), targets


@torch.no_grad()
def learn(learner: Learner, run: RunConfig) -> None:
    """Let each of the learner's candidates start, learn one batch and predict."""
    features, outputs, samples = run.features, run.stream_outputs, run.evaluation.batch_size
    criterion = CrossEntropy() if run.dataset.has_classes else SquaredError()
    inputs, targets = batches(1, samples, features, outputs if run.dataset.has_classes else None)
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
            head=DenseHead(criterion),
            starting_weights=lambda: [torch.zeros(1, outputs, features), torch.zeros(1, outputs)],
            prior=prior,
        )
        learner.predict_after(copies, inputs[None, None], targets[None, None], inputs)
