"""The objectives of Pretraining and SR-NN."""

import torch
import torch.nn.functional as F
from torch import Tensor

from oml_runner.learning.criteria import Criterion
from oml_runner.learning.encoders.network import Network
from oml_runner.learning.problems.interface import Batch, Encode
from oml_runner.spec.pretraining import Srnn, Supervised


def supervised_loss(
    network: Network, encode: Encode, batch: Batch, method: Supervised, loss: Criterion
) -> Tensor:
    features = encode(batch.inputs)
    hidden, last = network.head[:-1](features), network.output_layer
    if batch.output is not None:
        # Unlike indexing, an embedding sums its gradient in a fixed order.
        rows, bias = (F.embedding(batch.output, w) for w in (last.weight, last.bias[:, None]))
        outputs = (hidden * rows).sum(1, keepdim=True) + bias
    elif method.cosine_head:
        outputs = F.linear(hidden, F.normalize(last.weight))
    else:
        outputs = last(hidden)
    total = loss.mean(outputs * method.logit_scale, batch.targets)
    if isinstance(method, Srnn):
        total = total + method.penalty * set_kl(features, method.beta)
    return total


def set_kl(features: Tensor, beta: float) -> Tensor:
    """The mean over units of the KL divergence to the exponentials whose mean is at most `beta`."""
    mean = features.mean(0)
    # Clamped so that the units which cost nothing can't put a NaN into the gradient.
    ratio = beta / (mean.clamp(min=beta) + 1e-4)
    return torch.where(mean > beta, ratio - ratio.log() - 1, 0).mean()
