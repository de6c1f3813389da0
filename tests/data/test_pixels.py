import struct
from pathlib import Path

import numpy as np
import pytest
from PIL import ExifTags, Image

from oml_runner.core.errors import InputError
from oml_runner.io import pixels
from oml_runner.io.files import ImageFile, PackedImage
from support.images import encode

FILE = ImageFile(Path("pets"), "cat/1.png")
ORANGE = Image.new("RGB", (9, 7), (255, 102, 0))
NOISE = Image.fromarray(np.random.default_rng(0).integers(256, size=(32, 32), dtype=np.uint8))


def decode(content, channels=3, side=4):
    return pixels.to_pixels(FILE, content, channels, side)


@pytest.mark.parametrize(
    ("content", "colour"),
    [
        *((encode(ORANGE, f), (255, 102, 0)) for f in ("PNG", "JPEG", "BMP", "GIF", "TIFF", "PPM")),
        (encode(ORANGE, "WEBP", lossless=True), (255, 102, 0)),
        (encode(ORANGE.convert("CMYK"), "JPEG"), (255, 102, 0)),
        (encode(ORANGE.convert("P")), (255, 102, 0)),
        (encode(Image.new("1", (2, 2), 1)), (255, 255, 255)),
        (encode(Image.new("L", (5, 5), 70)), (70, 70, 70)),
        (encode(Image.fromarray(np.full((5, 5), 70 * 257, np.uint16))), (70, 70, 70)),
        (encode(Image.new("RGBA", (5, 5), (255, 0, 0, 128))), (255, 127, 127)),
        (encode(Image.new("LA", (5, 5), (0, 0))), (255, 255, 255)),
        (encode(Image.new("P", (5, 5), 0), transparency=0), (255, 255, 255)),
    ],
    ids=lambda value: "" if isinstance(value, bytes) else str(value),
)
def test_every_format_and_mode_keeps_its_colour(content, colour):
    expected = np.broadcast_to(np.reshape(colour, (3, 1, 1)), (3, 4, 4))
    np.testing.assert_allclose(decode(content).astype(int), expected, atol=2)


def test_grey_is_luminance():
    assert decode(encode(ORANGE), channels=1, side=1).tolist() == [[[136]]]


@pytest.mark.parametrize("turns", [0, 1])
def test_an_oblong_is_cropped_to_its_centre(turns):
    values = np.rot90(np.arange(32, dtype=np.uint8).reshape(4, 8), turns)
    centre = np.rot90(np.arange(32).reshape(4, 8)[:, 2:6], turns)
    np.testing.assert_array_equal(decode(encode(Image.fromarray(values)), 1)[0], centre)


def test_a_photo_is_turned_upright():
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    sideways = encode(NOISE.transpose(Image.Transpose.ROTATE_90), exif=exif)
    np.testing.assert_array_equal(decode(sideways), decode(encode(NOISE)))


def test_fine_detail_is_averaged_rather_than_sampled():
    stripes = Image.fromarray(np.tile([True, False], (64, 32)))
    np.testing.assert_allclose(decode(encode(stripes)).astype(int), 128, atol=8)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "is damaged, or in none of the formats"),
        (encode(NOISE)[:500], "truncated"),
        (encode(NOISE, "JPEG")[:700], "truncated"),
        (encode(NOISE.convert("F"), "TIFF"), "floating-point"),
        (encode(Image.new("I", (2, 2), 70_000), "TIFF"), "more than 16 bits"),
        # Headers alone: reading the pixels would fail in another way.
        (b"P5 12000 12000 255 ", "limit of 100,000,000 pixels"),
        (b"P5 90000 90000 255 ", "limit of 100,000,000 pixels"),
    ],
    ids=["empty", "cut png", "cut jpeg", "float", "32 bits", "large", "huge"],
)
def test_an_unusable_image_is_named(content, cause):
    with pytest.raises(InputError, match=rf"pets/cat/1\.png: .*{cause}"):
        decode(content)


def tiff(bits, payload, photometric=1, sample_format=1):
    """Of 8×8 grey pixels, in forms that Pillow can't write."""
    tags = {256: 8, 257: 8, 258: bits, 259: 1, 262: photometric, 273: 134, 277: 1, 278: 8}
    tags |= {279: len(payload), 339: sample_format}
    table = b"".join(struct.pack("<HHIHH", tag, 3, 1, value, 0) for tag, value in tags.items())
    return b"II*\0" + struct.pack("<IH", 8, len(tags)) + table + bytes(4) + payload


def twelve_bits(values):
    return int("".join(f"{value:012b}" for value in values.ravel()), 2).to_bytes(96)


RAMP = np.linspace(0, 1, 64).reshape(8, 8)
DEEP = (RAMP * 65535).astype("<u2")
RAMPS = {
    "12 bits": tiff(12, twelve_bits(DEEP >> 4)),
    "white is zero": tiff(16, (~DEEP).tobytes(), photometric=0),
    "signed": tiff(16, (DEEP >> 1).tobytes(), sample_format=2),
    "8 bits, white is zero": tiff(8, (~DEEP >> 8).astype("u1").tobytes(), photometric=0),
    "16 bits": tiff(16, DEEP.tobytes()),
    "big-endian": encode(Image.fromarray(DEEP.astype(">u2")), "TIFF"),
    "12-bit PGM": b"P5 8 8 4095\n" + (DEEP >> 4).astype(">u2").tobytes(),
}


@pytest.mark.parametrize("channels", [1, 3])
@pytest.mark.parametrize("name", RAMPS)
def test_deep_grey_runs_from_black_to_white(name, channels):
    np.testing.assert_allclose(decode(RAMPS[name], channels, 8)[0], 255 * RAMP, atol=1.5)


@pytest.mark.parametrize("channels", [1, 3])
@pytest.mark.parametrize(
    "mode", ["1", "L", "LA", "P", "PA", "RGB", "RGBA", "RGBX", "CMYK", "YCbCr", "LAB"]
)
def test_every_mode_reads_in_grey_and_in_colour(mode, channels):
    squares = Image.fromarray(np.kron([[0, 255], [255, 0]], np.ones((2, 2))).astype("u1"))
    found = decode(
        encode(squares.convert("RGB").convert(mode), "TIFF", compression="tiff_lzw"), channels
    )
    np.testing.assert_allclose(found[-1].astype(int), np.asarray(squares), atol=2)


@pytest.mark.parametrize(
    ("content", "is_dark"),
    [
        (tiff(16, (DEEP >> 8).tobytes()), True),
        (encode(Image.fromarray(DEEP >> 4)), True),
        (encode(Image.fromarray(DEEP)), False),
    ],
    ids=["8 in 16 bits", "12 in 16 bits", "16 bits"],
)
def test_a_deep_image_that_would_be_black_is_found(content, is_dark):
    assert pixels.look_at(FILE, content)[1:] == (True, is_dark)


def test_a_stack_of_pages_is_refused_but_a_preview_is_not():
    def with_page(side):
        pages = [Image.new("RGB", (side, side))]
        return encode(Image.new("RGB", (8, 8), "red"), "TIFF", save_all=True, append_images=pages)

    assert decode(with_page(2), side=1).ravel().tolist() == [255, 0, 0]
    with pytest.raises(InputError, match="is a stack of pages"):
        decode(with_page(8))


@pytest.mark.parametrize("shape", [(4, 4, 1), (4, 4, 3), (4, 6, 1), (6, 4, 3)], ids=str)
def test_a_packed_image_is_read_as_its_file_would_be(shape):
    image = PackedImage(Path(), 0, np.random.default_rng(0).integers(256, size=shape, dtype="u1"))
    content = image.content()
    assert pixels.look_at(image, content) == pixels.look_at(FILE, content)
    for channels in (1, 3):
        found = pixels.to_pixels(image, content, channels, 4)
        np.testing.assert_array_equal(found, decode(content, channels), strict=True)
