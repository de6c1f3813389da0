"""TensorBoard's events, read by TensorBoard."""

import shutil
import sys

import pytest
from tensorboard.backend.event_processing.plugin_event_multiplexer import EventMultiplexer
from tensorboard.util.tensor_util import make_ndarray

from oml_runner.study.storage.results import read_result

TRAINING = (
    "pretrain.oml={ warmup_steps = 2, schedule = 'constant' }",
    "pretrain.oml.validation={ every = 2, learned = 2 }",
)


def scalars(folder):
    """By the run's label and the tag: each step with its value."""
    reader = EventMultiplexer(tensor_size_guidance={"scalars": 0}).AddRunsFromDirectory(str(folder))
    reader.Reload()
    return {
        (run.rpartition(" ")[0], tag): [
            (event.step, float(make_ndarray(event.tensor_proto)))
            for event in reader.Tensors(run, tag)
        ]
        for run, tags in reader.Runs().items()
        for tag in tags["tensors"]
    }


def test_events_hold_the_runs_numbers_once_even_after_work_was_lost(project):
    store, events = project.store, project.store.events("tiny")
    parent, evaluation = project.ids(*TRAINING)
    checkpoint, early = store.pretraining_checkpoint(parent), project.folder / "early.pt"

    def work_until(step):
        def reached():
            return step in (store.read_history(parent) or {}).get("step", [])

        project.work(*TRAINING, events=events, stop_when=reached, checkpoint_seconds=0.0)

    work_until(1)
    shutil.copy(checkpoint, early)
    work_until(4)
    shutil.copy(early, checkpoint)  # As if the job had been killed before it saved again.
    assert project.work(*TRAINING, events=events) == [0]
    found, history = scalars(events), store.read_history(parent)
    errors = read_result(store.result(evaluation)).arrays["test_mse"].mean(axis=1)
    for key, (steps, values) in {
        ("oml seed=0", "training/loss"): (history["step"], history["loss"]),
        ("oml seed=0", "training/learning_rate"): ([1, 2, 3, 4, 5], [1.5e-3, *[3e-3] * 4]),
        ("oml seed=0", "validation/score"): ([2, 4, 5], history["validation_score"]),
        ("oml_sgd seed=0", "evaluation/test_mse"): ([1, 2, 3], errors),
        ("oml_sgd seed=0", "final/test_mse"): ([3], errors[-1:]),
    }.items():
        assert found[key] == list(zip(steps, map(pytest.approx, values), strict=True)), key
    assert all(pace > 0 for _, pace in found["oml seed=0", "training/samples_per_second"])


@pytest.mark.parametrize("fault", ["no library", "no folder"])
def test_a_failure_to_write_events_fails_no_run(project, undisturbed, monkeypatch, fault):
    events = project.folder / "events"
    if fault == "no library":
        monkeypatch.setitem(sys.modules, "tensorboard.compat.proto.event_pb2", None)
    else:
        events = project.spec
    assert project.work(events=events) == [0]
    assert project.log(project.ids()[0]).count("no more TensorBoard events") == 1
    assert project.numbers() == undisturbed


def test_a_label_cannot_lead_out_of_the_studys_folder(project):
    project.text = project.text.replace("[pretrain.oml]", '[pretrain."../../up"]')
    project.work(events=project.store.events("tiny"))
    files = list(project.folder.rglob("events.out.*"))
    assert {file.parent.parent for file in files} == {project.store.events("tiny")}


def test_logged_curves_and_metrics_are_events_too(project):
    (project.spec.parent / "mine.py").write_text(
        "from oml_runner import Oml\n"
        "class Mine(Oml):\n"
        "    def loss(self, step):\n"
        "        step.log('number', step.number)\n"
        "        return super().loss(step)\n"
        "def samples(outputs, targets):\n"
        "    return len(targets)\n"
    )
    own = "pretrain.oml={ kind = 'mine.py:Mine', steps = 2 }", "evaluation.test_samples=4"
    own += "evaluation.metrics=['mine.py:samples']", "evaluation.learned=[1, 2]"
    assert project.work(*own, events=project.store.events("tiny")) == [0]
    found = scalars(project.store.events("tiny"))
    assert found["oml seed=0", "logged/number"] == [(1, 0), (2, 1)]
    assert found["oml_sgd seed=0", "evaluation/samples"] == [(1, 4), (2, 8)]
