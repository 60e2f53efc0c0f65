"""What a fit keeps of the data of a regression."""

from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from wonham.common.arrays import FloatArray
from wonham.data import centre_and_spread
from wonham.emissions.regressions.terms import Terms, Values
from wonham.errors import DataError
from wonham.parameters import Block, Freedom, Update, numbered


@dataclass(frozen=True, eq=False)
class Design:
    """A fit works on regressors less their centre, and on a response less its level."""

    centre: FloatArray
    spread: FloatArray
    level: FloatArray
    noise: FloatArray  # the response's spread about one regression for all the states: the predictor's unit
    freedoms: dict[tuple[Block, ...], Freedom] = field(default_factory=dict)

    def centred(self, weights: FloatArray, is_change: bool = False) -> FloatArray:
        """Weights of the first terms, from the intercept on; or a change in them."""
        centred = weights.copy()
        shift = weights[..., 1:] @ self.centre[: weights.shape[2] - 1]
        centred[..., 0] = (weights[..., 0] if is_change else weights[..., 0] - self.level) + shift  # keeps the digits
        return centred

    def uncentred(self, slope: FloatArray, terms: Terms) -> Values:
        """A gradient in those centred weights, as one in the parameters."""
        slope = slope.copy()
        slope[..., 1:] += slope[..., :1] * self.centre[: terms.width - 1]
        return terms.unpacked(slope)

    def freedom(self, terms: Terms, update: Update) -> Freedom:
        blocks = tuple(map(update.block, terms.names))
        if blocks not in self.freedoms:
            entries = terms.packed(dict(zip(terms.names, numbered(blocks), strict=True)))
            units = self.noise[:, None] / np.append(1.0, self.spread)[terms.columns]
            centre = None if terms.columns.start else self.centre[: terms.width - 1]
            self.freedoms[blocks] = Freedom(entries, units, centre)
        return self.freedoms[blocks]


class PooledFit(NamedTuple):
    """One least-squares fit to all the rows."""

    centre: FloatArray
    spread: FloatArray
    level: FloatArray
    slopes: FloatArray  # [channel, regressor]
    residuals: FloatArray  # [row, channel], NaN where the response is missing

    @staticmethod
    def of(regressors: FloatArray, y: FloatArray, is_fragment: bool = False) -> "PooledFit":
        """A missing response counts as its channel's mean."""
        seen = y == y
        if not is_fragment and not seen.any(axis=0).all():
            raise DataError("There is nothing to learn from: no row has both its response and all that it depends on.")
        counted, level = seen.any(axis=1), np.where(seen, y, 0.0).sum(axis=0) / np.maximum(seen.sum(axis=0), 1)
        centre, spread = centre_and_spread(regressors[counted])
        standard, deviations = (regressors - centre) / spread, y - level
        used = standard[counted]
        slopes = np.linalg.lstsq(used.T @ used, used.T @ np.where(seen, deviations, 0.0)[counted])[0]
        return PooledFit(centre, spread, level, slopes.T / spread, deviations - standard @ slopes)

    @property
    def noise(self) -> FloatArray:
        seen = self.residuals == self.residuals
        return np.sqrt(np.where(seen, self.residuals**2, 0.0).sum(axis=0) / np.maximum(seen.sum(axis=0), 1))

    @property
    def intercept(self) -> FloatArray:
        return self.level - self.slopes @ self.centre
