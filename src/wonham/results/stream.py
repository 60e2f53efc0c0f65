"""`Stream`: the filter, one observation at a time."""

from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from wonham.common.arrays import FloatArray, frozen
from wonham.common.documents import PathLike, read_document, write_document
from wonham.common.pickling import Pickled
from wonham.common.schema import naming
from wonham.data import DataLike
from wonham.errors import DataError, ModelError
from wonham.inference import Observation, Process, from_document, probabilities_from_logs, stream_carry, to_document
from wonham.parameters import whole_number
from wonham.results.forecasts import Forecast, filter_future, first_nodes, rows_to_forecast
from wonham.results.waits import States, Wait, wait_for, wait_from_start

MOST_LAG = 10**6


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

    def __init__(self, process: Process, lag: int = 0) -> None:
        if process.input_shifts:
            raise ModelError(
                "The model was fitted to shifted inputs, and a stream shifts none. Use "
                "model.without_shifts().stream(), and give each row the inputs that act on it."
            )
        self._process, self._carry = process, stream_carry(process, whole_number(lag, "lag", 0, MOST_LAG))

    def update(self, y: Observation = None, *, time: object = None, inputs: Observation = None) -> FloatArray:
        """Take the next observation. If it is refused, the stream stays as it was.

        Parameters
        ----------
        y : number, symbol, list, mapping or pandas row, optional
            The observation. Several channels are a list, or go by name if the model knows its columns' names. None or
            NaN is a missing observation.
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
        probabilities = filter_future(process, trellis)
        if not carry.tail.rows:
            return Forecast(process, probabilities, None, future, opening=first_nodes(trellis))
        past = carry.tail.window(self.steps)
        return Forecast(
            process, probabilities, past, future, trellis.log_initial, carry.filtered, opening=first_nodes(trellis)
        )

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
        return self._from_document(self._document())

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
        write_document(path, to_document(self._process) | {"stream": self._carry.document()})

    def _document(self) -> dict[str, Any]:
        return {"process": self._process, "state": self._carry.document()}

    @classmethod
    def _from_document(cls, document: dict[str, Any]) -> Self:
        state = document["state"]
        stream = cls(document["process"], state.get("lag", 0) if isinstance(state, dict) else 0)
        stream._carry.restore(state)
        return stream

    def __repr__(self) -> str:
        return f"Stream(steps={self.steps}, lag={self.lag}, log_likelihood={self.log_likelihood:.10g})"


def load_stream(path: PathLike) -> Stream:
    """Resume a stream that `Stream.save` wrote.

    Parameters
    ----------
    path : str or path
        A ``.json`` or ``.toml`` file.

    Returns
    -------
    Stream

    Examples
    --------
    >>> live = wh.load("examples/weather.toml").stream()
    >>> _ = live.extend(["dirty", "dirty"])
    >>> live.save("live.json")
    >>> wh.load_stream("live.json").steps
    2
    """
    document = read_document(path)
    with naming(path):
        if "stream" not in document:
            raise ModelError("It holds a model but no stream; open it with load.")
        state = document.pop("stream")
        return Stream._from_document({"process": from_document(document), "state": state})
