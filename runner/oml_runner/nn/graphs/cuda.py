"""All that touches torch's CUDA graphs. Tests on a CPU put a recording of operations here."""

import gc
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache

import torch

_SYNCHRONISED = "called a synchronizing CUDA operation"


def has_graphs(device: torch.device) -> bool:
    return device.type == "cuda"


def _capture_stream() -> torch.cuda.Stream:
    return _side_stream(torch.cuda.current_device())


@cache
def _side_stream(gpu: int) -> torch.cuda.Stream:
    return torch.cuda.Stream(gpu)  # type: ignore[no-untyped-call]


@contextmanager
def on_capture_stream() -> Iterator[None]:
    """Run on the capture's stream, for which libraries can't set themselves up during a capture."""
    usual, side = torch.cuda.current_stream(), _capture_stream()
    side.wait_stream(usual)
    try:
        with torch.cuda.stream(side):
            yield
    finally:
        usual.wait_stream(side)


def waits_for_device(work: Callable[[], None]) -> bool:
    """Run `work`, and say whether any kernel's own code waited for the GPU."""
    mode = torch.cuda.get_sync_debug_mode()
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        torch.cuda.set_sync_debug_mode("warn")
        try:
            work()
        finally:
            torch.cuda.set_sync_debug_mode(mode)
    return any(_SYNCHRONISED in str(warning.message) for warning in caught)


@contextmanager
def _without_collection() -> Iterator[None]:
    """Pause the garbage collector, because freeing any graph spoils a capture."""
    collects = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if collects:
            gc.enable()


def capture(work: Callable[[], None], generators: Sequence[torch.Generator]) -> Callable[[], None]:
    """Return a function that launches `work`'s kernels again, under the generators' new seeds."""
    graph = torch.cuda.CUDAGraph()
    for generator in generators:
        graph.register_generator_state(generator)
    try:
        stream = _capture_stream()
        with _without_collection(), on_capture_stream(), torch.cuda.graph(graph, stream=stream):
            work()
    except Exception:
        # A capture that failed leaves its generators refusing to draw.
        for generator in (*generators, torch.cuda.default_generators[torch.cuda.current_device()]):
            generator.graphsafe_set_state(generator.clone_state())
        raise
    return graph.replay
