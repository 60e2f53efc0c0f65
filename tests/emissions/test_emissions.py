"""What every emission must do. To cover another, add a row to CASES in emission_cases.py."""

import inspect
import pickle

import numpy as np
import pytest
from emission_cases import CASES
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

import wonham as wh
from wonham.engine import row_statistics
from wonham.learn.objective import Objective, Settings

TRANSITION = np.array([[0.9, 0.1], [0.2, 0.8]])


def having(*fields):
    chosen = {name: case for name, case in CASES.items() if all(getattr(case, field) for field in fields)}
    return pytest.mark.parametrize("case", chosen.values(), ids=chosen)


def model_of(emission):
    return wh.HMM(TRANSITION, emission, initial=[0.6, 0.4])


def sample(case, rows, gaps=True):
    y = model_of(case.emission).simulate(rows, seed=1).observations.astype(float)
    if gaps:
        y[np.random.default_rng(2).random(y.shape) < 0.1] = np.nan
    return y


def marginal_cdfs(case, y):
    return np.stack([law.cdf(y) for law in case.laws], axis=1)


@having()
@pytest.mark.parametrize("rows", [40, 5000])
def test_density_with_missing_channels(case, rows):
    y = sample(case, rows)
    oracle = model_of(wh.Scores()).filter(case.scores(y))
    found = model_of(case.emission).filter(y)
    assert found.log_likelihood == pytest.approx(oracle.log_likelihood, rel=1e-11)
    assert_allclose(found.probabilities, oracle.probabilities, atol=1e-10)


@having("laws")
def test_draws_and_cumulative(case):
    random = np.random.default_rng(3)
    for state in range(2):
        y = case.emission.draw(np.full(2000, state), random)
        below, upto = (side[:, state] for side in case.emission.cumulative(wh.Data(y)))
        assert_allclose(upto.reshape(y.shape), case.laws[state].cdf(y), atol=1e-9)
        assert stats.kstest(random.uniform(below, upto)[:, 0], "uniform").pvalue > 1e-3


@having("laws", "on_a_line")
def test_forecast(case):
    forecast = model_of(case.emission).forecast(steps=3)
    assert_allclose(forecast.mean, forecast.probabilities @ [law.mean() for law in case.laws])
    for level in (0.05, 0.5, 0.99):
        quantile = forecast.quantile(level)
        before, after = (
            np.einsum("tk,tk...->t...", forecast.probabilities, marginal_cdfs(case, quantile + nudge))
            for nudge in (-1e-7, 1e-7)
        )
        assert (before < level).all() and (after >= level).all()


@having()
@pytest.mark.parametrize("suffix", ["toml", "json"])
def test_saving_and_pickling(case, suffix, tmp_path):
    model, y = model_of(case.emission), sample(case, 50)
    expected = model.log_likelihood(y)
    model.save(tmp_path / f"model.{suffix}")
    for twin in wh.load(tmp_path / f"model.{suffix}"), pickle.loads(pickle.dumps(model)):
        assert repr(twin) == repr(model)
        assert twin.log_likelihood(y) == expected


@having()
def test_stream(case):
    model, y = model_of(case.emission), sample(case, 40)
    live = model.stream()
    assert_allclose([live.update(row) for row in y], model.filter(y).probabilities, atol=1e-12)
    assert live.log_likelihood == pytest.approx(model.log_likelihood(y), rel=1e-12)


@having()
def test_gradient(case):
    problem = Objective(model_of(case.emission)._process, wh.Data(sample(case, 200)), Settings())
    at, point = problem.vector.encode(problem.start()), problem.evaluate(problem.start())
    heights = [
        [problem.evaluate(problem.vector.decode(at + side * step)).objective for step in 1e-5 * np.eye(len(at))]
        for side in (1, -1)
    ]
    found = problem.vector.pull(at, point.values, problem.gradient(point))
    assert_allclose(found, np.subtract(*heights) / 2e-5, rtol=1e-5, atol=1e-5)


FAMILIES = {name: case for name, case in CASES.items() if isinstance(case.emission, wh.Family) and name != "spherical"}


@pytest.mark.parametrize("case", FAMILIES.values(), ids=FAMILIES)
def test_each_rows_derivatives_are_analytic_and_right(case):
    family, y = case.emission, sample(case, 60, gaps=False)[:, None]
    assert (type(family).derivatives is wh.Family.derivatives) == (type(family).__module__ == "emission_cases")
    with np.errstate(all="ignore"):
        for name, found in family.derivatives(y).items():
            value = getattr(family, name)
            up, down = (family.with_parameters({name: value + step}).log_density(y) for step in (1e-6, -1e-6))
            assert_allclose(found, (up - down) / 2e-6, rtol=1e-5, atol=1e-6)


@having()
def test_plain_em_never_falls(case):
    model, y = model_of(case.emission), sample(case, 150)
    fit = model.fit(y, method="em", max_iterations=15)
    assert fit.reason in ("converged", "reached max_iterations")
    assert np.diff(fit.history).min() > -1e-9 and fit.history[-1] > fit.history[0]
    assert fit.log_likelihood == pytest.approx(fit.model.log_likelihood(y), rel=1e-11)


@having("recipe")
def test_search_recovers_the_model(case):
    model, y = model_of(case.emission), sample(case, 2000)
    fit = wh.fit(y, states=2, emission=case.recipe)
    assert fit.converged
    assert fit.log_likelihood == pytest.approx(model.fit(y, method="quasi-newton").log_likelihood, abs=1e-3)
    # By Wilks's theorem, the truth lies in the fit's confidence region.
    assert 0 < 2 * (fit.log_likelihood - model.log_likelihood(y)) < stats.chi2.ppf(0.999, fit.n_parameters)


@having("parameters")
@pytest.mark.parametrize("constraint", ["fixed", "shared"])
def test_constraints(case, constraint):
    model, y = model_of(case.emission), sample(case, 300)
    for name in case.parameters:
        fit = model.fit(y, **{constraint: f"emission.{name}"})
        found = getattr(fit.model.emission, name)
        assert_array_equal(found, getattr(case.emission, name) if constraint == "fixed" else found[::-1])
        polished = fit.model.fit(y, method="quasi-newton", **{constraint: f"emission.{name}"})
        assert fit.log_likelihood == pytest.approx(polished.log_likelihood, abs=1e-3)


@having("recipe", "has_units")
@pytest.mark.parametrize("unit", [1e-9, 1e12])
def test_units_change_nothing(case, unit):
    y = sample(case, 300, gaps=False)
    plain, scaled = (wh.fit(values, states=2, emission=case.recipe) for values in (y, y * unit))
    assert scaled.log_likelihood + np.count_nonzero(y) * np.log(unit) == pytest.approx(plain.log_likelihood, abs=1e-4)
    assert_allclose(scaled.model.transition, plain.model.transition, atol=1e-3)


@having()
def test_invalid_data(case):
    model, y = model_of(case.emission), sample(case, 20, gaps=False)
    for value in (np.inf, *case.invalid):
        y[7] = value
        for verb in model.log_likelihood, model.filter, model.fit, lambda y: [*map(model.stream().update, y)]:
            with pytest.raises(wh.DataError, match="position 7"):
                verb(y)


@having("parameters")
def test_invalid_parameters(case):
    for name in case.parameters:
        spoilt = np.array(getattr(case.emission, name))
        spoilt[1] = np.nan
        with pytest.raises(wh.ModelError, match=rf"{name}\[1.*nan"):
            type(case.emission)(**case.emission.arguments() | {name: spoilt})


def statistics_of(emission, y, weights):
    training = emission.prepare(wh.Data(y))
    scorer, values, size, _ = emission.accumulator(training)
    return emission.statistics(training, row_statistics(scorer, values, weights, size), weights)


def is_plain(item):
    return all(map(is_plain, item)) if type(item) is tuple else item is None or type(item) is np.ndarray


@having()
def test_merged_statistics_are_those_of_all_the_rows(case):
    emission, y = case.emission, sample(case, 200)
    weights = np.random.default_rng(0).random((200, 2)) * np.isfinite(case.scores(y))
    halves = [statistics_of(emission, y[rows], weights[rows]) for rows in (np.s_[:80], np.s_[80:])]
    assert emission.unmergeable(keep_rows=True) == []
    arrays = emission.statistics_to_arrays(emission.merge(halves, [0.25, 1.0], keep_rows=True))
    assert is_plain(arrays)
    weights[:80] *= 0.25
    expected = emission.q_function(statistics_of(emission, y, weights))
    assert_allclose(emission.q_function(emission.statistics_from_arrays(arrays)), expected, rtol=1e-9)


def test_a_family_that_keeps_its_rows_is_named_as_unmergeable():
    emission = wh.Joint({"a": wh.Gaussian([0, 1], 1), "b": wh.StudentT([0, 1], 1, 4), "c": wh.Poisson([1, 2])})
    assert emission.unmergeable() == ["StudentT"]


def test_help_and_tab_completion_show_what_users_need():
    assert list(inspect.signature(wh.Weibull).parameters) == ["shape", "scale"]
    offered = dir(wh.ZeroInflated(wh.Poisson([1, 2]), 0.1))
    assert offered == ["cdf", "channels", "emission", "log_density", "means", "n_states", "of", "rate", "zero"]
