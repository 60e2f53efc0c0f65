"""Likelihood-ratio tests, and the criterion that counts sequences."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

import wonham as wh

Y = np.random.default_rng(0).normal(0.3, 1, 40)


def test_equal_numbers_of_states_are_compared_by_chi_squared():
    found = pickle.loads(pickle.dumps(wh.compare(wh.fit(Y, 1, fixed={"emission.mean": 0}), wh.fit(Y, 1))))
    statistic = len(Y) * np.log(np.mean(Y**2) / Y.var())
    assert_allclose([found.statistic, found.p_value, found.df], [statistic, stats.chi2.sf(statistic, 1), 1])
    assert found.replicates is None


def test_where_chi_squared_holds_the_bootstrap_follows_it():
    smaller, larger = wh.fit(Y, 1, fixed={"emission.mean": 0}), wh.fit(Y, 1)
    found = wh.compare(smaller, larger, n=300)
    assert stats.kstest(found.replicates, stats.chi2(1).cdf).pvalue > 0.01
    assert_array_equal(wh.compare(smaller, larger, n=5).replicates, found.replicates[:5])


@pytest.mark.parametrize("initial", ["auto", "stationary", 0])
def test_numbers_of_states_are_compared_by_bootstrap(initial):
    two = wh.HMM([[0.9, 0.1], [0.1, 0.9]], wh.Poisson([2, 8])).simulate(60, seed=0).observations
    for y, is_needed in ((two, True), (np.random.default_rng(0).poisson(4, 60), False)):
        found = wh.compare(*(wh.fit(y, states, wh.Poisson, initial=initial) for states in (1, 2)), n=9)
        assert (found.p_value == 0.1, len(found.replicates)) == (is_needed, 9)


def test_what_cannot_be_compared_is_refused():
    smaller, larger = wh.fit(Y, 1, fixed={"emission.mean": 0}), wh.fit(Y, 1)
    for first, second, message in [
        (larger, smaller, "smaller first"),
        (smaller, larger.model, "two fits"),
        (smaller, wh.fit(Y[1:], 1), "40 and 39 observations"),
        (smaller, wh.fit(Y + 1, 1), "different observations"),
    ]:
        with pytest.raises((wh.ModelError, wh.DataError), match=message):
            wh.compare(first, second)
    with pytest.warns(UserWarning, match="no special case"):
        assert wh.compare(smaller, wh.fit(Y, 1, wh.StudentT, fixed={"emission.location": 5})).p_value == 1


def test_a_selection_may_count_sequences():
    data = wh.Data([1, 0, 2, 9, 11, 10], lengths=[3, 3], weights=[4, 6])
    selection = wh.select(data, [1, 2], wh.Poisson, criterion="sequence-bic")
    best = selection.best
    assert_allclose(selection.to_frame()["sequence_bic"][1], np.log(10) * best.n_parameters - 2 * best.log_likelihood)
    assert "BIC by sequences" in selection.plot().get_suptitle()
    with pytest.raises(wh.ModelError, match="several sequences"):
        wh.select([1, 0, 2], [1], wh.Poisson, criterion="sequence-bic")
