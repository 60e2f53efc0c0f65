"""Mixtures and joint emissions, beyond what test_emissions.py asks of every emission."""

import json
import pickle

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import special, stats

import wonham as wh


class Bell(wh.Family):
    """A Gaussian as a user would write it: no compiled code and no closed form."""

    mean: wh.Real
    std: wh.Positive

    def log_density(self, y):
        return -(((y - self.mean) / self.std) ** 2 + np.log(2 * np.pi * self.std**2)) / 2


def model_of(emission):
    return wh.HMM([[0.9, 0.1], [0.2, 0.8]], emission, initial=[0.6, 0.4])


def bimodal(first=wh.Gaussian, second=wh.Gaussian):
    return wh.Mixture([[0.3, 0.7], [0.6, 0.4]], [first([0, 3], [1, 0.5]), second([6, 10], [1, 2])])


PLACE = wh.MultivariateGaussian([[0, 0], [2, 3]], [[1, 0.5], [0.5, 2]])
COIN = wh.Categorical([[0.5, 0.5], [0.1, 0.9]], ["heads", "tails"])
MIXED = model_of(wh.Joint({"t": wh.Gaussian([0, 3], [1, 2]), "t.side": COIN, ("x", "y"): PLACE}))


def mixed_frame(rows=300):
    frame = pd.DataFrame(MIXED.simulate(rows, seed=1).observations, columns=MIXED.emission.columns).infer_objects()
    return frame.mask(np.random.default_rng(0).random(frame.shape) < 0.1)


def test_joint_density_is_the_product_of_its_parts():
    frame = mixed_frame()
    scores = np.nan_to_num(stats.norm.logpdf(frame[["t"]], [0, 3], [1, 2]))
    scores += np.log([{"heads": [0.5, 0.1], "tails": [0.5, 0.9]}.get(side, [1, 1]) for side in frame["t.side"]])
    for row, point in enumerate(frame[["x", "y"]].to_numpy()):
        if (seen := ~np.isnan(point)).any():
            covariance = PLACE.covariance[0][seen][:, seen]
            scores[row] += [stats.multivariate_normal.logpdf(point[seen], own[seen], covariance) for own in PLACE.mean]
    expected = pytest.approx(model_of(wh.Scores()).log_likelihood(scores), rel=1e-12)
    shuffled = frame[["y", "t.side", "x", "t"]].assign(note="ignored")
    for data in frame, shuffled, pl.from_pandas(shuffled), frame.to_numpy(), frame.to_numpy().tolist():
        assert MIXED.log_likelihood(data) == expected
    live = MIXED.stream()
    assert_allclose([live.update(row) for row in frame.itertuples(False, None)], MIXED.filter(frame).probabilities)


def test_numbered_columns_are_places_in_an_array():
    y, first, second = np.random.default_rng(0).normal(size=(30, 3)), wh.Gaussian([0, 1], 1), wh.Gaussian([2, 3], 2)
    expected = model_of(wh.Gaussian([[0, 2], [1, 3]], [[1, 2], [1, 2]])).log_likelihood(y[:, ::2])
    model = model_of(wh.Joint({2: second, 0: first}))
    assert model.log_likelihood(y) == model.log_likelihood(y[:, ::2]) == pytest.approx(expected)
    live = model.stream()
    for row in y[:, ::2]:
        live.update(row)
    assert live.log_likelihood == pytest.approx(expected)


@pytest.mark.parametrize("suffix", ["toml", "json"])
def test_nested_emissions_are_saved(suffix, tmp_path):
    model, frame = model_of(wh.Joint(MIXED.emission.parts | {"t": bimodal()})), mixed_frame()
    model.save(tmp_path / f"model.{suffix}")
    for twin in wh.load(tmp_path / f"model.{suffix}"), pickle.loads(pickle.dumps(model)):
        assert list(twin.emission.parts) == ["t", "t.side", ("x", "y")]
        assert twin.log_likelihood(frame) == model.log_likelihood(frame)


def test_joint_forecast_has_no_mean_for_symbols():
    forecast = MIXED.forecast(steps=1)
    assert_allclose(forecast.mean, [[1.2, np.nan, 0.8, 1.2]])
    assert_array_equal(np.isnan(forecast.quantile(0.3)), [[False, True, False, False]])


@pytest.mark.parametrize("method", ["auto", "quasi-newton"])
def test_paths_reach_into_parts(method):
    fit = MIXED.fit(
        mixed_frame(), fixed="emission.t.side.probabilities", shared="emission.x,y.covariance", method=method
    )
    parts = fit.model.emission.parts
    assert_array_equal(parts["t.side"].probabilities, COIN.probabilities)
    assert_array_equal(*parts["x", "y"].covariance)
    assert fit.converged and fit.n_parameters == 2 + 4 + 4 + 3


def test_mixture_em_step():
    model = model_of(emission := bimodal())
    y = model.simulate(3000, seed=1).observations
    terms = [stats.norm.logpdf(y[:, None], part.mean, part.std) for part in emission.components]
    shares = special.softmax(terms + np.log(emission.weights.T)[:, None], axis=0) * model.smooth(y).probabilities
    stepped = model.fit(y, method="em", max_iterations=1).model.emission
    assert_allclose(stepped.weights.T, shares.sum(axis=1) / shares.sum(axis=(0, 1)))
    for part, own in zip(stepped.components, shares, strict=True):
        assert_allclose(part.mean, y @ own / own.sum(axis=0))
        assert_allclose(part.std**2, ((y[:, None] - part.mean) ** 2 * own).sum(axis=0) / own.sum(axis=0))


@pytest.mark.parametrize("kinds", [(Bell, wh.Gaussian), (Bell, Bell)])
def test_a_users_family_does_as_a_compiled_one(kinds):
    compiled, plain = (
        model_of(wh.Joint({0: bimodal(*own), 1: own[0]([0, 1], 1)})) for own in ([wh.Gaussian] * 2, kinds)
    )
    y = np.array(compiled.simulate(400, seed=1).observations)
    y[::7, 0] = y[::5, 1] = np.nan
    data = wh.Data(y, lengths=[100, 300], weights=[2, 0.5])
    assert plain.fit(data).log_likelihood == pytest.approx(compiled.fit(data).log_likelihood, abs=1e-4)
    live = plain.stream()
    assert_allclose([live.update(row) for row in y[:20]], compiled.filter(y[:20]).probabilities)


def test_search_with_a_users_family():
    model = model_of(bimodal())
    y = model.simulate(500, seed=1).observations
    fit = wh.fit(y, 2, wh.Mixture.of([Bell, wh.Gaussian]), effort=0.3)
    assert fit.log_likelihood > model.fit(y).log_likelihood - 1e-3


def test_many_states_and_components():
    random, states, count = np.random.default_rng(0), 30, 12
    means, weights = random.normal(0, 5, (count, states)), random.dirichlet(np.ones(count), states)
    matrix, y = random.dirichlet(np.ones(states), states), random.normal(0, 5, 3000)
    model = wh.HMM(matrix, wh.Mixture(weights, [wh.Gaussian(mean, 1) for mean in means]), initial=0)
    terms = stats.norm.logpdf(y[:, None, None], means) + np.log(weights.T)
    oracle = wh.HMM(matrix, wh.Scores(), initial=0).smooth(special.logsumexp(terms, axis=1))
    assert model.log_likelihood(y) == pytest.approx(oracle.log_likelihood, rel=1e-12)
    counts = np.einsum("tmk,tk->km", special.softmax(terms, axis=1), oracle.probabilities)
    stepped = model.fit(y, method="em", max_iterations=1).model.emission
    assert_allclose(stepped.weights, counts / counts.sum(axis=1, keepdims=True))


def test_a_mixture_of_symbols_is_their_average():
    other = wh.Categorical([[1, 0], [0.7, 0.3]], COIN.symbols)
    model = model_of(wh.Mixture([[0.5, 0.5], [1, 0]], [COIN, other]))
    y = [*model.simulate(100, seed=1).observations, None]
    average = model_of(wh.Categorical([[0.75, 0.25], [0.1, 0.9]], COIN.symbols))
    assert model.log_likelihood(y) == pytest.approx(average.log_likelihood(y))
    fit = model.fit(y)
    assert fit.model.emission.weights[1, 1] == 0
    assert fit.log_likelihood == pytest.approx(average.fit(y).log_likelihood, abs=1e-3)


def test_a_far_outlier_and_a_large_count_are_scored():
    expected = np.log(0.4 * 0.4) + stats.norm.logpdf(1e4, 10, 2)
    assert model_of(bimodal()).log_likelihood([1e4]) == pytest.approx(expected, rel=1e-13)
    model = model_of(wh.Mixture([[0.5, 0.5]] * 2, [wh.Poisson([300, 900]), wh.Gaussian([0, 1], 500)]))
    assert_allclose(model.stream().update(300), model.filter([300]).probabilities[0])


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: wh.Mixture([[1.0]] * 2, [COIN, COIN]), "1 columns for 2 components"),
        (lambda: wh.Mixture([[1.0]] * 3, [COIN]), "components.0: It has 2 states"),
        (lambda: wh.Mixture([[0.5, 0.5]] * 2, [COIN, PLACE]), r"observe \[1, 2\]"),
        (lambda: wh.Joint({"a": wh.Gaussian}), "a: It must be an emission with its parameters"),
        (lambda: wh.Joint({"a": PLACE}), "names 1 column"),
        (lambda: wh.Joint({"a": COIN, ("a", "b"): PLACE}), "'a' is named twice"),
        (lambda: wh.Joint({}), "needs a mapping"),
        (lambda: wh.fit([1.0, 2.0, 4.0], 1, wh.Mixture.of(components=0)), "components is 0"),
        (lambda: MIXED.filter(mixed_frame().drop(columns="x")), "reads the columns"),
        (lambda: MIXED.filter([(1.0, "edge", 0.0, 0.0)]), r"'edge' at position 0 \(column 't.side'\)"),
    ],
)
def test_refusals(build, message):
    with pytest.raises(ValueError, match=message):
        build()


@pytest.fixture(scope="module")
def speed(shared):
    folder = shared / "cases" / "speed"
    return pd.read_csv(folder / "speed.csv"), json.loads((folder / "expected.json").read_text())["models"]


@pytest.mark.parametrize("name", ["rt", "joint"])
def test_speed_fits(speed, name):
    frame, expected = speed[0], speed[1][name]
    parts = {"rt": wh.Gaussian} | ({"corr": wh.Categorical} if name == "joint" else {})
    fit = wh.fit(wh.Data.from_frame(frame, by="series" if name == "joint" else None), 2, parts, initial="free")
    found, wanted = fit.model.emission.parts, expected["parameters"]["value"]
    assert fit.log_likelihood == pytest.approx(expected["loglik"]["value"], abs=1e-5)
    assert fit.n_parameters == expected["n_parameters"]
    assert_allclose(fit.model.transition, wanted["transition"], atol=1e-4)
    assert_allclose([found["rt"].mean, found["rt"].std], [wanted["mean"], wanted["sd"]], atol=1e-4)
    if name == "joint":
        assert_allclose(found["corr"].probabilities[:, 0], wanted["p_correct"], atol=1e-4)


def test_speed_at_given_parameters(speed):
    frame, expected = speed[0], speed[1]["joint_fixed"]
    given = expected["parameters"]
    accuracy = wh.Categorical([[p, 1 - p] for p in given["p_correct"]], ["cor", "inc"])
    emission = wh.Joint({"rt": wh.Gaussian(given["mean"], given["sd"]), "corr": accuracy})
    model = wh.HMM(given["transition"], emission, initial=given["initial"])
    found = model.log_likelihood(wh.Data.from_frame(frame, by="series"))
    assert found == pytest.approx(expected["loglik"]["value"], abs=1e-8)
