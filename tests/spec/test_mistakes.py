"""Each mistake gets one line, with its file, its key and the likely fix."""

import tracemalloc

import pytest

from oml_runner.io.toml_file import MAX_BYTES
from oml_runner.study.configs import RunConfig
from support.commands import TINY_SINE, write_spec

IMAGES = TINY_SINE.replace('"sine"', '"omniglot"').replace("train_samples = 16", "")
CONV = '{ kind = "conv", channels = 4, stride = 2 }'


def grid_to(last):
    return f"{{ grid = {list(range(1, last + 1))} }}"


# What is written, the key that is blamed if it is another, and a part of the message.
MISTAKES = [
    ("pretrain.oml.stps = 5", "", "Did you mean 'steps'?"),
    ("pretrain.oml.Steps = 5", "", "Did you mean 'steps'?"),
    ("pretrain.oml.validation.evry = 5", "", "Did you mean 'every'?"),
    ("pretrain.oml.modle.init = 'torch'", "pretrain.oml.modle", "Did you mean 'model'?"),
    ("pretrain.oml.beta = 0.5", "", "another kind: srnn"),
    ("pretrain.oml.head_widths = [8]", "", "Did you mean model.head_widths?"),
    ("steps = 5", "", "Did you mean pretrain.LABEL.steps?"),
    ("sedes = [1]", "", "Did you mean 'seeds'?"),
    ("online.sgd.seeds = [1]", "", "top of the file"),
    ("online.sgd.lr = 0.1", "", "Did you mean 'lr_candidates'?"),
    ("online.sgd.onn = ['oml']", "", "Did you mean 'on'?"),
    ("model.encoder = [{ kind = 'linear', widht = 4 }]", "model.encoder[0].widht", "'width'?"),
    ("model.encoder = [{ width = 4 }]", "model.encoder[0].kind", "Choose from: backbone, conv"),
    ("pretrain.oml.kind = 'olm'", "", "Did you mean 'oml'?"),
    ("pretrain.oml.dataset.kind = 'sin'", "", "Did you mean 'sine'?"),
    ("pretrain.oml.reset = 'row'", "", "'rows'"),
    # Labels
    ("pretrain.olm.steps = 5", "pretrain.olm", "Did you mean 'oml'?"),
    ("online.sgd.on = ['OML']", "", "Did you mean 'oml'?"),
    ("online.sgd.on = 'oml'", "", 'as in ["oml"]'),
    ("pretrain.steps = 5", "", "as in pretrain.oml.steps"),
    ("pretrain.lr_0.1.kind = 'oml'", "pretrain.lr_0", '[pretrain."lr_0.1"]'),
    ('pretrain."a\\nb".kind = "oml"', 'pretrain."a\\nb"', "visible characters"),
    ("pretrain.grid.kind = 'oml'", "pretrain.grid", "kept for grids"),
    # Types and ranges
    ("pretrain.oml.steps = true", "", "an integer, not true"),
    ("pretrain.oml.steps = '5'", "", 'an integer, not "5"'),
    ("pretrain.oml.steps = 2e4", "", "Write 20000"),
    ("pretrain.oml.steps = 0", "", "greater than or equal to 1"),
    ("pretrain.oml.lr = nan", "", "finite"),
    ("pretrain.oml.lr = inf", "", "finite"),
    ("pretrain.oml.validation = 5", "", "a table, not 5"),
    ("pretrain.oml.model = 5", "", "a table of keys"),
    ("seeds = 3", "", "write [3]"),
    ("seeds = [1, 1]", "", "1 is listed twice"),
    ("model.encoder = []", "", "is empty"),
    ("online.sgd.evaluation.streams = 0", "", "greater than or equal to 1"),
    # Grids
    ("pretrain.oml.lr = [0.1, 0.2]", "", "write { grid = [0.1, 0.2] }"),
    ("pretrain.oml.kind = ['oml', 'srnn']", "", 'write { grid = ["oml", "srnn"] }'),
    ("model.head_widths = [[], [8]]", "", "write { grid = [[], [8]] }"),
    ("online.sgd.lr_candidates = { grid = [0.1, 0.2] }", "", "without `grid`"),
    ("pretrain.oml.lr = { gird = [0.1] }", "", "{ grid = [first, second] }"),
    ("pretrain.oml.lr = { grid = 0.1 }", "", "{ grid = [first, second] }"),
    ("pretrain.oml.lr = { grid = [] }", "", "empty"),
    ("pretrain.oml.lr = { grid = [1, 1.0] }", "", "twice"),
    ("pretrain.oml.lr = { grid = [{ grid = [1] }] }", "", "another grid"),
    ("pretrain.oml.lr = { grid = [1, -1, -2] }", "", "not -1"),
    ("seeds = { grid = [0, 1] }", "", "seeds = [0, 1, 2]"),
    ("model = { grid = [{}] }", "", "one of its keys"),
    # Keys that don't fit together
    (
        "pretrain.oml = { shots = 5, inner_batch_size = 2 }",
        "pretrain.oml.inner_batch_size",
        "must divide shots",
    ),
    ("pretrain.oml.remember = 2", "", "applies to images"),
    (
        "pretrain.oml = { order = 'shuffled', tasks = 1 }",
        "pretrain.oml.order",
        "nothing to shuffle",
    ),
    ("pretrain.oml = { query_from = 'both', truncate = 2 }", "pretrain.oml.truncate", "must be 0"),
    (
        "model.encoder = [{ kind = 'linear', width = 4, norm = 'batch' }]\n"
        "pretrain.oml = { kind = 'pretraining', batch_size = 1 }",
        "pretrain.oml.batch_size",
        "more than one sample",
    ),
    ("pretrain.oml.kind = 'anml'", "", "needs model.gate"),
    ("evaluation.learned = [11]", "", "dataset.ids is 10"),
    ("evaluation.frozen_layers = 3", "", "only 2 layers"),
    (f"model.encoder = [{CONV}]", "model.encoder[0]", "needs an image"),
    # Absurd values
    ("pretrain.oml.steps = 10_000_000_000", "", "less than or equal"),
    (f"pretrain.oml.lr = 1{'0' * 400}", "", "too large"),
    (f"pretrain.oml.steps = 0x{'f' * 9000}", "", "too large"),
    ("pretrain.oml.lr = 1e300", "", "too large"),
    ("dataset.test_functions = 1_000_000_000", "", "less than or equal"),
    ("model.head_widths = [100_000, 100_000]", "", "weights, past the limit"),
    ("model.encoder = [{ kind = 'linear', width = 999_999_999 }]", "model.encoder[0]", "weights"),
    ("dataset.ids = 1_000_000\nevaluation.test_samples = 100_000", "evaluation.test_samples", "TB"),
    ("pretrain.oml.shots = 1_000_000_000", "", "TB of memory"),
    ("online.r = { kind = 'ridge', random_features = 1000000 }", "online.r.random_features", "TB"),
    ("online.m = { kind = 'mer', replayed = 900000, batches = 80000 }", "online.m.replayed", "TB"),
]


@pytest.mark.parametrize(("line", "key", "fix"), MISTAKES, ids=[m[0][:50] for m in MISTAKES])
def test_a_mistake_gets_one_line(refusal, line, key, fix):
    write_spec(".", TINY_SINE, "parent")
    (message,) = refusal(text=f'extends = "parent"\n{line}').splitlines()
    assert message.startswith(f"tiny.toml: {key or line.partition(' =')[0]}: ")
    assert fix in message


@pytest.mark.parametrize(
    ("assignment", "start", "fix"),
    [
        ("pretrain.olm.steps=5", "--set: pretrain.olm:", "Did you mean 'oml'?"),
        ("pretrain.oml.steps=many", "--set: pretrain.oml.steps:", 'not "many"'),
        ("model.encoder=[{width=4}]", "--set: model.encoder[0].kind:", "required"),
        ("extends=quickstart", "--set: extends:", "top of the file"),
        ("steps", "--set steps:", "KEY=VALUE"),
        ("#=1", "--set #=1:", "isn't a key"),
        ("model.encoder[0].width=4", "--set model.encoder[0].width=4:", "as a whole"),
        ("model.encoder.0.width=4", "--set: model.encoder:", "as a whole"),
        ("online.sgd.on=[oml]", "--set online.sgd.on=[oml]:", "single ones"),
        (f"seeds={'9' * 30}", "--set seeds=999", "too large"),
    ],
)
def test_a_mistake_in_set_is_blamed_on_it(refusal, assignment, start, fix):
    (message,) = refusal(assignment).splitlines()
    assert message.startswith(start)
    assert fix in message


def test_set_never_drops_a_grid_to_reach_a_key_within_it(refusal):
    text = TINY_SINE.replace("steps = 5", "validation = { grid = [{ every = 1 }, { every = 2 }] }")
    message = refusal("pretrain.oml.validation.streams=2", text=text)
    assert "pretrain.oml.validation is a grid" in message


def test_convolutions_that_shrink_the_image_to_nothing(refusal):
    layers = f"pretrain.oml.model.encoder=[{CONV}, {CONV}, {CONV}]"
    message = refusal(layers, "dataset.image_size=8", text=IMAGES)
    assert "pretrain.oml.model.encoder[2]: this layer shrinks its 1×1 input" in message


def test_true_does_not_pass_for_one_symmetry(refusal):
    assert "1, 4 or 8" in refusal("dataset.symmetries=true", text=IMAGES)


def test_an_arm_that_nothing_evaluates(refusal):
    message = refusal("pretrain.other.kind=scratch", 'online.sgd.on=["oml"]')
    assert message.startswith("--set: pretrain.other: no online arm evaluates it")


def test_a_misspelt_extends_is_the_only_mistake(refusal):
    message = refusal(text='extend = "quickstart"')
    assert message == "tiny.toml: extend: unknown key. Did you mean 'extends'?"


def test_mistakes_are_listed_together_each_once_with_its_own_file(refusal):
    write_spec(".", TINY_SINE.replace("streams = 3", "streams = -3"), "parent")
    text = f"""extends = "parent"
    pretrain.oml.shots = {grid_to(9)}
    pretrain.srnn = {{ kind = "srnn", beta = 0 }}
    online.adam.kind = "adam"
    """
    lines = refusal("online.sgd.passes=2", text=text).splitlines()
    assert sorted(tuple(line.split(": ")[:2]) for line in lines) == [
        ("--set", "online.sgd.passes"),
        ("parent.toml", "evaluation.streams"),
        ("tiny.toml", "pretrain.srnn.beta"),
    ]


def test_a_flood_of_mistakes_is_cut_short(refusal):
    text = TINY_SINE + "".join(f"key{number} = 1\n" for number in range(5000))
    assert len(refusal(text=text).splitlines()) == 21


@pytest.mark.parametrize(
    "last_axes",
    [
        ["pretrain.oml.shots={grid=[1,2,3]}", "pretrain.oml.tasks={grid=[1,2,11]}"],
        ["pretrain.oml.shots={grid=[2,4,3]}", "pretrain.oml.inner_batch_size={grid=[1,2]}"],
    ],
    ids=["one value", "a pair of values"],
)
def test_a_mistake_in_a_big_grid_is_found_in_few_points(refusal, monkeypatch, last_axes):
    validated, validate = [], RunConfig.model_validate
    monkeypatch.setattr(RunConfig, "model_validate", lambda t: validated.append(1) or validate(t))
    others = [f"pretrain.oml.{key}={grid_to(10)}" for key in ("lr", "inner_lr", "queries", "steps")]
    assert len(refusal(*last_axes, *others).splitlines()) == 1
    assert 0 < len(validated) < 1000


def test_a_mistake_that_only_three_values_together_make_is_found(refusal):
    axes = "tasks={grid=[2,3]}", "shots={grid=[2,3]}", "inner_batch_size={grid=[1,2]}"
    overrides = [f"pretrain.oml.{axis}" for axis in axes]
    assert "pretrain.oml.inner_batch_size: must divide" in refusal(*overrides)


RATES = [number / 1000 for number in range(1, 1000)]
PAST_LIMITS = {
    "bytes": "#" * (MAX_BYTES + 1),
    "brackets": "a = " + "[" * 100_000,
    "lists": "a = " + "[" * 17 + "]" * 17,
    "dotted key": "a" + ".a" * 5000 + " = 1",
    "quoted key": "[a" + ' . "a"' * 5000 + "]",
    "grid": TINY_SINE + "".join(f"key{number} = {grid_to(10)}\n" for number in range(100)),
    "seeds": f"seeds = {list(range(1000))}\n{TINY_SINE}evaluation.streams = {grid_to(101)}",
    "arms": TINY_SINE + "".join(f"[online.a{number}]\nkind = 'sgd'\n" for number in range(200)),
    "candidates": f"{TINY_SINE}[online.mer]\nkind = 'mer'\n"
    + "".join(f"{name}_candidates = {RATES}\n" for name in ("lr", "within", "across")),
}


@pytest.mark.parametrize("limit", PAST_LIMITS)
def test_a_limit_is_stated_and_refused_in_little_memory(refusal, limit):
    tracemalloc.start()
    try:
        message = refusal(text=PAST_LIMITS[limit])
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert message.startswith("tiny.toml: ")
    assert "limit of" in message
    assert peak < 10 * 1024**2
