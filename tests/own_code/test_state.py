"""What own code holds outlives a resume, and never reaches another run."""

import pickle

import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal

from oml_runner import evaluate_online, load_encoder
from oml_runner.core import torch_settings
from oml_runner.core.errors import InputError, OwnCodeError
from oml_runner.nn import safe_pickle
from oml_runner.nn.held_state import HeldState
from oml_runner.run.worker import checkpoints
from oml_runner.study.storage.results import read_result
from own_code.study import FILES, SPEC, OwnStudy, with_learner

# Every term of the loss comes from another kind of state, in another place.
HOARDING_LAYER = """
import collections, dataclasses, logging, random, sys, types
import numpy as np, torch
from torch import nn

RNG, CALLS, LOG = np.random.default_rng(0), 0, logging.getLogger("mine")
normal = np.random.RandomState(1).normal

@dataclasses.dataclass(slots=True)
class Meter:
    total: float = 0.0

def counter():
    count = 0
    def next_number():
        nonlocal count
        count += 1
        return count
    return next_number

class Tiny(nn.Module):
    shared = random.Random(2)
    built = 0

    def __init__(self, width):
        super().__init__()
        self.linear, self.norm, self.out = nn.Linear(6, width), nn.BatchNorm1d(width), sys.stderr
        self.generator, self.rng = torch.Generator().manual_seed(3), RNG
        self.scale, self.array, self.meter = np.float64(1), np.zeros(2), Meter()
        self.nested = {"deep": [(torch.zeros(()), collections.deque(maxlen=2))]}
        self.register_buffer("mean", torch.zeros(width), persistent=False)
        self.alias, self.count, self.lazy = [self.norm.running_mean], counter(), None

    def forward(self, inputs, seen=set()):
        outputs = self.norm(self.linear(inputs))
        if not self.training:
            return outputs
        global CALLS
        from late import draw
        CALLS += 1
        Tiny.built += 2
        seen.add(CALLS)
        self.lazy = self.lazy or types.SimpleNamespace(
            rng=np.random.default_rng(4), generator=torch.Generator().manual_seed(5),
            meter=Meter(), counts=collections.defaultdict(int), other=random.Random(6),
        )
        self.scale = self.scale * 0.9
        self.array += RNG.normal()
        self.meter.total += self.rng.normal()
        self.lazy.meter.total += self.lazy.rng.normal()
        self.lazy.counts["calls"] += 1
        self.mean += outputs.detach().std(0)
        total, recent = self.nested["deep"][0]
        total += torch.rand((), generator=self.generator)
        recent.append(normal())
        terms = [
            CALLS, Tiny.built, len(seen), self.scale, self.array[0], self.meter.total, draw(),
            self.lazy.meter.total, self.lazy.counts["calls"], self.mean.sum(), total, sum(recent),
            self.shared.random(), self.count(), self.alias[0].sum(), self.lazy.other.random(),
            torch.rand((), generator=self.lazy.generator),
        ]
        return outputs * (1 + 0.01 * sum(map(float, terms)))
"""
HOARDING_METHOD = """
import numpy as np, torch
from torch import nn
from oml_runner import Oml

class Noisy(Oml):
    _rng = np.random.default_rng(7)

    def prepare(self, network):
        self._critic = nn.Linear(8, 1)
        self._optimizer = torch.optim.Adam(self._critic.parameters(), 0.1)

    def loss(self, step):
        if step.number == 0:
            torch.set_default_dtype(torch.float64)
        self._optimizer.zero_grad()
        self._critic(step.features.detach()).square().mean().backward()
        self._optimizer.step()
        factor = self._rng.random() + float(torch.rand(()))
        return super().loss(step) + factor * self._critic(step.features).mean()
"""
LATE = "import random\ndraw = random.Random(8).random"


def test_a_pretraining_that_stops_at_every_step_ends_as_an_undisturbed_one(tmp_path):
    files = FILES | {"layers.py": HOARDING_LAYER, "method.py": HOARDING_METHOD, "late.py": LATE}
    calm, stopped = (OwnStudy(tmp_path / name).with_files(files) for name in ("calm", "stopped"))
    calm.scores()
    pretraining = calm.ids()[0]
    for _ in range(3):
        calls = iter(range(2))
        stopped.work(stop_when=lambda calls=calls: next(calls, None) is None)
    stopped.scores()
    assert "resumed at step 3" in stopped.log(pretraining)
    weights = (checkpoints.load(s.store.weights(pretraining))["network"] for s in (calm, stopped))
    torch.testing.assert_close(*weights, rtol=0, atol=0)
    assert stopped.numbers() == calm.numbers()


def test_a_checkpoint_that_holds_only_plain_attributes_resumes(tmp_path):
    layer = FILES["layers.py"].replace("__init__()", "__init__(); self.calls = 1")
    layer = layer.replace("return self", "self.calls += self.training; return self.calls * self")
    files = FILES | {"layers.py": layer}
    calm, stopped = (OwnStudy(tmp_path / name).with_files(files) for name in ("calm", "stopped"))
    calm.scores()
    stopped.stop_midway(path := stopped.store.pretraining_checkpoint(calm.ids()[0]))
    saved = checkpoints.load(path)
    del saved["settings"], saved["state"]["held"], saved["state"]["unsaved_at_best"]
    saved["state"]["attributes"] = {"network.encoder.layers.0.module": {"calls": 2}}
    checkpoints.save(path, saved | {"format_version": 1})
    stopped.scores()
    assert stopped.numbers() == calm.numbers()


@pytest.mark.parametrize(
    ("old", "new", "name"),
    [
        ("__init__()", "__init__(); self.order = [iter(range(9))]", "module.order.0 is a range_it"),
        ("class Tiny", "import itertools\nSTEPS = itertools.count()\nclass Tiny", "layers.STEPS"),
        (
            "class Tiny",
            "import functools, random\nrng = functools.cache(random.Random)\nrng(0)\nclass Tiny",
            "layers.rng",
        ),
    ],
)
def test_state_that_no_checkpoint_can_hold_is_refused_by_name(study, old, new, name):
    study.edit("layers.py", old, new)
    assert name in study.refusal()


def test_such_state_that_appears_in_training_fails_the_first_step(study):
    study.edit("method.py", "noise = ", "self._order = iter([1]); noise = ")
    study.edit("method.py", "penalty: float", "_order = None\n    penalty: float")
    assert study.work() == [1]
    assert "method._order is a list_iterator" in study.cause(study.ids()[0])


class Table:
    """Stands for a library's class, which leaves its cache out of a pickle."""

    rows = 0

    def __getstate__(self):
        return {"rows": self.rows}


def test_a_library_may_fill_a_cache_that_no_checkpoint_can_hold():
    held = HeldState({"table": (table := Table())})
    table.cache = lambda: None
    held.restore(held.snapshot())
    table.rows = 1
    with pytest.raises(OwnCodeError, match=r"table\.cache is a function"):
        held.snapshot()


def test_a_checkpoint_builds_nothing_but_data():
    forged = torch.tensor(list(pickle.dumps(print)), dtype=torch.uint8)
    with pytest.raises(pickle.UnpicklingError, match=r"builtins\.print"):
        safe_pickle.load({"pickle": forged, "tensors": []}, {})


def test_evaluation_and_a_later_pretraining_get_what_a_layer_holds_outside_its_state_dict(study):
    study.write(
        "layers.py",
        """
        import torch
        from torch import nn

        class Tiny(nn.Linear):
            def __init__(self, width):
                super().__init__(6, width)
                self.register_buffer("steps", torch.zeros(()), persistent=False)
                self.calls = 0

            def forward(self, inputs):
                self.steps += self.training
                self.calls += 10 * self.training
                return 0 * super().forward(inputs) + self.steps + self.calls
        """,
    )
    later = "pretrain.later={kind='pretraining', steps=2, start_from='mine'}"
    assert study.work(later) == [0, 0]
    results = (study.store.result(unit.runs[1].id) for unit in study.plan(later).units)
    assert_allclose([read_result(path).arrays["mean_activation"][0] for path in results], [44, 66])
    assert load_encoder(study.store.root, "later", trust_code=True)(torch.ones(1, 6))[0, 0] == 66


DRAWING = """
class Mine(nn.Module):
    def __init__(self, features, outputs, tag=0):
        super().__init__()
        self.register_buffer("map", torch.tensor(RNG.normal(size=(features, outputs))).float())
    def learn(self, inputs, targets):
        pass
    def predict(self, inputs):
        return inputs @ self.map
"""
GENERATOR = "import numpy\nRNG = numpy.random.default_rng(0)"


@pytest.mark.parametrize("start", [GENERATOR, "from loose_rng import RNG"])
def test_a_modules_generator_starts_anew_in_each_run(tmp_path, monkeypatch, start):
    alone, second = (with_learner(tmp_path / name, start + DRAWING) for name in ("alone", "second"))
    alone.write("lib/loose_rng.py", GENERATOR)
    monkeypatch.syspath_prepend(alone.folder / "lib")
    alone.scores("online.mine.tag=1")
    second.scores("online.mine.tag={grid=[0, 1]}")
    assert alone.numbers().items() < second.numbers().items()


def test_an_evaluation_starts_alike_whether_or_not_its_pretraining_ran_in_this_process(study):
    study.edit("layers.py", "class Tiny", "CALLS = []\nclass Tiny")
    study.edit("layers.py", "return self", "CALLS.extend([1] * self.training); return self")
    study.edit("layers.py", "self.body(inputs)", "self.body(inputs) + len(CALLS)")
    first = study.scores()["mean_activation"]
    study.store.result(study.ids()[1]).unlink()
    assert_array_equal(study.scores()["mean_activation"], first)


@pytest.mark.parametrize(
    "setting",
    [
        "torch.set_default_dtype(torch.float64)",
        "torch.set_grad_enabled(False)",
        "torch.set_float32_matmul_precision('medium')",
        "torch.backends.cudnn.allow_tf32 = False; torch.use_deterministic_algorithms(True)",
        "torch.set_num_threads(3); torch.set_autocast_enabled('cpu', True)",
        "setattr(torch.backends, 'fp32_precision', 'tf32')",
    ],
)
def test_every_setting_of_torch_is_put_back(setting):
    with torch_settings.restored() as before:
        exec(setting)
    assert torch_settings.current() == before


def test_own_settings_of_torch_hold_in_their_own_run_alone(tmp_path):
    text = """
torch.set_default_dtype(torch.float64)
class Mine(nn.Module):
    def __init__(self, features, outputs):
        super().__init__()
        assert torch.get_default_dtype() == torch.float64
        self.outputs = outputs
    def learn(self, inputs, targets):
        torch.set_autocast_enabled("cpu", True)
    def predict(self, inputs):
        return torch.zeros(len(inputs), self.outputs)
"""
    alone, beside = (with_learner(tmp_path / name, text) for name in ("alone", "beside"))
    built_in = ["model.encoder=[{kind='linear',width=8}]", "pretrain.mine.kind=oml"]
    alone.scores(*built_in, "online.mine.kind=ridge")
    beside.work(*built_in, "online.other.kind=ridge")
    assert alone.numbers().items() <= beside.numbers().items()
    assert torch.get_default_dtype() == torch.float32


IDLE = """
class Mine(nn.Module):
    def __init__(self, features, outputs):
        super().__init__()
        self.project, self.last = nn.Linear(features, 4), nn.Linear(4, outputs)
        self.seen = 0
    def learn(self, inputs, targets):
        self.seen += 1
        if self.seen % 10 == 0:
            F.cross_entropy(self.predict(inputs), targets).backward()
            torch.optim.SGD(self.last.parameters(), 0.1).step()
    def predict(self, inputs):
        return self.last(self.project(inputs))
"""


def test_parameters_that_nothing_trains_are_refused_by_name(tmp_path):
    study = with_learner(tmp_path, IDLE)
    assert "starting values of project.weight, project.bias: learn never" in study.refusal()
    test, validation = torch.rand(2, 3, 20, 2)
    tables = {"online": {"kind": f"{tmp_path}/mine.py:Mine"}, "evaluation": {"learned": [2]}}
    with pytest.raises(InputError, match="starting values of project"):
        evaluate_online(torch.nn.Identity(), test=test, validation=validation, **tables)
    study.edit("mine.py", "(features, 4)", "(features, 4).requires_grad_(False)")
    assert study.work() == [0]


def test_start_from_brings_no_prior_along(study):
    study.text = SPEC.replace("method.py:Noisy", "oml")
    study.edit("learner.py", "self.margin =", "self.a = nn.Linear(1, 1); self.margin =")
    study.edit("learner.py", "@ self.weight.T", "@ self.weight.T * self.a(inputs[:, :1])")
    through = "pretrain.through={kind='through_learner',learner.kind='learner.py:Perceptron'}"
    study.plan(through, "online.mine.on=['through']", "online.other.kind=ridge")
    with pytest.raises(InputError, match=r"starting values of a\.weight"):
        study.plan(through, "pretrain.mine.start_from=through")


def test_a_parameter_that_pretraining_cannot_reach_is_refused(study):
    study.text = SPEC.replace('"method.py:Noisy"', '"through_learner"')
    study.edit("learner.py", "self.margin =", "self.a = nn.Linear(1, 1); self.margin =")
    study.edit("learner.py", "weight.T", "weight.T * self.a.weight + self.a.bias.detach()")
    with pytest.raises(InputError, match=r"starting values of a\.bias: no gradient reaches them"):
        study.plan("pretrain.mine.learner.kind=learner.py:Perceptron")
