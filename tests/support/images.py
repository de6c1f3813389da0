"""Small generated data sets, as `{relative name: content}` to write as a folder or an archive."""

import gzip
import io
import pickle
import struct
import tarfile
import zipfile
import zlib
from pathlib import Path

import numpy as np
from PIL import Image

from oml_runner.io.dataset_info import DataPaths


def encode(image, format="PNG", **options):
    buffer = io.BytesIO()
    image.save(buffer, format, **options)
    return buffer.getvalue()


def write_files(folder, files):
    for name, content in files.items():
        path = Path(folder) / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content)
    return Path(folder)


def write_zip(path, files):
    path.parent.mkdir(parents=True, exist_ok=True)
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in files.items():
            archive.writestr(name, content)
    return path


def _noisy_copies(name, count, shape):
    """Arrays in [0, 1] that resemble each other, so that the class can be learned."""
    random = np.random.default_rng(zlib.crc32(name.encode()))
    return 0.8 * random.random(shape) + 0.2 * random.random((count, *shape))


def omniglot_half(half, alphabets, characters):
    """One-bit drawings of 8 px, black on white, 20 to a class."""
    files = {}
    for alphabet in range(alphabets):
        for character in range(1, characters + 1):
            folder = f"images_{half}/Alphabet_{alphabet:02}/character{character:02}"
            number = alphabet * characters + character
            for drawer, values in enumerate(_noisy_copies(folder, 20, (8, 8)), 1):
                drawing = Image.fromarray(values > 0.3)
                files[f"{folder}/{number:04}_{drawer:02}.png"] = encode(drawing)
    return files


def write_omniglot(folder, *, background=6, evaluation=2, characters=3, zipped=True):
    """A stand-in for Omniglot, with up to 10 alphabets in each half."""
    for half, alphabets in {"background": background, "evaluation": evaluation}.items():
        files = omniglot_half(half, alphabets, characters)
        if zipped:
            write_zip(Path(folder) / f"images_{half}.zip", files)
        else:
            write_files(folder, files)
    return Path(folder)


def class_folders(names, images=4, format="PNG"):
    """Colour images of 8 px, as `<class>/<class>_<number>.<format>`."""
    return {
        f"{name}/{name}_{number:03}.{format.lower()}": encode(
            Image.fromarray((255 * values).astype(np.uint8)), format
        )
        for name in names
        for number, values in enumerate(_noisy_copies(name, images, (8, 8, 3)))
    }


def write_image_folder(folder, names, images=4):
    return write_files(folder, class_folders(names, images))


def write_mini_imagenet(folder, *, layout="tables", classes=(4, 2, 3), images=4):
    """`layout` is "tables" or "folders". Labels are n000, n001... to train, then n100 and n200."""
    for position, (split, count) in enumerate(zip(("train", "val", "test"), classes, strict=True)):
        files = class_folders([f"n{position}{n:02}" for n in range(count)], images, "JPEG")
        if layout == "folders":
            write_files(Path(folder) / split, files)
            continue
        write_files(Path(folder) / "images", {Path(n).name: image for n, image in files.items()})
        rows = ["filename,label", *(f"{Path(name).name},{Path(name).parent}" for name in files)]
        write_files(folder, {f"{split}.csv": "\n".join([*rows, ""]).encode()})
    return Path(folder)


def write_cifar100(folder, images):
    """The binary version, with so many images of each class in each of its two files."""
    classes = [_noisy_copies(str(label), 2 * images, (3 * 32 * 32,)) for label in range(100)]
    halves = np.split((255 * np.stack(classes)).astype(np.uint8), 2, axis=1)
    labels = np.arange(100, dtype=np.uint8).repeat(images)
    records = [np.column_stack([labels, labels, half.reshape(len(labels), -1)]) for half in halves]
    files = zip(("train.bin", "test.bin"), map(np.ndarray.tobytes, records), strict=True)
    return write_files(folder, dict(files))


def cifar10_batches(train=20, test=6):
    """What each of the python version's pickles holds, with so many images of each class."""
    classes = [_noisy_copies(str(label), train + test, (3 * 32 * 32,)) for label in range(10)]
    parts = np.split((255 * np.stack(classes)).astype(np.uint8), [train], axis=1)
    batches = []
    for part, files in zip(parts, (5, 1), strict=True):
        rows, labels = np.concatenate(part), np.arange(10).repeat(part.shape[1])
        order = np.random.default_rng(0).permutation(len(labels))
        batches += [{"data": rows[n], "labels": labels[n].tolist()} for n in np.split(order, files)]
    names = [*(f"data_batch_{number}" for number in range(1, 6)), "test_batch"]
    return dict(zip(names, batches, strict=True))


def tar_gz(files, *links):
    with tarfile.open(fileobj=(content := io.BytesIO()), mode="w:gz", compresslevel=1) as archive:
        for name, data in files.items():
            member = tarfile.TarInfo(name)
            member.size = len(data)
            archive.addfile(member, io.BytesIO(data))
        for link in links:
            archive.addfile(link)
    return content.getvalue()


def write_cifar10(folder, train=20, test=6):
    """A stand-in for CIFAR-10, as the archive that is downloaded."""
    batches = cifar10_batches(train, test).items()
    files = {f"cifar-10-batches-py/{name}": pickle.dumps(batch) for name, batch in batches}
    return write_files(folder, {"cifar-10-python.tar.gz": tar_gz(files)})


def idx_file(array):
    header = struct.pack(f">{1 + array.ndim}I", 0x800 + array.ndim, *array.shape)
    return header + array.astype(np.uint8).tobytes()


def mnist_arrays(train=20, test=6, side=28):
    """Each file's array by its name. Digit d has `train + d` and `test + d % 3` images."""
    digits = [_noisy_copies(str(d), train + d + test + d % 3, (side, side)) for d in range(10)]
    parts = zip(*(np.split(255 * own, [train + d]) for d, own in enumerate(digits)), strict=True)
    arrays = {}
    for name, part in zip(("train", "t10k"), parts, strict=True):
        labels = np.arange(10).repeat(list(map(len, part)))
        order = np.random.default_rng(0).permutation(len(labels))
        arrays[f"{name}-images-idx3-ubyte"] = np.concatenate(part).astype(np.uint8)[order]
        arrays[f"{name}-labels-idx1-ubyte"] = labels[order]
    return arrays


def write_mnist(folder, train=20, test=6, side=28):
    """A stand-in for MNIST, gzipped, whose classes can be learned and differ in size."""
    arrays = mnist_arrays(train, test, side).items()
    return write_files(folder, {f"{n}.gz": gzip.compress(idx_file(a), mtime=0) for n, a in arrays})


def prepared(dataset, folder=None):
    """Describe, decode and load a data set as a study does, and return its info and images."""
    paths = DataPaths(folder)
    info = dataset.describe(paths, download=True)
    dataset.decode(paths)
    return info, dataset.load(info.decoded)[0]
