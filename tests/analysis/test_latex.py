import re
import shutil
import subprocess

from pylatexenc.latexencode import get_builtin_uni2latex_dict

from oml_analysis.scores.intervals import Estimate
from oml_analysis.tables.catalogue import make_tables
from oml_analysis.tables.formats import ReportTable
from oml_analysis.tables.latex import escape, to_latex
from support.needs import need
from support.studies import FakePoint


def test_cells_stay_text():
    rows = [[r"[\input{x}] $_&%#--|", Estimate(2.0, 1.5, float("inf"))]]
    lines = to_latex(ReportTable("name", "100%", "a_b", ["x&y", "z"], [("", rows)])).splitlines()
    assert r"\caption{100\%. a\_b}" in lines
    assert r"x\&y & z \\" in lines
    assert (
        r"{[}{\textbackslash}input\{x\}] \$\_\&\%\#-{}-\textbar{}"
        r" & 2.00 {[}1.50, \ensuremath{\infty}] \\"
    ) in lines


def test_a_character_that_pdflatex_lacks_is_kept_for_other_engines():
    assert escape("Δ") == r"\ensuremath{\Delta}"
    assert escape("ế") == r"{\ifdefined\Umathchar ế\else e\fi}"
    assert escape("日") == r"{\ifdefined\Umathchar 日\else (U+65E5)\fi}"


def test_a_long_table_keeps_each_row_under_its_heading():
    blocks = [(heading, [[f"{heading}{n}"] for n in range(50)]) for heading in "ab"]
    pages = to_latex(ReportTable("name", "Title", "", ["x"], blocks)).split(r"\end{table*}")[:-1]
    assert [re.findall(r"textit\{(\w)", page) for page in pages] == [["a"], ["a", "b"], ["b"]]
    rows = re.findall(r"^([ab]\d+) ", "".join(pages), re.MULTILINE)
    assert rows == [row for _, some in blocks for [row] in some]


def test_every_table_compiles_and_fits_the_page(viewed, tmp_path):
    need(shutil.which("pdflatex"), "pdflatex")
    arms = ["oml", "pretraining", "Δ-OML ℓ₂ β", "Wałęsa «Жук» 日本 🙂", r"*[\bad{$_^~#%&"]
    points = [
        FakePoint(arm, online, evaluation={"train_samples": shots, "tune_on": tune_on})
        for arm in arms
        for online in ("sgd", "adam", "replay", "prototypes")
        for shots, tune_on in ((15, "validation"), (5, "test_images"))
    ]
    tables = make_tables(viewed(points, (0, 1)))
    assert len(tables) == 10
    characters = sorted({*range(0x500), *range(0x2000, 0x2300), *get_builtin_uni2latex_dict()})
    rows = [["".join(map(chr, characters[n : n + 30]))] for n in range(0, len(characters), 30)]
    tables.append(ReportTable("characters", "Characters", "", ["All"], [("", rows)]))
    preamble = r"\documentclass{article}\usepackage{booktabs,graphicx}\begin{document}"
    source = "\n".join([preamble, *map(to_latex, tables), r"\end{document}"])
    (tmp_path / "paper.tex").write_text(source, encoding="utf-8")
    command = ["pdflatex", "-interaction=nonstopmode", "-no-shell-escape", "paper.tex"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, errors="replace")
    assert re.findall(r"^(?:!|Overfull|.*Float too large).*", done.stdout, re.MULTILINE) == []
    assert done.returncode == 0
