"""The rules of structure that the import-linter contract in pyproject.toml can't hold."""

import graphlib
import importlib
import inspect
import os
from collections import Counter

import grimp
import pytest

from support.commands import run, write_spec

PACKAGES = ("oml_runner", "oml_analysis")
MOST_ANCESTORS = 3


@pytest.fixture(scope="module")
def graph():
    """Every import statement, also those inside functions and those for types."""
    return grimp.build_graph(*PACKAGES, include_external_packages=True, cache_dir=None)


def is_ours(module):
    return module.partition(".")[0] in PACKAGES


@pytest.fixture(scope="module")
def classes(graph):
    modules = map(importlib.import_module, filter(is_ours, graph.modules))
    return {
        member
        for module in modules
        for member in vars(module).values()
        if inspect.isclass(member) and member.__module__ == module.__name__
    }


def test_no_files_import_each_other_in_a_cycle(graph):
    imports = {module: graph.find_modules_directly_imported_by(module) for module in graph.modules}
    assert imports["oml_runner.cli.run"]
    # This raises an error that lists the files of a cycle.
    graphlib.TopologicalSorter(imports).prepare()


def test_no_class_has_more_than_three_ancestors_of_ours(classes):
    ancestors = {
        cls.__qualname__: [base.__name__ for base in cls.__mro__[1:] if is_ours(base.__module__)]
        for cls in classes
    }
    assert ancestors["Oml"]
    assert {name: bases for name, bases in ancestors.items() if len(bases) > MOST_ANCESTORS} == {}


def test_no_two_public_classes_share_a_name(classes):
    names = Counter(cls.__name__ for cls in classes)
    assert [name for name, count in names.items() if count > 1 and name[0] != "_"] == []


def test_only_the_slurm_back_end_imports_submitit(graph):
    importers = graph.find_modules_that_directly_import("submitit")
    assert importers
    assert importers <= graph.find_descendants("oml_runner.run.slurm")


def test_the_runner_never_imports_analysis(graph):
    assert graph.chain_exists("oml_analysis", "oml_runner", as_packages=True)
    assert not graph.chain_exists("oml_runner", "oml_analysis", as_packages=True)


def loaded_by(command, folder):
    """Return the packages that a command imports. With this variable, it isn't forked."""
    done = run(*command.split(), cwd=folder, env=os.environ | {"PYTHONPROFILEIMPORTTIME": "1"})
    modules = (line.rpartition("|")[2].strip() for line in done.stderr.splitlines())
    loaded = {module.partition(".")[0] for module in modules}
    assert "oml_runner" in loaded
    return loaded


@pytest.mark.parametrize(
    "command",
    [
        "oml-run --help",
        "oml-run omniglot_grid --dry-run",
        "oml-specs copy quickstart",
        "oml-specs schema",
        "oml-jobs --help",
        "oml-results --help",
        "oml-analyze --help",
    ],
)
def test_light_commands_load_neither_torch_nor_submitit(command, tmp_path):
    assert not loaded_by(command, tmp_path) & {"torch", "submitit"}


def test_only_the_workers_of_a_study_load_torch(tmp_path):
    write_spec(tmp_path)
    for command in (
        "oml-run tiny.toml --cluster slurm --dry-run",
        "oml-run tiny.toml --device cpu",
        "oml-jobs status",
        "oml-results list",
        "oml-analyze results",
    ):
        assert "torch" not in loaded_by(command, tmp_path), command
