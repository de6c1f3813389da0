"""Count what whole studies would launch on a GPU without graphs. Meta tensors stand in for it."""

from typing import ClassVar
from unittest import mock

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from oml_runner.engine import forecast, representation
from oml_runner.engine.evaluation import OnlineEvaluation
from oml_runner.engine.training import Training
from oml_runner.methods import inner_rate
from oml_runner.nn import devices
from oml_runner.run.trials import workload
from oml_runner.study.spec.study import expand
from speed import workloads
from speed.meta_steps import Contest, operations_per_inner_step

META = torch.device("meta")
GPU_BYTES = 80e9


class MetaLaunches(TorchDispatchMode):
    """Counts the operations on meta tensors. Many of those are slow Python, so each one's output
    shapes are worked out only once."""

    known_outputs: ClassVar = {}
    count = 0

    @classmethod
    def of(cls, function):
        with cls() as counter:
            function()
        return counter.count

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        if function.is_view or torch.Tag.inplace_view in function.tags:
            return function(*args, **kwargs)
        key = (function, _shapes(args), _shapes(kwargs.values()))
        if key in self.known_outputs:
            self.count += 1
            return self.known_outputs[key](args, kwargs)
        result = function(*args, **kwargs)
        if any(getattr(leaf, "is_meta", False) for leaf in tree_leaves((args, result))):
            self.count += 1
            self.known_outputs[key] = _imitation(result, args, kwargs)
        return result


def _shapes(values):
    return tuple(
        (v.shape, v.stride(), v.dtype, v.is_meta)
        if isinstance(v, torch.Tensor)
        else _shapes(v)
        if isinstance(v, list | tuple)
        else repr(v)
        for v in values
    )


def _imitation(result, args, kwargs):
    """A function of an operation's arguments that gives a result like this one."""
    if isinstance(result, list | tuple):
        parts = [_imitation(part, args, kwargs) for part in result]
        return lambda *given: type(result)(part(*given) for part in parts)
    if result is None:
        return lambda args, kwargs: None
    if args and result is args[0]:
        return lambda args, kwargs: args[0]
    if name := next((name for name, value in kwargs.items() if value is result), None):
        return lambda args, kwargs: kwargs[name]
    layout, dtype = (result.shape, result.stride()), result.dtype
    return lambda args, kwargs: torch.empty_strided(*layout, dtype=dtype, device=META)


def launches(device):
    for name in ("omniglot_grid", "sine_grid"):
        pretraining, evaluation = (sum(part.values()) for part in count_study(name))
        yield f"{name}_million_operations", (pretraining + evaluation) / 1e6
        yield f"{name}_evaluation_million_operations", evaluation / 1e6
    contest = Contest(workloads.SINE_MLP, torch.device("cpu"))
    yield "sine_mlp_operations_per_inner_step", operations_per_inner_step(contest)


def _skip(*arguments):
    pass


@mock.patch.object(inner_rate, "limited_rate", lambda rate, *_: rate)  # It reads values back.
@mock.patch.object(devices, "capacity", mock.Mock(return_value=int(GPU_BYTES)))
@mock.patch.object(devices, "free_memory", mock.Mock(return_value=int(GPU_BYTES)))
@mock.patch.object(representation, "draw", _skip)  # On the host, and slow.
def count_study(name):
    """The operations of each pretraining arm, and of each pair of arms."""
    study = expand(name)
    pretrainings, evaluations, known, seen = {}, {}, {}, set()

    def add(totals, label, count, config, *tables):
        """Runs that differ only in their rates are counted once."""
        if (key := workload(config.model_dump(include=set(tables)))) not in known:
            known[key] = count(config)
        totals[label] = totals.get(label, 0) + len(study.seeds) * known[key]

    for point in study.points:
        config, network = point.config, ("dataset", "model")
        if (run := repr((config.dataset, config.model, config.pretrain))) not in seen:
            seen.add(run)
            add(pretrainings, point.pretrain, _pretraining, config, *network, "pretrain")
        pair = f"{point.pretrain}/{point.online}"
        add(evaluations, pair, _evaluation, config, *network, "online", "evaluation")
    return pretrainings, evaluations


def _pretraining(config):
    if not config.pretrain.needs_data:
        return 0
    # A meta tensor has no value to read back for a validation or for the history.
    method = config.pretrain.without_validation()
    training = Training(*workloads.start(config, META), method, config.seed)
    with mock.patch.object(training, "_record_loss"):
        return forecast.training_cost(training, MetaLaunches.of)


def _evaluation(config):
    network = representation.Representation(*workloads.start(config, META))
    encoding = forecast.encoding_cost(network, config.evaluation, MetaLaunches.of)
    evaluation = OnlineEvaluation(network, config.online, config.evaluation, config.seed)
    return encoding + forecast.evaluation_cost(evaluation, MetaLaunches.of)
