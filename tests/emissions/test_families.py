"""What is particular to some families: extreme parameters, the circle, heavy tails, and a user's own."""

import json

import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import wonham as wh

TRANSITION = [[0.9, 0.1], [0.2, 0.8]]


def chain_of(emission):
    return wh.HMM(TRANSITION, emission, initial=[0.5, 0.5])


@pytest.mark.parametrize(
    ("emission", "centre", "std"),
    [
        (wh.Gamma([1e12], 3), 3e12, 3e6),
        (wh.Beta([1e12], 3e12), 0.25, 2.2e-7),
        (wh.VonMises([3], 1e12), 3, 1e-6),
        (wh.StudentT([0], 1, 1e14), 0, 1),
        (wh.Weibull([1e6], 2), 2, 8e-6),
        (wh.Binomial([0.5], 4e12), 2e12, 1e6),
        (wh.NegativeBinomial([1e12], 1e13), 1e12, 1e6),
    ],
    ids=lambda value: getattr(value, "family", ""),
)
def test_a_large_shape_still_integrates_to_one(emission, centre, std):
    grid = centre + std / 20 * np.arange(-240, 241)
    density = np.exp(wh.HMM([[1]], emission).log_likelihood(grid, per="step"))
    assert density.sum() * std / 20 == pytest.approx(1, abs=1e-9)


@pytest.mark.parametrize(
    "emission",
    [
        wh.Gamma([1e10, 1e11], [1, 0.10001]),
        wh.Gamma([0.02, 5], [1e-9, 1e6]),
        wh.Beta([1e9, 0.3], [2e9, 0.3]),
        wh.Weibull([1e4, 0.2], [1e5, 1]),
        wh.LogNormal([20, 20.00001], [1e-6, 2e-6]),
        wh.VonMises([3.14, -3.14], [1e9, 1e7]),
        wh.StudentT([1e9, 1e9 + 9], 1, [0.5, 1e5]),
        wh.Exponential([1e-9, 1e9]),
        wh.NegativeBinomial([3, 20], 1e9),
    ],
    ids=lambda emission: emission.family,
)
def test_a_search_matches_extreme_parameters(emission):
    y = chain_of(emission).simulate(600, seed=1).observations
    fit = wh.fit(y, states=2, emission=type(emission))
    assert fit.converged and not fit.collapsed_states
    assert 0 < fit.log_likelihood - chain_of(emission).log_likelihood(y) < 15


@pytest.mark.parametrize("family", [wh.Gamma, wh.Beta, wh.Weibull, wh.LogNormal, wh.VonMises, wh.StudentT])
def test_a_state_on_tied_values_is_reported(family):
    y = np.repeat([0.2, 0.7], 20)
    blurred = wh.fit(y + np.tile([-0.01, 0, 0.01, 0.02], 10), states=2, emission=family)
    assert not blurred.collapsed_states
    assert blurred.model.fit(y).collapsed_states == (0, 1)


def test_a_forecast_across_the_cut_of_the_circle():
    forecast = chain_of(wh.VonMises([3.0, -3.0], 40)).forecast(steps=1)
    assert np.abs(forecast.mean) == pytest.approx(np.pi)
    low, median, high = forecast.quantile([0.05, 0.5, 0.95])[0] - forecast.mean
    assert_allclose([low + high, median], 0, atol=1e-9)
    assert np.mean(stats.vonmises.cdf(high, 40, [np.pi - 3, 3 - np.pi])) == pytest.approx(0.95)
    assert np.isnan(chain_of(wh.VonMises([0, np.pi], 2)).forecast(steps=1).mean).all()


def test_a_forecast_without_a_mean_still_has_quantiles():
    forecast = wh.HMM(TRANSITION, wh.StudentT([2, 2], 1, [5, 1]), initial=0).forecast(steps=2)
    assert_allclose(forecast.mean, [2, np.nan])
    assert_allclose(forecast.quantile(0.5), 2)


def test_elk(shared):
    elk = pl.read_csv(shared / "cases/elk/elk.csv")
    case = json.loads((shared / "cases/elk/expected.json").read_text())["models"]["two_state"]
    given = {name: np.array(value) for name, value in case["parameters"]["value"].items()}
    mean, std = given["step_mean"], given["step_sd"]
    step = wh.ZeroInflated(wh.Gamma((mean / std) ** 2, std**2 / mean), given["zero_mass"])
    angle = wh.VonMises(given["angle_mean"], given["angle_concentration"])
    scores = step.scores(elk.select("step_km").to_numpy()) + angle.scores(elk.select("angle").to_numpy())
    up, down = stats.logistic.cdf(given["beta"][0] + elk.select("dist_water_std").to_numpy() * given["beta"][1]).T
    model = wh.HMM(np.stack([1 - up, up, down, 1 - down], 1).reshape(-1, 2, 2), wh.Scores(), initial=given["initial"])
    data = wh.Data(scores, lengths=elk["ID"].rle().struct.field("len").to_list())
    assert model.log_likelihood(data) == pytest.approx(case["loglik"]["value"], abs=1e-6)


class Laplace(wh.Family):
    location: wh.Real
    scale: wh.Positive

    def log_density(self, y):
        return -np.abs(y - self.location) / self.scale - np.log(2 * self.scale)


class Blank(wh.Family):
    level: wh.Real


class Untyped(wh.Family):
    level: float


def test_a_users_family_with_a_kink():
    y = stats.laplace(np.repeat([0, 8, 0, 8], 100), np.repeat([1, 2, 1, 2], 100)).rvs(random_state=0)
    fit = wh.fit(y, states=2, emission=Laplace)
    assert_allclose([fit.model.emission.location, fit.model.emission.scale], [[0, 8], [1, 2]], atol=0.3)


@pytest.mark.parametrize(
    ("action", "message"),
    [
        (lambda: Laplace([0, 1]), r"Laplace\(location, scale\): missing .* 'scale'"),
        (lambda: Laplace([0, 1], [1, -1]), r"scale\[1\] is -1"),
        (lambda: chain_of(Laplace([0, 1], 1)).simulate(3), "needs a `distribution"),
        (lambda: chain_of(Blank([0, 1])).filter([0.5]), "needs a `log_density"),
        (lambda: Untyped([0, 1]), "Untyped has no parameters"),
        (lambda: wh.fit([1, 2], states=2, emission=wh.Binomial), r"Binomial.of\(trials=...\)"),
        (lambda: wh.fit([1, 2], states=2, emission=wh.StudentT.of(df=4)), "fixed="),
        (lambda: wh.fit([1, 2], states=2, emission=wh.ZeroInflated), r"ZeroInflated.of\(Poisson\)"),
        (lambda: wh.fit([0, 0], states=2, emission=wh.ZeroInflated.of(wh.Poisson)), "nothing but zeros"),
        (lambda: wh.ZeroInflated(wh.Categorical([[1]]), 0.1), "a family of single numbers"),
        (lambda: chain_of(wh.Multinomial(np.eye(2))).simulate(3), "needs trials="),
    ],
)
def test_messages(action, message):
    with pytest.raises(ValueError, match=message):
        action()


@pytest.mark.parametrize("size", [1e4, 1e6, 1e12])
@pytest.mark.parametrize("means", [[3.0, 12.0], [3.0, 3000.0]])
def test_quasi_newton_brings_a_negative_binomial_back_from_poissons_law(means, size):
    y = chain_of(wh.NegativeBinomial(means, [10, 40])).simulate(2000, seed=0).observations
    start = chain_of(wh.NegativeBinomial(np.multiply(means, 0.9), size))
    best = start.fit(y, method="em").log_likelihood
    assert start.fit(y, method="quasi-newton", initial="free").log_likelihood == pytest.approx(best, abs=1e-3)


@pytest.mark.parametrize("df", [0.1, 3, 49.9, 50, 400])
def test_students_density_on_both_sides_of_its_series(df):
    y = np.array([-30.0, 0.0, 1.5])
    assert_allclose(wh.StudentT([0], 1, df).scores(y[:, None])[:, 0], stats.t.logpdf(y, df), rtol=1e-12)


@pytest.mark.parametrize(
    ("emission", "law"),
    [
        (wh.StudentT([[1e4, -1e6]], 1, 4), stats.t(4, 1, 2)),
        (wh.Weibull([[0.1, 20]], [[1e3, 5]]), stats.weibull_min(2, 0, 3)),
    ],
    ids=["student", "weibull"],
)
def test_em_from_far_off_finds_scipys_estimate_in_each_channel(emission, law):
    y = law.rvs((400, 2), random_state=0)
    y[::7, 0] = np.nan
    fit = wh.HMM([[1]], emission, initial=[1]).fit(y, method="em")
    columns, held = [column[column == column] for column in y.T], {} if law.dist.name == "t" else {"floc": 0}
    best = sum(law.dist.logpdf(own, *law.dist.fit(own, **held)).sum() for own in columns)
    assert fit.converged and np.diff(fit.history).min() > -1e-9
    assert fit.log_likelihood == pytest.approx(best, abs=1e-3)


def test_a_multinomials_distribution_with_gaps_and_any_totals():
    shares = np.array([[0.2, 0.3, 0.5], [0.6, 0.4, 0.0]])
    y = np.array([[1, 2, 0], [1, 2, np.nan], [1, 2, 0], [1, 5, 0], [6e8, 4e8, 0], [np.nan] * 3, [0, 0, 0]])
    counted = shares * (y == y)[:, None] + 1e-300
    law = stats.binom(np.nansum(y, axis=1)[:, None, None], counted / counted.sum(axis=2, keepdims=True))
    found = wh.Multinomial(shares).cumulative(wh.Data(y))
    assert_allclose(found, [law.cdf(y[:, None] - 1), law.cdf(y[:, None])], atol=1e-10)


@pytest.mark.parametrize("emission", [wh.Beta([1, 170], 1), wh.StudentT([0, 20], 1, [3, 1e4])], ids=["beta", "student"])
def test_a_state_with_next_to_no_weight_keeps_its_parameters(emission):
    y = np.random.default_rng(0).beta(60, 140, 100)
    model = chain_of(emission)
    assert 0 < model.smooth(y).probabilities[:, 1].max() < 1e-60
    fitted = model.fit(y).model.emission
    for name, values in emission.arguments().items():
        assert getattr(fitted, name)[1] == pytest.approx(values[1])


class Cardioid(wh.Family):
    """A user's family of angles."""

    mean: wh.Angle
    pull: wh.Probability

    def log_density(self, y):
        return np.log((1 + self.pull * np.cos(y - self.mean)) / (2 * np.pi))


def test_a_users_family_of_angles_is_found_across_the_cut():
    y = chain_of(wh.VonMises([np.pi, 0], 1)).simulate(2000, seed=0).observations
    fit = wh.fit(y, 2, Cardioid)
    assert fit.converged
    assert_allclose(np.sort(np.cos(fit.model.emission.mean)), [-1, 1], atol=0.02)


@pytest.mark.parametrize("options", [{"order_by": "emission.std"}, {"fixed": {"emission.mean[0]": 1}}])
def test_a_path_chooses_gammas_form(options):
    y = chain_of(wh.Gamma(mean=[1, 8], std=[1, 3])).simulate(500, seed=0).observations
    found = wh.fit(y, 2, wh.Gamma, **options).model.emission
    assert list(found.arguments()) == ["mean", "std"]
    assert_allclose([found.mean, found.std], [[1, 8], [1, 3]], rtol=0.2)
