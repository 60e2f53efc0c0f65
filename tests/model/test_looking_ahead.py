"""What a forecast keeps of long data, and what it and the predictions take on the way."""

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from campaign import Trial
from matplotlib import dates
from memory import peak_of
from numpy.testing import assert_allclose, assert_array_equal
from problems import assert_close_probabilities

import wonham as wh

ROWS, STATES = 200_000, 16
MATRIX = 0.5 * np.eye(STATES) + 0.5 / STATES
LEVELS = wh.Gaussian(np.arange(STATES), 1)


def test_a_forecast_keeps_no_copy_of_long_data():
    model, y = wh.HMM([[0.9, 0.1], [0.2, 0.8]], wh.Gaussian([0, 1], 1)), np.zeros(10 * ROWS)
    assert peak_of(lambda: model.forecast(y, steps=3)) < peak_of(lambda: model.log_likelihood(y)) + y.nbytes / 10


def test_a_forecast_of_a_varying_chain_keeps_no_law_for_each_row():
    model, data = wh.HMM(wh.Switched({0: MATRIX}), LEVELS), wh.Data(np.zeros(ROWS), inputs=np.zeros(ROWS, int))
    assert peak_of(lambda: model.forecast(data, steps=1, inputs=[0])) < 8 * ROWS * STATES
    last = model.filter(data).probabilities[-1]
    assert_allclose(model.forecast(data, steps=1, inputs=[0]).probabilities[0], last @ MATRIX)


def test_predictions_take_one_table():
    filtered = wh.HMM(MATRIX, LEVELS).filter(np.random.default_rng(0).normal(size=ROWS))
    assert peak_of(lambda: filtered[0].predicted) < 1.1 * 8 * ROWS * STATES
    assert_allclose(filtered.predicted[1:], filtered.probabilities[:-1] @ MATRIX)


@pytest.mark.parametrize("numbers", [1, 40])
@pytest.mark.parametrize(
    ("emission", "chain"), [("poisson", "semi-Markov table"), ("hamilton", "ending"), ("gamma", "logit")]
)
def test_predictions_carry_from_one_stretch_to_the_next(emission, chain, numbers, monkeypatch):
    trial = Trial(emission, chain, 0, [[0, 9, 0, 1, 24, 2]]).draw()
    monkeypatch.setattr("wonham.results.probabilities._BLOCK", numbers)
    expected = np.concatenate([trial.truth(rows).predicted for rows in trial.seen if len(rows.x)])
    assert_close_probabilities(trial.model.filter(trial.data).predicted, expected[trial.order])


def test_the_rows_kept_are_each_sequences_last_and_safe_from_the_caller():
    model, y = wh.HMM(MATRIX, LEVELS), np.random.default_rng(0).normal(size=4000)
    forecast, expected = model.forecast(wh.Data(y, lengths=[3, 0, 3997]), steps=600), y.copy()
    y[:] = 0
    assert_array_equal(forecast[0].plot().axes[0].lines[0].get_ydata(), expected[:3])
    assert_array_equal(forecast[2].plot().axes[0].lines[0].get_ydata(), expected[-1000:])


def test_the_rows_kept_have_their_dates():
    series = pd.Series(0.0, pd.date_range("2000", periods=3000))
    forecast = wh.HMM(MATRIX, LEVELS).forecast(series, steps=2)
    assert_array_equal(forecast.plot().axes[0].lines[0].get_xdata(), dates.date2num(series.index[-30:]))
    assert isinstance(forecast.to_frame(), pd.DataFrame)


def test_a_chain_that_must_end_says_so_whatever_its_emission():
    lags = wh.Autoregressive([[0.5], [0.1]], intercept=[0, 2], std=[1, 1])
    with pytest.raises(wh.ModelError, match="certain to end before step 2"):
        wh.HMM([[0, 1], [0, 0]], lags, initial=0, end=[0, 1]).forecast([0.5], steps=3)


@pytest.mark.parametrize("backend", ["pandas", "polars", "pyarrow"])
@pytest.mark.parametrize("form", [pd.DatetimeIndex, pd.Series, list, pa.array, pl.from_pandas])
def test_times_to_come_keep_their_zone(form, backend):
    hours = pd.date_range("2024-03-30 23:00", periods=6, freq="h", tz="Europe/Paris")  # over a change of the clocks
    model = wh.HMM(wh.Rates([[-1, 1], [1, -1]], unit="hour"), wh.Gaussian([0, 1], 1))
    ahead = model.forecast(wh.Data([0.0, 1.0], times=hours[:2]), steps=4, times=form(hours[2:]))
    found = pa.table(ahead.to_frame(backend))["time"]
    assert (found.type.tz, found.to_pylist()) == ("Europe/Paris", hours[2:].tolist())
    assert "2024-03-31 03:00:00+02:00" in repr(ahead)
