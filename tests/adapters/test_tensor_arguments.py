"""Tensors as the data and the parameters of ordinary calls."""

import numpy as np
import pytest
import torch
from numpy.testing import assert_equal

import wonham as wh

# Every number here is exact in bfloat16.
MATRIX, Y = [[0.5, 0.5], [0.25, 0.75]], [0, 1, 2, 3, 0.5, 2]
MODEL = wh.HMM(MATRIX, wh.Gaussian([0, 2], 1))
KINDS = {
    "needs a gradient": lambda values: torch.tensor(values, dtype=torch.float64, requires_grad=True) * 1,
    "bfloat16": lambda values: torch.tensor(values, dtype=torch.bfloat16),
}
CALLS = {
    "data": lambda given: MODEL.log_likelihood(given(Y)),
    "a list of rows": lambda given: MODEL.log_likelihood(list(given(Y))),
    "sequences": lambda given: MODEL.log_likelihood(wh.Data.from_sequences([given(Y), given(Y[:2])])),
    "lengths, weights": lambda given: MODEL.log_likelihood(wh.Data(Y, lengths=given([2, 4]), weights=given([1, 3]))),
    "labels": lambda given: MODEL.log_likelihood(wh.Data(Y, labels=given([0, 1, 1, 0, 0, 1]))),
    "times, rates": lambda given: wh.HMM(wh.Rates(given([[-1, 1], [2, -2]])), MODEL.emission).log_likelihood(
        wh.Data(Y, times=given([0, 1, 2, 4, 5, 8]))
    ),
    "scores": lambda given: wh.HMM(MATRIX, wh.Scores()).log_likelihood(given([[0, -1], [-2, 0]])),
    "parameters": lambda given: wh.HMM(
        given(MATRIX), wh.Gaussian([given(0), given(2)], given(1)), initial=given([0.5, 0.5])
    ).log_likelihood(Y),
    "update": lambda given: MODEL.stream().update(given(1)),
    "extend": lambda given: np.asarray(MODEL.stream().extend(given(Y))),
}


@pytest.mark.parametrize("kind", KINDS.values(), ids=KINDS)
@pytest.mark.parametrize("call", CALLS.values(), ids=CALLS)
def test_a_tensor_is_read_as_its_values(call, kind):
    assert_equal(call(kind), call(lambda values: np.array(values, float)[()]))


def test_a_tensor_without_values_is_refused():
    with pytest.raises(wh.DataError, match="cannot be read"):
        MODEL.log_likelihood(torch.ones(3, device="meta"))
    with pytest.raises(wh.ModelError, match="cannot be read"):
        wh.Poisson(torch.ones(3).to_sparse())


@pytest.mark.filterwarnings(r"ignore:.*torch\.jit\.script")
def test_the_verbs_run_inside_compiled_code():
    def decode(y):
        return MODEL.log_likelihood(y * 2), MODEL.viterbi(y * 2).indices, MODEL.smooth(y * 2).probabilities

    assert_equal(torch.compile(decode, backend="eager")(torch.tensor(Y)), decode(torch.tensor(Y)))
