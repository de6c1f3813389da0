"""Fashion-MNIST, as the four IDX files of its makers. A class is named by its label."""

from typing import ClassVar, Literal

from oml_runner.datasets import ten_classes
from oml_runner.datasets.images import Images, ImageSize
from oml_runner.io import idx
from oml_runner.io.published import Download, Published

OFFICIAL_URL = "http://fashion-mnist.s3-website.eu-central-1.amazonaws.com"
MD5S = {
    idx.TRAIN_IMAGES: "8d4fb7e6c68d591d4c3dfef9ec88bf0d",
    idx.TRAIN_LABELS: "25c81989df183df01b3e8a0aad5dffbe",
    idx.TEST_IMAGES: "bef4ecab320f06d8554ea6380940ec79",
    idx.TEST_LABELS: "bb300cfdad3c16e7a12a480ee83cd310",
}


class FashionMnist(Images):
    """Split-Fashion-MNIST: all ten kinds of clothing are streamed, under the official split."""

    published: ClassVar = Published(
        "Fashion-MNIST",
        70_000,
        # The folders are ours, Debian's, the official repository's, and torchvision's two.
        ("fashion_mnist", "fashion-mnist", "fashion", "fashionmnist", "raw"),
        idx.files_in,
        Download(OFFICIAL_URL, "OML_FASHION_MNIST_URL", MD5S),
        fingerprint="6cdba2132695b6c0",
    )
    info_if_absent: ClassVar = ten_classes.absent_info([7000] * 10, [6000] * 10)
    is_grey: ClassVar = True
    protocol_defaults: ClassVar = ten_classes.PROTOCOL

    kind: Literal["fashion_mnist"]
    image_size: ImageSize = 28
    """Side in pixels that images are resized to."""
