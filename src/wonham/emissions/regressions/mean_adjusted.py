"""Hamilton's mean-adjusted autoregression, in which a row's density depends on the last few states.

The chain is expanded to histories of states. History h stands for the states whose digits in base K it has, the current
state first. Each history is then an ordinary regression on the inputs, the earlier values and the earlier inputs.

With L[s] the level's weights in state s, the predictor is L[s_0] u_0 + sum over k of lags[s_0, k] (y_k - L[s_k] u_k),
where u_k is 1 and the inputs k rows back. It is linear in the levels given the lags, and in the lags given the levels.
"""

from functools import lru_cache
from typing import NamedTuple

import numpy as np

from wonham.common.arrays import FloatArray, IntArray, frozen
from wonham.emissions.regressions.design import Design, Terms, Values
from wonham.emissions.regressions.linear import NormalResponse, Products, kronecker
from wonham.engine import Chain, Expectations, Matrices, Pattern, Varying
from wonham.errors import ModelError
from wonham.parameters import Update

MOST_HISTORIES = 4096


@lru_cache(maxsize=8)
def states_in(states: int, depth: int) -> IntArray:
    """Return each history's state so many rows back, as [history, lag], for lags from 0 to `depth`."""
    return frozen(np.arange(states ** (depth + 1))[:, None] // states ** np.arange(depth, -1, -1) % states)


@lru_cache(maxsize=8)
def _lifted(base: Pattern, pasts: int) -> tuple[Pattern, IntArray]:
    """Turn each of the base's moves into a run of `pasts` moves. Also return each history's current state."""
    sources = (base.sources[:, None] * pasts + np.arange(pasts)).ravel()
    targets = base.targets.repeat(pasts) * pasts + sources // base.states
    return Pattern(base.states * pasts, sources, targets), np.arange(base.states).repeat(pasts)


class Histories(Chain):
    """The chain of the current state and the `depth` states before it.

    The states before a sequence's first row count as state 0, so each path here is exactly one path of the base chain.
    """

    def __init__(self, base: Chain, depth: int) -> None:
        if base.owners is not None:
            raise ModelError("A mean-adjusted autoregression needs a chain with no hidden phases; give it intercept=.")
        self._base, self._pasts = base, (pasts := base.states**depth)
        pattern, owners = _lifted(base.pattern, pasts)
        initial = np.zeros((*base.initial.shape[:-1], pattern.states))
        initial[..., ::pasts] = base.initial
        weights: FloatArray | Varying
        if isinstance(base.weights, Varying):
            accumulate = self._accumulate if base.weights.accumulate else None
            weights = base.weights._replace(matrices=self._matrices, accumulate=accumulate)
        else:
            weights = base.weights.repeat(pasts)
        end = None if base.end is None else base.end.repeat(pasts)
        super().__init__(initial, pattern, weights, end, owners, base.is_log)

    def _matrices(self, rows: IntArray) -> Matrices:
        weights, picks, is_log = self._base.matrices(rows)
        if len(weights) > len(rows):
            weights, picks = weights[picks], np.arange(len(rows))
        return Matrices(weights.repeat(self._pasts, axis=1), picks, is_log)

    def _gathered(self, amounts: FloatArray) -> FloatArray:
        return amounts.reshape(*amounts.shape[:-1], -1, self._pasts) @ np.ones(self._pasts)

    def _accumulate(self, rows: IntArray, _: Matrices, shares: FloatArray, sums: FloatArray) -> None:
        assert self._base.varying and self._base.varying.accumulate
        self._base.varying.accumulate(rows, self._base.matrices(rows), self._gathered(shares), sums)

    def expectations(
        self, firsts: FloatArray, moves: FloatArray, last: FloatArray, statistics: FloatArray
    ) -> Expectations:
        """Add up the histories' expectations into those of the base chain, which is the one that learns."""
        counts, rest = moves[: self.pattern.moves], moves[self.pattern.moves :]
        moves = np.concatenate([self._gathered(counts), rest])
        return self._base.expectations(firsts[:: self._pasts], moves, self._gathered(last), statistics)


class _Selectors(NamedTuple):
    """Constant arrays that pick each history's states, inputs and values out of the table's columns.

    The rows that a history spans are in the order of the columns: 1 back, 2 back and so on, and last the current row.
    The columns are the terms and then the response.
    """

    states: IntArray  # [history, row]
    is_in: FloatArray  # [history, state, 1, 1, row]: 1 where the row is in that state
    inputs: FloatArray  # [row, entry of u, column]: picks each u
    values: FloatArray  # [value, column]: picks each row's channels
    unit: FloatArray  # [history, channel, channel]: the identity


@lru_cache(maxsize=8)
def _selectors(states: int, order: int, channels: int, inputs: int) -> _Selectors:
    lagged = order * channels
    columns = np.eye(1 + lagged + (order + 1) * inputs + channels)
    firsts = [*(1 + lagged + lag * inputs for lag in range(1, order + 1)), 1]
    histories = np.roll(states_in(states, order), -1, axis=1)
    return _Selectors(
        histories,
        1.0 * (histories[:, None, None, None] == np.arange(states)[:, None, None, None]),
        columns[[[0, *range(first, first + inputs)] for first in firsts]],
        np.vstack([columns[1 + inputs : 1 + inputs + lagged], columns[-channels:]]),
        np.tile(np.eye(channels), (len(histories), 1, 1)),
    )


class MeanAdjusted(NormalResponse):
    """The normal response of every history. `weights` has each state's centred `levels` and then its `lags`."""

    def __init__(self, weights: FloatArray, whitening: FloatArray, levels: Terms, lags: Terms) -> None:
        states, channels, _ = weights.shape
        self._level_terms, self._lag_terms = levels, lags
        self._levels, self._lags = weights[..., levels.columns], weights[..., lags.columns]
        self._selectors = _selectors(states, lags.width // channels, channels, levels.width - 1)
        self._pasts = pasts = self._selectors.states.shape[0] // states
        # [history, channel, value]: what turns the values less their levels into the noise.
        self._filters = np.concatenate([-self._lags.repeat(pasts, axis=0), self._selectors.unit], axis=2)
        self._deviations = self._less(self._levels)
        super().__init__(-(self._filters @ self._deviations[..., :-channels]), whitening.repeat(pasts, axis=0))

    def _less(self, levels: FloatArray) -> FloatArray:
        """Return the linear map from the columns to each value less its level, as [history, value, column]."""
        states, _, inputs, values, _ = self._selectors
        return values - (levels[states] @ inputs).reshape(-1, *values.shape)

    def _by_levels(self) -> FloatArray:
        """Return the derivative of the weights in the levels, as [history, entry of the levels, channel, term]."""
        (count, channels, _), inputs = self._filters.shape, self._selectors.inputs[..., : self.weights.shape[2]]
        rows, entries, terms = inputs.shape
        # [history, state, level's channel, channel, row]
        filters = self._selectors.is_in * self._filters.reshape(count, 1, channels, -1, channels).transpose(
            0, 1, 4, 2, 3
        )
        product = filters.reshape(-1, rows) @ inputs.reshape(rows, -1)
        return product.reshape(count, -1, channels, entries, terms).swapaxes(2, 3).reshape(count, -1, channels, terms)

    def _along_levels(self, by_levels: FloatArray, slope: FloatArray) -> FloatArray:
        """Convert a gradient in the histories' weights to one in the levels."""
        return np.add.reduce(by_levels * slope[:, None], (0, 2, 3)).reshape(self._levels.shape)

    def by_state(self, amounts: FloatArray) -> FloatArray:
        return np.add.reduce(amounts.reshape(-1, self._pasts, *amounts.shape[1:]), 1)

    def least_squares(
        self, products: Products, design: Design, terms: Terms, update: Update
    ) -> tuple[FloatArray, FloatArray]:
        """Fit the levels given the lags, and then the lags given the levels."""
        by_levels = self._by_levels()
        slope = self._along_levels(by_levels, self.precision @ products.of_residuals(self.weights)[0])
        bent, flat = self.precision[:, None] @ by_levels @ products.of_terms[:, None], (*by_levels.shape[:2], -1)
        curvature = np.add.reduce(bent.reshape(flat) @ by_levels.reshape(flat).mT)
        of_levels = design.freedom(self._level_terms, update).step(curvature, slope)

        # Less their levels, the values follow a plain regression in each state.
        deviations = self._less(self._levels + design.centred(of_levels, is_change=True))
        deviations[:, -terms.channels :, 0] += products.origin
        plain = Products(np.zeros(self._lags.shape[:2]), self.by_state(deviations @ products.sums @ deviations.mT))
        precision = self.precision[:: self._pasts]
        slope = precision @ plain.of_residuals(self._lags)[0]
        of_lags = design.freedom(self._lag_terms, update).step(kronecker(precision, plain.of_terms), slope)
        return np.concatenate([of_levels, of_lags], axis=2), plain.of_residuals(self._lags + of_lags)[1]

    def gradient(self, slope: FloatArray, design: Design, terms: Terms) -> Values:
        earlier = self._deviations[:, : -terms.channels, : -terms.channels]
        of_levels = design.uncentred(self._along_levels(self._by_levels(), slope), self._level_terms)
        return of_levels | self._lag_terms.unpacked(self.by_state(slope @ earlier.mT))
