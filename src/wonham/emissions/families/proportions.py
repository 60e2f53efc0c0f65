"""What symbols and counts of symbols share: a law over the kinds for each state, learnt from expected counts."""

from collections.abc import Mapping

import numpy as np
from numpy.typing import ArrayLike

from wonham.common.arrays import FloatArray, above_zero
from wonham.emissions.base import Emission
from wonham.emissions.sizes import with_room
from wonham.emissions.training import Training
from wonham.parameters import LAW, Parameter, Update, laws


class Proportions(Emission, abstract=True):
    """Its statistics are the expected count of each kind in each state."""

    probabilities: FloatArray

    def _take(self, probabilities: ArrayLike, columns: str) -> None:
        table = laws(with_room(probabilities, columns), "probabilities", [2], "a matrix with a row for each state")
        vars(self).update(probabilities=table, n_states=len(table))

    @property
    def entries(self) -> int:
        return self.probabilities.size

    def parameters(self, training: Training) -> dict[str, Parameter]:
        return {"probabilities": Parameter(self.probabilities, LAW, labels=getattr(self, "symbols", None))}

    def q_function(self, statistics: FloatArray) -> FloatArray:
        return (statistics * np.log(above_zero(self.probabilities))).sum(axis=1)

    def m_step(self, statistics: FloatArray, update: Update) -> dict[str, FloatArray]:
        return {"probabilities": update.law("probabilities", statistics)}

    def gradient(self, statistics: FloatArray, parameters: Mapping[str, Parameter]) -> dict[str, FloatArray]:
        return {"probabilities": statistics / above_zero(self.probabilities)}

    def ranks(self) -> FloatArray:
        return self.probabilities @ np.arange(self.probabilities.shape[1])
