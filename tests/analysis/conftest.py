import shutil

import pytest

from oml_analysis.reading.study import read_study
from oml_analysis.styling.style import Style
from oml_analysis.styling.view import View
from support.browser import Browser
from support.needs import need
from support.studies import write_study


@pytest.fixture
def viewed(tmp_path):
    """Store a made-up study, and read it as a style with these keys shows it."""

    def view(points, seeds=(0,), **style):
        return View(read_study(write_study(tmp_path, points, seeds), "study"), Style(**style))

    return view


@pytest.fixture(scope="module")
def browser(tmp_path_factory):
    need(program := shutil.which("chromium"), "chromium")
    browser = Browser(program, tmp_path_factory.mktemp("profile"))
    yield browser
    browser.close()
