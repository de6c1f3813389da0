"""Load, summarise and draw the results of `oml-run`."""

import importlib
from typing import TYPE_CHECKING

__all__ = [
    "Style",
    "comparisons_table",
    "compute_table",
    "continual_table",
    "load_studies",
    "load_study",
    "load_style",
    "plot_axis",
    "plot_curves",
    "plot_final_scores",
    "plot_forgetting",
    "plot_learning_rates",
    "plot_published",
    "plot_representations",
    "plot_task_errors",
    "scores_table",
    "summary_table",
]

if TYPE_CHECKING:
    from oml_analysis.api.dataset import load_studies, load_study
    from oml_analysis.api.plots import (
        plot_axis,
        plot_curves,
        plot_final_scores,
        plot_forgetting,
        plot_learning_rates,
        plot_published,
        plot_representations,
        plot_task_errors,
    )
    from oml_analysis.api.tables import (
        comparisons_table,
        compute_table,
        continual_table,
        scores_table,
        summary_table,
    )
    from oml_analysis.styling.style import Style, load_style
else:

    def __getattr__(name: str) -> object:
        # Imported on first use, so that `oml-analyze --help` doesn't wait for xarray.
        if name in __all__:
            for home in ("api.dataset", "api.tables", "api.plots", "styling.style"):
                if name in vars(module := importlib.import_module(f"{__name__}.{home}")):
                    return getattr(module, name)
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")

    def __dir__() -> list[str]:
        return __all__
