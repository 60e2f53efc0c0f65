"""A fit, written out for a person to read."""

import math
from collections.abc import Callable, Iterator
from contextlib import suppress
from itertools import islice
from textwrap import fill
from typing import Any

import numpy as np

from wonham.common.arrays import FloatArray
from wonham.common.names import listed
from wonham.data import describe
from wonham.errors import ModelError
from wonham.learn.problem import Problem
from wonham.learn.uncertainty import Uncertainty, by_path, cost_of_pass, derived
from wonham.parameters import MULTIPLE, NON_NEGATIVE, Values, as_shown, shown_durations
from wonham.show import printable, table

_BUDGET = 2e9  # about two seconds for the standard errors, and as much for the profiles
_WIDTH = 120  # of the notes
_MOST_PARAMETERS = 300  # for standard errors
_STATES_SHOWN, _ENTRIES_SHOWN, _PATHS_SHOWN, _MATRIX_SHOWN = 12, 16, 20, 8


class Summary(str):
    """Text that shows as itself at a prompt."""

    __slots__ = ()

    def __repr__(self) -> str:
        return str(self)


def counted(count: float, noun: str) -> str:
    return f"{count:,.10g} {noun}{'s' * (count != 1)}"


def errors_are_cheap(problem: Problem) -> bool:
    return problem.n_parameters <= _MOST_PARAMETERS and 2 * problem.n_parameters * cost_of_pass(problem) <= _BUDGET


def summarise(
    fit: Any, problem: Problem, values: Values, occupancy: FloatArray, uncertainty: Callable[[], Uncertainty]
) -> Summary:
    estimates, notes = (
        by_path(problem, shown := _as_shown(problem, values), derived(problem, shown)),
        list(_warnings(fit)),
    )
    columns = {"estimate": estimates}
    if errors_are_cheap(problem):
        errors, (lower, upper) = uncertainty().standard_errors(), uncertainty().intervals(0.95, _BUDGET)
        columns |= {"std error": errors, "2.5%": lower, "97.5%": upper}
        if any(np.isnan(own).any() for own in errors.values()):
            notes.append("-: on a boundary, where the interval is one-sided, or not determined by the data.")
    else:
        notes.append("Standard errors are left out for a fit of this size; standard_errors() works them out.")
    heading = (
        f"{counted(len(occupancy), 'state')}, {type(fit.model.emission).__name__} emission, "
        f"{counted(fit.n_observations, 'observation')} in {counted(problem.data.n_sequences, 'sequence')}\n"
        f"log-likelihood {fit.log_likelihood:.3f}, {counted(fit.n_parameters, 'free parameter')}, "
        f"AIC {fit.aic:.3f}, BIC {fit.bic:.3f}\nstopped: {fit.reason}"
    )
    whole = problem.process.dynamics.shown(estimates)
    notes.insert(0, printable(describe(problem.data, problem.process.columns)))
    remarks = "\n".join(fill(note, _WIDTH, break_long_words=False, break_on_hyphens=False) for note in notes if note)
    parts = [heading, _states(fit.model, occupancy, whole), _parameters(problem, columns), remarks]
    return Summary("\n\n".join(filter(None, parts)))


def _as_shown(problem: Problem, values: Values) -> Values:
    """With 0 for a probability or a rate that the fit has only been approaching 0 with."""
    shown = {}
    for key, block in problem.blocks.items():
        domain = MULTIPLE if block.domain is NON_NEGATIVE and block.parameter.between_states else block.domain
        shown[key] = np.where(block.free, as_shown(values[key], domain), values[key])
    return shown


def _warnings(fit: Any) -> Iterator[str]:
    yield from map(printable, fit.notes)
    if not fit.converged and not fit.diverged_parameters:
        yield "The fit has not converged, so these may not be the best estimates."
    if fit.unused_states:
        yield printable(f"Unused states, in which no row is expected: {listed(fit.unused_states)}.")
    if fit.collapsed_states:
        yield printable(
            f"Collapsed states, whose spread has shrunk to nothing: {listed(fit.collapsed_states)}. They repeat one "
            "value, so their spread is held at the data's resolution, on which the log-likelihood depends."
        )
    if fit.diverged_parameters:
        yield printable(
            f"Diverged parameters: {listed(fit.diverged_parameters)}. The data sets no limit to these slopes, "
            "so their sizes mean nothing. Use fewer inputs, or give priors=."
        )


def _states(model: Any, occupancy: FloatArray, estimates: Values) -> str:
    count = len(model.states)
    columns: list[tuple[str, Any]] = [("state", model.states), ("share", as_shown(occupancy / occupancy.sum()))]
    with suppress(ModelError):  # not every chain has durations of its own
        durations = shown_durations(model.expected_durations(), model._process.dynamics.is_continuous)
        columns.append(("duration", list(map(_number, durations))))
    if count <= _MATRIX_SHOWN and np.shape(matrix := estimates.get("transition", ())) == (count, count):
        columns += [(f"to {name}", column) for name, column in zip(model.states, np.asarray(matrix).T, strict=True)]
    more = f"\nand {count - _STATES_SHOWN:,} more" if count > _STATES_SHOWN else ""
    return table([(title, cells[:_STATES_SHOWN]) for title, cells in columns]) + more


def _parameters(problem: Problem, columns: dict[str, Values]) -> str:
    rows, estimates = [], columns["estimate"]
    for path in islice(estimates, _PATHS_SHOWN):
        key, _ = problem.paths.parts.get(path, (None, None))
        moves = key and estimates[path].ndim == 2 and problem.parameters[key].moves
        present = moves.targets >= 0 if moves else np.ones(estimates[path].shape, bool)
        if key is not None:  # a zero that was never fitted says nothing, and would crowd out the rest
            present = present & ((estimates[path] != 0) | _is_fitted(problem, path, present.shape))
        for position in np.flatnonzero(present)[:_ENTRIES_SHOWN]:
            index = tuple(map(int, np.unravel_index(position, present.shape)))
            rows.append(
                [problem.paths.label(path, index), *_cells(*(float(own[path][index]) for own in columns.values()))]
            )
        if (more := present.sum() - _ENTRIES_SHOWN) > 0:
            rows.append([f"and {more:,} more", *[""] * len(columns)])
    if (more := len(estimates) - _PATHS_SHOWN) > 0:
        rows.append([f"and {counted(more, 'more parameter')}", *[""] * len(columns)])
    return table(list(zip(["parameter", *columns], zip(*rows, strict=True), strict=True))) if rows else ""


def _is_fitted(problem: Problem, path: str, shape: tuple[int, ...]) -> Any:
    key, part = problem.paths.parts[path]
    free = problem.blocks[key].free[part]
    return free if free.shape == shape else True


def _cells(estimate: float, *uncertainty: float) -> list[str]:
    if not uncertainty:
        return [_number(estimate, 6)]
    error, lower, upper = uncertainty
    if error == 0:
        return [_number(estimate), "fixed", "", ""]
    # An estimate far from zero needs more digits to tell it from its limits.
    digits = min(15, max(4, 2 + math.ceil(math.log10(abs(estimate) / error)))) if estimate and error > 0 else 4
    shown = 0.0 if math.isnan(error) and lower == 0 and not estimate > upper / 2 else estimate
    return [_number(shown, digits), _number(error, 3), _number(lower, digits), _number(upper, digits)]


def _number(value: float, digits: int = 4) -> str:
    return "-" if math.isnan(value) else f"{value:.{max(digits, 7) if abs(value) >= 9999 else digits}g}"
