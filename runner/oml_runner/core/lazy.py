"""Heavy libraries that load on first use, so that planning and the commands don't wait for them.

`importlib`'s own lazy modules lie in `sys.modules`, where any scan of that table would load them.
"""

import functools
import importlib
from types import ModuleType
from typing import TYPE_CHECKING, Any

__all__ = ["PIL", "F", "Image", "ImageOps", "NDArray", "Tensor", "np", "torch"]


class _LazyModule:
    def __init__(self, name: str) -> None:
        self._name = name

    @functools.cached_property
    def _module(self) -> ModuleType:
        return importlib.import_module(self._name)

    def __getattr__(self, attribute: str) -> Any:
        return getattr(self._module, attribute)


if TYPE_CHECKING:
    import numpy as np
    import PIL
    import torch
    import torch.nn.functional as F
    from numpy.typing import NDArray
    from PIL import Image, ImageOps
    from torch import Tensor
else:
    np, torch, F = map(_LazyModule, ("numpy", "torch", "torch.nn.functional"))
    PIL, Image, ImageOps = map(_LazyModule, ("PIL", "PIL.Image", "PIL.ImageOps"))
    Tensor, NDArray = Any, list  # These two serve annotations only.
