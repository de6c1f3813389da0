"""From a results folder to each study's folder of figures and tables."""

from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

from oml_analysis.figures import make_figures
from oml_analysis.reading.study import StudyResults, find_studies, read_study
from oml_analysis.report.cautions import cautions, troubled_runs
from oml_analysis.report.output import replace_outputs, require_writable
from oml_analysis.report.page import render_page
from oml_analysis.scores.selection import select
from oml_analysis.tables.catalogue import make_tables
from oml_analysis.tables.formats import ReportTable, to_csv, to_latex
from oml_analysis.tables.summary import summary_csv
from oml_runner.errors import DamagedFileError, InputError, NewerFormatError

Speaker = Callable[[str], None]

_LINES_SHOWN = 10


def analyze(results: Path, out: Path, names: Sequence[str], say: Speaker) -> Iterator[Path]:
    """Analyse the named studies, or all of them, and yield the path of each one's page."""
    store, names = find_studies(results, names)
    out = out.expanduser()
    unreadable: list[str] = []
    unstarted: list[StudyResults] = []
    for name in names:
        try:
            if not name.strip("."):
                raise DamagedFileError(f"{store.manifest(name)}: its name can't be a folder's.")
            study = read_study(store, name)
        except (DamagedFileError, NewerFormatError) as error:
            unreadable.append(str(error))
        except OSError as error:
            unreadable.append(f"{store.manifest(name)} can't be read: {error.strerror}.")
        else:
            if study.runs:
                yield _write_study(study, out / name, say)
            else:
                unstarted.append(study)
    if len(unreadable) + len(unstarted) == len(names):
        causes = [f"{s.name}: {line}" for s in unstarted for line in _lines(troubled_runs(s))]
        lines = [f"No run in {results} has a readable result.", *_abridged(unreadable + causes)]
        raise InputError("\n  ".join(lines))
    for study in unstarted:
        yield _write_study(study, out / study.name, say)
    for message in unreadable:
        say(f"Skipped a study: {message}")


def _write_study(study: StudyResults, folder: Path, say: Speaker) -> Path:
    require_writable(folder)
    selection = select(study)
    notes, troubled = list(cautions(study, selection)), troubled_runs(study)
    heading = f"{study.name}: {len(study.runs):,} of {len(study.entries):,} runs finished."
    say("\n  ".join([heading, *_abridged(notes), *_abridged(_lines(troubled))]))

    figures, tables = make_figures(study, selection), make_tables(selection)
    files = {"summary.csv": summary_csv(selection, study.axes).encode()}
    for figure in figures:
        files[f"{figure.name}.png"] = figure.png
        files[f"{figure.name}.pdf"] = figure.pdf
    for table in tables:
        files[f"{table.name}.csv"] = to_csv(table.columns, table.rows).encode()
        files[f"{table.name}.tex"] = to_latex(table).encode()
    page = render_page(study, selection, notes, troubled, figures, tables)
    # A file name that isn't valid Unicode reaches the page through the study's name.
    files["index.html"] = page.encode(errors="replace")
    replace_outputs(folder, files)
    return folder / "index.html"


def _lines(troubled: ReportTable) -> list[str]:
    return [f"{run}: {state}. {detail}".rstrip() for run, state, detail, _ in troubled.rows]


def _abridged(lines: list[str]) -> list[str]:
    hidden = len(lines) - _LINES_SHOWN
    return [*lines[:_LINES_SHOWN], f"... and {hidden:,} more."] if hidden > 1 else lines
