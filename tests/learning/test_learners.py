"""Each online update rule against a torch.optim loop on an ordinary module."""

import copy
from itertools import product

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.nn.utils import parameters_to_vector, vector_to_parameters
from torch.testing import assert_close

from oml_runner.nn.copies import Copies
from oml_runner.nn.criteria import CrossEntropy, SquaredError
from oml_runner.nn.online_layers import DenseLayers, ModuleLayers
from support.problems import make_config, seeded

pytestmark = pytest.mark.usefixtures("float64")

STREAMS, TASKS, STEPS, BATCH = 2, 3, 4, 2
OPTIMIZERS = {"sgd": torch.optim.SGD, "adam": torch.optim.Adam}
LEARNERS = {
    "sgd": {"kind": "sgd"},
    "adam": {"kind": "adam"},
    "replay with adam": {"kind": "replay", "optimizer": "adam"},
    "ewc": {"kind": "ewc", "strength_candidates": [0.5, 2.0]},
    "ewc with adam": {"kind": "ewc", "optimizer": "adam", "strength_candidates": [2.0]},
    "mer": {
        "kind": "mer",
        "batches": 2,
        "replayed": 2,
        "within_candidates": [0.3],
        "across_candidates": [0.6, 1.0],
    },
}


class Batched:
    """A learner's copies on one head, which start from `weights`."""

    def __init__(self, learner, head, weights, batch=1):
        candidates = learner.candidates()
        self._learner = learner
        self._copies = Copies(
            candidates=candidates,
            streams=[(stream,) for stream in range(len(weights[0]) // len(candidates))],
            features=weights[0].shape[2],
            outputs=weights[-1].shape[1],
            batch_size=batch,
            criterion=head.criterion,
            device=torch.device("cpu"),
            dtype=weights[0].dtype,
            layers=head,
            starting_weights=lambda: weights,
        )
        self._state = learner.start(self._copies)

    @property
    def state(self):
        return self._learner.save(self._state)

    def learn(self, inputs, targets):
        learner, copies = self._learner, self._copies
        if not learner.ends_tasks:
            self._state = learner.learn(copies, self._state, inputs, targets)
            return
        for task in zip(inputs.split(1, 1), targets.split(1, 1), strict=True):
            self._state = learner.learn(copies, self._state, *task)
            parts = zip(*(part.flatten(1, 3).split(2, 1) for part in task), strict=True)
            self._state = learner.end_task(copies, self._state, parts)

    def predict(self, inputs):
        return self._learner.predict(self._copies, self._state, inputs)


def plain_loss(module, inputs, targets):
    if targets.is_floating_point():
        return F.mse_loss(module(inputs)[:, 0], targets)
    return F.cross_entropy(module(inputs), targets)


def optimiser_loop(module, inputs, targets, spec, settings):
    """With one separate penalty for each finished task, if the learner is EWC."""
    rule = OPTIMIZERS[getattr(spec, "optimizer", spec.kind)]
    optimizer, penalties = rule(module.parameters(), settings["lr"]), []
    for task_inputs, task_targets in zip(inputs, targets, strict=True):
        for batch in zip(task_inputs, task_targets, strict=True):
            loss, weights = plain_loss(module, *batch), parameters_to_vector(module.parameters())
            for fisher, anchor in penalties:
                loss = loss + settings["strength"] / 2 * (fisher * (weights - anchor) ** 2).sum()
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
        if spec.kind == "ewc":
            samples = zip(task_inputs.flatten(0, 1), task_targets.flatten(), strict=True)
            losses = [plain_loss(module, x[None], y[None]) for x, y in samples]
            slopes = [torch.autograd.grad(loss, module.parameters()) for loss in losses]
            fisher = torch.stack([parameters_to_vector(s) ** 2 for s in slopes]).mean(0)
            penalties.append((fisher, parameters_to_vector(module.parameters()).detach()))


def mer_loop(module, inputs, targets, spec, settings):
    def now():
        return parameters_to_vector(module.parameters()).detach()

    optimizer = torch.optim.SGD(module.parameters(), settings["lr"])
    for step_inputs, step_targets in zip(inputs.flatten(0, 1), targets.flatten(0, 1), strict=True):
        before = now()
        for xs, ys in zip(step_inputs.chunk(2), step_targets.chunk(2), strict=True):
            start = now()
            for batch in zip(xs.split(BATCH), ys.split(BATCH), strict=True):
                optimizer.zero_grad()
                plain_loss(module, *batch).backward()
                optimizer.step()
            vector_to_parameters(start + settings["within"] * (now() - start), module.parameters())
        vector_to_parameters(before + settings["across"] * (now() - before), module.parameters())


@pytest.mark.parametrize("learner", LEARNERS)
@pytest.mark.parametrize("classes", [3, None])
@pytest.mark.parametrize("layers", ["linear", "mlp", "conv"])
def test_update_rules(learner, classes, layers):
    torch.manual_seed(0)
    spec = make_config("images", online=LEARNERS[learner] | {"lr_candidates": [0.03, 0.01]}).online
    loss, outputs = (CrossEntropy(), classes) if classes else (SquaredError(), 1)
    first = {
        "linear": [nn.Flatten()],
        "mlp": [nn.Flatten(), nn.Linear(16, 16), nn.ReLU()],
        "conv": [nn.Conv2d(1, 4, 3), nn.ReLU(), nn.Flatten()],
    }[layers]
    module = nn.Sequential(*first, nn.Linear(16, outputs))
    names = [name for name, _ in module.named_parameters()]
    copies = ModuleLayers(loss, module, names) if layers == "conv" else DenseLayers(loss)

    shape = (STREAMS, TASKS, STEPS, BATCH * (6 if spec.kind == "mer" else 1))
    inputs, queries = torch.randn(*shape, 1, 4, 4), torch.randn(5, 1, 4, 4)
    targets = torch.randint(classes, shape) if classes else torch.randn(shape)
    candidates = spec.candidates()
    count = len(candidates) * STREAMS
    weights = [torch.stack([weight.detach()] * count) for weight in module.parameters()]
    batched = Batched(spec, copies, weights, shape[-1])
    for piece in (slice(1), slice(1, None)):
        batched.learn(
            *(torch.cat([part[:, piece]] * len(candidates)) for part in (inputs, targets))
        )
    found = batched.predict(torch.stack([queries] * count)).view(-1, STREAMS, 5, outputs)

    for settings, of_candidate in zip(candidates, found, strict=True):
        for stream, predicted in enumerate(of_candidate):
            own = copy.deepcopy(module)
            loop = mer_loop if spec.kind == "mer" else optimiser_loop
            loop(own, inputs[stream], targets[stream], spec, settings)
            assert_close(predicted, own(queries), rtol=1e-7, atol=1e-9)


@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float64, 1e-10), (torch.float32, 1e-4)])
@pytest.mark.parametrize("kind", ["sgd", "adam"])
def test_the_compiled_loops_are_torch_optim(kind, dtype, tolerance):
    torch.manual_seed(0)
    spec = make_config("images", online={"kind": kind, "lr_candidates": [0.03, 0.001]}).online
    module = nn.Linear(37, 5, dtype=dtype)
    inputs = torch.randn(STREAMS, 10, 7, 1, 37, dtype=dtype).relu()
    targets = torch.randint(5, inputs.shape[:-1])
    weights = [torch.stack([weight.detach()] * 2 * STREAMS) for weight in module.parameters()]
    learner = Batched(spec, DenseLayers(CrossEntropy()), weights)
    for piece in (slice(3), slice(3, None)):
        learner.learn(*(torch.cat([part[:, piece]] * 2) for part in (inputs, targets)))
    for index, (settings, stream) in enumerate(product(spec.candidates(), range(STREAMS))):
        own = copy.deepcopy(module)
        optimiser_loop(own, inputs[stream], targets[stream], spec, settings)
        found = [weight[index] for weight in learner.state[:2]]
        assert_close(found, [own.weight, own.bias], rtol=0, atol=tolerance)


@pytest.mark.parametrize("scale", [1.0, 1e-7, 1e-10])
def test_compiled_adam_catches_up_after_long_rests(scale):
    """Also where the gradients are about as small as Adam's epsilon, or far smaller."""
    torch.manual_seed(0)
    spec = make_config("images", online={"kind": "adam", "lr_candidates": [0.01]}).online
    module = nn.Linear(37, 5)
    inputs = scale * (torch.randn(1, 20, 10, 1, 37) - 2).relu()
    targets = torch.randint(5, inputs.shape[:-1])
    weights = [weight.detach().clone()[None] for weight in module.parameters()]
    learner = Batched(spec, DenseLayers(CrossEntropy()), weights)
    for piece in (slice(13), slice(13, None)):
        learner.learn(inputs[:, piece], targets[:, piece])
    optimiser_loop(module, inputs[0], targets[0], spec, {"lr": 0.01})
    assert_close(learner.state[0][0], module.weight, rtol=0, atol=1e-12)


@pytest.mark.parametrize("scale", [1.0, 1e-8, 1e-10])
def test_compiled_adam_in_single_precision_catches_up_to_rounding_error(scale):
    """Single precision takes far longer rests in one go than double does."""
    torch.manual_seed(0)
    spec = make_config("images", online={"kind": "adam", "lr_candidates": [0.01]}).online
    module = nn.Linear(37, 5)
    nn.init.zeros_(module.weight)
    inputs = scale * (torch.randn(1, 60, 10, 1, 37) - 2.2).relu()
    targets = torch.randint(5, inputs.shape[:-1])
    weights = [weight.detach().float()[None] for weight in module.parameters()]
    learner = Batched(spec, DenseLayers(CrossEntropy()), weights)
    learner.learn(inputs.float(), targets)
    optimiser_loop(module, inputs[0], targets[0], spec, {"lr": 0.01})
    tolerance = 3e-6 * module.weight.abs().max().item()
    assert_close(learner.state[0][0].double(), module.weight, rtol=0, atol=tolerance)


@pytest.mark.parametrize("odd_one_out", [None, "weight", "bias"])
@pytest.mark.parametrize("classes", [[0, 1, 6, 7, 8, 15], [4, 0, 1, 2, 28, 3]])
def test_compiled_adam_from_a_head_of_zeros(classes, odd_one_out):
    """Outputs that are alike share one column of work, which must not show in the result."""
    torch.manual_seed(0)
    spec = make_config("images", online={"kind": "adam", "lr_candidates": [0.01]}).online
    module = nn.Linear(37, 29)
    with torch.no_grad():
        for name, weight in module.named_parameters():
            weight.zero_()[18] = 0.5 if name == odd_one_out else 0
    inputs = torch.randn(1, 6, 5, 1, 37).relu()
    targets = torch.tensor(classes).view(1, 6, 1, 1).expand(1, 6, 5, 1)
    weights = [weight.detach().clone()[None] for weight in module.parameters()]
    learner = Batched(spec, DenseLayers(CrossEntropy()), weights)
    for piece in (slice(2), slice(2, 3), slice(3, None)):
        learner.learn(inputs[:, piece], targets[:, piece])
    optimiser_loop(module, inputs[0], targets[0], spec, {"lr": 0.01})
    found = [weight[0] for weight in learner.state[:2]]
    assert_close(found, [module.weight, module.bias], rtol=0, atol=1e-10)


@pytest.mark.parametrize("distance", ["euclidean", "cosine"])
def test_prototypes_pick_the_nearest_mean_of_the_classes_seen(distance):
    spec = make_config("images", online={"kind": "prototypes", "distance": distance}).online
    inputs = torch.randn(1, 4, 5, 1, 6, generator=seeded())
    queries = torch.randn(1, 200, 6, generator=seeded(1))
    head = [torch.zeros(1, 9, 6), torch.zeros(1, 9)]
    learner = Batched(spec, DenseLayers(CrossEntropy()), head)
    learner.learn(inputs, torch.arange(4).view(1, 4, 1, 1).expand(1, 4, 5, 1))
    means = inputs[0].mean((1, 2))
    if distance == "cosine":
        nearest = F.cosine_similarity(queries[0, :, None], means, dim=2).argmax(1)
    else:
        nearest = torch.cdist(queries[0], means).argmin(1)
    assert torch.equal(learner.predict(queries)[0].argmax(1), nearest)
