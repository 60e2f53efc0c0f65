"""Gaussian regressions and autoregressions against the sum over every path."""

import pickle

import numpy as np
import pytest
from fitted import gradient_error
from numpy.testing import assert_allclose, assert_array_equal
from places import SAVED
from regression_oracles import Paths, random_model
from scipy.special import ndtr, ndtri

import wonham as wh
from wonham.emissions.regressions import projection

FORMS = {
    "regression": {"form": "intercept", "order": 0, "inputs": 2},
    "vector regression": {"form": "intercept", "order": 0, "channels": 2, "logit": True},
    "plain": {"form": "intercept", "initial": [0.3, 0.7]},
    "vector": {"form": "intercept", "channels": 2, "logit": True, "initial": 0},
    "hamilton": {"form": "mean", "inputs": 0},
    "filardo": {"form": "mean", "logit": True},
    "adjusted vector": {"form": "mean", "channels": 2, "inputs": 2, "before": 1},
}
each_form = pytest.mark.parametrize("form", FORMS)


def drawn(form, rows, gap=None, seed=0):
    random = np.random.default_rng(seed)
    model = random_model(random, **FORMS[form])
    x = random.normal(size=(rows, FORMS[form].get("inputs", 1) or 1))
    y = np.array(model.simulate(rows, inputs=x, seed=seed).observations)
    if gap is not None:
        y.reshape(rows, -1)[gap, 0] = np.nan
    return model, y, x


@each_form
@pytest.mark.parametrize("gap", [None, 3])
def test_inference(form, gap):
    model, y, x = drawn(form, 7, gap)
    data, oracle = wh.Data(y, inputs=x), Paths(model, x)
    weights, within = oracle.weights(y), np.eye(2)[oracle.paths]
    shares, smoothed = weights / weights.sum(), model.smooth(data)
    assert model.log_likelihood(data) == pytest.approx(np.log(weights.sum()), rel=1e-11)
    assert_allclose(smoothed.probabilities, np.tensordot(shares, within, 1), atol=1e-10)
    pairs = np.einsum("n,nti,ntj->tij", shares, within[:, :-1], within[:, 1:])
    assert_allclose(smoothed.pairwise(), pairs, atol=1e-10)
    assert_allclose(smoothed.transition_counts, pairs.sum(axis=0), atol=1e-10)
    assert_array_equal(model.viterbi(data).indices, oracle.paths[weights.argmax()])
    assert_allclose(model.best_paths(data, 5).log_probability, np.log(np.sort(weights)[::-1][:5]))
    so_far = oracle.weights(y[:5])
    assert_allclose(model.filter(data).probabilities[4], so_far @ within[:, 4] / so_far.sum(), atol=1e-10)

    so_far, rows = oracle.weights(y[:6]), y.reshape(7, -1)
    spreads = np.sqrt(oracle.noise.diagonal(0, 1, 2))[oracle.paths[:, 6]]
    levels = ndtr((rows[6] - [oracle.mean(path, rows, 6) for path in oracle.paths]) / spreads)
    residuals = model.residuals(data).reshape(7, -1)
    assert_allclose(residuals[6], ndtri(so_far @ levels / so_far.sum()), atol=1e-9)
    assert np.isnan(residuals[: oracle.order]).all()


@each_form
@pytest.mark.parametrize("gap", [None, 2, 3])
def test_forecast(form, gap):
    model, y, x = drawn(form, 7, gap)
    weights, means, variances = Paths(model, x).forecast(y[:4])
    ahead = model.forecast(wh.Data(y[:4], inputs=x[:4]), steps=3, inputs=x[4:])
    assert ahead.mean.shape == y[4:].shape
    assert_allclose(ahead.mean.reshape(3, -1), np.tensordot(weights, means, 1), atol=1e-10)
    quantiles = ahead.quantile([0.01, 0.8]).reshape(3, -1, 2)
    levels = np.tensordot(weights, ndtr((quantiles - means[..., None]) / np.sqrt(variances)[..., None]), 1)
    assert_allclose(levels, np.broadcast_to([0.01, 0.8], levels.shape), atol=1e-10)


@each_form
def test_forecasts_of_several_sequences_and_of_none(form):
    model, y, x = drawn(form, 20)
    data = wh.Data(y[:16], inputs=x[:16], lengths=[9, 1, 6])
    together = model.forecast(data, steps=4, inputs=x[16:])
    alone = [model.forecast(data[i], steps=4, inputs=x[16:]).mean for i in range(3)]
    assert_allclose(together.mean, np.concatenate(alone))
    assert_allclose(together[2].mean, alone[2])
    draws = np.array([model.simulate(3, inputs=x[:3], seed=seed).observations for seed in range(400)])
    blind = model.forecast(steps=3, inputs=x[:3])
    assert (np.abs(draws.mean(axis=0) - blind.mean) < 4 * draws.std(axis=0) / 20).all()
    assert_allclose((draws < blind.quantile(0.25)).mean(axis=0), 0.25, atol=0.09)


def test_merged_paths_keep_the_quantiles(monkeypatch):
    emission = wh.Autoregressive([[0.9, 0.08], [1.2, -0.4]], intercept=[0.5, -1.0], std=[0.2, 1.0])
    model, y, levels = wh.HMM([[0.95, 0.05], [0.1, 0.9]], emission), [0.0, 0.3, 0.9], np.array([0.01, 0.3, 0.9])
    merged = model.forecast(y, steps=16)
    quantiles = merged.quantile(levels)[-1]
    monkeypatch.setattr(projection, "_MOST_COMPONENTS", 2**16)
    *_, (weights, means, spreads) = emission._projected(merged._context, False)
    assert len(weights) == 2**16
    assert_allclose(weights @ ndtr((quantiles - means) / spreads), levels, atol=1e-5)
    assert merged.mean[-1] == pytest.approx((weights @ means).item())


def test_quantiles_far_ahead_agree_with_a_simulation():
    """Many lags and little noise leave the paths far apart."""
    random, draws, levels = np.random.default_rng(0), 200_000, np.array([0.01, 0.25, 0.5, 0.75, 0.99])
    lags, intercept, std = random.normal(0, 0.15, (3, 8)) + np.eye(1, 8) / 2, np.array([3, -1, 0]), np.r_[1, 1, 3] / 10
    model = wh.HMM(0.85 * np.eye(3) + 0.05, wh.Autoregressive(lags, intercept=intercept, std=std))
    y = model.simulate(30, seed=0).observations
    states, latest = random.choice(3, draws, p=model.filter(y).probabilities[-1]), np.tile(y[:-9:-1], (draws, 1))
    for _ in range(16):
        states = np.where(random.random(draws) < 0.15, random.integers(3, size=draws), states)
        values = random.normal(intercept[states] + (lags[states] * latest).sum(axis=1), std[states])
        latest = np.column_stack([values, latest[:, :-1]])
    reached = (values[:, None] <= model.forecast(y, steps=16).quantile(levels)[-1]).mean(axis=0)
    assert (np.abs(reached - levels) < 4 * np.sqrt(levels * (1 - levels) / draws)).all()


@each_form
@pytest.mark.parametrize("lag", [0, 2])
def test_streams(form, lag):
    model, y, x = drawn(form, 160, gap=5)
    data, live = wh.Data(y, inputs=x), model.stream(lag)
    laws = [live.update(y[t], inputs=x[t]) for t in range(12)]
    live = pickle.loads(pickle.dumps(live))
    laws += list(live.extend(wh.Data(y[12:-2], inputs=x[12:-2])))
    laws += [live.update(y[t], inputs=x[t]) for t in (-2, -1)]
    assert_allclose(laws, model.filter(data).probabilities, atol=1e-10)
    assert live.log_likelihood == pytest.approx(model.log_likelihood(data))
    assert_allclose(live.lagged, model.smooth(data).probabilities[-1 - lag], atol=1e-10)
    ours, batch = live.forecast(steps=3, inputs=x[:3]), model.forecast(data, steps=3, inputs=x[:3])
    assert_allclose(ours.mean, batch.mean)
    assert_allclose(ours.quantile(0.1), batch.quantile(0.1))


@each_form
def test_long_series_and_batches_take_the_lanes(form):
    model, y, x = drawn(form, 9000, gap=slice(None, None, 97))
    live, data = model.stream(), wh.Data(y, inputs=x, lengths=[30] * 300)
    for first in range(0, 9000, 500):
        live.extend(wh.Data(y[first : first + 500], inputs=x[first : first + 500]))
    assert model.log_likelihood(wh.Data(y, inputs=x)) == pytest.approx(live.log_likelihood, rel=1e-11)
    assert_allclose(model.smooth(data)[123].probabilities, model.smooth(data[123]).probabilities, atol=1e-10)
    assert_array_equal(model.viterbi(data)[123].indices, model.viterbi(data[123]).indices)
    assert gradient_error(model, data.take(range(40))) < 1e-6


@each_form
@pytest.mark.parametrize("constraint", ["none", "shared", "fixed"])
def test_em_climbs_to_where_quasi_newton_does(form, constraint):
    model, y, x = drawn(form, 500, gap=slice(None, None, 41))
    model = wh.HMM([[0.9, 0.1], [0.1, 0.9]], model.emission, initial=[0.5, 0.5])
    y = np.where(y == y, model.simulate(500, inputs=x, seed=1).observations, np.nan)
    slopes = "emission.lags" if model.emission.lookback else "emission.coefficients"
    base = f"emission.{FORMS[form]['form']}"
    settings = {
        "none": {"fixed": "initial"},
        "shared": {"shared": [slopes], "fixed": "initial"},
        "fixed": {"fixed": ["initial", f"{slopes}[0, 0]", f"{base}[1]"]},
    }[constraint]
    data = wh.Data(y, inputs=x + 0.5, lengths=[200, 300], weights=[1.0, 2.0])
    assert gradient_error(model, data, **settings) < 1e-6
    fit = model.fit(data, **settings)
    assert fit.converged and (np.diff(fit.history) > -1e-9).all()
    assert fit.model.log_likelihood(data) == pytest.approx(fit.log_likelihood, rel=1e-11)
    assert fit.model.fit(data, method="quasi-newton", **settings).log_likelihood < fit.log_likelihood + 1e-5
    if constraint == "shared":
        assert_array_equal(*getattr(fit.model.emission, slopes[9:]))


@each_form
@pytest.mark.parametrize("suffix", [".toml", ".json"])
def test_saving(form, suffix, tmp_path):
    model, y, x = drawn(form, 9)
    model.save(tmp_path / f"model{suffix}")
    data = wh.Data(y, inputs=x)
    assert wh.load(tmp_path / f"model{suffix}").log_likelihood(data) == model.log_likelihood(data)


def test_a_saved_autoregression_opens():
    model = wh.load(SAVED / "autoregressive.toml")
    assert model.forecast([0.0, 3.0], steps=1).mean.tolist() == [1 + 0.5 * 2 + 0.25 * -1]


@pytest.mark.parametrize("adjusted", [False, True])
def test_units_and_offsets_change_nothing(adjusted):
    emission = wh.Autoregressive([[0.5], [0.1]], intercept=[-1, 2], coefficients=[[1], [-1]], std=[0.5, 1])
    x = np.random.default_rng(0).normal(size=300)
    y = wh.HMM([[0.9, 0.1], [0.1, 0.9]], emission).simulate(300, inputs=x, seed=0).observations
    family = wh.Autoregressive.of(mean_adjusted=adjusted)
    plain, moved = (
        wh.fit(wh.Data(own, inputs=inputs), 2, family, initial="stationary", shared="emission.lags")
        for own, inputs in ((y, x), ((y + 1e5) * 1e-8, (x + 1e6) * 1e4))
    )
    assert moved.converged
    assert moved.log_likelihood + 299 * np.log(1e-8) == pytest.approx(plain.log_likelihood, abs=1e-5)
    for path, unit in (("emission.lags", 1), ("emission.coefficients", 1e-12)):
        assert_allclose(moved.standard_errors()[path] / unit, plain.standard_errors()[path], rtol=1e-3)


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"lags": [[0.5]], "std": 1}, "Give intercept=, or mean="),
        ({"lags": [0.5, 0.2], "mean": [0, 1], "std": 1}, r"lags must be of shape \(states, order\)"),
        ({"lags": [[0.5]] * 3, "mean": [0, 1], "std": 1}, r"must have \(2, 1\)"),
        ({"lags": [[0.5]], "mean": [0, 1]}, "Give std="),
        ({"lags": [[0.0] * 12], "mean": [0, 1], "std": 1}, r"2\^13 histories"),
        ({"lags": [[0.5]], "mean": [0, 1], "std": 1, "inputs": "x"}, "must name 0"),
        ({"lags": [[np.eye(2)]], "mean": [[0, 1]], "covariance": np.ones((2, 2))}, "positive definite"),
    ],
)
def test_bad_parameters(given, message):
    with pytest.raises(wh.ModelError, match=message):
        wh.Autoregressive(**given)


def test_what_cannot_be_done():
    model = wh.HMM([[1.0]], wh.Autoregressive([[3.0]], intercept=[0], std=1))
    with pytest.raises(wh.ModelError, match="explosive"):
        model.simulate(1000, seed=0)
    with pytest.raises(wh.ModelError, match="given='past'"):
        model.residuals([1.0, 2.0], given="others")
    with pytest.raises(wh.DataError, match="inf at position 0"):
        model.filter([np.inf, 2.0])
    with pytest.raises(wh.DataError, match="nothing to learn"):
        wh.fit([1.0, 2.0, 4.0], 2, wh.Autoregressive.of(order=3))
    live = model.stream()
    live.extend([1.0, 2.0, np.nan])
    with pytest.raises(wh.ModelError, match="complete"):
        _ = live.forecast(steps=1).mean
