"""Online EM."""

import pickle

import numpy as np
import polars as pl
import pytest
from emission_cases import CASES
from fitted import STICKY, two_levels
from numpy.testing import assert_allclose, assert_array_equal

import wonham as wh
from wonham.learn.objective import Objective, Settings


def poor_start():
    return two_levels((-1.0, 1.5), (2.0, 2.0), [[0.5, 0.5], [0.5, 0.5]], initial=[0.5, 0.5])


def test_it_approaches_the_batch_fit():
    y = two_levels().simulate(60_000, seed=1).observations
    batch, live, losses = poor_start().fit(y), poor_start().online(), []
    for block in np.split(y, [600, 6000]):
        live.update(block)
        losses.append((batch.log_likelihood - live.model.log_likelihood(y)) / len(y))
    assert losses[0] > losses[1] > losses[2] > 0
    assert losses[2] < 2e-4
    assert_allclose(live.model.emission.mean, batch.model.emission.mean, atol=0.02)
    assert_allclose(live.model.transition, batch.model.transition, atol=0.01)


def test_forgetting_tracks_a_drifting_model():
    walk = two_levels().simulate(30_000, seed=2)
    drift = np.linspace(0, 6, 30_000)
    y = walk.observations + drift
    nimble, steady = two_levels().online(half_life=400), two_levels().online()
    for stop in range(5000, 30_001, 5000):
        for live in (nimble, steady):
            live.update(y[stop - 5000 : stop])
        assert_allclose(nimble.model.emission.mean, np.add([0, 3], drift[stop - 1]), atol=0.3)
    assert_allclose(nimble.model.transition, STICKY, atol=0.06)
    assert steady.model.emission.mean[0] < 5.2
    assert nimble.log_likelihood > steady.log_likelihood + 1000


def test_how_the_rows_arrive_changes_nothing():
    y = two_levels().simulate(700, seed=3).observations.copy()
    y[150:330] = np.nan
    whole, dripped = poor_start().online(300, batch=60, lookahead=9), poor_start().online(300, batch=60, lookahead=9)
    whole.update(y)
    for row, value in enumerate(y):
        dripped.update(None if np.isnan(value) else value)
        if row % 170 == 0:
            dripped = pickle.loads(pickle.dumps(dripped))
    assert whole.n_rows == dripped.n_rows == 660
    assert_allclose(whole.model.emission.std, dripped.model.emission.std, rtol=1e-12)
    assert_allclose(whole.log_likelihood, dripped.log_likelihood, rtol=1e-12)


def test_with_everything_fixed_it_is_the_filter():
    model = wh.HMM(wh.Switched({"a": STICKY, "b": np.eye(2)}), two_levels().emission, initial=[0.3, 0.7])
    frame = pl.DataFrame({"y": two_levels().simulate(500, seed=4).observations, "x": ["a", "b", "b", "a", "a"] * 100})
    live = model.online(batch=70, lookahead=5, fixed=["transition", "emission"])
    for block in frame.iter_slices(33):
        live.update(wh.Data.from_frame(block, inputs="x"))
    data = wh.Data.from_frame(frame, inputs="x")
    assert_allclose(live.log_likelihood, model.log_likelihood(data, "step")[: live.n_rows].sum(), rtol=1e-12)
    assert_allclose(live.probabilities, model.filter(data).probabilities[-1], atol=1e-12)
    assert live.model.columns == ("y",)


@pytest.mark.parametrize("case", CASES)
def test_every_family_learns(case):
    truth = wh.HMM(STICKY, CASES[case].emission, initial=[0.5, 0.5])
    y = truth.simulate(3300, seed=5).observations.astype(float)
    y[:400], y[1150:1600] = np.nan, np.nan  # batches of nothing
    live = wh.HMM([[0.6, 0.4], [0.4, 0.6]], truth.emission).online(batch=300)
    live.update(y)
    assert live.model.log_likelihood(y) > truth.log_likelihood(y) - 30


@pytest.mark.parametrize("case", ["gaussian", "multivariate", "gamma", "log normal", "beta", "von mises", "poisson"])
def test_statistics_gathered_under_other_parameters_pool(case):
    model = wh.HMM(STICKY, CASES[case].emission, initial=[0.5, 0.5])
    points = []
    for seed in (6, 7):
        y = model.simulate(200, seed=seed).observations
        problem = Objective(model.fit(y, max_iterations=2).model._process, wh.Data(y), Settings())
        points.append(problem.evaluate(problem.start()).statistics)
    expected = model.emission.q_function
    together = model.emission.merge(points, [0.3, 1.0])
    assert_allclose(expected(together), 0.3 * expected(points[0]) + expected(points[1]), rtol=1e-10)


def test_an_autoregression_learns():
    truth = wh.HMM(STICKY, wh.Autoregressive([[0.8], [-0.4]], intercept=[0.0, 3.0], std=[1.0, 0.5]))
    live = wh.HMM(STICKY, wh.Autoregressive([[0.0], [0.0]], intercept=[0.0, 2.0], std=[2.0, 1.0])).online()
    live.update(truth.simulate(12_000, seed=9).observations)
    assert_allclose(live.model.emission.lags, truth.emission.lags, atol=0.05)


def test_what_has_not_been_seen_yet_survives():
    live = two_levels((0.0, 6.0), (1.0, 1.0)).online(500)
    random = np.random.default_rng(8)
    live.update(random.normal(size=5000))
    assert_array_equal(live.model.emission.mean[1], 6.0)
    live.update(random.normal(7.0, size=1000))
    assert_allclose(live.model.emission.mean, [0, 7], atol=0.15)


def test_bad_rows():
    live = wh.HMM(np.eye(2), wh.Categorical(np.eye(2), ["a", "b"]), initial=[0.5, 0.5]).online(batch=4, lookahead=2)
    live.update(["a"] * 7)
    with pytest.raises(wh.DataError, match="Unknown symbol 'c' at position 1"):
        live.update(["a", "c"])
    with pytest.raises(wh.DataError, match="one sequence"):
        live.update(wh.Data(["a", "a"], lengths=[1, 1]))
    with pytest.raises(wh.DataError, match=r"have 1 channel\(s\), .*inputs?.*, but the earlier"):
        live.update(wh.Data(["a"], inputs=[0]))
    assert_array_equal(live.probabilities, [1, 0])
    with pytest.raises(wh.DataError, match=r"position 9 has probability zero.* were dropped"):
        live.update(["a", "a", "b"])
    live.update(["b"] * 6)
    assert (live.n_rows, live.probabilities.tolist()) == (8, [0, 1])


@pytest.mark.parametrize(
    ("model", "options", "message"),
    [
        (two_levels(), {"half_life": 0}, "half_life"),
        (two_levels(), {"batch": 0}, "batch"),
        (two_levels(transition=[[0.8, 0.1], [0.2, 0.8]], end=[0.1, 0]), {}, "has no end"),
        (two_levels(transition=wh.Logit(np.eye(2), np.eye(2)), initial=0), {}, "Logit has no statistics"),
        (wh.HMM(wh.Logit(np.eye(2), np.eye(2)), wh.Gaussian([0, 1], 1)), {}, "Logit has no statistics"),
        (wh.HMM(wh.Switched({"a": np.full((2, 2), 0.5)}), wh.Gaussian([0, 1], 1)), {}, "needs initial="),
        (two_levels(transition=wh.SemiMarkov([[0, 1], [1, 0]], wh.Poisson([1, 2]))), {}, "SemiMarkov chain changes"),
    ],
)
def test_bad_settings(model, options, message):
    with pytest.raises(wh.ModelError, match=message):
        model.online(**options)
