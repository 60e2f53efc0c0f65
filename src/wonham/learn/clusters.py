"""Guesses of each row's state, by clustering. Different views of the data lead a fit to different optima."""

from collections.abc import Iterator
from functools import cache, cached_property, partial
from itertools import count

import numpy as np

from wonham.common.arrays import FloatArray, IntArray
from wonham.emissions import standardised
from wonham.learn.soundness import FEW_ROWS, PERSISTENT

_SAMPLED_ROWS = 600
_LLOYD_STEPS = 4
_COUNTED_ROWS, _FAR_COMMONER = 2**14, 3
_MOST_REPEATED = 8  # values of one channel that are offered a state
_CLIP = 5.0  # standard deviations; beyond this an outlier would get a cluster to itself


class Views:
    """The emission's features, standardised, as they are and averaged over time."""

    def __init__(self, features: FloatArray) -> None:
        self.levels = np.clip(standardised(features), -_CLIP, _CLIP)
        self.features, self.rows = features, len(features)
        self.view = cache(partial(_view, self.levels))

    @cached_property
    def repeats(self) -> list[IntArray]:
        """The rows of each value that comes in long runs, most first, and then of each that is far the commonest."""
        runs = sorted((rows for column in self.features.T for rows in _runs(column)), key=len, reverse=True)
        return [*runs, *(rows for column in self.features.T for rows in _ties(column))]

    def guesses(self, states: int, random: np.random.Generator) -> Iterator[IntArray]:
        """An endless mix, the likeliest to succeed first."""
        kinds = [(1, 0), (5, 0), (11, 2), (7, 1), (1, 0), (21, 1), (0, 0), (3, 0), (31, 2), (1, 0), (15, 0), (-1, 0)]
        for turn in count():
            window, kind = kinds[turn % len(kinds)]
            if turn >= len(kinds) and turn % 4 == 1:  # short runs at random, which lean on no view at all
                yield random.integers(states, size=self.rows + 1)[(random.random(self.rows) < 0.1).cumsum()]
            elif window == 0:  # consecutive stretches, as in a left-to-right chain
                cuts = np.arange(1, states) / states if turn < len(kinds) else np.sort(random.random(states - 1))
                yield np.searchsorted(cuts * self.rows, np.arange(self.rows))
            elif window < 0 or (turn >= len(kinds) and turn % 4 == 3):  # slices, which are often thin in the tails
                line = self.levels @ random.normal(size=self.levels.shape[1]) + 1e-3 * random.random(self.rows)
                yield np.searchsorted(np.quantile(line, np.sort(random.beta(0.6, 0.6, states - 1))), line)
            else:
                yield k_means(self.view(window, kind), states, random, _LLOYD_STEPS if turn < 2 * len(kinds) else 1)


def _runs(column: FloatArray) -> Iterator[IntArray]:
    values, stays = np.unique(column[1:][column[1:] == column[:-1]], return_counts=True)
    for at in (-stays).argsort(kind="stable")[:_MOST_REPEATED]:
        rows = np.flatnonzero(column == values[at])
        if len(rows) > FEW_ROWS and len(rows) >= PERSISTENT * (len(rows) - stays[at]):
            yield rows


def _ties(column: FloatArray) -> Iterator[IntArray]:
    values, counts = np.unique(column[:: 1 + len(column) // _COUNTED_ROWS], return_counts=True, equal_nan=False)
    if len(counts) > 1 and counts.max() > max(FEW_ROWS, _FAR_COMMONER * np.partition(counts, -2)[-2]):
        yield np.flatnonzero(column == values[counts.argmax()])


def _view(levels: FloatArray, window: int, kind: int) -> FloatArray:
    """Moving averages of the levels (kind 0), of their sizes (2), or of both (1)."""
    sizes = np.sqrt(np.abs(levels))
    points = [levels, np.hstack([levels, 3 * sizes]), sizes][kind]
    if window == 1:
        return points
    half = min(window, len(points)) // 2
    sums = np.pad(points, ((half + 1, half), (0, 0)), "reflect").cumsum(axis=0)
    return (sums[2 * half + 1 :] - sums[: -2 * half - 1]) / (2 * half + 1)


def k_means(points: FloatArray, clusters: int, random: np.random.Generator, steps: int = _LLOYD_STEPS) -> IntArray:
    """Seeded as in k-means++, and trained on a sample."""
    size = max(_SAMPLED_ROWS, 50 * clusters)
    sample = points if len(points) <= size else points[random.integers(len(points), size=size)]
    centres, distances = np.empty((clusters, points.shape[1])), np.full(len(sample), 1e30)
    for cluster, chance in enumerate(random.random(clusters)):
        cumulative = (distances + 1e-12).cumsum()
        centres[cluster] = sample[cumulative.searchsorted(chance * cumulative[-1])]
        distances = np.minimum(distances, ((sample - centres[cluster]) ** 2).sum(axis=1))
    for _ in range(steps):
        members = (_nearest(sample, centres) == np.arange(clusters)[:, None]).astype(np.float64)
        centres = (members @ sample + 1e-9 * centres) / (members.sum(axis=1, keepdims=True) + 1e-9)
    return _nearest(points, centres)


def _nearest(points: FloatArray, centres: FloatArray) -> IntArray:
    return (points @ centres.T - (centres**2).sum(axis=1) / 2).argmax(axis=1)
