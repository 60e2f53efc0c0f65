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
from wonham.results import with_unique_names

if TYPE_CHECKING:
    from wonham.model import HMM

_ROWS = "probabilities", "filtered", "log_scores"


class WalkForward(BatchResult):
    """Out-of-sample results for each row, and the fits that gave them. `wonham.walk_forward` returns one.

    The rows are in the order of the data, and are NaN until the first fit. `to_frame()` has the data's times, each
    state's `probabilities`, the likeliest state and the log score.

    Examples
    --------
    >>> run = wh.walk_forward([1, 0, 2, 9, 11, 10] * 5, 2, wh.Poisson, first=12, every=6)
    >>> run.probabilities.shape, run.starts.tolist(), len(run.fits)
    ((30, 2), [12, 18, 24], 3)
    """

    _kind = "WalkForward"
    _attributes = *_ROWS, "fits", "starts", "errors", "interrupted", "_layout"

    probabilities: FloatArray
    """The (T, K) probability of each state at each row, given only the rows before it: what could be acted on."""
    filtered: FloatArray
    """The same once the row itself has been seen."""
    log_scores: FloatArray
    """The (T,) log-density of each row, given the rows before it. Their sum compares models out of sample."""
    fits: tuple[Fit, ...]
    """The fits in order of time. A state has the same meaning in all of them."""
    starts: IntArray
    """For each fit, the first row that it scores, counted in time order. It was fitted to rows before that."""
    errors: dict[int, str]
    """For each row at which a refit failed, the reason. The fit before it then stays in use."""
    interrupted: bool
    """Whether Ctrl-C ended the run, so that its last rows are NaN."""
    _layout: Data | None  # the times and the order of the rows

    def __init__(
        self, rows: Sequence[Any], fits: Any, starts: Any, errors: Any, interrupted: bool, layout: Any
    ) -> None:
        arrays = (frozen(np.asarray(array, np.float64)) for array in rows)
        others = tuple(fits), frozen(np.array(starts, np.int64)), errors, interrupted, layout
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

    def _columns(self) -> dict[str, Any]:
        states = self.fits[0].model._process.states
        likeliest = states.array[self.probabilities.argmax(axis=1)].astype(object)
        likeliest[np.isnan(self.probabilities[:, 0])] = None
        shares = zip(states.names, self.probabilities.T, strict=True)
        return with_unique_names([*shares, ("state", likeliest), ("log_score", self.log_scores)])

    def _frame(self, backend: str | None) -> Any:
        return super()._frame(backend) if self._layout is None else self._layout.to_frame(self._columns(), backend)

    def _heading(self) -> str:
        scores = self.log_scores[~np.isnan(self.log_scores)]
        total = f"log score {scores.sum():.10g} on {counted(len(scores), 'row')}"
        return f"Walk-forward run of {counted(len(self.fits), 'fit')}: {total}"

    def _contents(self) -> dict[str, Any]:
        errors = {str(row): reason for row, reason in self.errors.items()}
        fits = [fit._file(is_brief=True) for fit in self.fits]
        return self._document() | {"fits": fits, "errors": errors, "layout": None}

    @classmethod
    def _from_contents(cls, contents: dict[str, Any], as_model: Callable[[Process], "HMM"]) -> Self:
        check_keys(contents, keys := cls._attributes[:-1], keys, "a walk-forward run")
        fits = [LoadedFit.from_file(fit, as_model) for fit in contents["fits"]]
        errors = {int(row): str(reason) for row, reason in contents["errors"].items()}
        rows, interrupted = [contents[name] for name in _ROWS], flag(contents["interrupted"], "interrupted")
        run = cls(rows, fits, contents["starts"], errors, interrupted, None)
        shape = *run.log_scores.shape, len(fits[0].model.states)
        if not run.probabilities.shape == run.filtered.shape == shape or run.starts.shape != (len(fits),):
            raise ModelError("The arrays of this walk-forward run differ in shape.")
        return run
