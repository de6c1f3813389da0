"""Files and loose modules that own code depends on are part of the ids, or the run fails."""

import shutil
import sys

import pytest

from oml_runner import load_encoder
from oml_runner.core.errors import InputError
from oml_runner.core.own.inputs import forget_loose_modules
from oml_runner.study.planning import identity
from oml_runner.study.storage.status import is_done
from own_code.study import FILES, SPEC, OwnStudy
from own_code.test_commands import work_as_planned
from own_code.test_ids import kept

READ = "float(__import__('pathlib').Path('gain.txt').read_text())"
BUILT = "super().__init__()"
BATCHED = f"""
from oml_runner import Learner
class Perceptron(Learner):
    margin_candidates: list[float]
    def start(self, copies):
        return copies.zeros(copies.features, copies.outputs) + {READ}
    def learn(self, copies, state, inputs, targets):
        return state
    def predict(self, copies, state, inputs):
        return inputs @ state
"""


@pytest.fixture
def lab(study, monkeypatch):
    study.write("gain.txt", "1.0")
    study.write("lib/lab/__init__.py", "")
    study.write("lib/lab/gains.py", "from .deep import GAIN")
    study.write("lib/lab/deep.py", "GAIN = 1.0")
    study.write("lib/lab/reader.py", f"GAIN = {READ}")
    monkeypatch.syspath_prepend(study.folder / "lib")
    yield study
    forget_loose_modules()
    for name in [name for name in sys.modules if name.partition(".")[0] == "lab"]:
        del sys.modules[name]


@pytest.mark.parametrize(
    ("name", "old", "new", "expected"),
    [
        ("layers.py", "class Tiny", f"GAIN = {READ}\nclass Tiny", [False, False]),
        ("layers.py", "self.body(inputs)", f"{READ} * self.body(inputs)", [False, False]),
        ("learner.py", BUILT, f"{BUILT}; {READ}", [True, False]),
        ("learner.py", BUILT, f"{BUILT}; import lab.reader", [True, False]),
        ("learner.py", "class Perceptron(nn.Module):", f"{BATCHED}class Unused:", [True, False]),
        ("method.py", "def loss", f"def prepare(self, _): {READ}\n    def loss", [False, False]),
    ],
    ids=["import", "forward", "init", "loose module", "start", "prepare"],
)
def test_a_file_that_is_read_counts_by_its_content(lab, name, old, new, expected):
    lab.edit(name, old, new)
    before = lab.ids()
    assert lab.work() == [0], [lab.log(run_id) for run_id in before]
    lab.write("gain.txt", "2.0")
    assert kept(lab, before) == expected
    lab.write("gain.txt", "1.0")
    assert lab.ids() == before


@pytest.mark.parametrize(
    "line",
    [
        "import lab.gains",
        "def never_called():\n    from lab import gains",
        "import importlib\nimportlib.import_module('lab.' + 'gains')",
    ],
)
def test_a_loose_module_counts_with_what_it_imports(lab, line):
    lab.write("learner.py", f"{line}\n{(lab.folder / 'learner.py').read_text()}")
    before = lab.ids()
    assert lab.work() == [0], lab.log(before[1])
    lab.edit("lib/lab/deep.py", "1.0", "1.0  # A comment.")
    lab.write("lib/lab/reader.py", "unused = True")
    assert lab.ids() == before
    lab.edit("lib/lab/deep.py", "1.0", "2.25")
    assert kept(lab, before) == [True, False]


def test_an_id_does_not_depend_on_which_arm_read_a_cached_file_first(lab):
    lab.edit("learner.py", BUILT, f"{BUILT}; gain()")
    cached = f"import functools\ngain = functools.cache(lambda: {READ})\nclass"
    lab.edit("learner.py", "class", cached)
    second = "online.second={kind='learner.py:Perceptron', margin=3.0}"
    before = lab.ids(second)
    lab.write("gain.txt", "2.0")
    assert kept(lab, before, second) == [True, False, False]


def test_a_file_that_compiled_code_would_read_counts_once_it_is_named(lab):
    lab.write("teacher.safetensors", "one")
    lab.edit("layers.py", "class Tiny", "TEACHER = 'teacher.safetensors'\nclass Tiny")
    before = lab.ids()
    lab.write("teacher.safetensors", "other")
    assert kept(lab, before) == [False, False]


def test_what_own_code_writes_is_no_input(lab):
    scratch = "open('log.txt', 'a').close(); open('log.txt').close()"
    lab.edit("learner.py", BUILT, f"{BUILT}; {scratch}")
    assert lab.work() == [0]
    lab.write("log.txt", "more")
    assert not lab.plan().unfinished()
    assert lab.plan().units[0].evaluations[0].inputs == {}


def test_an_encoder_does_not_load_with_a_file_that_has_changed(lab):
    lab.edit("layers.py", BUILT, f"{BUILT}; {READ}")
    assert lab.work() == [0]
    load_encoder(lab.store.root, "mine", trust_code=True)
    lab.write("gain.txt", "2.0")
    with pytest.raises(InputError, match="which its layers read, changed"):
        load_encoder(lab.store.root, "mine", trust_code=True)


def test_a_job_fails_on_a_file_that_has_changed_since_planning(lab):
    lab.edit("learner.py", BUILT, f"{BUILT}; {READ}")
    plan = lab.plan(prepare=True)
    lab.write("gain.txt", "2.0")
    assert work_as_planned(lab, plan) == 1
    assert "gain.txt, which your code reads, has changed" in lab.cause(plan.units[0].runs[1].id)


def test_a_job_fails_on_a_file_that_planning_never_saw_read(lab):
    lab.edit("method.py", "random.random()", READ)
    assert lab.work() == [1]
    assert "gain.txt, which planning didn't see it read" in lab.cause(lab.ids()[0])
    assert not is_done(lab.store, lab.ids()[0])


def test_jobs_neither_import_nor_call_a_data_sets_code(lab):
    lab.edit("data.py", "def blobs", f"GAIN = {READ}\ndef blobs")
    lab.edit("data.py", "noise *", f"{READ} * noise *")
    other = "evaluation.dataset={kind='data.py:blobs', noise=0.3125}"
    lab.edit("data.py", "randn(len(labels), 1, 6)", "randn(len(labels), 1, 6) + noise")
    plans = [lab.plan(prepare=True), lab.plan(other, prepare=True)]
    (lab.folder / "gain.txt").unlink()
    assert [work_as_planned(lab, plan) for plan in plans] == [0, 0]


def with_revision(study, folder, scale="0.01"):
    text = FILES["learner.py"].replace("(nn.Module):", "(nn.Module):\n            revision = 1")
    study.write(f"{folder}/learner.py", text.replace("0.01", scale))
    return f"online.mine.kind={folder}/learner.py:Perceptron"


def test_two_studies_with_other_code_under_one_revision(study):
    study.plan(with_revision(study, "alice"), prepare=True)
    shutil.rmtree(study.folder / "alice")
    bob = with_revision(study, "bob", "0.5")
    with pytest.raises(InputError, match=r"alice/learner\.py differ, but have the same name"):
        study.plan(bob)
    study.edit("bob/learner.py", "revision = 1", "revision = 2")
    assert study.plan(bob).unfinished()


def test_a_revision_outlives_edits_and_a_move_but_not_a_copy_that_parts(study):
    before = study.plan(with_revision(study, "old"), prepare=True).unfinished()
    assert study.plan(with_revision(study, "old", "0.02"), prepare=True).unfinished() == before
    assert study.plan(with_revision(study, "new", "0.02"), prepare=True).unfinished() == before
    edited = with_revision(study, "new", "0.03")
    with pytest.raises(InputError, match="same name and revision"):
        study.plan(edited)
    shutil.rmtree(study.folder / "old")
    assert study.plan(edited).unfinished() == before


def test_ids_of_code_without_inputs_are_those_of_the_settings_alone(tmp_path):
    plan = OwnStudy(tmp_path, SPEC).with_files().plan()
    (pretraining, evaluation), config = plan.units[0].runs, plan.study.points[0].config
    assert pretraining.id == identity.pretraining_id(config, pretraining.fingerprint)
    assert evaluation.id == identity.evaluation_id(config, pretraining.id)


def test_a_package_that_pip_put_on_the_search_path_is_a_library(lab, monkeypatch):
    shutil.move(lab.folder / "lib", lab.folder / "target")
    lab.write("target/lab-1.0.dist-info/RECORD", "lab/__init__.py,,\nlab/deep.py,,")
    monkeypatch.syspath_prepend(lab.folder / "target")
    lab.edit("learner.py", BUILT, f"{BUILT}; import lab.deep")
    assert lab.plan().units[0].evaluations[0].inputs == {}


def test_a_loose_package_with_compiled_parts_counts_as_a_whole(lab):
    lab.write("lib/lab/fast.so", "one")
    lab.edit("learner.py", BUILT, f"{BUILT}; import lab.deep")
    before = lab.ids()
    lab.write("lib/lab/fast.so", "other")
    assert kept(lab, before) == [True, False]


def test_a_file_that_the_code_makes_once_and_then_reads_is_an_input(lab):
    made = "p = pathlib.Path('made.txt'); p.read_text() if p.exists() else p.write_text('1')"
    lab.edit("method.py", "import random", "import pathlib, random")
    lab.edit("method.py", "def loss", f"def prepare(self, _): {made}\n    def loss")
    assert lab.work() == [0]
