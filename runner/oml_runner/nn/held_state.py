"""Save and restore what own code holds outside a `state_dict`, wherever it holds it.

At the start, every object that can be reached from some roots gets a name. A snapshot holds only
what has changed within those objects. A new process finds the same names, and changes its own
objects in place, so two references to one generator stay one.
"""

import functools
import gc
import io
import itertools
import logging
import pickle
import random
import zlib
from collections import deque
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from enum import Enum
from pathlib import PurePath
from types import (
    BuiltinMethodType,
    CellType,
    FunctionType,
    MemberDescriptorType,
    MethodType,
    ModuleType,
)
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.optim import Optimizer
from torch.optim.lr_scheduler import LRScheduler

from oml_runner.core.errors import OwnCodeError
from oml_runner.core.own import importing
from oml_runner.core.own.frames import PACKAGE_PREFIX
from oml_runner.core.own.inputs import is_own_module
from oml_runner.core.settings import Settings
from oml_runner.nn import safe_pickle

_SCALARS = (type(None), bool, int, float, complex, str, bytes, np.generic)
_GENERATORS = (torch.Generator, np.random.Generator, np.random.RandomState, random.Random)
_GLOBAL_GENERATORS = (torch.default_generator, np.random.rand.__self__, random.random.__self__)  # type: ignore[attr-defined]
"""These are seeded before each step, so they hold no state."""
_WRAPPED = {
    MethodType: ("__self__", "__func__"),
    BuiltinMethodType: ("__self__",),
    functools.partial: ("func", "args", "keywords"),
    functools.cached_property: ("func",),
    staticmethod: ("__func__",),
    classmethod: ("__func__",),
    property: ("fget",),
}
_WITHOUT_STATE = ("oml_runner.", "logging", "pathlib", "typing", "enum", "pydantic", "numpy")
_REBUILT_BY_TORCH = {"_flat_weights", "_flat_weight_refs"}
"""A recurrent layer lists its weights anew whenever they have been swapped."""
_CACHE = type(functools.cache(id))
_CODE = (type, ModuleType, FunctionType, _CACHE, *_WRAPPED)
_SEEN_THROUGH = (dict, list, tuple, set, deque, CellType, Tensor, np.ndarray, *_GENERATORS)
_CONSTANT = (frozenset, range, slice, Enum, PurePath, np.dtype, torch.dtype, torch.device)
_MISSING = object()

_Change = tuple[list[Any], dict[Any, Any], object]
"""An object's keys, its new parts, and any new content."""


class HeldState:
    def __init__(self, roots: Mapping[str, object], saved_elsewhere: Iterable[Tensor] = ()) -> None:
        """The values of the tensors `saved_elsewhere` are left out of snapshots."""
        self._elsewhere = {id(tensor) for tensor in saved_elsewhere}
        self._objects: dict[str, Any] = {}
        self._names: dict[int, str] = {}
        self._at_start: dict[str, tuple[dict[Any, Any], object]] = {}
        self._pickles: dict[str, int] = {}
        self._imports: list[tuple[str, importing.Statement]] = []
        self._add(roots)
        importing.listeners.add(self)

    def require_saveable(self) -> None:
        """Raise an `OwnCodeError` that names the first thing which a snapshot would miss."""
        for name, value in self._objects.items():
            is_output = isinstance(value, io.IOBase) and (value.closed or value.writable())
            if isinstance(value, Iterator) and not is_output:
                raise _unsaveable(name, value, "Keep a list and a position in it instead")
            if isinstance(value, _CACHE) and any(map(_holds_generator, gc.get_referents(value))):
                raise _unsaveable(name, value, "Keep its generator in a variable instead")

    def require_exact(self, under: str) -> None:
        """Raise if an object whose name starts so can change unseen, as a compiled one can, or
        if a new tensor is a view of another, which it wouldn't be after `restore`."""
        known = (*_SEEN_THROUGH, *_CODE, *_CONSTANT, logging.Logger, io.TextIOBase)
        for name, value in self._objects.items():
            is_known = isinstance(value, known) or _is_all_state(value) or name in self._pickles
            if name.startswith(under) and not is_known:
                raise _unsaveable(name, value, "Keep tensors instead")
        new = safe_pickle.tensors_in([parts for _, (_, parts, _) in self._changes("")], self._names)
        old = [value for value in self._objects.values() if isinstance(value, Tensor)]
        if _overlaps([*old, *new]) > _overlaps(old):
            raise _unsaveable(under, new[0], "Keep clones instead of views")

    def changed(self, under: str = "") -> bool:
        return next(self._changes(under), None) is not None

    def snapshot(self, under: str = "") -> dict[str, Any]:
        """Return the changes to the objects whose names start so, in a form for a checkpoint."""
        self.require_saveable()
        changes = dict(self._changes(under))
        try:
            dumped = safe_pickle.dump(changes, self._names)
        except safe_pickle.ERRORS:
            dumped = safe_pickle.dump(dict(self._without_caches(changes)), self._names)
        return dumped | {"imports": list(self._imports)}

    def _without_caches(self, changes: dict[str, _Change]) -> Iterator[tuple[str, _Change]]:
        """Drop the changes of library objects that pickle as before. They only filled a cache."""
        same = (n for n, was in self._pickles.items() if _checksum(self._objects[n]) == was)
        unchanged = tuple(f"{name}." for name in same)
        for name, change in changes.items():
            if not name.startswith(unchanged):
                for key, value in change[1].items():
                    if not safe_pickle.can_dump(value, self._names):
                        fix = "Make it before the first step, and don't replace it"
                        raise _unsaveable(f"{name}.{key}", value, fix)
                yield name, change

    @torch.no_grad()
    def restore(self, snapshot: Mapping[str, Any]) -> None:
        """Apply a snapshot to objects that are as they were at its start."""
        for importer, statement in snapshot["imports"]:
            if importer in self._objects:
                importing.repeat(self._objects[importer], statement)
        for name, (keys, parts, content) in safe_pickle.load(snapshot, self._objects).items():
            if name in self._objects:
                _set_parts(self._objects[name], keys, parts)
                if content is not None:
                    _set_content(self._objects[name], content)

    def on_import(
        self, importer: dict[str, Any], statement: importing.Statement, found: Iterable[object]
    ) -> None:
        """Take in what an `import` within a function has found, before the code can change it."""
        if name := self._names.get(id(importer)):
            known = len(self._objects)
            self._add({f"{statement}[{n}]": value for n, value in enumerate(found)})
            if len(self._objects) > known:
                self._imports.append((name, statement))

    def _add(self, roots: Mapping[str, object]) -> None:
        queue = deque(roots.items())
        while queue:
            name, value = queue.popleft()
            if isinstance(value, _SCALARS) or id(value) in self._names:
                continue
            name = _defined_as(value) or name
            while name in self._objects:
                name += "'"
            self._objects[name], self._names[id(value)] = value, name
            parts, links = _parts(value), _links(value)
            if (checksum := _checksum(value)) is not None:
                self._pickles[name], links["__dict__"] = checksum, vars(value)
            self._at_start[name] = parts, self._summary(value)
            # Other keys, such as the numbers of torch's hooks, may differ between processes.
            queue += (
                (f"{name}.{key if isinstance(key, str) else position}", part)
                for position, (key, part) in enumerate([*parts.items(), *links.items()])
                if not isinstance(part, _SCALARS)
            )

    def _summary(self, value: object) -> object:
        """Return something small that changes with the value's content."""
        if id(value) in self._elsewhere or (content := _content(value)) is None:
            return None
        if isinstance(content, Tensor):
            flat = content.to_dense().cpu().reshape(-1).contiguous()
            return content.shape, zlib.crc32(flat.view(torch.uint8).numpy().data)
        return zlib.crc32(pickle.dumps(content))

    def _changes(self, under: str) -> Iterator[tuple[str, _Change]]:
        for name, value in [item for item in self._objects.items() if item[0].startswith(under)]:
            (before, summary), now = self._at_start[name], _parts(value)
            new = {k: part for k, part in now.items() if not _same(before.get(k, _MISSING), part)}
            content = None if self._summary(value) == summary else _content(value)
            if new or content is not None or list(now) != list(before):
                yield name, (list(now), new, content)


def _unsaveable(name: str, value: object, fix: str) -> OwnCodeError:
    for hidden in (".__dict__", "._modules", ".__pydantic_private__"):
        name = name.replace(hidden, "")
    return OwnCodeError(
        f"{name} is a {type(value).__name__} that no checkpoint can hold, so a resumed run would "
        f"end with other numbers. {fix}"
    )


def _overlaps(tensors: list[Tensor]) -> int:
    """Count the tensors that begin within the memory of another."""
    dense = (t for t in tensors if not (t.is_sparse or nn.parameter.is_lazy(t)) and t.numel())
    spans = sorted((t.data_ptr(), t[(-1,) * t.ndim].data_ptr()) for t in dense)
    ends = itertools.accumulate((end for _, end in spans), max)
    return sum(start <= end for (start, _), end in zip(spans[1:], ends, strict=False))


def _holds_generator(cached: object) -> bool:
    values = cached.values() if isinstance(cached, dict) else [cached]
    return any(isinstance(value, _GENERATORS) for value in values)


def _same(old: object, new: object) -> bool:
    return old is new or (type(old) is type(new) and isinstance(old, _SCALARS) and bool(old == new))


def _is_namespace(value: object) -> bool:
    """Return whether it is the dict of a module's global variables."""
    return type(value) is dict and "__builtins__" in value


def _is_own_class(value: object) -> bool:
    return isinstance(value, type) and is_own_module(value.__module__)


def _defined_as(value: Any) -> str | None:
    """Name a module or a class as its author does, however it was reached."""
    if _is_namespace(value):
        name = value.get("__name__", "")
    elif _is_own_class(value):
        name = f"{value.__module__}.{value.__qualname__}"
    else:
        return None
    return str(name.partition(".")[2] if name.startswith(PACKAGE_PREFIX) else name)


def _is_all_state(value: object) -> bool:
    """Return whether all of an object's attributes are state, whatever they hold."""
    is_own = is_own_module(type(value).__module__) and not isinstance(value, (type, *_GENERATORS))
    return is_own or isinstance(value, nn.Module | Settings | Optimizer | LRScheduler)


def _checksum(value: object) -> int | None:
    """Sum up a library's object that is data. A handle, such as a file or a logger, gives None."""
    is_known = isinstance(value, (*_CODE, Tensor, *_GENERATORS)) or _is_all_state(value)
    if is_known or type(value).__module__.startswith(_WITHOUT_STATE):
        return None
    with suppress(Exception):  # An object's own way of being pickled may raise anything.
        return zlib.crc32(pickle.dumps(value)) if hasattr(value, "__dict__") else None
    return None


def _slots(value: object) -> list[str]:
    is_ours = isinstance(value, Settings) or is_own_module(type(value).__module__)
    owners = (owner for owner in type(value).__mro__ if is_ours and "__slots__" in vars(owner))
    members = (member for owner in owners for member in vars(owner).items())
    return [name for name, member in members if isinstance(member, MemberDescriptorType)]


def _parts(value: Any) -> dict[Any, Any]:
    """Return the references within a value that code can replace."""
    if _is_namespace(value) or _is_own_class(value):
        members = (value if isinstance(value, dict) else vars(value)).items()
        return {
            key: part
            for key, part in members
            if not (key.startswith("__") or isinstance(part, ModuleType))
        }
    if isinstance(value, dict):
        return {key: part for key, part in value.items() if key not in _REBUILT_BY_TORCH}
    if isinstance(value, set):
        return dict.fromkeys(value)
    if isinstance(value, list | deque):
        return dict(enumerate(value))
    if isinstance(value, np.ndarray) and value.dtype == object:
        return dict(enumerate(value.flat))
    if isinstance(value, CellType):
        names = ["cell_contents"]
    elif isinstance(value, Tensor):
        learns = isinstance(value, nn.Parameter) or (value.requires_grad and value.is_leaf)
        names = ["requires_grad", "grad"] if learns else []
    else:
        names = _slots(value)
    parts = {}
    for name in names:
        with suppress(AttributeError, ValueError):  # A slot or a cell may be empty.
            parts[name] = getattr(value, name)
    return parts


def _set_parts(value: Any, keys: list[Any], new: dict[Any, Any]) -> None:
    old = _parts(value)
    parts = {key: new.get(key, old.get(key)) for key in keys if key in new or key in old}
    if isinstance(value, dict):
        for key in old:
            del value[key]
        for key, part in parts.items():
            value[key] = part
    elif isinstance(value, set):
        value.clear()
        value.update(parts)
    elif isinstance(value, list | deque):
        value.clear()
        value.extend(parts.values())
    elif isinstance(value, np.ndarray):
        for position, part in new.items():
            value.flat[position] = part
    else:
        for key, part in new.items():
            (setattr if isinstance(value, type) else object.__setattr__)(value, key, part)


def _links(value: Any) -> dict[Any, Any]:
    """Return the references within a value that stay, and that may lead to more state."""
    if _is_namespace(value) or _is_own_class(value):
        members = (value if isinstance(value, dict) else vars(value)).items()
        return {
            key: part
            for key, part in members
            if isinstance(part, ModuleType) or (key[:2] == "__" and isinstance(part, FunctionType))
        }
    if isinstance(value, ModuleType):
        return {"__dict__": vars(value)} if is_own_module(value.__name__) else {}
    names: tuple[str, ...]
    if isinstance(value, FunctionType) and is_own_module(value.__globals__.get("__name__")):
        names = ("__globals__", "__closure__", "__defaults__", "__kwdefaults__", "__dict__")
    elif isinstance(value, FunctionType | _CACHE):
        names = ("__wrapped__",)
    else:
        names = _WRAPPED.get(type(value), ())
        if not names and _is_all_state(value):
            names = ("__dict__",)
    links: dict[Any, Any] = {name: getattr(value, name, None) for name in names}
    if isinstance(value, tuple):
        links |= enumerate(value)
    if isinstance(value, Settings) and value.definition:
        links["code"] = value.definition.value
    return links | {owner.__name__: owner for owner in type(value).__mro__ if _is_own_class(owner)}


def _content(value: Any) -> Any:
    """Return the numbers that change in place within a tensor, an array or a generator."""
    if any(value is generator for generator in _GLOBAL_GENERATORS):
        return None
    if isinstance(value, Tensor):
        return None if nn.parameter.is_lazy(value) or value.is_meta else value.detach()
    if isinstance(value, np.ndarray):
        # A read-only array, such as a large mapped file, can't change.
        return value.view(np.ndarray) if value.flags.writeable and value.dtype != object else None
    if isinstance(value, torch.Generator):
        return value.get_state()
    if isinstance(value, np.random.RandomState):
        return value.get_state(legacy=False)
    if isinstance(value, np.random.Generator):
        return value.bit_generator.state
    if isinstance(value, random.Random) and not isinstance(value, random.SystemRandom):
        return value.getstate()
    return None


def _set_content(value: Any, content: Any) -> None:
    if isinstance(value, Tensor):
        if (value.shape, value.dtype) != (content.shape, content.dtype):
            value.data = content.to(value.device)
        elif value.is_sparse or 0 not in value.stride():  # Else it is a view of another.
            value.copy_(content)
    elif isinstance(value, np.ndarray):
        value[...] = content
    elif isinstance(value, np.random.Generator):
        value.bit_generator.state = content
    else:
        (value.setstate if isinstance(value, random.Random) else value.set_state)(content)
