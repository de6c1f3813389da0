"""Online SGD on bare convolutions and linear layers, as matrix products on image patches.

A library's convolution spends most of a single image's step on setting itself up, and writes a
gradient that SGD then reads again. Here each update goes straight into its matrix. Images are
[copy * sample, row, column, channel].
"""

from collections.abc import Sequence
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from oml_runner.nn.criteria import Criterion
from oml_runner.nn.fast.mlp_sgd import where_active, with_bias


class Window(NamedTuple):
    stride: int = 1
    padding: int = 0


def descend(
    weights: Sequence[Tensor],
    windows: Sequence[Window],
    inputs: Tensor,
    targets: Tensor,
    lr: Tensor,
    criterion: Criterion,
) -> list[Tensor]:
    """Return the weights after steps on `inputs` [copy, step, sample, channel, row, column].

    The first layers are convolutions, one for each of the `windows`. All but the last have a ReLU.
    """
    copies, _, samples = inputs.shape[:3]
    images = inputs.permute(1, 0, 2, 4, 5, 3).flatten(1, 2)
    layers: list[_Layer] = []
    for position, (matrix, bias) in enumerate(zip(weights[::2], weights[1::2], strict=True)):
        window = windows[position] if position < len(windows) else Window()
        shape = layers[-1].outputs.shape if layers else images.shape[1:]
        layers.append(_Layer(matrix, bias, window, shape, is_first=not layers))
    minus_rate = lr[:, None, None] / -samples
    for batch, wanted in zip(images, targets.unbind(1), strict=True):
        for layer in layers[:-1]:
            batch = layer.forward(batch).relu_()
        outputs = layers[-1].forward(batch).view(copies, samples, -1)
        update = criterion.gradient(outputs, wanted).mul_(minus_rate)
        for below, layer in zip(layers[-2::-1], layers[:0:-1], strict=True):
            update = layer.backward(update, below.outputs)
        layers[0].step(update)
    return [weight for layer in layers for weight in layer.weights()]


class _Layer:
    """A linear layer is a convolution whose kernel covers the whole image."""

    def __init__(
        self, matrix: Tensor, bias: Tensor, window: Window, inputs: Sequence[int], *, is_first: bool
    ) -> None:
        images, rows, columns, channels = inputs
        copies, units = bias.shape
        self._shape, self._window = matrix.shape, window
        self._kernel = tuple(matrix.shape[3:]) or (rows, columns)
        kernels = matrix.reshape(copies, units, channels, *self._kernel).permute(0, 1, 3, 4, 2)
        self._matrix = with_bias(kernels.flatten(2), bias)
        self._transposed, self._unbiased = self._matrix.mT, self._matrix[..., :-1]
        sides = [
            (side + 2 * window.padding - kernel) // window.stride + 1
            for side, kernel in zip((rows, columns), self._kernel, strict=True)
        ]
        self.outputs = matrix.new_empty(images, *sides, units)
        self._output_rows = self.outputs.view(copies, -1, units)
        self._patches = matrix.new_ones(copies, self._output_rows.shape[1], self._matrix.shape[2])
        self._patch_pixels = self._patches[..., :-1].view(images, *sides, *self._kernel, channels)
        if not is_first:
            # There is a row for each pixel of each patch, and one of zeros.
            self._at_pixels = matrix.new_zeros(self._patch_pixels[..., 0].numel() + 1, channels)
            self._at_patches = self._at_pixels[:-1].view(*self._patches.shape[:2], -1)
            self._uses = None if matrix.ndim == 3 else self._uses_of_pixels(rows, columns)

    def forward(self, images: Tensor) -> Tensor:
        stride, padding = self._window
        if padding:
            images = F.pad(images, [0, 0, *[padding] * 4])
        image, row, column, channel = images.stride()
        strides = (image, stride * row, stride * column, row, column, channel)
        self._patch_pixels.copy_(images.as_strided(self._patch_pixels.shape, strides))
        torch.bmm(self._patches, self._transposed, out=self._output_rows)
        return self.outputs

    def step(self, update: Tensor) -> None:
        """Take a step. `update` is minus the rate times the loss gradient at the outputs."""
        self._matrix.baddbmm_(update.view_as(self._output_rows).mT, self._patches)

    def backward(self, update: Tensor, inputs: Tensor) -> Tensor:
        """Take the step, and return the update of the layer below, whose ReLU gave `inputs`."""
        torch.bmm(update.view_as(self._output_rows), self._unbiased, out=self._at_patches)
        self.step(update)
        below = self._at_patches
        if self._uses is not None:
            below = F.embedding_bag(self._uses[0], self._at_pixels, self._uses[1], mode="sum")
        below = below.view_as(inputs)
        return where_active(below, inputs, below)

    def _uses_of_pixels(self, rows: int, columns: int) -> tuple[Tensor, Tensor]:
        """Return the rows of `_at_pixels` that each input pixel must sum, and each list's start."""
        (stride, padding), zeros = self._window, len(self._at_pixels) - 1
        images, *sides, tall, wide, _ = self._patch_pixels.shape
        device = self._matrix.device

        def along(side: int, patches: int, kernel: int) -> tuple[Tensor, Tensor, Tensor]:
            """Return the patch, the offset in it, and whether it exists, each as [pixel, use]."""
            pixel = torch.arange(padding, side + padding, device=device)[:, None]
            offset = pixel % stride + torch.arange(0, kernel, stride, device=device)
            patch = (pixel - offset) // stride
            return patch, offset, (offset < kernel) & (patch >= 0) & (patch < patches)

        down, row, fits_down = (t[:, None, :, None] for t in along(rows, sides[0], tall))
        across, column, fits_across = (t[:, None] for t in along(columns, sides[1], wide))
        within = ((down * sides[1] + across) * tall + row) * wide + column
        starts = torch.arange(0, zeros, zeros // images, device=device).view(-1, 1, 1, 1, 1)
        uses = torch.where(fits_down & fits_across, starts + within, zeros)
        return uses.flatten(), torch.arange(0, uses.numel(), uses[0, 0, 0].numel(), device=device)

    def weights(self) -> tuple[Tensor, Tensor]:
        kernels = torch.unflatten(self._unbiased, 2, (*self._kernel, -1)).permute(0, 1, 4, 2, 3)
        return kernels.contiguous().view(self._shape), self._matrix[..., -1].contiguous()
