"""Run a study, and load what it trained."""

from __future__ import annotations

import os
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from oml_runner.core.console.commands import INTERRUPTED_STATUS
from oml_runner.core.errors import InputError, OmlError
from oml_runner.run.jobs.one_run import find_run
from oml_runner.run.jobs.states import runs_of, study_names
from oml_runner.run.launch import Request, run_here
from oml_runner.study.storage.store import Store

if TYPE_CHECKING:
    from oml_runner.nn.network import Encoder


def run_spec(
    spec: str | Path,
    results: str | Path = "results",
    *,
    data: str | Path | None = None,
    overrides: Sequence[str] = (),
    only: Sequence[str] = (),
    smoke: bool = False,
    jobs: int | None = None,
    device: str = "auto",
    tensorboard: bool = False,
    with_weights: bool = False,
) -> None:
    """Run whatever is missing of a study on this machine, as `oml-run` does.

    Raises `InputError` before any work starts, and `OmlError` at the end if a run failed.
    """
    folder = data or os.environ.get("OML_DATA")
    request = Request(
        spec=str(spec),
        results=Path(results),
        data=Path(folder) if folder else None,
        overrides=[overrides] if isinstance(overrides, str) else list(overrides),
        only=[only] if isinstance(only, str) else list(only),
        smoke=smoke,
        jobs=jobs,
        device=device,
        tensorboard=tensorboard,
        with_weights=with_weights,
    )
    status = run_here(request)
    if status == INTERRUPTED_STATUS:
        raise KeyboardInterrupt
    if status:
        raise OmlError(f"Some runs failed. For the causes: {request.jobs_command('status')}")


def load_encoder(
    results: str | Path,
    pretraining: str | None = None,
    *,
    study: str | None = None,
    trust_code: bool = False,
) -> Encoder:
    """Return a trained encoder, on the CPU and in evaluation mode. Its `inputs` say what it takes.

    `results` is a results folder, or a lone `weights.pt`. In a folder, `pretraining` is the start
    of an id, or enough words of a label such as `"oml seed=0"`.

    An encoder with own layers runs their stored code, and so loads only with `trust_code`.
    """
    from oml_runner.run.worker.encoders import read_encoder

    path = Path(results).expanduser()
    if path.is_file():
        return read_encoder(path, trust_code=trust_code)
    if not path.exists() and pretraining is None:
        raise InputError(f"{path} doesn't exist.")
    store = Store(path)
    runs = [run for name in study_names(store, study) for run in runs_of(store.read_manifest(name))]
    if pretraining is None:
        raise InputError(f"Name one of the pretrainings in {path}, such as {runs[0].label!r}.")
    run = find_run([run for run in runs if run.online is None], pretraining)
    if not store.weights(run.id).exists():
        raise InputError(
            f"{run.label} isn't trained yet, or its weights were deleted. "
            "Run its study with --with-weights."
        )
    return read_encoder(store.weights(run.id), trust_code=trust_code)
