"""Chains that are too large. Each is cheap to describe, and is tried in a capped process that runs this file."""

import sys

import numpy as np
import pytest
from capped import print_refusals, refusals_of
from numpy.testing import assert_allclose

import wonham as wh
from wonham.chains.stationary import stationary_distribution

HEADROOM = 2**28  # bytes that the capped process may take beyond what it has after its imports


def flat(*shape):
    return np.broadcast_to(1 / shape[-1], shape)


def model(transition):
    return wh.HMM(transition, wh.Scores(), initial=0)


TOO_MUCH = {
    "dense": (lambda: model(flat(16_385, 16_385)), "16,384. Give a larger chain as a scipy.sparse"),
    "dense zeros": (lambda: model(np.broadcast_to(0.0, (10**6, 10**6))), "16,384"),
    "repeated rows": (lambda: model([[1e-5] * 10**5] * 10**5), "16,384"),
    "one long row": (lambda: model(flat(2, 10**10)), "16,384"),
    "four axes": (lambda: model(flat(999, 999, 999, 999)), "2,147,483,647"),
    "in a fit": (lambda: wh.fit([0.1, 2.0, 1.0], 2, wh.Gaussian, transition=flat(10**5, 10**5)), "16,384"),
    "stationary law": (lambda: stationary_distribution(flat(4097, 4097)), "4,096"),
    "a matrix a row": (lambda: model(flat(2**29, 2, 2)), "2,147,483,647"),
    "a list of matrices": (lambda: model([np.eye(100)] * 10**6), "2,147,483,647"),
    "one large step": (lambda: model(flat(1, 20_000, 20_000)), "16,384"),
    "actions": (lambda: wh.Switched(dict.fromkeys(range(3000), flat(1000, 1000))), "2,147,483,647"),
    "a later action": (lambda: wh.Switched({"a": np.eye(2), "b": flat(20_000, 20_000)}), "'b' has 20,000 states"),
    "logit": (lambda: wh.Logit(flat(1025, 1025), flat(1025, 1025)), "1,024"),
    "logit's inputs": (lambda: wh.Logit(np.eye(2), flat(2, 2, 2**30)), "2,147,483,647"),
    "rates": (lambda: wh.Rates(flat(10**5, 10**5)), "256"),
    "rates' inputs": (lambda: wh.Rates([[-1, 1], [1, -1]], coefficients=flat(2, 2, 2**30)), "2,147,483,647"),
}


def refusals():
    print_refusals(TOO_MUCH, HEADROOM)


@pytest.fixture(scope="module")
def messages():
    return refusals_of(__file__)


@pytest.mark.skipif(sys.platform != "linux", reason="needs Linux's resource limits")
@pytest.mark.parametrize("name", TOO_MUCH)
def test_too_much_is_refused_in_little_memory(messages, name):
    assert TOO_MUCH[name][1] in messages[name]


@pytest.mark.parametrize("states", [1, 2, 17, 40, 450])
def test_a_dense_stationary_law_is_right_in_its_smallest_entries(states):
    """Metropolis's rule gives the chain any law that is asked for."""
    random = np.random.default_rng(states)
    law, proposals = 10 ** random.uniform(-140, 0, states), random.random((states, states)) / states / 2
    matrix = (proposals + proposals.T) * np.minimum(1, law / law[:, None]) * (1 - np.eye(states))
    matrix += np.diag(1 - matrix.sum(axis=1))
    assert_allclose(wh.HMM(np.asfortranarray(matrix), wh.Scores()).initial, law / law.sum(), rtol=1e-12)


if __name__ == "__main__":
    wh.fit  # noqa: B018  # its imports take their share first
    refusals()
