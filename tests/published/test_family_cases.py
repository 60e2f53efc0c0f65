"""Published fits of particular families. Each likelihood is matched at its estimates, and reached by the search."""

import json

import numpy as np
import polars as pl
import pytest

import wonham as wh


def case(shared, name):
    folder = shared / "cases" / name
    return pl.read_csv(folder / "data.csv"), json.loads((folder / "expected.json").read_text())["reference"]


def test_elk_with_wrapped_cauchy_angles(shared):
    frame, given = case(shared, "elk_wrapped_cauchy")
    data, (shape, scale, zero) = (
        wh.Data.from_frame(frame, columns=["step", "angle"], by="ID"),
        given["step_shape_scale_zeromass"],
    )
    parts = {
        "step": wh.ZeroInflated(wh.Weibull(shape, scale), zero),
        "angle": wh.WrappedCauchy(*given["angle_mean_concentration"]),
    }
    model = wh.HMM(given["transition"], wh.Joint(parts), initial=given["initial"])
    assert model.log_likelihood(data) == pytest.approx(given["loglik"], abs=1e-5)
    fit = wh.fit(data, 2, {"step": wh.ZeroInflated.of(wh.Weibull), "angle": wh.WrappedCauchy}, initial="free")
    assert fit.log_likelihood > given["loglik"] - 1e-4


def test_allele_counts_with_their_depths(shared):
    frame, given = case(shared, "binomial_trials")
    data, emission = wh.Data.from_frame(frame, time="position", inputs="depth"), wh.Binomial([0.2, 0.5, 0.8], "depth")
    model = wh.HMM(0.001 + 0.997 * np.eye(3), emission, initial=np.full(3, 1 / 3))
    assert model.log_likelihood(data) == pytest.approx(given["fixed_matrix_log_likelihood_hmmlearn"], rel=1e-11)
    by_distance = wh.HMM(wh.Rates(1e-6 * (1 - 3 * np.eye(3))), emission, initial=np.full(3, 1 / 3))
    assert by_distance.log_likelihood(data) == pytest.approx(given["distance_log_likelihood_numpy"], rel=1e-10)
    assert wh.fit(data, 3, wh.Binomial.of(trials="depth")).log_likelihood > model.log_likelihood(data)


def test_gamma_durations(shared):
    frame, given = case(shared, "hsmm_gamma_durations")
    y, cycle, emission = (
        frame["y"].to_numpy(),
        np.roll(np.eye(3), 1, axis=1),
        wh.Gaussian(given["mean"], np.sqrt(given["variance"])),
    )
    table = np.array(given["duration_table_first_60"])
    model, tabled = (
        wh.HMM(wh.SemiMarkov(cycle, durations), emission, initial=0)
        for durations in (wh.Gamma(given["shape"], given["scale"]), table / table.sum(axis=1, keepdims=True))
    )
    assert model.log_likelihood(y) == pytest.approx(tabled.log_likelihood(y), abs=1e-3)
    fit = wh.fit(y, 3, transition=wh.SemiMarkov.of(wh.Gamma), initial="free", effort=0.2)
    assert fit.log_likelihood > given["loglik_last_iteration"]


def test_swiss_returns(shared):
    frame, given = case(shared, "smi_garch")
    model = wh.HMM(given["transition"], wh.GARCH(given["constant"], given["arch"], given["garch"]))
    assert model.log_likelihood(frame) == pytest.approx(given["loglik"], abs=1e-6)
    fit = wh.fit(frame, 2, wh.GARCH)
    assert fit.log_likelihood > given["loglik"] and fit.n_parameters == given["n_parameters"]


def test_self_rated_health_by_sex_and_age(shared):
    frame, given = case(shared, "srhs_ordinal_regression")
    data = wh.Data.from_frame(frame, columns="health", by="id", time="t", inputs=["female", "age"])
    base, cutpoints = np.add(given["state_effects"], given["slopes"][0]), np.negative(given["cutpoints"])
    location = {"intercept": base, "coefficients": [given["slopes"][1:]] * 2, "design": "female + age"}
    model = wh.HMM(given["transition"], wh.WithFormulas(wh.Ordinal(base, cutpoints), {"location": location}))
    assert model.log_likelihood(data) == pytest.approx(given["loglik"], abs=1e-4)
    options = {"formulas": {"emission.location": "female + age"}, "shared": "emission.location.coefficients"}
    fit = wh.fit(data, 2, wh.Ordinal, initial="stationary", **options)
    assert fit.log_likelihood > given["loglik"] - 1e-4 and fit.n_parameters == 9
