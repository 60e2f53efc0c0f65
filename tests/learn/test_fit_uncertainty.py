"""Standard errors, intervals and summaries."""

import numpy as np
import pytest
from fitted import published, readings, two_levels, walks
from numpy.testing import assert_allclose, assert_array_equal
from scipy import optimize, stats

import wonham as wh
from wonham.chains import Fixed

DROP = stats.chi2.ppf(0.95, 1) / 2


def numerical_covariance(log_likelihood, at):
    steps = 1e-4 * np.eye(len(at))

    def second(a, b):
        return sum(i * j * log_likelihood(*(at + i * a + j * b)) for i in (1, -1) for j in (1, -1)) / 4e-8

    return np.linalg.inv([[-second(a, b) for a in steps] for b in steps])


def test_fedfunds_agrees_with_stata(shared):
    y, models = published(shared, "fedfunds", "fedfunds.csv", "fedfunds")
    fit, expected = wh.fit(y, 2, initial="stationary", shared="emission.std"), models["intercept"]
    errors, stata = fit.standard_errors(), expected["standard_errors"]["value"]
    assert fit.log_likelihood == pytest.approx(expected["loglik"]["value"], abs=2e-5)
    assert list(errors) == ["transition", "emission.mean", "emission.std"]
    assert_allclose(errors["transition"], [[stata["p11"]] * 2, [stata["p21"]] * 2], rtol=1e-3)
    assert_allclose(errors["emission.mean"], stata["intercept"], rtol=1e-3)


@pytest.mark.parametrize("start", ["initial", "before", "stationary"])
def test_errors_are_those_of_a_numerical_hessian(start):
    data = walks(20, 15)

    def model(a, b, end_a, end_b, mean_a, mean_b, std, first=0.5):
        law = {} if start == "stationary" else {start: [first, 1 - first]}
        rows = [[1 - a - end_a, a], [b, 1 - b - end_b]]
        return two_levels([mean_a, mean_b], std, rows, end=[end_a, end_b], **law)

    def entries(transition, end, mean, std, initial):
        return np.r_[transition[0, 1], transition[1, 0], end, mean, std[1], initial[: int(start == "initial")]]

    fit = model(0.1, 0.1, 0.1, 0.1, 0, 3, 1).fit(
        data, shared="emission.std", initial="free" if start == "initial" else "auto"
    )
    found, errors = fit.model, fit.standard_errors()
    at = entries(found.transition, found.end, found.emission.mean, found.emission.std, found.initial)
    covariance = numerical_covariance(lambda *x: model(*x).log_likelihood(data), at)
    paths = ["transition", "end", "emission.mean", "emission.std"]
    assert_allclose(entries(*map(errors.get, paths), errors.get("initial", [])), covariance.diagonal() ** 0.5, 1e-3)
    assert errors["transition"][0, 0] == pytest.approx(covariance[0:3:2, 0:3:2].sum() ** 0.5, rel=1e-3)


def test_one_state_has_the_textbook_errors_and_intervals():
    y, z = readings(50), stats.norm.ppf(0.95)
    fit = wh.fit(y, 1)
    assert_allclose(
        np.ravel(fit.intervals(0.9)["emission.mean"]), y.mean() + z * y.std() / 50**0.5 * np.r_[-1, 1], 1e-5
    )
    assert_allclose(np.ravel(fit.intervals(0.9)["emission.std"]), y.std() * np.exp(z / 10 * np.r_[-1, 1]), 1e-5)
    lower, upper = wh.fit(list("a" * 3 + "b" * 17), 1).intervals(0.9)["emission.probabilities"]
    odds = 3 / 17 * np.exp(z * (1 / 3 + 1 / 17) ** 0.5 * np.r_[-1, 1])
    assert_allclose([lower[0, 0], upper[0, 0]], odds / (1 + odds), 1e-4)


def test_a_very_narrow_state_has_the_right_error():
    narrow = 50 + 1e-4 * np.random.default_rng(0).normal(size=100)
    errors = wh.fit(np.r_[readings(100), narrow], 2).standard_errors()
    assert_allclose([errors["emission.mean"][1], errors["emission.std"][1]], narrow.std() / np.sqrt([100, 200]), 1e-3)


def test_intervals_cover_the_truth():
    truth, runs = two_levels(), 120
    parts = {"transition": truth.transition, "emission.mean": truth.emission.mean, "emission.std": truth.emission.std}
    covered = []
    for seed in range(runs):
        intervals = truth.fit(readings(400, seed)).intervals(0.8)
        covered.append([((intervals[p].lower < true) & (true < intervals[p].upper)).flat for p, true in parts.items()])
    rates = np.mean([np.concatenate(run) for run in covered], axis=0)
    assert np.abs(rates - 0.8).max() < 3 * (0.8 * 0.2 / runs) ** 0.5


def test_fixed_entries_have_no_error_and_bound_the_others():
    model = wh.HMM([[1]], wh.Categorical([[0.4, 0.3, 0.3, 0]]))
    fit = model.fit([0] * 5 + [1] * 9 + [2], fixed="emission.probabilities[0, 0]")
    error = 0.6 * (0.9 * 0.1 / 10) ** 0.5
    assert_allclose(fit.standard_errors()["emission.probabilities"], [[0, error, error, 0]], 1e-4)
    lower, upper = fit.intervals()["emission.probabilities"]
    assert (lower[0, 0], upper[0, 0], lower[0, 3], upper[0, 3]) == (0.4, 0.4, 0, 0)
    assert 0.54 < upper[0, 1] < 0.6


def test_an_event_never_seen_has_a_one_sided_interval():
    fit = wh.fit(["a"] * 40, 1, wh.Categorical.of(symbols=["a", "b"]))
    least = np.exp(-DROP / 40)
    assert np.isnan(fit.standard_errors()["emission.probabilities"]).all()
    assert_allclose(fit.intervals()["emission.probabilities"], [[[least, 0]], [[1, 1 - least]]], 3e-3)
    silent = wh.HMM([[1]], wh.Poisson([1])).fit([0] * 40)
    assert_allclose(silent.intervals()["emission.rate"], [[0], [DROP / 40]], 3e-3)


def test_a_boundary_interval_lets_the_other_parameters_adapt():
    y = np.repeat([1.5, 0], [30, 70]) + np.random.default_rng(3).normal(size=100)
    fit = two_levels([1.5, 0], 1, initial=0).fit(y, fixed="emission.std")
    errors, back = fit.standard_errors(), fit.intervals()["transition"].upper[1, 0]
    assert_array_equal(np.isnan(errors["transition"]), [[False, False], [True, True]])

    def loss(x):
        return -two_levels(x[1:], 1, [[1 - x[0], x[0]], [back, 1 - back]], initial=0).log_likelihood(y)

    profile = optimize.minimize(loss, [0.05, 1.5, 0], bounds=[(1e-3, 0.9), (-5, 5), (-5, 5)])
    assert fit.log_likelihood + profile.fun == pytest.approx(DROP, abs=0.01)


def test_an_unused_state_has_no_errors_and_spoils_no_others():
    fit = wh.HMM(np.full((3, 3), 1 / 3), wh.Gaussian([0, 3, 1e4], 1), initial=np.full(3, 1 / 3)).fit(
        readings(), initial="free"
    )
    errors, without = fit.standard_errors(), wh.fit(readings(), 2, initial="free").standard_errors()
    for path, own in errors.items():
        assert np.isnan(own[2]).all()
        assert_allclose(own[(slice(2),) * own.ndim], without[path], 1e-3)
    assert np.isnan(fit.intervals()["emission.mean"].upper[2])
    assert np.isnan(np.array(fit.intervals()["transition"])[:, 2]).all()
    assert "Unused states, in which no row is expected: 2." in fit.summary()


def test_states_that_are_alike_leave_the_transitions_undetermined():
    y = readings()
    errors = two_levels(1.0, [1.0, 1.0]).fit(y, shared="emission").standard_errors()
    assert np.isnan(errors["transition"]).all()
    assert_allclose(errors["emission.mean"], y.std() / 300**0.5, 1e-3)


def test_a_collapsed_state_has_no_errors():
    on = 10 + np.random.default_rng(0).normal(size=64)
    fit = two_levels([1, 8], 2).fit(np.r_[np.zeros(40), on, np.zeros(40)])
    assert_allclose(fit.standard_errors()["emission.mean"], [np.nan, on.std() / 8], 1e-3)
    assert np.isnan(fit.intervals()["emission.std"].lower[0])
    assert "Collapsed states, whose spread has shrunk to nothing: 0." in fit.summary()


def test_derived_parts_follow_by_the_delta_method(monkeypatch):
    monkeypatch.setattr(Fixed, "derived", lambda _, values: {"loss": -2 * values["transition"][:, 1]}, raising=False)
    fit = two_levels([1.5, 0], 1, [[0.9, 0.1], [0.1, 0.9]], initial=0).fit(np.r_[readings(30) + 20, readings(70)])
    errors, (lower, upper) = fit.standard_errors(), fit.intervals()["loss"]
    assert_allclose(errors["loss"], 2 * errors["transition"][:, 1], 1e-6)
    assert np.isnan(errors["loss"][1])
    assert lower[0] < -2 * fit.model.transition[0, 1] < upper[0] < 0


def test_a_summary_reads_as_text():
    fit = two_levels(states=["calm", "wild\x1b"]).fit(readings(), max_iterations=2)
    text = fit.summary()
    assert repr(text) == str(text)
    assert "\x1b" not in text
    for part in (f"BIC {fit.bic:.3f}", "reached max_iterations", "not converged", "transition[calm, calm]", "to calm"):
        assert part in text
    row = next(line for line in text.splitlines() if "emission.std[calm]" in line)
    parts = [fit.model.emission.std, fit.standard_errors()["emission.std"], *fit.intervals()["emission.std"]]
    assert_allclose([float(cell) for cell in row.split()[1:]], [part[0] for part in parts], 5e-3)


def test_a_huge_model_has_a_short_summary_and_refuses_standard_errors():
    random = np.random.default_rng(0)
    fit = wh.fit(wh.Data(random.integers(3000, size=9000), labels=random.integers(30, size=9000)), None, wh.Categorical)
    assert len(fit.summary().splitlines()) < 80
    assert "Standard errors are left out" in fit.summary()
    with pytest.raises(wh.ModelError, match="at most 2,000"):
        fit.standard_errors()


@pytest.mark.parametrize("level", [0, 1, 95, "most"])
def test_a_level_is_a_probability(level):
    with pytest.raises(wh.ModelError, match="level"):
        wh.fit(readings(), 1).intervals(level)
