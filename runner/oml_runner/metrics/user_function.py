"""A user's function of `(outputs, targets)`, as a metric."""

from __future__ import annotations

import inspect
from typing import Any, ClassVar

from oml_runner.core.errors import OwnCodeError
from oml_runner.core.lazy import Tensor, np, torch
from oml_runner.core.own.frames import blaming_own_code
from oml_runner.core.own.signature import Signature
from oml_runner.core.seeds import seeded_globals
from oml_runner.core.wrapping import WrappedKind
from oml_runner.metrics.base import Metric


class FunctionMetric(WrappedKind, Metric, extra="allow"):
    needs_classes: ClassVar = False

    @classmethod
    def accepts(cls, value: Any) -> bool:
        return callable(value) and not inspect.isclass(value)

    @classmethod
    def signature(cls) -> Signature:
        def checked() -> Signature:
            return Signature(cls.definition, ("outputs", "targets"))

        return cls.definition.remembered((Signature, Metric), checked)

    def measure(self, outputs: Tensor, targets: Tensor) -> float:
        with seeded_globals("metric"), blaming_own_code():
            found = self.call(outputs.clone(), targets.clone())
        if isinstance(found, torch.Tensor | np.ndarray | np.generic):
            if found.reshape(-1).shape != (1,):
                raise self._refusal(f"the shape {list(found.shape)}. Take its mean")
            found = found.item()
        if not isinstance(found, int | float):
            raise self._refusal(type(found).__name__)
        return float(found)

    def _refusal(self, found: str) -> OwnCodeError:
        return OwnCodeError(f"{self.title} should return one number, but returns {found}")
