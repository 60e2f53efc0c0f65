"""`Stream`: the filter, one observation at a time."""

from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from wonham.common.arrays import FloatArray, frozen
from wonham.common.documents import PathLike, write_document
from wonham.common.pickling import Pickled
from wonham.common.schema import check_keys
from wonham.data import DataLike
from wonham.errors import DataError, ModelError
from wonham.inference import (
    Observation,
    Process,
    Rule,
    probabilities_from_logs,
    stream_carry,
    to_document,
    watching_carry,
)
from wonham.parameters import REAL, numbers, whole_number
from wonham.results.forecasts import Forecast, filter_future, rows_to_forecast
from wonham.results.waits import States, Wait, chosen_states, wait_for, wait_from_start

MOST_LAG = 10**6
_UNNAMED = frozenset([float, int, str, list, tuple, np.float64, np.ndarray])


class Stream(Pickled):
    """A filter that takes observations as they arrive, in memory that does not grow with their number.

    Make one with `HMM.stream`, or resume one with `load_stream`. A stream belongs to one thread at a time.

    Examples
    --------
    >>> live = wh.load("examples/weather.toml").stream()
    >>> live.update("dirty").round(3)
    array([0.259, 0.593, 0.148])
    >>> live.steps
    1
    """

    _kind = "Stream"

    def __init__(self, process: Process, lag: int = 0, rule: Rule | None = None) -> None:
        if process.input_shifts:
            raise ModelError(
                "The model was fitted to shifted inputs, and a stream shifts none. Use "
                "model.without_shifts().stream(), and give each row the inputs that act on it."
            )
        self._process, self._rule, lag = process, rule, whole_number(lag, "lag", 0, MOST_LAG)
        self._carry = stream_carry(process, lag) if rule is None else watching_carry(process, lag, rule)

    def update(self, y: Observation = None, *, time: object = None, inputs: Observation = None) -> FloatArray:
        """Take the next observation. If it is refused, the stream stays as it was.

        Parameters
        ----------
        y : number, symbol, list, mapping or pandas row, optional
            The observation. Several channels are a list, or go by name if the model knows its columns' names. None or
            NaN is a missing observation. A whole row of a table may hold the time and the inputs too.
        time : number, date or text, optional
            The row's time, for a model that reads times. It may not be earlier than the last.
        inputs : number, symbol, list, mapping or pandas row, optional
            The row's inputs, for a model that reads them.

        Returns
        -------
        ndarray of shape (states,)
            The probability of each state, given this observation and all before it.

        Examples
        --------
        >>> live = wh.load("examples/weather.toml").stream()
        >>> live.update("dirty").round(3)
        array([0.259, 0.593, 0.148])
        >>> live.update(None).round(3)
        array([0.359, 0.452, 0.189])
        """
        if type(y) not in _UNNAMED:
            time, inputs = self._carry.tail.time_and_inputs(y, time, inputs)
        return self._carry.update(y, time, inputs)

    def extend(self, data: DataLike) -> FloatArray:
        """Take many observations at once, much faster than `update`. If any is refused, the stream takes none.

        Parameters
        ----------
        data : list, array, series, frame or Data
            One sequence, which comes after the rows that the stream has had. If its times run strictly backwards, it
            is taken in time order.

        Returns
        -------
        ndarray of shape (rows, states)
            The filtered probabilities, lined up with the rows as they were given.

        Examples
        --------
        >>> live = wh.load("examples/weather.toml").stream()
        >>> live.extend(["dirty", None]).round(3)
        array([[0.259, 0.593, 0.148],
               [0.359, 0.452, 0.189]])
        """
        block = self._process.selected(data)
        if block.n_sequences != 1:
            raise DataError(f"A stream follows one sequence, not {block.n_sequences}. Give each a stream of its own.")
        if not block.n_rows:
            vars(self._carry).pop("alarms", None)
            return frozen(np.empty((0, len(self._process.states))))
        return frozen(block.in_callers_order(self._carry.filter(block)))

    @property
    def steps(self) -> int:
        """The number of rows taken so far, missing ones included.

        >>> wh.load("examples/weather.toml").stream().steps
        0
        """
        return self._carry.steps

    @property
    def alarms(self) -> tuple[int, ...]:
        """The rows of the latest `update` or `extend` at which the alarm fired, counted from the stream's first.

        Only a stream that `Alarm.stream` made has an alarm.

        >>> live = wh.HMM([[1]], wh.Gaussian([0], 1)).alarm(run_length=20).stream()
        >>> _ = live.extend([0.3, -2.5, 1.1])
        >>> live.alarms
        (1,)
        """
        return getattr(self._carry, "alarms", ())

    @property
    def lag(self) -> int:
        """How many steps back `lagged` looks.

        >>> wh.load("examples/weather.toml").stream(lag=3).lag
        3
        """
        return self._carry.lag

    @property
    def log_likelihood(self) -> float:
        """The log-likelihood of the observations so far. It has no end probability in it, since more may come.

        >>> live = wh.load("examples/weather.toml").stream()
        >>> _ = live.update("dirty")
        >>> round(live.log_likelihood, 3)
        -1.309
        """
        return self._carry.log_likelihood

    @property
    def predicted(self) -> FloatArray:
        """The probability of each state at the next observation. If that depends on its time or inputs, use `forecast`.

        >>> live = wh.load("examples/weather.toml").stream()
        >>> _ = live.update("dirty")
        >>> live.predicted.round(3)
        array([0.359, 0.452, 0.189])
        """
        if not self._process.dynamics.reads_data:
            return probabilities_from_logs(self._carry.live.chain, self._carry.live.log_predicted())
        if not self.steps and self._process.initial is not None:
            return self._process.initial
        try:
            return self.forecast(steps=1).probabilities[0]
        except DataError as error:
            raise DataError(
                f"The next state depends on the next row: use forecast(steps=1, times=, inputs=). {error}"
            ) from None

    @property
    def lagged(self) -> FloatArray | None:
        """The probability of each state `lag` steps before the latest observation, given all the observations.

        It is None until there has been such a step. Reading it smooths ``lag + 1`` rows.

        >>> live = wh.load("examples/weather.toml").stream(lag=1)
        >>> _ = live.extend(["dirty", None])
        >>> live.lagged.round(3)
        array([0.259, 0.593, 0.148])
        """
        if self.steps <= self.lag:
            return None
        return self._carry.lagged() if self.lag else self._carry.filtered

    def forecast(self, *, steps: int, times: ArrayLike | None = None, inputs: DataLike | None = None) -> Forecast:
        """Forecast the next rows. The stream does not change.

        Parameters
        ----------
        steps : int
            The number of rows.
        times : array_like of shape (steps,), optional
            Their times, for a model that reads times.
        inputs : array_like of shape (steps,) or (steps, inputs), mapping or frame, optional
            Their inputs, for a model that reads inputs.

        Returns
        -------
        Forecast

        Examples
        --------
        >>> live = wh.load("examples/weather.toml").stream()
        >>> _ = live.update("dirty")
        >>> live.forecast(steps=1).probabilities.round(3)
        array([[0.359, 0.452, 0.189]])
        """
        carry, future = self._carry, rows_to_forecast(self._process, 1, steps, times, inputs)
        process, trellis = carry.continued(future)
        ahead = filter_future(process, trellis)
        if not carry.tail.rows:
            return Forecast(process, past=None, future=future, **ahead)
        past = carry.tail.window(self.steps)
        return Forecast(process, past=past, future=future, log_next=trellis.log_initial, latest=carry.filtered, **ahead)

    def time_to(self, states: States | None = None) -> Wait:
        """Return the distribution of the wait from the latest row until the chain is in these states.

        Parameters
        ----------
        states : name or list of names, optional
            The states to wait for. "end" is the end of the sequence, which is also the default.

        Returns
        -------
        Wait

        Examples
        --------
        >>> live = wh.load("examples/weather.toml").stream()
        >>> _ = live.extend(["dirty", "dirty"])
        >>> round(live.time_to("sunny").mean, 2)
        3.63
        """
        process, carry = self._process, self._carry
        if not self.steps:
            return wait_from_start(process, states)
        chain = None if process.dynamics.reads_data else carry.live.chain
        starts = carry.filtered if chain is None or chain.owners is None else carry.live.filtered_nodes()
        return wait_for(process, states, chain, starts[None])

    def copy(self) -> Self:
        """Return a stream in the same state, which goes its own way, as to see what some rows would lead to.

        Returns
        -------
        Stream

        Examples
        --------
        >>> live = wh.load("examples/weather.toml").stream()
        >>> _ = live.copy().update("dirty")
        >>> live.steps
        0
        """
        twin = type(self)(self._process, self.lag, self._rule)
        twin._carry.restore(self._carry.document())
        return twin

    def save(self, path: PathLike) -> None:
        """Write the model and the stream's state to a file, from which `load_stream` goes on bit for bit.

        Parameters
        ----------
        path : str or path
            A name that ends in ``.json`` or ``.toml``.

        Examples
        --------
        >>> wh.load("examples/weather.toml").stream().save("live.json")
        """
        write_document(path, to_document(self._process) | {"stream": self._carry.document()} | self._alarm_table())

    def _alarm_table(self) -> dict[str, Any]:
        return {} if self._rule is None else {"alarm": rule_document(self._process, self._rule)}

    def _document(self) -> dict[str, Any]:
        return {"process": self._process, "state": self._carry.document()} | self._alarm_table()

    @classmethod
    def _from_document(cls, document: dict[str, Any]) -> Self:
        process, state = document["process"], document["state"]
        stream = cls(
            process, state.get("lag", 0) if isinstance(state, dict) else 0, rule_of(process, document.get("alarm"))
        )
        stream._carry.restore(state)
        return stream

    __copy__ = copy

    def __repr__(self) -> str:
        return f"Stream(steps={self.steps}, lag={self.lag}, log_likelihood={self.log_likelihood:.10g})"


def rule_document(process: Process, rule: Rule) -> dict[str, Any]:
    """Return the "alarm" table of a file. Its `level` is the log-odds of the states, or the surprise."""
    if rule.is_fault is None:
        return {"level": rule.level}
    return {"states": [process.states.names[state] for state in np.flatnonzero(rule.is_fault)], "level": rule.level}


def rule_of(process: Process, table: Any) -> Any:
    """Check an "alarm" table, if there is one, and return its `Rule`."""
    if table is None:
        return None
    check_keys(table, ("states", "level", "run_length", "delay"), ["level"], "an alarm")
    is_fault = chosen_states(process.states, table["states"]) if "states" in table else None
    return Rule(is_fault, float(numbers(table["level"], "level", REAL, [0], "a number")))
