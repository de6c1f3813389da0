"""A spec with only the required keys learns, and a key that is written is honoured or refused."""

import zipfile

import numpy as np
import pytest
import torch
from torch import nn

from oml_runner import InputError, Oml, evaluate_online, load_encoder
from oml_runner.core.errors import DivergedError
from oml_runner.core.settings import STORED
from oml_runner.study.configs import RunConfig
from oml_runner.study.spec.axes import merge
from oml_runner.study.storage.results import read_result
from running.project import Project
from support.images import write_omniglot
from support.problems import BASES, GATE, finish, make_training

ARMS = """
pretrain.oml = { kind = "oml", steps = 2000 }
online.sgd.kind = "sgd"
"""
SINE = """
dataset.kind = "sine"
model.encoder = [
    { kind = "linear", width = 128 },
    { kind = "linear", width = 128 },
    { kind = "linear", width = 512 },
]
"""
OMNIGLOT = """
dataset = { kind = "omniglot", image_size = 28 }
model.encoder = [
    { kind = "conv", channels = 32, stride = 2 },
    { kind = "conv", channels = 64, stride = 2 },
    { kind = "conv", channels = 64 },
]
"""


def final_score(project, *overrides):
    assert project.work(*overrides) == [0]
    result = read_result(project.store.result(project.ids(*overrides)[1]))
    return result.arrays[result.attributes["metric"]][-1].mean()


def test_the_shortest_sine_spec_learns(tmp_path):
    assert final_score(Project(tmp_path, SINE + ARMS)) <= 0.1


def test_the_shortest_omniglot_spec_learns(tmp_path, real_omniglot):
    fewer = "evaluation={learned=[200],streams=5,tuning_streams=1}"
    assert final_score(Project(tmp_path, OMNIGLOT + ARMS, data=real_omniglot), fewer) >= 0.4


def accuracy(scale, online, **protocol):
    generator = torch.Generator().manual_seed(0)
    centres, noise = (torch.randn(40, n, 32, generator=generator) for n in (1, 10))
    data = scale * (centres + noise + 0.3).relu()
    sizes = {"learned": [20], "streams": 3, "tuning_streams": 2, "train_samples": 5}
    result = evaluate_online(
        nn.Identity(),
        test=data[:20],
        validation=data[20:],
        online=online,
        evaluation=sizes | protocol,
    )
    return float(result.test_accuracy.mean()), result


@pytest.mark.parametrize("kind", ["sgd", "adam", "approx_iid", "ridge", "gemcl"])
def test_default_tuning_scores_alike_at_any_scale_of_features(kind):
    usual, _ = accuracy(1.0, {"kind": kind})
    assert usual > 0.5
    # A bias outweighs tiny features in a gradient step, whatever the rate.
    for scale in (1e2, 1e6, *([1e-6] if kind in ("ridge", "gemcl") else [])):
        assert accuracy(scale, {"kind": kind})[0] > usual - 0.07, scale


def test_a_written_list_is_tried_as_written_unless_it_is_widened():
    online = {"kind": "sgd", "lr_candidates": [0.1, 0.01, 0.001]}
    stuck, result = accuracy(1e4, online)
    assert result.candidate_lr.values.tolist() == online["lr_candidates"]
    assert accuracy(1e4, online, widen={"lr": [1e-16, 1]})[0] > stuck + 0.2


def configured(base, context=None, **tables):
    arms = {"pretrain": {"kind": "oml"}, "online": {"kind": "sgd"}}
    return RunConfig.model_validate(merge(merge(BASES[base], arms), tables), context=context)


@pytest.mark.parametrize("kind", ["oml", "maml_rep", "anml"])
def test_the_default_inner_rate_bears_long_features(kind):
    tables = {
        "dataset": {"id_scale": 1e3},
        "model": {"init": "kaiming", "gate": GATE["sine"] if kind == "anml" else []},
        "pretrain": {"kind": kind, "steps": 3, "tasks": 3, "inner_steps": 50},
    }
    if kind != "maml_rep":
        del tables["pretrain"]["inner_steps"]
    assert np.isfinite(finish(make_training(configured("sine", **tables))).history["loss"]).all()
    tables["pretrain"]["inner_lr"] = 0.03
    with pytest.raises(DivergedError, match=r"Lower the arm's inner_lr, which is 0\.03"):
        finish(make_training(configured("sine", **tables)))


def test_the_inner_rate_is_the_limit_over_the_squared_length_of_the_features():
    training = make_training(configured("sine", dataset={"id_scale": 100.0}))
    with torch.no_grad():
        features = training.network.encoder(training.problem.training_inputs(16))
    expected = 0.25 / (1 + float(features.square().sum(1).mean()))
    assert training.method.inner_lr == pytest.approx(expected, rel=0.05)
    assert expected < 0.01


@pytest.mark.parametrize(
    ("keys", "expected"),
    [
        ({}, {"tasks": 20, "shots": 1, "queries": 1, "reset": "zero", "warmup_steps": 1000}),
        ({"remember": 15}, {"tasks": 3, "shots": 5, "queries": 5, "reset": "rows"}),
        ({"tasks": 1}, {"reset": "rows"}),
        ({"order": "shuffled"}, {"shots": 5}),
        ({"inner_batch_size": 5}, {"shots": 5}),
        ({"neighbours": 3}, {"tasks": 18}),
        ({"query_from": "trajectory", "queries": 4}, {"shots": 4}),
        ({"inner_lr": 0.5}, {"inner_lr_limit": 0}),
    ],
)
def test_the_default_episode_fits_the_keys_that_are_written(keys, expected):
    config = configured("images", pretrain=keys)
    assert not list(config.check())
    assert config.pretrain.model_dump(include=set(expected)) == expected


def test_wide_layers_get_a_lower_default_rate():
    def rate(channels):
        layers = [{"kind": "conv", "channels": channels}] * 2
        return configured("images", model={"encoder": layers}).pretrain.lr

    assert [rate(8), rate(256), rate(4096)] == [3e-3, 7e-4, 1e-4]


def test_a_subclass_keeps_the_defaults_that_it_declares():
    class Mine(Oml):
        shots: int = 7

    config = configured("images")
    method = Mine(kind="oml").suited_to(config.dataset, config.model)
    assert (method.tasks, method.shots) == (20, 7)


def test_defaults_are_cut_down_to_the_data_and_written_values_are_not(tmp_path):
    text = OMNIGLOT.replace("28 }", "28, validation_alphabets = 2 }") + ARMS
    project = Project(tmp_path, text, data=write_omniglot(tmp_path / "data"))
    (point,) = project.plan().study.points
    assert (point.config.pretrain.tasks, point.config.evaluation.learned) == (12, [6])
    with pytest.raises(InputError, match="only 12 classes"):
        project.plan("pretrain.oml.tasks=20")


def test_a_stored_config_that_lacks_a_later_key_keeps_what_it_ran_with():
    stored = configured("images").model_dump(mode="json")
    del stored["evaluation"]["draw_samples"], stored["evaluation"]["widen"]
    del stored["pretrain"]["inner_lr_limit"]
    config = RunConfig.model_validate(stored, context=STORED)
    protocol = config.evaluation
    assert (protocol.draw_samples, protocol.widen, config.pretrain.inner_lr_limit) == (False, {}, 0)


OWN_LEARNERS = """
import torch
from oml_runner import Learner


class Plain(torch.nn.Module):
    def __init__(self, features, outputs):
        super().__init__()

    def learn(self, inputs, targets): ...

    def predict(self, inputs):
        return inputs[:, :1]


class WithPrior(Learner):
    def build_prior(self, features, outputs):
        return torch.nn.Linear(features, outputs)

    def start(self, copies):
        return []

    def learn(self, copies, state, inputs, targets):
        return state

    def predict(self, copies, state, inputs):
        return copies.prior(inputs)
"""


@pytest.fixture
def own(tmp_path):
    (tmp_path / "mine.py").write_text(OWN_LEARNERS)
    return Project(tmp_path, SINE + 'pretrain.first.kind = "scratch"\nonline.it.kind = "sgd"')


@pytest.mark.parametrize("kind", ["ridge", "mine.py:Plain"])
def test_layers_are_never_said_to_learn_under_a_learner_that_trains_none(own, kind):
    arm = f'online.it.kind="{kind}"'
    assert own.plan(arm).study.points[0].config.evaluation.frozen_layers == 3
    with pytest.raises(InputError, match=r"frozen_layers: is 0 of 3, but .* trains no layer"):
        own.plan(arm, "evaluation.frozen_layers=0")


def test_a_prior_that_no_pretraining_trains_is_refused(own):
    arm = 'online.it.kind="mine.py:WithPrior"'
    with pytest.raises(InputError, match="starting values of weight, bias"):
        own.plan(arm)
    through = 'pretrain.first={kind="through_learner",learner.kind="mine.py:WithPrior"}'
    assert own.plan(arm, through).units


@pytest.mark.parametrize(
    ("change", "expected"),
    [
        ("pretrain.oml={tasks=1,reset='zero'}", "needs two classes or more"),
        ("pretrain.oml.remember={grid=[0,1]}", "reset: would be 'rows' or 'zero' by default"),
    ],
)
def test_an_episode_that_would_teach_nothing_or_confound_a_grid_is_refused(
    tmp_path, change, expected
):
    with pytest.raises(InputError, match=expected):
        Project(tmp_path, OMNIGLOT + ARMS).plan(change)


def test_regression_keeps_only_a_head_that_was_trained(own):
    def reset(method):
        return own.plan(f"pretrain.first={method}").study.points[0].config.evaluation.reset

    through = "{kind='through_learner',learner={kind='%s',%s_candidates=[0.1]}}"
    assert [reset("{kind='oml'}"), reset(through % ("sgd", "lr"))] == ["none", "none"]
    assert reset(through % ("ridge", "penalty")) == "last_layer"


def test_other_sine_streams_must_state_the_scale_that_the_encoder_had(own):
    with pytest.raises(InputError, match="id_scale: isn't inherited"):
        own.plan("dataset.id_scale=10", "evaluation.dataset={kind='sine',test_functions=100}")


def test_a_loaded_encoder_is_not_tested_on_what_it_was_trained_on(tmp_path):
    data = np.random.default_rng(0).normal(size=(12, 20, 5)).astype(np.float32)
    (tmp_path / "mine.py").write_text(
        "import numpy as np\n"
        "def blobs():\n"
        "    data = np.random.default_rng(0).normal(size=(3, 80, 5)).astype(np.float32)\n"
        "    labels = np.arange(12).repeat(20).reshape(3, 80)\n"
        "    return dict(zip(['train', 'validation', 'test'], zip(data, labels)))\n"
    )
    project = Project(tmp_path, SINE.replace('"sine"', '"mine.py:blobs"') + ARMS)
    assert project.work("pretrain.oml.steps=1", "evaluation={streams=1,widen={}}") == [0]
    encoder = load_encoder(project.store.root, "oml")
    keys = {"validation": data[4:8], "online": {"kind": "prototypes"}, "evaluation": {}}
    assert evaluate_online(encoder, test=data[8:], **keys).learned.values.tolist() == [4]
    with pytest.raises(InputError, match="was trained on 80 of these samples"):
        evaluate_online(encoder, test=data[:4], **keys)


@pytest.mark.parametrize("name", ["script.pt", "model/weights.safetensors"])
def test_a_file_that_compiled_code_would_open_is_part_of_the_id(own, name):
    def ids(content):
        (path := own.folder / name).parent.mkdir(exist_ok=True)
        with zipfile.ZipFile(path, "w") as archive:
            archive.writestr(zipfile.ZipInfo("script/constants.pkl"), content)
        return own.ids("model.encoder=[{kind='named.py:Named'}]", "online.it.kind=ridge")

    layer = f"import torch\nclass Named(torch.nn.Identity):\n    file = {name.split('/')[0]!r}\n"
    (own.folder / "named.py").write_text(layer)
    assert ids("one") == ids("one") != ids("other")
