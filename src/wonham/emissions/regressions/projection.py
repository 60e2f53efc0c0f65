"""A switching autoregression run on into the future.

Along each path of states its last few values are normal, so their law is a mixture with a component for each path.
Once those are too many, components that are nearly alike are merged, which keeps the mean and the variance exact.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from wonham.arrays import FloatArray, IntArray, above_zero
from wonham.engine.chain import Chain

_MOST_COMPONENTS = 2048
_MOST_NUMBERS = 2**22  # in the components' covariances
_FINEST = 1e-3  # cell within which components merge, in their own standard deviations


class Components(NamedTuple):
    """Of a normal mixture. Their vectors hold the latest values, newest first."""

    weights: FloatArray
    states: IntArray  # of the chain
    means: FloatArray
    covariances: FloatArray

    def taken(self, chosen: IntArray) -> "Components":
        return Components(*(part[chosen] for part in self))  # type: ignore[arg-type]


class Recurrence(NamedTuple):
    """y[t] = level[t] + z[t], where z[t] = drift[t] + lags @ (z[t - 1], z[t - 2], ...) + noise, each by the state."""

    lags: FloatArray  # [state, channel, earlier value]
    noise: FloatArray  # [state, channel, channel]
    drift: FloatArray  # [row, state, channel]
    level: FloatArray
    y: FloatArray  # [row, channel], for the first rows, which are past


def companions(lags: FloatArray) -> FloatArray:
    """The matrices that take the latest values one row on."""
    states, channels, size = lags.shape
    return np.concatenate([lags, np.broadcast_to(np.eye(size - channels, size), (states, size - channels, size))], 1)


def projected(
    mixture: Components, recurrence: Recurrence, chain: Chain, first: int, means_only: bool
) -> Iterator[tuple[FloatArray, FloatArray, FloatArray]]:
    """For each row after the past, the components' weights, and their means and spreads as [component, channel].

    `mixture` has the state at the recurrence's first row, which is the chain's row `first`, and the values before it.
    """
    (states, channels, size), past, width = recurrence.lags.shape, len(recurrence.y), _FINEST
    moving, owners = companions(recurrence.lags), np.arange(states) if chain.owners is None else chain.owners
    most = min(_MOST_COMPONENTS, _MOST_NUMBERS // (size * size * states))
    for row in range(len(recurrence.drift)):
        mixture = _branched(mixture, chain, first + row) if row else mixture
        own = owners[mixture.states]
        matrices = moving[own]
        means, covariances = (matrices @ mixture.means[..., None])[..., 0], matrices @ mixture.covariances @ matrices.mT
        means[:, :channels] += recurrence.drift[row, own]
        covariances[:, :channels, :channels] += recurrence.noise[own]
        mixture = Components(mixture.weights / mixture.weights.sum(), mixture.states, means, covariances)
        if row < past:
            for channel in np.flatnonzero(recurrence.y[row] == recurrence.y[row]).tolist():
                mixture = _given(mixture, channel, recurrence.y[row, channel] - recurrence.level[row, own, channel])
        else:
            spreads = np.sqrt(covariances.diagonal(0, 1, 2)[:, :channels])
            yield mixture.weights, means[:, :channels] + recurrence.level[row, own], spreads
        if means_only and row + 1 >= past:
            mixture = _merged(mixture, mixture.states)
        elif len(mixture.weights) > most:
            cells, width = _cells(mixture, max(most, chain.states), width)
            mixture = _merged(mixture, cells)


def _branched(mixture: Components, chain: Chain, row: int) -> Components:
    weights, (pick,), is_log = chain.matrices(np.array([row]))
    matrix = chain.pattern.dense(np.exp(weights[pick]) if is_log else weights[pick])
    joint = mixture.weights[:, None] * matrix[mixture.states]
    parents, states = np.nonzero(joint)
    return mixture.taken(parents)._replace(weights=joint[parents, states], states=states)


def _given(mixture: Components, channel: int, values: FloatArray) -> Components:
    """Conditioned on one channel of the newest value."""
    with_it, surprise = mixture.covariances[:, channel], values - mixture.means[:, channel]
    variances = with_it[:, channel]
    gains = with_it / variances[:, None]
    logs = np.log(mixture.weights) - (surprise**2 / variances + np.log(variances)) / 2
    covariances = mixture.covariances - gains[..., None] * with_it[:, None]
    mixture = Components(
        np.exp(logs - logs.max()), mixture.states, mixture.means + gains * surprise[:, None], covariances
    )
    return mixture.taken(np.flatnonzero(mixture.weights))


def _cells(mixture: Components, most: int, width: float) -> tuple[IntArray, float]:
    """Each component's cell in about the finest grid that leaves at most `most`, and that grid's width."""
    variances = np.maximum(mixture.covariances.diagonal(0, 1, 2), 0.0)
    usual = above_zero(mixture.weights @ variances)
    # Far out, where there is little weight, the cells grow.
    places = np.arcsinh((mixture.means - mixture.weights @ mixture.means) / np.sqrt(usual))
    places = np.nan_to_num(np.hstack([places, np.log(variances / usual + 1e-6) / 2]), posinf=1e3, neginf=-1e3)
    hashes, width = np.random.default_rng(0).integers(2**62, size=places.shape[1]), max(_FINEST, width / 1.3)
    while len(np.unique(cells := np.rint(places / width).astype(np.int64) @ hashes + mixture.states)) > most:
        width *= 1.3
    return cells, width


def _merged(mixture: Components, cells: IntArray) -> Components:
    order = cells.argsort(kind="stable")
    mixture, is_first = mixture.taken(order), np.append(True, cells[order[1:]] != cells[order[:-1]])
    firsts, groups = np.flatnonzero(is_first), is_first.cumsum() - 1
    weights = np.add.reduceat(mixture.weights, firsts)
    shares = mixture.weights / weights[groups]
    means = np.add.reduceat(shares[:, None] * mixture.means, firsts)
    apart = mixture.means - means[groups]
    spreads = shares[:, None, None] * (mixture.covariances + apart[..., None] * apart[:, None])
    return Components(weights, mixture.states[firsts], means, np.add.reduceat(spreads, firsts))
