"""Spreads, shortfalls, running sums, scenarios and one-step forecasts, against SciPy, enumeration and simulation."""

import pickle
from itertools import product

import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import optimize, stats

import wonham as wh

MATRIX = np.array([[0.9, 0.1], [0.3, 0.7]])
MARKET = wh.HMM(MATRIX, wh.Gaussian([0.5, -1], [1, 3]))
COVARIANCES = np.array([[[1, 0.3], [0.3, 2]], [[4, -3], [-3, 9]]])
PAIR = wh.HMM(MATRIX, wh.MultivariateGaussian([[0, 1], [-2, 3]], COVARIANCES))
FAMILIES = {
    "gaussian": (MARKET.emission, [stats.norm(0.5, 1), stats.norm(-1, 3)]),
    "t": (wh.StudentT([0, -1], [1, 2], [2.5, 8]), [stats.t(2.5), stats.t(8, -1, 2)]),
    "gamma": (wh.Gamma([0.3, 400], [2e-3, 1e-5]), [stats.gamma(0.3, scale=2e-3), stats.gamma(400, scale=1e-5)]),
    "log-normal": (wh.LogNormal([0, 2], [1.2, 0.2]), [stats.lognorm(1.2), stats.lognorm(0.2, scale=np.exp(2))]),
    "beta": (wh.Beta([0.5, 5], [0.7, 2]), [stats.beta(0.5, 0.7), stats.beta(5, 2)]),
    "poisson": (wh.Poisson([0.5, 30]), [stats.poisson(0.5), stats.poisson(30)]),
}


@pytest.mark.parametrize("name", FAMILIES)
def test_the_spread_and_the_shortfall_are_those_of_the_mixture(name):
    emission, parts = FAMILIES[name]
    forecast = wh.HMM(MATRIX, emission, initial=[0.4, 0.6]).forecast(steps=2)
    for row, shares in enumerate(forecast.probabilities):
        mean = shares @ [part.mean() for part in parts]
        assert forecast.std[row] ** 2 == pytest.approx(shares @ [part.moment(2) for part in parts] - mean**2, rel=1e-6)
        for level in (0.025, 0.7):
            end = forecast.quantile(level)[row]
            excess = shares @ [part.cdf(end) for part in parts] - level  # of a count that straddles the level
            below = shares @ [part.expect(lambda y: y, ub=end) if part.cdf(end) else 0 for part in parts]
            assert forecast.shortfall(level)[row] == pytest.approx((below - excess * end) / level, rel=1e-6, abs=1e-12)


def test_moments_that_do_not_exist_are_not_made_up():
    forecast = wh.HMM([[1]], wh.StudentT([[0, 0]], 1, [[1.5, 0.9]])).forecast(steps=1)
    assert_array_equal(forecast.std, [[np.inf, np.nan]])
    assert_array_equal(np.isfinite(forecast.shortfall(0.1)), [[True, False]])


def test_a_running_sum_is_a_mixture_over_the_paths():
    forecast = pickle.loads(pickle.dumps(MARKET.forecast([4.0], steps=4).cumulative()))
    for step in (0, 3):
        paths = np.array(list(product(range(2), repeat=step + 1)))
        shares = forecast.probabilities[0, paths[:, 0]] * MATRIX[paths[:, :-1], paths[:, 1:]].prod(axis=1)
        sums = stats.norm(MARKET.emission.mean[paths].sum(axis=1), np.hypot.reduce(MARKET.emission.std[paths], axis=1))
        mean = shares @ sums.mean()
        assert forecast.mean[step] == pytest.approx(mean)
        assert forecast.std[step] ** 2 == pytest.approx(shares @ (sums.var() + sums.mean() ** 2) - mean**2)
        end = optimize.brentq(lambda y: shares @ sums.cdf(y) - 0.05, -50, 50)  # noqa: B023
        shortfall = shares @ (sums.mean() * sums.cdf(end) - sums.var() * sums.pdf(end)) / 0.05
        found = forecast.quantile(0.05)[step], forecast.shortfall(0.05)[step]
        assert found == pytest.approx((end, shortfall), rel=1e-9)


def test_a_running_sum_from_scenarios_is_near_its_closed_form():
    forecast, exact = (
        wh.HMM([[1]], wh.Gamma([2], [3])).forecast(steps=4).cumulative(),
        stats.gamma([2, 4, 6, 8], scale=3),
    )
    assert_allclose(forecast.quantile(0.05), exact.ppf(0.05), rtol=0.005)
    below = stats.gamma([3, 5, 7, 9], scale=3).cdf(exact.ppf(0.05))
    assert_allclose(forecast.shortfall(0.05), exact.mean() * below / 0.05, rtol=0.005)
    assert_allclose(forecast.std, exact.std())


def test_a_weighted_sum_is_the_model_of_that_sum():
    weights, frame = np.array([0.7, -0.4]), pl.DataFrame(PAIR.simulate(30, seed=0).observations, ["a", "b"])
    summed = wh.Gaussian(PAIR.emission.mean @ weights, np.sqrt(COVARIANCES @ weights @ weights))
    forecast = PAIR.forecast(frame, steps=3)
    plain = wh.HMM(MATRIX, summed, initial=forecast.probabilities[0]).forecast(steps=3)
    assert_allclose(forecast.weighted_sum({"b": -0.4, "a": 0.7}).shortfall([0.01, 0.5]), plain.shortfall([0.01, 0.5]))
    assert_allclose(forecast.cumulative().weighted_sum(weights).std, plain.cumulative().std)
    assert_allclose(forecast.weighted_sum(weights).sample(5, seed=1), forecast.sample(5, seed=1) @ weights)
    filtered, y = PAIR.filter(frame), frame.to_numpy() @ weights
    densities = stats.norm(summed.mean, summed.std).pdf(y[:, None])
    scores = filtered.predictive.weighted_sum(weights).log_scores
    assert_allclose(scores, np.log((filtered.predicted * densities).sum(axis=1)))
    counts = wh.HMM([[1]], wh.Joint({"a": wh.Poisson([2]), "kind": wh.Categorical([[1]], ["x"]), "b": wh.Poisson([5])}))
    total = counts.forecast(steps=2).weighted_sum({"a": 1, "b": 1})
    assert_array_equal(total.quantile([0.05, 0.5])[0], stats.poisson(7).ppf([0.05, 0.5]))
    assert total.cumulative().quantile(0.9)[1] == stats.poisson(14).ppf(0.9)


SEMI_MARKOV = wh.SemiMarkov([[0, 1], [1, 0]], wh.Poisson([6, 2]))
LAGS, NOISE = [[0.6, 0.2], [-0.5, 0.1]], [0.5, 2]
MODELS = {
    "pair": PAIR,
    "semi-markov": wh.HMM(SEMI_MARKOV, MARKET.emission),
    "rates": wh.HMM(wh.Rates([[-1, 1], [2, -2]]), MARKET.emission),
    "lags": wh.HMM(MATRIX, wh.Autoregressive(LAGS, intercept=[1, -1], std=NOISE)),
    "hamilton": wh.HMM(MATRIX, wh.Autoregressive(LAGS, mean=[3, -3], std=NOISE)),
    "regression": wh.HMM(MATRIX, wh.Regression([0, 1], [[1], [-1]], std=NOISE)),
    "mixture": wh.HMM(MATRIX, wh.Mixture([[0.3, 0.7]] * 2, [MARKET.emission, wh.Gaussian([4, 2], 1)])),
    "joint": wh.HMM(
        MATRIX, wh.Joint({0: wh.Gamma([2, 3], [1, 2]), 1: wh.Autoregressive(LAGS, intercept=[1, 0], std=1)})
    ),
}


def rows_of(name, first, stop):
    """The times or the inputs that a model needs."""
    rows = np.arange(first, stop)
    return {"rates": {"times": 0.3 * rows + 0.2 * (rows % 2)}, "regression": {"inputs": np.sin(rows)}}.get(name, {})


@pytest.mark.parametrize("name", MODELS)
def test_scenarios_have_the_forecasts_distribution_after_data_or_a_stream(name):
    model, count = MODELS[name], 40_000
    data, live = model.simulate(20, seed=1, **rows_of(name, 0, 20)).data, model.stream()
    live.extend(data)
    forecast = model.forecast(data, steps=4, **rows_of(name, 20, 24))
    for draws in (
        forecast.sample(count, seed=0),
        live.forecast(steps=4, **rows_of(name, 20, 24)).sample(count, seed=1),
    ):
        assert_allclose((draws.mean(axis=0) - forecast.mean) / forecast.std, 0, atol=4 / count**0.5)
        assert_allclose(draws.std(axis=0), forecast.std, rtol=0.03)
        assert_allclose((draws <= forecast.quantile(0.1)).mean(axis=0), 0.1, atol=0.006)
        assert_allclose(
            (np.sort(draws, axis=0)[: count // 5].mean(axis=0) - forecast.shortfall(0.2)) / forecast.std, 0, atol=0.04
        )
    assert_allclose(draws.cumsum(axis=1).std(axis=0), forecast.cumulative().std, rtol=0.03)
    assert_allclose((draws.cumsum(axis=1) <= forecast.cumulative().quantile(0.1)).mean(axis=0), 0.1, atol=0.007)


@pytest.mark.parametrize("name", MODELS)
def test_one_step_forecasts_are_the_forecasts_after_each_row(name):
    model = MODELS[name]
    y = model.simulate(12, seed=2, **rows_of(name, 0, 12)).observations
    predictive = pickle.loads(pickle.dumps(model.filter(data := wh.Data(y, **rows_of(name, 0, 12))).predictive))
    for row in (3, 11):
        forecast = model.forecast(wh.Data(y[:row], **rows_of(name, 0, row)), steps=1, **rows_of(name, row, row + 1))
        for answer in (lambda each: each.mean, lambda each: each.std, lambda each: each.shortfall([0.05, 0.5])):
            assert_allclose(answer(predictive)[row], answer(forecast)[0], rtol=1e-7)
    assert_allclose(np.nan_to_num(predictive.log_scores), model.log_likelihood(data, "step"), atol=1e-9)
    quantiles = predictive.quantile(0.4)
    assert_allclose(predictive.coverage(0.4), (y <= quantiles).sum(axis=0) / (quantiles == quantiles).sum(axis=0))
    assert_allclose(predictive.cumulative().mean[5], y[:5].sum(axis=0) + predictive.mean[5])
    assert_allclose(predictive.sample(3000, seed=0)[:, 3:].std(axis=0), predictive.std[3:], rtol=0.15)


def test_one_step_samples_of_a_vector_autoregression_keep_its_correlation():
    emission = wh.Autoregressive(np.full((1, 1, 2, 2), 0.2), intercept=[[0, 1]], covariance=COVARIANCES[1])
    draws = wh.HMM([[1]], emission).filter([[1, 2], [0, 0]]).predictive.sample(5000, seed=0)[:, 1]
    assert_allclose(np.cov(draws.T), COVARIANCES[1], rtol=0.08)
    assert_allclose(draws.mean(axis=0), [0.6, 1.6], atol=0.15)


def test_a_right_model_covers_what_it_promises_in_the_callers_order():
    y = MARKET.simulate(20_000, seed=0).observations.copy()
    y[7] = np.nan
    predictive = MARKET.filter(wh.Data(y[::-1], times=-np.arange(len(y)))).predictive
    assert_allclose(predictive.coverage([0.01, 0.5]), [0.01, 0.5], rtol=0.15)
    assert_array_equal(predictive.mean[::-1], MARKET.filter(y).predictive.mean)
    assert predictive.log_score == pytest.approx(MARKET.log_likelihood(y) / (len(y) - 1))
    assert predictive.to_frame(std=True).columns == ["time", "observed", "mean", "log_score", "std"]


def test_several_sequences_ends_symbols_and_threads():
    both = MARKET.forecast(wh.Data.from_sequences([[0.1], [9.0]]), steps=3).cumulative()
    assert_allclose(both.std[3:], MARKET.forecast([9.0], steps=3).cumulative().std)
    assert_allclose(both[1].mean, both.mean[3:])
    mortal = wh.HMM([[0.5]], wh.Poisson([3]), end=[0.5]).forecast(steps=3)
    assert_allclose(np.isnan(mortal.sample(20_000, seed=0)).mean(axis=0), [0, 0.5, 0.75], atol=0.015)
    assert_allclose(mortal.cumulative().mean, [3, 6, 9], rtol=0.01)
    weather = wh.HMM(MATRIX, wh.Categorical([[0.9, 0.1], [0.2, 0.8]], ["dry", "wet"])).forecast(["wet"], steps=2)
    assert_allclose((weather.sample(20_000, seed=0) == "wet").mean(axis=0), weather.symbols[:, 1], atol=0.015)
    draws = both.sample(50_000, seed=3)
    before = wh.set_threads(1)
    try:
        assert_array_equal(both.sample(50_000, seed=3), draws)
    finally:
        wh.set_threads(before)
    for ask, message in (
        (weather.cumulative, "no sum"),
        (lambda: weather.std, "no mean"),
        (both.cumulative, "already"),
        (lambda: both.weighted_sum([1, 2]), "each of the 1"),
        (lambda: both.sample(10**12), "n is"),
        (lambda: MARKET.forecast(steps=20_000).cumulative().quantile(0.1), "Take fewer rows"),
    ):
        with pytest.raises(wh.ModelError, match=message):
            ask()
