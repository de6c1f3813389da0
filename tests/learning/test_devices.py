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
from support.kinds import LEARNERS, TRAININGS, online_config, training_config
from support.problems import finish, make_training, through_a_file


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
    rollout = Rollout(representation, config.online, config.evaluation, 0, batch, candidates)
    with StaysOnDevice():
        finish(rollout)
    assert rollout.scores["test"][2].shape == (1, 2, 2)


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
