"""Results as printed tables and as frames."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import wonham as wh

STICKY = np.array([[0.9, 0.1], [0.2, 0.8]])
KINDS = wh.Categorical(STICKY, ["dry", "wet"])
MIXED = wh.HMM(STICKY, wh.Joint({"kind": KINDS, "count": wh.Poisson([1, 9]), "level": wh.Gaussian([0, 3], 1)}))


@pytest.mark.parametrize("backend", ["pandas", "polars", "pyarrow"])
def test_a_model_reads_the_frame_of_its_own_simulation(backend):
    drawn = MIXED.simulate(20, seed=0)
    frame = drawn.to_frame(backend)
    assert np.asarray(frame["count"]).dtype.kind == "i" and np.asarray(frame["level"]).dtype.kind == "f"
    data = wh.Data.from_frame(frame, columns=["level", "kind", "count"])
    assert MIXED.log_likelihood(data) == MIXED.log_likelihood(drawn.observations)


def test_channels_without_names_are_numbered():
    model = wh.HMM(STICKY, wh.Gaussian([[0, 1], [2, 3]], 1))
    assert model.simulate(2).to_frame().columns == ["state", "observation_0", "observation_1"]
    assert model.forecast(steps=1).to_frame().columns[-2:] == ["mean_0", "mean_1"]


def test_a_forecast_names_its_channels_and_has_no_mean_for_symbols():
    frame = MIXED.forecast(steps=1).to_frame(quantiles=[0.5])
    assert frame.columns[3:] == ["mean_count", "mean_level", "quantile 0.5_count", "quantile 0.5_level"]
    assert_allclose(frame.row(0)[3:5], [2 / 3 + 9 / 3, 1])


def test_dates_print_without_a_time_of_day():
    model, days = wh.HMM(STICKY, KINDS), pd.date_range("2020", periods=2)
    drawn = model.simulate(2, times=days)
    for text in (repr(drawn), drawn._repr_html_(), str(model.explain(drawn.data))):
        assert "2020-01-02" in text and "00:00" not in text
