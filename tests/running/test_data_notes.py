"""What would spoil a result is said, with the class or the file."""

import shutil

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


@pytest.mark.parametrize(
    ("original", "harm"),
    [
        ("a0", "in both train and test"),
        ("c0", "in two test classes"),
        ("c1", "twice in a test class"),
    ],
)
def test_a_repeated_image_is_named_every_time(project, pets, original, harm):
    assert project.plan().notes == []
    shutil.copy(pets / original / "0.png", pets / "c1" / "copy.png")
    [note], [again] = project.plan().notes, project.plan().notes
    assert note == again
    assert all(
        str(part) in note for part in (harm, pets / original / "0.png", pets / "c1" / "copy.png")
    )


@pytest.mark.parametrize("name", ["a1", "b0", "c1"])
def test_a_class_that_is_too_small_is_named(project, pets, name):
    for number in (0, 1):
        (pets / name / f"{number}.png").unlink()
    with pytest.raises(InputError, match=f"1: '{name}'"):
        project.plan()


def test_an_image_that_uses_little_of_its_range_is_named(project, pets, capsys):
    Image.fromarray(np.full((4, 4), 200, "u2")).save(pets / "a0" / "dark.png")
    project.plan(prepare=True)
    assert f"such as {pets / 'a0' / 'dark.png'}, use under a sixteenth" in capsys.readouterr().err
