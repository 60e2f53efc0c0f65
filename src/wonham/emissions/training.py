"""What an emission keeps of the data during a fit, and the statistics that any family can learn from."""

import math
from bisect import bisect_left
from typing import Any, NamedTuple

import numpy as np

from wonham.common.arrays import Array, FloatArray
from wonham.data import Data
from wonham.emissions.counts import coded
from wonham.engine import Scorer
from wonham.errors import DataError

# Where the data shows no resolution, a fitted spread stays above this share of the data's.
LEAST_SPREAD = 1e-7
# A smaller weight may be the engine's floor for zero. It is ignored, lest a vast term make it count.
NO_WEIGHT = 1e-50

KEPT_ROWS = 2**15  # how many rows an online fit keeps, for a family whose statistics are the rows themselves
_SAMPLED_ROWS = 2**16  # how many rows the quantiles and the resolution are judged from
_ARITHMETIC_ERROR = 1e-10  # values within this share of the spread are one value, as 0.1 + 0.2 and 0.3 are
_FEWEST_STEPS, _SAME_STEP = 3, 1.02  # so many gaps of the smallest size show a grid; the slack is for float32
_VAST = 100  # a standard deviation this many times the spread of most rows is dominated by outliers


class Training(NamedTuple):
    """The data of a fit as an emission has prepared it, once for all the E-steps."""

    values: Array  # (rows, channels), as the scorer reads them
    spread: Any = 1.0  # each channel's standard deviation
    distinct: Array | None = None  # if `values` are codes, the (codes, channels) numbers that they stand for
    extra: Any = None  # anything else that the emission needs
    unit: Any = 1.0  # the scale of parameters that have the data's units; see `robust_spreads`
    floor: Any = LEAST_SPREAD  # the least fitted standard deviation in each channel; see `least_spreads`

    @classmethod
    def of_measurements(cls, data: Data, values: Array, shape: tuple[int, ...]) -> Training:
        """Measure the spread, the unit and the floor of continuous values. `shape` is that of one observation."""
        spreads = moments_of(data, values)[1]
        samples = _samples(data, values)
        unit, floor = _robust_spreads(samples, spreads).reshape(shape), _least_spreads(samples, spreads)
        return cls(values.astype(np.float64, copy=False), spreads.reshape(shape), unit=unit, floor=floor.reshape(shape))


class Accumulator(NamedTuple):
    """How the engine should score the training data, and what it should bring back."""

    scorer: Scorer
    values: Array
    size: int = 0  # how many sums the scorer's `accumulate` adds up
    wants_posterior: bool = False  # whether it needs the (rows, states) posterior, times the sequences' weights


class Weighted(NamedTuple):
    """Observations with their weight in each state, which are sufficient statistics for any family.

    After their first axis, which runs over the rows, both arrays broadcast against the family's parameters.
    """

    y: FloatArray  # for NumPy's sums, a missing value is replaced by another value and given no weight
    weights: FloatArray

    def total(self, terms: Any = None) -> FloatArray:
        """Return the weighted sum of `terms` over the rows or, without `terms`, the sum of the weights."""
        if terms is None:
            return self.weights.sum(axis=0)
        sums = np.einsum("n...,n...->...", self.weights, terms)
        if np.isfinite(sums).all():
            return sums
        return np.einsum("n...,n...->...", self.weights, np.where(self.weights > NO_WEIGHT, terms, 0.0))

    def distinct(self) -> Weighted:
        """Add up the weights of each channel's equal counts."""
        shape = self.weights.shape[1:]
        codes, distinct = coded(np.nan_to_num(self.y.reshape(len(self.y), math.prod(shape[1:]))))
        sums = np.zeros((*distinct.shape, shape[0]))
        weights = self.weights.reshape(len(codes), shape[0], codes.shape[1]).mT
        np.add.at(sums, (codes.astype(np.intp), np.arange(codes.shape[1])), weights)
        return Weighted(distinct.reshape(-1, *self.y.shape[1:]), sums.mT.reshape(-1, *shape))

    def latest(self) -> Weighted:
        """Keep a bounded number of the last rows."""
        y, weights = self.y[-KEPT_ROWS:], self.weights[-KEPT_ROWS:]
        # A batch in which a channel was missing throughout had no value to put in its place.
        stand_ins = np.nan_to_num(np.fmax.reduce(y, axis=0), nan=0.5)
        return Weighted(np.where(y == y, y, stand_ins), np.where(y == y, weights, 0.0))


def with_gaps(codes: Array, missing: int) -> Array:
    """Replace the code `missing` by NaN, which is how a table's scorer recognises a missing value."""
    return np.where(gaps, np.nan, codes) if (gaps := codes == missing).any() else codes


def moments_of(data: Data, values: Array, must_vary: bool = True) -> tuple[FloatArray, FloatArray]:
    """Return each channel's mean and standard deviation.

    For a sample of larger data they are those of the whole. For a fragment whose whole is unknown they are 0 and 1.
    """
    means, spreads = np.empty((2, values.shape[1]))
    for channel, column in enumerate(values.T):
        is_known = data.moments is not None and np.isfinite(data.moments[:, channel]).all()
        if is_known or data.is_fragment:
            means[channel], spreads[channel] = data.moments[:, channel] if is_known else (0.0, 1.0)  # type: ignore[index]
            continue
        name, column = f"Column {data.columns[channel] if data.columns else channel!r}", column.astype(np.float64)
        if math.isnan(total := column.sum()):
            total = (column := column[column == column]).sum()
        if not len(column):
            raise DataError(f"{name} has no observations to learn from.")
        constant = column[0] == column[-1] and column.min() == column.max()
        if constant and must_vary:
            raise DataError(f"{name} is constant at {column[0]:.12g}, so its spread cannot be fitted. Leave it out.")
        means[channel] = total / len(column)
        column -= means[channel]
        spreads[channel] = 1.0 if constant else math.sqrt(np.square(column, out=column).sum() / len(column))
    return means, spreads


def _sample(column: Array) -> FloatArray:
    """Return a bounded number of the values that are present, in rising order."""
    some = column[:: 1 + len(column) // _SAMPLED_ROWS].astype(np.float64)
    some.sort()  # which leaves NaN last
    return some[some.searchsorted(-np.inf, "right") : some.searchsorted(np.inf)]


def _samples(data: Data, values: Array) -> list[FloatArray]:
    """Return the `_sample` of each channel, or none for a fragment."""
    return [] if data.is_fragment else [_sample(column) for column in values.T]


def _median_and_deviation(ordered: FloatArray, level: float = 0.5) -> tuple[float, float]:
    """Return the median, and a quantile of the other values' distances from it, or infinity if there are none."""
    median = ordered[len(ordered) // 2] if len(ordered) else 0.0
    ties = int(ordered.searchsorted(median, "right") - ordered.searchsorted(median))
    if ties == len(ordered):
        return median, math.inf
    # The values nearest the median are neighbours in the order, so the quantile is the reach of the best window.
    width = ties + int(level * (len(ordered) - ties - 1))
    starts = range(len(ordered) - width)
    at = bisect_left(starts, True, key=lambda start: ordered[start + width] - median >= median - ordered[start])
    return median, min(max(median - ordered[i], ordered[i + width] - median) for i in starts[max(0, at - 1) : at + 1])


def robust_spreads(data: Data, values: Array, spreads: FloatArray) -> FloatArray:
    """Return each channel's standard deviation or, where a few vast values dominate it, the spread of the rest."""
    return _robust_spreads(_samples(data, values), spreads)


def _robust_spreads(samples: list[FloatArray], spreads: FloatArray) -> FloatArray:
    most = np.array([_median_and_deviation(sample, 0.9)[1] for sample in samples])
    return np.where(spreads > _VAST * most, most, spreads) if samples else spreads


def vast_rows(values: Array, units: FloatArray) -> Array:
    """Mark the rows that lie far from the median in some channel, in the units of `robust_spreads`."""
    return (np.abs(values - np.nanmedian(values, axis=0)) > _VAST * units).any(axis=1)


def least_spreads(data: Data, values: Array, spreads: FloatArray) -> FloatArray:
    """Return each channel's floor on a fitted standard deviation, which bounds the likelihood of a repeated value.

    On a grid it is that of the rounding error, step / sqrt(12). Other values, and those too few to show a grid, are
    taken as exact: the floor is `LEAST_SPREAD` of the range of their densest quarter. Outliers move neither.
    The standard deviations `spreads` stand in for a fragment, and for a sample that holds only one value.
    """
    return _least_spreads(_samples(data, values), spreads)


def _least_spreads(samples: list[FloatArray], spreads: FloatArray) -> FloatArray:
    floors = LEAST_SPREAD * spreads
    for channel, distinct in enumerate(samples):
        if np.count_nonzero(gaps := distinct[1:] - distinct[:-1]) < len(gaps):
            distinct, gaps = np.append(distinct[0], distinct[1:][gaps > 0]), gaps[gaps > 0]
        if len(distinct) < 2:
            continue
        error = _ARITHMETIC_ERROR * _median_and_deviation(distinct)[1]
        if (step := gaps.min()) <= error:
            step = (gaps := gaps[gaps > error]).min(initial=math.inf)
        if np.count_nonzero(gaps < _SAME_STEP * step) >= _FEWEST_STEPS:
            floors[channel] = step / math.sqrt(12)
        else:
            quarter = max(1, len(distinct) // 4)
            floors[channel] = max(LEAST_SPREAD * (distinct[quarter:] - distinct[:-quarter]).min(), error)
    return floors


def least_relative_spread(training: Training, least: Any = LEAST_SPREAD) -> FloatArray:
    """Return the floor on a positive family's standard deviation over its mean, which is at least `least`.

    It is taken at the largest value, so that it is too high for no state.
    """
    largest = np.fmax.reduce(training.values, axis=0, initial=0.0).reshape(np.shape(training.floor))
    return np.maximum(training.floor / np.where(largest > 0, largest, np.inf), least)


def compress_outliers(features: FloatArray) -> FloatArray:
    """Put columns that vast values dominate on a scale that is logarithmic far out, so that other rows differ."""
    drawn = features
    for channel, column in enumerate(features.T):
        median, deviation = _median_and_deviation(_sample(column))
        if deviation < math.inf and np.nanstd(column) > _VAST * deviation:
            drawn = features.copy() if drawn is features else drawn
            drawn[:, channel] = np.arcsinh((column - median) / (3 * deviation))
    return drawn


def standardised(features: FloatArray) -> FloatArray:
    """Give each column mean 0 and variance 1 for clustering, with outliers drawn in and 0 for a missing value."""
    features = compress_outliers(features)
    present = ~np.isnan(features)
    counts = np.maximum(present.sum(axis=0), 1)
    centred = np.where(present, features - np.where(present, features, 0.0).sum(axis=0) / counts, 0.0)
    spread = np.sqrt((centred**2).sum(axis=0) / counts)
    return centred / np.where(spread > 0, spread, 1.0)
