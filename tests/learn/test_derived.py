"""The covariance, robust errors and derived quantities, against closed forms and by simulation."""

import pickle

import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import wonham as wh

Z = 1.959963984540054
TWO = wh.HMM([[0.9, 0.1], [0.2, 0.8]], wh.Gaussian([0, 3], [1, 0.7]), states=["calm", "wild"])


@pytest.fixture(scope="module")
def fit():
    return TWO.fit(TWO.simulate(400, seed=0).observations)


def regression(rows=120):
    random = np.random.default_rng(0)
    x = np.c_[np.ones(rows), random.normal(50, 2, rows)]
    y = x @ [1, 0.5] + random.normal(size=rows) * np.abs(x[:, 1] - 50) + random.normal(size=rows // 4).repeat(4)
    return x, y, y - x @ np.linalg.lstsq(x, y)[0], np.linalg.inv(x.T @ x)


def test_the_covariance_is_that_of_least_squares():
    x, y, residuals, inverse = regression()
    covariance = wh.fit(wh.Data(y, inputs={"age": x[:, 1]}), 1, wh.Regression).covariance()
    assert covariance.labels == ("emission.intercept[0]", "emission.coefficients[0, age]", "emission.std[0]")
    assert_allclose(np.asarray(covariance)[:2, :2], inverse * residuals.var(), rtol=1e-5)
    assert covariance["emission.intercept[0]", "emission.coefficients[0, age]"] == covariance.matrix[0, 1]
    assert_array_equal(pickle.loads(pickle.dumps(covariance))["emission"], covariance.matrix)
    with pytest.raises(wh.ModelError, match="has no entry"):
        covariance["emission.mean"]


@pytest.mark.parametrize(
    ("length", "kind", "pooled"), [(120, "robust", 1), (12, "robust", 1), (12, "clustered", 12), (4, "robust", 4)]
)
def test_robust_errors_are_whites_and_liang_and_zegers(length, kind, pooled):
    x, y, residuals, inverse = regression()
    scores = (x * residuals[:, None]).reshape(-1, pooled, 2).sum(axis=1)
    expected = inverse @ scores.T @ scores @ inverse
    fit = wh.fit(wh.Data(y, inputs=x[:, 1], lengths=[length] * (120 // length)), 1, wh.Regression)
    assert_allclose(fit.covariance(kind).matrix[:2, :2], expected, rtol=1e-4)
    error = expected[1, 1] ** 0.5
    assert_allclose(fit.standard_errors(kind=kind)["emission.coefficients"], error, rtol=1e-4)
    assert_allclose(np.ptp(fit.intervals(kind=kind)["emission.coefficients"]), 2 * Z * error, rtol=1e-4)
    assert_allclose(fit.derive(lambda model: model.emission.coefficients, kind=kind).standard_error, error, rtol=1e-4)
    assert np.isclose(fit.to_frame(kind=kind)["std_error"], error, rtol=1e-4).any()


@pytest.mark.parametrize("copies", [[2, 1, 3], [9, 8, 7]])
def test_in_a_sandwich_weights_count_copies(copies):
    data = wh.Data(TWO.simulate(90, seed=1).observations, lengths=[20, 30, 40])
    weighted, repeated = (
        TWO.fit(rows).standard_errors("robust")["emission.mean"]
        for rows in (data.replaced(weights=np.array(copies, float)), data.take(np.repeat(range(3), copies)))
    )
    assert_allclose(weighted, repeated, rtol=1e-3)


def test_the_covariance_has_the_standard_errors_on_its_diagonal(fit):
    covariance, table = fit.covariance(), fit.to_frame().filter(pl.col("std_error") > 0)
    assert list(covariance.labels) == table["parameter"].to_list()
    assert_allclose(covariance.matrix.diagonal() ** 0.5, table["std_error"])
    assert_allclose(covariance["transition"].sum(axis=1), 0, atol=1e-12)


@pytest.mark.parametrize("path", ["transition", "emission.mean", "emission.std"])
def test_a_parameter_derived_has_its_own_interval(fit, path):
    found = fit.derive(lambda model: eval(f"model.{path}"), 0.9)
    assert_allclose(found.standard_error, fit.standard_errors()[path], rtol=1e-6)
    assert_allclose([found.lower, found.upper], fit.intervals(0.9)[path], rtol=1e-6)


def test_the_scale_follows_the_function(fit):
    def mixed(model):
        (a, b), (s, t) = model.emission.mean, model.emission.std
        return [b - a, s / t, -s, model.stationary()[0], model.transition[0, 0] - model.transition[1, 1]]

    found = pickle.loads(pickle.dumps(fit.derive(mixed)))
    for entry, scale in enumerate(["identity", "log", "log", "logit", "identity"]):
        alone = fit.derive(lambda model, entry=entry: mixed(model)[entry], scale=scale)
        assert_allclose([found.lower[entry], found.upper[entry]], [alone.lower, alone.upper])
    gradient = np.array([-1, 1])
    assert_allclose(found.standard_error[0] ** 2, gradient @ fit.covariance()["emission.mean"] @ gradient, rtol=1e-6)


def test_constants_have_no_error_and_boundaries_none_that_is_known(fit):
    constant = fit.derive(lambda model: [*model.transition.sum(axis=1), np.inf])
    assert_array_equal(constant.standard_error, 0)
    assert_array_equal(constant.lower, constant.estimate)
    counted = wh.fit([0, 0, 1, 1, 1, 1], 2, wh.Observed, initial=0).derive(lambda model: model.transition)
    assert_allclose(counted.standard_error, [[0.125**0.5] * 2, [np.nan] * 2], rtol=1e-4)
    stuck = wh.fit(np.r_[np.zeros(30), np.random.default_rng(0).normal(9, 1, 30)], 2)
    assert np.isnan(stuck.derive(lambda model: model.emission.mean).standard_error).tolist() == [True, False]


def test_intervals_cover_the_truth():
    """Each of 5 quantities is covered 95% of the time, within three standard errors of the simulation."""
    rates = wh.Rates([[-0.4, 0.3, 0.1], [0.2, -0.5, 0.3], [0, 0, 0]])
    truth, random, runs = wh.HMM(rates, wh.Observed, initial=0), np.random.default_rng(0), 150

    def reported(model):
        chain = model.transition
        return [*chain.matrix(5)[0, 1:], *chain.time_in_states()[0, :2], chain.generator[1, 0] / chain.generator[0, 1]]

    covered, steps = 0, rates.matrix(1).cumsum(axis=1)
    for _ in range(runs):
        states = np.zeros((200, 5), int)
        for visit in range(1, 5):
            states[:, visit] = (steps[states[:, visit - 1], :2] < random.random((200, 1))).sum(axis=1)
        data = wh.Data(states.ravel(), lengths=[5] * 200, times=np.tile(np.arange(5), 200))
        found = truth.fit(data).derive(reported)
        covered += (found.lower < reported(truth)) & (reported(truth) < found.upper)
    assert_allclose(covered / runs, 0.95, atol=3 * (0.95 * 0.05 / runs) ** 0.5)


def test_what_cannot_be_derived_is_refused(fit, tmp_path):
    for function, options, message in [
        ("stationary", {}, "takes a function"),
        (lambda model: model, {}, "must return a number"),
        (lambda model: {"a": 1}, {}, "must return a number"),
        (lambda model: 2.0, {"scale": "logit"}, "from 0 to 1"),
        (lambda model: 2.0, {"scale": "root"}, "scale is 'root'"),
        (lambda model: 2.0, {"level": 95}, "level"),
        (lambda model: 2.0, {"kind": "sandwich"}, "kind is 'sandwich'"),
        (lambda model: 2.0, {"kind": "clustered"}, "several sequences"),
    ]:
        with pytest.raises(wh.ModelError, match=message):
            fit.derive(function, **options)
    fit.save(tmp_path / "fit.json")
    loaded = wh.load_fit(tmp_path / "fit.json")
    for call in (loaded.covariance, loaded.report, lambda: loaded.standard_errors("robust")):
        with pytest.raises(wh.ModelError, match="needs the data"):
            call()


def test_partitions_give_the_same_robust_errors(fit):
    y = TWO.simulate(400, seed=0).observations
    assert_allclose(
        TWO.fit(wh.scan(np.array(y), rows=150)).standard_errors("robust")["emission.std"],
        fit.standard_errors("robust")["emission.std"],
        rtol=1e-3,
    )


def test_the_table_has_the_names_of_the_columns():
    frame = pl.DataFrame(np.random.default_rng(0).normal(size=(40, 3)), ["load", "heat", "noise"])
    for emission, expected in [
        (wh.Gaussian, "emission.std[0, noise]"),
        (wh.MultivariateGaussian, "emission.covariance[0, noise, noise]"),
        (wh.Autoregressive.of(order=1), "emission.lags[0, 0, heat, load]"),
        ({"heat": wh.Gaussian, ("noise", "load"): wh.Gaussian}, "emission.noise,load.mean[0, load]"),
    ]:
        assert expected in wh.fit(frame, 1, emission).to_frame()["parameter"]
    held = wh.fit(frame, 1, fixed={"emission.mean[0, heat]": 7, "emission.mean[0, 2]": 8})
    assert held.model.emission.mean[0, 1:].tolist() == [7, 8]
