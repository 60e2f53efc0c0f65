"""Log-likelihoods that the caller has computed."""

from typing import Any

import numpy as np

from wonham.arrays import Array, FloatArray
from wonham.data import Data
from wonham.emissions.base import Emission
from wonham.emissions.training import Tally, Training
from wonham.engine.evidence import Scorer, is_readable
from wonham.engine.scorers import given_scorer
from wonham.errors import DataError
from wonham.parameters.constraints import Update


class Scores(Emission):
    """Each observation is a row of log-likelihoods, one for each state. A row of NaN is a missing step."""

    n_states = None

    def __init__(self) -> None:
        pass

    def for_states(self, count: int) -> "Scores":
        sized = Scores()
        vars(sized).update(n_states=count, channels=count)
        return sized

    def reads_in_place(self, data: Data) -> bool:
        return not any(data.levels) and is_readable(data.values)

    def evidence(self, data: Data, logs: bool) -> tuple[Scorer, Array]:
        self.check_channels(data)
        return given_scorer(), data.numbers()

    def live(self) -> tuple[Scorer, Any]:
        return given_scorer(), None

    def check(self, data: Data) -> None:
        scores = data.numbers()
        absent = np.isnan(scores)
        if (invalid := (scores == np.inf) | (absent & ~absent.all(axis=1, keepdims=True))).any():
            row, state = np.argwhere(invalid)[0]
            raise DataError(
                f"The score at {data.place(row, state)} is {scores[row, state]}; it must be a finite number or minus "
                "infinity. For a missing step, make the whole row NaN."
            )

    def tally(self, training: Training) -> Tally:
        return Tally(given_scorer(), training.values)

    def maximised(self, statistics: None, update: Update) -> dict[str, FloatArray]:
        return {}

    @classmethod
    def neutral(cls, data: Data, states: int) -> "Scores":
        return cls().for_states(states)

    def features(self, training: Training) -> FloatArray:
        return np.exp(training.values - np.fmax.reduce(training.values, axis=1, keepdims=True))

    def ranks(self) -> FloatArray:
        return np.arange(self.channels, dtype=np.float64)
