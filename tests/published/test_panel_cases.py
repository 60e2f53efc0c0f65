"""Panels that are observed in other ways, against R's msm and LMest. Each is fitted by the default search."""

import json

import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose

import wonham as wh

ALLOWED = [[0, 1, 0, 1], [1, 0, 1, 1], [0, 1, 0, 1], [0, 0, 0, 0]]
SETS = {99: {1, 2, 3}, 98: {2, 3}}


@pytest.fixture(scope="module")
def case(shared):
    def opened(name):
        folder = shared / "cases" / name
        expected = json.loads((folder / "expected.json").read_text())["reference"]
        return pl.read_csv(folder / "data.csv", infer_schema_length=None), expected

    return opened


def visits(frame):
    return wh.Data.from_frame(frame, by="PTNUM", time="years")


def check_likelihood(fit, expected, better=1e-4):
    assert fit.converged
    assert -better < -2 * fit.log_likelihood - expected["minus2loglik"] < 1e-4
    assert fit.n_parameters == expected["n_parameters"]


def check_generator(fit, expected, rtol=3e-3):
    assert_allclose(fit.model.transition.generator, expected["estimate"], rtol=rtol)
    assert_allclose(fit.standard_errors()["transition"], expected["se"], rtol=rtol)


@pytest.mark.parametrize("way", ["codes", "labels"])
@pytest.mark.parametrize("initial", [1, "observed"])
def test_states_known_up_to_a_set(case, way, initial):
    frame, expected = case("cav_censored")
    data, emission = visits(frame), wh.Observed.of(sets=SETS)
    if way == "labels":
        seen, labels = [None if state in SETS else state for state in frame["state"]], map(SETS.get, frame["state"])
        data, emission = wh.Data(seen, labels=list(labels), times=data.times, lengths=data.lengths), wh.Observed
    fit = wh.fit(data, 4, emission, transition=wh.Rates.of(ALLOWED, exact=[4]), initial=initial)
    check_likelihood(fit, expected)
    check_generator(fit, expected["generator"])
    assert fit.n_observations == len(frame)


def test_rates_that_change_at_five_years(case):
    frame, expected = case("cav_piecewise")
    chain = wh.Rates.of(ALLOWED, exact=True, changes=[5])
    fit = wh.fit(visits(frame), 4, wh.Observed, transition=chain, initial="observed")
    check_likelihood(fit, expected, better=0.01)
    # msm stops short on the flat maximum, so the figures are compared at its estimates.
    before = np.array(expected["generator_before_5"]["estimate"])
    after, ratios = np.zeros((4, 4)), expected["hazard_ratios_after_5"]["timeperiod[5,Inf)"]["hr"]
    after[before > 0] = before[before > 0] * ratios
    rates = wh.Rates([before, after - np.diag(after.sum(axis=1))], exact=True, changes=[5])
    model = wh.HMM(rates, wh.Observed, states=[1, 2, 3, 4], initial=1)
    assert_allclose(-2 * model.log_likelihood(visits(frame)), expected["minus2loglik"], atol=1e-5)
    assert_allclose(rates.matrix(10), expected["P10"], atol=1e-8)


@pytest.mark.parametrize("with_acute", [True, False])
def test_a_state_that_emits_only_a_marker(case, with_acute):
    frame, expected = case("fev_state_families")
    is_alive = pl.col("fev") != 999
    frame = frame.with_columns(fev=pl.when(is_alive).then("fev"), state=pl.when(is_alive).then([1, 2]).otherwise([3]))
    roles = {"columns": "fev", "by": "ptnum", "time": "days", "label": "state", "inputs": ["acute"] * with_acute}
    fit = wh.fit(
        wh.Data.from_frame(frame, **roles),
        3,
        wh.Regression if with_acute else wh.Gaussian,
        transition=wh.Rates.of(np.triu(np.ones((3, 3))), exact=True, inputs=[]),
        initial=1,
        shared=["emission.coefficients"] * with_acute,
    )
    check_likelihood(fit, expected if with_acute else expected["without_acute"], better=1e-3)
    assert not fit.collapsed_states
    if with_acute:
        check_generator(fit, expected["generator"])
        assert_allclose(np.array(fit.intervals()["emission.coefficients"])[:, 0, 0], expected["acute_ci"], rtol=1e-3)


def test_patterns_with_frequencies(case):
    frame, expected = case("drug_wave_transitions_bootstrap")
    data, same = wh.Data.from_frame(frame, columns="use", by="id", weights="count"), expected["homogeneous"]
    fit = wh.fit(data, 3, wh.Categorical, initial="free")
    assert fit.log_likelihood > same["loglik"] - 1e-4
    assert_allclose(fit.model.transition, same["transition"], atol=2e-3)
    data = wh.Data.from_frame(frame, columns="use", by="id", weights="count", inputs="wave")
    fit = wh.fit(data, 3, wh.Categorical, transition=wh.Switched, initial="free")
    assert fit.log_likelihood > expected["by_wave"]["loglik"] - 1e-3
    assert fit.n_parameters == expected["by_wave"]["n_parameters"]


def test_conditioning_on_first_states_that_differ(case):
    frame, expected = case("psor_tied_effects")
    data = wh.Data.from_frame(frame, columns="state", by="ptnum", time="months")
    options = {"transition": wh.Rates.of(np.eye(4, k=1)), "initial": "observed"}
    check_likelihood(wh.fit(data, 4, wh.Observed, **options), expected["no_covariates"])
    tied = wh.fit(data, 4, wh.Observed, shared=[["transition[1, 2]", "transition[2, 3]"]], **options)
    check_likelihood(tied, expected["tied_rates_q12_eq_q23"])
