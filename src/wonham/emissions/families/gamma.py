"""Positive amounts, skewed to the right."""

from collections.abc import Collection
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike
lazy from scipy.special import digamma, gammainc, zeta

from wonham.common.arrays import Array, FloatArray
from wonham.data import Data
from wonham.emissions.compiled import Average, Constants, Formula, Summarised, log, log_gap
from wonham.emissions.family import Positive, Shape
from wonham.emissions.numerics import by_state, digamma_gap, log_poisson
from wonham.emissions.training import Training, least_relative_spread
from wonham.engine import Scorer
from wonham.engine.simd import Callback, Floats, Vectors, inline, maximum, splat, where
from wonham.errors import ModelError
from wonham.parameters import POSITIVE, Parameter, Update

_MODERATE_SHAPE = 100
_BY_MEAN = {"mean": POSITIVE, "std": POSITIVE}
_OTHER_FORM = {
    "shape": lambda gamma: (gamma.mean / gamma.std) ** 2,
    "scale": lambda gamma: gamma.std / gamma.mean * gamma.std,
    "mean": lambda gamma: gamma.shape * gamma.scale,
    "std": lambda gamma: np.sqrt(gamma.shape) * gamma.scale,
}


@inline
def _density(y: Any, constants: Constants) -> Any:
    per_mean, shape, at_mean = constants[:3]
    ratio = y * per_mean
    return at_mean + (shape - 1.0) * log_gap(ratio) - (ratio - 1.0)


@inline
def _terms(y: Any, constants: Constants) -> Any:
    ratio = y * constants[0]
    return ratio, log_gap(ratio)


@Callback
def _score_sharing_logs(
    parameters: Floats, observed: Vectors, steps: int, states: int, channels: int, scores: Vectors
) -> None:
    """Score with one logarithm of each value for all the states. Its terms cancel if a shape is large."""
    width = len(parameters) // (states * channels)
    for channel in range(channels):
        for step in range(steps):
            y = observed[channel * steps + step]
            logarithm = log(y)
            for state in range(states):
                constants, at = parameters[(state * channels + channel) * width :], step * states + state
                density = logarithm * splat(constants[1] - 1.0) - y * splat(constants[4]) + splat(constants[3])
                term = where(y == y, maximum(density, -np.inf), 0.0)
                scores[at] = scores[at] + term if channel else term


class _Statistics(NamedTuple):
    weight: FloatArray
    mean: FloatArray
    gap: FloatArray  # the logarithm of the mean, less the mean of the logarithms


def _shape_for(gap: FloatArray) -> FloatArray:
    """Solve log(shape) - digamma(shape) = gap."""
    gap = np.maximum(gap, 1e-30)
    shape = rough = (3 - gap + np.sqrt((gap - 3) ** 2 + 24 * gap)) / (12 * gap)
    for _ in range(3):
        shape = np.minimum(shape, 1e5)
        shape = shape / (1 + (np.log(shape) - digamma(shape) - gap) / (1 - shape * zeta(2, shape)))
    return np.where(rough < 1e5, shape, rough)  # beyond, the first guess is the more accurate


class Gamma(Summarised):
    """Amounts above 0 and skewed to the right, with a density in proportion to y**(shape - 1) * exp(-y / scale).

    Parameters
    ----------
    shape, scale : array_like of shape (states,) or (states, channels)
        Both are above 0. The mean is shape * scale, and the variance is shape * scale**2.
    mean, std : array_like of the same shape
        The mean and the standard deviation, in place of `shape` and `scale`. All four are attributes either way.

    Notes
    -----
    A fit learns the pair that the emission was given. `wonham.fit` learns `shape` and `scale`, unless it is given
    `Gamma.of(by="mean")` or a path that ends in `mean` or `std`.

    Examples
    --------
    >>> wh.Gamma(shape=[1, 2], scale=[0.5, 4]).mean
    array([0.5, 8. ])
    >>> wh.Gamma(mean=[1, 6], std=[1, 3]).shape
    array([1., 4.])
    """

    shape: Shape
    scale: Positive
    support = POSITIVE
    formula = Formula(_density, _terms)
    statistics_type = _Statistics

    def __init__(
        self,
        shape: ArrayLike | None = None,
        scale: ArrayLike | None = None,
        *,
        mean: ArrayLike | None = None,
        std: ArrayLike | None = None,
    ) -> None:
        offered = {"shape": shape, "scale": scale, "mean": mean, "std": std}
        given = {name: value for name, value in offered.items() if value is not None}
        if given.keys() == _BY_MEAN.keys():
            vars(self).update(domains=_BY_MEAN)
        elif given.keys() != self.domains.keys():
            raise ModelError(
                f"Gamma needs shape and scale, or mean and std, but has {' and '.join(given) or 'neither'}."
            )
        self._take(given)
        with np.errstate(over="ignore"):
            if not (POSITIVE.contains(self.shape) & POSITIVE.contains(self.scale)).all():
                raise ModelError(
                    "mean and std are too far apart: the shape, (mean / std)**2, must be positive and finite."
                )

    def __getattr__(self, name: str) -> FloatArray:
        if name not in _OTHER_FORM or name in self.domains:
            raise AttributeError(f"{type(self).__name__!r} object has no attribute {name!r}")
        return _OTHER_FORM[name](self)

    def arguments(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in self.domains}

    def _sizes(self, layout: tuple[int, ...]) -> dict[str, Any]:
        return {name: size for name, size in super()._sizes(layout).items() if name != "shape"}

    def parameterised(self, paths: Collection[str]) -> Self:
        names = {path.partition("[")[0] for path in paths}
        for form in (("mean", "std"), ("shape", "scale")):
            if not names.isdisjoint(form) and names.isdisjoint(self.domains):
                return type(self)(**{name: getattr(self, name) for name in form})
        return self

    def constants(self) -> Constants:
        mean, shape, scale = self.mean, self.shape, self.scale
        at_mean = log_poisson(shape, shape) - np.log(scale)
        return 1 / mean, shape, at_mean, at_mean + shape - (shape - 1) * np.log(mean), 1 / scale

    @cached_property
    def scorer(self) -> Scorer:
        scorer = super().scorer
        return scorer._replace(score=_score_sharing_logs.address) if self.shape.max() <= _MODERATE_SHAPE else scorer

    def derivatives(self, y: FloatArray) -> dict[str, FloatArray]:
        return self.derivatives_on_average(_Statistics(np.ones(()), y, np.zeros(())))

    def cdf(self, y: FloatArray) -> FloatArray:
        return gammainc(self.shape, np.maximum(y, 0.0) / self.scale)

    def sample(self, random: np.random.Generator) -> Array:
        """Keep the draws above 0, to which they would round with a small shape."""
        return np.maximum(random.gamma(self.shape), 1e-290) * self.scale

    def means(self) -> FloatArray:
        return self.mean

    @classmethod
    def guess(cls, mean: FloatArray, spread: FloatArray) -> dict[str, Any]:
        return {"shape": (mean / spread) ** 2, "scale": spread / mean * spread}

    @classmethod
    def initialise(cls, data: Data, states: int, by: str = "shape", **constants: Any) -> Self:
        if by not in ("shape", "mean"):
            raise ModelError(f'by is {by!r:.60}; it must be "shape" for shape and scale, or "mean" for mean and std.')
        return super().initialise(data, states, **constants).parameterised([by])

    def parameters(self, training: Training) -> dict[str, Parameter]:
        if "mean" in self.domains:
            return {
                "mean": Parameter(self.mean, POSITIVE, training.unit),
                "std": Parameter(self.std, POSITIVE, training.unit, low=training.floor, collapses=True),
            }
        return {
            "shape": Parameter(self.shape, POSITIVE, high=least_relative_spread(training) ** -2, collapses=True),
            "scale": Parameter(self.scale, POSITIVE, training.unit),
        }

    def summary(self, weight: FloatArray, *means: FloatArray) -> _Statistics:
        ratio = np.where(means[0] > 0, means[0], 1.0)
        return _Statistics(weight, ratio * self.means(), log_gap(ratio) - means[1])

    def combined(self, average: Average, *fields: FloatArray) -> tuple[FloatArray, ...]:
        means, gaps = fields
        return (mean := average(means)), average(gaps - log_gap(means / mean))

    def _mean_log_density(self, statistics: _Statistics) -> FloatArray:
        return self.log_density(statistics.mean) - (self.shape - 1) * statistics.gap

    def q_function(self, statistics: _Statistics) -> FloatArray:
        return by_state(statistics.weight * self._mean_log_density(statistics))

    def derivatives_on_average(self, statistics: _Statistics) -> dict[str, FloatArray]:
        shape, ratio = self.shape, statistics.mean / self.mean
        # These are in the logarithms of the shape and of the mean, each with the other held.
        along_shape, along_mean = shape * (log_gap(ratio) - statistics.gap - digamma_gap(shape)), shape * (ratio - 1)
        if "mean" in self.domains:
            return {"mean": (along_mean + 2 * along_shape) / self.mean, "std": -2 * along_shape / self.std}
        return {"shape": (along_shape + along_mean) / shape, "scale": along_mean / self.scale}

    def _m_step_by_mean(self, statistics: _Statistics, update: Update) -> dict[str, FloatArray] | None:
        if any(update.block(name).size < self.mean.size for name in self.domains):
            return None
        weight, mean, gap = statistics
        found = {"mean": update.ratio("mean", weight * mean, weight)}
        found["std"] = update.ratio("std", weight * gap, weight, lambda gap: mean / np.sqrt(_shape_for(gap)))
        # With the spread at its floor, the rows' mean is not quite the best.
        better = self.with_parameters(found)._mean_log_density(statistics) > self._mean_log_density(statistics)
        return {name: np.where(better, values, getattr(self, name)) for name, values in found.items()}

    def m_step(self, statistics: _Statistics, update: Update) -> dict[str, FloatArray] | None:
        if "mean" in self.domains:
            return self._m_step_by_mean(statistics, update)
        weight, mean, gap = statistics
        if update.block("shape").size and update.block("scale").size < self.scale.size:
            return None
        shape = update.ratio("shape", weight * gap, weight, _shape_for)
        return {"shape": shape, "scale": update.ratio("scale", weight * mean, weight * shape)}
