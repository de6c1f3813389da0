"""The forms that CIFAR-10 and CIFAR-100 come in: pickles, records, a .tar.gz, or class folders."""

from collections.abc import Callable, Iterable
from pathlib import Path
from typing import IO, NamedTuple

from oml_runner.core.errors import InputError
from oml_runner.core.lazy import np
from oml_runner.io import packed
from oml_runner.io.catalog import DataFiles, Listing
from oml_runner.io.files import Classes, child, children, list_class_folders

_IMAGE_SHAPE = (3, 32, 32)
_IMAGE_BYTES = 3 * 32 * 32


class Cifar(NamedTuple):
    classes: int
    batches: tuple[str, ...]
    """The names of the python version's files. The last one holds the test images."""
    label_key: str
    """The labels' key in a pickle."""
    label_bytes: int
    """The number of labels that start a binary record. The last one is the class."""

    @property
    def name(self) -> str:
        return f"CIFAR-{self.classes}"

    def files_in(self, folder: Path) -> DataFiles | None:
        for version, ending in (("python", ""), ("binary", ".bin")):
            if found := self._version_in(folder, version, [b + ending for b in self.batches]):
                return found
        parts, missing = children(folder, [("train",), ("test",)])
        if missing or not parts[0].is_dir():
            return None
        return self._found(parts, lambda: map(list_class_folders, parts))

    def _version_in(self, folder: Path, version: str, names: list[str]) -> DataFiles | None:
        files, missing = children(folder, ((name,) for name in names))
        if archive := child(folder, f"{self.name.lower()}-{version}.tar.gz"):
            return self._found([archive], lambda: self._read_archive(archive, names))
        if not files or files[0].is_dir():
            return None
        if missing:
            raise InputError(f"{folder}: lacks {missing}. Copy {self.name} again.")
        return self._found(files, lambda: map(self._read_file, files))

    def _found(self, paths: list[Path], read: Callable[[], Iterable[Classes]]) -> DataFiles:
        return DataFiles(self.name, paths, lambda: self._listing(read(), paths[0].parent))

    def _listing(self, batches: Iterable[Classes], folder: Path) -> Listing:
        *training, test = batches
        # The labels follow the alphabetical order of the names, which most folders have instead.
        names = sorted(set().union(*training), key=lambda n: n.zfill(2) if n.isdigit() else n)
        train = {n: [image for batch in training for image in batch.get(n, ())] for n in names}
        classes, sizes = Listing.of_parts(train, test, folder)
        digits = len(str(self.classes - 1))
        return Listing({f"{n:0{digits}}": classes[name] for n, name in enumerate(names)}, sizes)

    def _read_archive(self, path: Path, names: list[str]) -> list[Classes]:
        with packed.opened(path, f"a .tar.gz of {self.name}") as file:
            members = packed.tar_members(path, file)
            found = {n: self._read_batch(path / n, member) for n, member in members if n in names}
        if missing := " and ".join(name for name in names if name not in found):
            raise InputError(f"{path}: lacks {missing}. Copy or download it again.")
        return [found[name] for name in names]

    def _read_file(self, path: Path) -> Classes:
        with packed.opened(path, f"a file of {self.name}") as file:
            return self._read_batch(path, file)

    def _read_batch(self, path: Path, file: IO[bytes]) -> Classes:
        if path.suffix.lower() == ".bin":
            records = np.frombuffer(file.read(), np.uint8)
            records = records.reshape(-1, self.label_bytes + _IMAGE_BYTES)
            images, labels = records[:, self.label_bytes :], records[:, self.label_bytes - 1]
        else:
            content = packed.unpickle(file)
            images, labels = content["data"], content[self.label_key]
        return packed.by_class(path, images.reshape(-1, *_IMAGE_SHAPE), map(str, labels))
