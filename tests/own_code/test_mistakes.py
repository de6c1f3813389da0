"""A mistake in own code gets one line, with the file and the line or key."""

import pytest

from oml_runner.study.storage.status import is_done

LAYER, METHOD, LEARNER = "model.encoder[0]", "pretrain.mine.kind", "online.mine.kind"

# An edit of a file, the key that is blamed, and parts of the message.
EDITS = [
    ("learner.py", "(nn.Module):", "(nn.Module)", LEARNER, "learner.py, line 4: SyntaxError"),
    ("parts/noise.py", "(rate):", "(rate:", f"{LAYER}.kind", "noise.py, line 1: SyntaxError"),
    ("learner.py", "import torch\n", "import torhc\n", LEARNER, "learner.py, line 1, in <module>"),
    ("learner.py", "import torch\n", "raise SystemExit(3)\n", LEARNER, "line 1, in <module>: Sys"),
    ("learner.py", "class Perceptron", "class Perceptrn", LEARNER, "Did you mean 'Perceptrn'?"),
    ("learner.py", "def predict", "def guess", LEARNER, "line 4) has no method predict(self"),
    ("learner.py", "inputs, targets):", "inputs):", LEARNER, "no method learn(self, inputs, tar"),
    ("learner.py", "(nn.Module)", "", LEARNER, "should be an nn.Module class, or a subclass"),
    ("learner.py", "features, outputs, margin=0.0", "", LEARNER, "Name(features, outputs, **s"),
    ("learner.py", "@ self.weight.T", "@ self.weight[0]", LEARNER, "but returns the shape [7]"),
    ("learner.py", "return inputs @", "inputs @", LEARNER, "but returns NoneType"),
    ("learner.py", "= margin", "= 1 / margin", LEARNER, "line 7, in __init__: ZeroDivisionError"),
    ("layers.py", "LazyLinear(", "Linear(5, ", LAYER, "[7, 6]: layers.py, line 11, in forward"),
    ("layers.py", "body(inputs)", "body(inputs).flatten()", LAYER, "but returns the shape [56]"),
    ("layers.py", "body(inputs)", "body(inputs), 1", LAYER, "but returns tuple"),
    ("layers.py", "def forward", "def other", LAYER, 'missing the required "forward"'),
    ("parts/noise.py", "Dropout(rate)", "Dropout(-1)", LAYER, "__init__ > parts/noise.py, line 4"),
    ("method.py", "(Oml)", "", "pretrain.mine.kind", "should be a subclass of a method"),
    ("method.py", "penalty: float", "title: float", "pretrain.mine.kind", "setting called title"),
    ("method.py", "penalty: float", "penalty", "pretrain.mine.kind", "method.py, line 7"),
    ("method.py", "def loss(self, step)", "def __init__(self)", METHOD, "can't have an __init__"),
    ("method.py", "penalty: float = 0.1", "smoke_limits = {'step': 1}", METHOD, "mean 'steps'?"),
    ("method.py", "penalty: float", "penalty: 'Tensor'", METHOD, "'Tensor' is not defined"),
    ("method.py", "= 0.1", "= None", "pretrain.mine.penalty", "should be a number"),
    ("method.py", "= 0.1", "= torch.abs", "pretrain.mine.penalty", "can't be stored"),
    ("data.py", '"validation"', '"val"', "dataset.kind", "'val' is no split"),
    ("data.py", "return {", "return 0, {", "dataset.kind", "should return a dict"),
    ("data.py", "labels, 10)", "labels, 9)", "dataset.kind", "has 100 inputs, and needs one value"),
    ("data.py", "labels, 10)", "labels, 10) / 2", "dataset.kind", "that aren't whole numbers"),
    ("data.py", "noise *", "np.nan *", "dataset.kind", "train has inputs that are NaN"),
    ("data.py", "noise *", "nose *", "dataset.kind", "line 6, in split: NameError"),
    ("data.py", "(-1, 6)", "(-1, 2, 3)[:, : len(labels) // 4]", "dataset.kind", "but train has"),
    ("data.py", "200, 206", "200, 203", "evaluation.learned", "the 3 test classes are too few"),
]  # fmt: skip


@pytest.mark.parametrize(("name", "old", "new", "key", "part"), EDITS, ids=[e[4] for e in EDITS])
def test_a_mistake_in_the_code(study, name, old, new, key, part):
    study.edit(name, old, new)
    message = study.refusal()
    assert message.startswith(f"{study.spec}: {key}: ")
    assert part in message


THROUGH = "pretrain.other={{kind='through_learner',learner={}}}".format
SETTINGS = [
    ("online.mine.kind=lerner.py:Perceptron", "", "Did you mean 'learner.py'?"),
    ("online.mine.kind=learner.py", "", 'as in "mine.py:Name"'),
    ("online.mine.kind=no_such.module:Name", "", "there is no module no_such.module"),
    ("online.mine.kind=a b:Name", "", "neither a file"),
    ("online.mine.marign=1", "", "(learner.py, line 4) has no such setting. Did you mean 'margin'"),
    ("online.mine.margin=1", "", "margin_candidates is set too"),
    ("online.mine.margin_candidates=0.5", "", "write [0.5]"),
    ("online.mine.margin_candidates=[]", "", "is empty"),
    ("online.mine.margin_candidates=['a']", "online.mine.margin_candidates[0]", 'not "a"'),
    ("pretrain.mine.penalty=high", "", 'should be a number, not "high"'),
    ("pretrain.mine.penalt=1", "", "Did you mean 'penalty'?"),
    ("pretrain.mine.validation.evry=1", "", "Did you mean 'every'?"),
    ("pretrain.mine={shots=5,inner_batch_size=2}", "pretrain.mine.inner_batch_size", "must divide"),
    ("dataset.noise=[0.1, 0.2]", "", "write { grid = [0.1, 0.2] }"),
    ("dataset.noise=nan", "", "isn't finite"),
    ("model.encoder=[{kind='layers.py:Tiny'}]", f"{LAYER}.width", "is required"),
    ("model.encoder=[{kind='layers.py:Tiny',widht=4}]", f"{LAYER}.widht", "Did you mean 'width'?"),
    ("model.encoder=[{kind='layers.py:Tiny',width=4.5}]", f"{LAYER}.width", "an integer, not 4.5"),
    ("model.encoder=[{kind='torch.nn:Tanh',p=1}]", f"{LAYER}.p", "has no such setting"),
    (THROUGH("{kind='adam'}"), "pretrain.other.learner.kind", "no gradient passes through adam"),
    (THROUGH("{kind='sgd'}"), "pretrain.other.learner.lr_candidates", "a list of one value"),
    (THROUGH("{kind='learner.py:Perceptron',a=1}"), "pretrain.other.learner.a", "no such setting"),
]


@pytest.mark.parametrize(("assignment", "key", "part"), SETTINGS, ids=[s[0] for s in SETTINGS])
def test_a_mistake_in_the_settings(study, assignment, key, part):
    message = study.refusal(assignment)
    assert message.startswith(f"--set: {key or assignment.partition('=')[0]}: ")
    assert part in message


def test_an_annotation_that_is_no_type_leaves_the_others_checked(study):
    study.edit("layers.py", "width: int, rate=0.2", "width: 'int', rate: 'the rate' = 0.2")
    assert "an integer" in study.refusal("model.encoder=[{kind='layers.py:Tiny',width=4.5}]")


def test_a_method_without_a_loss(study):
    study.write("method.py", "from oml_runner import BatchMethod\nclass Noisy(BatchMethod): pass")
    assert "Noisy (method.py, line 2) has no method loss" in study.refusal()


def test_a_methods_own_check(study):
    study.write(
        "method.py",
        """
        from oml_runner import Mistake, Oml

        class Noisy(Oml):
            def check(self, run):
                yield Mistake.at("pretrain.steps", f"too few for {run.features} features")
        """,
    )
    assert study.refusal().endswith("pretrain.mine.steps: too few for 8 features.")
    study.edit("method.py", "run.features", "run.feature")
    assert study.refusal().startswith("method.py, line 5, in check: AttributeError")


def test_a_prior_whose_size_depends_on_the_outputs(study):
    study.edit(
        "learner.py", "self.margin = margin", "self.margin = margin; self.a = nn.Linear(1, outputs)"
    )
    study.edit("learner.py", "@ self.weight.T", "@ self.weight.T + self.a(inputs[:, :1])")
    only_through = ["online.mine.on=['other']", "online.ridge.kind=ridge"]
    message = study.refusal(THROUGH("{kind='learner.py:Perceptron'}"), *only_through)
    assert "a.bias has the shape [3] there, and [4] here" in message


def test_two_files_of_one_name_and_revision(study):
    study.edit("learner.py", "(nn.Module):", "(nn.Module):\n    revision = 1")
    study.write("v2/learner.py", (study.folder / "learner.py").read_text().replace("0.01", "0.5"))
    assert "the same name and revision" in study.refusal("online.v2.kind=v2/learner.py:Perceptron")


def test_a_misspelt_override_gets_a_note(study, capsys):
    study.edit("method.py", "def loss(self", "def los(self")
    study.plan()
    assert "Did you mean to override loss?" in capsys.readouterr().err


def test_pretraining_through_a_learner_that_changes_its_parameters(study):
    study.edit(
        "learner.py",
        "self.margin = margin",
        "self.margin = margin; self.a = nn.Linear(1, 1, False)",
    )
    study.edit("learner.py", "scores[y] -= self.margin", "self.a.weight.data += 1")
    method = THROUGH("{kind='learner.py:Perceptron'}")
    assert study.work(method, only=["other"]) == [1]
    assert "learn changes its parameters" in study.cause(study.plan(method).units[1].pretraining.id)


def test_data_that_is_other_each_time(study):
    study.edit("data.py", "np.random.randn(len(labels), 1, 6)", "np.random.default_rng().random()")
    assert "returns other arrays each time" in study.refusal()


def test_a_file_that_is_not_utf_8(study):
    (study.folder / "learner.py").write_text("import torch", encoding="utf-16")
    assert "learner.py isn't valid UTF-8" in study.refusal()


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("-= self.margin", "-= self.marign", "learner.py, line 13, in learn: AttributeError"),
        ("scores[y] -= self.margin", "raise SystemExit(0)", "line 13, in learn: SystemExit"),
        ("@ self.weight.T", "[:7] @ self.weight.T", "predict should return"),
    ],
)
def test_a_learner_that_fails_shows_its_frames_and_the_other_runs_go_on(study, old, new, cause):
    study.edit("learner.py", old, new)
    other = "online.other.kind=prototypes"
    assert study.work(other) == [1]
    parent, own, built_in = study.ids(other)
    assert cause in study.cause(own)
    assert [is_done(study.store, run) for run in (parent, own, built_in)] == [True, False, True]


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        (".abs().mean()", ".abs().mean(0)", "line 7): loss should return a tensor of one number"),
        ("return super", "return 0 * torch.zeros(()) if True else super", "has no gradient"),
        ("noise = ", "self.noise = ", "method.py, line 11, in loss: AttributeError: Noisy"),
        ("random.random()", "random.rand()", "method.py, line 11, in loss: AttributeError"),
    ],
)
def test_a_method_that_fails(study, old, new, cause):
    study.edit("method.py", old, new)
    assert study.work("pretrain.other.kind=scratch") == [1, 0]
    assert cause in study.cause(study.ids()[0])
