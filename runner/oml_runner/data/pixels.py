"""Turn an image file of any size and mode into a square of 8-bit pixels."""

import io
import warnings
from contextlib import suppress

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageOps, UnidentifiedImageError

from oml_runner.errors import InputError

MAX_PIXELS = 100_000_000

_FORMATS = ("PNG", "JPEG", "BMP", "GIF", "TIFF", "WEBP", "PPM")
_BITS, _PHOTOMETRIC, _SAMPLE_FORMAT = 258, 262, 339
_WHITE_IS_ZERO, _SIGNED = 0, 2
_DARK = 16
_LOW_RANGE = (
    "use under a sixteenth of their range of more than 8 bits, and so are read as black or nearly. "
    "If they hold 8, 10 or 12 bits, scale them to the full range"
)
_FRAMES = "have several frames, of which only the first is read"


def to_pixels(
    file: object,
    content: bytes,
    channels: int,
    side: int,
    *,
    squash: bool = False,
    oddities: dict[str, list[object]] | None = None,
) -> NDArray[np.uint8]:
    """[channel, row, column]: the image's central square or all of it, upright and resized.

    `file` names it. It is listed in `oddities` under anything that its owner should know.
    """
    oddities = {} if oddities is None else oddities
    too_large = f"{file}: has more than the limit of {MAX_PIXELS:,} pixels. Scale it down."
    try:
        # Pillow warns of odd metadata, and of sizes that the limit here already covers.
        with warnings.catch_warnings(action="ignore"):
            image = Image.open(io.BytesIO(content), formats=_FORMATS)
            if image.width * image.height > MAX_PIXELS:
                raise InputError(too_large)
            is_deep = _is_deep(image, content)
            if image.format != "MPO" and getattr(image, "is_animated", False):
                oddities.setdefault(_FRAMES, []).append(file)
            ImageOps.exif_transpose(image, in_place=True)
            opaque = _on_white(_eight_bit(image))
            # Pillow turns Lab into nothing but RGB.
            opaque = opaque.convert("RGB") if opaque.mode == "LAB" else opaque
            flat = opaque.convert("RGB" if channels == 3 else "L")
            if is_deep and np.asarray(flat).max() < _DARK:
                oddities.setdefault(_LOW_RANGE, []).append(file)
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


def has_unusual_scale(content: bytes) -> bool:
    """Whether it is deep grey that doesn't run from black at 0 to white at 65,535."""
    with suppress(Exception), warnings.catch_warnings(action="ignore"):
        image = Image.open(io.BytesIO(content), formats=_FORMATS)
        return image.mode.startswith("I") and _scale(image) != (16, False)
    return False  # Decoding names what is wrong with it.


def _tag(image: Image.Image, number: int, default: int) -> int:
    value = getattr(image, "tag_v2", {}).get(number, default)
    return int(value[0] if isinstance(value, tuple) else value)


def _is_deep(image: Image.Image, content: bytes) -> bool:
    """Pillow opens deep colour as 8 bits, so the mode doesn't tell."""
    is_deep_png = image.format == "PNG" and content[24] == 16
    return image.mode.startswith("I") or is_deep_png or _tag(image, _BITS, 8) > 8


def _scale(image: Image.Image) -> tuple[int, bool]:
    """The bits of deep grey, and whether its highest value is black. Only TIFF says either."""
    bits = _tag(image, _BITS, 16) - (_tag(image, _SAMPLE_FORMAT, 1) == _SIGNED)
    return min(bits, 16), _tag(image, _PHOTOMETRIC, 1) == _WHITE_IS_ZERO


def _eight_bit(image: Image.Image) -> Image.Image:
    """Scale deep grey, which Pillow's own conversion would clip to white."""
    if image.mode == "F":
        raise ValueError("floating-point pixels have no fixed range")
    if not image.mode.startswith("I"):
        if _tag(image, _SAMPLE_FORMAT, 1) == _SIGNED:
            raise ValueError("signed 8-bit pixels have no fixed black")
        return image
    values, (bits, is_inverted) = np.asarray(image), _scale(image)
    if values.min() < 0:
        raise ValueError("it has negative pixels")
    if values.max() >= 2**16:
        raise ValueError("its pixels have more than 16 bits")
    grey = (values >> (bits - 8)).astype(np.uint8)
    if "transparency" in image.info:
        grey[values == image.info["transparency"]] = 255
    return Image.fromarray(255 - grey if is_inverted else grey)


def _on_white(image: Image.Image) -> Image.Image:
    if not image.has_transparency_data:
        return image
    return Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
