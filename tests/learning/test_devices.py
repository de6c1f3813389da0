"""Work on an accelerator. Meta tensors stand in for one: they have no values to read back."""

import logging
import os
from contextlib import contextmanager

import pytest
import torch
from numpy.testing import assert_allclose, assert_equal
from torch import nn
from torch.testing import assert_close
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from oml_runner import evaluate_online
from oml_runner.core import torch_settings
from oml_runner.engine import rollout
from oml_runner.engine.batching import StreamBatch
from oml_runner.engine.evaluation import OnlineEvaluation
from oml_runner.engine.representation import Representation
from oml_runner.engine.rollout import Rollout
from oml_runner.nn import devices
from support.graphs import use_recordings
from support.kinds import LEARNERS, TRAININGS, online_config, training_config
from support.problems import finish, make_training, through_a_file


@pytest.fixture(autouse=True)
def _settings_restored(monkeypatch):
    monkeypatch.setattr(devices, "_process", devices._Process())
    with torch_settings.restored():
        yield


class StaysOnDevice(TorchDispatchMode):
    """Fails on any operation that touches a host tensor, but to upload it without waiting."""

    operations = 0

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        result = function(*args, **(kwargs or {}))
        self.operations += 1
        if function is torch.ops.aten.lift_fresh.default or (kwargs or {}).get("non_blocking"):
            return result
        for value in tree_leaves((args, kwargs, result)):
            assert not isinstance(value, torch.Tensor) or value.is_meta, f"{function} on the host"
        return result


def test_the_watch_notices_host_tensors_and_read_backs():
    on_device = torch.ones(2, device="meta")
    with StaysOnDevice(), pytest.raises(AssertionError, match="on the host"):
        on_device[torch.arange(1)]
    with StaysOnDevice(), pytest.raises(RuntimeError, match="meta"):
        on_device.sum().item()


@pytest.mark.parametrize(("base", "name"), TRAININGS)
@pytest.mark.parametrize("hidden", [[], [4]], ids=str)
def test_a_training_step_stays_on_the_device(base, name, hidden):
    training = make_training(training_config(base, name, hidden), "meta")
    with StaysOnDevice() as watch:
        training.step()
    assert watch.operations > 20


@pytest.mark.parametrize(("base", "kind"), LEARNERS)
@pytest.mark.parametrize("frozen", [0, 2])
def test_learning_and_scoring_a_stream_stay_on_the_device(base, kind, frozen):
    config = online_config(base, kind, frozen)
    training = make_training(config, "meta")
    representation = Representation(training.network, training.problem)
    batch = StreamBatch(tuning=False, length=2, counts=[2], streams=[0, 1], candidates=[0])
    candidates = [config.online.candidates()[index] for index in batch.candidates]
    work = Rollout(representation, config.online, config.evaluation, 0, batch, candidates)
    with StaysOnDevice():
        finish(work)
    assert work.scores["test"][2].shape == (1, 2, 2)


def assert_repeatable_in_full_precision():
    cuda, cudnn = torch.backends.cuda, torch.backends.cudnn
    assert torch.are_deterministic_algorithms_enabled()
    assert torch.is_deterministic_algorithms_warn_only_enabled()
    assert os.environ["CUBLAS_WORKSPACE_CONFIG"] == ":4096:8"
    assert not any([cudnn.benchmark, cudnn.allow_tf32, cuda.matmul.allow_tf32])
    assert not any([cuda.flash_sdp_enabled(), cuda.mem_efficient_sdp_enabled()])
    assert "tf32" not in torch_settings.current().values()


def test_a_gpu_is_set_up_to_repeat_its_numbers_and_a_cpu_as_it_was(monkeypatch):
    monkeypatch.setattr(torch.cuda, "set_device", lambda index: None)
    before = torch_settings.current()
    devices.prepare("cpu")
    assert torch_settings.changed_since(before).keys() <= {"flush denormals"}
    devices.prepare("cuda")
    assert_repeatable_in_full_precision()


@pytest.mark.parametrize(
    "chosen",
    [
        {},
        {"matmul": "high", "cudnn benchmark": True, "cublas workspace": ":16:8"},
        {"backends precision": "tf32"},
        {"backends.cuda.matmul precision": "tf32", "deterministic": 2},
    ],
    ids=str,
)
def test_a_borrowed_gpu_is_set_up_and_then_left_as_it_was(chosen, monkeypatch):
    if not chosen.keys() <= torch_settings.current().keys():
        chosen = {}  # An older torch has only one precision.
    current = [torch.device("cuda:0")]

    @contextmanager
    def using(device):
        current.append(device)
        try:
            yield
        finally:
            current.pop()

    def fail_inside():
        with devices.borrowed(torch.device("cuda:1"), graphs=False):
            assert_repeatable_in_full_precision()
            assert current[-1].index == 1
            assert not devices.uses_graphs(current[-1])
            raise KeyboardInterrupt

    monkeypatch.setattr(torch.cuda, "device", using)
    torch_settings.apply(chosen)
    before = torch_settings.current(), dict(os.environ)
    with pytest.raises(KeyboardInterrupt):
        fail_inside()
    assert (torch_settings.current(), os.environ) == before
    assert current[-1].index == 0
    assert devices.uses_graphs(current[-1])


@pytest.mark.parametrize("graphs", [True, False])
@pytest.mark.parametrize("kind", ["cpu", pytest.param("cuda", marks=pytest.mark.cuda)])
def test_the_api_sets_the_encoders_device_up_for_the_call(kind, graphs, monkeypatch, caplog):
    caplog.set_level(logging.INFO, "oml_runner")
    monkeypatch.setattr("oml_runner.engine.schedule.CHUNK_ROWS", 1)
    monkeypatch.setattr(rollout, "_LESSONS_FOR_A_GRAPH", 1)
    encoder = nn.Linear(4, 4)
    if kind == "cpu":
        use_recordings(monkeypatch)
    else:
        encoder.to(f"cuda:{torch.cuda.device_count() - 1}")
        encoder.register_forward_pre_hook(lambda *_: assert_repeatable_in_full_precision())
    before = torch_settings.current()
    test, validation = torch.randn(2, 6, 2, 4, generator=torch.Generator().manual_seed(0))
    sizes = {"streams": 1, "tuning_streams": 1, "train_samples": 1, "test_samples": 1}
    evaluate_online(
        encoder,
        test=test,
        validation=validation,
        online={"kind": "adam", "lr_candidates": [0.01]},
        evaluation={"learned": [6], **sizes},
        graphs=graphs,
    )
    assert ("runs as a CUDA graph" in caplog.text) == graphs
    assert torch_settings.current() == before


UNREPEATABLE = pytest.mark.filterwarnings("error:.*deterministic")


@pytest.mark.cuda
@UNREPEATABLE
@pytest.mark.parametrize(("base", "name"), TRAININGS)
def test_training_on_cuda_repeats_exactly(base, name):
    config = training_config(base, name, steps=7)
    first, second = (finish(make_training(config, devices.prepare("cuda"))) for _ in range(2))
    assert_close(first.network.state_dict(), second.network.state_dict(), rtol=0, atol=0)


@pytest.mark.cuda
@UNREPEATABLE
@pytest.mark.parametrize(("base", "kind"), LEARNERS)
def test_a_learner_on_cuda_repeats_exactly(base, kind):
    config = online_config(base, kind, 0)

    def learned():
        start = make_training(config, devices.prepare("cuda"))
        batch = StreamBatch(tuning=False, length=2, counts=[2], streams=[0, 1], candidates=[0])
        network, candidates = (
            Representation(start.network, start.problem),
            config.online.candidates(),
        )
        work = Rollout(network, config.online, config.evaluation, 0, batch, candidates[:1])
        leaves = tree_leaves(finish(work).state_dict())
        return [leaf.cpu().numpy() for leaf in leaves if isinstance(leaf, torch.Tensor)]

    assert_equal(learned(), learned())


@pytest.mark.cuda
@pytest.mark.parametrize(("base", "name"), TRAININGS)
def test_training_on_cuda_never_synchronises_and_resumes_on_a_cpu(base, name):
    config = training_config(base, name)
    training = make_training(config, devices.prepare("cuda", graphs=False))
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


@pytest.mark.cuda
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
