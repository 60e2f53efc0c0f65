"""What carries names is read by them, or refused: never silently by position."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import wonham as wh

STATES = ["wet", "dry"]
MOVES = pd.DataFrame([[0.9, 0.1], [0.3, 0.7]], index=STATES, columns=STATES)
LEVELS = wh.Gaussian([0, 3], 1)


def test_a_series_of_shares_is_read_by_its_index():
    assert_allclose(
        wh.HMM(MOVES, LEVELS, states=STATES, initial=pd.Series({"dry": 0.8, "wet": 0.2})).initial, [0.2, 0.8]
    )
    assert_allclose(wh.HMM(MOVES, LEVELS, states=STATES, before=pd.Series({"dry": 1.0})).initial, [0.3, 0.7])
    assert_allclose(wh.HMM(MOVES, LEVELS, states=[1, 0], initial=pd.Series([0.8, 0.2])).initial, [0.8, 0.2])


def test_a_frame_of_moves_in_another_order_is_refused():
    with pytest.raises(wh.ModelError, match="order 'dry', 'wet', but the states are 'wet', 'dry'"):
        wh.HMM(MOVES.iloc[::-1, ::-1], LEVELS, states=STATES)
    with pytest.raises(wh.ModelError, match="order 'wet', 'dry', but the states are 'dry', 'wet'"):
        wh.fit([0.0, 1.0, 3.0], ["dry", "wet"], transition=MOVES)
    with pytest.raises(wh.ModelError, match="rows 'wet', 'dry' but the columns 'dry', 'wet'"):
        wh.HMM(MOVES.iloc[:, ::-1], LEVELS)


def test_a_stream_reads_a_row_by_name():
    frame = pd.DataFrame(np.random.default_rng(0).normal([0, 3, 1, 5], size=(40, 4)), columns=[*"abuv"])
    data = wh.Data.from_frame(frame, columns=["a", "b"], inputs=["u", "v"])
    chain = wh.Logit(np.zeros((2, 2)), [[[0, 0], [1, 0]], [[-1, 0.2], [0, 0]]])
    model = wh.HMM(chain, wh.Gaussian([[0, 3], [1, 2]], 1), initial=[0.5, 0.5]).fit(data, max_iterations=1).model
    for form in (dict, pd.Series):
        live = model.stream()
        laws = [live.update(form(row), inputs=form(row)) for _, row in frame.iloc[:3, ::-1].iterrows()]
        assert_allclose(laws, model.filter(data).probabilities[:3])
    with pytest.raises(wh.DataError, match="columns 'a', 'b', but the row has 'a', 'u'"):
        live.update(frame.iloc[3][["a", "u"]], inputs=[0, 0])


@pytest.mark.parametrize("labels", [["x", None, "y", "x"], [2, None, 1, 2], [True, None, False, True], [3, 1, 1, 2]])
def test_labels_come_back_in_the_callers_order(labels):
    data = wh.Data.from_frame(pd.DataFrame({"y": 0.0, "id": [1, 2, 1, 2], "s": labels}), by="id", label="s")
    assert data.labels.tolist() == labels
    assert not any(isinstance(label, float) for label in data.labels)
    assert data[1].labels.tolist() == labels[1::2]
    assert data.without_labels().labels is None


def test_a_forecast_answers_in_the_library_of_its_data():
    forecast = wh.HMM(MOVES, LEVELS).forecast(pd.Series([0.1, 2.9]), steps=2)
    assert isinstance(forecast.to_frame(), pd.DataFrame)
