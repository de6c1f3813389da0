import hashlib
import os
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from oml_runner.core.errors import InputError
from oml_runner.datasets import DATASETS, cifar10, fashion_mnist, mnist, omniglot
from oml_runner.datasets.omniglot import Omniglot
from oml_runner.io import published
from oml_runner.io.dataset_info import ABSENT, DataPaths
from support.images import prepared, write_cifar10, write_mnist, write_omniglot

DATASET = Omniglot(kind="omniglot", image_size=8, validation_alphabets=1)
ARCHIVES = ["images_background.zip", "images_evaluation.zip"]


class Mirror(BaseHTTPRequestHandler):
    """Serves the first archive well, and the second with the server's `fault`."""

    def do_GET(self):
        name = self.path.removeprefix("/")
        self.server.requests.append(name)
        content = self.server.archives[name]
        fault = self.server.fault if name == ARCHIVES[1] else None
        if fault == "missing":
            self.send_error(404)
            return
        self.send_response(200)
        self.send_header("Content-Length", str(10**12 if fault == "huge" else len(content)))
        self.end_headers()
        faulty = {"cut": content[:100], "altered": content[::-1], "stalled": b""}
        self.wfile.write(faulty.get(fault, content))
        if fault == "stalled":
            self.rfile.read()

    def log_message(self, *_):
        pass


@pytest.fixture
def mirror(tmp_path_factory, monkeypatch):
    folder = write_omniglot(tmp_path_factory.mktemp("mirror"), background=2, characters=1)
    write_mnist(folder, side=4)
    write_cifar10(folder, train=1, test=1)
    with HTTPServer(("127.0.0.1", 0), Mirror) as server:
        server.archives = {file.name: file.read_bytes() for file in folder.iterdir()}
        server.requests, server.fault = [], None
        for module in (omniglot, mnist, fashion_mnist, cifar10):
            for name in module.MD5S:
                md5 = hashlib.md5(server.archives[name]).hexdigest()
                monkeypatch.setitem(module.MD5S, name, md5)
            variable = f"OML_{module.__name__.rpartition('.')[2].upper()}_URL"
            monkeypatch.setenv(variable, f"http://127.0.0.1:{server.server_port}/")
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        thread = threading.Thread(target=server.serve_forever, args=(0.01,))
        thread.start()
        yield server
        server.shutdown()
        thread.join()


def visible(folder):
    return sorted(path.name for path in folder.iterdir() if path.suffix != ".lock")


def test_it_is_downloaded_once_into_the_data_folder(mirror, tmp_path, capsys):
    _, images = prepared(DATASET, tmp_path)
    prepared(DATASET, tmp_path)
    assert len(images.inputs) == 80
    assert mirror.requests == visible(tmp_path / "omniglot") == ARCHIVES
    assert "Downloading images_background.zip\n" in capsys.readouterr().err


@pytest.mark.parametrize("kind", ["mnist", "fashion_mnist", "cifar10"])
def test_files_are_downloaded_once_and_only_if_all_are_sound(kind, mirror, tmp_path):
    dataset = DATASETS.built_in[kind](kind=kind)
    *_, last = names = list(dataset.published.source.md5s)
    mirror.archives[last] = mirror.archives[last][::-1]
    with pytest.raises(InputError, match=f"{last}: the download failed: its MD5 sum"):
        prepared(dataset, tmp_path)
    assert visible(tmp_path / kind) == []
    mirror.archives[last], mirror.requests = mirror.archives[last][::-1], []
    assert prepared(dataset, tmp_path)[0] == prepared(dataset, tmp_path)[0]
    assert sorted(mirror.requests) == visible(tmp_path / kind) == sorted(names)


def test_the_two_mnists_are_downloaded_apart(mirror, tmp_path):
    (folder := tmp_path / "raw").mkdir()
    for kind in ("mnist", "fashion_mnist"):
        DATASETS.built_in[kind](kind=kind).describe(DataPaths(folder), download=True)
    assert visible(folder) == ["fashion_mnist", "mnist"]


def test_a_folder_called_omniglot_gets_no_second_one(mirror, tmp_path):
    (tmp_path / "omniglot").mkdir()
    prepared(DATASET, tmp_path / "omniglot")
    assert visible(tmp_path / "omniglot") == ARCHIVES


def test_the_default_folder_is_a_cache_that_need_not_exist(mirror, cache):
    cache.rmdir()
    prepared(DATASET)
    assert visible(cache / "omniglot") == ARCHIVES


def test_a_read_only_data_folder_sends_it_to_the_cache(mirror, tmp_path, cache, monkeypatch):
    # Permissions wouldn't stop the root user, whom containers run tests as.
    monkeypatch.setattr(os, "access", lambda path, _: path != tmp_path)
    found, _ = prepared(DATASET, tmp_path)
    assert visible(tmp_path) == []
    assert mirror.requests == visible(cache / "omniglot") == ARCHIVES
    assert DATASET.describe(DataPaths(tmp_path), download=False) == found


@pytest.mark.parametrize("folder", ["", "mistyped"])
def test_a_dry_run_downloads_nothing(mirror, tmp_path, folder):
    assert DATASET.describe(DataPaths(tmp_path / folder), download=False).fingerprint == ABSENT
    assert mirror.requests == visible(tmp_path) == []


def test_a_mistyped_data_folder_is_refused(mirror, tmp_path):
    with pytest.raises(InputError, match=r"--data .*mistyped: doesn't exist"):
        prepared(DATASET, tmp_path / "mistyped")
    assert mirror.requests == []


@pytest.mark.parametrize(
    ("fault", "cause"),
    [
        ("missing", "Not Found"),
        ("cut", "broke off after 100 of"),
        ("altered", "MD5 sum"),
        ("stalled", "timed out"),
        ("huge", "larger than the limit"),
    ],
)
def test_a_failure_leaves_nothing_and_a_retry_works(mirror, tmp_path, monkeypatch, fault, cause):
    mirror.fault = fault
    with monkeypatch.context() as patch:
        if fault == "stalled":
            patch.setattr(published, "TIMEOUT_SECONDS", 1.0)
        with pytest.raises(InputError, match=f"the download failed: .*{cause}.*--data"):
            prepared(DATASET, tmp_path)
    assert visible(tmp_path / "omniglot") == []
    mirror.fault = None
    prepared(DATASET, tmp_path)
    assert visible(tmp_path / "omniglot") == ARCHIVES
