"""The tables that the commands print."""

from oml_runner.core.console.tables import as_table


def test_a_label_stays_text_and_a_long_row_stays_one_line(monkeypatch):
    monkeypatch.setenv("COLUMNS", "20")
    monkeypatch.setenv("TERM", "dumb")
    monkeypatch.setenv("FORCE_COLOR", "1")
    label = "[bold]:smile: " + "x" * 200
    assert as_table([("arm", "done"), (label, 7)]).splitlines() == [
        f"{'arm':{len(label)}}   done",
        f"{label}      7",
    ]
