import gc
import os
import signal
import sys
from pathlib import Path

import pytest
from hypothesis import settings

from support.backbones import place_config
from support.fork_server import fork_server

settings.register_profile("seeded", derandomize=True, database=None, deadline=None, max_examples=40)
settings.load_profile("seeded")

# A shell's background job ignores Ctrl-C, and would pass that on to the commands under test.
signal.signal(signal.SIGINT, signal.default_int_handler)


def pytest_collection_modifyitems(items):
    """Long modules go first, so that no core idles at the end. The one with real time limits goes
    last, when the machine is quiet."""
    ranks = {
        "test_installing.py": -1,
        "test_shipped_specs.py": -1,
        "test_defaults.py": -1,
        "released_docs/test_released_docs.py": -1,
        "cluster/test_interruptions.py": 1,
    }
    items.sort(key=lambda item: ranks.get(item.nodeid.partition("::")[0].removeprefix("tests/"), 0))


def pytest_collection_finish():
    """All that the tests import stays, and each collection of garbage would visit it again."""
    gc.freeze()


def pytest_runtest_setup(item):
    if item.get_closest_marker("cuda"):
        import torch

        if not torch.cuda.is_available():
            pytest.skip("needs a CUDA GPU")


@pytest.fixture(autouse=True, scope="session")
def _isolated(tmp_path_factory):
    """No test reads the user's folders or reaches the real download address."""
    home = tmp_path_factory.mktemp("user")
    place_config(home / "cache")
    with pytest.MonkeyPatch.context() as patch:
        patch.delenv("OML_DATA", raising=False)
        patch.setenv("OML_CACHE", str(home / "cache"))
        patch.setenv("XDG_CONFIG_HOME", str(home / "config"))
        for name in ("OMNIGLOT", "MNIST", "FASHION_MNIST", "CIFAR10"):
            patch.setenv(f"OML_{name}_URL", (home / "no-mirror").as_uri())
        patch.setenv("HF_HUB_OFFLINE", "1")
        patch.setenv("HF_HOME", str(home / "hub"))
        patch.setenv("OMP_NUM_THREADS", "1")
        # A worker's idle threads would otherwise spin on cores that other tests need.
        patch.setenv("OMP_WAIT_POLICY", "PASSIVE")
        yield


@pytest.fixture(autouse=True, scope="session")
def _forking(_isolated):
    """Commands and workers are forked from a process that has imported torch already."""
    with fork_server() as variables, pytest.MonkeyPatch.context() as patch:
        for name, value in variables.items():
            patch.setenv(name, value)
        yield


@pytest.fixture(autouse=True)
def _denormals():
    """A worker flushes them for its whole process, and Hypothesis then refuses to draw floats."""
    yield
    if torch := sys.modules.get("torch"):
        torch.set_flush_denormal(False)


@pytest.fixture
def real_omniglot(tmp_path_factory, monkeypatch):
    """The folder of the real Omniglot archives. All processes share the cache that decodes them."""
    if not (parent := os.environ.get("OML_TEST_DATA")):
        pytest.skip("needs real Omniglot: set OML_TEST_DATA to the parent of an omniglot folder")
    folder = Path(parent, "omniglot").resolve()
    assert folder.is_dir(), f"OML_TEST_DATA is set, but there is no {folder}"
    own = tmp_path_factory.getbasetemp()
    shared = own.parent if "PYTEST_XDIST_WORKER" in os.environ else own
    monkeypatch.setenv("OML_CACHE", str(shared / "real-omniglot-cache"))
    return folder
