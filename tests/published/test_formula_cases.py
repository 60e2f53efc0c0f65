"""Searches with formulas, from no starting values, against hmmTMB, LMest, msm and seqHMM."""

import json

import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose

import wonham as wh


def case(shared, name, **reading):
    folder = shared / "cases" / name
    return pl.read_csv(folder / "data.csv", **reading), json.loads((folder / "expected.json").read_text())["reference"]


def test_haggis(shared):
    frame, reference = case(shared, "haggis_emission_covariates")
    formulas = {"emission.step": "temp", "emission.step.mean": "temp", "emission.angle.concentration": "slope"}
    emission = {"step": wh.Gamma, "angle": wh.VonMises}
    fit = wh.fit(wh.Data.from_frame(frame, by="ID"), 2, emission, formulas=formulas, initial="stationary")
    assert fit.log_likelihood == pytest.approx(reference["loglik"], abs=1e-4)
    mean = fit.model.emission.parts["step"].predictors["mean"]
    expected = list(reference["observation_coefficients"].values())[:4]
    assert_allclose(np.column_stack([mean.intercept, mean.coefficients]).ravel(), expected, atol=1e-4)
    errors = fit.standard_errors()["emission.step.mean.coefficients"]
    assert_allclose(errors.ravel(), reference["observation_se"][1:4:2], rtol=1e-3)


def test_psid(shared):
    frame, reference = case(shared, "psid_initial_covariates")
    formulas = {"initial": "X1Race + X4Education", "transition": "X1Race + X4Education + X5Child1_2"}
    fit = wh.fit(wh.Data.from_frame(frame, by="id", time="time"), 2, wh.Bernoulli, formulas=formulas)
    assert fit.log_likelihood == pytest.approx(reference["loglik"], abs=1e-4)
    assert fit.n_parameters == reference["n_parameters"]
    table = fit.to_frame().filter(pl.col("parameter").str.starts_with("initial"))
    assert_allclose(abs(table["estimate"]), reference["initial_logit_state2_vs_1"], atol=1e-3)
    assert_allclose(table["std_error"], reference["se_initial_logit"], rtol=1e-3)


def test_psor(shared):
    frame, reference = case(shared, "psor_tied_effects", null_values=["NA", ""])
    data = wh.Data.from_frame(frame.drop_nulls(), by="ptnum", time="months", inputs=["ollwsdrt", "hieffusn"])
    path, chain = "transition.coefficients", wh.Rates.of(np.eye(4, k=1))
    ties = [f"{path}[:, :, hieffusn]", [f"{path}[1, 2, ollwsdrt]", f"{path}[2, 3, ollwsdrt]"]]
    options = {"formulas": {"transition": "ollwsdrt + hieffusn"}, "shared": ties, "initial": "observed"}
    fit = wh.fit(data.shift_inputs(), emission=wh.Observed, transition=chain, **options)
    assert -2 * fit.log_likelihood == pytest.approx(reference["minus2loglik"], abs=1e-4)
    assert fit.n_parameters == reference["n_parameters"]
    without, with_it = (fit.model.at(ollwsdrt=value, hieffusn=0).transition.generator for value in (0, 1))
    assert_allclose(without, reference["generator_at_zero"]["estimate"], atol=1e-5)
    assert_allclose(np.diag(with_it, 1) / np.diag(without, 1), reference["hazard_ratios"]["ollwsdrt"]["hr"], rtol=1e-4)


def test_biofam(shared):
    channels = ["marriage", "parenthood", "residence"]
    frame, reference = case(shared, "biofam_mixture_covariates", schema_overrides=dict.fromkeys(channels, pl.String))
    data = wh.Data.from_frame(frame.with_columns(pl.col(channels).str.split("")).explode(channels), by="id")
    chain = wh.Clusters(np.ones(3) / 3, reference["initial"], reference["transition"])
    tables = [np.vstack(by_cluster) for by_cluster in zip(*reference["emission_cluster_channel"], strict=True)]
    parts = [wh.Categorical(table, list("012")[: table.shape[1]]) for table in tables]
    model = wh.HMM(chain, wh.Joint(dict(zip(channels, parts, strict=True))))
    formulas = {"clusters": "sexwoman + cohort1936_1945 + cohort1946_1957"}
    fit = model.fit(data, formulas=formulas, fixed=["emission", "transition", "initial"])
    assert fit.log_likelihood == pytest.approx(reference["loglik"], abs=0.01)
    logits = np.array(reference["cluster_logit"])
    weights = fit.model.at(sexwoman=1, cohort1936_1945=0, cohort1946_1957=1).transition.weights
    assert_allclose(np.log(weights / weights[0]), [1, 1, 0, 1] @ logits, atol=0.01)
    sizes = np.bincount(fit.model.memberships(data).argmax(axis=1))
    assert_allclose(sizes, reference["cluster_sizes_by_posterior_mode"], atol=3)


def test_random_intercepts(shared):
    frame, reference = case(shared, "random_effects_transitions")
    fit = wh.fit(frame, 2, formulas={"transition": "(1 | ID)"}, initial="stationary")
    assert fit.log_likelihood == pytest.approx(reference["loglik"], abs=1e-3)
    assert (fit.converged, fit.n_parameters) == (True, 8)
    assert_allclose(fit.random_std["transition"][[0, 1], [1, 0]], reference["random_effect_sd"], rtol=5e-3)
    assert_allclose(fit.random_effects["transition"][[0, 1], [1, 0]].ravel(), reference["random_effects"], atol=3e-3)


@pytest.mark.parametrize(("formula", "error"), [("s(hour, period=23, k=8)", 1e-3), ("s(hour, period=24)", 0.03)])
def test_cyclic_spline(shared, formula, error):
    """The first formula is the reference's own spline. Its moves follow the hour of the row before."""
    frame, reference = case(shared, "cyclic_spline_transitions")
    frame = frame.select("y", hour=(pl.col("hour") - 1) % 24)
    fit = wh.fit(frame, 2, formulas={"transition": formula}, initial="stationary")
    assert reference["loglik"] - 1e-3 < fit.log_likelihood < reference["loglik"] + 30 * error
    matrices = np.array([fit.model.at(hour=hour).transition for hour in reference["hours"]])
    assert_allclose(matrices[:, [0, 1], [1, 0]].T, [reference["p_1_to_2"], reference["p_2_to_1"]], atol=error)
