"""The `[pretrain.LABEL]` tables: how a representation is made. A new file here adds a method."""

from oml_runner.methods.scratch import Scratch
from oml_runner.methods.trained import TrainedMethod

Method = TrainedMethod | Scratch
