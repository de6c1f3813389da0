"""From a results folder to each study's folder of figures and tables."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from oml_analysis.figures import make_figures
from oml_analysis.reading.combining import combine
from oml_analysis.reading.study import StudyResults, find_studies, read_study
from oml_analysis.report.cautions import baseline_cautions, cautions, troubled_runs
from oml_analysis.report.output import replace_outputs, require_writable
from oml_analysis.report.page import render_page
from oml_analysis.report.repeating import Repeat, repeats
from oml_analysis.scores.baseline import baseline_mistake
from oml_analysis.scores.points import grouped
from oml_analysis.styling.style import Style
from oml_analysis.styling.view import View
from oml_analysis.tables.catalogue import make_tables
from oml_analysis.tables.formats import to_csv
from oml_analysis.tables.latex import to_latex
from oml_analysis.tables.scores import summary
from oml_runner.core.errors import DamagedFileError, InputError, NewerFormatError, OmlError
from oml_runner.core.mistakes import refuse
from oml_runner.study.storage.store import ManifestRun, Store

Speaker = Callable[[str], None]

_LINES_SHOWN = 10


def analyze(
    folders: Sequence[Path],
    out: Path,
    names: Sequence[str],
    say: Speaker,
    style: Style,
    combined_as: str | None = None,
    baseline: str | None = None,
) -> Iterator[Path]:
    """Analyse the named studies, or all of them, and yield the path of each one's page."""
    if combined_as is not None and not _is_a_folders_name(combined_as):
        raise InputError(f"--combine {combined_as}: give a simple name, as in --combine paper.")
    unreadable: list[str] = []
    studies = list(_readable(find_studies(folders, names), unreadable.append))
    if not any(study.runs for study in studies):
        causes = [f"{s.name}: {line}" for s in studies for line in _causes(s)]
        where = " or ".join(map(str, folders))
        lines = [f"No run in {where} has a readable result.", *_abridged(unreadable + causes)]
        raise InputError("\n  ".join(lines))
    together = grouped(studies, lambda study: combined_as or study.name)
    reports = [combine(name, some) for name, some in together.items()]
    entries = [entry for report in reports for entry in report.entries]
    if baseline is not None:
        if mistake := baseline_mistake(baseline, entries):
            raise InputError(f"--baseline: {mistake}")
        style = style.model_copy(update={"baseline": baseline})
    # A style may also serve the folders' other studies.
    refuse(style.misspellings([*entries, *_every_entry(folders)]))
    for study in sorted(reports, key=lambda study: not study.runs):
        commands = {k: v for part in together[study.name] for k, v in repeats(part).items()}
        yield _write_study(View(study, style), study, commands, out.expanduser() / study.name, say)
    for message in unreadable:
        say(f"Skipped a study: {message}")


def _is_a_folders_name(name: str) -> bool:
    return bool(name.strip(". ")) and Path(name).name == name


def _readable(found: Sequence[tuple[str, Store]], skip: Speaker) -> Iterator[StudyResults]:
    for name, store in found:
        try:
            if not _is_a_folders_name(name):
                raise DamagedFileError(f"{store.manifest(name)}: its name can't be a folder's.")
            yield read_study(store, name)
        except (DamagedFileError, NewerFormatError) as error:
            skip(str(error))
        except OSError as error:
            skip(f"{store.manifest(name)} can't be read: {error.strerror}.")


def _every_entry(folders: Sequence[Path]) -> Iterator[ManifestRun]:
    for name, store in find_studies(folders):
        with suppress(OmlError, OSError):
            yield from store.read_manifest(name)["runs"]


def _write_study(
    view: View, study: StudyResults, commands: Mapping[str, Repeat], folder: Path, say: Speaker
) -> Path:
    require_writable(folder)
    notes = [*baseline_cautions(view), *cautions(view.study, view.selection)]
    heading = f"{study.name}: {len(study.runs):,} of {len(study.entries):,} runs finished."
    # The console isn't shared, so it gives the causes with their whole paths.
    say("\n  ".join([heading, *_abridged(notes), *_abridged(_causes(study))]))

    figures, tables = make_figures(view), make_tables(view)
    files = {"summary.csv": to_csv(*summary(view.whole, study.axes)).encode()}
    for figure in figures:
        files |= {f"{figure.name}.{form}": content for form, content in figure.files.items()}
    for table in tables:
        files[f"{table.name}.csv"] = to_csv(*table.data()).encode()
        files[f"{table.name}.tex"] = to_latex(table).encode()
    page = render_page(view, notes, figures, tables, commands)
    # A file name that isn't valid Unicode reaches the page through the study's name.
    files["index.html"] = page.encode(errors="replace")
    replace_outputs(folder, files)
    return folder / "index.html"


def _causes(study: StudyResults) -> list[str]:
    rows = troubled_runs(study).rows
    return [f"{run}: {state}. {detail}".rstrip() for run, state, detail, _ in rows]


def _abridged(lines: list[str]) -> list[str]:
    hidden = len(lines) - _LINES_SHOWN
    return [*lines[:_LINES_SHOWN], f"... and {hidden:,} more."] if hidden > 1 else lines
