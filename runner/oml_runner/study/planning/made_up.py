"""Stand-ins for a run's network and data, on which planning tries own code out."""

from __future__ import annotations

from collections import OrderedDict
from typing import get_args

from oml_runner import nn
from oml_runner.core.lazy import F, np, torch
from oml_runner.core.seeds import torch_generator
from oml_runner.layers.backbone import Backbone
from oml_runner.layers.model import build_encoder
from oml_runner.learners.base import Learner
from oml_runner.metrics.base import Metric
from oml_runner.scenarios.base import Phase, Scenario, StreamData
from oml_runner.study.configs import RunConfig

LearningLayers = tuple["torch.nn.Module", "torch.Tensor"]
"""The layers that learn online, and one input of theirs."""

_OUTPUTS = 7
_SAMPLES_PER_CLASS = 100
_MEASURED_VALUES = 2**22


def network(run: RunConfig) -> nn.Network:
    """Build the run's network, but without a backbone, which may not be downloaded yet."""
    model = run.model
    if any(layer.is_fixed for layer in run.layers):
        encoder = nn.Encoder([torch.nn.Identity() for _ in model.encoder])
    else:
        encoder = build_encoder(model, run.dataset.input_spec, seed=0)
    outputs = run.dataset.target_size or _OUTPUTS
    return nn.Network(encoder, [run.features, *model.head_widths, outputs])


def _first_learning_layer(run: RunConfig) -> int:
    """Return the layer whose inputs a learner gets."""
    frozen = int(run.evaluation.frozen_layers)
    return 0 if run.model.needs_raw_inputs and frozen < len(run.model.encoder) else frozen


def trains_backbone(run: RunConfig) -> bool:
    first = _first_learning_layer(run)
    layers = run.layers[first:] if first < len(run.model.encoder) else []
    return any(isinstance(layer, Backbone) for layer in layers)


def learning_layers(run: RunConfig) -> LearningLayers:
    first, model = _first_learning_layer(run), run.model
    inputs = [run.dataset.input_spec, *(layer.output for layer in run.encoder_layers)][first]
    example = torch.zeros(inputs.shape, dtype=torch.int64 if inputs.integer else None)
    encoder: torch.nn.Module
    if first == len(model.encoder):
        encoder, example = torch.nn.Identity(), torch.zeros(run.features)
    elif trains_backbone(run):
        encoder = nn.Encoder([torch.nn.Flatten(), torch.nn.AdaptiveAvgPool1d(run.features)])
    else:
        rest = model.model_copy(update={"encoder": model.encoder[first:]})
        encoder = build_encoder(rest, inputs, seed=0)
        for weight in encoder.parameters():
            weight.data = weight.data.contiguous()
    head = nn.build_head([run.features, *model.head_widths, run.stream_outputs])
    return torch.nn.Sequential(OrderedDict(encoder=encoder, head=head)), example


def learn(learner: Learner, run: RunConfig, layers: LearningLayers | None) -> None:
    """Let each of the learner's candidates start, learn one batch, end a task and predict."""
    features, outputs, protocol = run.features, run.stream_outputs, run.evaluation
    module, example = layers or (torch.nn.Linear(features, outputs), torch.zeros(features))
    criterion = nn.CrossEntropy() if run.dataset.has_classes else nn.SquaredError()
    trial = nn.Trial(example, features, outputs, protocol.batch_size, run.dataset.has_classes, ())
    inputs, targets, tasks = trial.batch(1, protocol.batch_size, task=0)
    told = {
        phase: {"task": tasks if phase == "predict" else tasks[None, None]}
        for phase in get_args(Phase)
        if learner.task_parameter(phase) and protocol.scenario.tells_task_in(phase)
    }
    prior = learner.build_prior(features, outputs)
    for candidate in learner.candidates():
        copies = nn.Copies(
            candidates=[candidate],
            streams=[("trial",)],
            features=features,
            outputs=outputs,
            batch_size=protocol.batch_size,
            criterion=criterion,
            device=inputs.device,
            dtype=torch.get_default_dtype(),
            layers=nn.online_layers_of(module, criterion),
            starting_weights=lambda: [torch.zeros(1, outputs, features), torch.zeros(1, outputs)],
            example=example,
            network=lambda: nn.copy_of(module),
            training_mode=protocol.training_mode,
            prior=prior,
        )
        lesson = inputs[None, None], targets[None, None]
        with torch.no_grad():
            state = learner.learn(copies, learner.start(copies), *lesson, **told.get("learn", {}))
            state = learner.end_task(copies, state, [(inputs, targets)])
            state = learner.before_scoring(copies, state)
            learner.predict(copies, state, inputs, **told.get("predict", {}))


def split(scenario: Scenario, run: RunConfig) -> None:
    """Let the scenario make a stream's tasks, and map one batch of each."""
    protocol, shape = run.evaluation, run.dataset.input_spec.shape
    classes = np.arange(protocol.classes_at(protocol.learned[-1]))
    counts = protocol.train_samples, protocol.test_samples
    train, test = (classes.repeat(_SAMPLES_PER_CLASS if n == "all" else n) for n in counts)
    data = StreamData(train, test, shape, protocol.classes_per_task)
    for task in scenario.tasks_of(data, ("trial",)):
        if task.map_inputs:
            task.map_inputs(torch.rand(2, *shape))


def measure(metric: Metric, run: RunConfig) -> None:
    """Let the metric measure outputs that are only sometimes right."""
    outputs, generator = run.stream_outputs, torch_generator("trial")
    labels = (
        torch.arange(max(_SAMPLES_PER_CLASS, min(2 * outputs, _MEASURED_VALUES // outputs)))
        % outputs
    )
    noise = torch.randn(len(labels), outputs, generator=generator)
    if run.dataset.has_classes:
        metric.measure(noise + 2 * F.one_hot(labels, outputs), labels)
    else:
        metric.measure(noise.squeeze(1), (noise + noise.flip(0) / 2).squeeze(1))
