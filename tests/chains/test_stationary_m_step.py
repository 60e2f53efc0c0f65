"""A stationary start couples the rows of the matrix, and EM must still climb to the maximum that the gradient finds."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.sparse import csr_array

import wonham as wh

STICKY = np.array([[0.9, 0.06, 0.04], [0.1, 0.85, 0.05], [0.02, 0.08, 0.9]])
EVEN, LEVELS = np.full((3, 3), 1 / 3), wh.Gaussian([0, 4, 8], [1, 1, 1])
CYCLE = np.array([[0.6, 0.4, 0], [0, 0.6, 0.4], [0.4, 0, 0.6]])
CASES = {
    "dense": ({"transition": EVEN}, {}),
    "zeros": ({"transition": CYCLE}, {}),
    "sparse": ({"transition": csr_array(CYCLE)}, {}),
    "end": ({"transition": 0.9 * EVEN, "end": [0.1] * 3}, {}),
    "held": ({"transition": EVEN}, {"fixed": {"transition[0, 1]": 0.2}}),
    "pseudocounts": ({"transition": EVEN}, {"pseudocount": {"transition": 0.5}}),
    "switched": ({"transition": wh.Switched({0: EVEN, 1: CYCLE})}, {}),
}


def sequences(count, length):
    """They begin far from the stationary distribution, so that the start pulls hard on the matrix."""
    truth = wh.HMM(STICKY, LEVELS, initial=[0.7, 0.2, 0.1])
    y = np.concatenate([truth.simulate(length, seed=seed).observations for seed in range(count)])
    return y, [length] * count


@pytest.mark.parametrize(("count", "length"), [(1, 300), (150, 4)])
@pytest.mark.parametrize("case", CASES)
def test_em_reaches_the_maximum_that_the_gradient_finds(case, count, length):
    (parts, restrictions), (y, lengths) = CASES[case], sequences(count, length)
    data = wh.Data(y, lengths=lengths, inputs=np.arange(len(y)) // 3 % 2 if case == "switched" else None)
    model = wh.HMM(emission=LEVELS, **parts)
    em, gradient = (model.fit(data, method=way, tolerance=1e-11, **restrictions) for way in ("em", "quasi-newton"))
    assert em.converged
    assert_allclose(em.log_likelihood, gradient.log_likelihood, atol=1e-4)
    assert_allclose(em.model.log_likelihood(data), em.log_likelihood)
    assert case == "pseudocounts" or np.diff(em.history).min() > -1e-9


def test_it_takes_about_as_many_passes_as_a_given_start():
    y, lengths = sequences(100, 10)
    data = wh.Data(y, lengths=lengths)
    stationary, given = (wh.HMM(EVEN, LEVELS).fit(data, initial=rule) for rule in ("stationary", "free"))
    assert len(stationary.history) <= 2 * len(given.history)


@pytest.mark.parametrize("seed", range(4))
def test_em_goes_on_in_a_long_band_whose_stationary_distribution_is_very_uneven(seed):
    random, states = np.random.default_rng(seed), 60
    moves = np.triu(np.tril(random.dirichlet(np.ones(states), states) + 0.5 / states, 1), -1)
    matrix = 0.7 * np.eye(states) + 0.3 * moves / moves.sum(axis=1, keepdims=True)
    model = wh.HMM(matrix, wh.Gaussian(states * random.normal(size=states), np.ones(states)))
    data = wh.Data.from_sequences([model.simulate(300, seed=random).observations for _ in range(4)])
    em = model.fit(data, method="em", max_iterations=8, tolerance=0)
    assert len(em.history) == 9
    assert np.diff(em.history).min() > -1e-9
    assert model.fit(data).log_likelihood >= em.log_likelihood
