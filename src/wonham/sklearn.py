"""Hidden Markov models as scikit-learn estimators: of the rows of a sequence, and of whole sequences."""

import sys
import warnings
from collections.abc import Iterable, Mapping
from typing import Any, ClassVar, Self

import narwhals as nw
import numpy as np
from numpy.typing import ArrayLike

from wonham.chains import Dynamics
from wonham.common.arrays import Array, FloatArray
from wonham.common.names import Name
from wonham.common.pickling import with_classes_by_name
from wonham.data import Data, Observations, as_table, is_frame
from wonham.emissions import Emission
from wonham.errors import DataError, ModelError
from wonham.fitting import Specification, fit
from wonham.inference import Process
from wonham.learn import OptimiserRun, Progress, search_each
from wonham.parameters import MAX_ITERATIONS, TOLERANCE, Held, Recipe, Tied, flag, laws

try:
    from sklearn.base import BaseEstimator, ClassifierMixin, DensityMixin, OneToOneFeatureMixin, TransformerMixin
    from sklearn.exceptions import ConvergenceWarning
    from sklearn.utils import Tags, check_array, check_random_state
    from sklearn.utils.multiclass import check_classification_targets
    from sklearn.utils.validation import check_is_fitted, column_or_1d, validate_data
except ImportError as error:
    raise ImportError("wonham.sklearn needs scikit-learn 1.10 or later: pip install --upgrade scikit-learn") from error

__all__ = ["EXPECTED_FAILED_CHECKS", "HMMClassifier", "HMMEstimator"]

EXPECTED_FAILED_CHECKS = {
    "check_methods_sample_order_invariance": "Rows are steps in time, so shuffling them changes each row's result.",
    "check_methods_subset_invariance": "A row's result depends on its neighbours, so it differs when taken alone.",
}
"""The checks that no model of a sequence can pass, for the `expected_failed_checks` of `check_estimator`."""

_IDS = "__sequence_ids__"
_JOINED = (
    "The estimator was fitted to several sequences, but scikit-learn gave score no sequence_ids, so these rows are "
    "taken for one sequence. It passes the ids on only under sklearn.set_config(enable_metadata_routing=True)."
)


class _Estimator(BaseEstimator):
    """What the estimators share: their seed, and their way of being pickled."""

    random_state: Any

    def _seed(self) -> Any:
        is_numpys = self.random_state is None or isinstance(self.random_state, np.random.RandomState)
        return check_random_state(self.random_state).randint(2**31 - 1) if is_numpys else self.random_state

    def __getstate__(self) -> Any:
        """The attributes, with parameters such as `emission=Gaussian` pickled by name and not by module."""
        return with_classes_by_name(super().__getstate__())

    def __copy__(self) -> Self:
        """`copy.copy` would take the names from `__getstate__` without turning them back into classes."""
        copied = type(self).__new__(type(self))
        copied.__dict__ = vars(self).copy()
        return copied


class HMMEstimator(TransformerMixin, DensityMixin, _Estimator):
    """A hidden Markov model as a scikit-learn estimator, for pipelines, `clone` and searches.

    The rows of `X` are steps in time, and `y` is ignored. Every method takes `sequence_ids`: rows with the same id
    form a sequence, and may be interleaved. With metadata routing enabled, the ids are requested by default.

    Parameters
    ----------
    states : int or list of names, default 2
        The number of states, or their names.
    emission : family, or mapping from columns to families, optional
        As in `wonham.fit`. By default numbers are Gaussian and text is categorical.
    causal : bool, default False
        If true, a row's results use only the rows up to it, as features for a forecast must. Otherwise they use its
        whole sequence.
    transition, end, formulas, clusters, initial, shared, fixed, order_by, pseudocount, priors : optional
        As in `wonham.fit`. In place of its `transform`, put a step before this one in a pipeline.
    effort, max_iterations, tolerance : optional
        As in `wonham.fit`.
    random_state : int, RandomState, Generator or None, default 0
        The seed of the search for the best model.

    Attributes
    ----------
    model_ : HMM
        The fitted model.
    fit_ : Fit
        The fit that it came from, with `bic`, `summary()` and a copy of the data.
    n_iter_ : int
        The number of iterations of the best run.
    n_features_in_ : int
        The number of columns of `X`.
    feature_names_in_ : ndarray of str
        Their names, if `X` had them.

    Examples
    --------
    >>> from wonham.sklearn import HMMEstimator
    >>> X = np.array([[0.1], [-0.2], [0.3], [0.0], [5.2], [4.9], [5.3], [4.7]])
    >>> estimator = HMMEstimator(["low", "high"]).fit(X)
    >>> estimator.predict([[0.2], [5.1]]).tolist()
    ['low', 'high']
    """

    # Sequences that were silently joined would be a wrong answer, so the ids need no `set_fit_request`.
    __metadata_request__fit: ClassVar = {"sequence_ids": True}
    __metadata_request__score: ClassVar = {"sequence_ids": True}
    __metadata_request__predict: ClassVar = {"sequence_ids": True}
    __metadata_request__predict_proba: ClassVar = {"sequence_ids": True}
    __metadata_request__transform: ClassVar = {"sequence_ids": True}

    # For an estimator that was pickled before it had these.
    order_by: str | None = None
    end: bool | str | None = None
    formulas: Mapping[str, str] | None = None
    clusters: int | None = None
    _n_sequences = 1

    def __init__(
        self,
        states: int | Iterable[Name] = 2,
        emission: type[Emission] | Emission | Recipe | str | Mapping[Any, Any] | None = None,
        *,
        causal: bool = False,
        transition: type[Dynamics] | Dynamics | Recipe | ArrayLike | None = None,
        end: bool | str | None = None,
        formulas: Mapping[str, str] | None = None,
        clusters: int | None = None,
        initial: ArrayLike | Name | Mapping[Any, float] = "auto",
        shared: Tied = (),
        fixed: Held = (),
        order_by: str | None = None,
        pseudocount: float | Mapping[str, Any] = 0.0,
        priors: Mapping[str, Any] | None = None,
        effort: float = 1,
        max_iterations: int = MAX_ITERATIONS,
        tolerance: float = TOLERANCE,
        random_state: int | np.random.RandomState | np.random.Generator | None = 0,
    ) -> None:
        self.states, self.emission, self.causal = states, emission, causal
        self.end, self.formulas, self.clusters = end, formulas, clusters
        self.transition, self.initial, self.shared, self.fixed = transition, initial, shared, fixed
        self.order_by, self.pseudocount, self.priors, self.effort = order_by, pseudocount, priors, effort
        self.max_iterations, self.tolerance, self.random_state = max_iterations, tolerance, random_state

    def fit(self, X: Observations, y: object = None, sequence_ids: Observations | None = None) -> Self:
        """Search for the best model, as `wonham.fit` does. A fit that does not converge gives a `ConvergenceWarning`.

        Parameters
        ----------
        X : array or frame of shape (rows, columns)
            The observations, one row for each step in time. NaN or null is a missing value.
        y : ignored
            It is there for scikit-learn's pipelines.
        sequence_ids : array of shape (rows,), optional
            The sequence that each row belongs to. By default all the rows are one sequence.

        Returns
        -------
        HMMEstimator
            The estimator itself.

        Examples
        --------
        >>> from wonham.sklearn import HMMEstimator
        >>> X = np.array([[0.1], [-0.2], [0.3], [0.0], [5.2], [4.9], [5.3], [4.7]])
        >>> HMMEstimator(2).fit(X).model_.emission.mean.round().ravel().tolist()
        [0.0, 5.0]
        """
        options = self.get_params(deep=False)
        flag(options.pop("causal"), "causal")
        del options["random_state"]
        if (data := self._data(X, sequence_ids, reset=True)).n_rows < 2:
            raise DataError(f"X has n_samples={data.n_rows}; a fit needs at least 2 rows.")
        found = fit(data, seed=self._seed(), **options)
        if found.reason == "interrupted":
            raise KeyboardInterrupt  # or a search would go on to its next candidate
        if not found.converged:
            warnings.warn(f"The fit did not converge: {found.reason}.", ConvergenceWarning, stacklevel=2)
        self._n_sequences = data.n_sequences
        self.fit_, self.model_, self.n_iter_ = found, found.model, len(found.history) - 1
        return self

    def score(
        self,
        X: Observations,
        y: object = None,
        sequence_ids: Observations | None = None,
        sample_weight: ArrayLike | None = None,
    ) -> float:
        """The log-likelihood of all the rows.

        Parameters
        ----------
        X : array or frame of shape (rows, columns)
            The observations, one row for each step in time. NaN or null is a missing value.
        y : ignored
            It is there for scikit-learn's pipelines.
        sequence_ids : array of shape (rows,), optional
            The sequence that each row belongs to. By default all the rows are one sequence.
        sample_weight : array of shape (rows,), optional
            With weights, the result is the weighted sum of `score_samples`.

        Returns
        -------
        float
            The total log-likelihood, not its mean over the rows.

        Examples
        --------
        >>> from wonham.sklearn import HMMEstimator
        >>> X = np.array([[0.1], [-0.2], [0.3], [0.0], [5.2], [4.9], [5.3], [4.7]])
        >>> estimator = HMMEstimator(["low", "high"]).fit(X)
        >>> estimator.score(X) > estimator.score(X + 1)
        True
        """
        check_is_fitted(self, "model_")
        # A user who leaves the ids out means one sequence. A search without routing drops them unasked.
        is_delegated = sys._getframe(1).f_globals.get("__name__", "").startswith("sklearn.")
        if sequence_ids is None and is_delegated and self._n_sequences > 1:
            warnings.warn(_JOINED, stacklevel=2)
        if sample_weight is None:
            data = self._data(X, sequence_ids)
            return self.model_.log_likelihood(data)
        steps = self.score_samples(X, sequence_ids)
        weights = _checked_weights(sample_weight, len(steps))
        return float(steps[weights > 0] @ weights[weights > 0])

    def score_samples(self, X: Observations, sequence_ids: Observations | None = None) -> FloatArray:
        """The log-likelihood of each row, given the rows before it in its sequence.

        Parameters
        ----------
        X : array or frame of shape (rows, columns)
            The observations, one row for each step in time. NaN or null is a missing value.
        sequence_ids : array of shape (rows,), optional
            The sequence that each row belongs to. By default all the rows are one sequence.

        Returns
        -------
        ndarray of shape (rows,)
            Numbers that add up to `score`.

        Examples
        --------
        >>> from wonham.sklearn import HMMEstimator
        >>> X = np.array([[0.1], [-0.2], [0.3], [0.0], [5.2], [4.9], [5.3], [4.7]])
        >>> estimator = HMMEstimator(["low", "high"]).fit(X)
        >>> int(estimator.score_samples([[0.1], [2.5], [0.2]]).argmin())
        1
        """
        data = self._data(X, sequence_ids)
        return np.array(self.model_.log_likelihood(data, per="step"))

    def predict(self, X: Observations, sequence_ids: Observations | None = None) -> Array:
        """The states of the likeliest path or, with `causal`, the likeliest state at each row given the rows so far.

        Parameters
        ----------
        X : array or frame of shape (rows, columns)
            The observations, one row for each step in time. NaN or null is a missing value.
        sequence_ids : array of shape (rows,), optional
            The sequence that each row belongs to. By default all the rows are one sequence.

        Returns
        -------
        ndarray of shape (rows,)
            The name of the state at each row of `X`.

        Examples
        --------
        >>> from wonham.sklearn import HMMEstimator
        >>> X = np.array([[0.1], [-0.2], [0.3], [0.0], [5.2], [4.9], [5.3], [4.7]])
        >>> estimator = HMMEstimator(["low", "high"]).fit(X)
        >>> estimator.predict([[0.2], [5.1]]).tolist()
        ['low', 'high']
        """
        data = self._data(X, sequence_ids)
        return np.array((self.model_.filter if self.causal else self.model_.viterbi)(data).states)

    def predict_proba(self, X: Observations, sequence_ids: Observations | None = None) -> FloatArray:
        """The smoothed probabilities of the states or, with `causal`, the filtered ones.

        Parameters
        ----------
        X : array or frame of shape (rows, columns)
            The observations, one row for each step in time. NaN or null is a missing value.
        sequence_ids : array of shape (rows,), optional
            The sequence that each row belongs to. By default all the rows are one sequence.

        Returns
        -------
        ndarray of shape (rows, states)
            The probability of each state at each row of `X`.

        Examples
        --------
        >>> from wonham.sklearn import HMMEstimator
        >>> X = np.array([[0.1], [-0.2], [0.3], [0.0], [5.2], [4.9], [5.3], [4.7]])
        >>> estimator = HMMEstimator(["low", "high"]).fit(X)
        >>> estimator.predict_proba([[0.2], [5.1]]).round(2).tolist()
        [[1.0, 0.0], [0.0, 1.0]]
        """
        data = self._data(X, sequence_ids)
        return np.array((self.model_.filter if self.causal else self.model_.smooth)(data).probabilities)

    def transform(self, X: Observations, sequence_ids: Observations | None = None) -> FloatArray:
        """The same as `predict_proba`, as features for a later step of a pipeline.

        Parameters
        ----------
        X : array or frame of shape (rows, columns)
            The observations, one row for each step in time. NaN or null is a missing value.
        sequence_ids : array of shape (rows,), optional
            The sequence that each row belongs to. By default all the rows are one sequence.

        Returns
        -------
        ndarray of shape (rows, states)
            The probability of each state at each row of `X`.

        Examples
        --------
        >>> from wonham.sklearn import HMMEstimator
        >>> X = np.array([[0.1], [-0.2], [0.3], [0.0], [5.2], [4.9], [5.3], [4.7]])
        >>> estimator = HMMEstimator(["low", "high"]).fit(X)
        >>> estimator.transform(X).shape
        (8, 2)
        """
        return self.predict_proba(X, sequence_ids)

    def fit_transform(self, X: Observations, y: object = None, sequence_ids: Observations | None = None) -> FloatArray:
        """Fit the model, and `transform` the same rows.

        Parameters
        ----------
        X : array or frame of shape (rows, columns)
            The observations, one row for each step in time. NaN or null is a missing value.
        y : ignored
            It is there for scikit-learn's pipelines.
        sequence_ids : array of shape (rows,), optional
            The sequence that each row belongs to. By default all the rows are one sequence.

        Returns
        -------
        ndarray of shape (rows, states)
            The probability of each state at each row of `X`.

        Examples
        --------
        >>> from wonham.sklearn import HMMEstimator
        >>> X = np.array([[0.1], [-0.2], [0.3], [0.0], [5.2], [4.9], [5.3], [4.7]])
        >>> HMMEstimator(2).fit_transform(X).shape
        (8, 2)
        """
        return self.fit(X, y, sequence_ids).transform(X, sequence_ids)

    def fit_predict(self, X: Observations, y: object = None, sequence_ids: Observations | None = None) -> Array:
        """Fit the model, and `predict` the states of the same rows.

        Parameters
        ----------
        X : array or frame of shape (rows, columns)
            The observations, one row for each step in time. NaN or null is a missing value.
        y : ignored
            It is there for scikit-learn's pipelines.
        sequence_ids : array of shape (rows,), optional
            The sequence that each row belongs to. By default all the rows are one sequence.

        Returns
        -------
        ndarray of shape (rows,)
            The name of the state at each row of `X`.

        Examples
        --------
        >>> from wonham.sklearn import HMMEstimator
        >>> X = np.array([[0.1], [-0.2], [0.3], [0.0], [5.2], [4.9], [5.3], [4.7]])
        >>> HMMEstimator(2).fit_predict(X).tolist()
        [0, 0, 0, 0, 1, 1, 1, 1]
        """
        return self.fit(X, y, sequence_ids).predict(X, sequence_ids)

    def get_feature_names_out(self, input_features: Iterable[str] | None = None) -> Array:
        """The names of the columns of `transform`.

        Parameters
        ----------
        input_features : list of str, optional
            The names of the columns of `X`. They are only checked against those that `fit` saw.

        Returns
        -------
        ndarray of shape (states,)
            The states' names, or "state_0", "state_1" and so on if they are numbered.

        Examples
        --------
        >>> from wonham.sklearn import HMMEstimator
        >>> X = np.array([[0.1], [-0.2], [0.3], [0.0], [5.2], [4.9], [5.3], [4.7]])
        >>> HMMEstimator(2).fit(X).get_feature_names_out().tolist()
        ['state_0', 'state_1']
        """
        check_is_fitted(self)
        OneToOneFeatureMixin.get_feature_names_out(self, input_features)  # for its check of the input's names
        return np.array([name if isinstance(name, str) else f"state_{name}" for name in self.model_.states], object)

    def _data(self, X: Any, sequence_ids: Any, reset: bool = False) -> Data:
        if not reset:
            check_is_fitted(self, "model_")
        # A frame goes on as it is, so that its columns keep their names and their own types.
        has_columns = is_frame(X) and hasattr(X, "columns")
        X = validate_data(self, X, reset=reset, skip_check_array=has_columns, dtype=None, ensure_all_finite=False)
        if sequence_ids is None:
            return Data(X)
        if not has_columns:
            return _grouped(Data(X), sequence_ids)
        # A frame's times are judged within each sequence, so the ids must come in as a column.
        rows = _grouped(Data(np.zeros(len(X))), sequence_ids)
        frame, numbers = nw.from_native(X, eager_only=True), np.repeat(np.arange(rows.n_sequences), rows.lengths)
        ids = nw.new_series(_IDS, rows.in_callers_order(numbers), backend=frame.implementation)
        data = Data.from_frame(frame.with_columns(ids).to_native(), by=_IDS)
        data.keys = rows.keys
        return data

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "model_")

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.string = True
        return tags


class HMMClassifier(ClassifierMixin, _Estimator):
    """A classifier of whole sequences, with a hidden Markov model for each class.

    `X` is a list of sequences, which may differ in length, and `y` has the class of each.

    Parameters
    ----------
    states : int or list of names, default 3
        The number of states of each class's model, or their names.
    emission : family, or mapping from columns to families, optional
        As in `wonham.fit`. By default numbers are Gaussian and text is categorical.
    transition : kind of chain or matrix, optional
        As in `wonham.fit`. `LeftToRight` suits words and gestures.
    end : "auto", "last" or bool, default "auto"
        As in `wonham.fit`, so that how a sequence ends is evidence too. "auto" is "last" for `LeftToRight` if every
        training sequence is long enough to reach the last state, and otherwise learns no end.
    class_prior : array of shape (classes,), optional
        The probability of each class, in the order of `classes_`. By default it is their shares of the training data.
    effort : float, default 0.1
        As in `wonham.fit`. It is lower than there, since the very best optimum seldom classifies much better.
    formulas, transform, clusters, initial, shared, fixed, pseudocount, priors, max_iterations, tolerance : optional
        As in `wonham.fit`.
    random_state : int, RandomState, Generator or None, default 0
        The seed of the searches.

    Attributes
    ----------
    classes_ : ndarray of shape (classes,)
        The classes, in sorted order.
    class_prior_ : ndarray of shape (classes,)
        Their probabilities before a sequence is seen.
    models_ : dict
        Each class's `HMM`.
    fits_ : dict
        Each class's `Fit`, with a copy of its data.

    Examples
    --------
    >>> from wonham.sklearn import HMMClassifier
    >>> X, y = [[0, 1, 9, 8], [1, 0, 0, 10], [9, 11, 1], [8, 9, 0, 1]], ["up", "up", "down", "down"]
    >>> HMMClassifier(2, wh.Poisson, transition=wh.LeftToRight).fit(X, y).predict([[1, 12], [7, 0]]).tolist()
    ['up', 'down']
    """

    def __init__(
        self,
        states: int | Iterable[Name] = 3,
        emission: type[Emission] | Recipe | str | Mapping[Any, Any] | None = None,
        transition: type[Dynamics] | Dynamics | Recipe | ArrayLike | None = None,
        *,
        end: bool | str | None = "auto",
        class_prior: ArrayLike | None = None,
        effort: float = 0.1,
        formulas: Mapping[str, str] | None = None,
        transform: str | None = None,
        clusters: int | None = None,
        initial: ArrayLike | Name | Mapping[Any, float] = "auto",
        shared: Tied = (),
        fixed: Held = (),
        pseudocount: float | Mapping[str, Any] = 0.0,
        priors: Mapping[str, Any] | None = None,
        max_iterations: int = MAX_ITERATIONS,
        tolerance: float = TOLERANCE,
        random_state: int | np.random.RandomState | np.random.Generator | None = 0,
    ) -> None:
        self.states, self.emission, self.transition, self.end = states, emission, transition, end
        self.formulas, self.transform, self.clusters = formulas, transform, clusters
        self.class_prior, self.initial, self.shared, self.fixed = class_prior, initial, shared, fixed
        self.pseudocount, self.priors, self.effort = pseudocount, priors, effort
        self.max_iterations, self.tolerance, self.random_state = max_iterations, tolerance, random_state

    def fit(self, X: Any, y: ArrayLike, sample_weight: ArrayLike | None = None) -> Self:
        """Search for a model of each class. One that does not converge gives a `ConvergenceWarning`.

        Parameters
        ----------
        X : list of sequences
            Each has the shape (rows,) or (rows, channels). It may also be an array with a sequence in each entry of its
            first axis, or a `Data`.
        y : array of shape (sequences,)
            The class of each sequence.
        sample_weight : array of shape (sequences,), optional
            How many copies each sequence counts as.

        Returns
        -------
        HMMClassifier
            The estimator itself.

        Examples
        --------
        >>> from wonham.sklearn import HMMClassifier
        >>> X, y = [[0, 1, 9, 8], [1, 0, 0, 10], [9, 11, 1], [8, 9, 0, 1]], ["up", "up", "down", "down"]
        >>> HMMClassifier(1, wh.Poisson).fit(X, y).classes_.tolist()
        ['down', 'up']
        """
        options = self.get_params(deep=False)
        del options["random_state"], options["class_prior"]
        specification = Specification.of(**options, seed=self._seed())
        data, labels = specification.read(_sequences(X), can_stream=False)[1], column_or_1d(y, warn=True)
        if (count := len(labels)) != data.n_sequences:
            raise DataError(f"X has {data.n_sequences:,} sequences and y has {count:,} classes; give one for each.")
        check_classification_targets(labels)
        if sample_weight is not None:
            weights = _checked_weights(sample_weight, count)
            data = data.replaced(weights=weights if data.weights is None else weights * data.weights)
        classes, codes = np.unique(labels, return_inverse=True)
        counts = np.bincount(codes, data.weights)
        prior = counts / counts.sum() if self.class_prior is None else self.class_prior
        if len(prior := laws(prior, "class_prior", [1], "a probability for each class")) != len(classes):
            raise ModelError(f"class_prior has {len(prior)} entries, but y has {len(classes)} classes.")
        # Every class sets out from the form of all the data, so that its model knows the other classes' symbols too.
        form, fits = _form_of(specification, data), {}
        problems = [(form, data.take(np.flatnonzero(codes == code))) for code in range(len(classes))]
        with Progress("Fitting the classes", "") as progress:
            runs = progress.counting(search_each(problems, *specification.search_arguments), len(classes))
            for name, run in zip(classes.tolist(), runs, strict=True):
                if not isinstance(run, OptimiserRun):
                    raise (DataError if isinstance(run, DataError) else ModelError)(f"Class {name!r:.60}: {run}")
                fits[name] = specification.result(run)
        if stopped := [f"{name!r:.60} ({found.reason})" for name, found in fits.items() if not found.converged]:
            warnings.warn(f"The fit did not converge for the class {stopped[0]}.", ConvergenceWarning, stacklevel=2)
        self.classes_, self.class_prior_, self.fits_ = classes, prior, fits
        self.models_ = {name: found.model for name, found in fits.items()}
        return self

    def predict_log_proba(self, X: Any) -> FloatArray:
        """The logarithms of `predict_proba`, which keep their digits where a class is very unlikely.

        Parameters
        ----------
        X : list of sequences
            As for `fit`.

        Returns
        -------
        ndarray of shape (sequences, classes)

        Examples
        --------
        >>> from wonham.sklearn import HMMClassifier
        >>> X, y = [[0, 1, 9, 8], [1, 0, 0, 10], [9, 11, 1], [8, 9, 0, 1]], ["up", "up", "down", "down"]
        >>> HMMClassifier(1, wh.Poisson).fit(X, y).predict_log_proba(X).shape
        (4, 2)
        """
        check_is_fitted(self, "models_")
        data = _sequences(X)
        scores = self._joint(data)
        if (are_short := scores.max(axis=1) == -np.inf).any():  # too short to end, and so taken to be cut off
            cut_off = data.take(np.flatnonzero(are_short))
            scores[are_short] = self._joint(cut_off.replaced(ended=np.zeros(cut_off.n_sequences, bool)))
        if len(impossible := np.flatnonzero(scores.max(axis=1) == -np.inf)):
            raise DataError(f"Sequence {impossible[0]} has probability zero under the model of every class.")
        return scores - np.logaddexp.reduce(scores, axis=1, keepdims=True)

    def _joint(self, data: Data) -> FloatArray:
        """The logarithm of the joint probability of each sequence and each class."""
        scores = np.column_stack([model.log_likelihood(data, "sequence") for model in self.models_.values()])
        with np.errstate(divide="ignore"):
            return scores + np.log(self.class_prior_)

    def predict_proba(self, X: Any) -> FloatArray:
        """The probability of each class, for each sequence.

        Parameters
        ----------
        X : list of sequences
            As for `fit`.

        Returns
        -------
        ndarray of shape (sequences, classes)
            The columns are in the order of `classes_`.

        Examples
        --------
        >>> from wonham.sklearn import HMMClassifier
        >>> X, y = [[0, 1, 9, 8], [1, 0, 0, 10], [9, 11, 1], [8, 9, 0, 1]], ["up", "up", "down", "down"]
        >>> HMMClassifier(2, wh.Poisson, wh.LeftToRight).fit(X, y).predict_proba([[1, 12]]).round().tolist()
        [[0.0, 1.0]]
        """
        return np.exp(self.predict_log_proba(X))

    def predict(self, X: Any) -> Array:
        """The likeliest class of each sequence.

        Parameters
        ----------
        X : list of sequences
            As for `fit`.

        Returns
        -------
        ndarray of shape (sequences,)

        Examples
        --------
        >>> from wonham.sklearn import HMMClassifier
        >>> X, y = [[0, 1, 9, 8], [1, 0, 0, 10], [9, 11, 1], [8, 9, 0, 1]], ["up", "up", "down", "down"]
        >>> HMMClassifier(2, wh.Poisson, wh.LeftToRight).fit(X, y).predict(X).tolist()
        ['up', 'up', 'down', 'down']
        """
        likeliest = self.predict_log_proba(X).argmax(axis=1)
        return self.classes_[likeliest]

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.string = tags.input_tags.three_d_array = True
        return tags


def _form_of(specification: Specification, data: Data) -> Process:
    """Return the model that each class's search sets out from, with the end that "auto" stands for."""
    if isinstance(specification.end, str) and specification.end == "auto":
        specification.end = None
        chain = (form := specification.form(data)).dynamics
        if not (chain.has_default_start and not chain.has_own_start and data.lengths.min() >= chain.n_states):
            return form
        specification.end = "last"
    return specification.form(data)


def _sequences(X: Any) -> Data:
    """Read a classifier's `X`. In a frame, as in a 2-D array, each row is a sequence."""
    if isinstance(X, Data):
        return X
    return Data.from_sequences(X.to_numpy() if is_frame(X) and hasattr(X, "columns") else X)


def _checked_weights(sample_weight: ArrayLike, rows: int) -> FloatArray:
    weights = np.full(rows, sample_weight) if np.isscalar(sample_weight) else sample_weight
    checked = check_array(weights, dtype=np.float64, ensure_2d=False, input_name="sample_weight")
    if checked.shape != (rows,):
        raise DataError(f"sample_weight has the shape {checked.shape}; it must have a number for each of {rows} rows.")
    if checked.min() < 0 or not checked.any():
        raise DataError("sample_weight must have no negative number, and at least one that is positive.")
    return checked


def _grouped(data: Data, sequence_ids: Any) -> Data:
    values, levels = as_table(sequence_ids)
    if len(values) != data.n_rows:
        raise DataError(f"There are {len(values)} sequence_ids for {data.n_rows} rows; give one per row.")
    names = ["sequence_ids"] if len(levels) == 1 else range(len(levels))
    data.group(dict(zip(names, zip(values.T, levels, strict=True), strict=True)))
    return data
