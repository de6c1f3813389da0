"""A table, and how it is written as CSV with its labels kept as text."""

import csv
import io
import math
from collections.abc import Container, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import compress
from typing import Self

from oml_analysis.scores.intervals import Estimate
from oml_analysis.styling.names import Labelled

Cell = str | bool | int | float | Estimate | None
Row = Sequence[Cell]
Blocks = Sequence[tuple[str, Sequence[Row]]]

_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")


class Numeral(str):
    """A number that is already written out. It is aligned and sorted as numbers are."""

    value: float

    def __new__(cls, text: str, value: float) -> Self:
        numeral = super().__new__(cls, text)
        numeral.value = value
        return numeral


class Hundredths(float):
    """A number that is shown with two decimals, as publications print their percentages."""


class Leading(Estimate):
    """The best mean among its rivals. It is set in bold."""


@dataclass(frozen=True)
class ReportTable:
    name: str
    """The stem of its files. It never comes from a label."""
    title: str
    caption: str
    columns: Sequence[str]
    blocks: Blocks
    """The rows under each condition. The heading is empty if there is only one."""
    records: Sequence[Mapping[str, Cell]] | None = None
    """What the CSV file holds, where that is more than a page can show."""
    shaded: Container[str] = ()
    """The columns that the page colours by their values, as a heat map."""

    @property
    def rows(self) -> list[Row]:
        return [row for _, rows in self.blocks for row in rows]

    def numeric_columns(self) -> list[bool]:
        return [
            not any(isinstance(c, str | bool) and not isinstance(c, Numeral) for c in column)
            for column in zip(*self.rows, strict=True)
        ]

    def hiding(self, names: Container[str]) -> "ReportTable":
        """Take these columns off the page. The CSV file keeps them, for programs."""
        (header, cells), kept = self.data(), [column not in names for column in self.columns]
        return replace(
            self,
            columns=list(compress(self.columns, kept)),
            blocks=[(h, [list(compress(r, kept)) for r in rows]) for h, rows in self.blocks],
            records=[dict(zip(header, row, strict=True)) for row in cells],
        )

    def data(self) -> tuple[Sequence[str], Sequence[Row]]:
        """Return the columns and rows for programs to read."""
        if self.records is not None:
            columns = list(self.records[0]) if self.records else []
            return columns, [list(record.values()) for record in self.records]
        if not any(heading for heading, rows in self.blocks if rows):
            return self.columns, self.rows
        rows = [[*row, heading] for heading, rows in self.blocks for row in rows]
        return [*self.columns, "Condition"], rows


def display(cell: Cell) -> str:
    """Return a cell as a person reads it."""
    match cell:
        case None:
            return ""
        case Labelled():
            return cell.shown
        case bool():
            return "yes" if cell else "no"
        case Estimate(mean, low, _) if math.isnan(low):
            return display(mean)
        case Estimate(_, low, high):
            # A narrow interval gets the digits that keep its ends apart.
            digits = next((n for n in range(3, 12) if _number(low, n) != _number(high, n)), 3)
            return "{} [{}, {}]".format(*(_number(part, digits) for part in cell))
        case Hundredths() if not math.isnan(cell):
            return f"{cell:z.2f}".replace("-", "−")
        case float():
            return "" if math.isnan(cell) else _number(cell, 3)
        case _:
            return str(cell)


def _number(value: float, digits: int) -> str:
    text = f"{value:#.{digits}g}".removesuffix(".").replace("inf", "∞") if value else "0"
    return f"−{text[1:]}" if value < 0 else text


def spread(columns: Sequence[str], rows: Sequence[Row]) -> tuple[list[str], list[list[Cell]]]:
    """Turn each column of estimates into three: the mean, and the ends of its interval."""
    wide = {i for row in rows for i, cell in enumerate(row) if isinstance(cell, Estimate)}
    suffixes = [("", " ci_low", " ci_high") if i in wide else ("",) for i in range(len(columns))]
    header = [name + end for name, ends in zip(columns, suffixes, strict=True) for end in ends]

    def parts(index: int, cell: Cell) -> Row:
        return cell if isinstance(cell, Estimate) else [cell, None, None][: len(suffixes[index])]

    return header, [[part for item in enumerate(row) for part in parts(*item)] for row in rows]


def to_csv(columns: Sequence[str], rows: Sequence[Row]) -> str:
    header, cells = spread(columns, rows)
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    writer.writerow(map(_csv_cell, header))
    writer.writerows(map(_csv_cell, row) for row in cells)
    return text.getvalue()


def _csv_cell(cell: Cell) -> Cell:
    if isinstance(cell, str) and cell.lstrip(" ").startswith(_FORMULA_STARTS):
        return f"'{cell}"  # A spreadsheet would run it as a formula.
    if isinstance(cell, float):
        return None if math.isnan(cell) else float(f"{cell:.12g}")
    return cell
