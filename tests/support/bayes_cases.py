"""Exact Bayesian answers for tiny cases: list every path, take the rows one at a time by SciPy's predictive laws."""

from itertools import product
from typing import Any, NamedTuple

import numpy as np
from scipy import stats
from scipy.special import logsumexp

import wonham as wh

NAN = np.nan
CHAIN_PRIORS = {"initial": np.array([1.0, 2.0]), "transition": np.array([[3.0, 1.0], [0.6, 2.0]])}


# Each returns the log predictive density of y, the prior after it, and the first parameter's mean before it.


def _categorical(y, concentration):
    law = concentration / concentration.sum()
    return np.log(law[int(y)]), [concentration + (np.arange(len(law)) == y)], law


def _multinomial(y, concentration):
    score = stats.dirichlet_multinomial.logpmf(y, concentration, y.sum())
    return score, [concentration + y], concentration / concentration.sum()


def _binomial(trials):
    return lambda y, a, b: (stats.betabinom.logpmf(y, trials, a, b), [a + y, b + trials - y], a / (a + b))


def _poisson(y, shape, rate):
    return stats.nbinom.logpmf(y, shape, rate / (rate + 1)), [shape + y, rate + 1], shape / rate


def _exponential(y, shape, rate):
    return stats.lomax.logpdf(y, shape, scale=rate), [shape + 1, rate + y], shape / rate


def _gaussian(y, mean, weight, dof, scale):
    score = stats.t.logpdf(y, dof, mean, np.sqrt(scale / dof * (1 + 1 / weight)))
    wider = scale + weight / (weight + 1) * (y - mean) ** 2
    return score, [(weight * mean + y) / (weight + 1), weight + 1, dof + 1, wider], mean


def _multivariate(y, mean, weight, dof, scale):
    df = dof - len(y) + 1
    score = stats.multivariate_t.logpdf(y, mean, scale / df * (1 + 1 / weight), df)
    wider = scale + weight / (weight + 1) * np.outer(y - mean, y - mean)
    return score, [(weight * mean + y) / (weight + 1), weight + 1, dof + 1, wider], mean


class Case(NamedTuple):
    family: Any
    step: Any
    y: list
    prior: dict
    by_channel: bool = False  # its channels are independent, and go missing one by one

    @property
    def priors(self):
        return CHAIN_PRIORS | {"emission": self.prior}

    def of_state(self, state, rows):
        """The log-probability of a state's rows, and the posterior mean of its first parameter."""
        fields, y = [np.array(own, float)[state] for own in self.prior.values()], np.array(self.y)
        if not self.by_channel:
            return self._in_turn(y, rows, fields)
        parts = [self._in_turn(y[:, at], rows, [own[at] for own in fields]) for at in range(y.shape[1])]
        return sum(part[0] for part in parts), np.array([part[1] for part in parts])

    def _in_turn(self, y, rows, fields):
        total = 0.0
        for value in y[rows]:
            if not np.isnan(value).any():
                score, fields, _ = self.step(value, *fields)
                total += score
        return total, self.step(y[0], *fields)[2]


_BETA = {"successes": [1, 3], "failures": [2.5, 0.7]}
_GAMMA = {"shape": [1.5, 4], "rate": [2, 1]}
_DIRICHLET = {"concentration": [[2, 1, 0.3], [0.5, 1, 2]]}
CASES = {
    "categorical": Case(wh.Categorical, _categorical, [0, 0, NAN, 2, 1], _DIRICHLET),
    "multinomial": Case(
        wh.Multinomial, _multinomial, [[2, 0, 0], [1, 1, 1], [NAN] * 3, [0, 1, 3], [0, 1, 0]], _DIRICHLET
    ),
    "bernoulli": Case(wh.Bernoulli, _binomial(1), [0, 1, NAN, 1, 0], _BETA),
    "binomial": Case(wh.Binomial.of(trials=4), _binomial(4), [0, 1, NAN, 4, 2], _BETA),
    "poisson": Case(wh.Poisson, _poisson, [0, 2, NAN, 5, 1], _GAMMA),
    "poisson channels": Case(
        wh.Poisson,
        _poisson,
        [[0, 1], [2, NAN], [NAN, NAN], [5, 2], [1, 3]],
        {"shape": [[1.5, 1], [4, 2]], "rate": [[2, 1], [1, 0.8]]},
        True,
    ),
    "exponential": Case(wh.Exponential, _exponential, [2.0, 0.5, NAN, 0.1, 0.7], _GAMMA),
    "gaussian": Case(
        wh.Gaussian,
        _gaussian,
        [-1.0, 0.2, NAN, 2.0, 0.9],
        {"mean": [-0.5, 1], "weight": [1, 2], "dof": [5, 6], "scale": [4, 3]},
    ),
    "gaussian channels": Case(
        wh.Gaussian,
        _gaussian,
        [[-1.0, 0], [0.2, NAN], [NAN, NAN], [2.0, 1], [0.9, -1]],
        {
            "mean": [[-0.5, 0], [1, 0.3]],
            "weight": [[1, 2], [2, 1]],
            "dof": [[5, 7], [6, 5]],
            "scale": [[4, 2], [3, 5]],
        },
        True,
    ),
    "multivariate": Case(
        wh.MultivariateGaussian,
        _multivariate,
        [[-1.0, 0], [0.2, 0.6], [NAN, NAN], [2.0, 1], [0.9, -1]],
        {
            "mean": [[-0.5, 0], [1, 0.3]],
            "weight": [1, 2],
            "dof": [6, 7],
            "scale": [[[4, 1], [1, 3]], [[5, -2], [-2, 4]]],
        },
    ),
}
LENGTHS = [3, 2]


def given_path(case, path):
    """log P(path, data), and the posterior means of the matrix and of the emission's first parameter."""
    first, moves, total = CHAIN_PRIORS["initial"].copy(), CHAIN_PRIORS["transition"].copy(), 0.0
    for row, state in enumerate(path):
        counts = first if row in (0, LENGTHS[0]) else moves[path[row - 1]]
        total += np.log(counts[state] / counts.sum())
        counts[state] += 1
    scores, means = zip(*(case.of_state(state, np.equal(path, state)) for state in range(2)), strict=True)
    return total + sum(scores), moves / moves.sum(axis=1, keepdims=True), np.array(means)


def exact(case):
    """The log evidence, and the posterior means of each row's state, the matrix and the emission's first parameter."""
    paths = np.array(list(product(range(2), repeat=len(case.y))))
    logs, *means = map(np.array, zip(*(given_path(case, path) for path in paths), strict=True))
    weights = np.exp(logs - logsumexp(logs))
    return logsumexp(logs), *(np.tensordot(weights, own, 1) for own in (np.eye(2)[paths], *means))


STICKY = np.full((3, 3), 0.05) + 0.85 * np.eye(3)
REGIMES = {
    "categorical": wh.Categorical([[0.8, 0.1, 0.05, 0.05], [0.05, 0.7, 0.2, 0.05], [0.05, 0.05, 0.1, 0.8]]),
    "poisson": wh.Poisson([1, 6, 15]),
    "exponential": wh.Exponential([20, 1, 0.05]),
    "gaussian": wh.Gaussian([0, 3, 6], [1, 1, 0.5]),
    "multivariate": wh.MultivariateGaussian([[0, 0], [3, 0], [6, 3]], [[1, 0.5], [0.5, 1]]),
}


def simulated(name, rows=500):
    return wh.HMM(STICKY, REGIMES[name]).simulate(rows, seed=1)
