"""Hamilton's form, in which each history of states is a regression of its own on the earlier rows.

The regressors are the inputs, the earlier values, and then the earlier inputs. With L[s] the level's weights in state
s, the predictor is L[s_0] u_0 + sum over k of lags[s_0, k] (y_k - L[s_k] u_k), where u_k is 1 and the inputs k rows
back. It is linear in the levels given the lags, and in the lags given the levels.
"""

from functools import cached_property, lru_cache

import numpy as np

from wonham.arrays import FloatArray
from wonham.emissions.regressions.histories import states_in


@lru_cache(maxsize=8)
def _selectors(order: int, channels: int, inputs: int) -> tuple[FloatArray, FloatArray]:
    """Among the terms: each u_k as [lag, entry, term], and the earlier values as [entry, term]."""
    values = order * channels
    terms = np.eye(1 + values + (order + 1) * inputs)
    firsts = [1, *(1 + values + lag * inputs for lag in range(1, order + 1))]
    return terms[[[0, *range(first, first + inputs)] for first in firsts]], terms[1 + inputs : 1 + inputs + values]


class MeanAdjusted:
    """`levels` is [state, channel, 1 + input], and `lags` [state, channel, earlier value]."""

    def __init__(self, levels: FloatArray, lags: FloatArray) -> None:
        states, channels, width = levels.shape
        order = lags.shape[2] // channels
        self._states, self._histories = states, states_in(states, order)
        self._inputs, earlier = _selectors(order, channels, width - 1)
        self._lags = lags.repeat(len(self._histories) // states, axis=0)
        at_lags = levels[self._histories] @ self._inputs
        # [history, earlier value, term]: each earlier value less its level. Also the weights' derivative by the lags.
        self.deviations = earlier - at_lags[:, 1:].reshape(len(at_lags), *earlier.shape)
        self.weights = at_lags[:, 0] + self._lags @ self.deviations

    @cached_property
    def by_levels(self) -> FloatArray:
        """The weights' derivative: [history, entry of the levels, channel, term]."""
        count, channels, _ = self._lags.shape
        filters = np.empty((count, channels, channels + self._lags.shape[2]))
        filters[..., :channels], filters[..., channels:] = np.eye(channels), -self._lags
        # [history, state, level's channel, channel, lag]
        within = self._histories[:, None, None, None] == np.arange(self._states)[:, None, None, None]
        filters = within * filters.reshape(count, 1, channels, -1, channels).transpose(0, 1, 4, 2, 3)
        lags, entries, terms = self._inputs.shape
        product = filters.reshape(-1, lags) @ self._inputs.reshape(lags, -1)
        return product.reshape(count, -1, channels, entries, terms).swapaxes(2, 3).reshape(count, -1, channels, terms)

    def along_levels(self, slope: FloatArray) -> FloatArray:
        """A gradient in the histories' weights, as one in the levels."""
        return np.einsum("hidt,hdt->i", self.by_levels, slope).reshape(self._states, slope.shape[1], -1)

    def curvature_of_levels(self, precision: FloatArray, products: FloatArray) -> FloatArray:
        bent = precision[:, None] @ self.by_levels @ products[:, None]
        rows = (*bent.shape[:2], -1)
        return np.add.reduce(bent.reshape(rows) @ self.by_levels.reshape(rows).mT)
