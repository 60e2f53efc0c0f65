"""The normal distribution, with independent channels."""

# ruff: noqa: RUF001

import math
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np
lazy from scipy.special import ndtr

from wonham.common.arrays import Array, FloatArray
from wonham.data import Data
from wonham.emissions.base import ScoredInPlace
from wonham.emissions.description import WorkedFormula
from wonham.emissions.family import Family, Positive, Real
from wonham.emissions.numerics import LOG_ROOT_2PI, by_state, weighted_sum
from wonham.emissions.training import Accumulator, Training, Weighted
from wonham.engine import Scorer
from wonham.engine.simd import Callback, Floats, Vector, Vectors, across_sum, inline, splat, where
from wonham.parameters import Parameter, Update

_FORMULA = WorkedFormula(
    "In state $j$ the observation is normal, and $b_t(j)$ is its density at the $y$ seen at step $t$: "
    "$φ((y − mean) / std) / std$, where $φ(z) = exp(−z^2 / 2) / √(2π)$. A density may exceed 1.",
    "φ(({y} − {mean}) / {std}) / {std}",
    "Each observation $y_t$ counts towards state $j$ with weight $γ_t(j)$, and $m(j)$ is the total weight. The "
    "new mean is the weighted mean, and the new variance $std′^2$ the weighted mean of the squares about it:",
    mean="mean",
    std="std",
)

_ROOT_HALF = math.sqrt(0.5)


@inline
def _add_term(total: Vector, y: Vector, constants: Floats) -> Vector:
    z = (y - constants[0]) * constants[1]
    return where(y == y, total + (constants[2] - z * z), total)


@Callback
def _score(parameters: Floats, observed: Vectors, steps: int, states: int, channels: int, scores: Vectors) -> None:
    for state in range(states if channels == 1 else 0):
        mean, slope, peak = splat(parameters[3 * state]), splat(parameters[3 * state + 1]), parameters[3 * state + 2]
        for step in range(steps):
            z = (observed[step] - mean) * slope
            scores[step * states + state] = where(observed[step] == observed[step], peak - z * z, 0.0)
    # Several channels are added up in registers, for two states and two steps at a time.
    for state in range(0, states if channels > 1 else 0, 2):
        other = min(state + 1, states - 1)
        own, others = parameters[state * channels * 3 :], parameters[other * channels * 3 :]
        for step in range(0, steps, 2):
            later = min(step + 1, steps - 1)
            a = b = c = d = splat(0.0)
            for channel in range(channels):
                y, later_y, at = observed[channel * steps + step], observed[channel * steps + later], 3 * channel
                a, b = _add_term(a, y, own[at:]), _add_term(b, y, others[at:])
                c, d = _add_term(c, later_y, own[at:]), _add_term(d, later_y, others[at:])
            scores[step * states + state], scores[step * states + other] = a, b
            scores[later * states + state], scores[later * states + other] = c, d


@Callback
def _accumulate(
    parameters: Floats, observed: Vectors, steps: int, states: int, channels: int, posterior: Vectors, sums: Floats
) -> None:
    for state in range(states):
        for channel in range(channels):
            at = (state * channels + channel) * 3
            mean = splat(parameters[at])
            count = first = second = splat(0.0)
            for step in range(steps):
                y = observed[channel * steps + step]
                weight, deviation = where(y == y, posterior[step * states + state], 0.0), where(y == y, y - mean, 0.0)
                weighted = weight * deviation
                count, first, second = count + weight, first + weighted, second + weighted * deviation
            sums[at] += across_sum(count)
            sums[at + 1] += across_sum(first)
            sums[at + 2] += across_sum(second)


class Moments(NamedTuple):
    """Weighted sums of the deviations from `centre`. Sums of raw squares would cancel to nothing on offset data."""

    centre: FloatArray
    weight: FloatArray
    first: FloatArray
    second: FloatArray

    def mean(self, update: Update, name: str, spread: FloatArray) -> FloatArray:
        """Take the M-step of the parameter `name`, whose value was the centre. `spread` weighs states that share it."""
        first, weight = self.first, self.weight
        if update.block(name).is_shared:
            precision = update.precision(name, spread)
            first, weight = first * precision, weight * precision
        return update.ratio(name, first, weight, lambda shift: self.centre + shift)

    def deviation_from(self, mean: FloatArray) -> FloatArray:
        """Return the weighted sum of y - mean."""
        return self.first - self.weight * (mean - self.centre)

    def scatter_about(self, mean: FloatArray) -> FloatArray:
        """Return the weighted sum of (y - mean)**2."""
        shift = mean - self.centre
        return np.maximum(self.second + shift * (shift * self.weight - 2 * self.first), 0.0)

    @classmethod
    def merged(cls, parts: Sequence[Moments], weights: Sequence[float]) -> Self:
        """Add up several sets of moments, each times its weight, about the last one's centre."""
        centre = parts[-1].centre
        sums = [(part.weight, part.deviation_from(centre), part.scatter_about(centre)) for part in parts]
        return cls(centre, *(weighted_sum(terms, weights) for terms in zip(*sums, strict=True)))


class Gaussian(ScoredInPlace, Family):
    """The normal distribution: y = mean + std * standard normal noise.

    Channels are independent given the state. For correlated ones, use `MultivariateGaussian`.

    Parameters
    ----------
    mean : array_like of shape (states,) or (states, channels)
        The mean.
    std : float or array_like
        The standard deviation, above 0, with the shape of `mean`. If `mean` has channels, the shape (states,) makes the
        emission spherical: all of a state's channels have one spread, and a fit keeps it so.

    Notes
    -----
    For `wonham.fit`, `Gaussian.of(spherical=True)` fits one spread to each state's channels.

    Examples
    --------
    >>> model = wh.HMM([[0.9, 0.1], [0.1, 0.9]], wh.Gaussian(mean=[0, 5], std=[1, 2]))
    >>> model.viterbi([0.3, -0.8, 4.1, 7.0]).states.tolist()
    [0, 0, 1, 1]
    """

    mean: Real
    std: Positive
    statistics_type = Moments
    can_merge = True
    worked_formula = _FORMULA
    is_normal = True
    _is_spherical = False

    def _broadcast(self, arrays: dict[str, FloatArray]) -> None:
        mean, std = arrays["mean"], arrays["std"]
        if mean.ndim == 2 and std.shape == mean.shape[:1]:
            self._lay_out(mean.shape)
            vars(self).update(arrays, _is_spherical=True)
        else:
            super()._broadcast(arrays)

    @property
    def _std(self) -> FloatArray:
        """The standard deviation, in a shape that broadcasts against the mean."""
        return self.std[:, None] if self._is_spherical else self.std

    def _for_each_std(self, amounts: FloatArray) -> FloatArray:
        return amounts.sum(axis=1) if self._is_spherical else amounts

    def log_density(self, y: FloatArray) -> FloatArray:
        return -0.5 * ((y - self.mean) / self._std) ** 2 - np.log(self._std) - LOG_ROOT_2PI

    def derivatives(self, y: FloatArray) -> dict[str, FloatArray]:
        z = (y - self.mean) / self._std
        return {"mean": z / self._std, "std": (z * z - 1) / self._std}

    def sample(self, random: np.random.Generator) -> Array:
        return self.mean + self._std * random.standard_normal(self.shape)

    def cdf(self, y: FloatArray) -> FloatArray:
        return ndtr((y - self.mean) / self._std)

    def means(self) -> FloatArray:
        return self.mean

    def variances(self) -> FloatArray:
        return self._std**2

    def shortfall_below(self, y: FloatArray) -> FloatArray:
        return (y - self.mean) * self.cdf(y) + self._std**2 * np.exp(self.log_density(y))

    def weighted_sum(self, weights: FloatArray) -> Gaussian:
        mean, std = (np.broadcast_to(each, self.layout).reshape(-1, len(weights)) for each in (self.mean, self._std))
        return Gaussian(mean @ weights, np.hypot.reduce(std * weights, axis=1, initial=0.0))

    @cached_property
    def scorer(self) -> Scorer:
        parameters, std = np.empty((*self.shape, 3)), self._std
        parameters[..., 0] = self.mean
        parameters[..., 1] = _ROOT_HALF / std
        parameters[..., 2] = -LOG_ROOT_2PI - np.log(std)
        return Scorer(_score.address, parameters)

    @classmethod
    def initialise(cls, data: Data, states: int, spherical: bool = False) -> Self:  # type: ignore[override]
        diagonal = super().initialise(data, states)
        if spherical and diagonal.channels > 1:
            return cls(diagonal.mean, np.hypot.reduce(diagonal.std, axis=1) / math.sqrt(diagonal.channels))
        return diagonal

    def parameters(self, training: Training) -> dict[str, Parameter]:
        parameters = super().parameters(training)
        if self._is_spherical:
            parameters["std"] = parameters["std"]._replace(low=parameters["std"].low.min())
        return parameters

    def accumulator(self, training: Training) -> Accumulator:
        parameters = self.scorer.parameters
        return Accumulator(
            Scorer(_score.address, parameters, False, _accumulate.address), training.values, parameters.size
        )

    def statistics(self, training: Training, sums: FloatArray, posterior: FloatArray) -> Moments:
        sums = sums.reshape(*self.mean.shape, 3)
        return Moments(self.mean, sums[..., 0], sums[..., 1], sums[..., 2])

    def statistics_of(self, rows: Weighted) -> Moments:
        deviations = rows.y - self.mean
        return Moments(self.mean, rows.total(), rows.total(deviations), rows.total(deviations**2))

    def merge(self, parts: Sequence[Moments], weights: Sequence[float], keep_rows: bool = False) -> Moments:
        return Moments.merged(parts, weights)

    def q_function(self, statistics: Moments) -> FloatArray:
        terms = statistics.weight * (np.log(self._std) + LOG_ROOT_2PI)
        terms += statistics.scatter_about(self.mean) / (2 * self._std**2)
        return -by_state(terms)

    def m_step(self, statistics: Moments, update: Update) -> dict[str, FloatArray]:
        mean = statistics.mean(update, "mean", self._std)
        squares, rows = self._for_each_std(statistics.scatter_about(mean)), self._for_each_std(statistics.weight)
        return {"mean": mean, "std": update.ratio("std", squares, rows, np.sqrt)}

    def gradient(self, statistics: Moments, parameters: Mapping[str, Parameter]) -> dict[str, FloatArray]:
        excess = statistics.scatter_about(self.mean) / self._std**2 - statistics.weight
        return {
            "mean": statistics.deviation_from(self.mean) / self._std**2,
            "std": self._for_each_std(excess) / self.std,
        }
