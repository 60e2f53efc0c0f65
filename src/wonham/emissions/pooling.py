"""The statistics of several sets of rows as those of all of them, each set counting for a share of its weight.

They may have been gathered under different parameters. A family that is not here is fitted to partitions by its
gradient, which always adds up.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from wonham.common.arrays import FloatArray
from wonham.emissions.base import Emission
from wonham.emissions.combinators.composite import Composite, CompositeStatistics
from wonham.emissions.continuous_time.diffusion import Diffusion
from wonham.emissions.continuous_time.events import Events
from wonham.emissions.families.beta import Beta
from wonham.emissions.families.exponential import Exponential
from wonham.emissions.families.gamma import Gamma
from wonham.emissions.families.gaussian import Gaussian, Moments
from wonham.emissions.families.log_normal import LogNormal
from wonham.emissions.families.multivariate_gaussian import MultivariateGaussian
from wonham.emissions.families.proportions import Proportions
from wonham.emissions.families.von_mises import VonMises
from wonham.emissions.family import Family
from wonham.emissions.numerics.elementwise import log_gap
from wonham.emissions.regressions.linear import Linear
from wonham.emissions.regressions.regression import Regression
from wonham.emissions.scores import Scores
from wonham.emissions.training import Weighted
from wonham.parameters import COUNT, wrapped

MOST_ROWS = 2**15  # that are kept for a family whose statistics are the rows themselves

Shares = Sequence[float]
Rule = Callable[[Sequence[Any], Shares], Any]


def _sum(parts: Sequence[FloatArray], shares: Shares) -> FloatArray:
    return np.tensordot(shares, parts, 1)


def _moments(parts: Sequence[Moments], shares: Shares) -> Moments:
    """Taken about the last part's centre."""
    centre = parts[-1].centre
    return parts[-1]._replace(
        weight=_sum([part.weight for part in parts], shares),
        first=_sum([part.deviation_from(centre) for part in parts], shares),
        second=_sum([part.scatter_about(centre) for part in parts], shares),
    )


def _averaging(
    parts: Sequence[Any], shares: Shares
) -> tuple[FloatArray, Callable[[Any], FloatArray], list[FloatArray]]:
    """For a weight followed by means: the total, a weighted average along the parts, and each mean of all the parts."""
    weights = np.array([share * part[0] for part, share in zip(parts, shares, strict=True)])
    total = weights.sum(axis=0)
    weights = np.where(total > 0, weights / np.where(total > 0, total, 1.0), 1 / len(parts))
    return total, lambda terms: (weights * terms).sum(axis=0), [np.array(own) for own in zip(*parts, strict=True)][1:]


def _exponential(parts: Sequence[Any], shares: Shares) -> Any:
    total, average, (means,) = _averaging(parts, shares)
    return total, average(means)


def _log_normal(parts: Sequence[Any], shares: Shares) -> Any:
    total, average, (means, variances) = _averaging(parts, shares)
    return type(parts[0])(total, mean := average(means), average(variances + (means - mean) ** 2))


def _gamma(parts: Sequence[Any], shares: Shares) -> Any:
    total, average, (means, gaps) = _averaging(parts, shares)
    return type(parts[0])(total, mean := average(means), average(gaps - log_gap(means / mean)))


def _beta(parts: Sequence[Any], shares: Shares) -> Any:
    total, average, (means, gaps) = _averaging(parts, shares)
    mean = average(means)
    ratios = means / mean, (1 - means) / (1 - mean)
    return type(parts[0])(total, mean, np.array([average(gaps[:, at] - log_gap(ratios[at])) for at in range(2)]))


def _von_mises(parts: Sequence[Any], shares: Shares) -> Any:
    total, average, (directions, variances) = _averaging(parts, shares)
    direction = wrapped(np.angle(average((1 - variances) * np.exp(1j * directions))))
    versines = 2 * np.sin((directions - direction) / 2) ** 2
    return type(parts[0])(total, direction, average(variances + (1 - variances) * versines))


def _diffusion(parts: Sequence[Any], shares: Shares) -> Any:
    rows, moments = zip(*parts, strict=True)
    return type(parts[0])(_sum(rows, shares), _moments(moments, shares))


def _events(parts: Sequence[Any], shares: Shares) -> Any:
    events, time, _ = zip(*parts, strict=True)
    busiest = max(parts, key=lambda part: part.events.sum())
    return busiest._replace(events=_sum(events, shares), time=_sum(time, shares))


def _products(parts: Sequence[Any], shares: Shares) -> Any:
    """Each part has centred its regressors and its response as it saw fit. All take the centres of the heaviest."""

    def centres(design: Any, products: Any) -> FloatArray:
        own = np.broadcast_to(np.append(0.0, design.centre), (len(products.origin), 1 + len(design.centre)))
        return np.hstack([own, design.level + products.origin])

    design, products = heaviest = parts[int(np.argmax(np.multiply(shares, [own.weight.sum() for _, own in parts])))]
    moved = []
    for part in parts:
        shifts = np.tile(np.eye(products.sums.shape[1]), (len(products.sums), 1, 1))
        shifts[..., 0] += centres(*part) - centres(design, products)
        moved.append(shifts @ part.sums.sums @ shifts.mT)
    return heaviest._replace(sums=products._replace(sums=_sum(moved, shares)))


def _end_to_end(parts: Sequence[Weighted], shares: Shares) -> Weighted:
    weights = [share * part.weights for part, share in zip(parts, shares, strict=True)]
    return Weighted(np.concatenate([part.y for part in parts]), np.concatenate(weights))


def _latest_rows(parts: Sequence[Weighted], shares: Shares) -> Weighted:
    y, weights = _end_to_end(parts, shares)
    y, weights = y[-MOST_ROWS:], weights[-MOST_ROWS:]
    # A part in which a channel was missing throughout had no value to put in its place.
    stand_ins = np.nan_to_num(np.fmax.reduce(y, axis=0), nan=0.5)
    return Weighted(np.where(y == y, y, stand_ins), np.where(y == y, weights, 0.0))


def _distinct_counts(parts: Sequence[Weighted], shares: Shares) -> Weighted:
    y, weights = _end_to_end(parts, shares)
    counts = y.reshape(len(y), math.prod(y.shape[1:]))[:, 0]
    _, firsts, groups = np.unique(counts, return_index=True, return_inverse=True)
    sums = np.zeros((len(firsts), *weights.shape[1:]))
    np.add.at(sums, groups, weights)
    return Weighted(y[firsts], sums)


def _nothing(parts: Sequence[Any], shares: Shares) -> None:
    return None


_RULES: dict[type[Emission], Rule] = {
    Gaussian: _moments,
    MultivariateGaussian: _moments,
    Proportions: _sum,
    Exponential: _exponential,
    LogNormal: _log_normal,
    Gamma: _gamma,
    Beta: _beta,
    VonMises: _von_mises,
    Diffusion: _diffusion,
    Events: _events,
    Linear: _products,
    Scores: _nothing,
}


def _rule(emission: Emission, rows: bool) -> Rule | None:
    """With `rows`, statistics may be the rows themselves."""
    if isinstance(emission, Regression) and emission.response != "gaussian":
        return None
    for family, rule in _RULES.items():
        if isinstance(emission, family):
            return rule
    if not isinstance(emission, Family) or not emission.keeps_rows:
        return None
    if emission.support is COUNT and emission.channels == 1:
        return _distinct_counts
    return _latest_rows if rows else None


def unpooled(emission: Emission, rows: bool = False) -> list[str]:
    """The families, in or among the emission, whose statistics cannot be pooled."""
    if isinstance(emission, Composite):
        return [name for child in emission.children.values() for name in unpooled(child, rows)]
    return [] if _rule(emission, rows) else [type(emission).__name__]


def pooled(emission: Emission, parts: Sequence[Any], shares: Shares, rows: bool = False) -> Any:
    """None stands in for the statistics that cannot be."""
    if isinstance(emission, Composite):
        children = zip(emission.children.values(), zip(*(part.children for part in parts), strict=True), strict=True)
        own = _sum([part.own for part in parts], shares)
        return CompositeStatistics([pooled(child, found, shares, rows) for child, found in children], own)
    return (_rule(emission, rows) or _nothing)(parts, shares)
