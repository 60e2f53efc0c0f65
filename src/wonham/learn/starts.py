"""Where the runs of a search start. Each start is a guess of every row's state, followed by one M-step.

The first guesses cluster the data in different ways. Later ones merge and split the states of the best model, since a
poor optimum usually spends two states on one regime, and one state on two. Others cross two good models, each of which
may have found a regime that the other lacks.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cached_property
from itertools import combinations, count, islice, product
from typing import Any, NamedTuple

import numpy as np
lazy from scipy.optimize import linear_sum_assignment

from wonham.common.arrays import Array, FloatArray, IntArray
from wonham.emissions import Emission, standardised
from wonham.engine import Chain, choose, row_scores
from wonham.learn.clustering import k_means, merged
from wonham.learn.collapse import FEW_ROWS, PERSISTENT, can_collapse
from wonham.learn.objective import EMISSION, Objective
from wonham.learn.optimiser import OptimiserRun, numerical_m_step
from wonham.learn.outliers import FEWEST_ROWS, most_outlying
from wonham.learn.stack import CHAIN, Stack
from wonham.parameters import ANGLE, COVARIANCE, LAW, POSITIVE, REAL, Block, Update, Values

_LLOYD_STEPS = 4
_COUNTED_ROWS, _FAR_COMMONER = 2**14, 3
_MOST_REPEATED = 8  # values of one channel that are offered a state
_CLIP = 5.0  # standard deviations; beyond this an outlier would get a cluster to itself

# How to split a state's rows: the window and the kind of a view, and whether to take only one row's neighbours.
_SPLITS = [(1, 0, False), (7, 1, False), (1, 0, True), (15, 2, False), (7, 1, True)]
_MERGES_TRIED = 3
_CROSSED_SWAPS = 0.4

SHRINKAGE = 0.03
_EVERY_MOVE = 0.1  # is added to the guess's count of each
_BLURRED = 1.0  # nats a row, lost to the shrinkage


class Views:
    """The emission's standardised features, as they are and averaged over time."""

    def __init__(self, features: FloatArray) -> None:
        self.levels = np.ascontiguousarray(standardised(features).clip(-_CLIP, _CLIP))
        self.features, self.rows = features, len(features)
        self._views: dict[tuple[int, int], FloatArray] = {(1, 0): self.levels}

    def view(self, window: int, kind: int) -> FloatArray:
        """Return moving averages of the levels (kind 0), of their sizes (2), or of both (1)."""
        if (points := self._views.get((window, kind))) is None:
            if window > 1:
                points = _moving_averages(self.view(1, kind), window)
            elif kind == 1:
                points = np.concatenate([self.levels, 3 * self.view(1, 2)], axis=1)
            else:
                points = np.sqrt(np.abs(self.levels))
            self._views[window, kind] = points
        return points

    @cached_property
    def repeats(self) -> list[IntArray]:
        """The rows of each value that comes in long runs, most first, and then those of any dominant value."""
        runs = sorted((rows for column in self.features.T for rows in _runs(column)), key=len, reverse=True)
        return [*runs, *(rows for column in self.features.T for rows in _ties(column))]

    def guesses(self, states: int, random: np.random.Generator) -> Iterator[IntArray]:
        """Yield guesses without end, with the likeliest to succeed first."""
        kinds = [(1, 0), (5, 0), (11, 2), (7, 1), (1, 0), (21, 1), (0, 0), (3, 0), (31, 2), (1, 0), (15, 0), (-1, 0)]
        rows = np.arange(self.rows)
        for turn in count():
            window, kind = kinds[turn % len(kinds)]
            if turn >= len(kinds) and turn % 4 == 1:  # short runs at random, which lean on no view at all
                yield random.integers(states, size=self.rows + 1)[(random.random(self.rows) < 0.1).cumsum()]
            elif window == 0:  # consecutive stretches, as in a left-to-right chain
                cuts = np.arange(1, states) / states if turn < len(kinds) else np.sort(random.random(states - 1))
                yield (cuts * self.rows).searchsorted(rows)
            elif window < 0 or (turn >= len(kinds) and turn % 4 == 3):  # slices, which are often thin in the tails
                line = self.levels @ random.normal(size=self.levels.shape[1]) + 1e-3 * random.random(self.rows)
                ranks = (random.beta(0.6, 0.6, states - 1) * (self.rows - 1)).astype(np.int64)
                yield np.sort(np.sort(line)[ranks]).searchsorted(line)
            else:
                yield k_means(
                    self.view(window, kind), rows, states, random, _LLOYD_STEPS if turn < 2 * len(kinds) else 1
                )

    def narrow_guesses(self, states: int, random: np.random.Generator) -> Iterator[IntArray]:
        """Yield guesses without end in which one state has only the neighbours of some row."""
        others = list(islice(self.guesses(states - 1, random), 4))
        for turn in count():
            guess = others[turn % len(others)].copy()
            guess[_neighbourhood(self.levels, random, 0.03, 0.2)] = states - 1
            yield guess


def _runs(column: FloatArray) -> Iterator[IntArray]:
    if len(repeated := column[1:][column[1:] == column[:-1]]) < FEW_ROWS / 2:
        return
    values, stays = np.unique(repeated, return_counts=True)
    for at in (-stays).argsort(kind="stable")[:_MOST_REPEATED]:
        rows = np.flatnonzero(column == values[at])
        if len(rows) > FEW_ROWS and len(rows) >= PERSISTENT * (len(rows) - stays[at]):
            yield rows


def _ties(column: FloatArray) -> Iterator[IntArray]:
    values, counts = np.unique(column[:: 1 + len(column) // _COUNTED_ROWS], return_counts=True, equal_nan=False)
    if len(counts) > 1 and counts.max() > max(FEW_ROWS, _FAR_COMMONER * np.partition(counts, -2)[-2]):
        yield np.flatnonzero(column == values[counts.argmax()])


def _moving_averages(points: FloatArray, window: int) -> FloatArray:
    """Average each row with its neighbours. The rows are mirrored at the ends."""
    half = min(window, len(points)) // 2
    sums = np.concatenate([points[:1], points[:half][::-1], points, points[::-1][:half]]).cumsum(axis=0)
    return (sums[2 * half + 1 :] - sums[: -2 * half - 1]) / (2 * half + 1)


def drawn_states(run: OptimiserRun, random: np.random.Generator) -> IntArray:
    """Draw each row's state from a run's posterior. Taking the likeliest would lose the overlap of the states."""
    posterior = run.objective.evaluate(run.point.values, posterior=True).posterior
    return choose(posterior, np.arange(len(posterior)), random)


def crossed(first: IntArray, second: IntArray, views: Views, states: int, random: np.random.Generator) -> IntArray:
    """Lay a few states of the second guess over the first, and merge the most alike to make room for them."""
    numbers, taken = np.full(states, -1), random.permutation(states)[: 1 + int(random.random() * (states // 2))]
    numbers[taken] = np.arange(states, states + len(taken))
    return merged(views.levels, np.maximum(first, numbers[second]), states + len(taken), states)[0]


def swapped(first: IntArray, second: IntArray, views: Views, states: int, random: np.random.Generator) -> IntArray:
    """Share out a random state's rows among the nearest others, and give it new rows.

    Those are the rows of a state of the second guess, or the neighbours of a random row.
    """
    (freed, taken), guess = random.integers(states, size=2), first.copy()
    members = first == np.arange(states)[:, None]
    centres = members @ views.levels / np.maximum(members.sum(axis=1, keepdims=True), 1)
    nearness = views.levels[members[freed]] @ centres.T - np.vecdot(centres, centres) / 2
    nearness[:, freed] = -np.inf
    guess[members[freed]] = nearness.argmax(axis=1)
    is_crossed = random.random() < _CROSSED_SWAPS
    guess[second == taken if is_crossed else _neighbourhood(views.view(7, 1), random, 0.2 / states, 1 / states)] = freed
    return guess


class SplitMerge:
    """Guesses that depart from a model's by merging two states, and giving other rows to the one set free."""

    def __init__(self, guess: Callable[[], IntArray], views: Views, states: int, random: np.random.Generator) -> None:
        self._guess, self._views, self._states, self._random = guess, views, states, random

    @cached_property
    def _current(self) -> IntArray:
        return self._guess()

    @cached_property
    def _merges(self) -> list[tuple[int, int]]:
        """The pairs of states that are cheapest to merge."""
        losses = merged(self._views.levels, self._current, self._states, self._states)[1]
        return sorted(combinations(range(self._states), 2), key=losses.item)[:_MERGES_TRIED]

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
        if self._views.rows >= FEWEST_ROWS and (segment := most_outlying(self._views.features, self._current)):
            yield self._giving(segment.rows)

    def to_repeats(self) -> Iterator[IntArray]:
        """Give the free state a repeated value that no state has to itself yet, as of a sensor that is stuck."""
        for rows in self._views.repeats:
            sizes = np.bincount(self._current)
            if not (np.bincount(self._current[rows], minlength=len(sizes)) > 0.9 * sizes).any():
                yield self._giving(rows)
                return

    def splits(self) -> Iterator[IntArray]:
        """Give the free state a part of another state's rows. The most promising guesses come first."""
        largest_first = (-np.bincount(self._current, minlength=self._states)).argsort()
        for way, merge in sorted(product(range(len(_SPLITS)), range(len(self._merges))), key=sum):
            (window, kind, is_neighbourhood), (kept, freed) = _SPLITS[way], self._merges[merge]
            joined, random = self._merged(kept, freed), self._random
            for state in largest_first[largest_first != freed]:
                if len(rows := np.flatnonzero(joined == state)) >= 4:
                    points, guess = self._views.view(window, kind), joined.copy()
                    if is_neighbourhood:
                        guess[rows[_neighbourhood(points[rows], random, 0.08, 0.3)]] = freed
                    else:
                        guess[rows[k_means(points, rows, 2, random, 2) == 1]] = freed
                    yield guess


def _neighbourhood(points: FloatArray, random: np.random.Generator, least: float, most: float) -> IntArray:
    """Return the rows nearest to a random one. Their share of all the rows is drawn from `least` to `most`."""
    row, share = random.random(2).tolist()
    apart, size = points - points[int(row * len(points))], max(2, int(len(points) * (least + share * (most - least))))
    return np.einsum("rc,rc->r", apart, apart).argpartition(min(size, len(points) - 1))[:size]


def within_limits(objective: Objective, values: Values) -> Values:
    """Bring values that were fitted to other rows within the floors that these rows' resolution sets."""
    blocks = objective.blocks
    return {key: blocks[key].settled(at) if blocks[key].parameter.collapses else at for key, at in values.items()}


class _Fitted(NamedTuple):
    """An emission's M-step from a guess of the states."""

    values: Values
    statistics: Any
    rows: FloatArray  # of each state


def _shrunk(blocks: Mapping[str, Block], fitted: Values, neutral: Values, shrinkage: float) -> Values:
    """Move the values towards the neutral ones by this share. Locations stay."""
    values = neutral | fitted
    for key, at in fitted.items():
        if blocks[key].domain not in (REAL, ANGLE):
            values[key] = at + shrinkage * (neutral[key] - at)
    return values


def _sharpened(blocks: Mapping[str, Block], shrunk: Values, sharp: Values, models: Array) -> Values:
    """Take the locations and spreads of the flagged models from a second M-step, with no shrinkage.

    The neutral model was so far from their states that sums taken about it lost digits, which that step regains.
    """
    values = dict(shrunk)
    for key, at in sharp.items():
        if blocks[key].domain in (REAL, ANGLE, POSITIVE, COVARIANCE) or blocks[key].parameter.collapses:
            values[key] = np.where(models.repeat(at.size // len(models)).reshape(at.shape), at, shrunk[key])
    return values


class Starts:
    """Turns guesses of the states into runs of the optimiser."""

    def __init__(self, objective: Objective, random: np.random.Generator) -> None:
        self.objective, self.random = objective, random
        self.states = len(objective.process.states)
        self.neutral = objective.start()
        self._has_zeros = not objective.process.dynamics.is_dense_matrix or not self.neutral["transition"].all()

    @cached_property
    def _any_path(self) -> Chain:
        return Chain.of(np.ones(self.states), np.ones((self.states, self.states)))

    def run_from(self, guess: IntArray, shrinkage: float = SHRINKAGE) -> OptimiserRun:
        """Begin a run from one M-step in which each row is known to be in its guessed state.

        `shrinkage` is the share of the neutral model in the start, so that the guess rules nothing out.
        """
        objective, guess = self.objective, self._suited(guess)
        neutral, labels = self._neutral_for(guess), guess.astype(np.int32)

        def fitted_from(values: Values) -> _Fitted | None:
            point = objective.evaluate(values, chain=self._any_path, labels=labels)
            if point.objective == -np.inf:
                return None
            found = objective.emission_m_step(point) or numerical_m_step(objective, point, 8)
            return _Fitted(found, point.statistics, point.expectations.occupancy)

        if (fitted := fitted_from(neutral)) is None:
            return OptimiserRun(objective, neutral)
        dynamics, update = objective.parts_at(neutral)[0], Update(objective.blocks, neutral)
        of_chain = dynamics.started(self._moves(guess) + _EVERY_MOVE, update, objective.schedule)
        values = _shrunk(objective.blocks, fitted.values | of_chain, neutral, shrinkage)
        blurred = self._blurred(lambda at: objective.parts_at(at)[1], fitted, values)
        if blurred.any() and (again := fitted_from(neutral | fitted.values)):
            values = _sharpened(objective.blocks, values, again.values, blurred)
        return OptimiserRun(objective, values)

    def stacked(self, stack: Stack, guesses: Sequence[IntArray], shrinkage: float) -> Values:
        """Return the starts of `run_from` as one stack. The guesses are repeated if there are too few for that."""
        places = np.arange(stack.models) % len(guesses)
        suited = list(map(self._suited, guesses))
        neutral, labels = {key: block.start for key, block in stack.blocks.items()}, np.array(suited)[places]
        each = list(map(self._neutral_for, suited))
        if each[0] is not self.neutral or self.objective.vector.is_restricted:
            neutral |= {key: np.concatenate([each[at][key] for at in places]) for key in neutral if key != CHAIN}

        (point,) = stack.evaluate([neutral], labels)
        fitted = _Fitted(stack.emission_m_step(point), point.statistics, point.occupancy.ravel())
        of_chain = {CHAIN: stack.chain_m_step(point.counts + _EVERY_MOVE, neutral)}
        values = _shrunk(stack.blocks, fitted.values | of_chain, neutral, shrinkage)
        if (blurred := self._blurred(stack.emission_at, fitted, values)).any():
            (point,) = stack.evaluate([neutral | fitted.values], labels)
            values = _sharpened(stack.blocks, values, stack.emission_m_step(point), blurred)
        return values

    def _suited(self, guess: IntArray) -> IntArray:
        """Make a guess agree with the labels and with the zeros of the chain and the emission."""
        objective = self.objective
        if objective.labels is not None:
            guess = np.where(objective.labels < self.states, objective.labels, guess)
        elif self._has_zeros and (numbers := objective.process.dynamics.renumbering(self._moves(guess))) is not None:
            guess = numbers[guess]
        return self._possible(guess)

    def _neutral_for(self, guess: IntArray) -> Values:
        objective = self.objective
        emission = objective.process.emission.started(objective.training, guess, self.random)
        return self.neutral if emission is objective.process.emission else self.neutral | objective.values_of(emission)

    def _blurred(self, emission_at: Callable[[Values], Emission], fitted: _Fitted, shrunk: Values) -> Array:
        """Flag each model in which a state of many rows describes them far worse under the `shrunk` values.

        The neutral model is far too wide for a constant state, and for any state beside vast outliers.
        """
        if not can_collapse(self.objective):
            return np.zeros(1, bool)
        with np.errstate(all="ignore"):
            sharp, blurred = (emission_at(shrunk | at).q_function(fitted.statistics) for at in (fitted.values, {}))
            is_worse = sharp - blurred > _BLURRED * fitted.rows
        has_rows = fitted.rows > FEW_ROWS + self.objective.process.emission.channels
        return np.logical_or.reduce((is_worse & has_rows).reshape(-1, self.states), 1)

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

    def _moves(self, guess: IntArray) -> FloatArray:
        counts = np.bincount(guess[:-1] * self.states + guess[1:], minlength=self.states**2)
        return counts.reshape(self.states, -1).astype(np.float64)

    def aligned(self, guess: IntArray) -> IntArray:
        """Renumber a guess to agree with the labels, or else in order of time, which suits a one-way chain."""
        labels, states = self.objective.labels, self.states
        if labels is None and not self._has_zeros:
            return guess
        if labels is None:
            data = self.objective.data
            positions = np.arange(data.n_rows) - np.repeat(data.offsets[:-1], data.lengths)
            times = np.bincount(guess, positions, states) / np.maximum(np.bincount(guess, minlength=states), 1)
            return times.argsort().argsort()[guess]
        overlap = np.bincount(guess * (states + 1) + labels, minlength=states * (states + 1)).reshape(states, -1)
        return linear_sum_assignment(overlap[:, :states], maximize=True)[1][guess]
