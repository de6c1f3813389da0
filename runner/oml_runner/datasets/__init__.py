"""The `[dataset]` table. A new file here adds a built-in data set."""

from typing import Annotated

from oml_runner.core.registry import Registry
from oml_runner.datasets.base import Dataset
from oml_runner.datasets.user_function import FunctionDataset

DATASETS = Registry(Dataset, "a function that returns the splits' arrays", FunctionDataset)
AnyDataset = Annotated[Dataset, DATASETS]
