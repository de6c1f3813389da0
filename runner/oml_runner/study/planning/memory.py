"""Refuse a run that the machine, or a cluster's job, can't hold. The figures are lower bounds."""

from collections.abc import Iterator
from typing import NamedTuple

from oml_runner.core.console.messages import size
from oml_runner.core.mistakes import Key, Mistake
from oml_runner.methods.trained import TrainedMethod
from oml_runner.study.configs import RunConfig
from oml_runner.study.limits import weight_counts
from oml_runner.study.planning.plan import Plan

LARGEST_GPU_BYTES = 288e9

_FLOAT = 4
_WITH_GRADIENT_AND_MOMENTS = 4
_BYTES_PER_INNER_SAMPLE = 1024
"""What autograd keeps of an inner loop, beside the features."""


class Capacity(NamedTuple):
    host_bytes: float
    gpu_bytes: float | None
    """None if the work is on the CPU."""
    owner: str
    """As in `this machine`."""


def check_memory(plan: Plan, capacity: Capacity) -> None:
    """Only of the runs that are still to be made."""
    unfinished = plan.unfinished()
    plan.study.refuse(
        (point, mistake)
        for point, runs in plan.runs_by_point()
        if any(run["id"] in unfinished for run in runs)
        for mistake in memory_mistakes(point.config, capacity)
    )


def memory_mistakes(run: RunConfig, capacity: Capacity) -> Iterator[Mistake]:
    on_device = (
        (capacity.gpu_bytes, "GPU memory")
        if capacity.gpu_bytes
        else (capacity.host_bytes, "memory")
    )
    for needs, (room, what) in (
        (_streams(run), (capacity.host_bytes, "memory")),
        (_pretraining(run), on_device),
        (_evaluation(run), on_device),
    ):
        if (total := sum(needs.values())) > room:
            found = f"needs at least {size(total)} of {what}, and {capacity.owner} has {size(room)}"
            fix = "Lower it, or the sizes that it multiplies"
            yield Mistake(max(needs, key=needs.__getitem__), f"{found}. {fix}")
            return


def _streams(run: RunConfig) -> dict[Key, int]:
    """A stream is drawn on the host, and the scores are kept there."""
    protocol = run.evaluation
    data = protocol.dataset or run.dataset
    each = protocol.learned[-1] * data.bytes_per_streamed_sample
    scores = 3 * len(protocol.learned) + protocol.learned[-1]
    needs: dict[Key, int] = {("evaluation", "streams"): 8 * scores * protocol.streams}
    for key in ("train_samples", "test_samples"):
        if (samples := getattr(protocol, key)) != "all":
            needs["evaluation", key] = each * samples
    return needs


def _pretraining(run: RunConfig) -> dict[Key, int]:
    method = run.pretrain
    if not isinstance(method, TrainedMethod):
        return {}
    counts = weight_counts(run)
    needs = {key: _FLOAT * _WITH_GRADIENT_AND_MOMENTS * count for key, count in counts.items()}
    layers = run.encoder_layers + run.gate_layers
    each = _FLOAT * (run.dataset.input_spec.size + sum(layer.output.size for layer in layers))
    each += _FLOAT * sum(run.model.head_widths)
    needs["pretrain", method.size_key] = method.samples_per_step * each
    for name in ("train_samples", "test_samples") if method.validation.every else ():
        samples = method.validation.learned * getattr(method.validation, name)
        needs["pretrain", "validation", name] = samples * run.dataset.bytes_per_streamed_sample
    return needs


def _evaluation(run: RunConfig) -> dict[Key, int]:
    needs = {key: _FLOAT * count for key, count in weight_counts(run).items()}
    if run.dataset.stated_pool:  # Which may have fewer samples than are asked.
        each = _FLOAT * (run.dataset.input_spec.size + run.features)
        needs["evaluation", "representation_samples"] = each * run.evaluation.representation_samples
    return needs
