"""The `[dataset]` table. A new file here adds a built-in data set."""

from typing import Annotated

from oml_runner.kinds.datasets.base import Dataset
from oml_runner.kinds.datasets.plain import PlainDataset
from oml_runner.kinds.family import Family

DATASETS = Family(Dataset, "a function that returns the splits' arrays", PlainDataset)
AnyDataset = Annotated[Dataset, DATASETS]
