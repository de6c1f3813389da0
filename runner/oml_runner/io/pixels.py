"""Turn an image file of any size and mode into a square of 8-bit pixels."""

from __future__ import annotations

import io
import math
import warnings
from typing import NamedTuple

from oml_runner.core.errors import InputError
from oml_runner.core.lazy import PIL, Image, ImageOps, NDArray, np
from oml_runner.io.files import PackedImage
from oml_runner.io.repeated_samples import digest

MAX_PIXELS = 100_000_000
TOO_DARK = 16
"""An 8-bit image whose brightest pixel is below this looks black."""

_FORMATS = ("PNG", "JPEG", "BMP", "GIF", "TIFF", "WEBP", "PPM")
_BITS, _PHOTOMETRIC, _SAMPLE_FORMAT = 258, 262, 339
_WHITE_IS_ZERO, _SIGNED = 0, 2
_JPEG_MARK = b"\xff\xd8"


class Look(NamedTuple):
    """What the catalog notes of an image."""

    digest: str
    """A hash that is the same for equal pixels in any lossless format."""
    is_deep: bool = False
    is_dark: bool = False
    """True for a deep image that uses under a sixteenth of its range."""


def look_at(file: object, content: bytes) -> Look:
    if content.startswith(_JPEG_MARK):  # Photos are slow to decode, and saving one changes it.
        return Look(digest(content))
    if isinstance(file, PackedImage):  # Pillow would give the same, many times more slowly.
        rgb = file.pixels.repeat(3 // file.pixels.shape[2], axis=2)
        return Look(digest(repr(rgb.shape[1::-1]).encode() + rgb.tobytes()))
    image, is_deep = _read(file, content, "RGB")
    is_dark = is_deep and bool(np.asarray(image).max() < TOO_DARK)
    # Dark images lose what tells them apart when they are cut to 8 bits.
    pixels = content if is_dark else repr(image.size).encode() + image.tobytes()
    return Look(digest(pixels), is_deep, is_dark)


def to_pixels(
    file: object, content: bytes, channels: int, side: int, *, squash: bool = False
) -> NDArray[np.uint8]:
    """Return [channel, row, column]: the central square or the whole image, upright and resized."""
    if isinstance(file, PackedImage) and file.pixels.shape == (side, side, channels):
        return file.pixels.transpose(2, 0, 1)
    image, _ = _read(file, content, "RGB" if channels == 3 else "L")
    resize = Image.Image.resize if squash else ImageOps.fit
    square = resize(image, (side, side), Image.Resampling.LANCZOS)
    return np.asarray(square, dtype=np.uint8).reshape(side, side, channels).transpose(2, 0, 1)


def _read(file: object, content: bytes, mode: str) -> tuple[Image.Image, bool]:
    """Return the image in 8 bits, and whether it had more. `file` names it in errors."""
    too_large = f"{file}: has more than the limit of {MAX_PIXELS:,} pixels. Scale it down."
    try:
        # Pillow warns of odd metadata, and of sizes that the limit here already covers.
        with warnings.catch_warnings(action="ignore"):
            image = Image.open(io.BytesIO(content), formats=_FORMATS)
            if image.width * image.height > MAX_PIXELS:
                raise InputError(too_large)
            if _is_stack(image):
                raise InputError(f"{file}: is a stack of pages. Save each as an image of its own.")
            is_deep = _is_deep(image, content)
            ImageOps.exif_transpose(image, in_place=True)
            opaque = on_white(_eight_bit(image))
            # Pillow turns Lab into nothing but RGB.
            opaque = opaque.convert("RGB") if opaque.mode == "LAB" else opaque
            return opaque.convert(mode), is_deep
    except Image.DecompressionBombError:
        raise InputError(too_large) from None
    except PIL.UnidentifiedImageError:
        problem = f"is damaged, or in none of the formats {', '.join(_FORMATS)}"
        raise InputError(f"{file}: {problem}. Replace or remove it.") from None
    except (OSError, ValueError, SyntaxError, EOFError, TypeError) as error:
        raise InputError(f"{file}: can't be decoded ({error}). Replace or remove it.") from error


def _is_stack(image: Image.Image) -> bool:
    if image.format != "TIFF" or not getattr(image, "is_animated", False):
        return False
    image.seek(1)
    second = math.prod(image.size)
    image.seek(0)
    return second >= math.prod(image.size)  # A smaller page is only a preview.


def _tag(image: Image.Image, number: int, default: int) -> int:
    value = getattr(image, "tag_v2", {}).get(number, default)
    return int(value[0] if isinstance(value, tuple) else value)


def _is_deep(image: Image.Image, content: bytes) -> bool:
    # Pillow opens deep colour as 8 bits, so the mode doesn't tell.
    is_deep_png = image.format == "PNG" and content[24] == 16
    return image.mode.startswith("I") or is_deep_png or _tag(image, _BITS, 8) > 8


def _eight_bit(image: Image.Image) -> Image.Image:
    """Scale deep grey, which Pillow's own conversion would clip to white."""
    if image.mode == "F":
        raise ValueError("floating-point pixels have no fixed range")
    is_signed = _tag(image, _SAMPLE_FORMAT, 1) == _SIGNED
    if not image.mode.startswith("I"):
        if is_signed:
            raise ValueError("signed 8-bit pixels have no fixed black")
        return image
    # Only TIFF says how many bits are in use, and whether the highest value is black.
    bits = min(_tag(image, _BITS, 16) - is_signed, 16)
    values, is_inverted = np.asarray(image), _tag(image, _PHOTOMETRIC, 1) == _WHITE_IS_ZERO
    if values.min() < 0:
        raise ValueError("it has negative pixels")
    if values.max() >= 2**16:
        raise ValueError("its pixels have more than 16 bits")
    grey = (values >> (bits - 8)).astype(np.uint8)
    if "transparency" in image.info:
        grey[values == image.info["transparency"]] = 255
    return Image.fromarray(255 - grey if is_inverted else grey)


def on_white(image: Image.Image) -> Image.Image:
    if not image.has_transparency_data:
        return image
    return Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
