"""The bootstrap, against closed forms and against the errors from the observed information."""

import json
import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import wonham as wh
from wonham.learn import replicates
from wonham.learn.matching import best_assignment, matching_order, renumber
from wonham.learn.objective import Objective, Settings
from wonham.learn.optimiser import OptimiserRun

MARKET = wh.HMM([[0.95, 0.05], [0.1, 0.9]], wh.Gaussian([0, 3], [1, 0.7]), states=["low", "high"])


def panel(sequences, rows, model=MARKET):
    return wh.Data.from_sequences([model.simulate(rows, seed=seed).observations for seed in range(sequences)])


def first_replicate(model, data, kind="parametric"):
    return next(replicates(model._process, model._process.observed(data), kind, np.random.default_rng(0)))


@pytest.mark.parametrize("kind", ["parametric", "sequences"])
def test_errors_agree_with_the_observed_information(kind):
    fit = wh.fit(panel(60, 20), 2, wh.Gaussian)
    sample = fit.bootstrap(120, kind=kind, seed=1)
    errors, expected = sample.standard_errors(), fit.standard_errors()
    assert errors.keys() == expected.keys()
    for path in expected:
        assert_allclose(errors[path], expected[path], rtol=0.3)
    lower, upper = sample.intervals()["emission.mean"]
    assert_allclose(upper - lower, 2 * 1.96 * expected["emission.mean"], rtol=0.35)
    assert_allclose(errors["emission.std"], np.std([one.emission.std for one in sample.models], axis=0, ddof=1))
    assert sample.to_frame()["parameter"].to_list() == fit.to_frame()["parameter"].to_list()


@pytest.mark.parametrize("kind", ["parametric", "sequences"])
def test_whole_weights_count_copies(kind):
    data = wh.Data.from_sequences([[0], [1]], weights=[300, 100])
    errors = wh.fit(data, 1, wh.Bernoulli).bootstrap(150, kind, seed=0).standard_errors()
    assert_allclose(errors["emission.probability"], (0.25 * 0.75 / 400) ** 0.5, rtol=0.2)


def test_restrictions_hold_in_every_replicate():
    y = MARKET.simulate(300, seed=0).observations
    fit = MARKET.fit(y, fixed={"emission.mean[low]": 0}, shared="emission.std")
    sample = fit.bootstrap(5)
    assert sample.standard_errors()["emission.mean"][0] == 0 < sample.standard_errors()["emission.mean"][1]
    assert all(one.states == MARKET.states and np.ptp(one.emission.std) == 0 for one in sample.models)
    assert "initial" not in sample.standard_errors()  # a stationary start stays stationary
    assert_array_equal(fit.bootstrap(5).models[4].transition, sample.models[4].transition)


def test_a_replicate_keeps_the_gaps_the_labels_and_the_inputs():
    emission = wh.Regression([0, 100], [[5], [5]], 0.01, inputs=["x"])
    model = wh.HMM([[0.5, 0.5], [0.5, 0.5]], emission, states=["a", "b"])
    x, y = np.arange(12.0), np.where(np.arange(12) % 5, 1.0, np.nan)
    new = first_replicate(model, wh.Data(y, lengths=[5, 0, 7], inputs={"x": x}, labels=[None, "a"] * 6))
    assert_array_equal(np.isnan(new.values[:, 0]), np.isnan(y))
    assert new.lengths.tolist() == [5, 7]
    assert new.labels[::2].tolist() == [None] * 6
    assert_allclose((new.values[:, 0] - 5 * x)[[1, 3, 7, 9, 11]], 100 * (new.labels == "b")[[1, 3, 7, 9, 11]], atol=0.1)


def test_a_replicate_of_symbols_follows_the_chain():
    model = wh.HMM([[0, 1], [1, 0]], wh.Categorical(np.eye(2), ["x", "y"]), initial=[1, 0])
    new = first_replicate(model, wh.Data.from_sequences([["y", None, "y"], ["x", "x"]]))
    assert new.codes(model.emission.alphabet).tolist() == [0, 2, 0, 0, 1]


def test_sequences_that_end_are_as_long_as_the_model_says():
    model = wh.HMM([[0.8]], wh.Poisson([2]), end=[0.2])
    lengths = first_replicate(model, wh.Data(np.ones(600), lengths=[2] * 300)).lengths
    assert_allclose([lengths.mean(), lengths.std()], [5, 0.8**0.5 / 0.2], rtol=0.25)


@pytest.mark.parametrize(
    "model",
    [
        wh.HMM(wh.Rates([[-0.2, 0.2], [0.3, -0.3]]), wh.Poisson([1, 9])),
        wh.HMM(wh.SemiMarkov([[0, 1], [1, 0]], wh.Poisson([3, 5])), wh.Poisson([1, 9])),
        wh.HMM(wh.Banded(3), wh.Poisson([1, 9, 30])),
        wh.HMM(MARKET.transition, wh.Autoregressive([[0.5], [0.2]], intercept=[0, 5], std=1)),
    ],
    ids=["rates", "semi-Markov", "sparse", "autoregression"],
)
def test_other_kinds(model, tmp_path):
    times = np.arange(200.0)
    fit = model.fit(wh.Data(model.simulate(200, seed=0, times=times).observations, times=times, lengths=[120, 80]))
    (sample := fit.bootstrap(12)).save(tmp_path / "sample.toml")
    for twin in (sample, wh.load_fit(tmp_path / "sample.toml"), pickle.loads(pickle.dumps(sample))):
        assert repr(twin) == repr(sample)
        for path, errors in fit.standard_errors().items():
            assert twin.standard_errors()[path].shape == errors.shape
            if path.startswith("emission"):
                assert_allclose(np.log(twin.standard_errors()[path] / errors), 0, atol=0.9)


def test_angles_vary_about_their_estimate():
    angles = np.random.default_rng(0).vonmises(np.pi, 5, 100)
    fit = wh.fit(angles, 1, wh.VonMises)
    (path,) = (path for path in fit.standard_errors() if path.endswith(("mean", "location", "direction")))
    assert_allclose(fit.bootstrap(60).standard_errors()[path], fit.standard_errors()[path], rtol=0.35)


def test_states_are_matched_by_their_rows():
    model = wh.HMM(np.full((3, 3), 0.1) + 0.7 * np.eye(3), wh.Gaussian([0, 4, 8], 1), initial=[0.2, 0.3, 0.5])
    data, order = wh.Data(model.simulate(200, seed=0).observations), [2, 0, 1]
    mixed = wh.HMM(model.transition, wh.Gaussian(model.emission.mean[order], 1), initial=model.initial[order])
    objective = Objective(mixed._process, data, Settings(fixed={"initial": None}))
    run = OptimiserRun(objective, objective.start())
    assert not renumber(run, matching_order(run, model._process), is_start_derived=False)
    assert renumber(run, matching_order(run, model._process), is_start_derived=True)
    assert_allclose(run.point.values["emission.mean"], [0, 4, 8])
    assert_allclose(run.point.values["initial"], model.initial)


def test_two_states_that_resemble_one_get_a_number_each():
    known, found = np.eye(3)[[0] * 6 + [1] * 3 + [2]], np.eye(3)[[2] * 6 + [0] * 4]
    assert best_assignment(known, found).tolist() == [2, 0, 1]


def test_refusals(tmp_path):
    fit = wh.fit([3, 5, 4, 4], 1, wh.Poisson)
    with pytest.raises(wh.DataError, match="several sequences"):
        fit.bootstrap(5, "sequences")
    with pytest.raises(wh.ModelError, match="'parametric' or 'sequences'"):
        fit.bootstrap(5, "blocks")
    with pytest.raises(wh.ModelError, match="n is 1"):
        fit.bootstrap(1)
    with pytest.raises(wh.DataError, match="draws at most"):
        wh.fit(wh.Data([3, 5], weights=[1e12]), 1, wh.Poisson).bootstrap(2)
    fit.save(path := tmp_path / "fit.json")
    with pytest.raises(wh.ModelError, match="A bootstrap needs the data"):
        wh.load_fit(path).bootstrap(5)
    fit.bootstrap(3).save(path)
    saved = json.loads(path.read_text())
    for change in ({"draws": 3}, {"draws": {}}, {"labels": []}, {"version": 99}, {"result": "Fit"}, {"models": [1]}):
        path.write_text(json.dumps(saved | change))
        with pytest.raises(wh.ModelError, match=r"fit\.json"):
            wh.load_fit(path)
