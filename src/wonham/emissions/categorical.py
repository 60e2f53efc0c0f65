"""Symbols from a finite alphabet."""

from collections.abc import Iterable, Mapping
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from wonham.arrays import Array, FloatArray, IntArray
from wonham.constraints import Update
from wonham.data import Data
from wonham.data.distinct import sorted_names
from wonham.domains import LAW, Parameter
from wonham.emissions.base import Emission
from wonham.emissions.training import Tally, Training
from wonham.engine.draws import choose
from wonham.engine.evidence import Scorer, is_readable
from wonham.engine.scorers import counting, table_scorer
from wonham.errors import DataError
from wonham.names import Name, Names
from wonham.parameters import laws

_FEATURES = 12


class Categorical(Emission):
    """`probabilities[k, m]` is the chance that state k emits symbol m. Without `symbols`, they are 0, 1, 2, ..."""

    probabilities: FloatArray
    symbols: tuple[Name, ...]
    alphabet: Names
    channels = 1

    def __init__(self, probabilities: ArrayLike, symbols: Iterable[Name] | None = None) -> None:
        table = laws(probabilities, "probabilities", [2], "a matrix with a row for each state")
        alphabet = Names(symbols, table.shape[1], "symbol")
        vars(self).update(probabilities=table, symbols=alphabet.names, alphabet=alphabet, n_states=len(table))

    @cached_property
    def _scorers(self) -> dict[tuple[bool, bool], Scorer]:
        return {}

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

    @classmethod
    def neutral(cls, data: Data, states: int, symbols: Iterable[Name] | None = None) -> "Categorical":
        """Without `symbols`, they are those in the data, sorted."""
        symbols = sorted_names(data.values[:, 0], data.levels[0]) if symbols is None else list(symbols)
        if not symbols:
            raise DataError("The data has no observations to learn from.")
        counts = np.bincount(data.codes(Names(symbols, len(symbols), "symbol")), minlength=len(symbols))[: len(symbols)]
        return cls(np.tile((counts + 1) / (counts + 1).sum(), (states, 1)), symbols)

    def training(self, data: Data) -> Training:
        self.check_channels(data)
        return Training(data.codes(self.alphabet)[:, None])

    def parameters(self, training: Training) -> dict[str, Parameter]:
        return {"probabilities": Parameter(self.probabilities, LAW)}

    def tally(self, training: Training) -> Tally:
        scorer = counting(self._scorer(True, False))
        return Tally(scorer, training.values, scorer.parameters.size)

    def statistics(self, training: Training, sums: FloatArray, laws: FloatArray) -> FloatArray:
        """The expected count of each symbol in each state."""
        return sums.reshape(-1, len(self.probabilities))[: len(self.symbols)].T

    def expected(self, statistics: FloatArray) -> FloatArray:
        return (statistics * np.log(np.maximum(self.probabilities, 1e-300))).sum(axis=1)

    def maximised(self, statistics: FloatArray, update: Update) -> dict[str, FloatArray]:
        return {"probabilities": update.law("probabilities", statistics)}

    def gradient(self, statistics: FloatArray, parameters: Mapping[str, Parameter]) -> dict[str, FloatArray]:
        return {"probabilities": statistics / np.maximum(self.probabilities, 1e-300)}

    def features(self, training: Training) -> FloatArray:
        """An indicator of each symbol or, for a large alphabet, random signs that keep the distances on average."""
        count = len(self.symbols)
        points = np.eye(count) if count <= _FEATURES else np.random.default_rng(0).choice([0, 1], (count, _FEATURES))
        return np.vstack([points, np.full(points.shape[1], np.nan)])[training.values[:, 0]]

    def ranks(self) -> FloatArray:
        return self.probabilities @ np.arange(len(self.symbols))
