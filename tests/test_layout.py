"""The rules of the code's layout that import-linter doesn't hold."""

import importlib
import inspect
import pkgutil

import oml_runner


def is_ours(value):
    return inspect.isclass(value) and value.__module__.startswith("oml_runner.")


def test_no_class_has_more_than_three_ancestors_of_ours():
    modules = pkgutil.walk_packages(oml_runner.__path__, "oml_runner.")
    ancestors = {
        member.__name__: [parent.__name__ for parent in filter(is_ours, member.__mro__[1:])]
        for module in modules
        if not module.name.endswith("__main__")
        for member in filter(is_ours, vars(importlib.import_module(module.name)).values())
    }
    assert "EpisodicMethod" in ancestors["Oml"]
    assert {name: found for name, found in ancestors.items() if len(found) > 3} == {}
