"""What the families of angles share."""

import math
from functools import cached_property
from typing import Any

import numpy as np

from wonham.common.arrays import FloatArray
from wonham.data import Data
from wonham.emissions.compiled import Average, Summarised, sin
from wonham.emissions.description import ChannelDescription, Description
from wonham.emissions.predictive import Circular, Distribution
from wonham.engine.simd import inline
from wonham.parameters import Domain, wrapped

WIDEST = 2 * math.pi + 0.02  # allows for rounding; data in degrees is refused


@inline
def deviations(y: Any, mean: Any) -> Any:
    """Return the sine of the deviation from the mean, and its versine, which is 1 less its cosine."""
    half = sin((y - mean) * 0.5)
    return sin(y - mean), 2.0 * half * half


def mean_direction(centre: FloatArray, sine: FloatArray, versine: FloatArray) -> tuple[FloatArray, FloatArray]:
    """Return the direction of the mean unit vector and 1 less its length, from the mean `deviations` about a centre."""
    variance = (versine * (2 - versine) - sine**2) / (1 + np.hypot(sine, 1 - versine))
    return wrapped(centre + np.arctan2(sine, 1 - versine)), variance


def pooled_direction(average: Average, directions: FloatArray, variances: FloatArray) -> tuple[FloatArray, FloatArray]:
    """Combine the `mean_direction` of several parts."""
    direction = wrapped(np.angle(average((1 - variances) * np.exp(1j * directions))))
    return direction, average(variances + (1 - variances) * deviations(directions, direction)[1])


class OnCircle(Summarised, abstract=True):
    """A family of angles in radians, with a `mean` direction and a `concentration`."""

    mean: Any
    support = Domain("an angle in radians, from -2 pi to 2 pi", lambda y: y * y <= WIDEST**2)

    def turns(self, y: Any) -> FloatArray:
        """Return a distribution function that goes on rising by 1 with each turn of the circle."""
        raise NotImplementedError

    def lengths(self) -> FloatArray:
        """Return the length of the mean unit vector."""
        raise NotImplementedError

    @cached_property
    def _turns_at_cut(self) -> FloatArray:
        return self.turns(-np.pi)

    def cdf(self, y: FloatArray) -> FloatArray:
        """Return the probability of the arc from -pi to y in each state.

        Parameters
        ----------
        y : ndarray
            Angles that broadcast against the parameters, such as a column of shape (rows, 1).

        Returns
        -------
        ndarray
            Of the broadcast shape, such as (rows, states).

        Examples
        --------
        >>> wh.VonMises(mean=[0], concentration=2).cdf(np.array([[0.0]])).round(2)
        array([[0.5]])
        """
        return self.turns(wrapped(y)) - self._turns_at_cut

    def means(self) -> FloatArray:
        return wrapped(self.mean)

    def predictive(self, probabilities: FloatArray, data: Data) -> Distribution:
        vectors = self.lengths() * np.exp(1j * self.mean)
        return Circular(probabilities, self, self.layout[1:], vectors, self.turns)

    def describe(self) -> Description:
        return Description([ChannelDescription(span=(-np.pi, np.pi))] * self.channels)

    @classmethod
    def guess(cls, mean: FloatArray, spread: FloatArray) -> dict[str, Any]:
        return {"mean": wrapped(mean), "concentration": 0.1}
