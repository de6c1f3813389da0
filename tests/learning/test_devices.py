"""Work on an accelerator. Meta tensors stand in for one: they have no values to read back."""

import pytest
import torch
from numpy.testing import assert_allclose
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from oml_runner.learning import devices
from oml_runner.learning.evaluation.protocol import OnlineEvaluation
from oml_runner.learning.evaluation.representation import Representation
from oml_runner.learning.evaluation.rollout import Rollout, StreamBatch
from support.problems import GATE, finish, make_config, make_training, through_a_file

cuda = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA GPU")


class StaysOnDevice(TorchDispatchMode):
    """Fails on any operation that touches a tensor on the host."""

    operations = 0

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        result = function(*args, **(kwargs or {}))
        self.operations += 1
        for value in tree_leaves((args, kwargs, result)):
            assert not isinstance(value, torch.Tensor) or value.is_meta, f"{function} on the host"
        return result


def test_the_watch_notices_host_tensors_and_read_backs():
    on_device = torch.ones(2, device="meta")
    with StaysOnDevice(), pytest.raises(AssertionError, match="on the host"):
        on_device[torch.arange(1)]
    with StaysOnDevice(), pytest.raises(RuntimeError, match="meta"):
        on_device.sum().item()


EPISODE = {"shots": 3, "queries": 2}
METHODS = {
    "oml": EPISODE | {"clip_norm": 1.0, "clip_value": 1.0, "reset": "output_layer"},
    "first order": EPISODE | {"first_order": True, "query_from": "trajectory"},
    "truncated": EPISODE | {"truncate": 4, "order": "shuffled", "rebuild_optimizer": True},
    "maml_rep": EPISODE | {"kind": "maml_rep"},
    "anml": EPISODE | {"kind": "anml"},
    "pretraining": {"kind": "pretraining"},
    "srnn": {"kind": "srnn"},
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


def training_config(base, name, hidden=()):
    dataset = (
        {"symmetries": 8, "jitter": {"shift": 0.1}, "flip": True, "crop_padding": 1, "std": [0.5]}
        if base == "images"
        else {}
    )
    model = {"head_widths": list(hidden), "gate": GATE[base] if name == "anml" else []}
    method = (METHODS | IMAGE_METHODS)[name]
    return make_config(base, pretrain=method, dataset=dataset, model=model)


@pytest.mark.parametrize(("base", "name"), TRAININGS)
@pytest.mark.parametrize("hidden", [[], [4]], ids=str)
def test_a_training_step_stays_on_the_device(base, name, hidden):
    training = make_training(training_config(base, name, hidden), "meta")
    with StaysOnDevice() as watch:
        training.step()
    assert watch.operations > 20


WITHOUT_A_RATE = ("prototypes", "lda", "ridge", "gemcl")
LEARNERS = [
    *((base, kind) for base in ("sine", "images") for kind in ("sgd", "adam", "mer", "ewc")),
    *(("images", kind) for kind in ("oracle", "replay", *WITHOUT_A_RATE, "pglr")),
]


def online_config(base, kind, frozen):
    online = {"kind": kind} | ({} if kind in WITHOUT_A_RATE else {"lr_candidates": [0.01, 0.001]})
    online |= {"replayed": 1} if kind == "mer" else {}
    return make_config(base, online=online, evaluation={"learned": [2], "frozen_layers": frozen})


@pytest.mark.parametrize(("base", "kind"), LEARNERS)
@pytest.mark.parametrize("frozen", [0, 2])
def test_learning_and_scoring_a_stream_stay_on_the_device(base, kind, frozen):
    config = online_config(base, kind, frozen)
    training = make_training(config, "meta")
    representation = Representation(training.network, training.problem)
    batch = StreamBatch(tuning=False, length=2, counts=[2], streams=[0, 1], candidates=[0])
    rollout = Rollout(representation, config.online, config.evaluation, 0, batch)
    with StaysOnDevice():
        finish(rollout)
    assert rollout.scores["test"][2].shape == (1, 2, 2)


@cuda
@pytest.mark.parametrize(("base", "name"), TRAININGS)
def test_training_on_cuda_never_synchronises_and_resumes_on_a_cpu(base, name):
    config = training_config(base, name)
    training = make_training(config, devices.prepare("cuda"))
    training.step()
    torch.cuda.set_sync_debug_mode("error")
    try:
        training.step()
    finally:
        torch.cuda.set_sync_debug_mode("default")
    on_cpu = make_training(config)
    on_cpu.load_state_dict(through_a_file(training.state_dict()))
    on_cpu.step()
    assert on_cpu.completed == 3
    assert 0 < on_cpu.progress()[2] < float("inf")


@cuda
@pytest.mark.usefixtures("float64")
@pytest.mark.parametrize(("base", "kind"), LEARNERS)
@pytest.mark.parametrize("frozen", [0, 2])
def test_an_evaluation_on_cuda_gives_the_scores_of_the_cpu(base, kind, frozen):
    config = online_config(base, kind, frozen)

    def arrays(device):
        training = make_training(config, devices.prepare(device))
        representation = Representation(training.network, training.problem)
        return finish(
            OnlineEvaluation(representation, config.online, config.evaluation, 0)
        ).arrays()

    on_cuda, on_cpu = arrays("cuda"), arrays("cpu")
    for name in on_cpu:
        assert_allclose(on_cuda[name], on_cpu[name], rtol=1e-6, err_msg=name)
