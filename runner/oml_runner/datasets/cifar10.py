"""CIFAR-10 in its python or binary version, or as folders. A class is named by its label."""

from typing import ClassVar, Literal

from oml_runner.datasets import ten_classes
from oml_runner.datasets.images import Images, ImageSize
from oml_runner.io.cifar import Cifar
from oml_runner.io.published import Download, Published

OFFICIAL_URL = "https://www.cs.toronto.edu/~kriz"
MD5S = {"cifar-10-python.tar.gz": "c58f30108f718f92721af3b95e74349a"}
_BATCHES = (*(f"data_batch_{number}" for number in range(1, 6)), "test_batch")
_FILES = Cifar(10, _BATCHES, label_key="labels", label_bytes=1)


class Cifar10(Images):
    """Split-CIFAR-10: all ten classes are streamed, with the official training and test images."""

    published: ClassVar = Published(
        _FILES.name,
        60_000,
        ("cifar10", "cifar-10", "cifar-10-batches-py", "cifar-10-batches-bin", "cifar-10-dataset"),
        _FILES.files_in,
        Download(OFFICIAL_URL, "OML_CIFAR10_URL", MD5S),
        classes=_FILES.classes,
    )
    info_if_absent: ClassVar = ten_classes.absent_info([6000] * 10, [5000] * 10)
    protocol_defaults: ClassVar = ten_classes.PROTOCOL

    kind: Literal["cifar10"]
    image_size: ImageSize = 32
    """Side in pixels that images are resized to."""
