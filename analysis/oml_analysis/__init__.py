"""Load, summarise and draw the results of `oml-run`."""

from typing import TYPE_CHECKING

__all__ = ["load_study"]

if TYPE_CHECKING:
    from oml_analysis.api.dataset import load_study
else:

    def __getattr__(name: str) -> object:
        # Imported on first use, so that `oml-analyze --help` doesn't wait for xarray.
        if name == "load_study":
            from oml_analysis.api.dataset import load_study

            return load_study
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
