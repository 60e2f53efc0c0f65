"""A result keeps its own copy of the rows, unless they were put together for it and so nobody else can change them."""

import numpy as np
import pandas as pd
import pytest

import wonham as wh


@pytest.mark.parametrize(
    ("make", "is_shared"),
    [
        (wh.Data, False),
        (lambda y: wh.Data.from_sequences([y]), True),
        (lambda y: wh.Data.from_sequences([y[:4], y[4:]]), True),
        (lambda y: wh.Data.from_frame(pd.DataFrame(y, copy=False), columns=[0, 1]), True),
        (lambda y: wh.Data.from_sequences([y]).replaced(values=y), False),
    ],
)
def test_a_copy_never_shares_the_callers_array(make, is_shared):
    y = np.random.default_rng(0).normal(size=(10, 2))
    data = make(y)
    assert (data.copy().values is data.values) == is_shared
    assert not np.shares_memory(data.copy().values, y)
