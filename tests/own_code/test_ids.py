"""An edit makes new ids for the runs that it can affect, and nothing else does."""

import ast
import codecs
import sys

import pytest

from oml_runner.core.own.source import ModuleText, SourceCode
from own_code.study import FILES, SPEC, OwnStudy


def kept(study, before, *overrides):
    """Whether the pretraining and the evaluation still have their ids."""
    return [old == new for old, new in zip(before, study.ids(*overrides), strict=True)]


@pytest.mark.parametrize(
    ("name", "old", "new", "expected"),
    [
        ("learner.py", "0.01 *", "0.02 *", [True, False]),
        ("method.py", ".abs()", ".square()", [False, False]),
        ("layers.py", "nn.Tanh", "nn.ReLU", [False, False]),
        ("parts/noise.py", "Dropout(rate)", "Dropout(rate / 2)", [False, False]),
        ("data.py", "noise=0.3", "noise=0.4", [False, False]),
    ],
)
def test_an_edit(study, name, old, new, expected):
    before = study.ids()
    study.edit(name, old, new)
    assert kept(study, before) == expected


def test_comments_docstrings_layout_and_other_files_change_nothing(study):
    before = study.ids()
    for name in FILES:
        study.write(
            name, '"""About it."""\n# A note.\n' + ast.unparse(ast.parse(study_file(study, name)))
        )
    study.edit("method.py", "= 0.1\n", '= 0.1\n    """Its weight."""\n')
    study.edit(
        "learner.py", "def predict(self, inputs):", 'def predict(self, inputs):\n        "Why."'
    )
    study.write("unrelated.py", "raise SystemExit")
    assert study.ids() == before


def study_file(study, name):
    return (study.folder / name).read_text(encoding="utf-8")


def test_a_file_as_windows_saves_it_is_the_same_code(study):
    before, text = study.ids(), study_file(study, "learner.py")
    content = codecs.BOM_UTF8 + f"# Größe\n{text}".replace("\n", "\r\n").encode()
    (study.folder / "learner.py").write_bytes(content)
    assert study.ids() == before


def test_the_folder_the_files_name_and_the_spelling_of_a_default_change_nothing(study, tmp_path):
    moved = OwnStudy(
        tmp_path / "mes études", SPEC.replace("learner.py", "./sub/my-learner v1.2.py")
    )
    moved.with_files(FILES | {"sub/my-learner v1.2.py": FILES["learner.py"]})
    assert moved.ids("dataset.noise=0.3", "pretrain.mine.penalty=0.1") == study.ids()
    assert study.ids("online.mine.margin_candidates=[0, 1]") == study.ids()


def test_settings_and_names_count(study):
    before = study.ids()
    assert kept(study, before, "online.mine.margin_candidates=[0.5]") == [True, False]
    assert kept(study, before, "pretrain.mine.penalty=0.2") == [False, False]
    study.write("two.py", "from learner import *\nclass A(Perceptron): pass\nclass B(A): pass")
    assert study.ids("online.mine.kind=two.py:A") != study.ids("online.mine.kind=two.py:B")


def test_a_data_file_counts_by_the_arrays_that_come_of_it(study):
    study.edit("data.py", "noise *", "float(pathlib.Path('noise.txt').read_text()) *")
    study.edit("data.py", "import numpy", "import pathlib\nimport numpy")
    study.write("noise.txt", "0.3")
    before = study.ids()
    study.write("noise.txt", "0.30")
    assert study.ids() == before
    study.write("noise.txt", "0.4")
    assert kept(study, before) == [False, False]


@pytest.mark.parametrize("declaration", ["revision = 1", "revision: int = 1"])
@pytest.mark.parametrize(
    ("name", "line", "edit", "expected"),
    [
        ("learner.py", "(nn.Module):", ("0.01 *", "0.02 *"), [True, False]),
        ("method.py", "(Oml):", (".abs()", ".square()"), [False, False]),
    ],
)
def test_a_declared_revision_stands_for_the_source(study, declaration, name, line, edit, expected):
    study.edit(name, line, f"{line}\n    {declaration}")
    before = study.ids()
    study.edit(name, *edit)
    assert study.ids() == before
    study.edit(name, declaration, declaration.replace("1", "2"))
    assert kept(study, before) == expected


def test_an_inherited_revision_does_not_hide_an_edit(study):
    study.edit("learner.py", "(nn.Module):", "(nn.Module):\n    revision = 1")
    study.write("child.py", "import learner\nclass Child(learner.Perceptron):\n    rate = 1")
    before = study.ids("online.mine.kind=child.py:Child")
    study.edit("child.py", "rate = 1", "rate = 2")
    assert kept(study, before, "online.mine.kind=child.py:Child") == [True, False]


def test_editing_a_learner_retrains_what_was_trained_through_it(study):
    through = 'pretrain.mine={kind="through_learner",learner={kind="learner.py:Perceptron"}}'
    study.text = SPEC.replace("method.py:Noisy", "oml")
    before = study.ids(through)
    study.edit("learner.py", "0.01 *", "0.02 *")
    assert kept(study, before, through) == [False, False]


def test_a_file_in_a_folder_counts_with_what_it_imports_from_beside_the_spec(study):
    study.write("models/top.py", "from models.base import Perceptron")
    study.write("models/base.py", FILES["learner.py"])
    before = study.ids(kind := "online.mine.kind=models/top.py:Perceptron")
    study.edit("models/base.py", "0.01", "0.02")
    assert kept(study, before, kind) == [True, False]


def test_a_kind_is_relative_to_the_spec_that_wrote_it(study, tmp_path):
    text = f'extends = "../{study.spec.name}"\nonline.other.kind = "learner.py:Perceptron"'
    child = OwnStudy(tmp_path / "child", text)
    child.write("learner.py", FILES["learner.py"].replace("0.01", "0.5"))
    points = child.plan().study.points
    paths = [p.config.online.definition.source.modules["learner"].path for p in points]
    assert [path.resolve().parent for path in paths] == [tmp_path, tmp_path / "child"]
    assert child.ids()[:2] == study.ids()


@pytest.mark.parametrize("folder", [".", "elsewhere", "site-packages"])
def test_a_module_of_a_package_counts_with_what_it_imports(study, folder, monkeypatch):
    package = f"lab_{folder[:4].strip('.')}"
    study.write(f"{folder}/{package}/__init__.py", "")
    study.write(f"{folder}/{package}/base.py", FILES["learner.py"])
    study.write(f"{folder}/{package}/unused.py", "a = 1")
    study.write(f"{folder}/{package}/top.py", "from .base import Perceptron")
    if folder != ".":
        monkeypatch.syspath_prepend(study.folder / folder)
    kind = f"online.mine.kind={package}.top:Perceptron"
    try:
        before = study.ids(kind)
        study.edit(f"{folder}/{package}/unused.py", "1", "2")
        assert study.ids(kind) == before
        study.edit(f"{folder}/{package}/base.py", "0.01", "0.02")
        assert kept(study, before, kind) == [True, False]
    finally:
        for name in [name for name in sys.modules if name.startswith(package)]:
            del sys.modules[name]


def test_the_hash_of_a_syntax_tree_is_pinned():
    """If it changed, as `ast.dump` does between Pythons, all own code would count as edited."""
    text = "class A(B):\n    def f(self, x=1.0, *, y=None):\n        return f'{x:>3}' or [*y]\n"
    source = SourceCode(main="a", modules={"a": ModuleText(path="a.py", text=text)})
    assert source.syntax_id == "d55bb250d248f2e0"
