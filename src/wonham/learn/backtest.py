"""`WalkForward`: what models that were fitted to the past alone made of each row."""

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from wonham.common.arrays import FloatArray, IntArray, frozen
from wonham.common.schema import check_keys
from wonham.data import Data
from wonham.errors import ModelError
from wonham.inference import Process
from wonham.learn.fit_result import BatchResult
from wonham.learn.fitted import Fit, LoadedFit
from wonham.learn.summary import counted
from wonham.parameters import flag
from wonham.results import channel_columns, checked_levels, with_unique_names

if TYPE_CHECKING:
    from wonham.model import HMM

_ROWS = "probabilities", "filtered", "log_scores"


def rows_seen(model: "HMM", rows: Data, begin: int, stop: int) -> Data:
    """Return what a fit to a window from `begin` is shown, in order to score the rows before `stop`.

    An emission on which all earlier rows bear is shown all of them. Labels would give the states away.
    """
    return rows.subset(slice(0 if model.emission.carry_size else max(0, begin), stop), [0]).without_labels()


class WalkForward(BatchResult):
    """Out-of-sample results for each row, and the fits that gave them. `wonham.walk_forward` returns one.

    The rows are in the order of the data, and are NaN until the first fit.

    Examples
    --------
    >>> run = wh.walk_forward([1, 0, 2, 9, 11, 10] * 5, 2, wh.Poisson, first=12, every=6)
    >>> run.probabilities.shape, run.starts.tolist(), len(run.fits)
    ((30, 2), [12, 18, 24], 3)
    """

    _kind = "WalkForward"
    _attributes = *_ROWS, "fits", "starts", "errors", "interrupted", "_data", "_window"

    probabilities: FloatArray
    """The (T, K) probability of each state at each row, given only the rows before it: what could be acted on."""
    filtered: FloatArray
    """The same once the row itself has been seen."""
    log_scores: FloatArray
    """The (T,) log-density of each row, given those before it, or NaN if it is missing. Their mean compares models."""
    fits: tuple[Fit, ...]
    """The fits in order of time. A state has the same meaning in all of them."""
    starts: IntArray
    """For each fit, the first row that it scores, counted in time order. It was fitted to rows before that."""
    errors: dict[int, str]
    """For each row at which a refit failed, the reason. The fit before it then stays in use."""
    interrupted: bool
    """Whether Ctrl-C ended the run, so that its last rows are NaN."""
    _data: Data  # of a run that was read from a file, only the times
    _window: int | None  # None if the run was read from a file

    def __init__(
        self, rows: Sequence[Any], fits: Any, starts: Any, errors: Any, interrupted: bool, data: Data, window: Any
    ) -> None:
        arrays = (frozen(np.asarray(array, np.float64)) for array in rows)
        others = tuple(fits), frozen(np.array(starts, np.int64)), errors, interrupted, data, window
        vars(self).update(zip(self._attributes, (*arrays, *others), strict=True))

    @property
    def predicted(self) -> FloatArray:
        """The same as `probabilities`, under the name that a filter's result has for it.

        Examples
        --------
        >>> wh.walk_forward([1, 0, 2, 9], 1, wh.Poisson, first=2, every=1).predicted.ravel()
        array([nan, nan,  1.,  1.])
        """
        return self.probabilities

    def _quantiles(self, levels: FloatArray) -> tuple[FloatArray, FloatArray]:
        """Return the (T[, channels]) observations, and their forecasts' quantiles with a last axis of `levels`."""
        if self._window is None:
            raise ModelError("A saved run does not hold its data, so ask for quantiles before saving it.")
        data, parts = self._data, []
        end = self.starts[0] + np.count_nonzero(~np.isnan(self.probabilities[:, 0]))
        for fit, start, stop in zip(self.fits, self.starts.tolist(), [*self.starts[1:].tolist(), end], strict=True):
            if start < stop:  # which it is not if Ctrl-C came between a fit and its scores
                predictive = fit.model.filter(rows_seen(fit.model, data, start - self._window, stop)).predictive
                quantiles = predictive.quantile(levels.tolist())
                observed = predictive._observed.reshape(*quantiles.shape[:-1], 1)
                parts.append(np.concatenate([observed, quantiles], axis=-1)[start - stop :])
        table = np.full((data.n_rows, *parts[0].shape[1:]), np.nan)
        table[self.starts[0] : end] = np.concatenate(parts)
        table = data.in_callers_order(table)
        return table[..., 0], table[..., 1:]

    @np.errstate(invalid="ignore")
    def coverage(self, q: float | Sequence[float]) -> Any:
        """Return the share of the scored rows that fell at or below their forecast's quantile.

        This backtests a value at risk. If the models are right the share is `q`, or for counts a little more.

        Parameters
        ----------
        q : float or list of float
            Levels between 0 and 1.

        Returns
        -------
        float or array
            It has an axis for any channels, and then one for a list of levels.

        Examples
        --------
        >>> wh.walk_forward([1.0, 3.0, 2.5, -4.0, 2.0, 3.0], 1, wh.Gaussian, first=2, every=2).coverage(0.05)
        0.25
        """
        observed, quantiles = self._quantiles((levels := checked_levels(q)).ravel())
        is_known = ~np.isnan(observed[..., None] + quantiles)
        shares = (observed[..., None] <= quantiles).sum(axis=0) / is_known.sum(axis=0)
        return shares if levels.ndim else shares[..., 0] if observed.ndim > 1 else shares.item()

    def to_frame(self, backend: str | None = None, *, quantiles: Sequence[float] = ()) -> Any:
        """Return a table with each row's time, state probabilities, likeliest state and log score.

        Parameters
        ----------
        backend : {"polars", "pandas", "pyarrow"}, optional
            The library of the frame. By default, the one that the data came from.
        quantiles : list of float
            Levels at which to add each row's forecast, beside what was observed.

        Returns
        -------
        DataFrame

        Examples
        --------
        >>> wh.walk_forward([1, 0, 2, 9], 1, wh.Poisson, first=2, every=1).to_frame(quantiles=[0.9]).columns
        ['0', 'state', 'log_score', 'observed', 'quantile 0.9']
        """
        columns: list[tuple[object, Any]] = [*self._columns().items()]
        if np.size(quantiles):
            levels = checked_levels(quantiles).ravel()
            (observed, found), names = self._quantiles(levels), self.fits[0].model._process.channel_names(self._data)
            columns += channel_columns("observed", observed, names)
            for level, values in zip(levels, np.moveaxis(found, -1, 0), strict=True):
                columns += channel_columns(f"quantile {level:g}", values, names)
        return self._data.to_frame(with_unique_names(columns), backend)

    def _columns(self) -> dict[str, Any]:
        states = self.fits[0].model._process.states
        likeliest = states.array[self.probabilities.argmax(axis=1)].astype(object)
        likeliest[np.isnan(self.probabilities[:, 0])] = None
        shares = zip(states.names, self.probabilities.T, strict=True)
        return with_unique_names([*shares, ("state", likeliest), ("log_score", self.log_scores)])

    def _heading(self) -> str:
        scores = self.log_scores[~np.isnan(self.log_scores)]
        total = f"mean log score {scores.sum() / max(1, len(scores)):.6g} on {counted(len(scores), 'row')}"
        return f"Walk-forward run of {counted(len(self.fits), 'fit')}: {total}"

    def _contents(self) -> dict[str, Any]:
        errors = {str(row): reason for row, reason in self.errors.items()}
        fits = [fit._file(is_brief=True) for fit in self.fits]
        contents = self._document() | {"fits": fits, "errors": errors, "data": None, "window": None}
        if self._data.times is not None:  # without which rows that ran backwards could not be told apart
            times = self._data.in_callers_order(self._data.times)
            cells = times.astype(np.int64) if times.dtype.kind == "m" else times
            contents |= {"times": cells.astype(str).tolist(), "time_type": str(times.dtype)}
        return contents

    @classmethod
    def _from_contents(cls, contents: dict[str, Any], as_model: Callable[[Process], "HMM"]) -> Self:
        check_keys(contents, (*(keys := cls._attributes[:-2]), "times", "time_type"), keys, "a walk-forward run")
        fits = [LoadedFit.from_file(fit, as_model) for fit in contents["fits"]]
        errors = {int(row): str(reason) for row, reason in contents["errors"].items()}
        rows, interrupted = [contents[name] for name in _ROWS], flag(contents["interrupted"], "interrupted")
        data = Data(np.zeros(len(rows[-1])))
        if (times := contents.get("times")) is not None:
            times = np.array(times, str).astype(contents["time_type"])
            data = data.replaced(times=times.reshape(data.n_rows))
        run = cls(rows, fits, contents["starts"], errors, interrupted, data, None)
        shape = *run.log_scores.shape, len(fits[0].model.states)
        if not run.probabilities.shape == run.filtered.shape == shape or run.starts.shape != (len(fits),):
            raise ModelError("The arrays of this walk-forward run differ in shape.")
        return run
