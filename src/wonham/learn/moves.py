"""Split-and-merge: a poor optimum usually spends two states on one regime, and one state on two."""

from collections.abc import Iterator
from itertools import product

import numpy as np

from wonham.arrays import FloatArray, IntArray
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


def rearranged(laws: FloatArray, views: Views, random: np.random.Generator, seeks_rare: bool) -> Iterator[IntArray]:
    """Guesses in which two states are one and another is two, the most promising first.

    `seeks_rare` begins by giving a state to a stretch of rows that none describes, if there is one.
    """
    states, cumulative = laws.shape[1], laws.cumsum(axis=1)
    # Drawing each row's state keeps the overlap of the states, which taking the likeliest would lose.
    current = np.minimum((cumulative < random.random(len(laws))[:, None]).sum(axis=1), states - 1)
    largest_first = (-laws.sum(axis=0)).argsort()
    merges = _merges(laws, views.levels)[:_MERGES_TRIED]
    if seeks_rare and (oddity := oddest(views.levels, current)):
        kept, freed = merges[0]
        guess = np.where(current == freed, kept, current)
        guess[oddity.rows] = freed
        yield guess
    for way, merge in sorted(product(range(len(_SPLITS)), range(len(merges))), key=sum):
        (window, kind, is_knot), (kept, freed) = _SPLITS[way], merges[merge]
        merged = np.where(current == freed, kept, current)
        for state in largest_first[largest_first != freed]:
            if len(rows := np.flatnonzero(merged == state)) >= 4:
                points, guess = views.view(window, kind)[rows], merged.copy()
                guess[rows[_knot(points, random) if is_knot else k_means(points, 2, random, 2) == 1]] = freed
                yield guess


def _knot(points: FloatArray, random: np.random.Generator) -> IntArray:
    distances = ((points - points[random.integers(len(points))]) ** 2).sum(axis=1)
    return distances.argsort()[: max(2, int(len(points) * random.uniform(0.08, 0.3)))]
