"""Turn Python objects into tensors, which a checkpoint can hold, and back.

Objects that exist on both sides travel as their names. Besides those, only containers, numbers,
generators and torch's own parts can be built, so that loading imports nothing else.
"""

import io
import pickle
from collections.abc import Mapping
from contextlib import suppress
from types import BuiltinFunctionType, FunctionType
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

ERRORS = (pickle.PicklingError, TypeError, AttributeError)
"""What `dump` raises for an object that it can't store."""

_TORCH_PARTS = ("torch.nn.modules.", "torch.optim.", "torch.distributions.")
_BUILDABLE = {
    "builtins": {"complex", "dict", "float", "frozenset", "int", "list", "range", "set", "slice"},
    "collections": {"Counter", "OrderedDict", "defaultdict", "deque"},
    "numpy": {"_frombuffer", "_reconstruct", "dtype", "ndarray", "scalar"},
    "pathlib": {"PosixPath"},
    "random": {"Random"},
    "torch": {"Size", "device"},
    "types": {"SimpleNamespace"},
}


def dump(value: object, names: Mapping[int, str]) -> dict[str, Any]:
    """Return the value as tensors. `names` has the name of each known object, by its `id`."""
    pickler = _Pickler(file := io.BytesIO(), names)
    pickler.dump(value)
    # The bytes become a tensor, because older versions of torch can't load them.
    pickled = torch.from_numpy(np.frombuffer(file.getvalue(), np.uint8).copy())
    return {"pickle": pickled, "tensors": pickler.tensors}


def can_dump(value: object, names: Mapping[int, str]) -> bool:
    try:
        dump(value, names)
    except ERRORS:
        return False
    return True


def tensors_in(value: object, names: Mapping[int, str]) -> list[Tensor]:
    """Return the tensors without a name, as far as the value can be dumped."""
    with suppress(*ERRORS):
        (pickler := _Pickler(io.BytesIO(), names)).dump(value)
    return [found for found, _ in pickler.described.values() if isinstance(found, Tensor)]


def load(dumped: Mapping[str, Any], objects: Mapping[str, object]) -> Any:
    return _Unpickler(dumped, objects).load()


def _is_buildable(module: str, name: str) -> bool:
    is_part = module.startswith(_TORCH_PARTS) and name.isidentifier() and name[0].isupper()
    is_generator = module.startswith("numpy.random.") and name.isidentifier()
    return is_part or is_generator or name in _BUILDABLE.get(module.partition(".")[0], ())


class _Pickler(pickle.Pickler):
    def __init__(self, file: io.BytesIO, names: Mapping[int, str]) -> None:
        super().__init__(file, protocol=4)
        self._names = names
        self.tensors: list[Tensor] = []
        # Each object is kept beside its description, so that no other can take its id.
        self.described: dict[int, tuple[object, object]] = {}

    def persistent_id(self, value: Any) -> object:
        if name := self._names.get(id(value)):
            return name
        if isinstance(value, Tensor | torch.Generator | torch.dtype):
            if id(value) not in self.described:
                self.described[id(value)] = value, self._describe(value)
            return self.described[id(value)][1]
        return None

    def _describe(self, value: Tensor | torch.Generator | torch.dtype) -> object:
        if isinstance(value, torch.dtype):
            self.tensors.append(torch.empty(0, dtype=value))
            return "dtype", len(self.tensors) - 1, "cpu", False
        if isinstance(value, torch.Generator):
            self.tensors.append(value.get_state())
            return "generator", len(self.tensors) - 1, value.device.type, False
        learns = value.is_leaf and value.requires_grad
        gradient = self.persistent_id(value.grad) if learns else None
        self.tensors.append(value.detach().to("cpu", copy=True))
        kind = "parameter" if isinstance(value, nn.Parameter) else "tensor"
        return kind, len(self.tensors) - 1, value.device.type, learns, gradient

    def reducer_override(self, value: Any) -> Any:
        is_code = isinstance(value, type | FunctionType | BuiltinFunctionType)
        if is_code and not _is_buildable(str(value.__module__), value.__qualname__):
            raise pickle.PicklingError(value.__qualname__)
        return NotImplemented


class _Unpickler(pickle.Unpickler):
    def __init__(self, dumped: Mapping[str, Any], objects: Mapping[str, object]) -> None:
        super().__init__(io.BytesIO(dumped["pickle"].numpy().tobytes()))
        self._tensors, self._objects = dumped["tensors"], objects
        self._built: dict[object, object] = {}

    def persistent_load(self, description: Any) -> object:
        if isinstance(description, str):
            return self._objects[description]
        if description not in self._built:
            self._built[description] = self._build(*description)
        return self._built[description]

    def _build(
        self, kind: str, position: int, device: str, learns: bool, gradient: object = None
    ) -> object:
        tensor = self._tensors[position]
        device = device if torch.cuda.is_initialized() else "cpu"  # type: ignore[no-untyped-call]
        if kind == "dtype":
            return tensor.dtype
        if kind == "generator":
            return torch.Generator(device).set_state(tensor)
        tensor = tensor.to(device, copy=True).requires_grad_(learns)
        tensor = nn.Parameter(tensor, learns) if kind == "parameter" else tensor
        tensor.grad = self.persistent_load(gradient) if gradient else None
        return tensor

    def find_class(self, module: str, name: str) -> Any:
        if not _is_buildable(module, name):
            raise pickle.UnpicklingError(f"a checkpoint can't hold {module}.{name}")
        return super().find_class(module, name)
