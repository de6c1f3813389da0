"""`oml-specs`, and the schema that it prints."""

import json
import tomllib
from pathlib import Path

import jsonschema
import pytest
from typer.testing import CliRunner

from oml_runner.cli.specs import app
from oml_runner.study.spec import shipped
from oml_runner.study.spec.study import expand
from support.commands import run, write_spec


def oml_specs(*arguments, expect=0):
    done = CliRunner().invoke(app, arguments, catch_exceptions=False)
    assert done.exit_code == expect, done.output
    return done.output


def files():
    return {str(path): path.read_bytes() for path in Path().rglob("*") if path.is_file()}


def test_list_shows_every_spec_and_profile_with_what_it_is_for():
    listed = " ".join(oml_specs("list").split())
    for name in shipped.names("specs"):
        assert f"{name} {expand(name).description[:20]}" in listed
    assert "cpu An example for a site without GPUs." in listed
    assert all(f" {name} " in listed for name in shipped.names("slurm"))


@pytest.mark.parametrize("name", shipped.names("specs"))
def test_a_copy_is_the_same_study_and_needs_no_shipped_file(name, tmp_path, monkeypatch):
    original = expand(name)
    oml_specs("copy", name, "first/mon étude 5%")
    Path("first").rename("moved")
    monkeypatch.setattr(shipped, "folder", lambda _: tmp_path / "absent")
    assert expand("moved/mon étude 5%.toml").points == original.points


def test_editing_a_copied_parent_changes_that_copy_alone():
    for name in ("one", "two"):
        oml_specs("copy", "omniglot_srnn_beta", name)
    parent = Path("one_base/paper_encoder.toml")
    assert parent.read_text().startswith("# The paper's image network")
    parent.write_text(parent.read_text().replace("image_size = 84", "image_size = 96"))
    sizes = [expand(name).points[0].config.dataset.image_size for name in ("one", "two")]
    assert sizes == [96, 84]


@pytest.mark.parametrize(
    ("arguments", "written"),
    [
        (["quickstart"], "quickstart.toml"),
        (["quickstart.toml", "mine.toml"], "mine.toml"),
        (["quickstart", "v1.2"], "v1.2.toml"),
        (["quickstart", "folder"], "folder/quickstart.toml"),
        (["quickstart", "new/"], "new/quickstart.toml"),
        (["quickstart", "~/mine"], "folder/mine.toml"),
        (["preemptible"], "slurm/preemptible.toml"),
    ],
)
def test_where_a_copy_goes(arguments, written, tmp_path, monkeypatch):
    Path("folder").mkdir()
    monkeypatch.setenv("HOME", str(tmp_path / "folder"))
    assert written in oml_specs("copy", *arguments)
    assert [name for name in files() if "_base/" not in name] == [written]


@pytest.mark.parametrize("taken", ["mine.toml", "mine_base/paper_encoder.toml", "mine_base"])
def test_a_copy_overwrites_nothing_and_leaves_no_part(taken):
    Path(taken).parent.mkdir(exist_ok=True)
    Path(taken).write_text("precious")
    assert taken in oml_specs("copy", "omniglot_grid", "mine", expect=2)
    assert files() == {taken: b"precious"}


def test_copying_a_misspelt_name():
    assert "Did you mean 'quickstart'?" in oml_specs("copy", "quikstart", expect=2)


@pytest.fixture(scope="module")
def schema():
    printed = json.loads(run("oml-specs", "schema").stdout)
    jsonschema.Draft7Validator.check_schema(printed)
    return jsonschema.Draft7Validator(printed)


@pytest.mark.parametrize(
    "path",
    [p for c in shipped.SPEC_COLLECTIONS for p in sorted(shipped.folder(c).rglob("*.toml"))],
    ids=lambda p: p.stem,
)
def test_the_schema_accepts_every_shipped_file(schema, path):
    schema.validate(tomllib.loads(path.read_text(encoding="utf-8")))


@pytest.mark.parametrize(
    "line",
    [
        "pretrain.oml.steps = 5",
        "pretrain.new.kind = { grid = ['oml', 'maml_rep'] }",
        "pretrain.oml.validation = { grid = [{ every = 1 }, { every = 2 }] }",
        "pretrain.oml.dataset.ids = { grid = [10, 20] }",
        "model.head_widths = [8, { grid = [4, 8] }]",
        "model.encoder = [{ kind = 'linear', width = { grid = [4, 8] } }]",
        "model.encoder = [{ kind = 'torch.nn:LazyLinear', out_features = { grid = [4, 8] } }]",
        "pretrain.own = { kind = 'oml_runner:Oml', model.init = 'torch' }",
        "pretrain.a = {kind = 'through_learner', learner = {kind = 'sgd', lr_candidates = [1]}}",
        "online.adam = { kind = 'adam', on = ['oml'], evaluation.frozen_layers = 'encoder' }",
    ],
)
def test_the_schema_accepts_what_the_runner_does(schema, line):
    text = f'extends = "quickstart"\n{line}'
    assert expand(write_spec(".", text)).points
    schema.validate(tomllib.loads(text))


@pytest.mark.parametrize(
    "line",
    [
        "extend = 'quickstart'",
        "seeds = { grid = [0, 1] }",
        "dataset.kind = 'omniglott'",
        "dataset = { kind = 'sine', image_size = 28 }",
        "dataset.jitter.degres = 1",
        "model.encoder = [{ kind = 'conv', chanels = 4 }]",
        "evaluation.tune_on = 'test'",
        "pretrain.oml.stps = 5",
        "pretrain.oml.steps = 0",
        "pretrain.oml.steps = true",
        "pretrain.oml.lr = 0",
        "pretrain.oml.lr = [0.1, 0.2]",
        "pretrain.oml.lr = { grid = [] }",
        "pretrain.oml.lr = { grid = [0.1, 0.1] }",
        "pretrain.oml.lr = { gird = [0.1] }",
        "pretrain.oml.lr = { grid = ['fast'] }",
        "pretrain.oml = { kind = 'oml', beta = 0.1 }",
        "pretrain.oml.model.head_width = []",
        "pretrain.oml.on = ['oml']",
        "online.sgd.model.head_widths = []",
    ],
)
def test_the_schema_rejects_mistakes(schema, line):
    assert not schema.is_valid(tomllib.loads(line))


def test_the_schema_explains_every_key(schema):
    for model in [schema.schema, *schema.schema["definitions"].values()]:
        unexplained = {k for k, field in model["properties"].items() if "description" not in field}
        assert unexplained <= {"kind", "dataset", "model", "evaluation"}
