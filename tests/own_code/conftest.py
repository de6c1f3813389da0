import sys

import pytest

from own_code.study import OwnStudy


@pytest.fixture
def study(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return OwnStudy(tmp_path).with_files()


@pytest.fixture
def seen(monkeypatch):
    monkeypatch.setattr(sys, "seen", [], raising=False)
    return sys.seen
