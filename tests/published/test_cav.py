"""Heart transplant follow-up, against R's msm and its manual."""

import json

import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import wonham as wh

STATES = [1, 2, 3, 4]


@pytest.fixture(scope="module")
def cav(shared):
    cases = json.loads((shared / "cases" / "cav" / "expected.json").read_text())["models"]
    values = {
        name: {key: own["value"] if isinstance(own, dict) else own for key, own in case.items()}
        for name, case in cases.items()
    }
    return pl.read_csv(shared / "cases" / "cav" / "cav.csv"), values


def visits(frame, **roles):
    return wh.Data.from_frame(frame, columns="state", by="PTNUM", time="years", **roles)


def model_of(generator, errors=None, **options):
    emission = wh.Categorical(np.eye(4) if errors is None else errors, symbols=STATES)
    return wh.HMM(wh.Rates(generator, **options), emission, initial=1, states=STATES)


def check_fit(fit, case):
    assert fit.converged
    assert_allclose(-2 * fit.log_likelihood, case["minus2loglik"], atol=2e-5)
    assert_allclose(np.asarray(fit.model.transition), case["Q"], atol=2e-5)
    assert_allclose(fit.standard_errors()["transition"], case["Q_standard_error"], rtol=2e-3)
    assert_allclose(fit.intervals()["transition"], [case["Q_lower95"], case["Q_upper95"]], rtol=3e-3)


@pytest.mark.parametrize("name", ["panel", "exact_death", "misclassification"])
@pytest.mark.parametrize("method", ["auto", "quasi-newton"])
def test_fits_are_msms(cav, name, method):
    data, case = visits(cav[0]), cav[1][name]
    model = model_of(case["start_Q"], case.get("start_E"), exact=name != "panel")
    assert_allclose(-2 * model.log_likelihood(data), case["minus2loglik_at_start"], atol=1e-6)
    fit = model.fit(data, method=method)
    check_fit(fit, case)
    assert_allclose(fit.model.emission.probabilities, case.get("E", np.eye(4)), atol=2e-5)


def test_a_search_among_the_allowed_jumps(cav):
    case = cav[1]["exact_death"]
    data = visits(cav[0].with_columns(known="state"), label="known")
    fit = wh.fit(data, None, wh.Categorical, transition=wh.Rates.of(case["start_Q"], exact=True), initial=1)
    check_fit(fit, case)
    assert_allclose(fit.model.log_likelihood(data.without_labels()), fit.log_likelihood)
    assert "transition[1, 3]" not in fit.summary()


def test_the_manuals_figures(cav):
    case = cav[1]["exact_death"]
    model = model_of(case["Q"], exact=True)
    assert_allclose(model.transition.matrix(10), case["transition_matrix_10_years"], atol=1e-4)
    assert_allclose(model.expected_durations(), [*case["mean_sojourn"], np.inf], atol=1e-3)


def test_sex_as_a_covariate(cav):
    case = cav[1]["exact_death_sex"]
    model = model_of(cav[1]["exact_death"]["start_Q"], exact=True, coefficients=np.zeros((4, 4)))
    fit = model.fit(visits(cav[0], inputs="sex"))
    assert fit.reason == "slopes diverged: 'transition.coefficients[2, 4, 0]'"
    assert fit.n_parameters == 14
    # One rate tends to 0, which msm stops short of.
    assert -0.01 < -2 * fit.log_likelihood - case["minus2loglik"] <= 0
    for sex in (0, 1):
        assert_allclose(fit.model.transition.given(sex), case[f"Q_sex{sex}"], atol=2e-3)
    assert "transition.coefficients[1, 2," in fit.summary()


def test_the_offsets_and_units_of_covariates_change_nothing(cav):
    model = model_of(cav[1]["exact_death"]["start_Q"], exact=True, coefficients=np.zeros((4, 4)))
    plain, moved = (
        model.fit(visits(cav[0].with_columns(x=x), inputs="x"))
        for x in (pl.col("dage") - 30, 12 * pl.col("dage") + 3000)
    )
    assert plain.converged
    assert len(moved.history) < 100
    assert_allclose(moved.log_likelihood, plain.log_likelihood, atol=1e-6)
    errors = [fit.standard_errors()["transition.coefficients"] for fit in (plain, moved)]
    assert_allclose(errors[0], 12 * errors[1], rtol=1e-3)


def test_decoding_with_the_first_state_known(cav, shared):
    frame, case, start = cav[0], cav[1]["misclassification_first_known"], cav[1]["misclassification"]
    data = visits(frame.with_columns(state=pl.when(pl.col("firstobs") == 0).then("state")))
    check_fit(model_of(start["start_Q"], start["start_E"], exact=True).fit(data), case)
    model = model_of(case["Q"], case["E"], exact=True)
    decoded = pl.read_csv(shared / "cases" / "cav" / "misclassification_decoding.csv", infer_schema_length=None)
    assert_array_equal(model.viterbi(data).states, decoded["viterbi"])
    assert_allclose(model.smooth(data).probabilities, decoded[[f"smoothed_{state}" for state in STATES]], atol=1e-7)
