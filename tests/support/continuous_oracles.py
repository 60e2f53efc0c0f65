"""Slow twins for chains in continuous time, built on SciPy's exponential."""

import numpy as np
import oracles
from numpy.testing import assert_allclose
from problems import assert_close_logs, assert_close_probabilities
from scipy.linalg import expm

from wonham.learn.objective import Objective, Settings


def generator_of(rates):
    rates = np.array(rates, float) * (1 - np.eye(len(rates)))
    return rates - np.diag(rates.sum(axis=1))


def random_generator(random, states, density=1.0):
    return generator_of(random.exponential(size=(states, states)) * (random.random((states, states)) < density))


def log_matrices(generators, times):
    """Of exp(generator * gap) into each row; there is one generator, or one for each row."""
    return oracles.log(expm(generators * np.diff(times, prepend=times[0])[:, None, None]).clip(0))


def check_verbs(model, data, moves, scores):
    parts = oracles.log(model.initial), moves, np.zeros(len(model.states)), scores
    expected, path = oracles.log_space(*parts), model.viterbi(data)
    assert_close_logs(model.log_likelihood(data), expected.log_likelihood)
    assert_close_probabilities(model.filter(data).probabilities, expected.filtered)
    assert_close_probabilities(model.smooth(data).probabilities, expected.smoothed)
    assert_close_logs([path.log_probability, oracles.path_log_probability(*parts, path.indices)], expected.best)
    return expected


def check_gradient(model, data):
    problem = Objective(model._process, data, Settings())
    centre = problem.vector.encode(problem.start())
    point = problem.evaluate(problem.vector.decode(centre))
    assert_close_logs(point.log_likelihood, model.log_likelihood(data))

    def height(step):
        return problem.evaluate(problem.vector.decode(centre + step)).objective

    slopes = [(height(step) - height(-step)) / 2e-6 for step in 1e-6 * np.eye(len(centre))]
    assert_allclose(problem.vector.pull(centre, point.values, problem.gradient(point)), slopes, rtol=2e-6, atol=2e-6)
