"""index.html in a real browser, at a laptop's width and a phone's."""

import pytest

from oml_analysis.report import analyze
from oml_analysis.styling.style import Style
from support.studies import scoring, write_study

MARKUP = "</script><img src=x onerror=\"document.title='run'\">"
SCORES = {"b": 0.09, MARKUP: 0.5, "a10": 1.0, "a9": 0.105}
SEEDS = range(7)
SPEC = {
    "dataset": {"kind": "image_folder", "folder": "/home/ada/secret/images"},
    "model": {"encoder": [{"kind": "linear", "width": 32}] * 2},
    "pretrain": {label: {"kind": "oml"} for label in SCORES},
    "online": {"sgd": {"kind": "sgd"}},
}


@pytest.fixture(scope="module")
def page(tmp_path_factory):
    root = tmp_path_factory.mktemp("page")
    points = [
        scoring(score, label, method="oml", attributes={"wall_seconds": 900 * (1 - score) ** 4})
        for label, score in SCORES.items()
    ]
    write_study(root, points, SEEDS, spec=SPEC)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(analyze, "make_figures", lambda view: [])
        [page] = analyze.analyze([root], root / "out", [], print, Style())
    return page


@pytest.fixture(params=[1280, 390], ids=["laptop", "phone"])
def shown(request, browser, page):
    browser.open(page, request.param)
    yield browser
    assert browser.evaluate("document.documentElement.scrollWidth") <= request.param
    assert not browser.heard("Runtime.exceptionThrown")
    fetched = {event["request"]["url"] for event in browser.heard("Network.requestWillBeSent")}
    assert {url for url in fetched if not url.startswith("data:")} == {page.as_uri()}


def test_the_answer_is_on_the_first_screen(shown):
    assert shown.each(".headline")[0].startswith("a10 / Online SGD leads by 50.0 points")
    assert shown.each(".answer", "e.getBoundingClientRect().bottom")[0] < 800


def test_tables_sort_by_mouse_and_by_keyboard(shown):
    def order(table):
        return shown.each(f"#{table} td:first-child")

    shown.click("#scores th:nth-child(5) button")
    assert order("scores") == ["b", "a9", MARKUP, "a10"]
    shown.press("Enter")
    assert order("scores") == ["a10", MARKUP, "a9", "b"]
    assert shown.each("#scores [aria-sort=descending]") == ["Test accuracy (%)"]
    shown.evaluate("document.querySelector('#scores .scroll').focus()")
    shown.press("Tab")
    shown.press(" ")
    assert order("scores") == [MARKUP, "a9", "a10", "b"]
    # Seconds and minutes sort as the times that they are.
    shown.click("#compute th:nth-child(9) button")
    assert order("compute") == ["a10", MARKUP, "a9", "b"]


def test_a_row_opens_its_settings_and_its_command(shown, page):
    shown.evaluate("document.querySelectorAll('#scores td button')[1].focus()")
    shown.press("Enter")
    assert shown.each("dialog[open] h3") == [f"{MARKUP} / Online SGD"]
    assert "train_samples = 15" in shown.each("dialog .settings")[0]
    assert "'seeds=[0, 1, 2, 3, 4, 5, 6]'" in shown.each("dialog .command")[0]
    assert "write them out" in shown.each("dialog .note")[0]
    assert shown.each("dialog", "e.scrollWidth <= e.clientWidth") == [True]
    shown.press("Escape")
    assert not shown.each("dialog[open]")

    shown.click("#runs input")
    shown.call("Input.insertText", text=shown.each("#runs td:last-child")[-1])
    assert len(shown.each("#runs tbody tr:not([hidden])")) == 1
    shown.click("#runs tbody tr:not([hidden]) td:nth-child(2)")
    assert shown.each("dialog[open] h3") == ["a9/sgd seed=6"]
    assert "'seeds=[6]'" in shown.each("dialog .command")[0]
    assert (shown.evaluate("document.title"), shown.each("img")) == ("study", [])
    assert "secret" not in page.read_text("utf-8")
