"""AIC and BIC compare autoregressions of different orders, and plain Gaussians, on the same rows."""

import math

import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose
from partitioned import cut_at
from scipy import stats

import wonham as wh

TWO = [[0.95, 0.05], [0.1, 0.9]]
SECOND_ORDER = wh.HMM(TWO, wh.Autoregressive([[0.3, 0.4], [0.2, -0.5]], intercept=[0, 6], std=[1, 1.5]))
FAMILIES = [wh.Gaussian, *(wh.Autoregressive.of(order=order) for order in (1, 2, 4))]


def criteria(data, families=FAMILIES, states=2):
    fits = [wh.fit(data, states, family, effort=0.3) for family in families]
    return np.array([[fit.aic, fit.bic] for fit in fits])


def series(rows=500, missing=0.0):
    y = np.array(SECOND_ORDER.simulate(rows, seed=0).observations)
    return np.where(np.random.default_rng(0).random(rows) < missing, np.nan, y)


@pytest.mark.parametrize(("missing", "lengths"), [(0, None), (0.04, None), (0, [20] * 25)])
def test_the_true_order_is_chosen_in_any_unit(missing, lengths):
    y = series(missing=missing)
    small, large = (criteria(wh.Data(y * unit + 7, lengths=lengths)) for unit in (1e-3, 1e3))
    assert small[:, 1].argmin() == 2
    assert_allclose(large - small, 2 * np.count_nonzero(y == y) * math.log(1e6), atol=0.02)


def test_a_higher_order_gains_nothing_by_reaching_across_gaps():
    y = np.array(wh.HMM([[1]], wh.Autoregressive([[0.95]], intercept=[0], std=1)).simulate(600, seed=0).observations)
    y[10::10] = np.nan
    assert criteria(y, states=1)[:, 1].argmin() == 1


def test_each_channel_may_have_its_own_unit():
    y = np.column_stack([series(300), series(300, missing=0.05)[::-1]])
    families = [wh.MultivariateGaussian, *FAMILIES[1:3], dict(enumerate(FAMILIES[1:3]))]
    shift = criteria(y * [1, 1e4], families, 1) - criteria(y, families, 1)
    assert_allclose(shift, 2 * np.count_nonzero(~np.isnan(y[:, 1])) * math.log(1e4), atol=1e-4)


@pytest.mark.parametrize(
    "family",
    [
        wh.Autoregressive.of(order=2, mean_adjusted=True),
        wh.Autoregressive.of(order=2),
        wh.Mixture.of(wh.Autoregressive.of(order=2), components=1),
    ],
)
def test_other_forms_count_every_row(family):
    y, x = series(300, missing=0.02), np.random.default_rng(1).normal(size=300)
    x[0] = x[0] if family.options.get("mean_adjusted") else np.nan
    small, large = (criteria(wh.Data(y * unit, inputs=x), [family]) for unit in (1, 100))
    assert_allclose(large - small, 2 * np.count_nonzero(y == y) * math.log(100), atol=0.02)


def test_the_first_rows_are_scored_by_regressions_of_lower_order():
    y = series(4000)
    fit = wh.fit(y, 1, wh.Autoregressive.of(order=2))
    now, before = y[2:], y[1:-1]
    line = stats.linregress(before, now)
    noise = np.std(now - line.slope * before)
    first = stats.norm.logpdf(y[:2], [now.mean(), line.intercept + line.slope * y[0]], [now.std(), noise]).sum()
    assert_allclose(fit.log_likelihood, fit.model.log_likelihood(y))
    assert_allclose(fit.aic, 2 * 4 - 2 * (fit.log_likelihood + first), rtol=0, atol=2e-3)
    assert_allclose(fit.bic - fit.aic, 4 * (math.log(4000) - 2))


def test_partitions_give_the_same_criteria():
    y = series(600, missing=0.03)
    whole, parts = (SECOND_ORDER.fit(data) for data in (y, cut_at(pl.DataFrame({"y": y}), [100, 101, 350])))
    assert_allclose([parts.aic, parts.bic], [whole.aic, whole.bic], atol=1e-3)
