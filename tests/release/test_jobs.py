"""Jobs that were submitted in format 1 are still followed, adopted and cancelled."""

import json

import pytest

from jobs.site import Site
from oml_runner.run.jobs import slurm_commands

ENTRY_POINT = "oml_runner.execution.slurm.job:run_job"


@pytest.fixture
def site(tmp_path, monkeypatch):
    yield Site(tmp_path, monkeypatch)
    slurm_commands._config.cache_clear()


@pytest.mark.parametrize("absent", [(), ("results", "user", "cluster", "home")])
def test_a_job_whose_id_was_never_recorded_is_adopted_and_can_be_cancelled(site, absent):
    site.submit()
    (path,) = site.store.jobs().glob("*/submission.json")
    record = json.loads(path.read_text()) | {"entry_point": ENTRY_POINT, "slurm_id": None}
    for key in ("format_version", "checksum", *absent):
        del record[key]
    path.write_text(json.dumps(record))
    (call,) = path.parent.glob("*_submitted.pkl")
    call.unlink()
    assert (site.submitted(), site.states(), site.live()) == ([], {"queued"}, [("a", "100")])
    assert b"oml_runner.execution.slurm.job" in call.read_bytes()
    site.run("oml-jobs", "cancel", "tiny")
    assert site.live() == []
