"""A hidden Markov model as a scikit-learn estimator."""

import sys
import warnings
from collections.abc import Iterable, Mapping
from typing import Any, ClassVar, Self

import narwhals as nw
import numpy as np

from wonham.common.arrays import Array, FloatArray
from wonham.common.names import Name
from wonham.data import Data, frames, gather, group
from wonham.errors import DataError
from wonham.fitting import fit
from wonham.parameters import MAX_ITERATIONS, TOLERANCE, Held, Tied, flag

try:
    from sklearn.base import BaseEstimator, DensityMixin, TransformerMixin
    from sklearn.exceptions import ConvergenceWarning
    from sklearn.utils import check_random_state
    from sklearn.utils.validation import _check_feature_names_in, _check_sample_weight, check_is_fitted, validate_data
except ImportError as error:
    raise ImportError("wonham.sklearn needs scikit-learn 1.6 or later: pip install --upgrade scikit-learn") from error

__all__ = ["EXPECTED_FAILED_CHECKS", "HMMEstimator"]

# For the `expected_failed_checks` of scikit-learn's `check_estimator`.
EXPECTED_FAILED_CHECKS = {
    "check_methods_sample_order_invariance": "Rows are steps in time, so shuffling them changes each row's result.",
    "check_methods_subset_invariance": "A row's result depends on its neighbours, so it differs when taken alone.",
}

_IDS = "__sequence_ids__"
_JOINED = (
    "The estimator was fitted to several sequences, but scikit-learn gave score no sequence_ids, so these rows are "
    "taken for one sequence. It passes the ids on only under sklearn.set_config(enable_metadata_routing=True)."
)


class HMMEstimator(TransformerMixin, DensityMixin, BaseEstimator):
    """`wonham.fit` and the model's verbs, by scikit-learn's names. The rows of `X` are steps in time; `y` is ignored.

    Rows that agree in `sequence_ids` form a sequence, and may be interleaved. With metadata routing enabled, every
    method asks for them. With `causal`, a row's results use only the rows up to it, and otherwise its whole sequence.
    The other parameters are those of `wonham.fit`, with `random_state` for `seed`.

    Fitting sets `model_`, an `HMM`, and `fit_`, the `Fit` that it came from.
    """

    # Sequences that were silently joined would be a wrong answer, so the ids need no `set_fit_request`.
    __metadata_request__fit: ClassVar = {"sequence_ids": True}
    __metadata_request__score: ClassVar = {"sequence_ids": True}
    __metadata_request__predict: ClassVar = {"sequence_ids": True}
    __metadata_request__predict_proba: ClassVar = {"sequence_ids": True}
    __metadata_request__transform: ClassVar = {"sequence_ids": True}

    def __init__(
        self,
        states: int | Iterable[Name] = 2,
        emission: Any = None,
        *,
        causal: bool = False,
        transition: Any = None,
        initial: Any = "auto",
        shared: Tied = (),
        fixed: Held = (),
        order_by: str | None = None,
        pseudocount: float | Mapping[str, Any] = 0.0,
        priors: Mapping[str, Any] | None = None,
        effort: float = 1,
        max_iterations: int = MAX_ITERATIONS,
        tolerance: float = TOLERANCE,
        random_state: Any = 0,
    ) -> None:
        self.states, self.emission, self.causal = states, emission, causal
        self.transition, self.initial, self.shared, self.fixed = transition, initial, shared, fixed
        self.order_by, self.pseudocount, self.priors, self.effort = order_by, pseudocount, priors, effort
        self.max_iterations, self.tolerance, self.random_state = max_iterations, tolerance, random_state

    def fit(self, X: Any, y: Any = None, sequence_ids: Any = None) -> Self:
        """Search as `wonham.fit` does. Rows with the same id form a sequence, and `y` is ignored."""
        options = self.get_params(deep=False)
        flag(options.pop("causal"), "causal")
        seed = options.pop("random_state")
        if seed is None or isinstance(seed, np.random.RandomState):
            seed = check_random_state(seed).randint(2**31 - 1)
        if (data := self._data(X, sequence_ids, reset=True)).n_rows < 2:
            raise DataError(f"X has n_samples={data.n_rows}; a fit needs at least 2 rows.")
        found = fit(data, seed=seed, **options)
        if found.reason == "interrupted":
            raise KeyboardInterrupt  # or a search would go on to its next candidate
        if not found.converged:
            warnings.warn(f"The fit did not converge: {found.reason}.", ConvergenceWarning, stacklevel=2)
        self._n_sequences = data.n_sequences
        self.fit_, self.model_, self.n_iter_ = found, found.model, len(found.history) - 1
        return self

    def score(self, X: Any, y: Any = None, sequence_ids: Any = None, sample_weight: Any = None) -> float:
        """The log-likelihood of all the rows, or the sum of `score_samples` by the rows' weights."""
        check_is_fitted(self, "model_")
        # A user who leaves the ids out means one sequence. A search without routing drops them unasked.
        is_delegated = sys._getframe(1).f_globals.get("__name__", "").startswith("sklearn.")
        if sequence_ids is None and is_delegated and self._n_sequences > 1:
            warnings.warn(_JOINED, stacklevel=2)
        if sample_weight is None:
            data = self._data(X, sequence_ids)
            return self.model_.log_likelihood(data)
        steps = self.score_samples(X, sequence_ids)
        weights = _check_sample_weight(sample_weight, steps, ensure_non_negative=True)
        return float(steps[weights > 0] @ weights[weights > 0])

    def score_samples(self, X: Any, sequence_ids: Any = None) -> FloatArray:
        """log P(row | the rows before it)"""
        data = self._data(X, sequence_ids)
        return np.array(self.model_.log_likelihood(data, per="step"))

    def predict(self, X: Any, sequence_ids: Any = None) -> Array:
        """The states of the likeliest path or, with `causal`, the likeliest state at each row given the past."""
        data = self._data(X, sequence_ids)
        return np.array((self.model_.filter if self.causal else self.model_.viterbi)(data).states)

    def predict_proba(self, X: Any, sequence_ids: Any = None) -> FloatArray:
        """The smoothed law of the state at each row or, with `causal`, the filtered one."""
        data = self._data(X, sequence_ids)
        return np.array((self.model_.filter if self.causal else self.model_.smooth)(data).probabilities)

    def transform(self, X: Any, sequence_ids: Any = None) -> FloatArray:
        """`predict_proba`, as features for a later step."""
        return self.predict_proba(X, sequence_ids)

    def fit_transform(self, X: Any, y: Any = None, sequence_ids: Any = None) -> FloatArray:
        return self.fit(X, y, sequence_ids).transform(X, sequence_ids)

    def fit_predict(self, X: Any, y: Any = None, sequence_ids: Any = None) -> Array:
        return self.fit(X, y, sequence_ids).predict(X, sequence_ids)

    def get_feature_names_out(self, input_features: Any = None) -> Array:
        """A name for each state's column of `transform`."""
        check_is_fitted(self)
        _check_feature_names_in(self, input_features, generate_names=False)
        return np.array([own if isinstance(own, str) else f"state_{own}" for own in self.model_.states], object)

    def _data(self, X: Any, sequence_ids: Any, reset: bool = False) -> Data:
        if not reset:
            check_is_fitted(self, "model_")
        # A frame goes on as it is, so that its columns keep their names and their own types.
        is_frame = frames.is_frame(X) and hasattr(X, "columns")
        X = validate_data(self, X, reset=reset, skip_check_array=is_frame, dtype=None, ensure_all_finite=False)
        if sequence_ids is None:
            return Data(X)
        if not is_frame:
            return _grouped(Data(X), sequence_ids)
        # A frame's times are judged within each sequence, so the ids must come in as a column.
        rows = _grouped(Data(np.zeros(len(X))), sequence_ids)
        frame, numbers = nw.from_native(X, eager_only=True), np.repeat(np.arange(rows.n_sequences), rows.lengths)
        ids = nw.new_series(_IDS, rows.in_callers_order(numbers), backend=frame.implementation)
        data = Data.from_frame(frame.with_columns(ids).to_native(), by=_IDS)
        data.keys = rows.keys
        return data

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__({"order_by": None, "_n_sequences": 1} | state)  # version 0.1 had neither

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "model_")

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.string = True
        return tags


def _grouped(data: Data, sequence_ids: Any) -> Data:
    values, levels = gather.table(sequence_ids)
    if len(values) != data.n_rows:
        raise DataError(f"There are {len(values)} sequence_ids for {data.n_rows} rows; give one per row.")
    names = ["sequence_ids"] if len(levels) == 1 else range(len(levels))
    group(data, dict(zip(names, zip(values.T, levels, strict=True), strict=True)))
    return data
