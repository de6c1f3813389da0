import pytest


@pytest.fixture(autouse=True)
def cache(tmp_path_factory, monkeypatch):
    """An empty cache for each test, so that none passes on what another has decoded."""
    folder = tmp_path_factory.mktemp("cache")
    monkeypatch.setenv("OML_CACHE", str(folder))
    return folder
