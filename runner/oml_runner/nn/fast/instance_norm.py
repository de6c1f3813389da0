"""Instance normalisation whose second derivative takes a few operations, not over a hundred.

For one channel of one image, with the normalised values `n` and the inverse deviation `r`, the
gradient through the normalisation is `P(g) = r * (g - mean(g) - n * mean(g * n))`.
"""

from collections.abc import Callable, Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.autograd.function import once_differentiable
from torch.overrides import TorchFunctionMode

_aten = torch.ops.aten


class FastInstanceNorms(TorchFunctionMode):
    """Within it, a `GroupNorm` with one channel in each group takes this path."""

    def __torch_function__(
        self, function: Callable[..., Any], types: Any, args: Sequence[Any] = (), kwargs: Any = None
    ) -> Any:
        kwargs = kwargs or {}
        if function is F.group_norm and args[0].shape[1] == args[1]:
            weight, bias, eps = (kwargs[name] for name in ("weight", "bias", "eps"))
            if weight is not None and bias is not None:
                return _Norm.apply(args[0].contiguous(), weight, bias, eps)  # type: ignore[no-untyped-call]
        return function(*args, **kwargs)


def _sizes(inputs: Tensor) -> tuple[int, int, int, int]:
    """The images, the channels, the pixels and the groups."""
    images, channels = inputs.shape[:2]
    return images, channels, inputs[0, 0].numel(), channels


class _Norm(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, inputs: Tensor, weight: Tensor, bias: Tensor, eps: float) -> Tensor:
        outputs, *statistics = torch.native_group_norm(inputs, weight, bias, *_sizes(inputs), eps)
        ctx.save_for_backward(inputs, weight, *(s.view(inputs.shape[:2]) for s in statistics))
        return outputs

    @staticmethod
    def backward(ctx: Any, incoming: Tensor) -> tuple[Tensor | None, ...]:
        return *_NormGradient.apply(incoming.contiguous(), *ctx.saved_tensors), None  # type: ignore[no-untyped-call]


class _NormGradient(torch.autograd.Function):
    """The gradients `weight * P(g)`, `sum(g * n)` and `sum(g)`, at the inputs, weight and bias."""

    @staticmethod
    def forward(
        ctx: Any, incoming: Tensor, inputs: Tensor, weight: Tensor, mean: Tensor, r: Tensor
    ) -> tuple[Tensor, ...]:
        ctx.save_for_backward(incoming, inputs, weight, mean, r)
        sizes, wanted = _sizes(inputs), [True] * 3
        return tuple(
            _aten.native_group_norm_backward(incoming, inputs, mean, r, weight, *sizes, wanted)
        )

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, *cotangents: Tensor) -> tuple[Tensor | None, ...]:
        incoming, inputs, weight, mean, r = ctx.saved_tensors
        g, x, v = (t.contiguous().flatten(2) for t in (incoming, inputs, cotangents[0]))
        weight, mean, r, v_weight, v_bias = (
            t[..., None] for t in (weight, mean, r, *cotangents[1:])
        )
        pixels, n = x.shape[2], (x - mean).mul_(r)
        p_g, p_v = (
            _aten.native_layer_norm_backward(
                t, x, [pixels], mean, r, None, None, [True, False, False]
            )[0]
            for t in (g, v)
        )
        v_p_g, scale = _dot(v, p_g), r * weight * (-1 / pixels)
        at_inputs = torch.addcmul(v_weight, scale, _dot(v, n)) * p_g
        at_inputs.addcmul_(scale * _dot(g, n), p_v).addcmul_(scale * v_p_g, n)
        at_incoming = torch.addcmul(v_bias, v_weight, n).addcmul_(weight, p_v)
        return at_incoming.view_as(inputs), at_inputs.view_as(inputs), v_p_g.sum((0, 2)), None, None


def _dot(first: Tensor, second: Tensor) -> Tensor:
    """[image, channel, 1]: the sums of products over the pixels, in one operation."""
    products = torch.bmm(first.flatten(0, 1)[:, None], second.flatten(0, 1)[..., None])
    return products.view(*first.shape[:2], 1)
