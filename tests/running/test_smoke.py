"""A smoke test's work units share their workers."""

METHOD = """\
import os

from oml_runner import Oml


class Telling(Oml):
    name: str

    def loss(self, step):
        print("process", os.getpid(), "trains", self.name, flush=True)
        if self.name == "crashes":
            os._exit(3)
        return super().loss(step)
"""


def test_a_worker_goes_on_to_the_next_unit_and_a_crash_costs_only_its_own(project):
    (project.spec.parent / "mine.py").write_text(METHOD)
    names = "first", "second", "crashes", "last"
    arms = [f"pretrain.{n}={{ kind = 'mine.py:Telling', name = '{n}' }}" for n in names]
    flags = [part for arm in arms for part in ("--set", arm)]
    done = project.oml_run("--smoke", "--jobs", "1", *flags, expect=1)
    assert done.stderr.count("Failed: ") == 1
    assert "Failed: crashes seed=0: the worker exited with status 3" in done.stderr

    plan = project.plan(*arms, smoke=True)
    assert [unit.pretraining.label for unit in plan.missing()] == ["crashes seed=0"]
    processes = []
    for name, unit in zip(names, plan.units[1:], strict=True):
        lines = project.log(unit.pretraining.id).splitlines()
        ((_, process, _, trained),) = {tuple(s.split()) for s in lines if s.startswith("process")}
        assert trained == name
        processes.append(process)
    assert processes[0] == processes[1] == processes[2] != processes[3]
