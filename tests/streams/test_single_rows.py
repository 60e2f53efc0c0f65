"""A stream takes plain rows with inputs or times by a short way, which must agree with the filter of whole data."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose

import wonham as wh
from wonham.inference.tail import Tail

ROWS, RANDOM = 40, np.random.default_rng(0)
MATRIX, GENERATOR, LEVELS = [[0.9, 0.1], [0.2, 0.8]], [[-0.3, 0.3], [0.5, -0.5]], wh.Gaussian([0, 2], [1, 1])
X, TIMES = RANDOM.normal(size=(ROWS, 2)), RANDOM.exponential(size=ROWS).cumsum()
DATES = np.datetime64("2020-01-01", "us") + (TIMES * 1e11).astype("m8[us]")
SLOPES, LOGIT = [[0.3, -0.2], [0.1, 0.4]], wh.Logit([[0, -2], [-1, 0]], RANDOM.normal(size=(2, 2, 2)))
CASES = {
    "regression": (MATRIX, wh.Regression([0, 2], SLOPES, 1.0), {"inputs": X}),
    "one of two inputs": (MATRIX, wh.Regression([0, 2], [[0.3], [0.1]], 1.0, inputs=[1]), {"inputs": X}),
    "counts": (MATRIX, wh.Regression([0, 2], SLOPES, response="poisson"), {"inputs": X}),
    "lags": (MATRIX, wh.Autoregressive(SLOPES, intercept=[0, 2], std=1.0, coefficients=SLOPES), {"inputs": X}),
    "logit": (LOGIT, LEVELS, {"inputs": X}),
    "logit and lags": (LOGIT, wh.Autoregressive(SLOPES, intercept=[0, 2], std=1.0), {"inputs": X}),
    "rates": (wh.Rates(GENERATOR), LEVELS, {"times": TIMES}),
    "dates": (wh.Rates(GENERATOR, unit="day"), LEVELS, {"times": DATES}),
    "path": (wh.Rates(GENERATOR), wh.Diffusion([0, 2], 1.0), {"times": TIMES}),
    "increments": (wh.Rates(GENERATOR), wh.Diffusion([0, 2], 1.0, increments=True), {"times": TIMES}),
    "events": (wh.Rates(GENERATOR), wh.Events([0.5, 3]), {"times": TIMES}),
}


def prepared(case):
    transition, emission, extras = CASES[case]
    model = wh.HMM(transition, emission, initial=[0.5, 0.5])
    y = np.ones(ROWS) if case == "events" else np.array(model.simulate(ROWS, seed=0, **extras).observations, float)
    ((name, column),) = extras.items()
    return model, y, extras, [{"time" if name == "times" else name: value} for value in column]


@pytest.mark.parametrize("has_gaps", [False, True])
@pytest.mark.parametrize("case", CASES)
def test_updates_agree_with_the_filter_and_resume_bit_for_bit(case, has_gaps):
    model, y, extras, keywords = prepared(case)
    if has_gaps and "lags" not in case and case != "path":  # a stream cannot look past a gap in the rows it depends on
        y[[5, 6, 21]] = np.nan
    data, live, resumed = wh.Data(y, **extras), model.stream(lag=3), model.stream(lag=3)
    for value, given, expected in zip(y, keywords, model.filter(data).probabilities, strict=True):
        resumed = pickle.loads(pickle.dumps(resumed))
        found = live.update(value, **given)
        assert_allclose(found, expected, atol=1e-11)
        assert (resumed.update(value, **given) == found).all()
    assert_allclose(live.log_likelihood, model.log_likelihood(data), 1e-12)
    assert_allclose(live.lagged, model.smooth(data).probabilities[-4], atol=1e-11)


@pytest.mark.parametrize("case", CASES)
def test_plain_rows_build_no_data(case, monkeypatch):
    model, y, _, keywords = prepared(case)
    live = model.stream()
    for row in range(ROWS):
        if row == 3:
            monkeypatch.delattr(Tail, "window")
        live.update(y[row], **keywords[row])
    assert live.steps == ROWS


@pytest.mark.parametrize(
    ("case", "wrong", "message"),
    [
        ("regression", {"inputs": [1.0, np.nan]}, "missing"),
        ("regression", {"inputs": [1.0, 2.0, 3.0]}, "3"),
        ("regression", {}, "input"),
        ("logit", {"inputs": [np.inf, 0.0]}, "inf"),
        ("logit", {}, "input"),
        ("rates", {"time": 0.0}, "backwards"),
        ("rates", {}, "time"),
        ("increments", {"time": np.inf}, "inf"),
    ],
)
def test_a_wrong_row_is_still_refused_and_changes_nothing(case, wrong, message):
    model, y, extras, keywords = prepared(case)
    live = model.stream()
    for row in range(ROWS):
        if row == 10:
            with pytest.raises(wh.DataError, match=message):
                live.update(y[row], **wrong)
        live.update(y[row], **keywords[row])
    assert_allclose(live.log_likelihood, model.log_likelihood(wh.Data(y, **extras)), 1e-12)
