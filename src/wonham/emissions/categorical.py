"""Symbols from a finite alphabet."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from wonham.arrays import Array, FloatArray, IntArray
from wonham.data import Data
from wonham.emissions.base import Emission
from wonham.engine.evidence import Scorer, is_readable
from wonham.engine.paths import choose
from wonham.engine.scorers import table_scorer
from wonham.names import Name, Names
from wonham.parameters import laws


class Categorical(Emission):
    """`probabilities[k, m]` is the chance that state k emits symbol m. Without `symbols`, they are 0, 1, 2, ..."""

    probabilities: FloatArray
    symbols: tuple[Name, ...]
    alphabet: Names
    channels = 1
    _scorers: dict[tuple[bool, bool], Scorer]

    def __init__(self, probabilities: ArrayLike, symbols: Iterable[Name] | None = None) -> None:
        table = laws(probabilities, "probabilities", [2], "a matrix with a row for each state")
        alphabet = Names(symbols, table.shape[1], "symbol")
        vars(self).update(
            probabilities=table, symbols=alphabet.names, alphabet=alphabet, n_states=len(table), _scorers={}
        )

    def _scorer(self, coded: bool, logs: bool) -> Scorer:
        if (scorer := self._scorers.get((coded, logs))) is None:
            # Among codes, the one after the last symbol stands for a missing value.
            table = np.vstack([self.probabilities.T, np.ones(len(self.probabilities))][: 1 + coded])
            scorer = self._scorers[coded, logs] = table_scorer(table, is_log=False, logs=logs)
        return scorer

    def reads_in_place(self, data: Data) -> bool:
        return self.alphabet.is_default and data.levels == (None,) and is_readable(data.values)

    def evidence(self, data: Data, logs: bool) -> tuple[Scorer, Array]:
        if self.alphabet.is_default and data.levels == (None,) and data.origin.file is None:
            return self._scorer(False, logs), data.values
        self.check_channels(data)
        return self._scorer(True, logs), data.codes(self.alphabet)[:, None]

    def live(self) -> tuple[Scorer, Mapping[Any, int]]:
        return self._scorer(False, False), self.alphabet.positions

    def check(self, data: Data) -> None:
        data.codes(self.alphabet)

    def draw(self, states: IntArray, random: np.random.Generator) -> Array:
        return self.alphabet.array[choose(self.probabilities, states, random)]
