"""The ways in which the first visit may stand to the first row."""

from typing import NamedTuple

import numpy as np

from wonham.common.arrays import FloatArray, IntArray


class Opening(NamedTuple):
    """One way for the data to begin: at age r of the first ladder it weighs `logs + levels[level, r + shift]`."""

    logs: FloatArray
    level: int  # 0 for a visit whose beginning is known, and 1 for one met at a random time
    shift: int = 0  # its rows before the first

    def weights(self, levels: FloatArray) -> FloatArray:
        """[to end or to be reached, age, state]"""
        shifted = np.full((2, *levels.shape[1:]), -np.inf)
        shifted[:, : levels.shape[1] - self.shift] = levels[self.level : self.level + 2, self.shift :]
        return shifted + self.logs


def mixed(openings: list[Opening], levels: FloatArray) -> FloatArray:
    return np.logaddexp.reduce([opening.weights(levels) for opening in openings])


def aged(openings: list[Opening], levels: FloatArray, heights: IntArray) -> FloatArray:
    """The law of the first row's state and true age, on one ladder for each state. A top rung takes all later ages."""
    logs = np.full(levels.shape[1:], -np.inf)
    for opening in openings:
        ages = slice(opening.shift, None if opening.level else opening.shift + 1)
        logs[ages] = np.logaddexp(logs[ages], opening.logs + levels[1, ages])
    rungs = heights.cumsum() - heights + np.minimum(np.arange(len(logs))[:, None], heights - 1)
    return np.bincount(rungs.ravel(), np.exp(logs).ravel()).astype(np.float64)
