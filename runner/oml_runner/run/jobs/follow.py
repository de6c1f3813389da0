"""Follow runs until none is queued or running."""

import time
from collections.abc import Callable, Iterator, Sequence

from oml_runner.run.jobs.states import ListedRun, Observer, RunState

_SHORTEST_PAUSE, _LONGEST_PAUSE = 1.0, 30.0


def follow(observer: Observer, runs: Callable[[], Sequence[ListedRun]]) -> Iterator[list[RunState]]:
    began = time.monotonic()
    while True:
        states = observer.look(runs())
        yield states
        if not any(state.active for state in states):
            return
        # Ever more rarely, because each look is a request to a controller that many people share.
        time.sleep(min(_SHORTEST_PAUSE + (time.monotonic() - began) / 20, _LONGEST_PAUSE))
