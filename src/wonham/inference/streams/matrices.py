"""The matrices that a stream can have without asking its chain."""

from typing import Any

import numpy as np

from wonham.chains import PerStep
from wonham.engine import Table, one_matrix
from wonham.inference.process import Process
from wonham.inference.streams.tail import Row

_MOST_MATRICES, _MOST_WEIGHTS = 256, 2**20


class KeptMatrices:
    """In a homogeneous chain, a step's matrix follows from its gap and the inputs at its two ends, and may recur."""

    def __init__(self, process: Process) -> None:
        dynamics = process.dynamics
        self._is_homogeneous = dynamics.is_homogeneous
        # An emission with a memory may lift the chain, whose matrices are then others.
        self._listed = dynamics if isinstance(dynamics, PerStep) and not process.emission.lookback else None
        self._tables: dict[Any, Table] = {}
        self._step: Any = None

    def into(self, last: Row, row: Row, number: int) -> Table | None:
        self._step = None
        if self._listed and number < len(self._listed.transition):
            weights, picks, is_log = self._listed.matrices(0, np.array([number]))
            return one_matrix(weights[picks[0]], is_log)
        if not self._is_homogeneous:
            return None
        try:
            gap = None if row.time is None and last.time is None else row.time - last.time
            found = self._tables.get(step := (type(gap), gap, last.inputs, row.inputs))
        except TypeError:
            return None
        self._step = step
        return found

    def keep(self, table: Table) -> None:
        """As the matrix of the step that was last asked for."""
        if self._step is not None:
            if len(self._tables) >= min(_MOST_MATRICES, _MOST_WEIGHTS // table.moves):
                self._tables.clear()
            self._tables[self._step] = table
