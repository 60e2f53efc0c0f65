"""Variational Bayes: raise a lower bound on the evidence, by turns over the paths and over the parameters."""

from typing import NamedTuple

import numpy as np

from wonham.common.arrays import frozen
from wonham.learn.bayes.problem import BayesianOptions, BayesianProblem, Counts, ParameterDistribution, dense_chain
from wonham.learn.bayes.results import VariationalFit
from wonham.learn.optimiser import Reason
from wonham.learn.progress import Progress
from wonham.parameters import Seed, checked_limits, flag, generator

FELL = "a step lowered the bound"
_ROUNDING = 1e-11  # of the bound, relative
_EMPTY = 1e-3  # expected rows
# Each heat of the race among the models with one state fewer: its iterations, and how many go on.
_HEATS = [(2, 3), (8, 1), (40, 1)]
_RACE_TOLERANCE = 1e-2
_PATIENCE = 2  # how many prunings in a row may fail to beat the best bound


class Step(NamedTuple):
    posterior: ParameterDistribution
    counts: Counts
    bound: float


class Ascent:
    """One run of coordinate ascent. `step` is always the best so far, so it can be stopped and carried on."""

    def __init__(self, problem: BayesianProblem, posterior: ParameterDistribution) -> None:
        self.problem, self.step = problem, _step(problem, posterior)
        self.history = [self.step.bound]
        self.reason: str = Reason.ITERATIONS

    @classmethod
    def starting(cls, problem: BayesianProblem, random: np.random.Generator) -> Ascent:
        return cls(problem, problem.posterior(problem.counts_at(problem.start_values(random))))

    def iterate(self, iterations: int, tolerance: float) -> Ascent:
        """Take at most `iterations` more, until one gains less than `tolerance`."""
        self.reason = Reason.ITERATIONS
        for _ in range(iterations):
            before = self.step
            step = _step(self.problem, self.problem.posterior(before.counts))
            if (gain := step.bound - before.bound) >= 0:
                self.step = step
                self.history.append(step.bound)
            if not gain >= tolerance:
                is_rounding = gain > -_ROUNDING * (abs(before.bound) + before.counts.occupancy.sum())
                self.reason = Reason.CONVERGED if is_rounding else FELL
                break
        return self


def _step(problem: BayesianProblem, posterior: ParameterDistribution) -> Step:
    """Take the variational E-step. The best distribution over paths is that of a trellis of weights exp E[log p]."""
    chain = dense_chain(posterior.initial.weights(), posterior.transition.weights())
    counts = problem.counts(chain, *posterior.emission.averaged(problem.form.emission, problem.prepared.training))
    return Step(posterior, counts, counts.log_total - posterior.divergence(problem.prior))


def _bound(ascent: Ascent) -> float:
    return ascent.step.bound


class Pruning:
    """Takes states away while that raises the bound. `best` is at all times the best ascent so far.

    Iterating alone empties a spare state only very slowly, or never, when it shares a regime with another.
    """

    def __init__(self, first: Ascent, max_iterations: int) -> None:
        self.best, self._max_iterations = first, max_iterations

    def run(self, random: np.random.Generator) -> None:
        """Prune, and then search afresh: the best model with many states need not contain the best with few."""
        states = self.best.problem.states
        self._descend(self._settled(self.best))
        while (problem := self.best.problem).options.is_search and 1 < problem.states < states:
            fresh, states = self._settled(Ascent.starting(problem, random)), problem.states
            if _bound(fresh) > _bound(self.best) + 10 * _RACE_TOLERANCE:
                self._adopt(fresh)
                self._descend(fresh)

    def _settled(self, ascent: Ascent, iterations: int = _HEATS[-1][0]) -> Ascent:
        return ascent.iterate(min(iterations, self._max_iterations), _RACE_TOLERANCE)

    def _adopt(self, ascent: Ascent) -> None:
        ascent.history = [*self.best.history, _bound(ascent)]
        self.best = ascent

    def _descend(self, ascent: Ascent) -> None:
        failures = 0
        while failures < _PATIENCE and (field := self._smaller(ascent)):
            for iterations, places in _HEATS:
                field = sorted((self._settled(candidate, iterations) for candidate in field), key=_bound, reverse=True)[
                    :places
                ]
            ascent, failures = field[0], failures + 1
            if _bound(ascent) >= _bound(self.best):
                self._adopt(ascent)
                failures = 0

    @staticmethod
    def _smaller(ascent: Ascent) -> list[Ascent]:
        """Drop all the empty states or, if there are none, each state in turn. Labelled states stay."""
        problem, (posterior, counts, _) = ascent.problem, ascent.step
        states, spare = np.arange(problem.states), problem.unlabelled
        empty = spare[counts.occupancy[spare] < _EMPTY * min(1.0, counts.occupancy.max())]
        choices = (np.delete(states, dropped) for dropped in ([empty] if len(empty) else spare))
        smaller = (Ascent(problem.taking(kept), posterior.taking(kept)) for kept in choices if len(kept))
        return [candidate for candidate in smaller if _bound(candidate) > -np.inf]


def fit_variational(
    options: BayesianOptions, prune: bool, seed: Seed, max_iterations: int, tolerance: float
) -> VariationalFit:
    """Do the work of `wonham.variational`."""
    prune = flag(prune, "prune")
    (iterations, gain), random = checked_limits(max_iterations, tolerance), generator(seed)
    with Progress(hint="") as progress:
        whole = BayesianProblem.of(options, progress)
        pruning = Pruning(Ascent.starting(whole, random), iterations)
        try:
            if prune:
                pruning.run(random)
            pruning.best.iterate(iterations, gain)
        except KeyboardInterrupt:
            pruning.best.reason = Reason.INTERRUPTED

    best = pruning.best
    problem, (posterior, counts, _) = best.problem, best.step
    order, note = problem.ranked(posterior.estimate())
    form, posterior = problem.form, posterior.taking(order)
    if options.is_search and whole.form.states.is_default and whole.is_exchangeable:
        form = whole.taking(np.arange(problem.states)).form  # the numbers meant nothing, so leave no gaps in them
    return VariationalFit(
        model=problem.model_at(form, posterior.estimate()),
        prior=problem.prior.frozen(),
        posterior=posterior.frozen(),
        history=frozen(np.array(best.history)),
        reason=str(best.reason),
        n_pruned=whole.states - problem.states,
        shares=counts.occupancy[order] / counts.occupancy.sum(),
        note=note,
    )
