"""The search for the best model: race many starts, rearrange the winner's states, and finish on all the data."""

from collections.abc import Iterable, Iterator
from itertools import islice

import numpy as np

from wonham.arrays import IntArray
from wonham.data.excerpt import thinned
from wonham.learn.climbing import Climb, Reason
from wonham.learn.clusters import Views
from wonham.learn.moves import rearranged
from wonham.learn.problem import Problem
from wonham.learn.soundness import standing
from wonham.learn.starts import Starts

# Each heat of a race: how many iterations it runs, and what share of the field goes on.
_HEATS = [(4, 0.4), (8, 0.35), (40, 0.0)]
_CLOSE_HEATS = [(12, 0.25), (40, 0.0)]  # among optima that are nearly as good, the first iterations say little
_RACE_TOLERANCE = 2e-3
_BETTER = 0.02  # nats; a smaller gain is the same optimum
_CLOSE = 4.0  # nats
_ROWS_A_STATE = 4000  # of the sample that a search on long data begins with
# While racing, keep every start state alive: which is best is not known until the other parameters have settled.
_OPEN_START = 0.02


class Search:
    """`best` is at all times the best climb so far, so an interruption loses little."""

    def __init__(self, neutral: Climb, effort: float, random: np.random.Generator) -> None:
        self.problem, self.effort, self.random = neutral.problem, effort, random
        self.states = len(self.problem.process.states)
        self.best = neutral
        self._summits: list[float] = []

    @property
    def has_choices(self) -> bool:
        """Whether any row's state is in doubt."""
        labels = self.problem.labels
        return self.states > 1 and (labels is None or bool(labels.max() >= self.states))

    def run(self) -> None:
        problem = self.problem
        if not self.has_choices:
            self.best = Starts(problem, self.random).climb_from(np.zeros(problem.data.n_rows, np.int64))
            return
        rows = int(_ROWS_A_STATE * self.states * self.effort**0.5)
        stages = [problem.data] if problem.data.n_rows <= 2 * rows else [thinned(problem.data, rows), problem.data]
        for data in stages:
            stage = Problem(problem.process, data, problem.settings, problem.on_pass, open_start=_OPEN_START)
            starts, views = Starts(stage, self.random), Views(stage.process.emission.features(stage.training))
            if data is stages[0]:
                guesses = views.guesses(self.states, self.random)
                finalists = self._race(self._first_field(starts, guesses))
                self._rearrange(starts, views, int(self.effort * 2 * self.states * min(self.states, 5)))
                self._persist(starts, views, guesses)
            else:
                values = [climb.point.values for climb in [self.best, *finalists[1:3]]]
                self.best = Climb(stage, stage.evaluate(values[0]))
                self._race([self.best, *(Climb(stage, stage.evaluate(others)) for others in values[1:])])
                self._rearrange(starts, views, int(self.effort * self.states))

    def _first_field(self, starts: Starts, guesses: Iterator[IntArray]) -> Iterable[Climb]:
        if starts.problem.labels is not None:
            yield Climb(starts.problem, starts.problem.evaluate(starts.neutral))
        seen = set()
        for guess in map(starts.aligned, islice(guesses, max(2, round(self.effort * (4 + 3 * self.states))))):
            if (key := guess.tobytes()) not in seen:
                seen.add(key)
                yield starts.climb_from(guess)

    def _moves(self, views: Views) -> Iterator[IntArray]:
        laws = self.best.problem.evaluate(self.best.point.values, laws=True).laws
        return rearranged(laws, views, self.random, seeks_rare=views.rows > _ROWS_A_STATE * self.states)

    def _rearrange(self, starts: Starts, views: Views, budget: int) -> None:
        """Try moves from the best model, and again from any that improves on it, until `budget` in a row fail."""
        for _ in range(4 * self.states):
            incumbent, moves = self.best, islice(self._moves(views), budget)
            while _standing(self.best) <= _standing(incumbent, _BETTER):
                if not (field := [starts.climb_from(guess) for guess in islice(moves, 2 * self.states)]):
                    return
                self._race(field)

    def _persist(self, starts: Starts, views: Views, guesses: Iterator[IntArray]) -> None:
        """Where the data hardly tells two optima apart there are usually more, and the best may be easy to miss."""
        # Few states have few optima; many states, or many rows, make a round costly.
        rounds = self.effort * min(self.states * (self.states - 1), 160 / self.states**2) * min(1.0, 400 / views.rows)
        top = self.best.point.objective
        if any(2 * _BETTER < abs(top - summit) < _CLOSE for summit in self._summits):
            for _ in range(round(rounds)):
                fresh = map(starts.aligned, islice(guesses, 3 * self.states))
                field = [*fresh, *islice(self._moves(views), 2 * self.states)]
                self._race(map(starts.climb_from, field), _CLOSE_HEATS)

    def _race(self, entrants: Iterable[Climb], heats: list[tuple[int, float]] = _HEATS) -> list[Climb]:
        field = list(entrants)
        for iterations, share in heats:
            standings = {climb: self._advance(climb, iterations) for climb in field}
            field.sort(key=standings.__getitem__, reverse=True)
            field = field[: max(2, round(share * len(field)))] if share else field
        return field

    def _advance(self, climb: Climb, iterations: int) -> tuple[bool, float]:
        if (
            climb.reason is Reason.ITERATIONS
            and climb.run(iterations, _RACE_TOLERANCE, roughly=True).reason is Reason.CONVERGED
        ):
            self._summits.append(climb.point.objective)
        reached = _standing(climb)
        if climb.problem is not self.best.problem or reached > _standing(self.best):
            self.best = climb
        return reached


def _standing(climb: Climb, margin: float = 0.0) -> tuple[bool, float]:
    is_sound, height = standing(climb.problem, climb.point)
    return is_sound, height + margin
