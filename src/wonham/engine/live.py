"""The forward recursion one row at a time, with every argument made ready beforehand."""

import math
from functools import partial

import numpy as np

from wonham.arrays import FloatArray
from wonham.engine.chain import Chain
from wonham.engine.evidence import Evidence
from wonham.engine.job import Outputs, Pieces, Seams, serial_room
from wonham.engine.serial.forward import step
from wonham.engine.simd import LOG_2


class Live:
    def __init__(self, chain: Chain, channels: int, reported: int) -> None:
        self.states = chain.states
        self.log_predicted = chain.log_initial.copy()  # for the next row; it may be overwritten in place
        self._room = serial_room(chain.size, 0, max(channels, chain.states), 1, most_tile_steps=1)
        self.filtered = np.zeros(reported)
        self._candidate = np.empty(reported)
        zero, delivered = np.zeros(1, np.int64), np.empty_like(self.log_predicted)
        pieces, seams = Pieces(zero, zero + 1, zero, zero), Seams(self.log_predicted, delivered, delivered, delivered)
        self._step = partial(step.run, chain.serial_sums, pieces, seams, self._room, Outputs(False, self._candidate))
        self.log_likelihood = 0.0

    def advance(self, evidence: Evidence) -> FloatArray | None:
        """The filtered law after one more row. If the row is impossible, None, and nothing has changed."""
        gained = self._step(evidence)
        if gained == -math.inf:
            return None
        self.log_likelihood += gained
        self.filtered = law = self._candidate.copy()
        law.setflags(False)  # type: ignore[call-arg]  # a keyword is slower
        return law

    def last_scores(self) -> FloatArray:
        """The latest row's log-likelihood in each state, up to a constant."""
        mantissas, exponents = self._room.scores[: self.states], self._room.exponents[: self.states]
        return np.log(mantissas) + exponents * LOG_2
