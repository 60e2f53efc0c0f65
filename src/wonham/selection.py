"""`select`: how many states the data supports."""

from collections.abc import Iterable, Iterator, Mapping
from itertools import islice
from typing import TYPE_CHECKING, Any

import numpy as np

from wonham.arrays import Immutable
from wonham.data import Data, make_frame
from wonham.data.distinct import label_names
from wonham.data.holdout import with_part_held_out
from wonham.display import markup
from wonham.errors import DataError, ModelError
from wonham.fitting import MOST_STATES, fit
from wonham.learn.climbing import Reason
from wonham.learn.fit import Fit
from wonham.learn.progress import Progress
from wonham.learn.run import to_learn_from
from wonham.learn.summary import counted
from wonham.parameters.checks import one_of, whole_number
from wonham.text.tables import table

if TYPE_CHECKING:
    from wonham.plot.picture import Picture

CRITERIA = ("bic", "aic", "held-out")


class Selection(Immutable):
    """A fit for each number of states, and the `best` by the `criterion`."""

    best: Fit
    criterion: str
    interrupted: bool
    """Ctrl-C ended it, so some numbers of states may not have been tried."""
    _fits: dict[int, Fit]
    _held_out: dict[int, float]

    def __init__(self, fits: dict[int, Fit], held_out: dict[int, float], criterion: str, interrupted: bool) -> None:
        def standing(states: int) -> tuple[bool, bool, float]:
            own = fits[states]
            loss = -held_out.get(states, -np.inf) if criterion == "held-out" else getattr(own, criterion)
            # A collapsed fit's likelihood says nothing, so among those the fewest states win.
            return (
                bool(own.collapsed_states),
                own.reason == Reason.INTERRUPTED,
                states if own.collapsed_states else loss,
            )

        best = fits[min(fits, key=standing)]
        vars(self).update(best=best, criterion=criterion, interrupted=interrupted, _fits=fits, _held_out=held_out)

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
        return columns | {"best": [own is self.best for own in fits], "note": list(map(_flaws, fits))}

    def to_frame(self, backend: str | None = None) -> Any:
        """A row for each number of states, as a "polars" (the default), "pandas" or "pyarrow" frame."""
        return make_frame(self._columns(), backend)

    def plot(self) -> "Picture":
        """The criteria against the number of states."""
        from wonham.plot.learning import comparison

        return comparison(self._columns(), self.criterion)

    def _cells(self) -> list[tuple[str, list[Any]]]:
        columns = {
            name: [f"{cell:.3f}" if isinstance(cell, float) else cell for cell in cells]
            for name, cells in self._columns().items()
        }
        columns["best"] = ["*" if best else "" for best in columns["best"]]
        return [(name, cells) for name, cells in columns.items() if name != "note" or any(cells)]

    def __repr__(self) -> str:
        return table(self._cells()) + "\nInterrupted before the end." * self.interrupted

    def _repr_html_(self) -> str:
        heading = f"Selection by {self.criterion}" + ", interrupted before the end" * self.interrupted
        return markup.card(heading, markup.table(self._cells()))


def _flaws(own: Fit) -> str:
    flaws = {own.reason: not own.converged, "collapsed": own.collapsed_states, "unused states": own.unused_states}
    flaws["diverged"] = own.diverged_parameters
    return ", ".join(flaw for flaw, found in flaws.items() if found)


def select(
    data: Any, states: Iterable[int] = range(1, 6), emission: Any = None, *, criterion: str = "bic", **options: Any
) -> Selection:
    """Fit each number of states, with the keywords of `fit`, and choose by "bic", "aic" or "held-out" likelihood.

    A fit with a collapsed state never beats a sound one. An interruption returns the fits that are done.
    """
    one_of(criterion, "criterion", CRITERIA)
    data, shown = to_learn_from(data, criterion != "held-out")
    if criterion == "held-out" and data is not shown:
        raise DataError("Rows cannot be held out of data in partitions. Choose by 'bic' or 'aic'.")
    counts, training = _counts(states, shown), with_part_held_out(shown) if criterion == "held-out" else None
    # Every fit reads these again, and an iterator would be empty the second time.
    options |= {name: list(options[name]) for name in ("fixed", "shared") if isinstance(options.get(name), Iterator)}
    fits: dict[int, Fit] = {}
    held_out: dict[int, float] = {}
    try:
        with Progress() as progress:
            for count in counts:
                progress.title = f"Fitting {counted(count, 'state')}"
                fits[count] = fit(data, count, emission, **options)
                _pass_on_interruption(fits[count])
                if training is not None:
                    _pass_on_interruption(partial := fit(training, count, emission, **options))
                    # The chain rule: what is held out, given what came before it.
                    held_out[count] = partial.model.log_likelihood(data) - partial.model.log_likelihood(training)
    except KeyboardInterrupt:
        if not fits:
            raise
        return Selection(fits, held_out, criterion, interrupted=True)
    return Selection(fits, held_out, criterion, interrupted=False)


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
