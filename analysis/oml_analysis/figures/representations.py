"""Figure 3: the features of single inputs, and their mean."""

import math
import textwrap
from collections.abc import Iterator

import numpy as np
from matplotlib.axes import Axes

from oml_analysis.figures import layout, marks, scales
from oml_analysis.figures.render import Drawing, StyledFigure
from oml_analysis.scores.intervals import Floats
from oml_analysis.scores.points import grouped
from oml_analysis.styling.names import marked
from oml_analysis.styling.view import View

_SAMPLES = 3
_ASPECT = 72 / 32


def activations(view: View) -> Iterator[Drawing]:
    stored = [point for point in view.representations if point.has("sample_activation")]
    columns, name = _SAMPLES + 1, "figure3_representations"
    points = [of_arm[0] for of_arm in grouped(stored, lambda point: point.pretrain).values()]
    if not (points := points[: layout.MAX_PANELS // 2]):
        return
    width = layout.width_of(view, name, is_small=False)
    figure = StyledFigure(view.style, width, 0.11 * width * len(points) + 4 * layout.em())
    axes = list(figure.subplots(len(points), columns, squeeze=False).flat)
    for panel in axes:
        panel.set(xticks=[], yticks=[])
        panel.spines[:].set(visible=True, color="0.6")
    for row, point in enumerate(points):
        *of_samples, of_mean = axes[row * columns : (row + 1) * columns]
        arrays = point.runs[0].arrays
        for panel, features in zip(of_samples, arrays["sample_activation"], strict=False):
            _draw_features(panel, features)
        _draw_features(of_mean, arrays["mean_activation"])
        label = textwrap.fill(view.arms(point)[0].shown, layout.characters_in(width / 6))
        of_samples[0].set_ylabel(marked(label, [point]).shown, rotation=0, ha="right", va="center")
    titles = [*(f"Sample {number + 1}" for number in range(_SAMPLES)), "Mean"]
    for panel, title in zip(axes, titles, strict=False):
        panel.set_title(title)
    image, shrink = axes[-1].images[0], min(0.8, 2 / len(points))
    figure.colorbar(image, ax=axes, label="Activation", ticks=[0, 0.5, 1], pad=0.02, shrink=shrink)
    marks.add_legend(figure, [], points)
    caption = (
        "Each cell is a feature, relative to the largest in its panel. White ones are at or below "
        "zero. A row shows the first seed of the grid point selected for the first online arm."
    )
    yield Drawing(name, "Figure 3. Learned representations", caption, figure)


def sheet_shape(features: int) -> tuple[int, int]:
    """Return rows and columns shaped like the report's 32×72: an exact fit, or else padded."""
    ideal = math.sqrt(features / _ASPECT)
    near = range(math.ceil(ideal / 1.3), math.floor(ideal * 1.3) + 1)
    exact = [rows for rows in near if features % rows == 0]
    rows = min(exact, key=lambda rows: abs(rows - ideal), default=max(1, round(ideal)))
    return rows, math.ceil(features / rows)


def _draw_features(panel: Axes, features: Floats) -> None:
    shape = sheet_shape(len(features))
    active = np.isfinite(features) & (features > 0)
    cells = np.full(math.prod(shape), np.nan)
    cells[: len(features)][active] = features[active] / features[active].max(initial=0)
    colours = scales.colour_map("viridis_r")
    panel.imshow(cells.reshape(shape), cmap=colours, vmin=0, vmax=1, interpolation="none")
