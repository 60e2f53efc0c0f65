"""Where the runs of a search start. Each start is a guess of every row's state, followed by one M-step.

The first guesses cluster the data in different ways. Later ones merge and split the states of the best model, since a
poor optimum usually spends two states on one regime, and one state on two.
"""

from collections.abc import Iterator
from functools import cache, cached_property, partial
from itertools import count, product

import numpy as np

from wonham.common.arrays import Array, FloatArray, IntArray
from wonham.emissions import standardised
from wonham.engine import Chain, row_scores
from wonham.learn.collapse import FEW_ROWS, PERSISTENT, can_collapse
from wonham.learn.objective import EMISSION, Objective, Point
from wonham.learn.optimiser import OptimiserRun, numerical_m_step
from wonham.learn.outliers import most_outlying
from wonham.parameters import ANGLE, COVARIANCE, LAW, POSITIVE, REAL, Update, Values

_SAMPLED_ROWS = 600
_LLOYD_STEPS = 4
_COUNTED_ROWS, _FAR_COMMONER = 2**14, 3
_MOST_REPEATED = 8  # values of one channel that are offered a state
_CLIP = 5.0  # standard deviations; beyond this an outlier would get a cluster to itself

# How to split a state's rows: the window and the kind of a view, and whether to take only one row's neighbours.
_SPLITS = [(1, 0, False), (7, 1, False), (1, 0, True), (15, 2, False), (7, 1, True)]
_MERGES_TRIED = 3

_SHRINKAGE = 0.03
_BLURRED = 1.0  # nats a row, lost to the shrinkage


class Views:
    """The emission's standardised features, as they are and averaged over time."""

    def __init__(self, features: FloatArray) -> None:
        self.levels = np.clip(standardised(features), -_CLIP, _CLIP)
        self.features, self.rows = features, len(features)
        self.view = cache(partial(_view, self.levels))

    @cached_property
    def repeats(self) -> list[IntArray]:
        """The rows of each value that comes in long runs, most first, and then those of any dominant value."""
        runs = sorted((rows for column in self.features.T for rows in _runs(column)), key=len, reverse=True)
        return [*runs, *(rows for column in self.features.T for rows in _ties(column))]

    def guesses(self, states: int, random: np.random.Generator) -> Iterator[IntArray]:
        """Yield guesses without end, with the likeliest to succeed first."""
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
    """Return moving averages of the levels (kind 0), of their sizes (2), or of both (1)."""
    sizes = np.sqrt(np.abs(levels))
    points = [levels, np.hstack([levels, 3 * sizes]), sizes][kind]
    if window == 1:
        return points
    half = min(window, len(points)) // 2
    sums = np.pad(points, ((half + 1, half), (0, 0)), "reflect").cumsum(axis=0)
    return (sums[2 * half + 1 :] - sums[: -2 * half - 1]) / (2 * half + 1)


def k_means(points: FloatArray, clusters: int, random: np.random.Generator, steps: int = _LLOYD_STEPS) -> IntArray:
    """Return each point's cluster. The centres are seeded as in k-means++, and trained on a sample."""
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


def _merges(posterior: FloatArray, points: FloatArray) -> list[tuple[int, int]]:
    """List the pairs of states, with the cheapest to merge first, as judged by a Gaussian fitted to each."""
    rows = posterior.sum(axis=0)[:, None] + 1e-9
    sums, squares = posterior.T @ points, posterior.T @ points**2

    def cost(rows: FloatArray, sums: FloatArray, squares: FloatArray) -> FloatArray:
        return (rows * np.log(np.maximum(squares / rows - (sums / rows) ** 2, 0.0) + 1e-4)).sum(axis=-1)

    apart = cost(rows, sums, squares)
    loss = cost(*(part + part[:, None] for part in (rows, sums, squares))) - apart - apart[:, None]
    first, second = np.triu_indices(len(loss), 1)
    return [(int(first[pair]), int(second[pair])) for pair in loss[first, second].argsort()]


class SplitMerge:
    """Guesses that depart from a model's posterior by merging two states, and giving other rows to the one set free."""

    def __init__(self, posterior: FloatArray, views: Views, random: np.random.Generator) -> None:
        self._views, self._random = views, random
        # Drawing each row's state keeps the overlap of the states, which taking the likeliest would lose.
        passed = (posterior.cumsum(axis=1) < random.random(len(posterior))[:, None]).sum(axis=1)
        self._current = np.minimum(passed, posterior.shape[1] - 1)
        self._largest_first = (-posterior.sum(axis=0)).argsort()
        self._merges = _merges(posterior, views.levels)[:_MERGES_TRIED]

    def _merged(self, kept: int, freed: int) -> IntArray:
        return np.where(self._current == freed, kept, self._current)

    def _giving(self, rows: IntArray) -> IntArray:
        """Make the cheapest merge, and give these rows to the state that it frees."""
        kept, freed = self._merges[0]
        guess = self._merged(kept, freed)
        guess[rows] = freed
        return guess

    def to_outlying_segment(self) -> Iterator[IntArray]:
        """Give the free state the rows that no state describes, if there are any."""
        if segment := most_outlying(self._views.features, self._current):
            yield self._giving(segment.rows)

    def to_repeats(self) -> Iterator[IntArray]:
        """Give the free state a repeated value that no state has to itself yet, as of a sensor that is stuck."""
        sizes = np.bincount(self._current)
        for rows in self._views.repeats:
            if not (np.bincount(self._current[rows], minlength=len(sizes)) > 0.9 * sizes).any():
                yield self._giving(rows)
                return

    def splits(self) -> Iterator[IntArray]:
        """Give the free state a part of another state's rows. The most promising guesses come first."""
        for way, merge in sorted(product(range(len(_SPLITS)), range(len(self._merges))), key=sum):
            (window, kind, is_neighbourhood), (kept, freed) = _SPLITS[way], self._merges[merge]
            merged, random = self._merged(kept, freed), self._random
            for state in self._largest_first[self._largest_first != freed]:
                if len(rows := np.flatnonzero(merged == state)) >= 4:
                    points, guess = self._views.view(window, kind)[rows], merged.copy()
                    guess[
                        rows[_neighbourhood(points, random) if is_neighbourhood else k_means(points, 2, random, 2) == 1]
                    ] = freed
                    yield guess


def _neighbourhood(points: FloatArray, random: np.random.Generator) -> IntArray:
    distances = ((points - points[random.integers(len(points))]) ** 2).sum(axis=1)
    return distances.argsort()[: max(2, int(len(points) * random.uniform(0.08, 0.3)))]


def within_limits(objective: Objective, values: Values) -> Values:
    """Bring values that were fitted to other rows within the floors that these rows' resolution sets."""
    blocks = objective.blocks
    return {key: blocks[key].settled(at) if blocks[key].parameter.collapses else at for key, at in values.items()}


class Starts:
    """Turns guesses of the states into runs of the optimiser."""

    def __init__(self, objective: Objective, random: np.random.Generator) -> None:
        self.objective, self.random = objective, random
        self.states = len(objective.process.states)
        self.neutral = objective.start()
        self._any_path = Chain.of(np.ones(self.states), np.ones((self.states, self.states)))

    def run_from(self, guess: IntArray, shrinkage: float = _SHRINKAGE) -> OptimiserRun:
        """Begin a run from one M-step in which each row is known to be in its guessed state.

        `shrinkage` is the share of the neutral model in the start, so that the guess rules nothing out.
        """
        objective = self.objective
        if objective.labels is not None:
            guess = np.where(objective.labels < self.states, objective.labels, guess)
        elif (numbers := objective.process.dynamics.renumbering(self._moves(guess))) is not None:
            guess = numbers[guess]
        guess = self._possible(guess)
        emission = objective.process.emission.started(objective.training, guess, self.random)
        neutral = (
            self.neutral if emission is objective.process.emission else self.neutral | objective.values_of(emission)
        )
        point = self._labelled(neutral, guess)
        if point.objective == -np.inf:
            return OptimiserRun(objective, neutral)
        fitted = self._emission_m_step(point)
        values = dict(fitted)
        values |= point.dynamics.started(
            self._moves(guess) + 0.1, Update(objective.blocks, neutral), objective.schedule
        )
        for key, block in objective.blocks.items():
            if key not in values:
                values[key] = neutral[key]
            elif block.domain not in (REAL, ANGLE):
                values[key] = values[key] + shrinkage * (neutral[key] - values[key])
        # The neutral model is far too wide for a constant state, and for any state beside vast outliers. It is also so
        # far from them that sums taken about it lose digits, which a second step regains.
        if (
            self._blurs(point, fitted, values)
            and (point := self._labelled(neutral | fitted, guess)).objective > -np.inf
        ):
            kept = REAL, ANGLE, POSITIVE, COVARIANCE
            for key, sharp in self._emission_m_step(point).items():
                if objective.blocks[key].domain in kept or objective.blocks[key].parameter.collapses:
                    values[key] = sharp
        return OptimiserRun(objective, values)

    @cached_property
    def _can_emit(self) -> Array | None:
        """Whether each state can emit each row, as (rows, states), or None if the emission has no zeros."""
        objective = self.objective
        tables = (block for key, block in objective.blocks.items() if key.startswith(EMISSION) and block.domain is LAW)
        if all(block.start.all() for block in tables):
            return None
        return row_scores(*objective.emission_at(self.neutral).evidence(objective.data, True), self.states) > -np.inf

    def _possible(self, guess: IntArray) -> IntArray:
        """Move each row that its guessed state cannot emit to a random state that can."""
        if (can_emit := self._can_emit) is None:
            return guess
        rows, guess = np.flatnonzero(~can_emit[np.arange(len(guess)), guess]), guess.copy()
        guess[rows] = (can_emit[rows] * self.random.uniform(0.5, 1, (len(rows), self.states))).argmax(axis=1)
        return guess

    def _labelled(self, values: Values, guess: IntArray) -> Point:
        return self.objective.evaluate(values, chain=self._any_path, labels=guess.astype(np.int32))

    def _emission_m_step(self, point: Point) -> Values:
        return self.objective.emission_m_step(point) or numerical_m_step(self.objective, point, 8)

    def _blurs(self, point: Point, fitted: Values, shrunk: Values) -> bool:
        """Whether a state of many rows describes them far worse under the `shrunk` values."""
        objective, rows = self.objective, point.expectations.occupancy
        if not can_collapse(objective):
            return False
        with np.errstate(all="ignore"):
            sharp, blurred = (
                objective.parts_at(shrunk | values)[1].q_function(point.statistics) for values in (fitted, {})
            )
        return bool(((sharp - blurred > _BLURRED * rows) & (rows > FEW_ROWS + point.emission.channels)).any())

    def _moves(self, guess: IntArray) -> FloatArray:
        counts = np.bincount(guess[:-1] * self.states + guess[1:], minlength=self.states**2)
        return counts.reshape(self.states, -1).astype(np.float64)

    def aligned(self, guess: IntArray) -> IntArray:
        """Renumber a guess to agree with the labels, or else in order of time, which suits a one-way chain."""
        labels, states = self.objective.labels, self.states
        if labels is None:
            data = self.objective.data
            positions = np.arange(data.n_rows) - np.repeat(data.offsets[:-1], data.lengths)
            times = np.bincount(guess, positions, states) / np.maximum(np.bincount(guess, minlength=states), 1)
            return times.argsort().argsort()[guess]
        from scipy.optimize import linear_sum_assignment

        overlap = np.bincount(guess * (states + 1) + labels, minlength=states * (states + 1)).reshape(states, -1)
        return linear_sum_assignment(overlap[:, :states], maximize=True)[1][guess]
