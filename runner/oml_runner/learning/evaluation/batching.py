"""How many streams and candidates go through a stream together."""

from collections.abc import Iterator
from itertools import pairwise

import torch

from oml_runner.kinds.evaluation import Evaluation
from oml_runner.learning.evaluation.representation import Representation
from oml_runner.learning.evaluation.rollout import StreamBatch
from oml_runner.learning.online.heads import DenseHead
from oml_runner.learning.online.optimizers import update_rule
from oml_runner.spec.online import OnlineLearner

_MIB = 1024**2
# A rule that rewrites its weights at every step must keep them in the CPU's cache. Factored SGD
# visits them once in a chunk of steps, and gains more from sharing the overhead of each step.
_CPU_BYTES = {"every step": 2 * _MIB, "factored": 16 * _MIB}
_MOST_CPU_COPIES = 64
# Moments, gradients, penalties and temporaries are all as large as the weights.
_GPU_HEADROOM = 32
_MOST_GPU_COPIES = 1024


def copies_at_once(
    representation: Representation, learner: OnlineLearner, protocol: Evaluation, length: int
) -> int:
    cut, device = representation.cut(protocol), representation.problem.device
    outputs = representation.problem.stream_outputs(protocol, length)
    widths = [*representation.network.widths[:-1], outputs]
    weights = sum(weight.numel() for weight in cut.encoder_weights)
    weights += sum((inputs + 1) * units for inputs, units in pairwise(widths))
    if device.type == "cuda":
        budget, most = torch.cuda.mem_get_info(device)[0] // _GPU_HEADROOM, _MOST_GPU_COPIES
    else:
        factored = isinstance(cut.copies, DenseHead) and update_rule(learner) == "sgd"
        budget, most = _CPU_BYTES["factored" if factored else "every step"], _MOST_CPU_COPIES
    return max(1, min(budget // (4 * weights), most))


def in_batches(leg: StreamBatch, copies: int) -> Iterator[StreamBatch]:
    """Split a leg into legs of at most `copies`. A stream's candidates stay together first."""
    candidates = min(copies, len(leg.candidates))
    streams = copies // candidates
    for first_stream in range(0, len(leg.streams), streams):
        for first_candidate in range(0, len(leg.candidates), candidates):
            yield leg._replace(
                streams=leg.streams[first_stream : first_stream + streams],
                candidates=leg.candidates[first_candidate : first_candidate + candidates],
            )
