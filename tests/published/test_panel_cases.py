"""Panels and reported quantities, against msm, LMest, moveHMM and statsmodels."""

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
    assert_allclose([fit.n_parameters, fit.sequence_bic], [same["n_parameters"], same["bic"]], atol=1e-3)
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


@pytest.fixture(scope="module")
def cav(case):
    frame, expected = case("cav_derived")
    return wh.fit(visits(frame), 4, wh.Observed, transition=wh.Rates.of(ALLOWED, exact=True), initial=1), expected


def test_functions_of_a_generator_have_msms_intervals(cav):
    fit, expected = cav
    check_likelihood(fit, expected)
    for function, figures in [
        (lambda model: model.expected_durations()[:3], expected["sojourn"]),
        (lambda model: model.transition.generator[1, 0] / model.transition.generator[0, 1], expected["ratio_q21_q12"]),
        (lambda model: model.transition, expected["generator"]),
    ]:
        found = fit.derive(function)
        assert_allclose([found.estimate, found.standard_error, found.lower, found.upper], [*figures.values()], 4e-3)
    found, drawn = fit.derive(lambda model: model.transition.matrix(10), draws=2000), expected["P10"]
    assert_allclose(found.estimate, drawn["estimate"], atol=1e-4)
    assert_allclose([found.lower, found.upper], [drawn["lower_mc"], drawn["upper_mc"]], atol=0.01)  # 0.005 on each side


def test_lengths_of_stay_and_first_passages(cav):
    fit, expected = cav
    rates = fit.model.transition
    assert_allclose(rates.time_in_states()[0], [*expected["total_stay_from_1"][:3], np.inf], rtol=1e-4)
    assert_allclose(rates.time_in_states(10)[0], expected["total_stay_from_1_to_10y"], rtol=1e-4)
    passage = fit.derive(lambda model: [model.time_to(4, start=state).mean for state in (1, 2, 3)])
    assert_allclose(passage.estimate, expected["first_passage_mean_to_4"][:3], rtol=1e-4)
    stay = fit.derive(lambda model: model.transition.time_in_states()[:3, :3].sum(axis=1))
    assert_allclose([passage.lower, passage.upper], [stay.lower, stay.upper], rtol=1e-6)


def test_prevalence(cav):
    fit, expected = cav
    table = fit.prevalence(expected["prevalence_times"])
    for name in ("observed", "expected"):
        counts = np.array(expected[f"prevalence_{name}"])
        assert_allclose(table[name].to_numpy().reshape(-1, 4), counts[:, :4], atol=5e-3)
        assert_allclose(table["at_risk"][::4], counts[:, 4])
    at_ten, matrix = table.filter(time=10), fit.derive(lambda model: model.transition.matrix(10)[0], scale="logit")
    assert_allclose([at_ten["lower"], at_ten["upper"]], [296 * matrix.lower, 296 * matrix.upper], rtol=1e-6)


def test_hazard_ratios(case):
    frame, expected = case("psor_tied_effects")
    frame = frame.drop_nulls().filter(pl.len().over("ptnum") > 1)
    data = wh.Data.from_frame(frame, by="ptnum", time="months", inputs=["ollwsdrt", "hieffusn"]).shift_inputs()
    options = {"transition": wh.Rates.of(np.eye(4, k=1)), "initial": "observed"}
    ties = [
        [f"transition.coefficients[{state}, {state + 1}, {name}]" for state in states]
        for name, states in (("ollwsdrt", [1, 2]), ("hieffusn", [1, 2, 3]))
    ]
    tied, free = (wh.fit(data, 4, wh.Observed, shared=shared, **options) for shared in (ties, []))
    check_likelihood(tied, expected)
    found = tied.derive(lambda model: np.exp(model.transition.coefficients).diagonal(1))
    for at, ratios in enumerate(expected["hazard_ratios"].values()):
        assert_allclose([found.estimate[at], found.lower[at], found.upper[at]], [*ratios.values()][1:], rtol=1e-3)
    test = wh.compare(tied, free)
    assert test.df == 3
    assert_allclose(test.statistic, expected["minus2loglik"] - expected["unconstrained"]["minus2loglik"], atol=1e-3)


def test_robust_errors_of_a_switching_autoregression(case):
    frame, expected = case("areturns_robust")
    y = frame["areturns"].to_numpy()
    fit = wh.fit(wh.Data(y[1:], inputs=y[:-1]), 2, wh.Regression, initial="stationary", order_by="emission.std")
    assert fit.log_likelihood > expected["loglik"] - 1e-4
    errors, robust = fit.standard_errors(kind="robust"), expected["robust_se"]
    found = [*errors["transition"][:, 0], *errors["emission.intercept"], *errors["emission.coefficients"][:, 0]]
    assert_allclose(found, np.hstack([*robust.values()]), atol=2e-4)


def test_stationary_probabilities_at_covariates(case):
    frame, expected = case("haggis_stationary_intervals")
    data = wh.Data.from_frame(frame, columns=["step", "angle"], by="ID", inputs=["temp", "slope"])
    families, formulas = {"step": wh.Gamma, "angle": wh.VonMises}, {"transition": "temp + slope + I(slope**2)"}
    fit = wh.fit(data, 2, families, formulas=formulas, initial="free")
    assert fit.log_likelihood > expected["loglik"] - 1e-4
    places = [{"temp": 10, "slope": slope} for slope in expected["at"]["slope"]]
    for name, quantity in {"stationary": wh.HMM.stationary, "transition": lambda plain: plain.transition}.items():
        found = fit.derive(lambda model, quantity=quantity: [quantity(model.at(place)) for place in places])
        assert_allclose(found.estimate, expected[name]["mle"], atol=5e-5)
        assert_allclose([found.lower, found.upper], [expected[name]["lci"], expected[name]["uci"]], atol=0.02)
    # moveHMM's errors for the slopes are up to 13% off these, which are from second differences of a plain forward
    # recursion at its own estimates. That is why its limits agree only roughly.
    errors = [[0.039123, 0.057108, 0.0014826], [0.032964, 0.061941, 0.0015263]]
    assert_allclose(fit.standard_errors()["transition.coefficients"][[0, 1], [1, 0]], errors, rtol=1e-3)
