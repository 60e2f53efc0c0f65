"""The search for the best model: race many starts, rearrange the winner's states, and finish on all the data."""

from collections.abc import Iterable
from itertools import islice

import numpy as np

from wonham.data.excerpt import thinned
from wonham.learn.climbing import Climb
from wonham.learn.clusters import Views
from wonham.learn.moves import rearranged
from wonham.learn.problem import Problem
from wonham.learn.soundness import is_sound
from wonham.learn.starts import Starts

# Each heat of a race: how many iterations it runs, and what share of the field goes on.
_HEATS = [(4, 0.4), (8, 0.35), (40, 0.0)]
_RACE_TOLERANCE = 2e-3
_BETTER = 0.02  # nats; a smaller gain is the same optimum
_ROWS_A_STATE = 4000  # of the sample that a search on long data begins with
# While racing, keep every start state alive: which is best is not known until the other parameters have settled.
_OPEN_START = 0.02


class Search:
    """`best` is at all times the best climb so far, so an interruption loses little."""

    def __init__(self, neutral: Climb, effort: float, random: np.random.Generator) -> None:
        self.problem, self.effort, self.random = neutral.problem, effort, random
        self.states = len(self.problem.process.states)
        self.best = neutral

    def run(self) -> None:
        problem = self.problem
        if self.states == 1 or (problem.labels is not None and problem.labels.max() < self.states):
            self.best = Starts(problem, self.random).climb_from(np.zeros(problem.data.n_rows, np.int64))
            return
        rows = int(_ROWS_A_STATE * self.states * self.effort**0.5)
        stages = [problem.data] if problem.data.n_rows <= 2 * rows else [thinned(problem.data, rows), problem.data]
        for data in stages:
            stage = Problem(problem.process, data, problem.settings, problem.on_pass, open_start=_OPEN_START)
            starts, views = Starts(stage, self.random), Views(stage.process.emission.features(stage.training))
            if data is stages[0]:
                finalists = self._race(self._first_field(starts, views))
                self._rearrange(starts, views, int(self.effort * 2 * self.states**2))
            else:
                values = [climb.point.values for climb in [self.best, *finalists[1:3]]]
                self.best = Climb(stage, stage.evaluate(values[0]))
                self._race([self.best, *(Climb(stage, stage.evaluate(others)) for others in values[1:])])
                self._rearrange(starts, views, int(self.effort * self.states))

    def _first_field(self, starts: Starts, views: Views) -> Iterable[Climb]:
        guesses = islice(views.guesses(self.states, self.random), max(2, round(self.effort * (4 + 3 * self.states))))
        if starts.problem.labels is not None:
            yield Climb(starts.problem, starts.problem.evaluate(starts.neutral))
        seen = set()
        for guess in map(starts.aligned, guesses):
            if (key := guess.tobytes()) not in seen:
                seen.add(key)
                yield starts.climb_from(guess)

    def _rearrange(self, starts: Starts, views: Views, budget: int) -> None:
        """Try moves from the best model, and again from any that improves on it, until `budget` in a row fail."""
        for _ in range(4 * self.states):
            incumbent = self.best
            laws = incumbent.problem.evaluate(incumbent.point.values, laws=True).laws
            moves = islice(rearranged(laws, views, self.random), budget)
            while self._standing(self.best) <= self._standing(incumbent, _BETTER):
                if not (field := [starts.climb_from(guess) for guess in islice(moves, 2 * self.states)]):
                    return
                self._race(field, incumbent)

    def _race(self, entrants: Iterable[Climb], incumbent: Climb | None = None) -> list[Climb]:
        field = list(entrants)
        for iterations, share in _HEATS:
            for climb in field:
                climb.run(iterations, _RACE_TOLERANCE, roughly=True)
                if climb.problem is not self.best.problem or self._standing(climb) > self._standing(self.best):
                    self.best = climb
            field.sort(key=self._standing, reverse=True)
            field = field[: max(2, round(share * len(field)))] if share else field
        return field

    @staticmethod
    def _standing(climb: Climb, margin: float = 0.0) -> tuple[bool, float]:
        """Any sound model beats one with a collapsed state, whose likelihood can be as high as it likes."""
        point = climb.point
        return point.objective > -np.inf and is_sound(climb.problem, point), point.objective + margin
