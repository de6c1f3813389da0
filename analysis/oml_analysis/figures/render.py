"""The look that all figures share, and their PNG and PDF files."""

import io
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import matplotlib.style
import numpy as np
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from PIL import Image

_PNG_BYTES = 150_000
_SCREEN_DPI = 125
_STYLE: dict[Any, Any] = {
    "figure.dpi": 180,
    "figure.constrained_layout.w_pad": 0.06,
    "figure.constrained_layout.h_pad": 0.06,
    "font.size": 8,
    "axes.titlesize": 8.5,
    "xtick.labelsize": 7,
    "ytick.labelsize": 7,
    "legend.fontsize": 7.5,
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
}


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
    pdf: bytes


@contextmanager
def paper_style() -> Iterator[None]:
    """Figures are drawn and rendered inside this. The user's matplotlibrc has no say."""
    with matplotlib.style.context(["default", _STYLE]), warnings.catch_warnings():
        # A character that the font lacks shows as a box, which says as much as the warning.
        warnings.filterwarnings("ignore", message="Glyph .* missing from")
        yield


def render(drawing: Drawing) -> RenderedFigure:
    figure = drawing.figure
    canvas: Any = FigureCanvasAgg(figure)
    canvas.draw()
    png = _small_png(Image.fromarray(np.asarray(canvas.buffer_rgba())).convert("RGB"))
    # The layout is the slowest step, and the PDF can keep the one just found.
    figure.set_layout_engine(None)
    pdf = io.BytesIO()
    figure.savefig(pdf, format="pdf", metadata={"CreationDate": None})
    width = round(figure.get_figwidth() * _SCREEN_DPI)
    return RenderedFigure(drawing.name, drawing.title, drawing.caption, width, png, pdf.getvalue())


def _small_png(image: Image.Image) -> bytes:
    """A palette image, with as many colours as leave it small enough to commit."""
    for colours in (256, 64, 32):
        png = io.BytesIO()
        image.quantize(colours, Image.Quantize.MAXCOVERAGE).save(png, format="png")
        if png.tell() <= _PNG_BYTES:
            break
    return png.getvalue()
