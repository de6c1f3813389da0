"""The style file."""

import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Annotated, Literal

from matplotlib import colors, font_manager
from pydantic import AfterValidator, Field, PrivateAttr, ValidationError

from oml_analysis.reading.study import GROUPS, Group
from oml_analysis.scores.baseline import baseline_mistake
from oml_runner.core.errors import suggest
from oml_runner.core.mistakes import Mistake, refuse
from oml_runner.core.settings import Choices, Settings
from oml_runner.io.toml_file import dotted, read_toml
from oml_runner.study.spec.explaining import explain
from oml_runner.study.storage.store import ManifestRun

LineStyle = Literal["solid", "dashed", "dotted", "dashdot"]
Marker = Literal["o", "s", "^", "v", "<", ">", "D", "d", "P", "X", "p", "h", "*", "none"]
Format = Literal["png", "pdf", "svg"]
FigureName = Literal[
    "differences_error",
    "differences_accuracy",
    "figure1a_error",
    "figure1bc_error_per_function",
    "figure2_accuracy",
    "figure3_representations",
    "figure4",
    "iid_error",
    "iid_accuracy",
    "final_error",
    "final_accuracy",
    "published_error",
    "published_accuracy",
    "learning_rates",
    "forgetting_error",
    "forgetting_accuracy",
    "anytime_error",
    "anytime_accuracy",
    "cost_error",
    "cost_accuracy",
    "metrics",
    "training_loss",
    "training_logged",
    "training_validation",
]


def _a_colour(name: str) -> str:
    if not colors.is_color_like(name):
        raise ValueError(f'{name!r} is no colour. Write one as "#0072B2" or "black"')
    return name


def _an_installed_font(name: str) -> str:
    # Matplotlib can embed only TrueType outlines in the form that publishers accept.
    fonts = font_manager.fontManager.ttflist
    families = {font.name for font in fonts if font.fname.lower().endswith((".ttf", ".ttc"))}
    if name not in families:
        raise ValueError(f"no TrueType font of this name is installed. {suggest(name, families)}")
    return name


def _on_one_line(name: str) -> str:
    if not (name.strip() and name.isprintable()):
        raise ValueError("a name must be one line of visible characters")
    return name


Inches = Annotated[float, Field(ge=2, le=20)]
Name = Annotated[str, Field(max_length=100), AfterValidator(_on_one_line)]


class ArmStyle(Settings):
    name: Name | None = None
    color: Annotated[str, AfterValidator(_a_colour)] | None = None
    marker: Marker | None = None
    line: LineStyle | None = None


class ShownArms(Settings):
    pretrain: Choices[str] | None = None
    online: Choices[str] | None = None


class Style(Settings):
    """How figures and tables look. docs/analysis.md explains each key."""

    baseline: str | None = None
    accuracy_axis: Literal["fitted", "full"] = "fitted"
    show: ShownArms = ShownArms()
    pretrain: dict[str, ArmStyle] = Field(default={})
    online: dict[str, ArmStyle] = Field(default={})
    settings: dict[str, Name] = Field(default={})
    column_width: Inches = 3.25
    text_width: Inches = 6.75
    in_a_column: list[FigureName] = Field(default=[])
    font: Annotated[str, AfterValidator(_an_installed_font)] = "DejaVu Sans"
    font_size: Annotated[float, Field(ge=5, le=16)] = 8.0
    formats: Choices[Format] = Field(default=["png", "pdf"])

    _origin: str = PrivateAttr(default="The style")

    def arms(self, group: Group) -> dict[str, ArmStyle]:
        return self.pretrain if group == "pretrain" else self.online

    def shown(self, group: Group) -> list[str]:
        return (self.show.pretrain if group == "pretrain" else self.show.online) or []

    def misspellings(self, runs: Sequence[ManifestRun]) -> Iterator[str]:
        """Yield a message for each label that none of the runs has."""
        if self.baseline is not None and (message := baseline_mistake(self.baseline, runs)):
            yield _described(self._origin, Mistake(("baseline",), message))
        for group in GROUPS:
            labels = {run[group] for run in runs}
            keys = {label: (group, label) for label in self.arms(group)}
            for label, key in (keys | dict.fromkeys(self.shown(group), ("show", group))).items():
                if label not in labels:
                    message = f"no arm is labelled {label!r}. {suggest(label, labels)}"
                    yield _described(self._origin, Mistake(key, message))


def load_style(path: str | os.PathLike[str]) -> Style:
    """Read a style file. Raise one `InputError` that lists its mistakes."""
    file = Path(path).expanduser()
    table = read_toml(file)
    try:
        style = Style.model_validate(table)
    except ValidationError as error:
        refuse(_described(str(file), mistake) for mistake in explain(error, Style, table))
        raise
    style._origin = str(file)
    return style


def _described(origin: str, mistake: Mistake) -> str:
    return f"{origin}: {dotted(mistake.key)}: {mistake.message}"
