import pickle
import pickletools

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_array_equal

import wonham as wh

MODEL = wh.HMM([[0.9, 0.1], [0.2, 0.8]], wh.Gaussian([0.0, 2.0], [1.0, 1.0]), states=["low", "high"])
VISITS = {
    "id": ["q", "p", "q", "p", "q"],
    "day": [5, 2, 3, 1, 1],
    "dose": [1.0, 2.0, 3.0, 4.0, 5.0],
    "level": [0.1, 2.2, None, 1.4, 0.5],
    "seen": ["low", None, None, "high", None],
}
ROLES = {"by": "id", "time": "day", "inputs": "dose", "label": "seen"}
CASES = {
    "list": lambda: wh.Data([0.5, None, 2.5, 1.0], lengths=[3, 0, 1], weights=[1, 2, 3]),
    "polars": lambda: wh.Data.from_frame(pl.DataFrame(VISITS), **ROLES).shift_inputs(),
    "pandas": lambda: wh.Data.from_frame(pd.DataFrame(VISITS, index=[9, 8, 7, 6, 5]), **ROLES),
    "part": lambda: wh.Data.from_frame(pl.DataFrame(VISITS), **ROLES).take([1]),
    "unnamed date index": lambda: wh.Data(pd.Series([0.5, 2.5], pd.date_range("2024-01-01", periods=2))),
}


def assert_names_only_the_package(pickled):
    texts = {text for _, text, _ in pickletools.genops(pickled) if isinstance(text, str)}
    assert {text for text in texts if text.startswith("wonham") and "(" not in text} == {"wonham"}


@pytest.mark.parametrize("case", CASES)
def test_data_comes_back_whole_from_a_pickle_that_names_no_module(case):
    data = CASES[case]()
    assert_names_only_the_package(pickled := pickle.dumps(data))
    twin = pickle.loads(pickled)
    for name in ("n_sequences", "lengths", "keys", "weights", "columns", "input_columns", "times", "inputs", "labels"):
        np.testing.assert_equal(getattr(twin, name), getattr(data, name))
    assert (twin.roles, twin.input_shifts, twin.place(1)) == (data.roles, data.input_shifts, data.place(1))
    assert MODEL.smooth(twin).to_frame().equals(MODEL.smooth(data).to_frame())


def test_the_partitions_of_an_array_are_pickled_as_the_array():
    parts = wh.scan(np.linspace(0, 2, 50), rows=20)
    expected = MODEL.filter(parts).probabilities
    assert_names_only_the_package(pickled := pickle.dumps(parts))
    twin = pickle.loads(pickled)
    assert twin.n_partitions == 3
    assert_array_equal(MODEL.filter(twin).probabilities, expected)
