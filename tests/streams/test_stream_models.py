"""Each of the library's own kinds of model, streamed and read in blocks, against its verbs on the whole data."""

import pickle

import numpy as np
import polars as pl
import pytest
from command_line import assert_blocks_give_the_whole, reads_inputs
from numpy.testing import assert_allclose
from problems import assert_close_logs, assert_close_probabilities

import wonham as wh

ROWS = 200
STICKY, RATES, LEVELS = np.array([[0.9, 0.1], [0.2, 0.8]]), [[-1, 1], [2, -2]], wh.Gaussian([0, 1], [1, 2])
LOGIT = wh.Logit(np.log(STICKY), [[0, 1], [-1, 0]])
LAGS, START = [[0.5, 0.1], [-0.2, 0.3]], [0.4, 0.6]
MODELS = {
    "logit": wh.HMM(LOGIT, LEVELS),
    "rates": wh.HMM(wh.Rates(RATES), LEVELS),
    "rates with covariates": wh.HMM(wh.Rates(RATES, coefficients=[[[0], [1]], [[-1], [0]]]), LEVELS, initial=START),
    "diffusion": wh.HMM(wh.Rates(RATES), wh.Diffusion([-1, 1], 2)),
    "events": wh.HMM(wh.Rates(RATES), wh.Events([1, 5])),
    "durations": wh.HMM(wh.SemiMarkov([[0, 1], [1, 0]], [[0.2, 0.3, 0.5], [0.6, 0.3, 0.1]]), LEVELS, initial=START),
    "regression": wh.HMM(STICKY, wh.Regression([0, 1], [[1], [-1]], [1, 2])),
    "autoregression": wh.HMM(STICKY, wh.Autoregressive(LAGS, intercept=[0, 1], std=[1, 2])),
    "mean-adjusted": wh.HMM(STICKY, wh.Autoregressive(LAGS, mean=[0, 1], std=[1, 2])),
    "mean-adjusted, logit": wh.HMM(LOGIT, wh.Autoregressive(LAGS, mean=[0, 1], std=[1, 2]), before=0),
}
each_model = pytest.mark.parametrize("kind", MODELS)


def feed(kind):
    rng = np.random.default_rng(3)
    y = np.ones(ROWS) if kind == "events" else rng.normal(0.5, 1.5, ROWS)
    y[[7, 20, 21, 100, 171]] = np.nan
    return y, rng.choice([0.25, 0.5, 2], ROWS).cumsum(), rng.choice([-1.0, 0.5], ROWS)


def part(kind, start, stop):
    y, times, inputs = (whole[start:stop] for whole in feed(kind))
    return wh.Data(y, times=times, inputs=inputs)


@each_model
def test_a_stream_gives_the_answers_of_the_verbs(kind):
    model, rows, past, ahead = (
        MODELS[kind],
        list(zip(*feed(kind), strict=True)),
        part(kind, 0, 190),
        part(kind, 190, 193),
    )
    live = model.stream(lag=2)
    laws = [live.update(y, time=time, inputs=given) for y, time, given in rows[:22]]
    laws += list(live.extend(part(kind, 22, 171)))
    live = pickle.loads(pickle.dumps(live))
    laws += [live.update(y, time=time, inputs=given) for y, time, given in rows[171:190]]
    assert_close_probabilities(laws, model.filter(past).probabilities)
    assert_close_logs(live.log_likelihood, model.log_likelihood(past))
    assert_close_probabilities(live.lagged, model.smooth(past).probabilities[-3])
    future = {"steps": 3, "times": ahead.times, "inputs": ahead.inputs}
    found, expected = live.forecast(**future), model.forecast(past, **future)
    assert_close_probabilities(found.probabilities, expected.probabilities)
    if kind not in ("events", "diffusion"):
        assert_allclose(found.mean, expected.mean, atol=1e-9)


@each_model
def test_a_file_in_blocks_gives_the_answers_of_the_whole(kind, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    MODELS[kind].save("model.json")
    ids = np.random.default_rng(4).integers(12, size=ROWS)
    pl.DataFrame(dict(zip("ytu", feed(kind), strict=True), id=ids)).fill_nan(None).write_csv("log.csv")
    inputs = "--input u" * reads_inputs(MODELS[kind])
    assert_blocks_give_the_whole(f"model.json log.csv -c y --time t {inputs} --by id", 500, monkeypatch)


def test_inputs_may_be_named_in_any_order():
    model = wh.HMM(wh.Logit(np.log(STICKY), [[[0, 0], [1, 2]], [[3, 1], [0, 0]]], ["dose", "age"]), LEVELS, before=0)
    frame = pl.DataFrame({"y": [0.5, 1.0, 2.0], "age": [1.0, 0.0, -1.0], "dose": [0.0, 1.0, 0.5]})
    data, live = wh.Data.from_frame(frame, inputs=["age", "dose"]), model.stream()
    laws = [live.update(0.5, inputs={"age": 1.0, "dose": 0.0}), live.update(1.0, inputs=[1.0, 0.0])]
    laws += list(live.extend(wh.Data.from_frame(frame[2:], inputs=["age", "dose"])))
    assert_close_probabilities(laws, model.filter(data).probabilities)
    with pytest.raises(wh.DataError, match="reads the inputs 'dose', 'age', not 'dose'"):
        live.update(0.0, inputs={"dose": 1.0})


@pytest.mark.parametrize("rows", [1, 2, 7])
@pytest.mark.parametrize("y", ["abbababbaabc", "abbababbaabb", "abbabacbaabc"])
def test_a_long_array_with_an_end_is_scored_the_same_in_blocks(y, rows, monkeypatch):
    """Only the state that emits c may end the sequence, and it must."""
    emission = wh.Categorical([[0.3, 0.7, 0], [0.6, 0.4, 0], [0, 0, 1]], symbols=list("abc"))
    model = wh.HMM([[0.8, 0.1, 0.1], [0.2, 0.7, 0.1], [0, 0, 0]], emission, initial=0, end=[0, 0, 1])
    whole = model.log_likelihood(list(y))
    assert np.isfinite(whole) == (y.find("c") == len(y) - 1)
    monkeypatch.setattr("wonham.inference.blocks._CONVERTED_AT_ONCE", 3 * rows)
    assert model.log_likelihood(list(y)) == pytest.approx(whole, rel=1e-12)
