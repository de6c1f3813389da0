"""Describe and prepare inputs as a trained encoder had them."""

import io
import os
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from PIL import Image, ImageOps
from torch import Tensor

from oml_runner.core.errors import InputError
from oml_runner.core.settings import STORED
from oml_runner.datasets import DATASETS
from oml_runner.datasets.images import Images
from oml_runner.datasets.sine import Sine

Picture = str | os.PathLike[str] | Image.Image | NDArray[np.uint8]


@dataclass(frozen=True)
class EncoderInputs:
    shape: tuple[int, ...]
    """The shape of one input."""
    dataset: dict[str, Any]
    """The settings of the data that it was trained on."""

    def __str__(self) -> str:
        return f"Inputs are [sample, {', '.join(map(str, self.shape))}]: {self._description()}."

    def prepare(self, images: Iterable[Picture]) -> Tensor:
        """Turn files, Pillow images or uint8 arrays into inputs, as the evaluation does."""
        if not isinstance(data := self._kind(), Images):
            raise InputError(f"This encoder wasn't trained on image files. {self}")
        if isinstance(images, str | os.PathLike | Image.Image):
            raise InputError("Give a list of images, also for one.")
        rows = [data.pixels_of(*_named(image)) for image in images]
        scaled = data.scaled(torch.from_numpy(np.array(rows, np.uint8).reshape(-1, *self.shape)))
        mean, std = (torch.tensor(v)[:, None, None] for v in (data.mean or [0], data.std or [1]))
        return (scaled - mean) / std

    def _kind(self) -> object:
        """Return None for a user's own data set, whose code isn't imported for this."""
        built_in = DATASETS.built_in.get(self.dataset["kind"])
        return built_in and built_in.model_validate(self.dataset, context=STORED)

    def _description(self) -> str:
        data = self._kind()
        if isinstance(data, Sine):
            return f"z from -5 to 5, then the function as a one-hot of height {data.id_scale:g}"
        if not isinstance(data, Images):
            return f"as {self.dataset['kind']} returns them"
        low, high = ("white", "black") if data.dark_ink != data.invert else ("black", "white")
        steps = [
            "RGB images" if data.channels == 3 else "grey images",
            f"{'squashed' if data.fit == 'squash' else 'cut at the centre'} to a square",
            f"resized to {data.image_size} px",
            f"from 0 for {low} to {data.pixel_scale:g} for {high}",
        ]
        steps += [f"less {data.mean}"] if data.mean else []
        steps += [f"divided by {data.std}"] if data.std else []
        return ", ".join(steps)


def _named(picture: Picture) -> tuple[str, bytes]:
    """Return its name in messages, and its content as a file."""
    if isinstance(picture, str | os.PathLike):
        return str(picture), Path(picture).expanduser().read_bytes()
    if isinstance(picture, np.ndarray) and picture.dtype != np.uint8:
        raise InputError(f"An image as an array should be uint8, not {picture.dtype}.")
    image = Image.fromarray(picture) if isinstance(picture, np.ndarray) else picture
    file = io.BytesIO()
    ImageOps.exif_transpose(image).save(file, "TIFF" if image.mode == "CMYK" else "PNG")
    return "an image", file.getvalue()
