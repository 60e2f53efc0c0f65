"""The estimator takes what `wh.fit` takes, and reads a frame as it does."""

import copy
import inspect
import pickle
import pickletools

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose
from sklearn.base import clone
from sklearn.model_selection import GridSearchCV, GroupKFold

import wonham as wh
from wonham.sklearn import HMMEstimator

X = wh.HMM([[0.9, 0.1], [0.2, 0.8]], wh.Gaussian([0, 3], [1, 0.5])).simulate(200, seed=0).observations[:, None]
IDS = np.tile(["b", "a"], 100)


def test_it_has_every_option_of_fit_with_the_same_default():
    theirs = {name: own.default for name, own in inspect.signature(wh.fit).parameters.items()}
    ours = HMMEstimator(None).get_params()
    ours["seed"] = ours.pop("random_state")
    assert ours.pop("causal") is False
    assert ours | {"data": inspect.Parameter.empty, "transform": None} == theirs  # `transform` is a method


def test_values_ties_and_the_order_survive_a_clone():
    def fitted(**options):
        return clone(HMMEstimator(effort=0.1, **options)).fit(X).model_.emission

    assert fitted(fixed={"emission.mean": [0, 2.5]}).mean.tolist() == [0, 2.5]
    assert np.ptp(fitted(shared=[["emission.std[0]", "emission.std[1]"]]).std) == 0
    assert fitted(order_by="emission.std").mean == pytest.approx([3, 0], abs=0.3)
    with pytest.raises(wh.ModelError, match="no values of its own"):
        fitted(fixed="emission.std")


@pytest.mark.parametrize("library", [pd, pl])
def test_interleaved_sequences_that_run_newest_first_are_read_in_time_order(library):
    days = np.datetime64("2020-01-01", "ms") + np.repeat(np.arange(100), 2) * np.timedelta64(1, "D")
    frame = library.DataFrame({"day": days[::-1].copy(), "y": X[::-1, 0].copy()})
    expected = HMMEstimator(causal=True, effort=0.1).fit_transform(X, sequence_ids=IDS)
    estimator = HMMEstimator(causal=True, effort=0.1)
    assert_allclose(estimator.fit_transform(frame, sequence_ids=IDS[::-1])[::-1], expected, atol=1e-4)
    assert list(frame.columns) == ["day", "y"]


def test_a_search_that_cannot_pass_the_ids_to_score_is_told_so():
    search, ids = GridSearchCV(HMMEstimator(effort=0.1), {"states": [2]}, cv=GroupKFold(2)), np.arange(200) // 50
    with pytest.warns(UserWarning, match="taken for one sequence"):
        search.fit(X, groups=ids, sequence_ids=ids)
    assert search.best_estimator_.score(X) < 0


def test_an_estimator_that_was_pickled_without_order_by_still_works():
    state = HMMEstimator(effort=0.1).__getstate__().copy()
    del state["order_by"]
    (old := HMMEstimator.__new__(HMMEstimator)).__setstate__(state)
    assert clone(old).fit(X).order_by is None


def test_a_family_among_the_parameters_is_pickled_by_name_and_copied_as_itself():
    estimator = HMMEstimator(emission={"y": wh.Gaussian})
    strings = {argument for _, argument, _ in pickletools.genops(pickle.dumps(estimator)) if isinstance(argument, str)}
    assert {name for name in strings if name.startswith("wonham")} == {"wonham", "wonham.sklearn"}
    for copied in pickle.loads(pickle.dumps(estimator)), copy.copy(estimator), copy.deepcopy(estimator):
        assert copied.emission == {"y": wh.Gaussian}


@pytest.mark.parametrize("weights", [np.ones(3), -np.ones(200), np.zeros(200), np.full(200, np.nan), np.ones((200, 1))])
def test_bad_weights_of_rows_are_refused(weights):
    estimator = HMMEstimator(effort=0.1).fit(X)
    assert estimator.score(X, sample_weight=2) == pytest.approx(2 * estimator.score(X))
    with pytest.raises(ValueError, match="sample_weight"):
        estimator.score(X, sample_weight=weights)
