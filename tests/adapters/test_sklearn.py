"""`HMMEstimator` in scikit-learn's own checks, pipelines and searches."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
import sklearn
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LinearRegression
from sklearn.model_selection import GridSearchCV, GroupKFold
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils import estimator_checks

import wonham as wh
from wonham.learn.search import Search
from wonham.sklearn import EXPECTED_FAILED_CHECKS, HMMEstimator

QUICK = {"effort": 0.05, "tolerance": 1e-3}
TRUTH = wh.HMM([[0.9, 0.1], [0.2, 0.8]], wh.Gaussian([[0, 0], [2, 1]], [[1, 1], [1, 1]]))
IDS = np.tile(["a", "b", "c", "d"], 60)  # interleaved
X = np.stack([TRUTH.simulate(60, seed=seed).observations for seed in range(4)], axis=1).reshape(-1, 2)


def grouped(x, ids=IDS):
    return wh.Data.from_frame(pl.DataFrame({"x": x[:, 0], "y": x[:, 1], "id": ids}), by="id")


@pytest.fixture
def routing():
    with sklearn.config_context(enable_metadata_routing=True):
        yield


@estimator_checks.parametrize_with_checks(
    [HMMEstimator(**QUICK)], expected_failed_checks=lambda _: EXPECTED_FAILED_CHECKS
)
def test_estimator_checks(estimator, check):
    check(estimator)


@pytest.mark.filterwarnings("ignore:X (does not have valid|has) feature names")
@pytest.mark.parametrize(
    "check",
    [
        "check_dataframe_column_names_consistency",
        "check_get_feature_names_out_error",
        "check_transformer_get_feature_names_out",
        "check_transformer_get_feature_names_out_pandas",
        "check_set_output_transform_pandas",
        "check_set_output_transform_polars",
    ],
)
def test_checks_of_feature_names(check):
    getattr(estimator_checks, check)("HMMEstimator", HMMEstimator(**QUICK))


@pytest.mark.parametrize("causal", [False, True])
def test_the_methods_are_the_models_verbs(causal):
    estimator = clone(HMMEstimator(["low", "high"], wh.Gaussian, causal=causal, shared="emission.std", **QUICK))
    path, data = estimator.fit_predict(X, sequence_ids=IDS), grouped(X)
    model = wh.fit(data, ["low", "high"], shared="emission.std", **QUICK).model
    laws = model.filter(data) if causal else model.smooth(data)
    assert_array_equal(path, laws.states if causal else model.viterbi(data).states)
    assert_array_equal(estimator.transform(X, IDS), laws.probabilities)
    assert_array_equal(estimator.score_samples(X, IDS), model.log_likelihood(data, per="step"))
    assert estimator.score(X, sequence_ids=IDS) == model.log_likelihood(data) != estimator.score(X)
    assert estimator.score(X, None, IDS, sample_weight=2.0 * (IDS == "a")) == pytest.approx(2 * estimator.score(X[::4]))
    assert estimator.score(X, sequence_ids=np.c_[IDS < "c", np.arange(240) % 2]) == model.log_likelihood(data)


def test_a_pipeline_routes_the_ids(routing):
    pipeline = make_pipeline(StandardScaler(), HMMEstimator(**QUICK)).fit(X, sequence_ids=IDS)
    data = grouped(StandardScaler().fit_transform(X))
    model = wh.fit(data, 2, **QUICK).model
    assert pipeline.score(X, sequence_ids=IDS) == model.log_likelihood(data)
    assert_array_equal(pipeline.predict(X, sequence_ids=IDS), model.viterbi(data).indices)
    assert_array_equal(pipeline.predict_proba(X, sequence_ids=IDS), model.smooth(data).probabilities)
    assert_array_equal(clone(pipeline).fit_predict(X, sequence_ids=IDS), model.viterbi(data).indices)

    features = wh.fit(grouped(X), 2, **QUICK).model.smooth(grouped(X)).probabilities
    regression = make_pipeline(HMMEstimator(**QUICK), LinearRegression()).fit(X, X[:, 0], sequence_ids=IDS)
    assert_allclose(
        regression.predict(X, sequence_ids=IDS), LinearRegression().fit(features, X[:, 0]).predict(features)
    )


def test_a_grid_search_in_worker_processes(routing):
    folds = GroupKFold(2)
    grid = {"states": [1, 2], "emission": [wh.Gaussian.of()]}
    search = GridSearchCV(HMMEstimator(**QUICK), grid, cv=folds, n_jobs=2, error_score="raise")
    search.fit(X, groups=IDS, sequence_ids=IDS)
    expected = [
        wh.fit(grouped(X[train], IDS[train]), 2, **QUICK).model.log_likelihood(grouped(X[test], IDS[test]))
        for train, test in folds.split(X, groups=IDS)
    ]
    assert search.best_params_["states"] == 2
    assert search.best_score_ == pytest.approx(np.mean(expected), rel=1e-12)


@pytest.mark.parametrize("library", [pd, pl])
def test_a_frame_keeps_its_names_text_and_gaps(library):
    frame = library.DataFrame({"level": [None, *X[1:, 0]], "sign": np.where(X[:, 1] > 0.5, "up", "down")})
    estimator = HMMEstimator(emission={"sign": wh.Categorical, "level": wh.Gaussian}, **QUICK)
    laws = estimator.set_output(transform=library.__name__).fit_transform(frame, sequence_ids=library.Series(IDS))
    assert list(estimator.feature_names_in_) == ["level", "sign"] and list(laws.columns) == ["state_0", "state_1"]
    data = wh.Data.from_frame(pd.DataFrame({name: list(frame[name]) for name in frame.columns} | {"id": IDS}), by="id")
    assert_allclose(laws.to_numpy(), estimator.model_.smooth(data).probabilities)


def test_an_array_of_text():
    words = np.where(X[:, :1] > 1, "up", "down")
    assert HMMEstimator(**QUICK).fit(words).model_.emission.symbols == ("down", "up")


@pytest.mark.parametrize("state", [None, np.random.RandomState(0), np.random.default_rng(0)])
def test_any_random_state(state):
    assert HMMEstimator(random_state=state, **QUICK).fit(X).fit_.converged


def test_a_fit_that_stops_early_says_so(monkeypatch):
    with pytest.warns(ConvergenceWarning, match="max_iterations"):
        HMMEstimator(3, effort=0.05, max_iterations=1, tolerance=0).fit(X)

    def interrupted(_):
        raise KeyboardInterrupt

    monkeypatch.setattr(Search, "run", interrupted)
    with pytest.raises(KeyboardInterrupt):
        HMMEstimator().fit(X)


@pytest.mark.parametrize(
    ("options", "ids", "message"),
    [
        ({}, IDS[1:], "239 sequence_ids for 240 rows"),
        ({}, [None, *IDS[1:]], "'sequence_ids' is missing at position 0"),
        ({"causal": "no"}, None, "causal is 'no'"),
        ({"states": 0}, None, "states is 0"),
    ],
)
def test_refusals(options, ids, message):
    with pytest.raises(ValueError, match=message):
        HMMEstimator(**options).fit(X, sequence_ids=ids)
