"""Streams and partitions refuse the same gaps as data in memory."""

import numpy as np
import polars as pl
import pytest
from partitioned import cut_at

import wonham as wh

TWO = [[0.95, 0.05], [0.1, 0.9]]
TOO_MANY = "rows between them would be ignored"
ONE = wh.Autoregressive([[0.2], [0.2]], intercept=[0, 8], std=1)
BOTH = wh.Autoregressive(np.full((2, 2, 2, 2), 0.1), intercept=[[0, 0], [3, 3]], covariance=np.eye(2))
MODELS = {
    "every other row": (wh.HMM(TWO, ONE), np.s_[100::2]),
    "a dead channel": (wh.HMM(TWO, BOTH), np.s_[100:, 1]),
    "a part": (wh.HMM(TWO, wh.Joint({0: wh.Gaussian([0, 1], 1), 1: ONE})), np.s_[100::2, 1]),
    "a path": (wh.HMM(wh.Rates([[-1, 1], [1, -1]]), wh.Diffusion([-1, 1], 1)), np.s_[100::2]),
}


@pytest.mark.parametrize("case", MODELS)
def test_every_route_refuses_at_the_same_place(case):
    (model, missing), times = MODELS[case], np.arange(200.0)
    y = np.array(model.simulate(200, times=times, seed=0).observations)
    y[missing] = np.nan
    with pytest.raises(wh.DataError, match=TOO_MANY) as whole:
        model.filter(wh.Data(y, times=times))
    place = str(whole.value).split()[4]
    single, blocks = model.stream(), model.stream()
    with pytest.raises(wh.DataError, match=f"position {place}.*{TOO_MANY}"):
        [single.update(value, time=time) for value, time in zip(y, times, strict=True)]
    with pytest.raises(wh.DataError, match=TOO_MANY):
        [blocks.extend(wh.Data(y[at : at + 5], times=times[at : at + 5])) for at in range(0, 200, 5)]
    frame = pl.DataFrame(y.reshape(200, -1)).with_columns(t=times)
    with pytest.raises(wh.DataError, match=TOO_MANY):
        model.log_likelihood(cut_at(frame, range(10, 200, 10), time="t"))


def test_a_stream_goes_on_once_the_gaps_end():
    stream = wh.HMM(TWO, ONE).stream()
    with pytest.raises(wh.DataError, match=TOO_MANY):
        [stream.update(value) for value in [0, None] * 50]
    stream.extend([10, 10, 10])
    assert stream.update(10)[1] > 0.99
