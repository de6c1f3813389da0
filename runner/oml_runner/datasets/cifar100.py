"""CIFAR-100 in its python or binary version, or as folders. A class is named by its label, `07`."""

from collections.abc import Sequence
from typing import Annotated, ClassVar, Literal

from oml_runner.core.errors import InputError
from oml_runner.core.settings import Added, Natural, SetsTheTest
from oml_runner.datasets.images import Images, ImageSize
from oml_runner.io.cifar import Cifar
from oml_runner.io.published import Published
from oml_runner.io.repeated_samples import digest

_FILES = Cifar(100, ("train", "test"), label_key="fine_labels", label_bytes=2)


class Cifar100(Images):
    """Split-CIFAR-100, read from `--data`. The classes are split by label, or shuffled first."""

    published: ClassVar = Published(
        _FILES.name,
        60_000,
        ("cifar100", "cifar-100", "cifar-100-python", "cifar-100-binary", "cifar-100-dataset"),
        _FILES.files_in,
        "cifar-100-python.tar.gz, train and test as files or as folders of classes, "
        "or train.bin and test.bin",
        classes=_FILES.classes,
    )

    kind: Literal["cifar100"]
    image_size: ImageSize = 32
    """Side in pixels that images are resized to."""
    train_classes: Annotated[Natural, SetsTheTest] = 60
    """The first classes, for pretraining."""
    validation_classes: Annotated[Natural, SetsTheTest] = 10
    """The next ones, for choosing rates and grid points. The rest are for the reported streams."""
    official_split: Annotated[bool, Added(False), SetsTheTest] = True
    """Streams learn a class's 500 training images and test on its 100 others, not on any of 600."""
    class_shuffle: Annotated[Natural | None, Added(None), SetsTheTest] = None
    """A number that picks one shuffled order of the classes, which all seeds then split."""

    @property
    def keeps_official_split(self) -> bool:
        return self.official_split

    def split(self, names: Sequence[str]) -> list[str]:
        tested = len(names) - self.train_classes - self.validation_classes
        if tested < 1:
            found = f"it leaves none of the {len(names)} classes for testing"
            raise InputError(f"dataset.train_classes: with validation_classes, {found}.")
        held = ["train"] * self.train_classes + ["validation"] * self.validation_classes
        order = list(names)
        if self.class_shuffle is not None:
            # Unlike a library's generator, a hash gives the same order in every version.
            order.sort(key=lambda name: digest(f"{self.class_shuffle} {name}".encode()))
        split_of = dict(zip(order, held + ["test"] * tested, strict=True))
        return [split_of[name] for name in names]
