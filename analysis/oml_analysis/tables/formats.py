"""A table, and how it is written as CSV and LaTeX with its labels kept as text."""

import csv
import io
import math
from collections.abc import Sequence
from dataclasses import dataclass

from oml_analysis.scores.bootstrap import Estimate

Cell = str | bool | int | float | Estimate | None

_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")
_LATEX = str.maketrans(
    {character: "\\" + character for character in "&%$#_{}"}
    | {
        "\\": r"\textbackslash{}",
        "~": r"\textasciitilde{}",
        "^": r"\textasciicircum{}",
        "<": r"\textless{}",
        ">": r"\textgreater{}",
        "|": r"\textbar{}",
        # After the end of a row, LaTeX would read these two as the options of `\\`.
        "[": "{[}",
        "*": "{*}",
        "×": r"$\times$",
        "∞": r"$\infty$",
        "β": r"$\beta$",
        "λ": r"$\lambda$",
    }
)


@dataclass(frozen=True)
class ReportTable:
    name: str
    """The stem of its files. It never comes from a label."""
    title: str
    caption: str
    columns: Sequence[str]
    rows: Sequence[Sequence[Cell]]

    def is_numeric(self, column: int) -> bool:
        return not any(isinstance(row[column], str | bool) for row in self.rows)


def display(cell: Cell) -> str:
    """A cell as a person reads it."""
    match cell:
        case None:
            return ""
        case bool():
            return "yes" if cell else "no"
        case Estimate(mean, low, high):
            interval = "" if math.isnan(low) else f" [{display(low)}, {display(high)}]"
            return display(mean) + interval
        case float() if math.isinf(cell):
            return "∞"
        case float():
            return f"{cell:#.3g}".removesuffix(".") if cell else "0"
        case _:
            return str(cell)


def to_csv(columns: Sequence[str], rows: Sequence[Sequence[Cell]]) -> str:
    """A column of estimates becomes three: the mean, and the ends of its interval."""
    wide = {i for row in rows for i, cell in enumerate(row) if isinstance(cell, Estimate)}

    def spread(row: Sequence[Cell]) -> list[Cell]:
        cells: list[Cell] = []
        for index, cell in enumerate(row):
            filler = [None, None] if index in wide else []
            cells += cell if isinstance(cell, Estimate) else [cell, *filler]
        return cells

    header = [
        name + suffix
        for index, name in enumerate(columns)
        for suffix in (("", " ci_low", " ci_high") if index in wide else ("",))
    ]
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    writer.writerow(map(_csv_cell, header))
    writer.writerows(map(_csv_cell, spread(row)) for row in rows)
    return text.getvalue()


def _csv_cell(cell: Cell) -> Cell:
    if isinstance(cell, str) and cell.lstrip(" ").startswith(_FORMULA_STARTS):
        return f"'{cell}"  # A spreadsheet would run it as a formula.
    if isinstance(cell, float):
        return None if math.isnan(cell) else float(f"{cell:.12g}")
    return cell


def to_latex(table: ReportTable) -> str:
    """A `table` environment that needs only the booktabs package."""

    def line(cells: Sequence[Cell]) -> str:
        return " & ".join(display(cell).translate(_LATEX) for cell in cells) + r" \\"

    alignment = "".join("r" if table.is_numeric(i) else "l" for i in range(len(table.columns)))
    lines = [
        r"\begin{table}",
        r"\centering\small",
        rf"\caption{{{f'{table.title}. {table.caption}'.translate(_LATEX)}}}",
        rf"\begin{{tabular}}{{{alignment}}}",
        r"\toprule",
        line(table.columns),
        r"\midrule",
        *map(line, table.rows),
        r"\bottomrule",
        r"\end{tabular}",
        r"\end{table}",
    ]
    return "\n".join(lines) + "\n"
