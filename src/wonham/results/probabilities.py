"""The probability of each state at each row: filtered and smoothed."""

from datetime import date, timedelta
from functools import cached_property
from typing import Any, ClassVar

import numpy as np

from wonham import engine
from wonham.common.arrays import Array, FloatArray, IntArray, frozen
from wonham.data import Data, Observations
from wonham.engine import Pattern, Trellis, likeliest, sub_trellis
from wonham.errors import DataError
from wonham.inference import by_state, probabilities_from_logs, weighted_total
from wonham.parameters import flag, most_rows
from wonham.results.base import Channels, Columns, RowResult, in_callers_order, with_unique_names
from wonham.results.predictions import Predictive, scored_predictions
from wonham.results.waits import States, Wait, wait_after
lazy from wonham import show

_BLOCK = 2**19  # numbers


class _StateProbabilities(RowResult):
    _keys = "probabilities", "log_likelihoods"
    _condition: ClassVar[str]  # the rows that the probabilities are conditioned on, in words

    @property
    def probabilities(self) -> FloatArray:
        """The (rows, states) probability of each state at each row.

        Examples
        --------
        >>> model = wh.load("examples/weather.toml")
        >>> model.filter(["dirty", "dirty", "clean"]).probabilities.round(2)
        array([[0.26, 0.59, 0.15],
               [0.08, 0.76, 0.16],
               [0.51, 0.22, 0.26]])
        """
        return self._rows

    @property
    def log_likelihood(self) -> float:
        """The log-probability of the data, summed over the sequences by their weights.

        Examples
        --------
        >>> model = wh.load("examples/weather.toml")
        >>> round(model.filter(["dirty", "dirty", "clean"]).log_likelihood, 3)
        -2.808
        """
        return weighted_total(self._data, self._totals)

    @cached_property
    def states(self) -> Array:
        """The name of the likeliest state at each row. Taken together, they need not be a possible path.

        Examples
        --------
        >>> model = wh.load("examples/weather.toml")
        >>> model.smooth(["dirty", "dirty", "clean"]).states.tolist()
        ['rainy', 'rainy', 'sunny']
        """
        return frozen(self._likeliest(slice(None)))

    def plot(self, *, rows: slice | None = None, channels: Channels | None = None) -> show.Picture:
        """Draw the data shaded by the likeliest state, with each state's probability beneath.

        Parameters
        ----------
        rows : slice, optional
            The rows to draw.
        channels : list of str or int, optional
            The names or numbers of the channels to draw. By default, the first few.

        Returns
        -------
        Picture

        Examples
        --------
        >>> model = wh.load("examples/weather.toml")
        >>> model.smooth(["dirty", "dirty", "clean"]).plot().save("picture.svg")
        """
        title = f"Each state's probability given {self._condition}"
        return show.plot_series(
            self._process, self._data, title, probabilities=self._stored, rows=rows, channels=channels
        )

    def at(self, times: Observations | date | timedelta) -> FloatArray:
        """Return the state probabilities at any times, for one sequence and a `Rates` chain.

        Parameters
        ----------
        times : number, date, or array of shape (times,)
            They are of the same kind as the data's times, and no earlier than the first.

        Returns
        -------
        array of shape (states,) or (times, states)

        Examples
        --------
        >>> model = wh.HMM(wh.Rates([[-1, 1], [2, -2]]), wh.Poisson([1, 5]))
        >>> model.smooth(wh.Data([0, 7], times=[0, 1])).at([0.1, 0.9]).round(2)
        array([[0.89, 0.11],
               [0.19, 0.81]])
        """
        process, data, is_one = self._process, self._data, np.ndim(times) == 0  # type: ignore[arg-type]
        wanted, smoothed = [times] if is_one else times, isinstance(self, Smoothed)
        found = process.dynamics.interpolate(data, process.start, process.trellis(data), wanted, smoothed)
        return frozen(found[0] if is_one else found)

    def _likeliest(self, rows: Any) -> Array:
        return self._process.states.array[likeliest(self._rows[rows])]

    def _columns(self, rows: Any) -> Columns:
        yield from zip(self._process.states.names, self._rows[rows].T, strict=True)
        yield "state", self._likeliest(rows)

    def _heading(self) -> str:
        return f"{type(self).__name__}: log-likelihood {self.log_likelihood:.10g}"


class Filtered(_StateProbabilities):
    """What `HMM.filter` returns: the probability of each state at each row, given the rows up to and including it.

    The rows are in the order of the data. With several sequences, `result[i]` is the result for sequence i.

    Examples
    --------
    >>> model = wh.load("examples/weather.toml")
    >>> filtered = model.filter(["dirty", "dirty", "clean"])
    >>> filtered.probabilities[-1].round(2)
    array([0.51, 0.22, 0.26])
    """

    _kind = "Filtered"
    _condition = "the data so far"

    @cached_property
    def predicted(self) -> FloatArray:
        """The (rows, states) probability of each state at each row, given the rows before it.

        Examples
        --------
        >>> model = wh.load("examples/weather.toml")
        >>> model.filter(["dirty", "dirty", "clean"]).predicted.round(2)
        array([[0.7 , 0.2 , 0.1 ],
               [0.36, 0.45, 0.19],
               [0.27, 0.52, 0.21]])
        """
        process, data = self._process, self._data
        if (predicted := process.dynamics.predict(self._stored, data, process.start)) is None:
            return in_callers_order(data, _predict_in_blocks(process.trellis(data), data, len(process.states)))
        if (initial := process.initial) is None:  # each sequence has its own
            initial = np.atleast_2d(process.dynamics.build(process.start, process.prepare(data)).initial)
            initial = initial[data.lengths > 0] if len(initial) > 1 else initial
        predicted[slice(1) if data.n_sequences == 1 else data.first_rows()] = initial
        return in_callers_order(data, predicted)

    @cached_property
    def predictive(self) -> Predictive:
        """The forecast of each row's observation, given the rows before it, with its log score and its coverage.

        Examples
        --------
        >>> model = wh.HMM([[0.9, 0.1], [0.2, 0.8]], wh.Gaussian([0, 5], [1, 1]))
        >>> model.filter([0.1, 5.2, 4.8]).predictive.quantile(0.05).round(2)
        array([-1.44, -1.59, -0.67])
        """
        return Predictive(self._process, self._data, scored_predictions(self._process, self._data, self.predicted))

    @cached_property
    def log_alpha(self) -> FloatArray:
        """The (rows, states) forward variables: log P(the rows up to and including t, and state k at row t).

        Examples
        --------
        >>> model = wh.load("examples/weather.toml")
        >>> np.exp(model.filter(["dirty", "dirty", "clean"]).log_alpha[0]).round(2)
        array([0.07, 0.16, 0.04])
        """
        trellis = self._process.trellis(self._data)
        return in_callers_order(self._data, by_state(trellis.chain, engine.log_alpha(trellis), np.logaddexp))

    def time_to(self, states: States | None = None, *, each_row: bool = False) -> Wait:
        """Return the distribution of the wait from the last row of each sequence until the chain is in these states.

        Parameters
        ----------
        states : name or list of names, optional
            The states to wait for. "end" is the end of the sequence, which is also the default.
        each_row : bool
            Give the wait as it looked at every row.

        Returns
        -------
        Wait

        Examples
        --------
        >>> model = wh.load("examples/weather.toml")
        >>> round(model.filter(["dirty", "dirty"]).time_to("sunny").mean, 2)
        3.63
        """
        return wait_after(self._process, states, self._data, self._stored, flag(each_row, "each_row"))

    def to_frame(self, backend: str | None = None, *, predicted: bool = False) -> Any:
        """Return a table of each state's probability and the likeliest state, with the data's id and time columns.

        Parameters
        ----------
        backend : {"polars", "pandas", "pyarrow"}, optional
            The library of the frame. By default, the one that the data came from, or else one that is installed.
        predicted : bool
            Add the `predicted` probabilities.

        Returns
        -------
        data frame

        Examples
        --------
        >>> model = wh.load("examples/weather.toml")
        >>> model.filter(["dirty", "dirty", "clean"]).to_frame("pandas").round(2)
           sunny  rainy  foggy  state
        0   0.26   0.59   0.15  rainy
        1   0.08   0.76   0.16  rainy
        2   0.51   0.22   0.26  sunny
        """
        columns = list(self._columns(slice(None)))
        if predicted:
            names = [f"predicted {name}" for name in self._names.names]
            columns[:0] = zip(names, self.predicted.T, strict=True)
        return self._frame(with_unique_names(columns), backend)


class Smoothed(_StateProbabilities):
    """What `HMM.smooth` returns: the probability of each state at each row, given the whole sequence.

    The rows are in the order of the data. With several sequences, `result[i]` is the result for sequence i.

    Examples
    --------
    >>> model = wh.load("examples/weather.toml")
    >>> smoothed = model.smooth(["dirty", "dirty", "clean"])
    >>> smoothed.probabilities[0].round(2)
    array([0.17, 0.7 , 0.13])
    """

    _kind = "Smoothed"
    _condition = "all the data"

    @cached_property
    def transition_counts(self) -> Any:
        """The (states, states) expected number of moves from state i to state j.

        The sequences count by their weights. It is a sparse matrix if the chain is.

        Examples
        --------
        >>> model = wh.load("examples/weather.toml")
        >>> model.smooth(["dirty", "dirty", "clean"]).transition_counts.round(2)
        array([[0.16, 0.08, 0.04],
               [0.33, 0.73, 0.32],
               [0.14, 0.09, 0.11]])
        """
        sums = engine.e_step(self._process.trellis(self._data).direct(), self._data.weights).expectations
        if sums.owners is None:
            return self._process.dynamics.as_matrix(sums.pattern, sums.counts)
        return frozen(_between_states(sums.pattern, sums.owners, sums.counts))

    @cached_property
    def log_beta(self) -> FloatArray:
        """The (rows, states) backward variables: log P(the rows after t | state k at row t).

        Examples
        --------
        >>> model = wh.load("examples/weather.toml")
        >>> np.exp(model.smooth(["dirty", "dirty", "clean"]).log_beta[1]).round(2)
        array([0.73, 0.42, 0.6 ])
        """
        trellis = self._process.trellis(self._data)
        chain, logs = trellis.chain, engine.log_beta(trellis)
        if chain.owners is not None:
            # The state alone does not settle the future: average over its nodes, as the rows so far weigh them.
            past, _ = engine.log_filtered(trellis)
            whole = np.maximum(by_state(chain, past, np.logaddexp), -1e308)
            logs = by_state(chain, past - whole[:, chain.owners] + logs, np.logaddexp)
        return in_callers_order(self._data, logs)

    def pairwise(self) -> FloatArray:
        """Return the joint probabilities of the states at each two neighbouring rows, given the whole sequence.

        Returns
        -------
        array of shape (pairs, states, states)
            Entry [t, i, j] is that of state i at one row and state j at the next. A sequence of T rows has T - 1 pairs,
            which come in the order of their second rows.

        Examples
        --------
        >>> model = wh.load("examples/weather.toml")
        >>> model.smooth(["dirty", "dirty", "clean"]).pairwise()[0].round(2)
        array([[0.06, 0.08, 0.03],
               [0.04, 0.53, 0.13],
               [0.02, 0.07, 0.05]])
        """
        data, trellis = self._data, self._process.trellis(self._data).direct()
        pattern, second = trellis.chain.pattern, np.delete(np.arange(data.n_rows + 1), data.offsets)
        if len(second) > most_rows(max(pattern.moves, len(self._process.states) ** 2)):
            raise DataError("The pairwise probabilities would not fit in memory; transition_counts has their sums.")
        if data.order is not None:
            second = second[np.argsort(data.order[second])]
        return frozen(_between_states(pattern, trellis.chain.owners, engine.move_posteriors(trellis, second)))


def _predict_in_blocks(trellis: Trellis, data: Data, states: int) -> FloatArray:
    """Return the state probabilities at each stored row, given the rows before it.

    The chain may have far more nodes than the user has states, so it is run in blocks that overlap by one row.
    """
    chain, filled = trellis.chain, np.flatnonzero(data.lengths)
    firsts, ends = data.offsets[filled], data.offsets[filled + 1]
    initials = np.broadcast_to(chain.log_initial, (data.n_sequences, len(chain.log_end)))
    predicted, step, carried = np.empty((data.n_rows, states)), max(1, _BLOCK // chain.states), None
    for start in range(0, data.n_rows, step):
        stop = min(start + step + 1, data.n_rows)
        met = slice(ends.searchsorted(start, "right"), firsts.searchsorted(stop))
        opening = initials[filled[met]]
        if carried is not None:
            opening[0, : chain.states] = carried
        block = sub_trellis(trellis, np.maximum(firsts[met], start), np.minimum(ends[met], stop), opening)
        logs = engine.log_predictions(block)
        predicted[start:stop], carried = probabilities_from_logs(chain, logs), logs[-1]
    return predicted


def _between_states(pattern: Pattern, owners: IntArray | None, amounts: FloatArray) -> FloatArray:
    """Turn amounts for a chain's moves, along the last axis, into matrices over the user's states."""
    if owners is None:
        return pattern.dense(amounts)
    states = owners[-1] + 1
    matrices = np.zeros((*amounts.shape[:-1], states, states))
    np.add.at(matrices, (..., owners[pattern.sources], owners[pattern.targets]), amounts)  # type: ignore[arg-type]
    return matrices
