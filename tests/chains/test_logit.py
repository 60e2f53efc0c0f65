import json
import pickle

import numpy as np
import polars as pl
import pytest
from fitted import PUSHED, gradient_error
from numpy.testing import assert_allclose, assert_array_equal
from places import SAVED
from scipy.special import logsumexp, softmax
from scipy.stats import norm

import wonham as wh

LEVELS = wh.Gaussian([0.0, 3.0], [1.0, 0.7])


def case(shared, name):
    folder = shared / "cases" / name
    return pl.read_csv(folder / f"{name}.csv"), json.loads((folder / "expected.json").read_text())["models"]


def pushed(length=400, seed=0):
    x = np.random.default_rng(seed).normal(size=length)
    return np.array(wh.HMM(PUSHED, LEVELS).simulate(length, inputs=x, seed=seed).observations), x


@pytest.mark.parametrize("start", [{}, {"initial": [0.2, 0.3, 0.5]}, {"before": 1}])
@pytest.mark.parametrize("rows", [7, 3000])
def test_it_is_the_chain_of_its_matrices(start, rows):
    random = np.random.default_rng(rows)
    intercept, slopes, x = random.normal(size=(3, 3)), random.normal(size=(3, 3, 2)), random.normal(size=(rows, 2))
    allowed = np.array([[1, 1, 0], [1, 0, 1], [1, 1, 1]], bool)
    matrices = softmax(np.where(allowed, intercept + np.einsum("ijp,tp->tij", slopes, x), -np.inf), axis=2)
    chain, emission = wh.Logit(intercept, slopes, allowed=allowed), wh.Gaussian([0, 1, 2], [1, 1, 1])
    assert_allclose(chain.at(x), matrices, atol=1e-14)
    ours = wh.HMM(chain, emission, **start)
    plain = wh.HMM(matrices, emission, **(start or {"initial": np.linalg.matrix_power(matrices[0], 2000)[0]}))
    data = wh.Data(y := random.normal(1, 2, rows), inputs=x)
    assert_allclose(ours.smooth(data).probabilities, plain.smooth(y).probabilities, atol=1e-10)
    assert_array_equal(ours.viterbi(data).indices, plain.viterbi(y).indices)
    assert gradient_error(ours, wh.Data(y, inputs=x + 5, lengths=[3, rows - 3])) < 1e-6


def test_odds_beyond_the_range_of_a_double():
    model = wh.HMM(PUSHED, wh.Gaussian([0, 100], [1, 1]), initial=0)
    moves = np.array([0, -2002.0])
    expected = norm.logpdf(0) + logsumexp(moves + norm.logpdf(100, [0, 100]))
    assert model.log_likelihood(wh.Data([0, 100], inputs=[None, -2000])) == pytest.approx(expected, rel=1e-13)


@pytest.mark.parametrize("outlier", [1e17, -9.97e36])
def test_a_vast_input_leaves_the_other_rows_alone(outlier):
    x = np.append(np.random.default_rng(0).normal(size=20), outlier)
    matrices = softmax(PUSHED.intercept + PUSHED.coefficients[..., 0] * x[:, None, None], axis=2)
    assert_allclose(PUSHED.at(x), matrices, rtol=1e-13)


@pytest.mark.parametrize(("unit", "offset"), [(1e-9, 0.0), (1e7, 0.0), (1.0, 1e6), (3600.0, 1.7e9)])
def test_units_and_offsets_change_nothing(unit, offset):
    y, x = pushed()
    plain, moved = (wh.fit(wh.Data(y, inputs=own), 2, transition=wh.Logit) for own in (x, x * unit + offset))
    assert moved.converged
    assert moved.log_likelihood == pytest.approx(plain.log_likelihood, abs=1e-6)
    assert_allclose(moved.model.transition.coefficients * unit, plain.model.transition.coefficients, atol=1e-4)
    errors = [fit.standard_errors()["transition.coefficients"] for fit in (plain, moved)]
    assert_allclose(errors[1] * unit, errors[0], rtol=1e-3)
    assert (np.abs(plain.model.transition.coefficients - PUSHED.coefficients) <= 3 * errors[0]).all()


def test_held_entries_stay():
    y, x = pushed()
    fit = wh.HMM(PUSHED, LEVELS).fit(wh.Data(y, inputs=x + 2), fixed="transition.intercept[0, 1]")
    assert fit.converged and fit.n_parameters == 7
    assert fit.model.transition.intercept[0].tolist() == [0, -2]
    one_way = wh.fit(wh.Data(y, inputs=x), 2, transition=wh.Logit.of(allowed=[[1, 1], [0, 1]]), initial="free")
    assert one_way.n_parameters == 7 and one_way.model.transition.at([1.0])[0, 1].tolist() == [0, 1]


@pytest.mark.parametrize("name", ["rt_covariate", "joint_covariate_one_sequence", "joint_covariate"])
def test_speed(shared, name):
    frame, models = case(shared, "speed")
    if name != "joint_covariate":
        frame = frame.with_columns((pl.col("Pacc") - pl.col("Pacc").mean()) / pl.col("Pacc").std(), series=1)
    emission = {"rt": wh.Gaussian} | ({} if name == "rt_covariate" else {"corr": wh.Categorical})
    data = wh.Data.from_frame(frame, columns=list(emission), by="series", inputs="Pacc").shift_inputs()
    fit, published = wh.fit(data, 2, emission, transition=wh.Logit, initial="free"), models[name]
    assert fit.log_likelihood == pytest.approx(published["loglik"]["value"], abs=1e-5)
    assert fit.n_parameters == published["n_parameters"]
    chain, parameters = fit.model.transition, published["parameters"]["value"]
    assert_allclose(chain.intercept @ [-1, 1], parameters["logit_to_state2_intercept"], atol=2e-3)
    assert_allclose(chain.coefficients[..., 0] @ [-1, 1], parameters["logit_to_state2_slope"], atol=5e-3)


@pytest.mark.parametrize("name", ["two_state", "three_state"])
def test_elk(shared, name):
    frame, models = case(shared, "elk")
    given = {key: np.array(value) for key, value in models[name]["parameters"]["value"].items()}
    states, mean, sd = len(given["initial"]), given["step_mean"], given["step_sd"]
    weights = np.zeros((2, states, states))
    weights[:, ~np.eye(states, dtype=bool)] = given["beta"]
    step = wh.ZeroInflated(wh.Gamma((mean / sd) ** 2, sd**2 / mean), given["zero_mass"])
    emission = wh.Joint({"step_km": step, "angle": wh.VonMises(given["angle_mean"], given["angle_concentration"])})
    model = wh.HMM(wh.Logit(*weights), emission, initial=given["initial"])
    data = wh.Data.from_frame(frame, columns=["step_km", "angle"], by="ID", inputs="dist_water_std")
    published = models[name]["loglik"]["value"]
    assert model.log_likelihood(data) == pytest.approx(published, abs=1e-7)
    if states == 2:
        assert (model.viterbi(data).indices[:25] + 1).tolist() == models[name]["viterbi_first_25"]["value"]
        smoothed = models[name]["smoothed_state1_first_6"]["value"]
        assert_allclose(model.smooth(data).probabilities[:6, 0], smoothed, atol=1e-6)
    families = {"step_km": wh.ZeroInflated.of(wh.Gamma), "angle": wh.VonMises}
    in_metres = wh.Data.from_frame(frame, columns=list(families), by="ID", inputs="dist_water")
    for fit in (
        model.fit(data, initial="free"),
        wh.fit(in_metres, states, families, transition=wh.Logit, initial="free"),
    ):
        assert fit.log_likelihood > published - 1e-6 and fit.n_parameters == models[name]["n_parameters"]


def test_inputs_are_found_by_name(tmp_path):
    y, x = pushed(100)
    frame = pl.DataFrame({"y": y, "note": ["a"] * 100, "x": x, "z": x[::-1]})
    data = wh.Data.from_frame(frame, inputs=["note", "x", "z"])
    fit = wh.fit(data, 2, transition=wh.Logit.of(inputs=["z", "x"]))
    assert "transition.coefficients[0, 1, x]" in fit.summary()
    fit.model.save(tmp_path / "model.toml")
    for model in (wh.load(tmp_path / "model.toml"), pickle.loads(pickle.dumps(fit.model))):
        assert model.input_columns == ("x", "z") and model.transition.inputs == ("z", "x")
        for inputs in (frame[["z", "x"]], frame[["x", "z"]].to_numpy(), {"z": x[::-1], "x": x}):
            assert model.log_likelihood(wh.Data(y, inputs=inputs)) == pytest.approx(fit.log_likelihood)
    with pytest.raises(wh.DataError, match="reads the inputs 'x', 'z', but the data has 1"):
        fit.model.filter(wh.Data(y, inputs=x))


def test_one_column_is_shifted():
    data = wh.Data([0, 0, 0, 0], lengths=[2, 2], inputs={"a": [1, 2, 3, 4], "b": [5, 6, 7, 8]})
    assert_array_equal(data.shift_inputs(columns="b").inputs, [[1, np.nan], [2, 5], [3, np.nan], [4, 7]])
    with pytest.raises(wh.DataError, match="'c'"):
        data.shift_inputs(columns="c")


def test_a_saved_chain_opens():
    model = wh.load(SAVED / "logit.toml")
    assert model.input_columns == ("wind",)
    assert_allclose(model.transition.at([2.0])[0], [[0.5, 0.5], [0, 1]])


@pytest.mark.parametrize(
    ("inputs", "message"),
    [
        (None, "reads 1 input a row, but the data has none"),
        ([0, 1, 2, None], "input at position 1 of sequence 1 .* is missing"),
        ([None, 1, 2, 3], "position 0 of sequence 0 is missing.*initial="),
        ({"x": [0, 1, np.inf, 2]}, "input 'x' at position 0 of sequence 1 .* is inf"),
        ([0, "high", 1, 2], "position 1 of sequence 0 is 'high'"),
        (np.ones((4, 2)), "has 2 without names. Say which"),
    ],
)
def test_bad_inputs(inputs, message):
    with pytest.raises(wh.DataError, match=message):
        wh.HMM(PUSHED, LEVELS).filter(wh.Data([0, 1, 2, 3], lengths=[2, 2], inputs=inputs))


def test_inputs_that_cannot_be_learnt_from():
    y, x = pushed(30)
    for inputs, message in [({"x": x, "one": x**0}, "'one' is constant"), ({"x": x, "f": 32 + 1.8 * x}, "collinear")]:
        with pytest.raises(wh.DataError, match=message):
            wh.fit(wh.Data(y, inputs=inputs), 2, transition=wh.Logit)
