"""Binomial and beta-binomial counts in which each row has its own number of trials."""

import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import wonham as wh
from wonham.emissions.families.trials import _numbered, _unnumbered

MATRIX = [[0.95, 0.05], [0.1, 0.9]]
P, SIZE = np.array([0.3, 0.8]), np.array([6.0, 25.0])
KINDS = {
    "binomial": (wh.Binomial(P, "depth"), lambda n: stats.binom(n, P)),
    "beta": (wh.BetaBinomial(P, SIZE, "depth"), lambda n: stats.betabinom(n, P * SIZE, (1 - P) * SIZE)),
}
each = pytest.mark.parametrize(("emission", "law"), KINDS.values(), ids=KINDS)


def reads(emission, rows):
    depth = np.random.default_rng(0).geometric(0.05, rows) - 1
    return wh.HMM(MATRIX, emission).simulate(rows, inputs={"depth": depth}, seed=1).observations, depth


def test_every_case_has_a_number_of_its_own():
    trials = np.concatenate([np.arange(50.0), 1e8 - np.arange(5000.0)])
    for y in 0 * trials, trials, trials // 2:
        assert np.array_equal(_unnumbered(_numbered(y, trials)), [y, trials])


@each
def test_residuals_and_forecasts(emission, law):
    model, (y, depth) = wh.HMM(MATRIX, emission), reads(emission, 200)
    data, each_row = wh.Data(y, inputs={"depth": depth}), law(depth[:, None])
    middles = (model.filter(data).predicted * (each_row.cdf(y[:, None]) - each_row.pmf(y[:, None]) / 2)).sum(axis=1)
    assert_allclose(model.residuals(data), np.where(depth > 0, stats.norm.ppf(middles), np.nan), atol=1e-8)
    forecast, ahead = model.forecast(data, steps=2, inputs={"depth": [10, 40]}), law(np.array([[10], [40]]))
    assert_allclose(forecast.mean, (forecast.probabilities * ahead.mean()).sum(axis=1))
    assert_allclose(
        forecast.std**2 + forecast.mean**2, (forecast.probabilities * (ahead.var() + ahead.mean() ** 2)).sum(axis=1)
    )
    levels = (forecast.probabilities * ahead.cdf(np.arange(41)[:, None, None])).sum(axis=2)
    assert_allclose(forecast.quantile(0.7), (levels < 0.7).sum(axis=0))


@each
def test_a_search_from_a_frame_and_from_partitions(emission, law, tmp_path):
    y, depth = reads(emission, 3000)
    (frame := pl.DataFrame({"ref": y, "depth": depth})).write_parquet(
        path := tmp_path / "y.parquet", row_group_size=700
    )
    data = wh.Data.from_frame(frame, inputs="depth")
    fit = wh.fit(frame, 2, type(emission).of(trials="depth"))
    assert (
        0
        < 2 * (fit.log_likelihood - wh.HMM(MATRIX, emission).log_likelihood(data))
        < stats.chi2.ppf(0.999, fit.n_parameters)
    )
    start = wh.HMM(MATRIX, emission, initial=[0.5, 0.5])
    assert start.fit(wh.scan(path, inputs="depth")).log_likelihood == pytest.approx(
        start.fit(data).log_likelihood, abs=1e-4
    )


def test_the_posterior_of_one_state_is_the_beta_of_all_the_reads():
    y, depth = reads(KINDS["binomial"][0], 50)
    fit = wh.variational(wh.Data(y, inputs={"depth": depth}), 1, wh.Binomial.of(trials="depth"))
    assert_allclose(fit.model.emission.probability, (y.sum() + 0.5) / (depth.sum() + 1))


def test_each_channel_may_have_its_own_trials():
    random = np.random.default_rng(0)
    depths, p = random.integers(30, size=(300, 2)), np.array([[0.2, 0.6]])
    y = random.binomial(depths, p)
    data = wh.Data(y, inputs={"n": depths[:, 0], "m": depths[:, 1]})
    fit = wh.fit(data, 1, wh.Binomial.of(trials=["n", "m"]))
    assert_allclose(found := fit.model.emission.probability[0], y.sum(axis=0) / depths.sum(axis=0))
    assert fit.log_likelihood == pytest.approx(stats.binom.logpmf(y, depths, found).sum())


def test_a_beta_binomial_reaches_the_binomial_and_comes_back():
    y, depth = reads(KINDS["binomial"][0], 1500)
    data = wh.Data(y, inputs={"depth": depth})
    plain, wider = (wh.fit(data, 2, kind.of(trials="depth")) for kind in (wh.Binomial, wh.BetaBinomial))
    assert wider.converged and -1e-3 < wider.log_likelihood - plain.log_likelihood < 4
    data = wh.Data(reads(KINDS["beta"][0], 1500)[0], inputs={"depth": depth})
    far, near = (wh.HMM(MATRIX, wh.BetaBinomial(P, size, "depth")).fit(data) for size in (1e9, SIZE))
    assert far.log_likelihood == pytest.approx(near.log_likelihood, abs=1e-3)


@pytest.mark.parametrize(
    ("y", "depth", "message"),
    [
        ([1, 6], [3, 5], "6 at position 1 is more than that row's 5 trials"),
        ([1, 0.5], [3, 5], "0.5 at position 1"),
        ([1, 2], [3, 5.5], "'depth' at position 1 is 5.5"),
        ([1, 2], [3, None], "'depth' at position 1 is missing"),
        ([1, 2], None, "reads the input 'depth'"),
    ],
)
def test_bad_reads_are_named(y, depth, message):
    model, data = wh.HMM(MATRIX, KINDS["binomial"][0]), wh.Data(y, inputs=depth and {"depth": depth})
    for verb in model.log_likelihood, model.fit:
        with pytest.raises(wh.DataError, match=message):
            verb(data)


def test_a_formula_makes_a_binomial_regression():
    random = np.random.default_rng(0)
    depth, treated = random.integers(20, size=400), random.integers(2, size=400)
    y = random.binomial(depth, 0.2 + 0.5 * treated)
    data = wh.Data(y, inputs={"depth": depth, "treated": treated})
    model = wh.fit(data, 1, wh.Binomial.of(trials="depth"), formulas={"emission.probability": "treated"}).model
    share, ahead = y[treated == 1].sum() / depth[treated == 1].sum(), {"depth": [10, 1000], "treated": [1, 1]}
    assert_allclose(model.forecast(data, steps=2, inputs=ahead).mean, share * np.array([10, 1000]), rtol=1e-4)
    assert abs(model.simulate(2, inputs=ahead, seed=0).observations[1] - 1000 * share) < 60


def test_extra_zeros_are_refused():
    with pytest.raises(wh.ModelError, match="Binomial that reads inputs"):
        wh.ZeroInflated(KINDS["binomial"][0], 0.1)
