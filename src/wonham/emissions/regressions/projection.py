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


class Cloud(NamedTuple):
    """The components. Their vectors hold the latest values, newest first."""

    weights: FloatArray
    states: IntArray  # of the chain
    means: FloatArray
    covariances: FloatArray

    def taken(self, chosen: IntArray) -> "Cloud":
        return Cloud(*(part[chosen] for part in self))  # type: ignore[arg-type]


class Course(NamedTuple):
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
    cloud: Cloud, course: Course, chain: Chain, first: int, means_only: bool
) -> Iterator[tuple[FloatArray, FloatArray, FloatArray]]:
    """For each row after the past, the components' weights, and their means and spreads as [component, channel].

    `cloud` has the state at the course's first row, which is the chain's row `first`, and the values before it.
    """
    (states, channels, size), past, width = course.lags.shape, len(course.y), _FINEST
    moving, owners = companions(course.lags), np.arange(states) if chain.owners is None else chain.owners
    most = min(_MOST_COMPONENTS, _MOST_NUMBERS // (size * size * states))
    for row in range(len(course.drift)):
        cloud = _branched(cloud, chain, first + row) if row else cloud
        own = owners[cloud.states]
        matrices = moving[own]
        means, covariances = (matrices @ cloud.means[..., None])[..., 0], matrices @ cloud.covariances @ matrices.mT
        means[:, :channels] += course.drift[row, own]
        covariances[:, :channels, :channels] += course.noise[own]
        cloud = Cloud(cloud.weights / cloud.weights.sum(), cloud.states, means, covariances)
        if row < past:
            for channel in np.flatnonzero(course.y[row] == course.y[row]).tolist():
                cloud = _given(cloud, channel, course.y[row, channel] - course.level[row, own, channel])
        else:
            spreads = np.sqrt(covariances.diagonal(0, 1, 2)[:, :channels])
            yield cloud.weights, means[:, :channels] + course.level[row, own], spreads
        if means_only and row + 1 >= past:
            cloud = _merged(cloud, cloud.states)
        elif len(cloud.weights) > most:
            cells, width = _cells(cloud, max(most, chain.states), width)
            cloud = _merged(cloud, cells)


def _branched(cloud: Cloud, chain: Chain, row: int) -> Cloud:
    weights, (pick,), is_log = chain.matrices(np.array([row]))
    matrix = chain.pattern.dense(np.exp(weights[pick]) if is_log else weights[pick])
    joint = cloud.weights[:, None] * matrix[cloud.states]
    parents, states = np.nonzero(joint)
    return cloud.taken(parents)._replace(weights=joint[parents, states], states=states)


def _given(cloud: Cloud, channel: int, values: FloatArray) -> Cloud:
    """Conditioned on one channel of the newest value."""
    with_it, surprise = cloud.covariances[:, channel], values - cloud.means[:, channel]
    variances = with_it[:, channel]
    gains = with_it / variances[:, None]
    logs = np.log(cloud.weights) - (surprise**2 / variances + np.log(variances)) / 2
    covariances = cloud.covariances - gains[..., None] * with_it[:, None]
    cloud = Cloud(np.exp(logs - logs.max()), cloud.states, cloud.means + gains * surprise[:, None], covariances)
    return cloud.taken(np.flatnonzero(cloud.weights))


def _cells(cloud: Cloud, most: int, width: float) -> tuple[IntArray, float]:
    """Each component's cell in about the finest grid that leaves at most `most`, and that grid's width."""
    variances = np.maximum(cloud.covariances.diagonal(0, 1, 2), 0.0)
    usual = above_zero(cloud.weights @ variances)
    # Far out, where there is little weight, the cells grow.
    places = np.arcsinh((cloud.means - cloud.weights @ cloud.means) / np.sqrt(usual))
    places = np.nan_to_num(np.hstack([places, np.log(variances / usual + 1e-6) / 2]), posinf=1e3, neginf=-1e3)
    hashes, width = np.random.default_rng(0).integers(2**62, size=places.shape[1]), max(_FINEST, width / 1.3)
    while len(np.unique(cells := np.rint(places / width).astype(np.int64) @ hashes + cloud.states)) > most:
        width *= 1.3
    return cells, width


def _merged(cloud: Cloud, cells: IntArray) -> Cloud:
    order = cells.argsort(kind="stable")
    cloud, is_first = cloud.taken(order), np.append(True, cells[order[1:]] != cells[order[:-1]])
    firsts, groups = np.flatnonzero(is_first), is_first.cumsum() - 1
    weights = np.add.reduceat(cloud.weights, firsts)
    shares = cloud.weights / weights[groups]
    means = np.add.reduceat(shares[:, None] * cloud.means, firsts)
    apart = cloud.means - means[groups]
    spreads = shares[:, None, None] * (cloud.covariances + apart[..., None] * apart[:, None])
    return Cloud(weights, cloud.states[firsts], means, np.add.reduceat(spreads, firsts))
