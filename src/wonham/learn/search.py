"""The search for the best model: race many starts, rearrange the winner's states, and finish on all the data."""

from collections.abc import Iterable, Iterator
from itertools import chain, islice

import numpy as np

from wonham.common.arrays import IntArray
from wonham.data import Data, thinned
from wonham.learn.climbing import Climb
from wonham.learn.clusters import Views
from wonham.learn.moves import Moves
from wonham.learn.problem import Problem
from wonham.learn.soundness import can_collapse
from wonham.learn.starts import Starts, within_limits
from wonham.learn.summits import SAME, Summits

_FEWEST_ITERATIONS, _MOST_ITERATIONS = 4, 52  # of a climb, before it may be given up and in all
_RACE_TOLERANCE = 2e-3
# A climb is given up when at least this many times its pace would still leave it so many nats behind the best.
_LEAST_HOPE, _BEHIND = 6.0, 2.0
_FINALISTS = 3
_ROWS_A_STATE = 4000  # of the sample that a search on long data begins with
# While racing, keep every start state alive: which is best is not known until the other parameters have settled.
_OPEN_START = 0.02


class Search:
    """`best` is at all times the best climb so far, so an interruption loses little."""

    def __init__(self, neutral: Climb, effort: float, random: np.random.Generator) -> None:
        self.problem, self.effort, self.random = neutral.problem, effort, random
        self.states = len(self.problem.process.states)
        self.best = neutral
        self.set_aside: Climb | None = None  # one that is likelier than `best`, but ranks lower
        self._summits = Summits()

    @property
    def has_choices(self) -> bool:
        """Whether any row's state is in doubt."""
        labels = self.problem.labels
        return self.states > 1 and (labels is None or bool(labels.max() >= self.states))

    @property
    def runners_up(self) -> list[Climb]:
        return [summit.climb for summit in self._summits[1:_FINALISTS] if summit.standing.is_sound]

    def run(self) -> None:
        problem = self.problem
        if not self.has_choices:
            self.best = Starts(problem, self.random).climb_from(np.zeros(problem.data.n_rows, np.int64))
            return
        rows = int(_ROWS_A_STATE * self.states * self.effort**0.5)
        stages = [problem.data] if problem.data.n_rows <= 2 * rows else [_sample(problem.data, rows), problem.data]
        for data in stages:
            stage = Problem(problem.process, data, problem.settings, problem.on_pass, open_start=_OPEN_START)
            starts, views = Starts(stage, self.random), Views(stage.process.emission.features(stage.training))
            finalists, self._summits = self._summits[:_FINALISTS], Summits()
            if finalists:
                self._race(Climb(stage, within_limits(stage, summit.climb.point.values)) for summit in finalists)
                self._rearrange(starts, views, int(self.effort * self.states))
            else:
                guesses = views.guesses(self.states, self.random)
                self._race(self._first_field(starts, guesses))
                self._rearrange(starts, views, int(self.effort * 2 * self.states * min(self.states, 5)))
                self._persist(starts, views, guesses)
            likeliest = max((summit.climb for summit in self._summits), key=lambda own: own.point.objective)
            if likeliest.point.objective > self.best.point.objective + SAME:
                self.set_aside = likeliest

    @property
    def _is_agreed(self) -> bool:
        """Whether many climbs have led to the best optimum, and none to another that is nearly as good."""
        best, many = self._summits[0], max(1.0, self.effort) * (2 + 2 * self.states)
        return best.standing.is_sound and best.arrivals >= many and not self._summits.rivals

    def _first_field(self, starts: Starts, guesses: Iterator[IntArray]) -> Iterable[Climb]:
        if starts.problem.labels is not None:
            yield Climb(starts.problem, starts.neutral)
        seen = set()
        for guess in map(starts.aligned, islice(guesses, max(2, round(self.effort * (4 + 3 * self.states))))):
            if (key := guess.tobytes()) not in seen:
                seen.add(key)
                yield starts.climb_from(guess)

    def _moves(self, views: Views) -> Moves:
        return Moves(self.best.problem.evaluate(self.best.point.values, laws=True).laws, views, self.random)

    def _rearrange(self, starts: Starts, views: Views, budget: int) -> None:
        """Try moves from the best model, and again from any that improves on it, until `budget` in a row fail."""
        for _ in range(4 * self.states):
            height, moves = self._summits[0].standing.height, self._moves(views)
            # With the usual doubt, a rare state would begin with many more rows than its own.
            rare = chain(moves.to_oddities(), moves.to_repeats() if can_collapse(self.problem) else ())
            self._race(starts.climb_from(guess, doubt=10 / views.rows) for guess in rare)
            splits = islice(moves.splits(), budget)
            while self._summits[0].standing.height <= height + SAME:
                if self._is_agreed or not (field := list(map(starts.climb_from, islice(splits, 2 * self.states)))):
                    return
                self._race(field)

    def _persist(self, starts: Starts, views: Views, guesses: Iterator[IntArray]) -> None:
        """Where the data hardly tells two optima apart there are usually more, and the best may be easy to miss."""
        # Few states have few optima; many states, or many rows, make a round costly.
        most = min(self.states * (self.states - 1), 160 / self.states**2) * min(1.0, 400 / views.rows)
        rounds = 0
        while rounds < round(self.effort * min(most, self._summits.rivals * self.states / 2)):
            fresh = map(starts.aligned, islice(guesses, 2 * self.states))
            self._race(map(starts.climb_from, [*fresh, *islice(self._moves(views).splits(), 3 * self.states)]))
            rounds += 1

    def _race(self, entrants: Iterable[Climb]) -> None:
        """The highest goes first, so that the others soon have a mark to fall short of."""
        summits = self._summits
        for climb in sorted(entrants, key=lambda own: -own.point.objective):
            if not summits:
                self.best = climb
            climb.run(_MOST_ITERATIONS, _RACE_TOLERANCE, roughly=True, until=self._is_in_vain)
            if known := summits.ahead_of(climb):
                known.arrivals += 1
            elif not self._is_hopeless(climb):
                summits.add(climb)
                self.best = summits[0].climb

    def _is_in_vain(self, climb: Climb) -> bool:
        return len(climb.history) > 2 and (self._is_hopeless(climb) or self._summits.ahead_of(climb) is not None)

    def _is_hopeless(self, climb: Climb) -> bool:
        if not self._summits or len(climb.history) <= _FEWEST_ITERATIONS:
            return False
        best = self._summits[0]
        # Where the best took many iterations, as it does if the states overlap, a slow climb may yet go far.
        hope = max(_LEAST_HOPE, len(best.climb.history) / 2)
        return best.standing.is_sound and climb.point.objective + hope * climb.pace < best.standing.height - _BEHIND


def _sample(data: Data, rows: int) -> Data:
    """A channel that rests in all of the sample keeps the mean and the spread that it has in the whole."""
    sample = thinned(data, rows)
    if sample.moments is not None:
        return sample
    resting = ~(np.fmin.reduce(sample.values) < np.fmax.reduce(sample.values))
    moments = np.full((2, len(resting)), np.nan)
    for channel in np.flatnonzero(resting):
        if len(column := data.values[np.isfinite(data.values[:, channel]), channel]) and np.ptp(1.0 * column):
            moments[:, channel] = column.mean(dtype=np.float64), column.std(dtype=np.float64)
    return sample.replaced(moments=moments) if resting.any() else sample
