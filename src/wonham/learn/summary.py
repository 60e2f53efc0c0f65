"""What the summaries of fits say. The tables themselves are drawn by `show`."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import islice
from textwrap import fill
from typing import Any, Self

import numpy as np

from wonham.common.arrays import Array, FloatArray
from wonham.common.names import listed
from wonham.common.pickling import Pickled
from wonham.data import Data, Transform, describe_roles, describe_transform, transform_to_try
from wonham.errors import ModelError
from wonham.learn.objective import Objective
from wonham.learn.uncertainty import by_path
from wonham.parameters import MULTIPLE, NON_NEGATIVE, Paths, Values, as_shown, shown_durations
lazy from wonham import show

_WIDTH = 120  # of the notes
_STATES_SHOWN, _ENTRIES_SHOWN, _PATHS_SHOWN, _MATRIX_SHOWN = 12, 16, 20, 8
_ENTRIES_REPORTED = 64
_COLUMNS = "estimate", "std error", "2.5%", "97.5%"


class Summary(str, Pickled):
    """Text that shows as itself at a prompt."""

    __slots__ = ()
    _kind = "Summary"

    def __repr__(self) -> str:
        return str(self)

    def _document(self) -> dict[str, Any]:
        return {"text": str(self)}

    @classmethod
    def _from_document(cls, document: dict[str, Any]) -> Self:
        return cls(document["text"])


def counted(count: float, noun: str) -> str:
    return f"{count:,.10g} {noun}{'s' * (count != 1)}"


def form_of_model(model: Any) -> str:
    return f"{counted(len(model.states), 'state')}, {type(model.emission).__name__} emission"


def states_table(model: Any, columns: Sequence[tuple[str, Any]]) -> str:
    """Write a row for each of the first states."""
    table: str = show.text_table(
        [(title, cells[:_STATES_SHOWN]) for title, cells in [("state", model.states), *columns]]
    )
    return table + (f"\nand {more:,} more" if (more := len(model.states) - _STATES_SHOWN) > 0 else "")


def parameters_table(
    paths: Paths, entries: Mapping[str, Array], columns: Mapping[str, Values], spell: Callable[..., list[str]]
) -> str:
    """Write a row for the first flagged `entries` of each path. `spell` turns a row's numbers into its cells."""
    header, *rows = _parameter_rows(paths, entries, columns, spell, _ENTRIES_SHOWN)
    return show.text_table(list(zip(header, zip(*rows, strict=True), strict=True))) if rows else ""


def _parameter_rows(
    paths: Paths,
    entries: Mapping[str, Array],
    columns: Mapping[str, Values],
    spell: Callable[..., list[str]],
    most: int,
) -> list[list[str]]:
    """Return the header of `parameters_table`, and then its rows, with at most so many for each path."""
    rows, blank = [["parameter", *columns]], [""] * len(columns)
    for path, flags in islice(entries.items(), _PATHS_SHOWN):
        for index in map(tuple, np.argwhere(flags)[:most].tolist()):
            rows.append(
                [paths.label(path, index), *spell(*(float(column[path][index]) for column in columns.values()))]
            )
        if (more := flags.sum() - most) > 0:
            rows.append([f"and {more:,} more", *blank])
    if (more := len(entries) - _PATHS_SHOWN) > 0:
        rows.append([f"and {counted(more, 'more parameter')}", *blank])
    return rows


def digits_for(estimate: float, error: float) -> int:
    """Return how many digits tell an estimate from its limits. One that is far from zero needs more."""
    ratio = abs(float(estimate)) / float(error) if error > 0 else 0.0
    return 2 + math.ceil(math.log10(min(ratio, 1e13))) if ratio > 100 else 4


def reported_estimates(objective: Objective, values: Values) -> Values:
    """Return the estimates by path, with 0 for a probability or a rate that the fit was only approaching 0 with."""
    shown = {}
    for key, block in objective.blocks.items():
        domain = MULTIPLE if block.domain is NON_NEGATIVE and block.parameter.between_states else block.domain
        shown[key] = np.where(block.free, as_shown(values[key], domain), values[key])
    return by_path(objective, shown, objective.process.dynamics.derived(shown))


def reported_entries(objective: Objective, estimates: Values) -> dict[str, Array]:
    """Flag the entries that are worth a row. A zero that was never fitted would only crowd out the rest."""
    entries = {path: np.ones(array.shape, bool) for path, array in estimates.items()}
    for path, (key, part) in objective.paths.parts.items():
        if estimates[path].ndim == 2 and (moves := objective.parameters[key].moves):
            entries[path] = moves.targets >= 0
        if (free := objective.blocks[key].free[part]).shape == entries[path].shape:
            entries[path] &= free | (estimates[path] != 0)
        if penalty := objective.parameters[key].penalty:  # a smooth's coefficients mean nothing one by one
            entries[path] &= np.array([name is not None for name in penalty.ids])[penalty.of_column]
    return {path: entries[objective.paths.source_of(path)] for path in entries}


def summarise(
    fit: Any, objective: Objective, estimates: Values, occupancy: FloatArray, uncertainty: Sequence[Values]
) -> Summary:
    """Write the summary of a `Fit`. `uncertainty` is its standard errors, lower and upper limits, or is empty."""
    notes = _notes(fit, objective, uncertainty)
    heading = (
        f"{form_of_model(fit.model)}, "
        f"{counted(fit.n_observations, 'observation')} in {counted(objective.data.n_sequences, 'sequence')}\n"
        f"log-likelihood {fit.log_likelihood:.3f}, {counted(fit.n_parameters, 'free parameter')}, "
        f"AIC {fit.aic:.3f}, BIC {fit.bic:.3f}\nstopped: {fit.reason}"
    )
    columns = dict(zip(_COLUMNS, [estimates, *uncertainty], strict=False))
    lines = (fill(show.printable(note), _WIDTH, break_long_words=False, break_on_hyphens=False) for note in notes)
    parts = [
        heading,
        _states(fit.model, occupancy, objective.process.dynamics.shown(estimates)),
        parameters_table(objective.paths, reported_entries(objective, estimates), columns, _cells),
        "\n".join(filter(None, lines)),
    ]
    return Summary("\n\n".join(filter(None, parts)))


def _on_transform(objective: Objective) -> str:
    """Say which transform the model has, or which it seems to need."""
    process, data = objective.process, objective.data
    rows = data if isinstance(data, Data) else data.survey.sample
    if process.transform is not None:
        return describe_transform(Transform(process.transform, process.columns, process.step_interval), rows)
    if process.emission.lookback or process.emission.inputs != ():  # it may well account for the wandering
        return ""
    return transform_to_try(process.observed(rows))


def _on_centre(objective: Objective) -> str:
    if getattr(objective.process.dynamics, "centre", None) is None:
        return ""
    return (
        "The rates and sojourns are at the centre of the inputs, by default their means. model.at() gives any others."
    )


def _on_unread_bases(objective: Objective) -> str:
    data = objective.data
    if not isinstance(data, Data) or set(data.levels[0] or ()) not in ({*"ACGTN"}, {*"ACGUN"}):
        return ""
    return "N is fitted as a fifth letter. If it marks unread bases, give missing='N' (--missing N) when reading."


def report_contents(
    fit: Any, objective: Objective, estimates: Values, uncertainty: Sequence[Values]
) -> tuple[list[list[str]], list[str]]:
    """Return the rows of a report's table of estimates, after its header, and the notes beneath it."""
    entries, columns = (
        reported_entries(objective, estimates),
        dict(zip(_COLUMNS, [estimates, *uncertainty], strict=False)),
    )
    rows = _parameter_rows(objective.paths, entries, columns, _cells, _ENTRIES_REPORTED)
    return rows, _notes(fit, objective, uncertainty)


def _notes(fit: Any, objective: Objective, uncertainty: Sequence[Values]) -> list[str]:
    notes = [
        describe_roles(objective.data, objective.process.columns),
        _on_transform(objective),
        _on_centre(objective),
        _on_unread_bases(objective),
        *fit.notes,
        *_warnings(fit),
    ]
    if not uncertainty:
        notes.append("Standard errors are left out for a fit of this size; standard_errors() works them out.")
    elif any(np.isnan(errors).any() for errors in uncertainty[0].values()):
        notes.append("-: on a boundary, where the interval is one-sided, or not determined by the data.")
    return list(filter(None, notes))


def _warnings(fit: Any) -> Iterator[str]:
    if not fit.converged and not fit.diverged_parameters:
        yield "The fit has not converged, so these may not be the best estimates."
    if fit.unused_states:
        yield f"Unused states, in which no row is expected: {listed(fit.unused_states)}."
    if fit.collapsed_states:
        yield (
            f"Collapsed states, whose spread has shrunk to nothing: {listed(fit.collapsed_states)}. They repeat one "
            "value, so their spread is held at the data's resolution, on which the log-likelihood depends."
        )
    if fit.diverged_parameters:
        yield (
            f"Diverged parameters: {listed(fit.diverged_parameters)}. The data sets no limit to these slopes, "
            "so their sizes mean nothing. Use fewer inputs, or give priors=."
        )


def _states(model: Any, occupancy: FloatArray, estimates: Values) -> str:
    count = len(model.states)
    columns: list[tuple[str, Any]] = [("share", as_shown(occupancy / occupancy.sum()))]
    with suppress(ModelError):  # not every chain has durations
        durations = shown_durations(model.expected_durations(), model._process.dynamics.is_continuous)
        columns.append(("duration", list(map(_number, durations))))
    if count <= _MATRIX_SHOWN and np.shape(matrix := estimates.get("transition", ())) == (count, count):
        columns += [(f"to {name}", column) for name, column in zip(model.states, np.asarray(matrix).T, strict=True)]
    return states_table(model, columns)


def _cells(estimate: float, *uncertainty: float) -> list[str]:
    if not uncertainty:
        return [_number(estimate, 6)]
    error, lower, upper = uncertainty
    if error == 0:
        return [_number(estimate), "fixed", "", ""]
    digits = digits_for(estimate, error)
    shown = 0.0 if math.isnan(error) and lower == 0 and not estimate > upper / 2 else estimate
    return [_number(shown, digits), _number(error, 3), _number(lower, digits), _number(upper, digits)]


def _number(value: float, digits: int = 4) -> str:
    return "-" if math.isnan(value) else f"{value:.{max(digits, 7) if abs(value) >= 9999 else digits}g}"
