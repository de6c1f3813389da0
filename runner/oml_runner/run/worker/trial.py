"""Time a few steps of a work unit's runs on an untrained network. Nothing goes into the results.

As a program it reads an `Assignment` from standard input, and writes `Timings` to the named file.
"""

import resource
import sys
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import torch

from oml_runner.core.own.debugger import refusing_breakpoints
from oml_runner.engine import forecast
from oml_runner.engine.evaluation import OnlineEvaluation
from oml_runner.engine.representation import Representation
from oml_runner.engine.starting_network import starting_network
from oml_runner.engine.training import Training
from oml_runner.methods.trained import TrainedMethod
from oml_runner.nn import devices
from oml_runner.run.worker.problems import build_problem
from oml_runner.run.worker.run_scope import stored_table
from oml_runner.run.worker.worker import cause
from oml_runner.study.configs import PretrainingConfig, RunConfig
from oml_runner.study.planning.timings import EvaluationTiming, Timings
from oml_runner.study.planning.work import Assignment, WorkerOptions, WorkUnit
from oml_runner.study.storage.sources import Sources
from oml_runner.study.storage.store import Store

_STEPS, _MOST_SECONDS = 3, 2.0
_PIECES = 3


def seconds(work: Callable[[], object]) -> float:
    began = time.perf_counter()
    work()
    if torch.cuda.is_initialized():  # type: ignore[no-untyped-call]
        torch.cuda.synchronize()
    return time.perf_counter() - began


def time_unit(unit: WorkUnit, options: WorkerOptions) -> Timings:
    torch.set_num_threads(options.threads)
    share, graphs = options.memory_share, options.graphs
    device = devices.prepare(options.device, memory_share=share, graphs=graphs)
    sources = Sources(Store(options.results))
    config = sources.parse(PretrainingConfig, stored_table(unit.pretraining, unit.pretraining))
    # A backbone is timed at work, whatever the cache holds.
    build = partial(build_problem, config, device=device, cache=lambda _, make: make())
    problem = build(config.dataset, unit.pretraining.decoded)
    redraw = partial(starting_network, config.model, config.pretrain, problem)
    network = redraw(config.seed)
    timings = Timings(device=devices.name(device), start=time.process_time())
    if isinstance(config.pretrain, TrainedMethod):
        training = Training(network, problem, config.pretrain, config.seed)
        timings.pretraining = forecast.training_cost(training, seconds, _STEPS, _MOST_SECONDS)
        del training
    representations: dict[str, Representation] = {}
    unfilled = 0
    for run in unit.evaluations:
        whole = sources.parse(RunConfig, stored_table(run, unit.pretraining))
        protocol, other = whole.evaluation, whole.evaluation.dataset
        if repr(other) not in representations:
            streamed = build(other, run.decoded) if other else problem
            representations[repr(other)] = Representation(redraw(config.seed), streamed, redraw)
        representation = representations[repr(other)]
        evaluation = OnlineEvaluation(representation, whole.online, protocol, config.seed)
        timings.evaluations[run.id] = EvaluationTiming(
            features=repr((other, representation.features_key(protocol))),
            encoding=forecast.encoding_cost(representation, protocol, seconds),
            encoded_once=config.model.encoder[0].is_fixed,
            streams=forecast.evaluation_cost(evaluation, seconds, _PIECES, warm_up=True),
        )
        unfilled = max(unfilled, representation.features(protocol).table_bytes)
    timings.peak_bytes = _peak_bytes(device, unfilled)
    return timings


def _peak_bytes(device: torch.device, table_bytes: int) -> int:
    """Return the peak memory. On the host, add the feature table, which a trial hardly fills."""
    if device.type == "cuda":
        return torch.cuda.max_memory_reserved(device)
    scale = 1 if sys.platform == "darwin" else 1024
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * scale + table_bytes


if __name__ == "__main__":
    assignment = next(Assignment.received())
    try:
        with refusing_breakpoints():
            found = time_unit(assignment.unit, assignment.settings)
    except (Exception, SystemExit) as error:
        found = Timings(failure=cause(error))
    Path(sys.argv[1]).write_text(found.model_dump_json(), encoding="utf-8")
