"""Images as arrays of any usual type and layout, turned into bytes with the channels last."""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from oml_runner.core.errors import InputError
from oml_runner.io.pixels import TOO_DARK, on_white


def as_images(given: NDArray[Any], name: str) -> NDArray[np.uint8]:
    """Return [image, row, column] or [image, row, column, channel]. `name` starts each error."""
    images = _as_bytes(_channels_last(given, name), name)
    if images.shape[3:] == (4,):
        return np.stack([np.asarray(on_white(Image.fromarray(i)))[..., :3] for i in images])
    return images


def _channels_last(images: NDArray[Any], name: str) -> NDArray[Any]:
    if images.ndim == 3 and images.size:
        return images
    for channels in ((1, 3), (4,)) if images.ndim == 4 and images.size else ():
        for axis in (3, 1):
            if images.shape[axis] in channels:
                return np.moveaxis(images, axis, 3)
    raise InputError(
        f"{name} should be [image, row, column], with 1, 3 or 4 channels before the rows, after "
        f"the columns or not at all, but the shape is {list(images.shape)}."
    )


def _as_bytes(images: NDArray[Any], name: str) -> NDArray[np.uint8]:
    """The range of the whole array tells its scale."""
    if images.dtype.kind not in "biuf":
        raise InputError(f"{name} should be numbers, not values of type {images.dtype}.")
    low, high, is_whole = float(images.min()), float(images.max()), images.dtype.kind != "f"
    if 0 <= low <= high <= 1:
        return _scaled(images, 0, 1)
    # Standardised pixels can lie in these ranges too, but don't reach both ends.
    if -1 <= low < -0.9 and 0.9 < high <= 1:
        return _scaled(images, -1, 1)
    if low >= 0 and high <= 255 and (is_whole or high >= TOO_DARK):
        return images.astype(np.uint8, copy=False) if is_whole else _scaled(images, 0, 255)
    if is_whole and low >= 0 and TOO_DARK * 256 <= high < 2**16:
        return np.asarray(images >> 8, np.uint8)
    raise InputError(
        f"{name} have {images.dtype} pixels from {low:g} to {high:g}, which doesn't tell what "
        "black and white are. Scale them to run from 0 to 1, or from 0 to 255."
    )


def _scaled(images: NDArray[Any], black: float, white: float) -> NDArray[np.uint8]:
    scaled = np.empty(images.shape, np.uint8)
    for number, image in enumerate(images):  # One at a time, to need no copy of all as floats.
        scaled[number] = np.rint((image.astype(np.float64) - black) * 255 / (white - black))
    return scaled
