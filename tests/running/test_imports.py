"""Who may import what."""

import ast
import os
import subprocess
import sys
from collections import Counter
from pathlib import Path

import pytest

import oml_analysis
import oml_runner
from support.commands import run

PACKAGE = Path(oml_runner.__file__).parent
SOURCES = {
    ".".join(path.relative_to(PACKAGE.parent).with_suffix("").parts).removesuffix(".__init__"): path
    for path in sorted(PACKAGE.rglob("*.py"))
}


def own(*names):
    return [f"oml_runner.{name}" for name in names]


def within(modules, packages):
    return {m for m in modules for package in packages if f"{m}.".startswith(f"{package}.")}


def loaded_by(modules):
    """What a fresh interpreter has loaded after importing these."""
    code = f"import sys, {', '.join(sorted(modules))}; print(*sys.modules)"
    return set(subprocess.check_output([sys.executable, "-c", code], text=True).split())


def named_in(module):
    """What a module's import statements name, also those inside functions."""
    for node in ast.walk(ast.parse(SOURCES[module].read_text(encoding="utf-8"))):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


@pytest.mark.parametrize(
    "command",
    [
        "oml-run --help",
        "oml-run omniglot_grid --dry-run",
        "oml-specs copy quickstart",
        "oml-jobs --help",
        "oml-results --help",
        "oml-analyze --help",
    ],
)
def test_light_commands_load_neither_torch_nor_submitit(command, tmp_path):
    done = run(*command.split(), cwd=tmp_path, env=os.environ | {"PYTHONPROFILEIMPORTTIME": "1"})
    loaded = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert "oml_runner" in loaded
    assert not within(loaded, ["torch", "submitit"])


def test_only_the_modules_that_run_networks_load_torch():
    light = SOURCES.keys() - within(
        SOURCES,
        own(
            "learning", "worker", "api.evaluation", "api.given", "api.meta_loss", "api.own_encoder"
        ),
    )
    assert "torch" not in loaded_by(light)


def test_learning_knows_nothing_of_files_or_jobs():
    loaded = loaded_by(within(SOURCES, own("learning")))
    assert "torch" in loaded
    assert not within(loaded, own("storage.store", "planning", "execution", "worker"))


def test_only_the_slurm_back_end_imports_submitit():
    importers = {module for module in SOURCES if within(named_in(module), ["submitit"])}
    assert importers
    assert importers == within(importers, own("execution.slurm"))


def test_the_runner_never_imports_analysis():
    assert not [module for module in SOURCES if within(named_in(module), ["oml_analysis"])]


def test_only_the_commands_import_the_commands():
    importers = {module for module in SOURCES if within(named_in(module), own("cli"))}
    assert importers == within(importers, own("cli"))


def test_no_two_public_classes_share_a_name():
    paths = [*SOURCES.values(), *Path(oml_analysis.__file__).parent.rglob("*.py")]
    nodes = (node for path in paths for node in ast.parse(path.read_text(encoding="utf-8")).body)
    names = Counter(node.name for node in nodes if isinstance(node, ast.ClassDef))
    assert [name for name, count in names.items() if count > 1 and name[0] != "_"] == []
