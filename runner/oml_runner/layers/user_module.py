"""A user's `nn.Module` as a layer. Its output's shape is found by running it."""

from __future__ import annotations

from oml_runner import nn
from oml_runner.core.errors import OwnCodeError
from oml_runner.core.lazy import torch
from oml_runner.core.own.frames import calling_own_code
from oml_runner.core.seeds import SeedKey, seeded_globals
from oml_runner.core.wrapping import WrappedKind
from oml_runner.layers.base import Layer, LayerSummary, TensorSpec
from oml_runner.nn.init import Init

# Unlike 2 or 3, this is seldom the size of another dimension.
_TRIAL_SAMPLES = 7


class ModuleLayer(WrappedKind, Layer, extra="allow"):
    def summary(self, inputs: TensorSpec) -> LayerSummary:
        def summarised() -> LayerSummary:
            module, output = self._tried(inputs, ("summary",))
            weights = sum(weight.numel() for weight in module.parameters())
            norms = ("BatchNorm" in type(part).__name__ for part in module.modules())
            return LayerSummary(output, weights, None, any(norms))

        return self.once(inputs, summarised)

    def build(self, inputs: TensorSpec, init: Init, seed_key: SeedKey) -> torch.nn.Module:
        """Build the module with the starting weights that it gives itself, whatever `init` says."""
        return self._tried(inputs, seed_key)[0]

    def _tried(self, inputs: TensorSpec, seed_key: SeedKey) -> tuple[torch.nn.Module, TensorSpec]:
        """Return the module after one run, which also gives lazy modules their weights."""
        shape = [_TRIAL_SAMPLES, *inputs.shape]
        with seeded_globals(*seed_key):
            with calling_own_code(f"{self.title} can't be built"):
                module = self.call()
            if not isinstance(module, torch.nn.Module):
                found = type(module).__name__
                raise OwnCodeError(f"{self.title} should return an nn.Module, not {found}")
            block = nn.ForeignBlock(module)
            with calling_own_code(f"{self.title} fails on inputs of shape {shape}"):
                with torch.no_grad():
                    dtype = torch.int64 if inputs.integer else None
                    outputs = block.eval()(torch.zeros(shape, dtype=dtype))
                block.train()
        is_tensor = isinstance(outputs, torch.Tensor)
        if not (is_tensor and outputs.ndim > 1 and len(outputs) == shape[0] and outputs.numel()):
            found = f"the shape {list(outputs.shape)}" if is_tensor else type(outputs).__name__
            wanted = f"one tensor [{shape[0]}, ...] for inputs of shape {shape}"
            raise OwnCodeError(f"{self.title} should return {wanted}, but returns {found}")
        if not inputs.integer:  # Which tokens are valid is known only once there is data.
            with seeded_globals("trial"), calling_own_code(f"{self.title} fails"):
                nn.require_independent(self.title, block.eval(), torch.rand(shape))
            block.train()
        return block, TensorSpec(tuple(outputs.shape[1:]), not outputs.is_floating_point())
