"""A walk-forward run uses the past alone, and keeps each state's meaning."""

import pickle

import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

import wonham as wh

MARKET = wh.HMM([[0.97, 0.03], [0.05, 0.95]], wh.Gaussian([0, 0], [0.5, 2]))
RETURNS = MARKET.simulate(400, seed=3).observations
PLAN = {"first": 200, "every": 70, "window": 150, "effort": 0.3}
SLOW_GARCH = {"emission.constant": [0.01], "emission.arch": [0.04], "emission.garch": [0.95]}


@pytest.fixture(scope="module")
def run():
    return wh.walk_forward(RETURNS, ["calm", "wild"], wh.Gaussian, **PLAN)


def test_each_stretch_is_scored_by_a_fit_to_its_window(run):
    assert run.starts.tolist() == [200, 270, 340]
    for rows in (run.probabilities, run.filtered, run.log_scores):
        assert np.isnan(rows[:200]).all()
    for start, fit in zip(run.starts, run.fits, strict=True):
        past, seen, stretch = RETURNS[start - 150 : start], RETURNS[start - 150 : start + 70], slice(start, start + 70)
        assert_allclose(
            [wh.fit(past, 2, effort=0.3).log_likelihood, fit.model.log_likelihood(past)], fit.log_likelihood
        )
        assert_allclose(run.probabilities[stretch], fit.model.filter(seen).predicted[150:])
        assert_allclose(run.filtered[stretch], fit.model.filter(seen).probabilities[150:])
        assert_allclose(run.log_scores[stretch].sum(), fit.model.log_likelihood(seen) - fit.log_likelihood)
    growing = wh.walk_forward(RETURNS, 1, first=200, every=150)
    assert [fit.n_observations for fit in growing.fits] == [200, 350]


@pytest.mark.parametrize("row", [269, 270, 300])
def test_the_future_changes_nothing(run, row):
    other = wh.walk_forward(np.r_[RETURNS[:row], 50 * RETURNS[row:] + 7], ["calm", "wild"], wh.Gaussian, **PLAN)
    assert_allclose(other.probabilities[: row + 1], run.probabilities[: row + 1], rtol=0, atol=1e-12)
    assert_allclose(other.log_scores[:row], run.log_scores[:row], rtol=1e-12)
    assert abs(other.log_scores[row] - run.log_scores[row]) > 0.1


def test_states_keep_their_order_when_a_window_alone_would_sort_them_otherwise():
    wild = np.arange(600) // 25 % 2
    y = np.random.default_rng(0).normal(-6.0 * wild * (np.arange(600) >= 200), 0.5 + 2 * wild)
    assert np.diff(wh.fit(y[300:500], 2).model.emission.std) < 0
    for fit in wh.walk_forward(y, 2, first=200, every=150, window=200, effort=0.3).fits:
        assert np.diff(fit.model.emission.std) > 0
        assert_allclose(fit.log_likelihood, fit.model.log_likelihood(fit._data))
    by_mean = wh.walk_forward(y, 2, first=200, every=150, window=200, effort=0.3, order_by="emission.mean")
    assert all(np.diff(fit.model.emission.mean) > 0 for fit in by_mean.fits)


def test_states_without_an_order_are_matched_by_their_rows():
    """The first channel, by which a search sorts, changes sides."""
    state, random = np.arange(480) // 20 % 2, np.random.default_rng(0)
    drifting = np.where(state, np.linspace(8, 2, 480), 5)
    y = random.poisson(np.column_stack([drifting, 1 + 20 * state]))
    run = wh.walk_forward(y, 2, wh.Poisson, first=120, every=60, window=120, effort=0.3)
    assert {bool(np.diff(fit.model.emission.rate[:, 0]) > 0) for fit in run.fits} == {True, False}
    assert_array_equal(run.filtered[120:].argmax(axis=1), state[120:])


def test_a_collapsed_state_goes_with_its_window_and_a_failed_refit_keeps_the_last():
    y = np.r_[RETURNS[:100], np.zeros(100), RETURNS[100:]]
    with pytest.warns(UserWarning, match="1 of 8 refits failed.* row 200"):
        run = wh.walk_forward(y, 2, first=100, every=50, window=100, effort=0.5)
    assert list(run.errors) == [200]
    assert run.starts[[bool(fit.collapsed_states) for fit in run.fits]].tolist() == [150, 250]
    assert np.isfinite(run.log_scores[100:]).all()


def test_results_line_up_with_a_frame_that_runs_backwards(run):
    prices = pl.DataFrame({"day": np.arange(401), "price": np.r_[0, RETURNS].cumsum()}).reverse()
    data = wh.Data.from_frame(prices, time="day")
    other = wh.walk_forward(data, ["calm", "wild"], transform="difference", **PLAN | {"first": 201})
    table = other.to_frame()
    assert table.columns == ["day", "calm", "wild", "state", "log_score"]
    assert table["day"].equals(prices["day"])
    assert_allclose(table["wild"].to_numpy()[::-1][1:], run.probabilities[:, 1], atol=1e-5)


def test_a_garch_variance_follows_the_whole_past():
    run = wh.walk_forward(RETURNS, 1, wh.GARCH, first=390, every=10, window=8, fixed=SLOW_GARCH)
    variance = 1.0
    for value in RETURNS[:390]:
        variance = 0.01 + 0.04 * value**2 + 0.95 * variance
    assert_allclose(run.log_scores[390], stats.norm(0, variance**0.5).logpdf(RETURNS[390]), rtol=1e-7)


def test_quantiles_and_their_coverage_leave_out_a_missing_row():
    y = np.where(np.arange(400) == 250, np.nan, RETURNS)
    run = wh.walk_forward(wh.Data(y[::-1], times=np.arange(400)[::-1]), 1, wh.Gaussian, first=200, every=100, window=90)
    limits = np.repeat(
        [stats.norm(np.nanmean(past), np.nanstd(past)).ppf(0.1) for past in (y[110:200], y[210:300])], 100
    )
    assert_allclose(run.to_frame(quantiles=[0.1])["quantile 0.1"][::-1], np.r_[np.full(200, np.nan), limits], atol=1e-6)
    assert run.coverage(0.1) == np.count_nonzero(y[200:] <= limits) / 199
    assert np.isnan(run.log_scores[::-1][200:]).nonzero()[0].tolist() == [50]


def test_a_saved_run_keeps_its_dates(tmp_path):
    days = np.datetime64("2024-03-01") - np.arange(8)
    wh.walk_forward(wh.Data(RETURNS[:8], times=days), 1, first=4, every=4).save(path := tmp_path / "run.json")
    assert_array_equal((loaded := wh.load_fit(path)).to_frame()["time"].to_numpy(), days)
    with pytest.raises(wh.ModelError, match="does not hold its data"):
        loaded.coverage(0.1)


def test_a_symbol_that_comes_late_must_be_listed():
    with pytest.raises(wh.DataError, match=r"Unknown symbol 'c'.*symbols="):
        wh.walk_forward(list("ababac"), 1, first=4, every=2)
    listed = wh.Categorical.of(symbols=list("abc"))
    run = wh.walk_forward(list("ababac"), 1, listed, first=4, every=2, pseudocount=1)
    assert_allclose(np.exp(run.log_scores[4:]), [3 / 7, 1 / 7])


def test_saving_and_pickling(run, tmp_path):
    run.save(path := tmp_path / "run.toml")
    for twin in (wh.load_fit(path), pickle.loads(pickle.dumps(run))):
        assert twin.to_frame().equals(run.to_frame())
        assert [fit.bic for fit in twin.fits] == [fit.bic for fit in run.fits]
        assert repr(twin) == repr(run)


@pytest.mark.parametrize(
    ("data", "keywords", "message"),
    [
        (RETURNS, {"first": 400}, "first is 400"),
        (RETURNS, {"every": 0}, "every is 0"),
        (RETURNS, {"window": 0.5}, "window is 0.5"),
        (RETURNS, {"end": True}, "cannot learn end="),
        (wh.Data(RETURNS, lengths=[200, 200]), {}, "one sequence"),
        (np.ones(400), {}, "constant"),
    ],
)
def test_refusals(data, keywords, message):
    with pytest.raises((wh.ModelError, wh.DataError), match=message):
        wh.walk_forward(data, 2, **PLAN | keywords)


def test_volatilities_of_real_returns_stay_in_order(shared):
    returns = np.loadtxt(shared / "cases" / "sp500" / "sp500.csv", delimiter=",", skiprows=1)[:, 1]
    for fit in wh.walk_forward(returns, 3, wh.Gaussian, first=750, every=300, window=750).fits:
        assert (np.diff(fit.model.emission.std) > 0).all()
        assert not fit.collapsed_states
