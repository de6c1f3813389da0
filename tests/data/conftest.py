import pytest


@pytest.fixture(autouse=True)
def cache(tmp_path_factory, monkeypatch):
    """An empty cache for each test, so that none passes on what another has decoded."""
    folder = tmp_path_factory.mktemp("cache")
    monkeypatch.setenv("OML_CACHE", str(folder))
    return folder


@pytest.fixture(autouse=True)
def no_real_mirror(tmp_path_factory, monkeypatch):
    """A test whose files aren't found must fail, and not download the real ones."""
    for variable in ("OML_OMNIGLOT_URL", "OML_MNIST_URL"):
        monkeypatch.setenv(variable, (tmp_path_factory.getbasetemp() / "no mirror").as_uri())
