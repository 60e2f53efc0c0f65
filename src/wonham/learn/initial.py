"""How a fit treats the distribution of the first state.

Plain maximum likelihood puts all of it on the states in which the training sequences began, so a model fitted to one
sequence would insist that every new one begins alike. Under "auto" the start is instead a weighted mean: the states'
shares of all the rows, and the sequences' first states with the weight (n - 1) / (n + 2) for n sequences.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np
lazy from scipy.sparse import csr_array

from wonham.chains import source_states
from wonham.common.arrays import Array, FloatArray
from wonham.data import Data, Partitioned
from wonham.errors import DataError, ModelError
from wonham.inference import Process
from wonham.learn.collapse import expected_moves, moves_between
from wonham.learn.objective import Objective, Point, Settings
from wonham.learn.optimiser import Limits, OptimiserRun, Reason
from wonham.parameters import Values, held_values, tie_lists

RULES = ("auto", "free", "stationary", "observed")
_PRIOR_SEQUENCES = 3  # what the shares of the rows are worth, against all the sequences but one
_SAME = 1e-6  # of two sets of shares
_NEVER = 0.01  # expected moves
_ROUGH_TOLERANCE = 1e-3  # of the run that only has to find the shares


def rule_of(initial: Any, settings: Settings) -> str:
    """Return one of RULES, or "known". A start that the settings name is left to the user, and so is "free"."""
    if not (isinstance(initial, str) and initial in RULES):
        return "known"
    paths = [*held_values(settings.fixed)]
    for tie in tie_lists(settings.shared):
        paths += tie if isinstance(tie, list) else [tie]
    for setting in (settings.pseudocount, settings.priors):
        paths += setting if isinstance(setting, Mapping) else ()
    is_named = any(str(path).partition("[")[0].strip() == "initial" for path in paths)
    if is_named and initial == "observed":
        raise ModelError("With initial='observed' the start is not fitted, so it takes no restriction or prior.")
    return "free" if is_named and initial == "auto" else initial


def with_start_rule(
    process: Process, data: Data | Partitioned, settings: Settings, initial: Any, is_search: bool
) -> tuple[Process, Settings]:
    """Return the form of model and the settings that `initial` asks for. Under "auto" the start keeps its form."""
    rule, even = rule_of(initial, settings), np.full(len(process.states), 1 / len(process.states))
    if process.dynamics.has_own_start:
        if rule not in ("auto", "free"):
            raise ModelError(
                f"A {type(process.dynamics).__name__} chain has its start among its own parameters, so initial must be "
                f"'auto' or 'free', not {initial!r:.60}. Hold parameters with fixed=."
            )
        return process, settings
    if rule == "auto" and process.dynamics.has_default_start and is_search:
        rule = "stationary"  # which leaves the start out, so the chain supplies it
    start: Any = None if rule == "stationary" else initial
    if rule == "known":
        settings = settings.holding({"initial": None})
    elif rule == "observed":
        _require_first_labels(process, data)
        start, settings = even, settings.holding({"initial": None})._replace(is_conditional=True)
    elif rule != "stationary":
        has_values = held_values(settings.fixed).get("initial") is not None
        if process.start.initial is not None or not (initial == "free" or has_values):
            return process, settings
        # Zeros in a start that followed from the chain are not the user's, so the fit need not keep them.
        start = process.initial if process.initial is not None and process.initial.all() else even
    return process.starting_from(start), settings


def as_asked(settings: Settings, form: Process) -> tuple[Settings, Any]:
    """Return the settings and the `initial` under which a finished fit's form is fitted alike to other data."""
    fixed = held_values(settings.fixed)
    if not settings.derives_start and fixed.get("initial", ()) is not None:
        return settings, "stationary" if form.start.initial is None else "free"
    fixed.pop("initial", None)
    initial = "observed" if settings.is_conditional else "auto" if settings.derives_start else form.start.initial
    return settings._replace(fixed=fixed, start_counts=0.0, is_conditional=False, derives_start=False), initial


def _require_first_labels(process: Process, data: Data | Partitioned) -> None:
    if isinstance(data, Partitioned):
        raise DataError("initial='observed' needs the data in memory, not in partitions.")
    labels, rows = process.known_states(data)[0], data.first_rows()
    if len(unknown := rows if labels is None else rows[labels[rows] == len(process.states)]):
        raise DataError(
            f"initial='observed' needs a label on each sequence's first row, and {data.place(unknown[0])} has none "
            "that names a single state."
        )


def count_sequences(data: Data | Partitioned) -> float:
    """Count the sequences. Weights count copies, but small ones do not make many sequences into one."""
    if data.weights is None:
        return float(np.count_nonzero(data.lengths))
    weights = (data.lengths > 0) * data.weights
    return max(float(weights.sum()), float(np.count_nonzero(weights)))


def first_limits(objective: Objective, rule: str, limits: Limits) -> Limits:
    """Return the limits of the run before `with_final_start`, which may be rough if it has only to find the shares."""
    return (limits[0], max(limits[1], _ROUGH_TOLERANCE)) if _is_set_from_shares(objective, rule) else limits


def with_one_in_hand(objective: Objective, rule: str, limits: Limits) -> Limits:
    """Return limits that leave an iteration for `with_final_start`, whose first pass would otherwise be extra."""
    return (limits[0] - 1, limits[1]) if limits[0] > 1 and _is_replaced(objective, rule) and rule == "auto" else limits


def learns_start(objective: Objective, rule: str) -> bool:
    """Say whether the fitted start owes anything to the sequences' first rows, or is given."""
    return "initial" in objective.blocks and not _is_set_from_shares(objective, rule)


def _is_set_from_shares(objective: Objective, rule: str) -> bool:
    return rule == "auto" and _is_replaced(objective, rule) and count_sequences(objective.data) <= 1


def _is_replaced(objective: Objective, rule: str) -> bool:
    return rule == "observed" or (
        rule == "auto" and "initial" in objective.blocks and objective.blocks["initial"].size > 0
    )


def with_final_start(run: OptimiserRun, rule: str, limits: Limits, method: str = "auto") -> OptimiserRun:
    """Set the start by the rule, and let the other parameters settle with it held."""
    objective, point = run.objective, run.point
    if not _is_replaced(objective, rule) or point.objective == -np.inf:
        return run
    if rule == "observed":
        return _holding(objective, run, point.expectations.first / point.expectations.first.sum(), limits, method)
    shares, count = _shares(objective, point), count_sequences(objective.data)
    if weight := (count - 1) / (count - 1 + _PRIOR_SEQUENCES):
        run = _holding(objective, run, weight * point.values["initial"] + (1 - weight) * shares, limits, method)
        # The same start is the mode under these pseudocounts, which gives it a standard error.
        run.objective = objective.under(
            objective.settings._replace(start_counts=shares * count * (1 - weight) / weight, derives_start=True)
        )
        return run
    run = _holding(objective, run, shares, limits, method)
    if run.reason is Reason.CONVERGED and abs((settled := _shares(objective, run.point)) - shares).max() > _SAME:
        run = _holding(objective, run, settled, limits, method)
    run.notes.append("One sequence cannot teach the start, so it is set from the states' shares of the rows.")
    return run


def _holding(objective: Objective, run: OptimiserRun, initial: FloatArray, limits: Limits, method: str) -> OptimiserRun:
    """Carry the run on with the start held at `initial`."""
    held = objective.under(objective.settings.holding({"initial": initial})._replace(derives_start=True))
    start, left = {"initial": held.blocks["initial"].start}, 0 if run.reason is Reason.INTERRUPTED else limits[0]
    # The new start needs a pass over the data in any case, so where it can that pass also takes an iteration.
    stepped = _em_step(objective, run.point) if left > 0 and method == "auto" else None
    final = OptimiserRun(held, (stepped or run.point.values) | start)
    if stepped and final.point.objective == -np.inf:
        stepped, final = None, OptimiserRun(held, run.point.values | start)
    # Iterations that owed their likelihood to the start that is now given up are no part of the way to this model.
    final.history[:0] = [value for value in (run.history if stepped else run.history[:-1]) if value <= final.history[0]]
    final.notes, final.reason = run.notes, Reason.ITERATIONS if run.reason is Reason.CONVERGED else run.reason
    return final if left <= 0 else final.finish((left - bool(stepped), limits[1]), method)


def _em_step(objective: Objective, point: Point) -> Values | None:
    """Return the M-step, if it has a closed form that is sure to go uphill."""
    if objective.vector.is_restricted or objective.priors.densities or not (chain := objective.chain_m_step(point)):
        return None
    return (emission := objective.emission_m_step(point)) and chain | emission


def _shares(objective: Objective, point: Point) -> FloatArray:
    """Return the states' shares of the rows, among the states that a sequence may begin in."""
    rows = objective.blocks["initial"].free * (point.expectations.occupancy + 1e-9)
    if (moves := point.dynamics.possible_moves()) is not None:
        rows = _among(rows, source_states(moves))
    # Where the data never returns to its first states, a new sequence may begin in those, or may begin anywhere.
    shares = (rows / rows.sum() + _among(rows, source_states(_moves_made(point)))) / 2
    return objective.blocks["initial"].settled(shares)


def _among(rows: FloatArray, chosen: Array) -> FloatArray:
    rows = among if np.count_nonzero(among := rows * chosen) else rows
    return rows / rows.sum()


def _moves_made(point: Point) -> Any:
    sums, states = point.expectations, point.dynamics.n_states
    if states <= 256:
        return expected_moves(sums, np.arange(states)) > _NEVER
    return csr_array((sums.counts, moves_between(sums)), shape=(states, states)) > _NEVER
