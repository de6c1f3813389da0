"""The modules of single layers. Their attributes' names key checkpoints and seed weights."""

from collections.abc import Sequence
from typing import Self, cast

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from oml_runner.core.seeds import SeedKey, torch_generator
from oml_runner.nn.fast import winograd
from oml_runner.nn.init import Init, draw


class Block(nn.Module):
    """A convolution or a linear map, and what follows it."""

    def __init__(
        self,
        map: nn.Conv2d | nn.Linear,
        norm: nn.Module | None,
        relu: bool,
        pool: int = 1,
        residual: bool = False,
    ) -> None:
        super().__init__()
        # Checkpoints list the parameters in this order.
        self.norm, self.map = norm, map
        self.flattens = isinstance(map, nn.Linear)
        self.relu, self.pool, self.residual = relu, pool, residual

    @property
    def is_bare(self) -> bool:
        """Whether only a ReLU follows its map."""
        return self.relu and self.norm is None and self.pool == 1 and not self.residual

    def drawn(self, init: Init, seed_key: SeedKey) -> Self:
        *context, name = seed_key
        draw(self.map.weight, self.map.bias, init, torch_generator(*context, f"{name}.map"))
        self.to(memory_format=torch.channels_last)  # type: ignore[call-overload]
        return self

    def forward(self, inputs: Tensor) -> Tensor:
        if not inputs.is_floating_point():
            inputs = inputs.to(self.map.weight.dtype)
        outputs: Tensor = self.map(inputs.flatten(1)) if self.flattens else self._convolve(inputs)
        if self.norm is not None:
            # Under vmap, torch's norms get channels-last inputs wrong, in part without an error.
            outputs = self.norm(outputs if self.training else outputs.contiguous())
        if self.residual:
            outputs = outputs + inputs
        if self.pool > 1:
            # Pooling commutes with ReLU, which then has fewer values to visit.
            outputs = F.max_pool2d(outputs, self.pool)
        return outputs.relu_() if self.relu else outputs

    def _convolve(self, inputs: Tensor) -> Tensor:
        conv = self.map
        assert isinstance(conv, nn.Conv2d)
        if winograd.pays(conv, inputs):
            return winograd.convolve(conv, inputs)
        if conv.kernel_size != (1, 1) or conv.stride == (1, 1) or conv.in_channels >= 16:
            return cast(Tensor, conv(inputs))
        # On a CPU, torch's gradient of such a convolution writes past the end of its memory.
        # Skipping the pixels beforehand gives the same outputs.
        stride, padded = conv.stride[0], F.pad(inputs, [int(conv.padding[0])] * 4)
        return F.conv2d(padded[..., ::stride, ::stride], conv.weight, conv.bias)


class ResidualBlock(nn.Module):
    def __init__(
        self, body: Sequence[nn.Module], shortcut: Sequence[nn.Module], slope: float, pool: int
    ) -> None:
        super().__init__()
        self.body, self.shortcut = nn.ModuleList(body), nn.Sequential(*shortcut)
        self.slope, self.pool = slope, pool

    def forward(self, inputs: Tensor) -> Tensor:
        first, *later = self.body
        outputs: Tensor = first(inputs)
        for block in later:
            outputs = block(F.leaky_relu(outputs, self.slope))
        outputs = F.leaky_relu(outputs + self.shortcut(inputs), self.slope)
        return F.max_pool2d(outputs, self.pool) if self.pool > 1 else outputs


class ChannelMeans(nn.Module):
    """Global pooling whose gradient is channels-last. That of torch's slows the layer before."""

    def forward(self, inputs: Tensor) -> Tensor:
        return inputs.permute(0, 2, 3, 1).mean((1, 2))[:, :, None, None]


class ForeignBlock(nn.Module):
    """A user's or a library's module as a layer."""

    def __init__(self, module: nn.Module) -> None:
        super().__init__()
        self.module = module

    def forward(self, inputs: Tensor) -> Tensor:
        # The module gets a copy in the usual layout, so it may call `view` or work in place.
        if isinstance(inputs, Tensor):  # Within a user's sequence it may be a tuple.
            inputs = inputs.clone(memory_format=torch.contiguous_format)
        outputs: Tensor = self.module(inputs)
        return outputs
