"""Markov-switching GARCH: its carry from row to row, its forecasts and its fits."""

import itertools
import json
import pickle

import numpy as np
import polars as pl
import pytest
from campaign_emissions import garch_scores, garch_variances
from command_line import assert_blocks_give_the_whole, run
from numpy.testing import assert_allclose
from places import SAVED
from scipy import optimize, stats

import wonham as wh

MATRIX = np.array([[0.95, 0.05], [0.2, 0.8]])
NORMAL = wh.GARCH([0.02, 0.5], [0.05, 0.2], [0.9, 0.7])
HEAVY = wh.GARCH([0.02, 0.5], [0.05, 0.2], [0.9, 0.7], mean=[0.1, -0.6], df=[12, 7])
each = pytest.mark.parametrize("emission", [NORMAL, HEAVY], ids=["normal", "t"])


def returns(emission, rows, seed=0):
    return wh.HMM(MATRIX, emission).simulate(rows, seed=seed).observations


@each
def test_a_stream_that_is_saved_at_every_row_is_exact(emission, tmp_path):
    model, y = wh.HMM(MATRIX, emission), returns(emission, 30).copy()
    y[[0, 7, 8]] = np.nan
    expected, live = wh.HMM(MATRIX, wh.Scores()).filter(garch_scores(emission, y)), model.stream()
    for row, value in enumerate(y):
        assert_allclose(live.update(value), expected.probabilities[row], atol=1e-12)
        live.save(tmp_path / "live.json")
        live = wh.load_stream(tmp_path / "live.json")
    ahead, whole = pickle.loads(pickle.dumps(live.forecast(steps=3))), model.forecast(y, steps=3)
    assert_allclose([ahead.std, ahead.quantile(0.01)], [whole.std, whole.quantile(0.01)], rtol=1e-9)


def test_a_stream_that_an_earlier_version_saved_goes_on():
    live = wh.load_stream(SAVED / "stream_garch.json")
    expected = wh.load(SAVED / "garch.toml").filter([0.3, -2.5, 1.2, 0.1, 1.7]).probabilities[-1]
    assert_allclose(live.update(1.7), expected, rtol=1e-12)


def test_a_saved_stream_without_its_carry_is_refused(tmp_path):
    live = wh.HMM(MATRIX, NORMAL).stream()
    live.extend([0.1, -2.0, 0.4])
    live.save(path := tmp_path / "live.json")
    document = json.loads(path.read_text())
    del document["stream"]["carry"]
    path.write_text(json.dumps(document))
    with pytest.raises(wh.ModelError, match="carry must be a list of 2"):
        wh.load_stream(path)


def test_blocks_of_interleaved_sequences_are_exact(tmp_path, monkeypatch):
    wh.HMM(MATRIX, wh.Joint({"a": HEAVY, "b": wh.Mixture(MATRIX, [NORMAL, HEAVY])})).save(
        model := tmp_path / "model.toml"
    )
    ids = np.random.default_rng(0).integers(3, size=90)
    pl.DataFrame({"id": ids, "a": returns(HEAVY, 90), "b": returns(NORMAL, 90, 1)}).write_csv(
        data := tmp_path / "y.csv"
    )
    assert_blocks_give_the_whole(f"{model} {data} --by id", 200, monkeypatch)


def test_partitions_and_online_learning_are_refused(tmp_path):
    model = wh.HMM(MATRIX, NORMAL, initial=[0.5, 0.5])
    pl.DataFrame({"y": returns(NORMAL, 200)}).write_parquet(path := tmp_path / "y.parquet", row_group_size=50)
    for verb in model.log_likelihood, model.smooth, model.fit:
        with pytest.raises(wh.ModelError, match="GARCH"):
            verb(wh.scan(path))
    with pytest.raises(wh.ModelError, match="GARCH"):
        model.online().update(returns(NORMAL, 2000))


@each
def test_the_one_step_forecast_and_the_residuals(emission):
    model, y = wh.HMM(MATRIX, emission), returns(emission, 40_000)
    filtered, spreads = model.filter(y), np.sqrt(garch_variances(emission, y))
    df, means = np.inf if emission.df is None else emission.df, emission.means()
    levels = (filtered.predicted * stats.t.cdf(y[:, None], df, means, spreads * np.sqrt(1 - 2 / df))).sum(axis=1)
    assert_allclose(model.residuals(y)[1:], stats.norm.ppf(levels[1:]), atol=1e-8)
    assert stats.kstest(levels, "uniform").pvalue > 1e-3
    centre = filtered.predicted @ means
    variances = (filtered.predicted * (spreads**2 + (means - centre[:, None]) ** 2)).sum(axis=1)
    assert_allclose(model.filter(y[:500]).predictive.std, np.sqrt(variances[:500]), rtol=1e-9)


@each
def test_the_variance_of_a_forecast_is_that_over_all_paths(emission):
    model, y, steps = wh.HMM(MATRIX, emission), np.append(returns(emission, 20), -4.0), 4
    first, means = garch_variances(emission, np.append(y, 0))[-1], emission.means()
    predicted, squares = model.filter(y).probabilities[-1] @ MATRIX, np.zeros(steps)
    for path in itertools.product(range(2), repeat=steps):
        chance, variances = predicted[path[0]] * MATRIX[path[:-1], path[1:]].prod(), first
        for step, state in enumerate(path):
            squares[step] += chance * (variances[state] + means[state] ** 2)
            shocks = variances[state] + (means[state] - means) ** 2
            variances = emission.constant + emission.arch * shocks + emission.garch * variances
    forecast = model.forecast(y, steps=steps)
    assert_allclose(forecast.std, np.sqrt(squares - forecast.mean**2), rtol=1e-10)
    draws = forecast.sample(100_000, seed=1)
    assert_allclose(draws.std(axis=0), forecast.std, rtol=0.025)
    assert_allclose((draws < forecast.quantile(0.05)).mean(axis=0), 0.05, atol=0.003)


@pytest.mark.parametrize("unit", [1, 1e-4])
def test_one_regime_is_scipys_maximum(unit):
    y = wh.HMM([[1]], wh.GARCH(0.05, 0.1, 0.85, mean=0.1, df=6)).simulate(400, seed=2).observations
    fit = wh.fit(y * unit, 1, wh.GARCH.of(noise="t", mean=True))
    found = fit.model.emission
    start = np.concatenate([found.constant / unit**2, found.arch, found.garch, found.mean / unit, found.df])

    def loss(at):
        return -garch_scores(wh.GARCH(*at[:3], mean=at[3], df=at[4]), y).sum()

    best = optimize.minimize(loss, start, method="Nelder-Mead", options={"maxfev": 150})
    assert fit.converged and fit.log_likelihood + 399 * np.log(unit) == pytest.approx(-best.fun, abs=1e-4)


def test_a_search_beats_the_truth_and_respects_restrictions():
    y = returns(HEAVY, 3000)
    fit = wh.fit(y, 2, wh.GARCH.of(noise="t", mean=True), effort=0.3)
    assert fit.converged and fit.log_likelihood > wh.HMM(MATRIX, HEAVY).log_likelihood(y)
    tied = fit.model.fit(
        y, shared="emission.df", fixed={"emission.arch": 0.03, "emission.garch[0]": 0.9, "emission.garch[1]": 0.7}
    )
    assert np.ptp(tied.model.emission.df) == 0 and tied.model.emission.arch.tolist() == [0.03, 0.03]
    assert tied.converged and tied.log_likelihood < fit.log_likelihood


def test_data_without_clusters_of_variance_still_gives_a_valid_model():
    random = np.random.default_rng(0)
    for y in (
        random.normal(size=300),
        random.normal(size=300) * np.exp(np.arange(300) / 40),
        random.standard_cauchy(300),
    ):
        fit, plain = wh.fit(y, 1, wh.GARCH), stats.norm.logpdf(y[1:], 0, np.sqrt(np.mean(y[1:] ** 2))).sum()
        assert fit.log_likelihood == pytest.approx(fit.model.log_likelihood(y)) and fit.log_likelihood > plain - 0.01


def test_the_command_fits_prices_and_filters_them(tmp_path):
    prices = 100 * np.exp(returns(NORMAL, 400).cumsum() / 100)
    pl.DataFrame({"close": prices}).write_csv(data := tmp_path / "prices.csv")
    saved, out = tmp_path / "model.toml", tmp_path / "out.csv"
    run(f"""fit {data} --states 2 --emission "garch(noise='t')" --transform log-return -o {saved}""")
    run(f"filter {saved} {data} -o {out}")
    model = wh.load(saved)
    live = model.stream()
    assert_allclose(
        [live.update(price) for price in prices], expected := model.filter(prices).probabilities, atol=1e-10
    )
    assert_allclose(pl.read_csv(out).select("0", "1"), expected, atol=1e-5)


@pytest.mark.parametrize(
    ("action", "message"),
    [
        (lambda: wh.GARCH([1, 1], [0.1, 0.3], 0.7), r"arch\[1\] \+ garch\[1\] is 1"),
        (lambda: wh.GARCH([1], 0.1, 0.7, df=2), "above 2"),
        (lambda: wh.GARCH([1, 1], [0.1] * 3, 0.7), "one number for each state"),
        (lambda: wh.fit([1.0, 2.0], 1, wh.GARCH.of(noise="cauchy")), '"normal" or "t"'),
        (lambda: wh.HMM(MATRIX, NORMAL).log_likelihood([np.inf, 1.0]), "position 0"),
        (lambda: wh.HMM(MATRIX, NORMAL).residuals([0.5, 1.0], given="others"), "given='past'"),
    ],
)
def test_messages_of_garch(action, message):
    with pytest.raises(ValueError, match=message):
        action()
