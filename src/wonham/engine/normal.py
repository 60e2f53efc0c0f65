"""Callbacks for the multivariate normal distribution.

A row with missing channels is completed with their conditional mean, and then goes the way of any other. With P the
precision among the missing channels, its marginal density is the completed row's times det(P / 2 pi)^(-1/2), and their
conditional covariance is the inverse of P.
"""

import math

import numpy as np

from wonham.common.arrays import FloatArray
from wonham.engine.chain import BLOCK
from wonham.engine.evidence import Scorer
from wonham.engine.simd import (
    LANES,
    Callback,
    Floats,
    Ints,
    Vector,
    Vectors,
    across_sum,
    any_lane,
    inline,
    scalars,
    scratch,
    splat,
    view,
    where,
)

MOST_CHANNELS = 500  # a matrix's lower triangle must fit on a thread's stack
_LOG_ROOT_2PI = math.log(2 * math.pi) / 2
_VECTORS_AT_ONCE = 4096


def normal_scorer(mean: FloatArray, whitening: FloatArray, precision: FloatArray, peak: FloatArray) -> Scorer:
    """The scorer of a multivariate normal distribution in each state.

    `whitening` is the inverse of the covariance's Cholesky factor, and `peak` the log-density at the mean. The
    statistics are for each state the lower triangle of the sum of weight * d d', where d = (1, y - mean).
    """
    states, channels = mean.shape
    # The rows go in panels of BLOCK. Padding on top costs least, since the first panel is the narrowest.
    rows = np.zeros((states, channels + -channels % BLOCK, channels))
    rows[:, -channels:] = whitening * math.sqrt(0.5)
    panels = rows.reshape(states, -1, BLOCK, channels).swapaxes(2, 3)
    parameters = np.concatenate([part.reshape(states, -1) for part in (peak, mean, precision, panels)], axis=1)
    return Scorer(_score.address, parameters, False, _accumulate.address)


@inline
def _packed(row: int) -> int:
    """Where a row of a lower triangle begins."""
    return row * (row + 1) >> 1


@inline
def _gap_vectors(channels: int) -> int:
    """The vectors needed for the numbers of the missing channels, a triangular factor and one more row."""
    return (2 * channels + _packed(channels)) // LANES + 1


@inline
def _gaps_and_factor(memory: Vectors, channels: int) -> tuple[Ints, Floats]:
    return view(memory, np.int64), scalars(memory)[channels:]


@inline
def _count_gaps(observed: Vectors, steps: int, channels: int) -> Vector:
    count = splat(0.0)
    for channel in range(channels):
        y = observed[channel * steps]
        count += where(y == y, 0.0, 1.0)
    return count


@inline
def _find_gaps(observed: Floats, stride: int, channels: int, gaps: Ints) -> int:
    count = 0
    for channel in range(channels):
        gaps[count] = channel
        count += math.isnan(observed[channel * stride])
    return count


@inline
def _dot(a: Floats, b: Floats, count: int) -> float:
    total = 0.0
    for i in range(count):
        total += a[i] * b[i]
    return total


@inline
def _complete(
    precision: Floats, channels: int, gaps: Ints, count: int, factor: Floats, deviation: Floats, stride: int
) -> float:
    """Fill in one row's gaps, which hold zeros. Returns what marginalising them adds to the log-density.

    Leaves in `factor` the Cholesky factor of P, with reciprocals on the diagonal.
    """
    solved, gain = factor[_packed(count) :], count * _LOG_ROOT_2PI
    for i in range(count):
        precision_row, row, pull = precision[gaps[i] * channels :], factor[_packed(i) :], 0.0
        for j in range(i):
            row[j] = (precision_row[gaps[j]] - _dot(row, factor[_packed(j) :], j)) * factor[_packed(j) + j]
        row[i] = 1 / math.sqrt(precision_row[gaps[i]] - _dot(row, row, i))
        gain += math.log(row[i])
        for channel in range(channels):
            pull -= precision_row[channel] * deviation[channel * stride]
        solved[i] = (pull - _dot(row, solved, i)) * row[i]
    for i in range(count - 1, -1, -1):
        row = factor[_packed(i) :]
        deviation[gaps[i] * stride] = filled = solved[i] * row[i]
        for j in range(i):
            solved[j] -= row[j] * filled
    return gain


@inline
def _add_uncertainty(gaps: Ints, count: int, factor: Floats, weight: float, squares: Floats, width: int) -> None:
    """Add weight * P^-1, a row of the inverse factor at a time."""
    inverse = factor[_packed(count) :]
    for last in range(count):
        for j in range(last + 1):
            inverse[j] = j == last
        for i in range(last, -1, -1):
            row = factor[_packed(i) :]
            inverse[i] = entry = inverse[i] * row[i]
            for j in range(i):
                inverse[j] -= row[j] * entry
        for i in range(last + 1):
            row, scaled = squares[gaps[i] * width :], weight * inverse[i]
            for j in range(i + 1):
                row[gaps[j]] += scaled * inverse[j]


@inline
def _half_distance(panels: Floats, deviation: Vectors, channels: int) -> Vector:
    """Half the squared Mahalanobis distance from the mean."""
    total, columns = splat(0.0), (channels - 1) % BLOCK + 1
    while columns <= channels:
        a = b = c = d = splat(0.0)
        for column in range(columns):
            x, row = deviation[column], panels[column * BLOCK :]
            a, b, c, d = a + x * row[0], b + x * row[1], c + x * row[2], d + x * row[3]
        total += (a * a + b * b) + (c * c + d * d)
        panels, columns = panels[channels * BLOCK :], columns + BLOCK
    return total


@Callback
def _score(parameters: Floats, observed: Vectors, steps: int, states: int, channels: int, scores: Vectors) -> None:
    row, deviation, gains = scratch(channels), scratch(channels), scratch(1)
    (gaps, factor), size = _gaps_and_factor(scratch(_gap_vectors(channels)), channels), len(parameters) // states
    for step in range(steps):
        for channel in range(channels):
            row[channel] = observed[channel * steps + step]
        absent = _count_gaps(row, 1, channels)
        partly = any_lane((absent > 0.0) & (absent < channels))
        for state in range(states):
            of_state = parameters[state * size :]
            mean, precision, gains[0] = of_state[1:], of_state[1 + channels :], splat(of_state[0])
            for channel in range(channels):
                deviation[channel] = row[channel] - mean[channel]
            for lane in range(LANES if partly else 0):
                if 0 < absent[lane] < channels:
                    count, one = _find_gaps(scalars(row)[lane:], LANES, channels, gaps), scalars(deviation)[lane:]
                    for i in range(count):
                        one[gaps[i] * LANES] = 0.0
                    scalars(gains)[lane] += _complete(precision, channels, gaps, count, factor, one, LANES)
            score = gains[0] - _half_distance(precision[channels * channels :], deviation, channels)
            scores[step * states + state] = where(absent < channels, where(score == score, score, -math.inf), 0.0)


@inline
def _add_products(
    terms: Vectors, stride: int, weights: Vectors, run: int, width: int, panel: Vectors, sums: Floats
) -> None:
    """sums[i, j] += sum over steps and lanes of weights[step] * terms[i, step] * terms[j, step], where j <= i"""
    for top in range(width - BLOCK, -BLOCK, -BLOCK):
        for i in range(BLOCK):
            source = terms[max(top + i, 0) * stride :]
            for step in range(run):
                panel[step * BLOCK + i] = weights[step] * source[step]
        for j in range(top + BLOCK):
            a = b = c = d = splat(0.0)
            column = terms[j * stride :]
            for step in range(run):
                x, row = column[step], panel[step * BLOCK :]
                a, b, c, d = a + x * row[0], b + x * row[1], c + x * row[2], d + x * row[3]
            sums[(top + 3) * width + j] += across_sum(d)
            if top >= -2:
                sums[(top + 2) * width + j] += across_sum(c)
            if top >= -1:
                sums[(top + 1) * width + j] += across_sum(b)
            if top >= 0:
                sums[top * width + j] += across_sum(a)


@Callback
def _accumulate(
    parameters: Floats, observed: Vectors, steps: int, states: int, channels: int, posterior: Vectors, sums: Floats
) -> None:
    width, size = channels + 1, len(parameters) // states
    most = min(steps, _VECTORS_AT_ONCE // width)
    stride = most | 1  # a power of two would crowd the rows into a few sets of the cache
    terms, panel, weights, absent = scratch(width * stride), scratch(most * BLOCK), scratch(most), scratch(most)
    (gaps, factor), deviations = _gaps_and_factor(scratch(_gap_vectors(channels)), channels), terms[stride:]
    for first in range(0, steps, most):
        run, rows, partly = min(most, steps - first), observed[first:], False
        for step in range(run):
            terms[step], absent[step] = splat(1.0), _count_gaps(rows[step:], steps, channels)
            partly |= any_lane((absent[step] > 0.0) & (absent[step] < channels))
        for state in range(states):
            mean, state_sums = parameters[state * size + 1 :], sums[state * width * width :]
            for step in range(run):
                weights[step] = where(absent[step] < channels, posterior[(first + step) * states + state], 0.0)
            for channel in range(channels):
                centre, source, target = splat(mean[channel]), rows[channel * steps :], deviations[channel * stride :]
                for step in range(run):
                    y = source[step]
                    target[step] = where(y == y, y - centre, 0.0)
            for at in range(run * LANES * partly):
                weight = scalars(weights)[at]
                if scalars(absent)[at] > 0 and weight > 0:
                    count = _find_gaps(scalars(rows)[at:], steps * LANES, channels, gaps)
                    _complete(mean[channels:], channels, gaps, count, factor, scalars(deviations)[at:], stride * LANES)
                    _add_uncertainty(gaps, count, factor, weight, state_sums[width + 1 :], width)
            _add_products(terms, stride, weights, run, width, panel, state_sums)
