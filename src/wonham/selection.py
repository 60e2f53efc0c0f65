"""`select`: how many states the data supports."""

from collections.abc import Iterable, Iterator, Mapping
from itertools import islice
from typing import Any, NamedTuple

import numpy as np

from wonham.data import Data, DataLike, Partitioned, make_frame, with_part_held_out
from wonham.errors import DataError, ModelError
from wonham.fitting import MOST_STATES, EmissionLike, fit
from wonham.learn import Fit, FitResult, Progress, Reason, counted, to_learn_from
from wonham.parameters import one_of, whole_number
lazy from wonham import show

CRITERIA = ("bic", "aic", "sequence-bic", "held-out")
_SET_ASIDE = "\nA fit that is set aside owes its score to a state on scattered ties or on a few close values."


class _Trial(NamedTuple):
    """The fit for one number of states."""

    fit: Fit
    discount: float  # the part of the log-likelihood that a search gives no credit for
    is_sound: bool  # none of its states has collapsed onto scattered ties
    held_out: float | None = None

    @classmethod
    def of(cls, fit: Fit) -> _Trial:
        objective, (score, is_sound) = fit._rating()
        return cls(fit, objective - score, is_sound)

    def loss(self, criterion: str) -> float:
        if criterion == "held-out":
            return np.inf if self.held_out is None else -self.held_out
        return float(getattr(self.fit, criterion.replace("-", "_")))

    def discounted(self, criterion: str) -> float:
        return self.loss(criterion) + 2 * self.discount


def _best(trials: dict[int, _Trial], criterion: str) -> int:
    """Choose a number of states, among fits that all ran to their end or were all interrupted."""

    def rank(states: int) -> tuple[bool, float]:
        trial = trials[states]
        if criterion != "held-out":
            return False, trial.discounted(criterion)
        # The rows held out have their share of the ties, so a fit with a state for those must first win on BIC.
        fewer = min((other.discounted("bic") for count, other in trials.items() if count < states), default=np.inf)
        return not trial.is_sound and trial.discounted("bic") > fewer, trial.loss(criterion)

    return min(trials, key=rank)


class Selection(FitResult):
    """A fit for each number of states, and the best of them. `wonham.select` returns one.

    Examples
    --------
    >>> selection = wh.select([1, 0, 2, 1, 9, 11, 10, 12], [1, 2, 3], wh.Poisson)
    >>> selection.best.model.states, selection.criterion, selection.interrupted
    ((0, 1), 'bic', False)
    """

    _kind = "Selection"
    _attributes = "best", "criterion", "interrupted", "_fits", "_held_out", "_collapsed", "_set_aside"

    best: Fit
    """The fit that the criterion prefers."""
    criterion: str
    """What the fits were compared by: "bic", "aic", "sequence-bic" or "held-out"."""
    interrupted: bool
    """Whether Ctrl-C ended the selection, so that some numbers of states may not have been tried."""
    _fits: dict[int, Fit]
    _held_out: dict[int, float]
    _collapsed: list[int]  # numbers of states whose fit has collapsed onto scattered ties
    _set_aside: list[int]  # those whose criterion is better than the best's

    def __init__(self, trials: dict[int, _Trial], criterion: str, interrupted: bool) -> None:
        complete = {states: trial for states, trial in trials.items() if trial.fit.reason != Reason.INTERRUPTED}
        best = trials[_best(complete or trials, criterion)]
        vars(self).update(
            best=best.fit,
            criterion=criterion,
            interrupted=interrupted,
            _fits={states: trial.fit for states, trial in trials.items()},
            _held_out={states: trial.held_out for states, trial in trials.items() if trial.held_out is not None},
            _collapsed=[states for states, trial in trials.items() if not trial.is_sound],
            _set_aside=[states for states, trial in complete.items() if trial.loss(criterion) < best.loss(criterion)],
        )

    @property
    def fits(self) -> Mapping[int, Fit]:
        """The fits by their number of states. Each is fitted to all the data.

        Examples
        --------
        >>> list(wh.select([1, 0, 2, 9, 11, 10], [1, 2], wh.Poisson).fits)
        [1, 2]
        """
        return dict(self._fits)

    def _columns(self) -> dict[str, list[Any]]:
        fits = self._fits.values()
        columns: dict[str, list[Any]] = {"states": list(self._fits)}
        for name in (
            "n_parameters",
            "log_likelihood",
            "aic",
            "bic",
            *["sequence_bic"] * (self.criterion == "sequence-bic"),
        ):
            columns[name] = [getattr(result, name) for result in fits]
        if self.criterion == "held-out":
            columns["held_out"] = [self._held_out.get(states, np.nan) for states in self._fits]
        return columns | {"best": [result is self.best for result in fits], "note": list(map(self._note, self._fits))}

    def _note(self, states: int) -> str:
        result = self._fits[states]
        warnings = {
            result.reason: not result.converged,
            "collapsed": states in self._collapsed,
            "unused states": result.unused_states,
            "diverged": result.diverged_parameters,
            "set aside": states in self._set_aside,
        }
        return ", ".join(warning for warning, found in warnings.items() if found)

    def to_frame(self, backend: str | None = None) -> Any:
        """Return the comparison as a table, with a row for each number of states.

        Parameters
        ----------
        backend : {"polars", "pandas", "pyarrow"}, optional
            The library of the frame. The default is Polars.

        Returns
        -------
        DataFrame

        Examples
        --------
        >>> wh.select([1, 0, 2, 9, 11, 10], [1, 2], wh.Poisson).to_frame().columns
        ['states', 'n_parameters', 'log_likelihood', 'aic', 'bic', 'best', 'note']
        """
        return make_frame(self._columns(), backend)

    def plot(self) -> show.Picture:
        """Draw the criteria against the number of states.

        Returns
        -------
        Picture

        Examples
        --------
        >>> picture = wh.select([1, 0, 2, 9, 11, 10], [1, 2], wh.Poisson).plot()
        """
        return show.plot_selection(self._columns(), self.criterion)

    def _cells(self) -> list[tuple[str, list[Any]]]:
        columns = {
            name: [f"{cell:.3f}" if isinstance(cell, float) else cell for cell in cells]
            for name, cells in self._columns().items()
        }
        columns["best"] = ["*" if best else "" for best in columns["best"]]
        return [(name, cells) for name, cells in columns.items() if name != "note" or any(cells)]

    def __repr__(self) -> str:
        return (
            show.text_table(self._cells())
            + _SET_ASIDE * bool(self._set_aside)
            + "\nInterrupted before the end." * self.interrupted
        )

    def _repr_html_(self) -> str:
        heading = f"Selection by {self.criterion}" + ", interrupted before the end" * self.interrupted
        return show.table_card(heading, self._cells())


def select(
    data: DataLike | Partitioned,
    states: Iterable[int] = range(1, 6),
    emission: EmissionLike | None = None,
    *,
    criterion: str = "bic",
    **options: Any,
) -> Selection:
    """Fit each number of states, and choose among them.

    A state that repeats one value in runs counts like any other. One that holds scattered ties gets no credit for being
    narrow.

    Parameters
    ----------
    data, emission
        As for `fit`.
    states : iterable of int
        The numbers of states to try. Those too few for the data's labels are skipped.
    criterion : {"bic", "aic", "sequence-bic", "held-out"}
        What to choose by. "sequence-bic" counts sequences in place of rows, and "held-out" scores a fifth of the data
        under a fit to the rest.
    **options
        Any other keywords of `fit`.

    Returns
    -------
    Selection
        Ctrl-C returns the fits that are done.

    Examples
    --------
    >>> selection = wh.select([1, 0, 2, 1, 9, 11, 10, 12], range(1, 4), wh.Poisson)
    >>> len(selection.best.model.states)
    2
    """
    one_of(criterion, "criterion", CRITERIA)
    data, shown = to_learn_from(data, criterion != "held-out")
    if criterion == "held-out" and data is not shown:
        raise DataError("Rows cannot be held out of data in partitions. Choose by 'bic' or 'aic'.")
    counts, training = _counts(states, shown), with_part_held_out(shown) if criterion == "held-out" else None
    # Every fit reads these again, and an iterator would be empty the second time.
    options |= {name: list(options[name]) for name in ("fixed", "shared") if isinstance(options.get(name), Iterator)}
    trials: dict[int, _Trial] = {}
    try:
        with Progress() as progress:
            for count in counts:
                progress.title = f"Fitting {counted(count, 'state')}"
                trial = trials[count] = _Trial.of(fit(data, count, emission, **options))
                _pass_on_interruption(trial.fit)
                if training is not None:
                    _pass_on_interruption(partial := fit(training, count, emission, **options))
                    # The chain rule: what is held out, given what came before it.
                    score = partial.model.log_likelihood(data) - partial.model.log_likelihood(training)
                    is_sound = trial.is_sound and _Trial.of(partial).is_sound
                    trials[count] = trial._replace(held_out=score, is_sound=is_sound)
    except KeyboardInterrupt:
        if not trials:
            raise
        return Selection(trials, criterion, interrupted=True)
    return Selection(trials, criterion, interrupted=False)


def _pass_on_interruption(result: Fit) -> None:
    if result.reason == Reason.INTERRUPTED:
        raise KeyboardInterrupt


def _counts(states: Any, data: Data) -> list[int]:
    """Return the numbers of states in rising order, without those that are too few for the data's labels."""
    asked = list(islice(states, MOST_STATES + 1)) if np.iterable(states) else []
    if not asked or isinstance(states, str):
        raise ModelError(f"states is {states!r:.60}; it must be the numbers of states to try, such as range(1, 6).")
    counts = sorted({whole_number(count, "A number of states", 1, MOST_STATES) for count in asked})
    labelled = len(data.label_names())
    return [count for count in counts if count >= labelled] or counts[-1:]
