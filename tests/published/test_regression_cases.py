"""Switching regressions against the output of Stata, EViews and statsmodels."""

import json

import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose

import wonham as wh


def published(shared, case, name):
    entry = json.loads((shared / "cases" / case / "expected.json").read_text())["models"][name]
    return entry, {key: np.array(value) for key, value in entry["parameters"]["value"].items()}


def reaches(model, data, entry):
    assert model.log_likelihood(data) == pytest.approx(entry["loglik"]["value"], abs=entry["loglik"]["abs_tolerance"])


def agree(fitted, model, order):
    for name, value in model.emission.arguments().items():
        if isinstance(value, np.ndarray):
            assert_allclose(getattr(fitted.emission, name), value[order], atol=2e-3)


@pytest.mark.parametrize("name", ["lag1", "taylor2", "taylor3"])
def test_fedfunds(shared, name):
    entry, given = published(shared, "fedfunds", name)
    frame, inputs = pl.read_csv(shared / "cases/fedfunds/fedfunds.csv"), ["ogap", "inf"] * (name != "lag1")
    frame, weights = frame[3:] if inputs else frame, given["coefficients"]
    data = wh.Data.from_frame(frame, columns="fedfunds", inputs=inputs)
    slopes = weights[:, 2:] if inputs else None
    emission = wh.Autoregressive(weights[:, 1:2], intercept=weights[:, 0], coefficients=slopes, std=given["sd"])
    reaches(model := wh.HMM(given["transition"], emission), data, entry)

    lagged = frame.with_columns(lag=pl.col("fedfunds").shift())[1:]
    regression = wh.HMM(given["transition"], wh.Regression(weights[:, 0], weights[:, 1:], given["sd"]))
    reaches(regression, wh.Data.from_frame(lagged, columns="fedfunds", inputs=["lag", *inputs]), entry)

    fit = wh.fit(data, len(weights), wh.Autoregressive, initial="stationary", shared="emission.std")
    assert fit.converged and fit.log_likelihood > entry.get("better_optimum", entry)["loglik"]["value"] - 1e-4
    if len(weights) == 2:
        agree(fit.model, model, np.argsort(weights @ [1, *lagged.select("lag", *inputs).mean().row(0)]))


def test_a_climb_from_a_poor_start_keeps_both_states(shared):
    y = pl.read_csv(shared / "cases/fedfunds/fedfunds.csv")["fedfunds"]
    start = wh.HMM(np.full((2, 2), 0.5), wh.Autoregressive([[0.0], [0.48]], intercept=[0, 0.1], std=0.9))
    assert start.fit(y, shared="emission.std").log_likelihood == pytest.approx(-264.71069, abs=2e-5)


@pytest.mark.parametrize("name", ["ar4", "ar1_switching_ar", "ar2_switching_ar"])
def test_hamilton(shared, name):
    entry, given = published(shared, "hamilton_gnp", name)
    y = pl.read_csv(shared / "cases/hamilton_gnp/gnp.csv")["growth"]
    model = wh.HMM(
        given["transition"], wh.Autoregressive(np.atleast_2d(given["phi"]), mean=given["mu"], std=given["sd"])
    )
    reaches(model, y, entry)
    order, laws = model.emission.order, pl.read_csv(shared / "cases/hamilton_gnp/probabilities.csv")
    for verb, column in [(model.filter, "filtered"), (model.smooth, "smoothed")] * ("state_probabilities" in entry):
        assert_allclose(verb(y).probabilities[order:, 0], laws[f"ar{order}_{column}_1"][order:], atol=2e-5)

    common = ["emission.std", *["emission.lags"] * (name == "ar4")]
    fit = wh.fit(y, 2, wh.Autoregressive.of(order, mean_adjusted=True), initial="stationary", shared=common)
    reaches(fit.model, y, entry)
    agree(fit.model, model, np.argsort(given["mu"]))
    if name == "ar4":
        errors, theirs = fit.standard_errors(), entry["standard_errors"]["value"]
        assert (fit.n_parameters, fit.n_observations) == (9, 131)
        assert_allclose(errors["transition"][:, 0], [theirs["p11"], theirs["p21"]], rtol=1e-3)
        assert_allclose(errors["emission.mean"], theirs["mu"], rtol=1e-3)
        assert_allclose(errors["emission.lags"][0], theirs["phi"], rtol=1e-3)


def test_filardo(shared):
    entry, given = published(shared, "filardo", "ar4_tvtp")
    data = wh.read(shared / "cases/filardo/filardo.csv", columns="ip_growth", inputs="leading_lag1")
    chain = wh.Logit(np.outer(given["intercept"], [1, 0]), np.outer(given["slope"], [1, 0]))
    reaches(model := wh.HMM(chain, wh.Autoregressive([given["phi"]], mean=given["mu"], std=given["sd"])), data, entry)
    theirs = pl.read_csv(shared / "cases/filardo/probabilities.csv")[4:]
    assert_allclose(model.filter(data).probabilities[4:, 0], theirs["filtered_1"], atol=2e-5)
    assert_allclose(model.smooth(data).probabilities[4:, 0], theirs["smoothed_1"], atol=2e-5)

    family, common = wh.Autoregressive.of(4, mean_adjusted=True, inputs=[]), ["emission.std", "emission.lags"]
    fit = wh.fit(data, 2, family, transition=wh.Logit, initial="stationary", shared=common)
    reaches(fit.model, data, entry)
    agree(fit.model, model, [1, 0])
    assert_allclose(fit.model.transition.at([-1, 1])[:, ::-1, ::-1], chain.at([-1, 1]), atol=1e-3)
