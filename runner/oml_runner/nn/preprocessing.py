"""A backbone's own preparation of images, for whole batches and on any device."""

import functools
from pathlib import Path

import torch
import torch.nn.functional as F
from PIL import Image
from torch import Tensor, nn

from oml_runner.core.errors import InputError


class Preprocessing(nn.Module):
    colours: Tensor | None

    def __init__(self, size: tuple[int, int] | None = None, colours: Tensor | None = None) -> None:
        """Take as `colours` [4, channel] what black becomes, and what red, green and blue add."""
        super().__init__()
        self.size = size
        self.register_buffer("colours", colours, persistent=False)

    def forward(self, images: Tensor) -> Tensor:
        if self.size:
            images = F.interpolate(images, self.size, mode="bicubic", antialias=True)
        images = images.expand(-1, 3, -1, -1)
        if self.colours is None:
            return images
        colours = self.colours.to(images)
        return torch.einsum("bchw,cd->bdhw", images, colours[1:]) + colours[0, :, None, None]


@functools.cache
def published(folder: Path) -> Preprocessing:
    """Read the size and the colours off what the model's own processor makes of solid images."""
    from transformers import AutoImageProcessor

    solid = [Image.new("RGB", (64, 64), colour) for colour in ("#000", "#f00", "#0f0", "#00f")]
    try:
        processor = AutoImageProcessor.from_pretrained(folder, trust_remote_code=False)
        with torch.device("cpu"):
            pixels = processor(solid, return_tensors="pt")["pixel_values"]
        _, _, height, width = pixels.shape
    except Exception as error:  # The library's errors share no base class.
        cause = str(error).strip().partition("\n")[0]
        raise InputError(
            f"its preprocessing can't be used: {cause} Set resize to a number and normalize to "
            "false, and state dataset.mean and dataset.std."
        ) from error
    colours = pixels[:, :, height // 2, width // 2]
    return Preprocessing((height, width), torch.cat([colours[:1], colours[1:] - colours[0]]))
