"""Variational Bayes: raise a lower bound on the evidence, by turns over the paths and over the parameters."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from wonham.learn.bayes.belief import Belief, Counts
from wonham.learn.bayes.study import Study, dense_chain
from wonham.learn.climbing import Reason
from wonham.parameters import Values

FELL = "a step lowered the bound"
_ROUNDING = 1e-11  # of the bound, relative
_EMPTY = 1e-3  # expected rows
# Each heat of the race among the models with one state fewer: its iterations, and how many go on.
_HEATS = [(2, 3), (8, 1), (40, 1)]
_RACE_TOLERANCE = 1e-2
_PATIENCE = 2  # how many prunings in a row may fail to beat the best bound


class Step(NamedTuple):
    posterior: Belief
    counts: Counts
    bound: float


class Ascent:
    """`step` is always the best so far, so an ascent can be stopped, looked at and carried on."""

    def __init__(self, study: Study, posterior: Belief) -> None:
        self.study, self.step = study, _step(study, posterior)
        self.history = [self.step.bound]
        self.reason: str = Reason.ITERATIONS

    @classmethod
    def from_values(cls, study: Study, values: Values) -> "Ascent":
        return cls(study, study.posterior(study.counts_at(values)))

    def run(self, iterations: int, tolerance: float) -> "Ascent":
        """At most `iterations` more, until one gains less than `tolerance`."""
        self.reason = Reason.ITERATIONS
        for _ in range(iterations):
            before = self.step
            step = _step(self.study, self.study.posterior(before.counts))
            if (gain := step.bound - before.bound) >= 0:
                self.step = step
                self.history.append(step.bound)
            if not gain >= tolerance:
                is_rounding = gain > -_ROUNDING * (abs(before.bound) + before.counts.occupancy.sum())
                self.reason = Reason.CONVERGED if is_rounding else FELL
                break
        return self


def _step(study: Study, posterior: Belief) -> Step:
    """The best distribution over paths is that of a trellis whose weights are exp E[log p]."""
    chain = dense_chain(posterior.initial.weights(), posterior.transition.weights())
    counts = study.counts(chain, *posterior.emission.averaged(study.form.emission, study.training))
    return Step(posterior, counts, counts.log_total - posterior.divergence(study.prior))


def _bound(ascent: Ascent) -> float:
    return ascent.step.bound


class Pruning:
    """Takes states away while that raises the bound. `best` is at all times the best ascent so far.

    Iterating alone empties a spare state only very slowly, or never, when it shares a regime with another.
    """

    def __init__(self, first: Ascent, max_iterations: int) -> None:
        self.best, self._max_iterations = first, max_iterations

    def run(self, search: Callable[[Study], Values] | None) -> None:
        """The best model with many states need not contain the best with few, so `search` looks afresh at the end."""
        states = self.best.study.states
        self._descend(self._settled(self.best))
        while search is not None and 1 < (study := self.best.study).states < states:
            rival, states = self._settled(Ascent.from_values(study, search(study))), study.states
            if _bound(rival) > _bound(self.best) + 10 * _RACE_TOLERANCE:
                self._crown(rival)
                self._descend(rival)

    def _settled(self, ascent: Ascent, iterations: int = _HEATS[-1][0]) -> Ascent:
        return ascent.run(min(iterations, self._max_iterations), _RACE_TOLERANCE)

    def _crown(self, ascent: Ascent) -> None:
        ascent.history = [*self.best.history, _bound(ascent)]
        self.best = ascent

    def _descend(self, ascent: Ascent) -> None:
        failures = 0
        while failures < _PATIENCE and (field := self._smaller(ascent)):
            for iterations, places in _HEATS:
                field = sorted((self._settled(own, iterations) for own in field), key=_bound, reverse=True)[:places]
            ascent, failures = field[0], failures + 1
            if _bound(ascent) >= _bound(self.best):
                self._crown(ascent)
                failures = 0

    @staticmethod
    def _smaller(ascent: Ascent) -> list[Ascent]:
        """Without all the empty states or, if there are none, without each state in turn. Labelled ones stay."""
        study, (posterior, counts, _) = ascent.study, ascent.step
        states, spare = np.arange(study.states), study.unlabelled
        empty = spare[counts.occupancy[spare] < _EMPTY * min(1.0, counts.occupancy.max())]
        choices = (np.delete(states, dropped) for dropped in ([empty] if len(empty) else spare))
        smaller = (Ascent(study.taking(kept), posterior.taking(kept)) for kept in choices if len(kept))
        return [own for own in smaller if _bound(own) > -np.inf]
