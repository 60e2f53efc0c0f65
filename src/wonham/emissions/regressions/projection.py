"""Running a switching autoregression forwards, to simulate it and to forecast it.

Along each path of states the last few values are normal, so a forecast is a mixture with a component for each path.
Once those are too many, components that are nearly alike are merged, which keeps the mean and the variance exact.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from wonham.common.arrays import FloatArray, IntArray, above_zero
from wonham.engine import Chain
from wonham.engine.simd import Floats, Ints, Kernel
from wonham.errors import ModelError

_MOST_COMPONENTS = 2048
_MOST_NUMBERS = 2**22  # the most numbers in all the components' covariances
_ALIKE = 1e-12  # a variance among coordinates, below which a cell is not split
_POWER = 0.75  # cells are split by their weight to this power, which is below 1 so that the tails get their share


def companions(lags: FloatArray) -> FloatArray:
    """Return each state's companion matrix, which takes the latest values one row on."""
    states, channels, size = lags.shape
    return np.concatenate([lags, np.broadcast_to(np.eye(size - channels, size), (states, size - channels, size))], 1)


def resting_values(lags: FloatArray, drift: FloatArray) -> FloatArray:
    """Return where the series would settle without noise, as [state, channel], or 0 in a state that is not stable."""
    states, channels, _ = lags.shape
    stable = np.abs(np.linalg.eigvals(companions(lags))).max(axis=1) < 1 - 1e-9
    pull = lags.reshape(states, channels, -1, channels).sum(axis=2) * stable[:, None, None]
    return np.linalg.solve(np.eye(channels) - pull, drift[..., None])[..., 0] * stable[:, None]


@Kernel
def _recur(lags: Floats, order: int, channels: int, states: Ints, values: Floats) -> None:
    for row in range(len(states)):
        for channel in range(channels):
            weights, total = lags[(states[row] * channels + channel) * order * channels :], 0.0
            for lag in range(order):
                for source in range(channels):
                    total += weights[lag * channels + source] * values[(row + order - 1 - lag) * channels + source]
            values[(row + order) * channels + channel] += total


def simulate_recurrence(lags: FloatArray, states: IntArray, drift: FloatArray, shocks: FloatArray) -> FloatArray:
    """Add each row's lagged values to its shock, starting from rest under the first row's state and drift."""
    if not len(states):
        return shocks
    channels = lags.shape[1]
    order = lags.shape[2] // channels
    values = np.concatenate([resting_values(lags[states[:1]], drift[:1]).repeat(order, axis=0), shocks])
    _recur.run(np.ascontiguousarray(lags), order, channels, np.ascontiguousarray(states, np.int64), values)
    if not (finite := np.isfinite(values[order:]).all(axis=1)).all():
        raise ModelError(f"The autoregression is explosive: the simulation overflows at row {finite.argmin()}.")
    return values[order:]


class Components(NamedTuple):
    """The components of a normal mixture over the latest values, newest first."""

    weights: FloatArray
    states: IntArray  # each component's state of the chain
    means: FloatArray
    covariances: FloatArray

    def taken(self, chosen: IntArray) -> Components:
        return Components(*(part[chosen] for part in self))  # type: ignore[arg-type]


class Recurrence(NamedTuple):
    """y[t] = level[t] + z[t], where z[t] = drift[t] + lags @ (z[t - 1], z[t - 2], ...) + noise, each by the state."""

    lags: FloatArray  # [state, channel, earlier value]
    noise: FloatArray  # [state, channel, channel]
    drift: FloatArray  # [row, state, channel]
    level: FloatArray
    y: FloatArray  # [row, channel], for the first rows, which are past


def _owners(chain: Chain) -> IntArray:
    return np.arange(chain.states) if chain.owners is None else chain.owners


def at_rest(mixture: Components, recurrence: Recurrence, chain: Chain) -> Components:
    """Move each component to the values at which its state would settle."""
    _, channels, size = recurrence.lags.shape
    settled = np.tile(resting_values(recurrence.lags, recurrence.drift[0]), size // channels)
    return mixture._replace(means=settled[_owners(chain)[mixture.states]])


def forecast_mixtures(
    mixture: Components, recurrence: Recurrence, chain: Chain, first: int, means_only: bool
) -> Iterator[tuple[FloatArray, FloatArray, FloatArray]]:
    """Yield the components' weights, and their [component, channel] means and spreads, for each row after the past.

    `mixture` has the state at the recurrence's first row, which is the chain's row `first`, and the values before it.
    """
    (states, channels, size), past = recurrence.lags.shape, len(recurrence.y)
    moving, owners = companions(recurrence.lags), _owners(chain)
    most = min(_MOST_COMPONENTS, _MOST_NUMBERS // (size * size * states))
    for row in range(len(recurrence.drift)):
        mixture = _advanced(mixture, chain, first + row) if row else mixture
        current = owners[mixture.states]
        matrices = moving[current]
        means, covariances = (matrices @ mixture.means[..., None])[..., 0], matrices @ mixture.covariances @ matrices.mT
        means[:, :channels] += recurrence.drift[row, current]
        covariances[:, :channels, :channels] += recurrence.noise[current]
        mixture = Components(mixture.weights / mixture.weights.sum(), mixture.states, means, covariances)
        if row < past:
            for channel in np.flatnonzero(recurrence.y[row] == recurrence.y[row]).tolist():
                mixture = _conditioned(
                    mixture, channel, recurrence.y[row, channel] - recurrence.level[row, current, channel]
                )
        else:
            spreads = np.sqrt(covariances.diagonal(0, 1, 2)[:, :channels])
            yield mixture.weights, means[:, :channels] + recurrence.level[row, current], spreads
        if means_only and row + 1 >= past:
            mixture = _merged(mixture, mixture.states)
        elif len(mixture.weights) > most:
            mixture = _merged(mixture, _cells(mixture, most))


def _advanced(mixture: Components, chain: Chain, row: int) -> Components:
    """Split each component by the state that the chain moves to at this row."""
    weights, (pick,), is_log = chain.matrices(np.array([row]))
    matrix = chain.pattern.dense(np.exp(weights[pick]) if is_log else weights[pick])
    joint = mixture.weights[:, None] * matrix[mixture.states]
    parents, states = np.nonzero(joint)
    return mixture.taken(parents)._replace(weights=joint[parents, states], states=states)


def _conditioned(mixture: Components, channel: int, values: FloatArray) -> Components:
    """Condition the mixture on one channel of the newest value."""
    with_it, surprise = mixture.covariances[:, channel], values - mixture.means[:, channel]
    variances = with_it[:, channel]
    gains = with_it / variances[:, None]
    logs = np.log(mixture.weights) - (surprise**2 / variances + np.log(variances)) / 2
    covariances = mixture.covariances - gains[..., None] * with_it[:, None]
    mixture = Components(
        np.exp(logs - logs.max()), mixture.states, mixture.means + gains * surprise[:, None], covariances
    )
    return mixture.taken(np.flatnonzero(mixture.weights))


def _coordinates(mixture: Components) -> FloatArray:
    """Place the components by their means and spreads, in the mixture's units, as [coordinate, component].

    The scale is logarithmic far out.
    """
    apart = mixture.means - mixture.weights @ mixture.means
    variances = np.maximum(mixture.covariances.diagonal(0, 1, 2), 0.0)
    units = 3 * np.sqrt(above_zero(mixture.weights @ (apart**2 + variances)))
    coordinates = np.arcsinh(np.vstack([(apart / units).T, (np.sqrt(variances) / units).T]))
    return np.nan_to_num(np.ascontiguousarray(coordinates), posinf=1e3, neginf=-1e3)


def _cells(mixture: Components, most: int) -> IntArray:
    """Group the components. From one cell for each state, heavy and wide cells are halved until there are `most`."""
    coordinates, (states, cells) = _coordinates(mixture), np.unique(mixture.states, return_inverse=True)
    count = len(states)
    while count < most:
        weights = np.bincount(cells, mixture.weights, count)
        shares = mixture.weights / weights[cells]
        apart = np.array([axis - np.bincount(cells, shares * axis)[cells] for axis in coordinates])
        variances = np.array([np.bincount(cells, shares * axis**2, count) for axis in apart])
        widest = variances.max(axis=0)
        order = np.argsort(-(weights**_POWER) * widest, kind="stable")
        if not len(split := order[widest[order] > _ALIKE][: min(most - count, count // 2 + 1)]):
            break
        upper_halves = np.arange(count)
        upper_halves[split] = count + np.arange(len(split))
        is_above = apart[variances.argmax(axis=0)[cells], np.arange(len(cells))] > 0
        cells, count = np.where(is_above, upper_halves[cells], cells), count + len(split)
    return cells


def _merged(mixture: Components, cells: IntArray) -> Components:
    """Replace each cell's components by one with the same weight, mean and covariance."""
    order = cells.argsort(kind="stable")
    mixture, is_first = mixture.taken(order), np.append(True, cells[order[1:]] != cells[order[:-1]])
    firsts, groups = np.flatnonzero(is_first), is_first.cumsum() - 1
    weights = np.add.reduceat(mixture.weights, firsts)
    shares = mixture.weights / weights[groups]
    means = np.add.reduceat(shares[:, None] * mixture.means, firsts)
    apart = mixture.means - means[groups]
    spreads = shares[:, None, None] * (mixture.covariances + apart[..., None] * apart[:, None])
    return Components(weights, mixture.states[firsts], means, np.add.reduceat(spreads, firsts))
