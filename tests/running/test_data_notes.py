"""What would spoil a result is refused, with the class or the file."""

import numpy as np
import pytest
from PIL import Image

from oml_runner import InputError

SPEC = """
model.encoder = [{ kind = "linear", width = 4 }]
evaluation = { learned = [2], train_samples = 2, test_samples = 1 }
pretrain.oml = { kind = "oml", tasks = 2, shots = 1, queries = 1 }
online.sgd.kind = "sgd"

[dataset]
kind = "image_folder"
folder = "pets"
image_size = 4
train = ["a*"]
validation = ["b*"]
test = ["c*"]
"""


@pytest.fixture
def pets(project):
    project.text, generator = SPEC, np.random.default_rng(0)
    for name in ("a0", "a1", "b0", "b1", "c0", "c1"):
        (folder := project.folder / "pets" / name).mkdir(parents=True)
        for number in range(3):
            Image.fromarray(generator.integers(256, size=(4, 4), dtype="u1")).save(
                folder / f"{number}.png"
            )
    return project.folder / "pets"


@pytest.mark.parametrize("suffix", ["png", "bmp"])
@pytest.mark.parametrize("original", ["a0", "b0", "c0", "c1"])
def test_a_repeated_image_is_named_every_time(project, pets, original, suffix):
    assert project.plan().notes == []
    with Image.open(first := pets / original / "0.png") as image:
        image.convert("RGB").save(copy := pets / "c1" / f"copy.{suffix}")
    for _ in range(2):
        with pytest.raises(InputError, match="aren't unseen") as caught:
            project.plan()
        assert f"{first} and {copy} are equal" in str(caught.value)


@pytest.mark.parametrize("name", ["a1", "b0", "c1"])
def test_a_class_that_is_too_small_is_named(project, pets, name):
    for number in (0, 1):
        (pets / name / f"{number}.png").unlink()
    with pytest.raises(InputError, match=f"1: '{name}'"):
        project.plan()


def test_deep_images_may_be_dark_only_as_an_exception(project, pets):
    Image.fromarray(np.full((4, 4), 200, "u2")).save(pets / "a0" / "dark.png")
    with pytest.raises(InputError, match=r"dark\.png: uses under a sixteenth"):
        project.plan()
    Image.fromarray(np.full((4, 4), 60_000, "u2")).save(pets / "a0" / "bright.png")
    assert project.plan().units
