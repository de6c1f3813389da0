"""Turn, mirror, crop and jitter whole batches of images [image, channel, row, column]."""

import functools
import math

import torch
import torch.nn.functional as F
from torch import Tensor


def symmetric_copies(images: Tensor, count: int = 8) -> list[Tensor]:
    """Return the four quarter turns of the last two dimensions, and then their mirror images."""
    turns = [images.rot90(quarter, (-2, -1)) for quarter in range(4)]
    return turns + [turn.flip(-1) for turn in turns[: count - 4]]


def symmetry_table(side: int) -> Tensor:
    """Return each pixel's source [symmetry, pixel] under four quarter turns and their mirrors."""
    pixels = torch.arange(side * side).view(side, side)
    return torch.stack(symmetric_copies(pixels)).flatten(1)


def apply_symmetries(images: Tensor, symmetries: Tensor, table: Tensor) -> Tensor:
    flat = images.flatten(2)
    return flat.gather(2, table[symmetries, None].expand_as(flat)).view_as(images)


def flip(images: Tensor, generator: torch.Generator) -> Tensor:
    """Mirror about half of the images, from left to right."""
    draws = torch.rand(len(images), 1, 1, 1, generator=generator, device=images.device)
    return torch.where(draws < 0.5, images.flip(3), images)


def crop(images: Tensor, padding: int, generator: torch.Generator) -> Tensor:
    """Pad each image with zeros, and cut one of its own size from a random position."""
    (count, channels, side, _), device = images.shape, images.device
    corners = torch.randint(2 * padding + 1, (2, count, 1), generator=generator, device=device)
    rows, columns = corners + torch.arange(side, device=device)
    pixels = rows[:, :, None] * (side + 2 * padding) + columns[:, None]
    padded = F.pad(images, [padding] * 4).flatten(2)
    return padded.gather(2, pixels.view(count, 1, -1).expand(-1, channels, -1)).view(images.shape)


def jitter(
    images: Tensor,
    generator: torch.Generator,
    *,
    degrees: float,
    shift: float,
    scale: float,
    shear: float,
) -> Tensor:
    """Resample each image through its own random rotation, stretch, shear and shift."""
    draws = images.new_empty(6, len(images)).uniform_(-1, 1, generator=generator)
    angle = draws[0] * math.radians(degrees)
    cos, sin = angle.cos(), angle.sin()
    stretch_x, stretch_y = 1 + draws[1:3] * scale
    slant = draws[3] * shear
    # The sampling grid spans -1 to 1, which is twice the image's side.
    shift_x, shift_y = draws[4:] * (2 * shift)
    maps = torch.stack(
        [
            *(cos * stretch_x, (cos * slant - sin) * stretch_y, shift_x),
            *(sin * stretch_x, (sin * slant + cos) * stretch_y, shift_y),
        ],
        dim=1,
    )
    grid = F.affine_grid(maps.view(-1, 2, 3), list(images.shape), align_corners=False)
    return F.grid_sample(images, grid, padding_mode="border", align_corners=False)


def permute(inputs: Tensor, order: Tensor) -> Tensor:
    """Put the values of every input into the same new order."""
    flat = inputs.flatten(1)
    return flat.gather(1, order.to(flat.device).expand_as(flat)).view(inputs.shape)


def rotate(images: Tensor, degrees: float) -> Tensor:
    """Turn all images anticlockwise about their centre. The corners repeat the nearest edge."""
    grid = _turned_grid(degrees, images.shape[2:], images.dtype, images.device)
    # As the channels of one image, all share the work of finding each pixel's neighbours.
    stacked = images.flatten(0, 1)[None]
    return F.grid_sample(stacked, grid, padding_mode="border", align_corners=False).view_as(images)


def rotate_each(images: Tensor, directions: Tensor) -> Tensor:
    """Turn each square image anticlockwise by its own (cosine, sine). The corners become 0."""
    (cos, sin), zero = directions.unbind(1), torch.zeros_like(directions[:, 0])
    maps = torch.stack([cos, -sin, zero, sin, cos, zero], 1).view(-1, 2, 3)
    grid = F.affine_grid(maps, list(images.shape), align_corners=False)
    return F.grid_sample(images, grid, align_corners=False)


@functools.lru_cache(maxsize=256)
def _turned_grid(
    degrees: float, size: torch.Size, dtype: torch.dtype, device: torch.device
) -> Tensor:
    cos, sin = math.cos(math.radians(degrees)), math.sin(math.radians(degrees))
    # The grid spans -1 to 1 along both sides, whatever their lengths.
    aspect = size[0] / size[1]
    turn = torch.tensor(
        [[[cos, -sin * aspect, 0], [sin / aspect, cos, 0]]], dtype=dtype, device=device
    )
    return F.affine_grid(turn, [1, 1, *size], align_corners=False)
