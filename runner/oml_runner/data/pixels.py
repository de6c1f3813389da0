"""Turn an image file of any size and mode into a square of 8-bit pixels."""

import io
import warnings

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageOps, UnidentifiedImageError

from oml_runner.data.files import ImageFile, PackedImage
from oml_runner.errors import InputError

MAX_PIXELS = 100_000_000

_FORMATS = ("PNG", "JPEG", "BMP", "GIF", "TIFF", "WEBP", "PPM")


def to_pixels(
    file: ImageFile | PackedImage, content: bytes, channels: int, side: int, *, squash: bool = False
) -> NDArray[np.uint8]:
    """[channel, row, column]: the image's central square or all of it, upright and resized."""
    too_large = f"{file}: has more than the limit of {MAX_PIXELS:,} pixels. Scale it down."
    try:
        # Pillow warns of odd metadata, and of sizes that the limit here already covers.
        with warnings.catch_warnings(action="ignore"):
            image = Image.open(io.BytesIO(content), formats=_FORMATS)
            if image.width * image.height > MAX_PIXELS:
                raise InputError(too_large)
            ImageOps.exif_transpose(image, in_place=True)
            flat = _on_white(_eight_bit(image)).convert("RGB" if channels == 3 else "L")
    except Image.DecompressionBombError:
        raise InputError(too_large) from None
    except UnidentifiedImageError:
        problem = f"is damaged, or in none of the formats {', '.join(_FORMATS)}"
        raise InputError(f"{file}: {problem}. Replace or remove it.") from None
    except (OSError, ValueError, SyntaxError, EOFError, TypeError) as error:
        raise InputError(f"{file}: can't be decoded ({error}). Replace or remove it.") from error
    square = (Image.Image.resize if squash else ImageOps.fit)(
        flat, (side, side), Image.Resampling.LANCZOS
    )
    return np.asarray(square, dtype=np.uint8).reshape(side, side, channels).transpose(2, 0, 1)


def _eight_bit(image: Image.Image) -> Image.Image:
    """Scale 16-bit grey, which Pillow's own conversion would clip to white."""
    if image.mode == "F":
        raise ValueError("floating-point pixels have no fixed range")
    if not image.mode.startswith("I"):
        return image
    values = np.asarray(image)
    if values.min() < 0 or values.max() >= 2**16:
        raise ValueError("its pixels have more than 16 bits")
    return Image.fromarray((values >> 8).astype(np.uint8))


def _on_white(image: Image.Image) -> Image.Image:
    if not image.has_transparency_data:
        return image
    return Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
