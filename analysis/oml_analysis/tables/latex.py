"""A table as LaTeX that pdflatex compiles with the packages booktabs and graphicx."""

import functools
import re
import unicodedata
from collections.abc import Iterator

from pylatexenc.latexencode import unicode_to_latex  # type: ignore[import-untyped]

from oml_analysis.tables.formats import Cell, Leading, ReportTable, Row, display

_LINES_OF_A_PAGE = 36
# pylatexenc's commands for other characters may need packages that a paper doesn't load.
_NEEDS_NO_PACKAGE = re.compile(
    r"[ -~\xa0-\u0148\u014a-\u017e\u0391-\u03ce\u2010\u2012-\u2026\u2070-\u209c"
    r"ϑϕϖϱϵ‰′″⁄€℃ℏℓ№™←↑→↓↔↦⇐⇒⇔∀∂∃∆∇∈∉∏∑−∓∗∘√∝∞∥∧∨∩∪∫∼≃≅≈≠≡≤≥≪≫⊂⊃⊆⊇⊕⊗⊙⊤⊥⋅⋆⋯⟨⟩]"  # noqa: RUF001
)
_NEEDS_T1_FONT = "«»ÐðÞþĄąĐđĘęĮįŊŋŲų‚„"  # noqa: RUF001
# After the end of a row, LaTeX would read `[` and `*` as the options of `\\`.
_MISREAD = {"[": "{[}", "*": "{*}", "|": r"\textbar{}"}


def to_latex(table: ReportTable) -> str:
    """Shrink a table that is wider than the text, and split one that is longer than a page."""
    alignment = "".join("r" if is_numeric else "l" for is_numeric in table.numeric_columns())
    caption, lines = f"{table.title}. {table.caption}", []
    for body in _pages(table):
        lines += [
            r"\begin{table*}",
            r"\centering\small",
            rf"\caption{{{escape(caption)}}}",
            rf"\sbox0{{\begin{{tabular}}{{{alignment}}}",
            r"\toprule",
            _line(table.columns),
            *body,
            r"\bottomrule",
            r"\end{tabular}}",
            r"\ifdim\wd0>\linewidth\resizebox{\linewidth}{!}{\usebox0}\else\usebox0\fi",
            r"\end{table*}",
        ]
        caption = f"{table.title}, continued."
    return "\n".join(lines) + "\n"


def escape(text: str) -> str:
    escaped = "".join(map(_character, unicodedata.normalize("NFC", text)))
    return re.sub("-(?=-)", "-{}", escaped)  # Two hyphens would merge into a dash.


def _pages(table: ReportTable) -> Iterator[list[str]]:
    """Yield the lines of each page. A block that goes on there repeats its heading."""
    body: list[str] = []
    for heading, rows in table.blocks:
        span = rf"\multicolumn{{{len(table.columns)}}}{{l}}{{\textit{{{_text(heading)}}}}} \\"
        for index, row in enumerate(rows):
            if len(body) >= _LINES_OF_A_PAGE:
                yield body
                body = []
            if not (index and body):
                body += [r"\midrule", *([span] if heading else [])]
            body.append(_line(row))
    yield body


def _line(cells: Row) -> str:
    return " & ".join(map(_text, cells)) + r" \\"


def _text(cell: Cell) -> str:
    text = escape(display(cell))
    return rf"\textbf{{{text}}}" if isinstance(cell, Leading) else text


@functools.cache
def _character(character: str) -> str:
    if not character.isprintable():
        return " "
    if latex := _without_packages(character):
        return latex
    # XeLaTeX and LuaLaTeX can set any character. pdflatex gets a simpler one, or its number.
    parts = [c for c in unicodedata.normalize("NFKD", character) if not unicodedata.combining(c)]
    simpler = "".join(_without_packages(part) or f"(U+{ord(part):04X})" for part in parts)
    return rf"{{\ifdefined\Umathchar {character}\else {simpler}\fi}}"


def _without_packages(character: str) -> str | None:
    if not _NEEDS_NO_PACKAGE.match(character):
        return None
    latex: str = _MISREAD.get(character) or unicode_to_latex(character, unknown_char_warning=False)
    if character in _NEEDS_T1_FONT:
        return rf"{{\fontencoding{{T1}}\selectfont{latex}}}"
    return latex if latex.isascii() else None
