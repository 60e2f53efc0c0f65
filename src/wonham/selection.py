"""`select`: how many states the data supports."""

from collections.abc import Iterable, Iterator, Mapping
from itertools import islice
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from wonham.common.arrays import Immutable
from wonham.data import Data, label_names, make_frame, with_part_held_out
from wonham.errors import DataError, ModelError
from wonham.fitting import MOST_STATES, fit
from wonham.learn import Fit, Progress, Reason, counted, standing, to_learn_from
from wonham.parameters import one_of, whole_number
from wonham.show import markup, table

if TYPE_CHECKING:
    from wonham.show import Picture

CRITERIA = ("bic", "aic", "held-out")
_SET_ASIDE = "\nA fit that is set aside owes its score to a state on scattered ties or on a few close values."


class _Trial(NamedTuple):
    """One number of states."""

    fit: Fit
    discount: float  # the part of the log-likelihood that a search gives no credit for
    is_sound: bool  # none of its states has collapsed onto scattered ties
    held_out: float | None = None

    @classmethod
    def of(cls, fit: Fit) -> "_Trial":
        point = fit._problem.evaluate(fit._values)
        height, is_sound = standing(fit._problem, point)
        return cls(fit, point.objective - height, is_sound)

    def loss(self, criterion: str) -> float:
        if criterion == "held-out":
            return np.inf if self.held_out is None else -self.held_out
        return float(getattr(self.fit, criterion))

    def discounted(self, criterion: str) -> float:
        return self.loss(criterion) + 2 * self.discount


def _best(trials: dict[int, _Trial], criterion: str) -> int:
    """The number of states to choose, among fits that all ran to their end or were all interrupted."""

    def rank(states: int) -> tuple[bool, float]:
        trial = trials[states]
        if criterion != "held-out":
            return False, trial.discounted(criterion)
        # The rows held out have their share of the ties, so a fit with a state for those must first win on BIC.
        fewer = min((other.discounted("bic") for count, other in trials.items() if count < states), default=np.inf)
        return not trial.is_sound and trial.discounted("bic") > fewer, trial.loss(criterion)

    return min(trials, key=rank)


class Selection(Immutable):
    """A fit for each number of states, and the `best` by the `criterion`."""

    best: Fit
    criterion: str
    interrupted: bool
    """Ctrl-C ended it, so some numbers of states may not have been tried."""
    _fits: dict[int, Fit]
    _held_out: dict[int, float]
    _spurious: frozenset[int] = frozenset()  # numbers of states whose fit has collapsed onto scattered ties
    _set_aside: frozenset[int] = frozenset()  # those whose criterion is better than the best's

    def __init__(self, trials: dict[int, _Trial], criterion: str, interrupted: bool) -> None:
        fits = {states: trial.fit for states, trial in trials.items()}
        held_out = {states: trial.held_out for states, trial in trials.items() if trial.held_out is not None}
        complete = {states: trial for states, trial in trials.items() if trial.fit.reason != Reason.INTERRUPTED}
        best = _best(complete or trials, criterion)
        least = trials[best].loss(criterion)
        vars(self).update(
            best=fits[best],
            criterion=criterion,
            interrupted=interrupted,
            _fits=fits,
            _held_out=held_out,
            _spurious=frozenset(states for states, trial in trials.items() if not trial.is_sound),
            _set_aside=frozenset(states for states, trial in complete.items() if trial.loss(criterion) < least),
        )

    @property
    def fits(self) -> Mapping[int, Fit]:
        """By number of states. Each is fitted to all the data."""
        return dict(self._fits)

    def _columns(self) -> dict[str, list[Any]]:
        fits = self._fits.values()
        columns: dict[str, list[Any]] = {"states": list(self._fits)}
        for name in ("n_parameters", "log_likelihood", "aic", "bic"):
            columns[name] = [getattr(own, name) for own in fits]
        if self.criterion == "held-out":
            columns["held_out"] = [self._held_out.get(states, np.nan) for states in self._fits]
        return columns | {"best": [own is self.best for own in fits], "note": list(map(self._flaws, self._fits))}

    def _flaws(self, states: int) -> str:
        own = self._fits[states]
        flaws = {
            own.reason: not own.converged,
            "collapsed": states in self._spurious,
            "unused states": own.unused_states,
            "diverged": own.diverged_parameters,
            "set aside": states in self._set_aside,
        }
        return ", ".join(flaw for flaw, found in flaws.items() if found)

    def to_frame(self, backend: str | None = None) -> Any:
        """A row for each number of states, as a "polars" (the default), "pandas" or "pyarrow" frame."""
        return make_frame(self._columns(), backend)

    def plot(self) -> "Picture":
        """The criteria against the number of states."""
        from wonham.show import comparison

        return comparison(self._columns(), self.criterion)

    def _cells(self) -> list[tuple[str, list[Any]]]:
        columns = {
            name: [f"{cell:.3f}" if isinstance(cell, float) else cell for cell in cells]
            for name, cells in self._columns().items()
        }
        columns["best"] = ["*" if best else "" for best in columns["best"]]
        return [(name, cells) for name, cells in columns.items() if name != "note" or any(cells)]

    def __repr__(self) -> str:
        return (
            table(self._cells())
            + _SET_ASIDE * bool(self._set_aside)
            + "\nInterrupted before the end." * self.interrupted
        )

    def _repr_html_(self) -> str:
        heading = f"Selection by {self.criterion}" + ", interrupted before the end" * self.interrupted
        return markup.card(heading, markup.table(self._cells()))


def select(
    data: Any, states: Iterable[int] = range(1, 6), emission: Any = None, *, criterion: str = "bic", **options: Any
) -> Selection:
    """Fit each number of states, with the keywords of `fit`, and choose by "bic", "aic" or "held-out" likelihood.

    A state that repeats one value in runs counts like any other. One that holds scattered ties gets no credit for being
    narrow. An interruption returns the fits that are done.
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


def _pass_on_interruption(own: Fit) -> None:
    if own.reason == Reason.INTERRUPTED:
        raise KeyboardInterrupt


def _counts(states: Any, data: Data) -> list[int]:
    """In rising order, without those that are too few for the data's labels."""
    given = list(islice(states, MOST_STATES + 1)) if np.iterable(states) else []
    if not given or isinstance(states, str):
        raise ModelError(f"states is {states!r:.60}; it must be the numbers of states to try, such as range(1, 6).")
    counts = sorted({whole_number(count, "A number of states", 1, MOST_STATES) for count in given})
    labelled = len(label_names(data))
    return [count for count in counts if count >= labelled] or counts[-1:]
