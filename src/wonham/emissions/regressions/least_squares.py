"""A normal response about a linear predictor.

To the engine, regressors and response together are one multivariate normal whose precision ignores the regressors' own
spread. So its scorer, its sums of products and its treatment of missing channels all serve as they are.
"""

import math
from functools import cached_property
from typing import NamedTuple

import numpy as np

from wonham.common.arrays import FloatArray, IntArray
from wonham.emissions.numerics.covariances import correlated_noise, mirrored, triangular_inverse
from wonham.emissions.regressions.design import Design
from wonham.emissions.regressions.terms import Terms, Values
from wonham.emissions.training import Accumulator
from wonham.engine import Scorer, normal_scorer
from wonham.parameters import Update

_ROOT_2PI = math.sqrt(2 * math.pi)


def kronecker(outer: FloatArray, inner: FloatArray) -> FloatArray:
    """Of each pair of square matrices."""
    return (outer[:, :, None, :, None] * inner[:, None, :, None]).reshape(
        len(outer), -1, outer.shape[1] * inner.shape[1]
    )


class Products(NamedTuple):
    """For each state, the weighted sum of d d' with d = (1, regressors, response - origin)."""

    origin: FloatArray
    sums: FloatArray

    @property
    def weight(self) -> FloatArray:
        return self.sums[:, 0, 0]

    @property
    def of_terms(self) -> FloatArray:
        terms = self.sums.shape[1] - self.origin.shape[1]
        return self.sums[:, :terms, :terms]

    def of_residuals(self, weights: FloatArray) -> tuple[FloatArray, FloatArray]:
        """The sums of their products with the terms, and with themselves."""
        terms, slopes = weights.shape[2], weights.copy()
        slopes[..., 0] -= self.origin
        with_all = self.sums[:, terms:] - slopes @ self.sums[:, :terms]
        with_terms = with_all[..., :terms]
        return with_terms, with_all[..., terms:] - with_terms @ slopes.mT


class NormalResponse:
    """`weights` is [state, channel, term], and `whitening` the inverse of the noise's Cholesky factor."""

    def __init__(self, weights: FloatArray, whitening: FloatArray) -> None:
        self.weights, self.whitening = weights, whitening
        self._peak = np.add.reduce(np.log(whitening.diagonal(0, 1, 2) / _ROOT_2PI), 1)

    @cached_property
    def precision(self) -> FloatArray:
        return self.whitening.mT @ self.whitening

    @cached_property
    def scorer(self) -> Scorer:
        states, channels, terms = self.weights.shape
        width = terms - 1 + channels
        mean, whitening = np.zeros((states, width)), np.zeros((states, width, width))
        mean[:, -channels:], rows = self.weights[..., 0], whitening[:, -channels:]
        rows[..., :-channels], rows[..., -channels:] = -self.whitening @ self.weights[..., 1:], self.whitening
        with np.errstate(over="ignore"):  # the precision is read only to fill in a missing channel
            return normal_scorer(mean, whitening, rows.mT @ rows, self._peak)

    def accumulator(self, values: FloatArray) -> Accumulator:
        return Accumulator(self.scorer, values, len(self.weights) * (values.shape[1] + 1) ** 2)

    def statistics(self, values: FloatArray, sums: FloatArray, laws: FloatArray) -> Products:
        size = values.shape[1] + 1
        return Products(self.weights[..., 0], mirrored(sums.reshape(-1, size, size)))

    def q_function(self, products: Products) -> FloatArray:
        squares = products.of_residuals(self.weights)[1]
        return self.by_state(products.weight * self._peak - (self.precision * squares).sum(axis=(1, 2)) / 2)

    def by_state(self, amounts: FloatArray) -> FloatArray:
        """From the states that the scorer tells apart to the user's."""
        return amounts

    def least_squares(
        self, products: Products, design: Design, terms: Terms, update: Update
    ) -> tuple[FloatArray, FloatArray]:
        """The best change in the parameters' weights given the noise, and each state's squared residuals after it."""
        freedom, crosses = design.freedom(terms, update), products.of_residuals(self.weights)[0]
        if terms.channels > 1 and freedom.is_whole:
            # The noise then drops out, and each channel has a small system of its own.
            variances = design.noise[:, None] ** 2
            change = freedom.step(products.of_terms[:, None] / variances[..., None], crosses / variances)
        else:
            change = freedom.step(kronecker(self.precision, products.of_terms), self.precision @ crosses)
        return change, products.of_residuals(self.weights + design.centred(change, is_change=True))[1]

    def gradient(self, slope: FloatArray, design: Design, terms: Terms) -> Values:
        """From one in `weights`."""
        return design.uncentred(slope, terms)

    # These take predictors as [row, state, channel], or along a path as [row, channel].

    def mean(self, predictors: FloatArray) -> FloatArray:
        return predictors

    @cached_property
    def root(self) -> FloatArray:
        return triangular_inverse(self.whitening)

    def cdf(self, y: FloatArray, predictors: FloatArray) -> FloatArray:
        from scipy.special import ndtr

        return ndtr((y - predictors) / np.hypot.reduce(self.root, axis=2, initial=0.0))

    def draw(self, predictors: FloatArray, states: IntArray, random: np.random.Generator) -> FloatArray:
        return predictors + correlated_noise(self.root, states, random)
