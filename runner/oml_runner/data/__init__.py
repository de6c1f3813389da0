"""Find, download, decode and cache data sets. Nothing here imports torch."""

from oml_runner.data.access import decode, load, survey
from oml_runner.data.model import ImageSet, Places, Survey

__all__ = ["ImageSet", "Places", "Survey", "decode", "load", "survey"]
