"""`Fits`, a fit for each of many series."""

import warnings
from collections.abc import Callable, Iterator, Mapping
from functools import cached_property
from pathlib import Path
from textwrap import shorten
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from wonham.common.arrays import Array, FloatArray
from wonham.common.names import listed
from wonham.common.schema import check_keys
from wonham.data import Data
from wonham.errors import DataError, ModelError
from wonham.inference import Process
from wonham.learn.fit_result import BatchResult
from wonham.learn.fitted import Fit, LoadedFit
from wonham.learn.series import Results, Series, layout_of, remembered_ids
from wonham.parameters import flag, one_of

if TYPE_CHECKING:
    from wonham.model import HMM

_FIGURES = "n_observations", "n_parameters", "log_likelihood", "aic", "bic"


def _spelt(key: Any) -> Any:
    """Return a key as text, since one id can be a number or a date in one file and text in another."""
    return tuple(map(str, key)) if isinstance(key, tuple) else str(key)


class Fits(BatchResult, Mapping[Any, Fit]):
    """A mapping from each series' key to its `Fit`, with the verbs for all of them at once. `fit_each` returns one.

    Each verb takes data in any form that `fit_each` does, and gives each series to the model of its key. By default it
    takes the data that was fitted. A series that is new, or that its model refuses, gets a warning and no result.
    `to_frame()` has a row for each series, with its figures and its estimates.

    Examples
    --------
    >>> fits = wh.fit_each({"a": [1, 0, 9, 11], "b": [50, 52, 7]}, 2, wh.Poisson)
    >>> list(fits), fits["b"].model.emission.rate.round()
    (['a', 'b'], array([ 7., 51.]))
    >>> fits.errors, fits.interrupted
    ({}, False)
    """

    _kind = "Fits"
    _attributes = "_outcomes", "interrupted", "_layout"

    interrupted: bool
    """Whether Ctrl-C ended the work. The series that were not reached are then among the `errors`."""
    _outcomes: dict[Any, Fit | str]  # of every series; the text is why it has no fit
    _layout: Data | None  # of the data that was fitted

    def __init__(self, outcomes: dict[Any, Fit | str], interrupted: bool, layout: Data | None) -> None:
        vars(self).update(_outcomes=outcomes, interrupted=interrupted, _layout=layout)

    @cached_property
    def _fits(self) -> dict[Any, Fit]:
        return {key: outcome for key, outcome in self._outcomes.items() if isinstance(outcome, Fit)}

    @property
    def errors(self) -> dict[Any, str]:
        """For each series that could not be fitted, and so is not in the mapping, the reason.

        Examples
        --------
        >>> wh.fit_each([[1, 2], [3, 4]], 1, wh.Poisson).errors
        {}
        """
        return {key: outcome for key, outcome in self._outcomes.items() if isinstance(outcome, str)}

    def __getitem__(self, key: Any) -> Fit:
        if isinstance(outcome := self._outcomes[key], str):
            raise KeyError(f"The series {key!r:.60} has no fit. {outcome}")
        return outcome

    def __iter__(self) -> Iterator[Any]:
        return iter(self._fits)

    def __len__(self) -> int:
        return len(self._fits)

    # The verbs.

    @property
    def _ids(self) -> tuple[str, ...] | None:
        return next(iter(self._fits.values())).model._process.id_columns

    def _series(self, data: Any) -> Series:
        if data is not None:
            return Series.of(data, remembered_ids(data, self._ids))
        if self._layout is None:
            raise ModelError("Saved fits do not hold their data, so give it to the verb.")
        return Series({key: getattr(outcome, "_data", None) for key, outcome in self._outcomes.items()}, self._layout)  # type: ignore[misc]

    def _each(self, series: Series, verb: Callable[["HMM", Data], Any]) -> dict[Any, Any]:
        """Apply a verb to each series. One that has no fit, or that its model refuses, gets None."""
        results, by_text = dict.fromkeys(series.parts), {_spelt(key): one for key, one in self._outcomes.items()}
        problems = []
        for key, part in series.parts.items():
            if (outcome := self._outcomes.get(key, by_text.get(_spelt(key)))) is None:
                problems.append(f"There is no model for the series {key!r:.60}.")
            elif isinstance(outcome, Fit):
                try:
                    if isinstance(part, DataError):
                        raise part
                    results[key] = verb(outcome.model, part)
                except DataError as error:
                    problems.append(f"Series {key!r:.60}: {error}")
        if all(result is None for result in results.values()):
            reason = problems[0] if problems else "None of these series could be fitted."
            raise DataError(f"{reason} There are models for {listed(list(self))}.")
        if problems:
            message = f"{len(problems):,} of {len(results):,} series have no result. {problems[0]}"
            warnings.warn(message, skip_file_prefixes=(str(Path(__file__).parent),))
        return results

    def _results(self, data: Any, verb: Callable[["HMM", Data], Any]) -> Results:
        return Results(self._each(series := self._series(data), verb), series.layout)

    def filter(self, data: Any = None) -> Results:
        """Filter each series with its own model, as `HMM.filter` does.

        Parameters
        ----------
        data : several series, optional
            By default, those that were fitted.

        Returns
        -------
        Results

        Examples
        --------
        >>> wh.fit_each([[1, 0, 9, 11], [50, 52, 7]], 2, wh.Poisson).filter().probabilities.shape
        (7, 2)
        """
        return self._results(data, lambda model, part: model.filter(part))

    def smooth(self, data: Any = None) -> Results:
        """Smooth each series with its own model, as `HMM.smooth` does.

        Parameters
        ----------
        data : several series, optional
            By default, those that were fitted.

        Returns
        -------
        Results

        Examples
        --------
        >>> wh.fit_each([[1, 0, 9, 11], [50, 52, 7]], 2, wh.Poisson).smooth({1: [48, 6]}).states.tolist()
        [1, 0]
        """
        return self._results(data, lambda model, part: model.smooth(part))

    def viterbi(self, data: Any = None) -> Results:
        """Find the likeliest path of each series under its own model, as `HMM.viterbi` does.

        Parameters
        ----------
        data : several series, optional
            By default, those that were fitted.

        Returns
        -------
        Results

        Examples
        --------
        >>> wh.fit_each([[1, 0, 9, 11], [50, 52, 7]], 2, wh.Poisson).viterbi()[0].states.tolist()
        [0, 0, 1, 1]
        """
        return self._results(data, lambda model, part: model.viterbi(part))

    def forecast(self, data: Any = None, *, steps: int, **future: Any) -> Results:
        """Forecast each series with its own model, as `HMM.forecast` does.

        Parameters
        ----------
        data : several series, optional
            By default, those that were fitted.
        steps : int
            How many rows to look ahead.
        **future
            The `times` and `inputs` of the rows to come, which are the same for every series.

        Returns
        -------
        Results
            Its arrays have `steps` rows for each series in turn.

        Examples
        --------
        >>> wh.fit_each([[1, 3], [50, 52]], 1, wh.Poisson).forecast(steps=2).mean.round()
        array([ 2.,  2., 51., 51.])
        """
        results = self._each(self._series(data), lambda model, part: model.forecast(part, steps=steps, **future))
        return Results(results, layout_of(list(results), [steps] * len(results)))

    def log_likelihood(self, data: Any = None, per: str | None = None) -> float | FloatArray:
        """Score each series with its own model, as `HMM.log_likelihood` does.

        Parameters
        ----------
        data : several series, optional
            By default, those that were fitted.
        per : {None, "sequence", "step"}
            One total, or a value for each series or for each row. A series that has no fit adds nothing to the total,
            and has NaN.

        Returns
        -------
        float or ndarray

        Examples
        --------
        >>> wh.fit_each([[1, 3], [50, 52]], 1, wh.Poisson).log_likelihood(per="sequence").round(1)
        array([-3. , -5.8])
        """
        one_of(per, "per", ("sequence", "step", None))
        if per == "step":
            return self._rows(data, lambda model, part: model.log_likelihood(part, "step"))
        if per is None:
            totals = self._each(self._series(data), lambda model, part: model.log_likelihood(part))
            return float(sum(filter(None, totals.values())))
        totals = self._each(self._series(data), lambda model, part: model.log_likelihood(part, "sequence").sum())
        return np.array(list(totals.values()), np.float64)

    def residuals(self, data: Any = None, *, given: str = "past") -> FloatArray:
        """Return each series' pseudo-residuals under its own model, as `HMM.residuals` does.

        Parameters
        ----------
        data : several series, optional
            By default, those that were fitted.
        given : {"past", "others"}
            What each observation is conditioned on.

        Returns
        -------
        ndarray of shape (T,) or (T, channels)

        Examples
        --------
        >>> wh.fit_each([[1.0, 3.0], [50.0, 56.0]], 1, wh.Gaussian).residuals().round(2)
        array([-1.,  1., -1.,  1.])
        """
        return self._rows(data, lambda model, part: model.residuals(part, given=given))

    def _rows(self, data: Any, verb: Callable[["HMM", Data], FloatArray]) -> FloatArray:
        results = self._results(data, verb)
        return results._joined(dict(results))

    # The table and the file.

    def _key_columns(self) -> dict[str, Any]:
        keys, ids = list(self._outcomes), self._ids or ("sequence",)
        if len(ids) > 1 and all(isinstance(key, tuple) and len(key) == len(ids) for key in keys):
            return dict(zip(ids, map(list, zip(*keys, strict=True)), strict=True))
        is_plain = len(set(map(type, keys))) == 1 and not isinstance(keys[0], tuple)
        return {ids[0] if len(ids) == 1 else "sequence": keys if is_plain else list(map(str, keys))}

    @cached_property
    def _table(self) -> dict[str, Any]:
        numbers: dict[str, FloatArray] = {name: np.full(len(self._outcomes), np.nan) for name in _FIGURES}
        notes = []
        for row, outcome in enumerate(self._outcomes.values()):
            notes.append(outcome if isinstance(outcome, str) else _note(outcome))
            if isinstance(outcome, Fit):
                table, figures = outcome._table(()), [(name, getattr(outcome, name)) for name in _FIGURES]
                for name, value in [*figures, *zip(table["parameter"], table["estimate"], strict=True)]:
                    if name not in numbers:
                        numbers[name] = np.full(len(self._outcomes), np.nan)
                    numbers[name][row] = value
        results = numbers | {"note": notes}
        return {f"{name}_" if name in results else name: keys for name, keys in self._key_columns().items()} | results

    def _columns(self) -> dict[str, Any]:
        return dict(self._table)

    def _shown(self, columns: dict[str, Any] | None = None) -> tuple[str, int, Callable[[Array], Any]]:
        return super()._shown(
            self._table | {"note": [shorten(note, 40, placeholder="...") for note in self._table["note"]]}
        )

    def _heading(self) -> str:
        failed = len(self._outcomes) - len(self)
        return f"Fits of {len(self):,} series" + f"; {failed:,} more could not be fitted" * bool(failed)

    def _contents(self) -> dict[str, Any]:
        series = [
            {"key": key} | ({"error": outcome} if isinstance(outcome, str) else {"fit": outcome._file(is_brief=True)})
            for key, outcome in zip(map(_saved_key, self._outcomes), self._outcomes.values(), strict=True)
        ]
        return {"interrupted": self.interrupted, "series": series}

    @classmethod
    def _from_contents(cls, contents: dict[str, Any], as_model: Callable[[Process], "HMM"]) -> Self:
        check_keys(contents, keys := ("interrupted", "series"), keys, "saved fits")
        outcomes: dict[Any, Fit | str] = {}
        for one in contents["series"]:
            check_keys(one, ("key", "fit", "error"), ["key", "error" if "error" in one else "fit"], "a series")
            key = tuple(one["key"]) if isinstance(one["key"], list) else one["key"]
            outcomes[key] = str(one["error"]) if "error" in one else LoadedFit.from_file(one["fit"], as_model)
        if not (fits := cls(outcomes, flag(contents["interrupted"], "interrupted"), None)):
            raise ModelError("The file holds no fit.")
        return fits


def _saved_key(key: Any) -> Any:
    if isinstance(key, tuple):
        return [str(part) if isinstance(part, tuple) else _saved_key(part) for part in key]
    key = key.item() if isinstance(key, np.number | np.str_ | np.bool_) else key
    return key if isinstance(key, str | int) or (isinstance(key, float) and np.isfinite(key)) else str(key)


def _note(fit: Fit) -> str:
    found = {
        fit.reason: not fit.converged,
        "collapsed states": fit.collapsed_states,
        "unused states": fit.unused_states,
    }
    return ", ".join(warning for warning, is_so in found.items() if is_so)
