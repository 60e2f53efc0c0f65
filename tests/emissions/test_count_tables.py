"""Counts on many channels are looked up in tables, which must agree with the plain sum of log-probabilities."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import wonham as wh
from wonham.emissions.counts import coded
from wonham.engine import row_scores, row_statistics


@pytest.mark.parametrize(("states", "channels", "rows"), [(1, 2, 7), (3, 23, 700), (17, 5, 600), (35, 70, 90)])
@pytest.mark.parametrize("kind", ["plain", "gaps", "outliers", "bytes"])
def test_scores_and_statistics_of_any_shape(states, channels, rows, kind):
    random = np.random.default_rng(states)
    rate, y = random.uniform(0.1, 30, (states, channels)), random.poisson(20, (rows, channels))
    if kind in ("gaps", "outliers"):
        y = np.where(
            random.random(y.shape) < 0.1, np.nan if kind == "gaps" else random.integers(10**7, size=y.shape), y
        )
    y = y.astype(np.uint8) if kind == "bytes" else y
    emission, data, weights = wh.Poisson(rate), wh.Data(y), random.random((rows, states))
    expected = np.nansum(stats.poisson.logpmf(y[:, None] * 1.0, rate), axis=2)
    assert_allclose(row_scores(*emission.evidence(data, True), states), expected, rtol=1e-11)

    training = emission.prepare(data)
    scorer, values, size, _ = emission.accumulator(training)
    found = emission.statistics(training, row_statistics(scorer, values, weights, size), weights)
    assert_allclose(found.total(found.y), weights.T @ np.nan_to_num(y), rtol=1e-11)
    assert_allclose(found.total(), weights.T @ (y == y), rtol=1e-11)
    assert_allclose(emission.features(training) ** 2, y, rtol=1e-3)


@pytest.mark.parametrize("small", [0, 4, 100])
def test_codes_stand_for_their_values(small):
    y = np.random.default_rng(0).geometric([0.5, 0.05, 0.001], (200, 3))
    codes, distinct = coded(y, small)
    assert (np.take_along_axis(distinct, codes, axis=0) == y).all()


@pytest.mark.parametrize("value", [-1, 2.5, 1000.5, np.inf])
def test_an_invalid_value_is_refused_among_large_counts(value):
    y = np.random.default_rng(0).poisson([3, 5000], (900, 2)).astype(float)
    y[600, 1] = value
    with pytest.raises(wh.DataError, match="position 600"):
        wh.HMM([[1]], wh.Poisson([[3, 5000]])).log_likelihood(y)
