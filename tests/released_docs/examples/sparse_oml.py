"""A pretraining method: OML with an L1 penalty on the features."""

from oml_runner import Oml


class SparseOml(Oml):
    penalty: float = 0.1

    def loss(self, step):
        return super().loss(step) + self.penalty * step.features.abs().mean()
