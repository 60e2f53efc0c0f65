"""How a fit treats the distribution of the first state.

Plain maximum likelihood puts all of it on the states in which the training sequences began, so a model fitted to one
sequence would insist that every new one begins alike. Under "auto" the start is instead a weighted mean: the states'
shares of all the rows, and the sequences' first states with the weight (n - 1) / (n + 2) for n sequences.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np

from wonham.chains import source_states
from wonham.common.arrays import Array, FloatArray
from wonham.data import Data, Partitioned, first_rows
from wonham.errors import DataError, ModelError
from wonham.inference import Process
from wonham.learn.climbing import Climb, Reason
from wonham.learn.finishing import finish
from wonham.learn.problem import Point, Problem, Settings
from wonham.parameters import held_values, tie_lists

RULES = ("auto", "free", "stationary", "observed")
_PRIOR_SEQUENCES = 3  # what the shares of the rows are worth, against all the sequences but one
_SAME = 1e-5  # of two sets of shares
_NEVER = 0.01  # expected moves
_ROUGH_TOLERANCE = 1e-3  # of the climb that only has to find the shares


def rule_of(initial: Any, settings: Settings) -> str:
    """One of RULES, or "known". A start that the settings name is the user's own to shape, and so is "free"."""
    if not (isinstance(initial, str) and initial in RULES):
        return "known"
    paths = [*held_values(settings.fixed), *np.hstack([[], *tie_lists(settings.shared)]).tolist()]
    for given in (settings.pseudocount, settings.priors):
        paths += given if isinstance(given, Mapping) else ()
    is_named = any(str(path).partition("[")[0].strip() == "initial" for path in paths)
    if is_named and initial == "observed":
        raise ModelError("With initial='observed' the start is not fitted, so it takes no restriction or prior.")
    return "free" if is_named and initial == "auto" else initial


def prepared(
    process: Process, data: Data | Partitioned, settings: Settings, initial: Any, is_search: bool
) -> tuple[Process, Settings]:
    """The form of model and the settings that `initial` asks for. Under "auto" the start keeps its form."""
    rule, even = rule_of(initial, settings), np.full(len(process.states), 1 / len(process.states))
    if rule == "auto" and process.dynamics.has_own_start and is_search:
        rule = "stationary"  # for such a chain, a start that is left out is its own
    start: Any = None if rule == "stationary" else initial
    if rule == "known":
        settings = settings.holding({"initial": None})
    elif rule == "observed":
        _require_first_labels(process, data)
        start, settings = even, settings.holding({"initial": None})._replace(given_first=True)
    elif rule != "stationary":
        has_values = held_values(settings.fixed).get("initial") is not None
        if process.start.initial is not None or not (initial == "free" or has_values):
            return process, settings
        # Zeros in a start that followed from the chain are not the user's, so the fit need not keep them.
        start = process.initial if process.initial is not None and process.initial.all() else even
    return process.starting_from(start), settings


def _require_first_labels(process: Process, data: Data | Partitioned) -> None:
    if isinstance(data, Partitioned):
        raise DataError("initial='observed' needs the data in memory, not in partitions.")
    labels, rows = data.label_codes(process.states), first_rows(data)
    if len(unknown := rows if labels is None else rows[labels[rows] == len(process.states)]):
        raise DataError(
            f"initial='observed' needs a label on each sequence's first row, and {data.place(unknown[0])} has none."
        )


def _sequences(data: Data | Partitioned) -> float:
    """Weights count copies, but small ones do not make many sequences into one."""
    weights = (data.lengths > 0) * (1.0 if data.weights is None else data.weights)
    return max(float(weights.sum()), float(np.count_nonzero(weights)))


def first_limits(problem: Problem, rule: str, limits: tuple[int, float]) -> tuple[int, float]:
    """For the climb before `with_final_start`, which need not be thorough if it learns nothing of the start."""
    is_rough = _is_replaced(problem, rule) and rule == "auto" and _sequences(problem.data) <= 1
    return (limits[0], max(limits[1], _ROUGH_TOLERANCE)) if is_rough else limits


def _is_replaced(problem: Problem, rule: str) -> bool:
    return rule == "observed" or (rule == "auto" and "initial" in problem.blocks and problem.blocks["initial"].size > 0)


def with_final_start(climb: Climb, rule: str, limits: tuple[int, float], method: str = "auto") -> Climb:
    """Set the start by the rule, and let the other parameters settle with it held."""
    problem, point = climb.problem, climb.point
    if not _is_replaced(problem, rule) or point.objective == -np.inf:
        return climb
    if rule == "observed":
        return _holding(problem, climb, point.expectations.first / point.expectations.first.sum(), limits, method)
    shares, count = _shares(problem, point), _sequences(problem.data)
    if weight := (count - 1) / (count - 1 + _PRIOR_SEQUENCES):
        climb = _holding(problem, climb, weight * point.values["initial"] + (1 - weight) * shares, limits, method)
        # The same start is the mode under these pseudocounts, which gives it a standard error.
        climb.problem = problem.under(problem.settings._replace(start_counts=shares * count * (1 - weight) / weight))
        return climb
    climb = _holding(problem, climb, shares, limits, method)
    if climb.reason is Reason.CONVERGED and abs((settled := _shares(problem, climb.point)) - shares).max() > _SAME:
        climb = _holding(problem, climb, settled, limits, method)
    climb.notes.append("One sequence cannot teach the start, so it is set from the states' shares of the rows.")
    return climb


def _holding(problem: Problem, climb: Climb, initial: FloatArray, limits: tuple[int, float], method: str) -> Climb:
    """The climb carried on with the start held at `initial`."""
    held = problem.under(problem.settings.holding({"initial": initial}))
    final = Climb(held, climb.point.values | {"initial": held.blocks["initial"].start})
    # Iterations that owed their height to the start that is now given up are no part of the way to this model.
    final.history[:0] = [height for height in climb.history[:-1] if height <= final.history[0]]
    final.notes, final.reason = climb.notes, Reason.ITERATIONS if climb.reason is Reason.CONVERGED else climb.reason
    return final if climb.reason is Reason.INTERRUPTED or limits[0] <= 0 else finish(final, limits, method)


def _shares(problem: Problem, point: Point) -> FloatArray:
    """Of the rows, among the states that a sequence may begin in."""
    rows = problem.blocks["initial"].free * (point.expectations.occupancy + 1e-9)
    if (moves := point.dynamics.possible_moves()) is not None:
        rows = _among(rows, source_states(moves))
    # Where the data never returns to its first states, a new sequence may begin in those, or may begin anywhere.
    shares = (rows / rows.sum() + _among(rows, source_states(_moves_made(point)))) / 2
    return problem.blocks["initial"].settled(shares)


def _among(rows: FloatArray, chosen: Array) -> FloatArray:
    rows = rows * chosen if rows[chosen].any() else rows
    return rows / rows.sum()


def _moves_made(point: Point) -> Any:
    sums, states = point.expectations, point.dynamics.n_states
    ends = [at if sums.owners is None else sums.owners[at] for at in (sums.pattern.sources, sums.pattern.targets)]
    if states <= 256:
        return np.bincount(ends[0] * states + ends[1], sums.counts, states**2).reshape(states, -1) > _NEVER
    from scipy.sparse import csr_array

    return csr_array((sums.counts, ends), shape=(states, states)) > _NEVER
