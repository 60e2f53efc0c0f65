"""Give a fit's states the numbers that they have in another model, since a likelihood does not depend on them."""

import numpy as np
lazy from scipy.optimize import linear_sum_assignment

from wonham.common.arrays import FloatArray, IntArray, above_zero
from wonham.errors import DataError
from wonham.inference import Process
from wonham.learn.optimiser import OptimiserRun
from wonham.learn.ordering import lasting_ordering, orderings_of, renumbered
from wonham.results import Smoothed, infer

_SORTED = "The states are in order of"


class StateKeeper:
    """Keeps each state's meaning through fits to one window of data after another."""

    def __init__(self, is_start_derived: bool) -> None:
        self._is_start_derived = is_start_derived
        self._ordering: int | None = None
        self._previous: Process | None = None

    def align(self, run: OptimiserRun) -> None:
        """Sort the run's states as the first run's are or, where no one order suits, match them to the last run's."""
        if self._previous is None:
            self._ordering = lasting_ordering(run)
        if self._ordering is not None:
            ordering = orderings_of(run)[self._ordering]
            self._renumber(run, run.point.dynamics.state_order(ordering.ranks), f"in order of {ordering.words}")
        elif self._previous is not None:
            self._renumber(run, matching_order(run, self._previous), "matched to those of the fit before")
        self._previous = run.objective.process_at(run.point)

    def _renumber(self, run: OptimiserRun, order: IntArray, how: str) -> None:
        if run.objective.has_exchangeable_states and renumber(run, order, self._is_start_derived):
            run.notes = [f"The states are {how}." if note.startswith(_SORTED) else note for note in run.notes]


def matching_order(run: OptimiserRun, reference: Process) -> IntArray:
    """For each state of `reference`, find the run's state that explains the same rows of the run's data."""
    objective = run.objective
    if objective.has_exchangeable_states and len(reference.states) > 1:
        try:
            known = infer(Smoothed, reference, objective.data)._stored
        except DataError:  # the reference cannot explain these rows, and so says nothing of them
            return np.arange(len(reference.states))
        return best_assignment(known, objective.evaluate(run.point.values, posterior=True).posterior)
    return np.arange(len(reference.states))


def best_assignment(known: FloatArray, found: FloatArray) -> IntArray:
    """Pair each column of `known` with a column of `found`, so that the sum of their correlations is highest.

    Unlike the overlap of two states' rows, a correlation does not favour the states that have many.
    """
    known, found = known - known.mean(axis=0), found - found.mean(axis=0)
    sizes = np.sqrt(np.outer(np.einsum("tk,tk->k", known, known), np.einsum("tk,tk->k", found, found)))
    correlations = known.T @ found / above_zero(sizes)
    if len(set(nearest := correlations.argmax(axis=1))) == len(nearest):
        return nearest
    return linear_sum_assignment(correlations, maximize=True)[1]


def renumber(run: OptimiserRun, order: IntArray, is_start_derived: bool) -> bool:
    """Make state `order[k]` the run's state k, unless a restriction tells the states apart. Say whether it now is.

    A start that `is_start_derived` is held at values that came from the fit, and so it moves with the states.
    """
    objective, values = run.objective, run.point.values
    if (np.diff(order) == 1).all():
        return True
    if is_start_derived and "initial" in objective.blocks and not objective.blocks["initial"].size:
        objective = objective.under(objective.settings.holding({"initial": values["initial"][order]}))
        values = values | {"initial": objective.blocks["initial"].start[order.argsort()]}  # the same, to the last bit
    if not objective.has_exchangeable_states or (moved := renumbered(objective, values, order)) is None:
        return False
    run.objective, run.point = objective, objective.evaluate(moved)
    return True
