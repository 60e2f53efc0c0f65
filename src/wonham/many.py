"""The verbs that search for many models at once: `fit_each` and `walk_forward`."""

import warnings
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import islice
from typing import Any

import numpy as np

from wonham.common.arrays import FloatArray
from wonham.common.names import Name
from wonham.data import (
    ColumnNames,
    Data,
    DataLike,
    Partitioned,
    concatenate_rows,
    form_of,
    select_observed,
    taking_inputs,
)
from wonham.emissions import default_family
from wonham.errors import DataError, ModelError
from wonham.fitting import EmissionLike, Specification
from wonham.inference import Process
from wonham.learn import (
    Fit,
    Fits,
    OptimiserRun,
    Progress,
    Series,
    StateKeeper,
    WalkForward,
    as_sequences,
    rows_seen,
    search_each,
)
from wonham.model import HMM
from wonham.parameters import whole_number

_HINT = "; interrupt to keep those that are done"
_NOT_REACHED = "The work was interrupted before it reached this series."
_SHOWN_SERIES = 50  # of a list, to choose a family by
_MOST_REFITS = 100_000


def search_all(
    specification: Specification, parts: Sequence[Data | DataError], title: str
) -> Iterator[OptimiserRun | ModelError | DataError]:
    """Search each data set in one batch, under a progress bar. One that cannot be fitted yields its error."""
    problems = [part if isinstance(part, DataError) else _problem(specification, part) for part in parts]
    runs = search_each([one for one in problems if isinstance(one, tuple)], *specification.search_arguments)
    with Progress(title, _HINT) as progress:
        yield from progress.counting((next(runs) if isinstance(one, tuple) else one for one in problems), len(problems))


def _problem(specification: Specification, part: Data) -> tuple[Process, Data] | ModelError | DataError:
    try:
        rows = specification.read(part, can_stream=False)[1]
        return specification.form(rows), rows
    except (ModelError, DataError) as error:
        return error


def _settle(specification: Specification, data: Data) -> Data:
    """Decide from this data what `fit` would decide anew for each: the family, and the states that labels name.

    Return the columns that the models will observe.
    """
    shown = select_observed(specification.read(data, can_stream=False)[1], specification.emission)
    if specification.emission is None:
        specification.emission = default_family(shown)
    if specification.clusters is None and (shown.has_labels or specification.states is None):
        specification.states = specification.form(shown).states.names
    return shown


def fit_each(
    data: Any,
    states: int | Iterable[Name] | None = None,
    emission: EmissionLike | None = None,
    *,
    by: ColumnNames | None = None,
    **options: Any,
) -> Fits:
    """Search for a model of each series, as `fit` would for that series alone.

    A series that cannot be fitted spoils no other: it is left out, with a warning, and `errors` has the reason.

    Parameters
    ----------
    data : Data, list, mapping or frame
        A `Data` with several sequences, a list of series, a mapping from keys to series, a frame with `by`, or a
        grouped frame. For a frame with a series in each column, give `dict(frame.items())`.
    states, emission
        As for `fit`. Without `emission`, one family is chosen for all the series.
    by : name or list of names, optional
        The id columns of a frame.
    **options
        Any other keywords of `fit`.

    Returns
    -------
    Fits
        A mapping from each series' key, or its number, to its `Fit`. Ctrl-C returns the fits that are done.

    Examples
    --------
    >>> fits = wh.fit_each({"pump": [1, 0, 9, 11], "fan": [50, 52, 7]}, 2, wh.Poisson)
    >>> fits["fan"].model.emission.rate.round()
    array([ 7., 51.])
    """
    specification, source = Specification.of(states, emission, **options), as_sequences(data, by)
    if specification.formulas is not None:
        source = taking_inputs(source, specification.formulas.inputs)
    with suppress(DataError):  # a bad series, which its own search reports
        shown = _settle(specification, source if isinstance(source, Data) else _sample(source))
        if isinstance(source, Data) and source.roles and shown.columns and not shown.transform:
            source = source.select(shown.columns)  # since one series alone might suggest other columns
    series, errors = Series.of(source), []
    outcomes: dict[Any, Fit | str] = {}
    with suppress(KeyboardInterrupt):
        for key, run in zip(
            series.parts, search_all(specification, list(series.parts.values()), "Fitting"), strict=True
        ):
            if isinstance(run, OptimiserRun):
                outcomes[key] = specification.result(run)
            else:
                outcomes[key] = str(run)
                errors.append((key, run))
    interrupted = len(outcomes) < len(series.parts)
    if len(errors) == len(outcomes):
        raise KeyboardInterrupt if interrupted else errors[0][1] if errors else DataError("The data holds no series.")
    if errors:
        warnings.warn(
            f"{len(errors):,} of {len(series.parts):,} series could not be fitted, and are left out. "
            f"The first is {errors[0][0]!r:.60}: {errors[0][1]}",
            stacklevel=2,
        )
    return Fits(dict.fromkeys(series.parts, _NOT_REACHED) | outcomes, interrupted, series.layout)


def _sample(series: Mapping[Any, Any]) -> Data:
    """Put the first series together, as far as they are alike, to choose one family for them all."""
    parts = Series.of(dict(islice(series.items(), _SHOWN_SERIES))).parts.values()
    forms: dict[Any, list[Data]] = {}
    for part in parts:
        if isinstance(part, Data):
            forms.setdefault((form_of(part), *(levels is None for levels in part.levels)), []).append(part)
    if not forms:
        raise DataError("The data holds no series.")
    alike = max(forms.values(), key=len)
    return concatenate_rows(alike).cut([part.n_rows for part in alike])


def walk_forward(
    data: DataLike,
    states: int | Iterable[Name] | None = None,
    emission: EmissionLike | None = None,
    *,
    first: int,
    every: int,
    window: int | None = None,
    **options: Any,
) -> WalkForward:
    """Score each row with a model that was fitted to earlier rows alone, and refit as time goes by.

    Each refit is a fresh search, so a state that collapsed in one window does not linger in the next. The states keep
    their meaning: they stay in order of `order_by`, or else of what best tells the first fit's states apart, such as
    their spread. Where nothing does so alone, each fit's states are matched to the last fit's by the rows they explain.

    Parameters
    ----------
    data : list, array, frame or Data
        One sequence.
    states, emission
        As for `fit`.
    first : int
        The first row to score, counted from 0 in time order. The first fit is to the rows before it.
    every : int
        The number of rows between two refits.
    window : int, optional
        The most rows that a fit looks back on. By default it has all the earlier ones. A `GARCH` variance
        still follows the whole past.
    **options
        Any other keywords of `fit`.

    Returns
    -------
    WalkForward
        Row t of its `probabilities` depends only on the rows before t. Ctrl-C returns the rows that are done.

    Examples
    --------
    >>> run = wh.walk_forward([1, 0, 2, 9, 11, 10] * 5, 2, wh.Poisson, first=12, every=6)
    >>> run.probabilities.shape, int(np.isnan(run.log_scores).sum())
    ((30, 2), 12)
    """
    specification = Specification.of(states, emission, **options)
    rows = _one_sequence(specification, data)
    first = whole_number(first, "first", 1, max(1, rows.n_rows - 1))
    starts = range(first, rows.n_rows, whole_number(every, "every", 1, 2**62))
    reach = rows.n_rows if window is None else whole_number(window, "window", 1, 2**62)
    if not 0 < len(starts) <= _MOST_REFITS:
        raise ModelError(
            f"That makes {len(starts):,} refits of {rows.n_rows:,} rows; it must be 1 to {_MOST_REFITS:,}."
        )
    windows = [rows.subset(slice(max(0, start - reach), start), [0]) for start in starts]
    with suppress(DataError):  # the first search reports it
        _settle(specification, windows[0])
    keeper = StateKeeper(is_start_derived=isinstance(specification.initial, str) and specification.initial == "auto")
    fits: dict[int, Fit] = {}
    errors: dict[int, ModelError | DataError] = {}
    scored: list[FloatArray] = []  # a table for each stretch of rows
    with suppress(KeyboardInterrupt):
        for start, run in zip(starts, search_all(specification, windows, "Walking forward"), strict=True):
            if isinstance(run, OptimiserRun):
                if specification.order_by is None:
                    keeper.align(run)
                fits[start] = specification.result(run)
                vars(fits[start]).pop("_objective", None)  # which may hold several copies of the window
            else:
                errors[start] = run
            if fits:
                fitted, stop = next(reversed(fits)), min(start + starts.step, rows.n_rows)
                scored.append(_scored(fits[fitted].model, rows, fitted - reach, start, stop))
    if not scored:
        raise next(iter(errors.values())) if len(errors) == len(starts) else KeyboardInterrupt
    if errors:
        row, error = next(iter(errors.items()))
        message = f"{len(errors):,} of {len(starts):,} refits failed. The first is at row {row:,}: {error}"
        warnings.warn(message, stacklevel=2)
    done, begun = np.concatenate(scored), next(iter(fits))
    table = np.full((rows.n_rows, done.shape[1]), np.nan)
    table[begun : begun + len(done)] = done
    predicted, filtered = np.hsplit((table := rows.in_callers_order(table))[:, :-1], 2)
    reasons, interrupted = {row: str(error) for row, error in errors.items()}, begun + len(done) < rows.n_rows
    arrays = [np.ascontiguousarray(array) for array in (predicted, filtered, table[:, -1])]
    return WalkForward(arrays, fits.values(), list(fits), reasons, interrupted, rows, reach)


def _one_sequence(specification: Specification, data: Any) -> Data:
    if isinstance(data, Partitioned):
        raise DataError("walk_forward needs the data in memory, not in partitions.")
    if specification.end is not None and specification.end is not False:
        raise ModelError("A window is no whole sequence, so walk_forward cannot learn end=.")
    rows = specification.read(data, can_stream=False)[1]
    if rows.n_sequences != 1:
        raise DataError(
            f"walk_forward takes one sequence, and the data has {rows.n_sequences:,}. "
            "Give each in turn, as in data[0] (--sequence)."
        )
    return rows


def _scored(model: HMM, rows: Data, begin: int, start: int, stop: int) -> FloatArray:
    """For each row from `start` to `stop`: the state probabilities before it, those after it, and its log-density."""
    try:
        filtered = model.filter(rows_seen(model, rows, begin, stop))
    except DataError as error:
        hint = " List every symbol beforehand, with Categorical.of(symbols=...)."
        has_symbols = any(channel.alphabet is not None for channel in model.emission.describe().channels)
        raise DataError(f"The fit in use at row {start:,} cannot score its rows. {error}{hint * has_symbols}") from None
    columns = filtered.predicted, filtered.probabilities, filtered.predictive.log_scores
    return np.column_stack([column[start - stop :] for column in columns])
