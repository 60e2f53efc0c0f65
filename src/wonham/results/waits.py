"""The wait until the chain reaches some states, or until its sequence ends."""

from collections.abc import Iterable, Sequence
from functools import cached_property
from typing import Any, Self

import numpy as np

from wonham import engine
from wonham.chains import Moves, Passage, normalise_rows
from wonham.common.arrays import Array, FloatArray, frozen
from wonham.common.names import Name, Names, listed
from wonham.data import Data, make_frame
from wonham.engine import Chain, sub_trellis
from wonham.errors import DataError, ModelError
from wonham.inference import Process
from wonham.parameters import Domain, numbers
from wonham.results.base import Columns, Result, checked_levels, sequence_names, with_unique_names

type States = Name | Iterable[Name]
_SPAN = Domain("0 or more", lambda span: span >= 0)
_END = "end"


def chosen_states(names: Names, states: States, may_end: bool = False) -> Array:
    """Mark the states that the caller names. With `may_end`, one more entry is for the end of the sequence."""
    is_chosen = np.zeros(len(names) + may_end, bool)
    for state in [states] if isinstance(states, str) or not np.iterable(states) else states:
        position = names.find(state, loosely=True, any_case=False) if isinstance(state, Name | np.generic) else None
        if position is None and not (may_end and isinstance(state, str) and state == _END):
            raise ModelError(f"There is no state {state!r:.60}. The states are {names.describe()}.")
        is_chosen[-1 if position is None else position] = True
    if not is_chosen.any():
        raise ModelError(f"Name at least one of the states {names.describe()}.")
    return is_chosen


def wait_for(
    process: Process, states: States | None, chain: Chain | None, starts: FloatArray, rows: Data | None = None
) -> Wait:
    """Return the wait from each of the (starts, nodes) probabilities. `chain` is None if it depends on the data."""
    if states is None:
        is_target = np.arange(len(process.states) + 1) == len(process.states)
    else:
        is_target = chosen_states(process.states, states, may_end=True)
    if is_target[-1] and (chain is None or chain.end is None):
        raise ModelError(
            f"The model has no end probabilities. Wait for one of its states: {process.states.describe()}."
        )
    goal = [name for name, is_goal in zip((*process.states.names, _END), is_target, strict=True) if is_goal]
    return Wait(process, process.dynamics.first_passage(process.start, chain, starts, is_target), goal, rows)


def wait_from_start(process: Process, states: States | None) -> Wait:
    """Return the wait from a sequence's first row."""
    if process.dynamics.reads_data:  # if its start does too, the chain refuses
        return wait_for(process, states, None, np.atleast_2d(0.0 if process.initial is None else process.initial))
    return wait_for(process, states, process.chain, normalise_rows(process.chain.initial.reshape(1, -1)))


def wait_after(process: Process, states: States | None, data: Data, filtered: FloatArray, each_row: bool) -> Wait:
    """Return the wait from the last row of each sequence, or from every row, given the stored rows' probabilities."""
    if not each_row and not data.lengths.all():
        raise DataError("A sequence with no rows has no present. For the wait from the start, use model.time_to.")
    chain, stops = None if process.dynamics.reads_data else process.chain, data.offsets[1:]
    if chain is None or chain.states == len(process.states):
        starts = filtered if each_row else filtered[stops - 1]
    else:  # what comes next depends on more than the state, as on the age of a visit
        trellis = process.trellis(data)
        trellis = trellis._replace(evidence=trellis.evidence._replace(reported=chain.states), ends=False)
        if not each_row:
            _, logs = engine.advance(sub_trellis(trellis, data.offsets[:-1], stops - 1, chain.log_initial))
            trellis = sub_trellis(trellis, stops - 1, stops, logs)
        starts = engine.filtered(trellis)[0]
    if each_row:
        return wait_for(process, states, chain, data.in_callers_order(starts), data)
    wait = wait_for(process, states, chain, starts)
    vars(wait)["_sequences"] = sequence_names(data)
    return wait


class Wait(Result):
    """What `time_to` returns: the distribution of the wait from now until the chain is in one of some states.

    It is in rows or, for a `Rates` chain, in units of time. It is 0 if the chain is there already, and infinite if it
    never gets there. The end comes one step after a sequence's last row. For several sequences, or for each row, every
    answer has one more axis in front.

    Examples
    --------
    >>> model = wh.HMM([[0.9, 0.1], [0, 1]], wh.Gaussian([0, 5], 1), states=["sound", "worn"])
    >>> wait = model.filter([0.1, -0.3]).time_to("worn")
    >>> round(wait.mean, 2), wait.quantile(0.5), round(wait.probability(within=3), 2)
    (10.0, 7.0, 0.27)
    """

    _kind = "Wait"
    _passage: Passage
    _goal: Sequence[Name]
    _rows: Data | None  # if there is a wait for each row
    _sequences: Array | None = None  # their names, if there is one for each of several or of named sequences

    def __init__(self, process: Process, passage: Passage, goal: Sequence[Name], rows: Data | None) -> None:
        vars(self).update(_process=process, _passage=passage, _goal=goal, _rows=rows)

    def _document(self) -> dict[str, Any]:
        passage = {"moves": tuple(self._passage.moves), "starts": self._passage.starts}
        return passage | {
            "process": self._process,
            "goal": self._goal,
            "rows": self._rows,
            "sequences": self._sequences,
        }

    @classmethod
    def _from_document(cls, document: dict[str, Any]) -> Self:
        process = document["process"]
        passage = Passage(Moves(*document["moves"]), document["starts"], process.dynamics.is_continuous)
        wait = cls(process, passage, document["goal"], document["rows"])
        vars(wait)["_sequences"] = document["sequences"]
        return wait

    def _shaped(self, table: FloatArray) -> Any:
        """Drop the first axis if there is one start alone."""
        if self._rows is not None or len(table) != 1:
            return frozen(table)
        return frozen(table[0]) if table.ndim > 1 else float(table[0])

    @cached_property
    def mean(self) -> Any:
        """The expected wait. It is infinite unless the states are certain to be reached.

        Examples
        --------
        >>> wh.HMM([[0.75]], wh.Poisson([2]), end=[0.25]).time_to("end").mean
        4.0
        """
        return self._shaped(self._passage.means())

    def quantile(self, q: float | Sequence[float]) -> Any:
        """Return the least wait within which the states are reached with this probability.

        Parameters
        ----------
        q : float or list of float
            Levels between 0 and 1.

        Returns
        -------
        float or array
            It has the shape of `mean`, with one more axis at the end for a list of levels.

        Examples
        --------
        >>> wh.HMM([[0.75]], wh.Poisson([2]), end=[0.25]).time_to("end").quantile([0.5, 0.9])
        array([3., 9.])
        """
        levels = checked_levels(q)
        return self._shaped(self._passage.quantiles(levels.ravel()).reshape(-1, *levels.shape))

    def probability(self, within: float | Sequence[float] = np.inf) -> Any:
        """Return the probability of a wait no longer than this.

        Parameters
        ----------
        within : float or list of float
            Numbers of rows, or lengths of time. By default, the answer is the probability of ever arriving.

        Returns
        -------
        float or array
            It has the shape of `mean`, with one more axis at the end for a list.

        Examples
        --------
        >>> wh.HMM([[0.75]], wh.Poisson([2]), end=[0.25]).time_to("end").probability(within=2)
        0.4375
        """
        limits = numbers(within, "within", _SPAN, [0, 1], "a number or a list of numbers")
        return self._shaped(self._passage.probabilities(limits.ravel()).reshape(-1, *limits.shape))

    def to_frame(
        self, backend: str | None = None, *, quantiles: Sequence[float] = (), within: Sequence[float] = ()
    ) -> Any:
        """Return a table of the mean wait, with a row for each sequence or for each row of the data.

        Parameters
        ----------
        backend : {"polars", "pandas", "pyarrow"}, optional
            The library of the frame.
        quantiles, within : list of float
            The arguments of `quantile` and `probability` to add as columns.

        Returns
        -------
        data frame

        Examples
        --------
        >>> wait = wh.HMM([[0.75]], wh.Poisson([2]), end=[0.25]).time_to("end")
        >>> wait.to_frame("pandas", quantiles=[0.9], within=[1])
           mean  quantile 0.9  within 1
        0   4.0           9.0      0.25
        """
        columns = list(self._columns(slice(None)))
        for name, answer, asked in (("quantile", self.quantile, quantiles), ("within", self.probability, within)):
            if values := np.atleast_1d(asked).tolist():
                found = np.reshape(answer(values), (-1, len(values))).T
                columns += zip((f"{name} {value:g}" for value in values), found, strict=True)
        return (make_frame if self._rows is None else self._rows.to_frame)(with_unique_names(columns), backend)

    def _columns(self, rows: Any) -> Columns:
        if self._sequences is not None:
            yield "sequence", self._sequences[rows]
        yield "mean", np.atleast_1d(self.mean)[rows]

    def _count_rows(self) -> int:
        return len(self._passage.starts)

    def _heading(self) -> str:
        return f"Wait until {listed(self._goal)}"
