"""Pseudo-residuals, against ratios of likelihoods."""

import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

import wonham as wh

TRANSITION = [[0.9, 0.1], [0.2, 0.8]]
COUNTS = wh.HMM(TRANSITION, wh.Poisson([2, 7]))
NUMBERS = wh.HMM(TRANSITION, wh.Gaussian([0, 3], [1, 2]))


@pytest.mark.parametrize("given", ["past", "others"])
def test_mid_points_of_counts(given):
    y, expected = [1, 0, 9, None, 4, 6], []
    for row, count in enumerate(y):
        rest = y[row + 1 :] if given == "others" else []
        chances = np.exp([COUNTS.log_likelihood([*y[:row], other, *rest]) for other in range(60)])
        expected.append(np.nan if count is None else (chances[:count].sum() + chances[count] / 2) / chances.sum())
    assert_allclose(COUNTS.residuals(y, given=given), stats.norm.ppf(expected), atol=1e-10)


def test_they_are_independent_standard_normals_under_the_model():
    residuals = NUMBERS.residuals(NUMBERS.simulate(5000, seed=0).observations)
    assert stats.kstest(residuals, "norm").pvalue > 0.01
    assert stats.pearsonr(residuals[1:], residuals[:-1]).pvalue > 0.01


@pytest.mark.parametrize("given", ["past", "others"])
def test_interleaved_rows_and_far_outliers(given):
    y = np.array([0.1, 1e6, 2.0, -1e6, 4.0, 0.3])
    found = NUMBERS.residuals(wh.Data.from_frame(pl.DataFrame({"id": list("ababab"), "y": y}), by="id"), given=given)
    for first in range(2):
        assert_allclose(found[first::2], NUMBERS.residuals(y[first::2], given=given))
    assert 8 < found[1] == -found[3] < 9


def test_a_column_for_each_channel():
    model = wh.HMM([[1]], wh.Gaussian([[0, 10]], [[1, 2]]))
    assert_allclose(model.residuals([[1, None], [-2, 11]]), [[1, np.nan], [-2, 0.5]])
    assert_array_equal(NUMBERS.residuals([]), [])


def test_refusals():
    with pytest.raises(wh.ModelError, match="no residuals"):
        wh.HMM([[1]], wh.Categorical([[0.5, 0.5]])).residuals([0, 1])
    with pytest.raises(wh.ModelError, match="'past' or 'others'"):
        COUNTS.residuals([1], given="future")
