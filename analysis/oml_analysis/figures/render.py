"""The look that all figures share, and their files."""

import io
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

import matplotlib.style
import numpy as np
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from PIL import Image

from oml_analysis.styling.style import Format, Style

_PNG_BYTES = 150_000
_SCREEN_DPI = 140
_STYLE: dict[Any, Any] = {
    "figure.dpi": 200,
    "figure.constrained_layout.w_pad": 0.06,
    "figure.constrained_layout.h_pad": 0.06,
    "axes.titlesize": "medium",
    "xtick.labelsize": "small",
    "ytick.labelsize": "small",
    "legend.fontsize": "small",
    "legend.handlelength": 2.8,
    "legend.frameon": False,
    "axes.linewidth": 0.6,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.axisbelow": True,
    # A fixed height spares matplotlib a slow search for what each title might overlap.
    "axes.titley": 1.0,
    "xtick.major.width": 0.6,
    "ytick.major.width": 0.6,
    "grid.color": "0.9",
    "grid.linewidth": 0.5,
    "lines.linewidth": 1.3,
    "lines.markersize": 3.5,
    # A label with dollar signs is text, not mathematics.
    "text.parse_math": False,
    # Publishers refuse the default Type 3 fonts.
    "pdf.fonttype": 42,
    "ps.fonttype": 42,
    # Without it, each SVG file would get other ids.
    "svg.hashsalt": "oml",
}
_UNDATED: dict[str, dict[str, None]] = {"pdf": {"CreationDate": None}, "svg": {"Date": None}}


class StyledFigure(Figure):
    """A figure that keeps its style when it is drawn or saved later, as in a notebook."""

    def __init__(self, style: Style, width: float, height: float) -> None:
        self.style = style
        super().__init__(figsize=(width, height), layout="constrained")

    def draw(self, renderer: Any) -> None:
        with _settings_of(self.style):
            super().draw(renderer)

    def savefig(self, *arguments: Any, **options: Any) -> None:
        with _settings_of(self.style):
            super().savefig(*arguments, **options)

    def _repr_png_(self) -> bytes:
        png = io.BytesIO()
        self.savefig(png, format="png", dpi=_SCREEN_DPI)
        return png.getvalue()


class Drawing(NamedTuple):
    name: str
    """The stem of its files. It never comes from a label."""
    title: str
    caption: str
    figure: Figure


class RenderedFigure(NamedTuple):
    name: str
    title: str
    caption: str
    screen_width: int
    png: bytes
    """The image for the page, whichever formats are written."""
    files: dict[Format, bytes]


@contextmanager
def paper_style(style: Style) -> Iterator[None]:
    """Apply the style to the figures that are built within, whatever matplotlibrc says."""
    with matplotlib.style.context("default"), _settings_of(style):
        yield


@contextmanager
def _settings_of(style: Style) -> Iterator[None]:
    # The second font supplies the characters that the first lacks.
    fonts: Any = {"font.family": [style.font, "DejaVu Sans"], "font.size": style.font_size}
    with matplotlib.rc_context(_STYLE | fonts), warnings.catch_warnings():
        # A character that both lack shows as a box, which says as much as the warning.
        warnings.filterwarnings("ignore", message="Glyph .* missing from")
        yield


def render(drawing: Drawing, formats: Sequence[Format]) -> RenderedFigure:
    figure = drawing.figure
    canvas: Any = FigureCanvasAgg(figure)
    canvas.draw()
    png = _small_png(Image.fromarray(np.asarray(canvas.buffer_rgba())).convert("RGB"))
    # The layout is the slowest step, and the other formats can keep the one just found.
    figure.set_layout_engine(None)
    files = {form: png if form == "png" else _vector(figure, form) for form in formats}
    width = round(figure.get_figwidth() * _SCREEN_DPI)
    return RenderedFigure(drawing.name, drawing.title, drawing.caption, width, png, files)


def _vector(figure: Figure, form: Format) -> bytes:
    file = io.BytesIO()
    figure.savefig(file, format=form, metadata=_UNDATED[form])
    return file.getvalue()


def _small_png(image: Image.Image) -> bytes:
    """Encode a palette image, with as many colours as leave it small enough to commit."""
    for colours in (256, 64, 32):
        png = io.BytesIO()
        image.quantize(colours, Image.Quantize.MAXCOVERAGE).save(png, format="png")
        if png.tell() <= _PNG_BYTES:
            break
    return png.getvalue()
