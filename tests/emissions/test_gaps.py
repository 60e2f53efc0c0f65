"""Missing values under emissions that look back: a few gaps are conditioned on, and too many are refused."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import wonham as wh

TWO = [[0.95, 0.05], [0.1, 0.9]]
TOO_MANY = "rows between them would be ignored"
PATH = wh.HMM(wh.Rates([[-1, 1], [1, -1]]), wh.Diffusion([-1, 1], 0.3))


def autoregression(order=1, **form):
    return wh.Autoregressive(np.full((2, order), 0.2 / order), **(form or {"intercept": [0, 8]}), std=1)


def four_channels():
    lags = np.full((2, 1, 4, 4), 0.1)
    return wh.HMM(TWO, wh.Autoregressive(lags, intercept=[[0] * 4, [3] * 4], covariance=np.eye(4)))


def drawn(model, rows=300, missing=np.s_[:0]):
    y = np.array(model.simulate(rows, seed=0).observations)
    y[missing] = np.nan
    return y


@pytest.mark.parametrize("form", ["intercept", "mean"])
@pytest.mark.parametrize("verb", ["log_likelihood", "filter", "smooth", "viterbi", "fit"])
@pytest.mark.parametrize(("order", "every"), [(1, 2), (2, 3), (5, 6)])
def test_regular_gaps_that_leave_nothing_to_score_are_refused(form, verb, order, every):
    model = wh.HMM(TWO, autoregression(order, **{form: [0, 8]}))
    with pytest.raises(wh.DataError, match=TOO_MANY):
        getattr(model, verb)(drawn(model, missing=np.s_[::every]))


def test_a_search_is_refused_too():
    with pytest.raises(wh.DataError, match=TOO_MANY):
        wh.fit(drawn(wh.HMM(TWO, autoregression()), missing=np.s_[100::2]), 2, wh.Autoregressive)


def test_short_data_with_no_scored_row_is_refused():
    model = wh.HMM(TWO, autoregression())
    with pytest.raises(wh.DataError, match=r"position 10 is missing.* all of the rows"):
        model.log_likelihood(drawn(model, 12, np.s_[::2]))
    with pytest.raises(wh.DataError, match=TOO_MANY):
        model.log_likelihood(wh.Data.from_sequences([[0, np.nan, 1]] * 50))


def test_a_channel_that_dies_is_refused_by_place():
    model = four_channels()
    with pytest.raises(wh.DataError, match=r"position 2020 \(column 3\) is missing.*Joint"):
        model.filter(drawn(model, 2100, np.s_[2000:, 3]))


def test_the_cures_for_a_dead_channel_work():
    y = drawn(four_channels(), 300, np.s_[200:, 3])
    joint = wh.HMM(TWO, wh.Joint({channel: autoregression() for channel in range(4)}))
    assert (joint.log_likelihood(y, per="step")[1:] < -2).all()
    y[200:] = np.nan
    assert_allclose(four_channels().log_likelihood(y), four_channels().log_likelihood(y[:200]))


def test_a_part_of_a_joint_is_checked():
    model = wh.HMM(TWO, wh.Joint({0: wh.Gaussian([0, 1], 1), 1: autoregression()}))
    with pytest.raises(wh.DataError, match=TOO_MANY):
        model.log_likelihood(drawn(model, missing=np.s_[::2, 1]))


@pytest.mark.parametrize(("order", "share"), [(1, 0.001), (1, 0.25), (2, 0.15), (4, 0.08)])
def test_scattered_gaps_are_conditioned_on(order, share):
    model = wh.HMM([[1]], wh.Autoregressive(np.full((1, order), 0.1), intercept=[1], std=2))
    y = drawn(model, 50_000, np.random.default_rng(0).random(50_000) < share)
    predictors = 1 + 0.1 * np.convolve(y, np.ones(order), "valid")[:-1]
    assert_allclose(model.log_likelihood(y), np.nansum(stats.norm.logpdf(y[order:], predictors, 2)))


def test_a_regression_scores_the_channels_that_are_left():
    x, y = np.random.default_rng(0).normal(size=(2, 200))
    both = wh.Regression([[0, 0], [1, 1]], [[[1], [2]], [[3], [4]]], covariance=[[1, 0.5], [0.5, 1]])
    first = wh.Regression([0, 1], [[1], [3]], std=1)
    assert_allclose(
        wh.HMM(TWO, both).log_likelihood(wh.Data(np.c_[y, y * np.nan], inputs=x)),
        wh.HMM(TWO, first).log_likelihood(wh.Data(y, inputs=x)),
    )


@pytest.mark.parametrize("rows", [200, 5000])
def test_a_path_with_every_other_point_missing_is_refused(rows):
    times = np.arange(rows) * 0.1
    y = np.array(PATH.simulate(rows, times=times, seed=0).observations)
    y[::2] = np.nan
    with pytest.raises(wh.DataError, match="Leave out the rows in which the path is missing"):
        PATH.log_likelihood(wh.Data(y, times=times))
    with pytest.raises(wh.DataError, match=TOO_MANY):
        wh.fit(wh.Data(y, times=times), 2, wh.Diffusion, transition=wh.Rates)


@pytest.mark.parametrize("verb", ["log_likelihood", "filter", "smooth", "viterbi"])
@pytest.mark.parametrize("y", [[0, 1, np.nan, np.inf], [np.inf], [0, np.nan, -np.inf, np.nan, 1, 2]])
def test_an_infinite_value_is_refused_in_a_row_that_is_not_scored(verb, y):
    for model in wh.HMM(TWO, autoregression()), PATH:
        with pytest.raises(wh.DataError, match="inf"):
            getattr(model, verb)(wh.Data(y, times=np.arange(len(y))))
