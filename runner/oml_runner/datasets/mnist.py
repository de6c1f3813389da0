"""MNIST, as the four IDX files of its makers. A class is named by its digit."""

from typing import ClassVar, Literal

from oml_runner.datasets import ten_classes
from oml_runner.datasets.images import Images, ImageSize
from oml_runner.io import idx
from oml_runner.io.published import Download, Published

OFFICIAL_URL = "https://ossci-datasets.s3.amazonaws.com/mnist"
MD5S = {
    idx.TRAIN_IMAGES: "f68b3c2dcbeaaa9fbdd348bbdeb94873",
    idx.TRAIN_LABELS: "d53e105ee54ea40749a09fcbcd1e9432",
    idx.TEST_IMAGES: "9fb629c4189551a2d022fa330f9573f3",
    idx.TEST_LABELS: "ec29112dd5afa0611ce80d1b7f02629c",
}
_SIZES = [6903, 7877, 6990, 7141, 6824, 6313, 6876, 7293, 6825, 6958]
_TRAINING_SIZES = [5923, 6742, 5958, 6131, 5842, 5421, 5918, 6265, 5851, 5949]


class Mnist(Images):
    """Split-MNIST: all ten digits are streamed, with the official training and test images."""

    published: ClassVar = Published(
        "MNIST",
        sum(_SIZES),
        ("mnist", "raw"),
        idx.files_in,
        Download(OFFICIAL_URL, "OML_MNIST_URL", MD5S),
        fingerprint="71bcf961dc3fe037",
    )
    info_if_absent: ClassVar = ten_classes.absent_info(_SIZES, _TRAINING_SIZES)
    is_grey: ClassVar = True
    protocol_defaults: ClassVar = ten_classes.PROTOCOL

    kind: Literal["mnist"]
    image_size: ImageSize = 28
    """Side in pixels that images are resized to."""
