"""Counts and outcomes as responses, regressions beside other parts, and the command."""

import io

import numpy as np
import polars as pl
import pytest
from command_line import run
from fitted import PUSHED, gradient_error
from numpy.testing import assert_allclose, assert_array_equal
from places import SAVED
from scipy import stats
from scipy.special import expit, ndtri

import wonham as wh
from wonham.cli.expressions import evaluate
from wonham.emissions.base import FAMILIES

STICKY = [[0.95, 0.05], [0.08, 0.92]]
LAWS = {"poisson": lambda eta: stats.poisson(np.exp(eta)), "bernoulli": lambda eta: stats.bernoulli(expit(eta))}
each_response = pytest.mark.parametrize("response", LAWS)


def drawn(response, rows):
    emission = wh.Regression([-1.0, 1.5], [[1.0, 0.3], [-0.7, 0.5]], response=response)
    model, x = wh.HMM(STICKY, emission), np.random.default_rng(0).normal(size=(rows, 2))
    y = model.simulate(rows, inputs=x, seed=1).observations.astype(float)
    return model, y, x, LAWS[response](emission.intercept + x @ emission.coefficients.T)


@each_response
def test_responses_against_scipy(response):
    model, y, x, law = drawn(response, 3000)
    y[5], x[5] = np.nan, np.nan
    data, scored = wh.Data(y, inputs=x), wh.HMM(STICKY, wh.Scores())
    assert model.log_likelihood(data) == pytest.approx(scored.log_likelihood(law.logpmf(y[:, None])), rel=1e-12)
    middles = (law.cdf(y[:, None]) + law.cdf(y[:, None] - 1)) / 2
    assert_allclose(model.residuals(data), ndtri((model.filter(data).predicted * middles).sum(axis=1)), atol=1e-9)
    live = model.stream()
    laws = [live.update(y[t], inputs=x[t]) if t != 5 else live.update(None) for t in range(9)]
    assert_allclose(laws, model.filter(data).probabilities[:9])
    assert gradient_error(model, wh.Data(y[:200], inputs=x[:200] + 1, lengths=[50, 150], weights=[2, 1])) < 1e-6


@each_response
def test_forecasts_of_responses(response):
    model, y, x, law = drawn(response, 30)
    ahead = model.forecast(wh.Data(y, inputs=x), steps=30, inputs=x)
    assert_allclose(ahead.mean, (ahead.probabilities * law.mean()).sum(axis=1))
    below = (ahead.probabilities * law.cdf(np.arange(200)[:, None, None])).sum(axis=2)
    assert_array_equal(ahead.quantile(0.7), (below >= 0.7).argmax(axis=0))
    with pytest.raises(wh.DataError, match="rows to come"):
        model.forecast(wh.Data(y, inputs=x), steps=2)


@each_response
def test_one_state_is_a_generalised_linear_model(response):
    api = pytest.importorskip("statsmodels.api")
    _, y, x, _ = drawn(response, 300)
    family = api.families.Poisson() if response == "poisson" else api.families.Binomial()
    theirs = api.GLM(y, api.add_constant(x), family).fit(tol=1e-12)
    fit = wh.fit(wh.Data(y, inputs=x), 1, wh.Regression.of(response))
    assert fit.log_likelihood == pytest.approx(theirs.llf, abs=1e-8)
    assert_allclose(fit.model.emission.coefficients[0], theirs.params[1:], atol=1e-6)
    assert_allclose(fit.standard_errors()["emission.coefficients"][0], theirs.bse[1:], rtol=1e-4)


@each_response
def test_the_search_finds_the_truth_in_any_units(response):
    model, y, x, _ = drawn(response, 1500)
    near = model.fit(wh.Data(y, inputs=x))
    fit = wh.fit(wh.Data(y, inputs=x * [1e-6, 1] + [0, 1e5]), 2, wh.Regression.of(response), initial="stationary")
    assert fit.converged and fit.log_likelihood == pytest.approx(near.log_likelihood, abs=1e-5)
    errors = fit.standard_errors()["emission.coefficients"] * [1e-6, 1]
    assert (np.abs(fit.model.emission.coefficients * [1e-6, 1] - model.emission.coefficients) < 3.5 * errors).all()


def test_lines_that_cross_are_told_apart():
    truth = wh.HMM([[0.6, 0.4], [0.4, 0.6]], wh.Regression([0, 0], [[2.0], [-2.0]], 0.5))
    data = truth.simulate(300, inputs=np.random.default_rng(0).normal(size=300), seed=0).data
    assert wh.fit(data, 2, wh.Regression).log_likelihood > truth.log_likelihood(data)


def test_extreme_predictors():
    counts = wh.HMM([[1.0]], wh.Regression([0], [[1]], response=wh.Poisson))
    at_peak = -np.log(2 * np.pi * 1e9) / 2
    assert counts.log_likelihood(wh.Data([10**9], inputs=[np.log(1e9)])) == pytest.approx(at_peak, abs=1e-6)
    assert counts.log_likelihood(wh.Data([2, 0], inputs=[-1000, -1000])) == pytest.approx(-2000 - np.log(2))
    outcomes = wh.HMM([[1.0]], wh.Regression([0], [[1]], response="bernoulli"))
    assert outcomes.log_likelihood(wh.Data([True, False], inputs=[5000, 5000])) == pytest.approx(-5000)


@pytest.mark.parametrize("count", [0, 1, 2, 49, 50, 51, 52, 1000, 2.0**52 + 1])
def test_a_count_of_any_size_is_scored(count):
    rate = max(count, 0.5)
    model = wh.HMM([[1.0]], wh.Regression([np.log(rate)], [[0]], response="poisson"))
    found = model.log_likelihood(wh.Data([float(count)], inputs=[0.0]))
    if count < 1e15:
        assert_allclose(found, stats.poisson.logpmf(count, rate), rtol=1e-12)
    else:  # SciPy's terms cancel, and the last digit of the rate is worth a nat
        assert found == pytest.approx(-np.log(2 * np.pi * count) / 2, abs=1)


@pytest.mark.parametrize("response", ["poisson", "bernoulli"])
@pytest.mark.parametrize("value", [-1, 0.5, 50.5, 1e-320, -1e300, np.inf, -np.inf])
def test_a_response_outside_the_support_is_named(response, value):
    model = wh.HMM([[1.0]], wh.Regression([0], [[1]], response=response))
    for verb in (model.log_likelihood, model.viterbi, model.residuals, model.fit):
        with pytest.raises(wh.DataError, match="at position 1"):
            verb(wh.Data([1, value, 0], inputs=[0.0, 1.0, 2.0]))


def test_a_noise_whose_precision_overflows():
    model = wh.HMM([[1.0]], wh.Regression([0], [[2]], 1e-200))
    assert_allclose(model.log_likelihood(wh.Data([0.0], inputs=[0.0])), stats.norm.logpdf(0, 0, 1e-200))


def test_regressions_within_other_emissions():
    parts = {
        "level": wh.Autoregressive([[0.5], [0.2]], intercept=[0, 3], std=1),
        "count": drawn("poisson", 1)[0].emission,
    }
    truth, x = wh.HMM(STICKY, wh.Joint(parts)), np.random.default_rng(0).normal(size=(400, 2))
    data = truth.simulate(400, inputs=x, seed=0).data
    families = {"level": wh.Autoregressive.of(inputs=[]), "count": wh.Regression.of("poisson")}
    assert wh.fit(data, 2, families).log_likelihood > truth.log_likelihood(data)
    ahead, last = truth.forecast(data, steps=2, inputs=x[:2]), data.values[-1, 0]
    rates = np.exp(parts["count"].intercept + parts["count"].coefficients @ x[0])
    assert_allclose(ahead.mean[0], ahead.probabilities[0] @ np.column_stack([[0.5 * last, 3 + 0.2 * last], rates]))
    assert np.isfinite(ahead.quantile([0.1, 0.9])).all()


def test_a_mixture_of_regressions_forecasts_its_mean():
    lines = [wh.Regression([0, 1], [[1], [2]], 1), wh.Regression([5, 5], [[-1]], 1)]
    model = wh.HMM(STICKY, wh.Mixture([[0.25, 0.75], [0.5, 0.5]], lines), initial=0)
    assert_allclose(model.forecast(steps=1, inputs=[2]).mean, 0.25 * 2 + 0.75 * 3)


def test_actions_beside_a_regressor(tmp_path):
    _, y, x, _ = drawn("poisson", 200)
    data = wh.Data(y, inputs={"x": x[:, 0], "action": ["rest", "push"] * 100})
    fit = wh.fit(data, 2, wh.Regression.of("poisson", "x"), transition=wh.Switched.of("action"), effort=0.2)
    fit.model.save(tmp_path / "model.toml")
    model = wh.load(tmp_path / "model.toml")
    assert model.transition.actions == ("push", "rest")
    assert model.log_likelihood(data) == pytest.approx(fit.log_likelihood)


def test_a_saved_regression_opens():
    model = wh.load(SAVED / "regression.json")
    assert_allclose(model.forecast(steps=1, inputs={"other": [9], "dose": [2]}).mean, np.exp(0.5 + 2 * 0.25))


def test_mistakes_are_named():
    model, y, x, _ = drawn("poisson", 4)
    with pytest.raises(wh.DataError, match=r"2\.5 at position 1 .* whole number"):
        model.filter(wh.Data([1, 2.5, 0, 1], inputs=x))
    x[2, 1] = np.nan
    with pytest.raises(wh.DataError, match="input 1 at position 2 is missing"):
        model.filter(wh.Data(y, inputs=x))
    with pytest.raises(wh.DataError, match="needs regressors"):
        wh.fit(y, 2, wh.Regression)
    for given, message in [
        ({"response": "poison"}, "poisson"),
        ({"response": "poisson", "std": 1}, "no std"),
        ({"std": [1, -1]}, r"std\[1\] is -1"),
        ({"std": 1, "inputs": ["a", "b"]}, "names 2"),
    ]:
        with pytest.raises(wh.ModelError, match=message):
            wh.Regression([0, 1], [[1], [2]], **given)


def test_an_input_may_have_the_name_of_a_family():
    recipe = evaluate("regression(poisson, inputs=[Beta, 'a b', 2])", "--emission", FAMILIES)
    assert (recipe.arguments, recipe.options) == ((wh.Poisson,), {"inputs": ["Beta", "a b", 2]})


def test_the_command_gives_each_part_its_own_input(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    chain = wh.Logit(PUSHED.intercept, PUSHED.coefficients, inputs="wind")
    emission = wh.Autoregressive([[0.5, 0.1]], intercept=[0, 2], coefficients=[[1], [-1]], std=0.5, inputs="price")
    wind, price = np.random.default_rng(0).normal(size=(2, 203))
    y = wh.HMM(chain, emission).simulate(203, inputs={"price": price, "wind": np.roll(wind, 1)}, seed=0).observations
    frame = pl.DataFrame({"price": price, "y": y, "wind": wind})
    frame[:200].write_csv("past.csv")
    frame[200:].select("wind", "price").write_csv("future.csv")
    summary = run(
        "fit past.csv -k 2 -c y --input price --input wind --shift wind -o model.toml "
        "--transition 'logit(inputs=wind)' --emission 'autoregressive(order=2, inputs=[price])'"
    ).stdout
    assert "emission.coefficients[1, price]" in summary and "198 observations" in summary

    model, late = wh.load("model.toml").without_shifts(), frame.with_columns(pl.col("wind").shift())
    assert_allclose(model.emission.coefficients, emission.coefficients, atol=0.2)
    past = wh.Data.from_frame(late[:200], inputs=["wind", "price"])
    laws = pl.read_csv(io.StringIO(run("filter model.toml past.csv --shift wind").stdout))
    assert_allclose(laws.select("0", "1"), model.filter(past).probabilities, atol=1e-12)
    ahead = pl.read_csv(io.StringIO(run("forecast model.toml past.csv --future future.csv --shift wind").stdout))
    assert_allclose(ahead["mean"], model.forecast(past, steps=3, inputs=late[200:].select("wind", "price")).mean)
    assert len(run("simulate model.toml future.csv --shift wind").stdout.splitlines()) == 4
