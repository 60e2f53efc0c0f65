"""The law of the state at each row: filtered and smoothed."""

from collections.abc import Iterable
from functools import cached_property
from typing import Any

import numpy as np

from wonham.arrays import Array, FloatArray, frozen
from wonham.engine import inference
from wonham.engine.chain import logarithm
from wonham.process import weighted_total
from wonham.results.base import RowResult, in_callers_order, named_apart


class _Laws(RowResult):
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

    def _likeliest(self, rows: Any) -> Array:
        return self._process.states.array[self.probabilities[rows].argmax(axis=1)]

    def _columns(self, rows: Any) -> Iterable[tuple[object, Array]]:
        yield from zip(self._process.states.names, self.probabilities[rows].T, strict=True)
        yield "state", self._likeliest(rows)

    def _heading(self) -> str:
        return f"{type(self).__name__}: log-likelihood {self.log_likelihood:.10g}"


class Filtered(_Laws):
    """`probabilities[t, k]` is P(state k at row t | the rows up to and including t)."""

    @cached_property
    def predicted(self) -> FloatArray:
        """P(state k at row t | the rows before t)"""
        predicted = np.empty_like(self._stored)
        predicted[1:] = self._process.dynamics.advance(self._stored[:-1])
        predicted[self._data.offsets[:-1][self._data.lengths > 0]] = self._process.initial
        return in_callers_order(self._data, predicted)

    @cached_property
    def log_alpha(self) -> FloatArray:
        """log P(the rows up to and including t, and state k at row t)"""
        return in_callers_order(self._data, inference.log_alpha(self._process.trellis(self._data)))

    def to_frame(self, backend: str | None = None, *, predicted: bool = False) -> Any:
        """A frame of the library that the data came from, or of `backend`: "polars", "pandas" or "pyarrow"."""
        columns = list(self._columns(slice(None)))
        if predicted:
            columns[:0] = zip(
                (f"predicted {name}" for name in self._process.states.names), self.predicted.T, strict=True
            )
        return self._data.to_frame(named_apart(columns), backend)


class Smoothed(_Laws):
    """`probabilities[t, k]` is P(state k at row t | the whole sequence)."""

    @cached_property
    def transition_counts(self) -> FloatArray:
        """The expected number of moves from state i to state j, over all the sequences by their weights."""
        sums, _ = inference.expectations(self._process.trellis(self._data), self._data.weights)
        return frozen(sums.transitions.copy())

    @cached_property
    def log_beta(self) -> FloatArray:
        """log P(the rows after t | state k at row t)"""
        return in_callers_order(self._data, inference.log_beta(self._process.trellis(self._data)))

    def pairwise(self) -> FloatArray:
        """P(state i at one row and state j at the next | the whole sequence), as (pairs, i, j).

        A sequence of T rows has T - 1 pairs. They come in the order of their second rows.
        """
        data = self._data
        log_filtered, _ = inference.log_filtered(self._process.trellis(data))
        second = np.setdiff1d(np.arange(data.n_rows), data.offsets)
        if data.order is not None:
            second = second[np.argsort(data.order[second])]
        pairs = log_filtered[second - 1, :, None] + logarithm(self._process.dynamics.matrix)
        pairs -= pairs.max(axis=1, keepdims=True, initial=-1e308)
        np.exp(pairs, out=pairs)
        pairs *= self._stored[second, None, :] / np.maximum(pairs.sum(axis=1, keepdims=True), 1.0)
        return frozen(pairs)
