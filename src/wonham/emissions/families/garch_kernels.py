"""The recursions of GARCH. A variance waits on the row before, so it runs in scalars, and the densities in vectors.

Every kernel takes a row of `parameters` for each state, in the order of `Regime`. A sequence's variances start from its
row of `carry` or, where that is NaN, from their long-run values.
"""

import math
from typing import NamedTuple

from wonham.emissions.compiled import log, log1p
from wonham.emissions.numerics import LOG_ROOT_2PI
from wonham.engine.simd import (
    LANES,
    Floats,
    Ints,
    Kernel,
    Vector,
    Vectors,
    across_sum,
    inline,
    maximum,
    scalars,
    scratch,
    splat,
    where,
)

# What a pass adds up, each term times the row's weight. d is the gradient of the logarithm of the variance in the first
# four parameters.
_LOG_DENSITY, _WEIGHT, _PRECISION, _ALONG_MEAN, _ALONG_DF = range(5)
_ALONG_VARIANCE, _SLOPES, _PRODUCTS, _SUMS = 5, 9, 13, 29  # the density's gradient through the variance; d; d d'
SIZE = 5  # parameters
MEASURED = 1 + SIZE + SIZE * SIZE  # the Q function, its gradient and the expected information
LEAST_SLACK = 1e-9  # a fit keeps arch + garch this far below 1
_MOST_STEPS, _LONGEST = 40, 2.0


class Regime(NamedTuple):
    """One state's parameters."""

    constant: float
    arch: float
    garch: float
    mean: float
    df: float  # infinite for normal noise


@inline
def _regime(parameters: Floats, state: int) -> Regime:
    row = parameters[SIZE * state :]
    return Regime(row[0], row[1], row[2], row[3], row[4])


@inline
def _gamma_ratio(x: float) -> tuple[float, float, float]:
    """Return log(gamma(x + 1/2) / (gamma(x) sqrt(x))) with its two derivatives, by a series from 16 up."""
    value = slope = bend = 0.0
    while x < 16.0:
        value += 0.5 * math.log(x * (x + 1) / (x + 0.5) ** 2)
        slope += 0.5 / x + 0.5 / (x + 1) - 1 / (x + 0.5)
        bend += 1 / (x + 0.5) ** 2 - 0.5 / x**2 - 0.5 / (x + 1) ** 2
        x += 1.0
    r = 1 / (x * x)
    value += (-1 / 8 + r * (1 / 192 + r * (-1 / 640 + r * (17 / 14336 - r * 31 / 18432)))) / x
    slope += r * (1 / 8 + r * (-1 / 64 + r * (1 / 128 - r * 17 / 2048)))
    return value, slope, bend + r * (-1 / 4 + r * (1 / 16 - r * 3 / 64)) / x


@inline
def _peak(regime: Regime) -> float:
    """Return the log-density at the mean for a variance of 1, or minus infinity where an optimiser has strayed."""
    peak = _gamma_ratio(regime.df / 2)[0] - 0.5 * math.log1p(-2 / regime.df) - LOG_ROOT_2PI
    return peak if regime.arch + regime.garch < 1.0 else -math.inf


@inline
def _first_variance(regime: Regime, carried: float) -> float:
    return carried if carried == carried else regime.constant / (1.0 - regime.arch - regime.garch)


@inline
def _next_variance(regime: Regime, variance: float, y: float) -> float:
    """A missing value's square is replaced by its expectation."""
    square = (y - regime.mean) ** 2 if y == y else variance
    return regime.constant + regime.arch * square + regime.garch * variance


@inline
def _log_density(regime: Regime, peak: float, variance: Vector, deviation: Vector) -> tuple[Vector, Vector, Vector]:
    """Return the log-density, the variance that the row is judged by, and a t's log(1 + z**2 / (df - 2))."""
    square, level = deviation * deviation, peak - 0.5 * log(variance)
    if regime.df == math.inf:
        return maximum(level - 0.5 * square / variance, -math.inf), variance, splat(0.0)
    tail = log1p(square / ((regime.df - 2.0) * variance))
    judged = ((regime.df - 2.0) * variance + square) * (1.0 / (regime.df + 1.0))
    return maximum(level - (regime.df + 1.0) / 2 * tail, -math.inf), judged, tail


@Kernel
def variances(parameters: Floats, y: Floats, offsets: Ints, carry: Floats, found: Floats) -> None:
    """Write each state's variance at every row into the (rows, states) `found`."""
    states = len(parameters) // SIZE
    for sequence in range(len(offsets) - 1):
        for state in range(states):
            regime = _regime(parameters, state)
            variance = _first_variance(regime, carry[sequence * states + state])
            for row in range(offsets[sequence], offsets[sequence + 1]):
                found[row * states + state] = variance
                variance = _next_variance(regime, variance, y[row])


@Kernel
def log_densities(parameters: Floats, y: Floats, scored: Floats, table: Floats) -> None:
    """Turn the `variances` into log-densities, in place. `scored` is y, with NaN in the rows that are no evidence."""
    states, work = len(parameters) // SIZE, scratch(3)
    numbers, work[0], work[1] = scalars(work), splat(1.0), splat(1.0)
    for state in range(states):
        regime = _regime(parameters, state)
        peak = _peak(regime)
        for first in range(0, len(y), LANES):
            count, entries = min(LANES, len(y) - first), table[first * states + state :]
            for lane in range(count):
                numbers[lane] = y[first + lane] if math.isinf(y[first + lane]) else scored[first + lane]
                numbers[LANES + lane] = entries[lane * states]
            work[2] = where(work[0] == work[0], _log_density(regime, peak, work[1], work[0] - regime.mean)[0], 0.0)
            for lane in range(count):
                entries[lane * states] = numbers[2 * LANES + lane]


class Rows(NamedTuple):
    """The observations as the kernels read them."""

    y: Floats
    scored: Floats  # the same, with NaN in each row that is no evidence
    offsets: Ints


@inline
def _add_up(regime: Regime, rows: Rows, weights: Floats, states: int, work: Vectors, totals: Vectors) -> None:
    """Take one state's pass over sequences that start from their long-run variances."""
    (y, scored, offsets), numbers, slopes, peak = rows, scalars(work), work[3:], _peak(regime)
    for at in range(_SUMS):
        totals[at] = splat(0.0)
    for sequence in range(len(offsets) - 1):
        variance = _first_variance(regime, math.nan)
        by_constant, by_mean = variance / regime.constant, 0.0
        by_arch = by_garch = variance * by_constant
        for first in range(offsets[sequence], offsets[sequence + 1], LANES):
            work[0], work[1], work[2] = splat(math.nan), splat(1.0), splat(0.0)
            for at in range(4):
                slopes[at] = splat(0.0)
            for lane in range(min(LANES, offsets[sequence + 1] - first)):
                column, value = numbers[lane:], y[first + lane]
                column[0], column[LANES] = scored[first + lane], variance
                column[2 * LANES] = weights[(first + lane) * states]
                column[3 * LANES], column[4 * LANES] = by_constant, by_arch
                column[5 * LANES], column[6 * LANES] = by_garch, by_mean
                is_seen = value == value
                error, kept = value - regime.mean if is_seen else 0.0, regime.garch + regime.arch * (not is_seen)
                by_constant, by_garch = 1.0 + kept * by_constant, variance + kept * by_garch
                by_arch = (error * error if is_seen else variance) + kept * by_arch
                by_mean = kept * by_mean - 2.0 * regime.arch * error
                variance = _next_variance(regime, variance, value)

            counts = work[0] == work[0]
            weight, deviation = where(counts, work[2], 0.0), where(counts, work[0] - regime.mean, 0.0)
            density, judged, tail = _log_density(regime, peak, work[1], deviation)
            precision, pull = 1.0 / work[1], deviation / judged
            totals[_LOG_DENSITY] += where(weight > 0.0, weight * density, 0.0)
            totals[_WEIGHT] += weight
            totals[_PRECISION] += weight * precision
            totals[_ALONG_MEAN] += weight * pull
            totals[_ALONG_DF] += weight * (pull * deviation * (0.5 / (regime.df - 2.0)) - 0.5 * tail)
            for i in range(4):
                slopes[i] = slopes[i] * precision
                weighted = weight * slopes[i]
                totals[_ALONG_VARIANCE + i] += weighted * (0.5 * pull * deviation - 0.5)
                totals[_SLOPES + i] += weighted
                for j in range(i + 1):
                    totals[_PRODUCTS + 4 * i + j] += weighted * slopes[j]


@inline
def _assemble(df: float, totals: Vectors, found: Floats) -> None:
    """Turn a pass's totals into what is `MEASURED`."""
    gradient, information, weight = found[1:], found[1 + SIZE :], across_sum(totals[_WEIGHT])
    # The usual t has the squared scale h * (df - 2) / df, and `tilt` is the slope of its logarithm in df.
    of_variance, tilt, cross = 1 / (2 + 6 / df), 2 / (df * (df - 2)), -1 / ((df + 1) * (df + 3))
    _, slope, bend = _gamma_ratio(df / 2)
    for i in range(4):
        gradient[i] = across_sum(totals[_ALONG_VARIANCE + i])
        for j in range(i + 1):
            product = of_variance * across_sum(totals[_PRODUCTS + 4 * i + j])
            information[i * SIZE + j] = information[j * SIZE + i] = product
        with_df = (cross + tilt * of_variance) * across_sum(totals[_SLOPES + i])
        information[i * SIZE + 4] = information[4 * SIZE + i] = with_df
    found[0], gradient[4] = (
        across_sum(totals[_LOG_DENSITY]),
        across_sum(totals[_ALONG_DF]) + weight * (slope - tilt) / 2,
    )
    gradient[3] += across_sum(totals[_ALONG_MEAN])
    information[3 * SIZE + 3] += 2 * of_variance * (1 + 3 / (df - 2)) * across_sum(totals[_PRECISION])
    of_df = 0.5 / df**2 - bend / 4 + cross * (0.5 + 2.5 / df)
    information[4 * SIZE + 4] = weight * (of_df + tilt * (2 * cross + tilt * of_variance))


# A fit moves in coordinates without constraints: log(constant), the log-odds of arch and of garch against the slack
# 1 - arch - garch, the mean in the data's unit, and log(df - 2).


@inline
def _encode(regime: Regime, unit: float, at: Floats) -> None:
    slack = max(1.0 - regime.arch - regime.garch, LEAST_SLACK)
    at[0], at[1], at[2] = math.log(regime.constant), math.log(regime.arch / slack), math.log(regime.garch / slack)
    at[3], at[4] = regime.mean / unit, math.log(regime.df - 2)


@inline
def _decode(at: Floats, unit: float) -> Regime:
    arch, garch = math.exp(at[1]), math.exp(at[2])
    total = 1.0 + arch + garch
    return Regime(math.exp(at[0]), arch / total, garch / total, at[3] * unit, 2.0 + math.exp(at[4]))


@inline
def _pull(regime: Regime, unit: float, slopes: Floats, stride: int) -> None:
    """Turn derivatives in the parameters into those in the coordinates, in place."""
    arch, garch = regime.arch * slopes[stride], regime.garch * slopes[2 * stride]
    slopes[stride], slopes[2 * stride] = arch - regime.arch * (arch + garch), garch - regime.garch * (arch + garch)
    slopes[0] *= regime.constant
    slopes[3 * stride] *= unit
    slopes[4 * stride] *= regime.df - 2 if regime.df < math.inf else 0.0


@inline
def _scoring_step(found: Floats, at: Floats, low: Floats, high: Floats, step: Floats) -> float:
    """Solve for the step as `fisher_scoring` does, spoiling the information. Returns about twice its gain."""
    gradient, matrix, gain = found[1:], found[1 + SIZE :], 0.0
    for i in range(SIZE):
        if not (at[i] < high[i] if gradient[i] > 0 else at[i] > low[i]) or low[i] == high[i]:
            gradient[i] = 0.0
            for j in range(SIZE):
                matrix[i * SIZE + j] = matrix[j * SIZE + i] = 0.0
        matrix[i * SIZE + i] += 1e-10 * matrix[i * SIZE + i] + abs(gradient[i]) / _LONGEST + 1e-100
        step[i] = gradient[i]
    for i in range(SIZE):  # Gauss-Jordan elimination, which needs no pivots for a positive definite matrix
        for other in range(SIZE):
            factor = matrix[other * SIZE + i] / matrix[i * SIZE + i] * (other != i)
            step[other] -= factor * step[i]
            for j in range(SIZE):
                matrix[other * SIZE + j] -= factor * matrix[i * SIZE + j]
    for i in range(SIZE):
        step[i] /= matrix[i * SIZE + i]
        gain += step[i] * gradient[i]
    return gain


@Kernel
def ascend(parameters: Floats, rows: Rows, weights: Floats, unit: float, limits: Floats, measured: Floats) -> None:
    """Raise each state's Q function by scoring, within the coordinates' low and high `limits`.

    Without limits, leave the parameters alone and fill in what is `MEASURED` at them.
    """
    states, work, totals, memory = len(parameters) // SIZE, scratch(7), scratch(_SUMS), scalars(scratch(SIZE))
    at, trial, step = memory, memory[SIZE:], memory[2 * SIZE :]
    for state in range(states):
        regime, found = _regime(parameters, state), measured[state * MEASURED :]
        _encode(regime, unit, trial)
        first = best = -math.inf
        length = promised = 1.0
        for count in range(_MOST_STEPS):
            _add_up(regime, rows, weights[state:], states, work, totals)
            _assemble(regime.df, totals, found)
            if not len(limits):
                break
            if count == 0 or found[0] > best:
                first, best = found[0] if count == 0 else first, found[0]
                _pull(regime, unit, found[1:], 1)
                for i in range(SIZE):
                    parameters[state * SIZE + i], at[i] = regime[i], trial[i]
                    _pull(regime, unit, found[1 + SIZE + i * SIZE :], 1)
                for i in range(SIZE):
                    _pull(regime, unit, found[1 + SIZE + i :], SIZE)
                promised, length = _scoring_step(found, at, limits, limits[SIZE:], step), 1.0
                for i in range(SIZE):
                    length = min(length, _LONGEST / abs(step[i]))
            else:
                length /= 4
            # Beside other states, the next E-step will move the optimum by more than the last of the gain.
            if not promised * length > max(1e-9, 0.01 * (best - first) * (states > 1)):
                break
            for i in range(SIZE):
                trial[i] = min(max(at[i] + length * step[i], limits[i]), limits[SIZE + i])
            regime = _decode(trial, unit)


@Kernel
def simulate(parameters: Floats, first: Floats, paths: Ints, steps: int, variance: Floats, y: Floats) -> None:
    """Turn the unit noise in `y` into observations along each of the `paths`, from the variances `first`."""
    for start in range(0, len(paths), max(steps, 1)):
        for state in range(len(first)):
            variance[state] = _first_variance(_regime(parameters, state), first[state])
        for row in range(start, start + steps):
            y[row] = value = _regime(parameters, paths[row]).mean + math.sqrt(variance[paths[row]]) * y[row]
            for state in range(len(first)):
                variance[state] = _next_variance(_regime(parameters, state), variance[state], value)
