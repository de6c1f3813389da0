import pytest

from own_code.study import OwnStudy


@pytest.fixture
def study(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return OwnStudy(tmp_path).with_files()
