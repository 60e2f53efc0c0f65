"""Fits with known answers: published data sets, and inputs on which other libraries fail."""

import json

import numpy as np
import pytest
from fitted import never_falls, published, readings, two_levels
from numpy.testing import assert_allclose, assert_array_equal

import wonham as wh

METHODS = ["auto", "em", "quasi-newton"]
EDGES = ["control", "keeps_zeros", "monotone_returns", "offset_1e9", "state_only_at_end", "unvisited_state"]


def edge(shared, name):
    case = json.loads((shared / "edge" / f"fit_{name}.json").read_text())
    given = case["model"]
    emission = wh.Gaussian(given["emission"]["mean"], given["emission"]["std"])
    model = wh.HMM(given["transition"], emission, initial=given["initial"])
    return model, np.array(case["observations"]), case["expected"]["fitted"]


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("name", [*EDGES, "variance_collapse"])
def test_edge_case(shared, name, method):
    model, y, expected = edge(shared, name)
    fit = model.fit(y, method=method, initial="free")
    mean, std = (np.array(expected[key], float) for key in ("mean", "std"))
    known, found = ~np.isnan(mean), fit.model.emission
    assert (np.abs(found.mean - mean) < 0.02 * std)[known].all()
    assert_allclose(found.std[known], std[known], rtol=0.1)
    assert np.isfinite([found.mean, np.log(found.std)]).all()
    assert_allclose(fit.model.transition.sum(axis=1), 1)
    assert_array_equal(fit.model.transition == 0, model.transition == 0)
    assert_array_equal(fit.model.initial == 0, model.initial == 0)
    assert never_falls(fit.history)
    assert fit.unused_states == ((2,) if name == "unvisited_state" else ())
    assert fit.collapsed_states == {"variance_collapse": (0,), "state_only_at_end": (2,)}.get(name, ())
    if "log_likelihood" in expected:
        assert fit.converged
        assert_allclose(fit.history[[0, -1]], [expected["log_likelihood_start"], expected["log_likelihood"]], atol=1e-5)


def test_edge_case_of_a_constant_column(shared):
    model, y, _ = edge(shared, "constant_column")
    for fit in (model.fit, lambda y: wh.fit(y, 2)):
        with pytest.raises(wh.DataError, match="Column 1 is constant"):
            fit(y)


@pytest.mark.parametrize("name", ["control", "keeps_zeros", "monotone_returns", "offset_1e9"])
def test_the_search_matches_a_good_start_on_edge_cases(shared, name):
    model, y, expected = edge(shared, name)
    assert wh.fit(y, len(model.states), initial="free").log_likelihood > expected["log_likelihood"] - 1e-4


def test_a_constant_column_is_named():
    with pytest.raises(wh.DataError, match="Column 1 is constant at 7"):
        wh.fit(np.column_stack([readings(), np.full(300, 7)]), 2)


@pytest.mark.parametrize("method", METHODS)
def test_a_state_that_no_row_visits_is_reported(method):
    model = wh.HMM(np.full((3, 3), 1 / 3), wh.Gaussian([0, 3, 1e4], 1), initial=np.full(3, 1 / 3))
    fit = model.fit(readings(), method=method, initial="free")
    assert (fit.unused_states, fit.collapsed_states, fit.converged) == ((2,), (), True)
    assert fit.log_likelihood == pytest.approx(wh.fit(readings(), 2, initial="free").log_likelihood, abs=1e-5)
    assert "unused_states=(2,)" in repr(fit)


@pytest.mark.parametrize("method", METHODS)
def test_a_device_that_is_switched_off_is_a_collapsed_state(method):
    on = 10 + np.random.default_rng(0).normal(size=60)
    fit = two_levels([1, 8], 2, initial=[0.5, 0.5]).fit(np.r_[np.zeros(40), on, np.zeros(40)], method=method)
    assert fit.collapsed_states == (0,)
    assert 0 < fit.model.emission.std[0] < 1e-4
    assert_allclose([fit.model.emission.mean[1], fit.model.emission.std[1]], [on.mean(), on.std()], rtol=1e-3)


def test_a_state_seen_only_at_the_end_keeps_a_row():
    model = wh.HMM(np.full((3, 3), 1 / 3), wh.Gaussian([0, 3, 100], 1), initial=np.full(3, 1 / 3))
    fit = model.fit(np.r_[readings(), 100.0])
    assert fit.collapsed_states == (2,)
    assert_allclose(fit.model.transition[2], 1 / 3)


def test_a_few_tied_values_do_not_win_the_search():
    y = readings()
    y[100:104] = 1.5
    fit = wh.fit(y, 3)
    assert not fit.collapsed_states
    assert fit.model.emission.std.min() > 0.01


@pytest.mark.parametrize(("unit", "offset"), [(1e-9, 0), (1e12, 0), (1, 1e9), (1e-4, -273.15)])
@pytest.mark.parametrize("initial", ["free", "stationary"])
def test_units_and_offsets_change_nothing(unit, offset, initial):
    y = readings()
    plain, moved = wh.fit(y, 2, initial=initial), wh.fit(y * unit + offset, 2, initial=initial)
    assert moved.converged
    assert moved.log_likelihood + len(y) * np.log(unit) == pytest.approx(plain.log_likelihood, abs=1e-4)
    assert_allclose((moved.model.emission.mean - offset) / unit, plain.model.emission.mean, atol=1e-4)
    assert_allclose(moved.model.emission.std / unit, plain.model.emission.std, atol=1e-4)
    assert_allclose(moved.model.transition, plain.model.transition, atol=1e-4)
    assert_allclose(moved.standard_errors()["emission.mean"] / unit, plain.standard_errors()["emission.mean"], 1e-3)


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("family", ["gaussian", "poisson", "categorical"])
def test_plain_em_never_goes_down(family, seed):
    random = np.random.default_rng(seed)
    y = random.poisson(np.repeat([1, 4, 2], 40)).clip(0, 5) + (family == "gaussian") * random.normal(size=120)
    y[random.random(120) < 0.1] = np.nan
    emission = {
        "gaussian": wh.Gaussian(random.normal(2, 2, 3), 2),
        "poisson": wh.Poisson(random.uniform(0.5, 5, 3)),
        "categorical": wh.Categorical(random.dirichlet(np.ones(6), 3)),
    }[family]
    rows = random.dirichlet(np.ones(3 + seed // 2), 3)
    start = {["initial", "before", "initial", "initial"][seed]: random.dirichlet(np.ones(3))}
    model = wh.HMM(rows[:, :3], emission, end=rows[:, 3] if seed // 2 else None, **start)
    fit = model.fit(wh.Data(y, lengths=[50, 1, 69]), method="em", max_iterations=60, tolerance=0)
    assert (fit.reason, len(fit.history)) == ("reached max_iterations", 61)
    assert never_falls(fit.history)


@pytest.mark.parametrize("start", ["stationary", "free_initial"])
@pytest.mark.parametrize("states", [2, 3, 4])
def test_earthquakes(shared, states, start):
    y, models = published(shared, "earthquakes", "earthquakes.csv", "count")
    case = models[f"poisson{states}_{start}"]
    initial = None if start == "stationary" else np.full(states, 1 / states)
    climbed = wh.HMM(case["start"]["transition"], wh.Poisson(case["start"]["rate"]), initial=initial).fit(
        y, initial=start.removesuffix("_initial")
    )
    assert (climbed.converged, climbed.n_parameters) == (True, case["n_parameters"])
    if "better_optimum" not in case:
        expected = [case[key]["value"] for key in ("neg_loglik", "aic", "bic")]
        assert_allclose([-climbed.log_likelihood, climbed.aic, climbed.bic], expected, rtol=0, atol=3e-4)
        assert_allclose(climbed.model.emission.rate, case["parameters"]["value"]["rate"], atol=5e-3)


@pytest.mark.parametrize("start", ["stationary", "free_initial"])
@pytest.mark.parametrize("states", [2, 3, 4])
def test_earthquakes_from_the_data_alone(shared, states, start):
    y, models = published(shared, "earthquakes", "earthquakes.csv", "count")
    fit = wh.fit(y, states, wh.Poisson, initial=start.removesuffix("_initial"))
    assert fit.converged
    assert -fit.log_likelihood < models[f"poisson{states}_{start}"]["neg_loglik"]["value"] + 1e-4


def test_earthquakes_in_one_state(shared):
    y, models = published(shared, "earthquakes", "earthquakes.csv", "count")
    fit = wh.fit(y, 1, wh.Poisson)
    assert -fit.log_likelihood == pytest.approx(models["poisson1"]["neg_loglik"]["value"])
    assert fit.model.emission.rate[0] == pytest.approx(models["poisson1"]["rate"]["value"])


@pytest.mark.parametrize("name", ["standard", "start_biased_to_hot"])
@pytest.mark.parametrize(("iterations", "key"), [(1, "after_1_iteration"), (10, "after_10_iterations")])
def test_ice_cream(shared, name, iterations, key):
    y, models = published(shared, "ice_cream", "ice_cream.csv", "ice_creams")
    given, expected = models[name]["parameters"], models[name][key]["value"]
    emission = wh.Categorical(given["emission"], [1, 2, 3])
    model = wh.HMM(given["transition"], emission, initial=given["initial"], end=given["end"])
    fit = model.fit(y, method="em", max_iterations=iterations)
    printed = 5e-5 if models[name][key]["provenance"].startswith("published") else 1e-8  # to four decimals
    for part, values in expected.items():
        found = fit.model.emission.probabilities if part == "emission" else getattr(fit.model, part)
        assert_allclose(found, values, atol=printed)
    if name == "standard":
        assert_allclose(fit.history, models[name]["loglik_after_0_to_10_iterations"]["value"][: iterations + 1])


@pytest.mark.parametrize("name", ["normal2", "normal2_stationary", "normal3", "normal3_stationary"])
def test_sp500(shared, name):
    y, models = published(shared, "sp500", "sp500.csv", "return_pct")
    fit = wh.fit(y, int(name[6]), initial="stationary" if name.endswith("stationary") else "free")
    assert fit.log_likelihood > models[name]["loglik"]["value"] - 1e-3
    assert fit.converged
    assert fit.model.emission.std.min() > 0.1


def test_nile(shared):
    y, models = published(shared, "nile", "nile.csv", "flow")
    fit, expected = wh.fit(y, 2, initial="free"), models["normal2"]["parameters"]["value"]
    assert fit.log_likelihood == pytest.approx(models["normal2"]["loglik"]["value"], abs=1e-5)
    assert_allclose([fit.model.emission.mean, fit.model.emission.std], [expected["mean"], expected["sd"]], rtol=1e-4)
    assert_allclose(fit.model.transition, expected["transition"], atol=1e-4)


def test_lambda_phage(shared):
    y, models = published(shared, "lambda_phage", "NC_001416.fasta")
    start, best = models["fitted"]["start"], models["fitted"]["loglik"]["value"]
    model = wh.HMM(start["transition"], wh.Categorical(start["emission"], list("ACGT")), initial=start["initial"])
    assert model.fit(y, initial="free").log_likelihood == pytest.approx(best, abs=1e-3)
    assert wh.fit(y, 2, initial="free").log_likelihood > best - 1e-3
