"""Split-and-merge: a poor optimum usually spends two states on one regime, and one state on two."""

from collections.abc import Iterator
from itertools import product

import numpy as np

from wonham.common.arrays import FloatArray, IntArray
from wonham.learn.clusters import Views, k_means
from wonham.learn.oddities import oddest

# How to split a state's rows: the window and the kind of a view, and whether to take only a small knot of them.
_SPLITS = [(1, 0, False), (7, 1, False), (1, 0, True), (15, 2, False), (7, 1, True)]
_MERGES_TRIED = 3


def _merges(laws: FloatArray, points: FloatArray) -> list[tuple[int, int]]:
    """Pairs of states, the cheapest to merge first, as judged by a Gaussian fitted to each."""
    rows = laws.sum(axis=0)[:, None] + 1e-9
    sums, squares = laws.T @ points, laws.T @ points**2

    def cost(rows: FloatArray, sums: FloatArray, squares: FloatArray) -> FloatArray:
        return (rows * np.log(np.maximum(squares / rows - (sums / rows) ** 2, 0.0) + 1e-4)).sum(axis=-1)

    apart = cost(rows, sums, squares)
    loss = cost(*(part + part[:, None] for part in (rows, sums, squares))) - apart - apart[:, None]
    first, second = np.triu_indices(len(loss), 1)
    return [(int(first[pair]), int(second[pair])) for pair in loss[first, second].argsort()]


class Moves:
    """Guesses of each row's state that depart from a model's posterior `laws`: two states become one, and free one."""

    def __init__(self, laws: FloatArray, views: Views, random: np.random.Generator) -> None:
        self._views, self._random = views, random
        # Drawing each row's state keeps the overlap of the states, which taking the likeliest would lose.
        passed = (laws.cumsum(axis=1) < random.random(len(laws))[:, None]).sum(axis=1)
        self._current = np.minimum(passed, laws.shape[1] - 1)
        self._largest_first = (-laws.sum(axis=0)).argsort()
        self._merges = _merges(laws, views.levels)[:_MERGES_TRIED]

    def _merged(self, kept: int, freed: int) -> IntArray:
        return np.where(self._current == freed, kept, self._current)

    def to_oddities(self) -> Iterator[IntArray]:
        """The free state takes the rows that no state describes, if there are any."""
        if oddity := oddest(self._views.features, self._current):
            kept, freed = self._merges[0]
            guess = self._merged(kept, freed)
            guess[oddity.rows] = freed
            yield guess

    def to_repeats(self) -> Iterator[IntArray]:
        """The free state takes a repeated value that no state has to itself yet, as of a sensor that is stuck."""
        sizes = np.bincount(self._current)
        for rows in self._views.repeats:
            if not (np.bincount(self._current[rows], minlength=len(sizes)) > 0.9 * sizes).any():
                kept, freed = self._merges[0]
                guess = self._merged(kept, freed)
                guess[rows] = freed
                yield guess
                return

    def splits(self) -> Iterator[IntArray]:
        """The free state takes a part of another. The most promising come first."""
        for way, merge in sorted(product(range(len(_SPLITS)), range(len(self._merges))), key=sum):
            (window, kind, is_knot), (kept, freed) = _SPLITS[way], self._merges[merge]
            merged, random = self._merged(kept, freed), self._random
            for state in self._largest_first[self._largest_first != freed]:
                if len(rows := np.flatnonzero(merged == state)) >= 4:
                    points, guess = self._views.view(window, kind)[rows], merged.copy()
                    guess[rows[_knot(points, random) if is_knot else k_means(points, 2, random, 2) == 1]] = freed
                    yield guess


def _knot(points: FloatArray, random: np.random.Generator) -> IntArray:
    distances = ((points - points[random.integers(len(points))]) ** 2).sum(axis=1)
    return distances.argsort()[: max(2, int(len(points) * random.uniform(0.08, 0.3)))]
