"""Give a fit's states the numbers that they have in another model, since a likelihood does not depend on them."""

import numpy as np

from wonham.common.arrays import FloatArray, IntArray, above_zero
from wonham.errors import DataError
from wonham.inference import Process
from wonham.learn.optimiser import OptimiserRun
from wonham.learn.ordering import renumbered
from wonham.results import Smoothed, infer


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
    from scipy.optimize import linear_sum_assignment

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
