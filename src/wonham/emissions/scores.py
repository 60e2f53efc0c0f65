"""Log-likelihoods that the caller has computed."""

from functools import cached_property

import numpy as np

from wonham.common.arrays import FloatArray
from wonham.data import Data
from wonham.emissions.base import ScoredInPlace
from wonham.emissions.description import Description
from wonham.emissions.training import Accumulator, Training
from wonham.engine import Scorer, precomputed_scorer
from wonham.errors import DataError
from wonham.parameters import Update


class Scores(ScoredInPlace):
    """Log-likelihoods that you have computed yourself, from any model of the observations.

    Each row of the data holds one log-likelihood for each state. Minus infinity rules a state out, and a row of NaN is
    a missing step. There are no parameters, so a fit learns only the chain.

    Examples
    --------
    >>> model = wh.HMM([[0.9, 0.1], [0.1, 0.9]], wh.Scores())
    >>> model.viterbi([[-0.1, -5.0], [-0.2, -4.0], [-np.inf, -1.0]]).states.tolist()
    [0, 0, 1]
    """

    n_states = None
    channels = 1  # until a chain says how many states there are
    can_merge = True

    def __init__(self) -> None:
        pass

    def for_states(self, count: int) -> Scores:
        return self._twin({"n_states": count, "channels": count})

    @cached_property
    def scorer(self) -> Scorer:
        return precomputed_scorer()

    def check(self, data: Data) -> None:
        scores = data.numbers()
        absent = np.isnan(scores)
        if (invalid := (scores == np.inf) | (absent & ~absent.all(axis=1, keepdims=True))).any():
            row, state = np.argwhere(invalid)[0]
            raise DataError(
                f"The score at {data.place(row, state)} is {scores[row, state]}; it must be a finite number or minus "
                "infinity. For a missing step, make the whole row NaN."
            )

    def describe(self) -> Description:
        return super().describe()._replace(reads_scores=True)

    def accumulator(self, training: Training) -> Accumulator:
        return Accumulator(self.scorer, training.values)

    def m_step(self, statistics: None, update: Update) -> dict[str, FloatArray]:
        return {}

    @classmethod
    def initialise(cls, data: Data, states: int) -> Scores:
        return cls().for_states(states)

    def features(self, training: Training) -> FloatArray:
        return np.exp(training.values - np.fmax.reduce(training.values, axis=1, keepdims=True))

    def ranks(self) -> FloatArray:
        return np.arange(self.channels, dtype=np.float64)
