"""The law of the state at each row: filtered and smoothed."""

from collections.abc import Iterable
from functools import cached_property
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np

from wonham import engine
from wonham.common.arrays import Array, FloatArray, frozen
from wonham.engine import likeliest
from wonham.errors import DataError
from wonham.inference import by_state, weighted_total
from wonham.parameters import most_rows
from wonham.results import by_chain
from wonham.results.base import RowResult, in_callers_order, named_apart
from wonham.results.continuous.between import laws_at

if TYPE_CHECKING:
    from wonham.show import Picture


class _Laws(RowResult):
    _given: ClassVar[str]

    @property
    def probabilities(self) -> FloatArray:
        """(rows, states)"""
        return self._rows

    @property
    def log_likelihood(self) -> float:
        return weighted_total(self._data, self._totals)

    @cached_property
    def states(self) -> Array:
        """The name of the likeliest state at each row. Taken together they need not be a possible path."""
        return frozen(self._likeliest(slice(None)))

    def plot(self, *, rows: slice | None = None, channels: Any = None) -> "Picture":
        """The data shaded by the likeliest state, with each state's probability beneath."""
        from wonham.show import series

        title = f"Each state's probability given {self._given}"
        return series(self._process, self._data, title, laws=self._stored, rows=rows, channels=channels)

    def at(self, times: Any) -> FloatArray:
        """In continuous time, the law at any time from the first row's on: (states,), or (times, states) for a list."""
        return laws_at(self._process, self._data, times, isinstance(self, Smoothed))

    def _likeliest(self, rows: Any) -> Array:
        return self._process.states.array[likeliest(self.probabilities[rows])]

    def _columns(self, rows: Any) -> Iterable[tuple[object, Array]]:
        yield from zip(self._process.states.names, self.probabilities[rows].T, strict=True)
        yield "state", self._likeliest(rows)

    def _heading(self) -> str:
        return f"{type(self).__name__}: log-likelihood {self.log_likelihood:.10g}"


class Filtered(_Laws):
    """`probabilities[t, k]` is P(state k at row t | the rows up to and including t)."""

    _given = "the data so far"

    @cached_property
    def predicted(self) -> FloatArray:
        """P(state k at row t | the rows before t)"""
        process, data = self._process, self._data
        return in_callers_order(data, by_chain.predictions(process.dynamics, process, data, self._stored))

    @cached_property
    def log_alpha(self) -> FloatArray:
        """log P(the rows up to and including t, and state k at row t)"""
        trellis = self._process.trellis(self._data)
        return in_callers_order(self._data, by_state(trellis.chain, engine.log_alpha(trellis), np.logaddexp))

    def to_frame(self, backend: str | None = None, *, predicted: bool = False) -> Any:
        """A frame of the library that the data came from, or of `backend`: "polars", "pandas" or "pyarrow"."""
        columns = list(self._columns(slice(None)))
        if predicted:
            names = [f"predicted {name}" for name in self._names.names]
            columns[:0] = zip(names, self.predicted.T, strict=True)
        return self._data.to_frame(named_apart(columns), backend)


class Smoothed(_Laws):
    """`probabilities[t, k]` is P(state k at row t | the whole sequence)."""

    _given = "all the data"

    @cached_property
    def transition_counts(self) -> Any:
        """The expected number of moves from state i to state j, over all the sequences by their weights.

        It is a sparse matrix if the chain is.
        """
        sums, _ = engine.expectations(self._process.trellis(self._data), self._data.weights)
        return by_chain.transition_counts(self._process.dynamics, sums)

    @cached_property
    def log_beta(self) -> FloatArray:
        """log P(the rows after t | state k at row t)"""
        trellis = self._process.trellis(self._data)
        chain, logs = trellis.chain, engine.log_beta(trellis)
        if chain.owners is not None:
            # The state alone does not settle the future: average over its kinds, as the rows so far weigh them.
            past, _ = engine.log_filtered(trellis)
            whole = np.maximum(by_state(chain, past, np.logaddexp), -1e308)
            logs = by_state(chain, past - whole[:, chain.owners] + logs, np.logaddexp)
        return in_callers_order(self._data, logs)

    def pairwise(self) -> FloatArray:
        """P(state i at one row and state j at the next | the whole sequence), as (pairs, i, j).

        A sequence of T rows has T - 1 pairs. They come in the order of their second rows.
        """
        data, trellis = self._data, self._process.trellis(self._data)
        pattern, second = trellis.chain.pattern, np.delete(np.arange(data.n_rows + 1), data.offsets)
        if len(second) > most_rows(max(pattern.moves, len(self._process.states) ** 2)):
            raise DataError("The pairwise probabilities would not fit in memory; transition_counts has their sums.")
        if data.order is not None:
            second = second[np.argsort(data.order[second])]
        return frozen(by_chain.between_states(pattern, trellis.chain.owners, engine.move_shares(trellis, second)))
