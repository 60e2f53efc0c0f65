"""A model of five states for every emission family and every kind of chain, and data for it at any size."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

import wonham as wh

STATES = 5
# The main verbs, and the field of each one's result that holds its answer. A float's `real` is itself.
FIELDS = {"log_likelihood": "real", "filter": "probabilities", "smooth": "probabilities", "viterbi": "indices"}
SIZES = SMALL, MEDIUM, LARGE = 100, 100_000, 10_000_000
PATIENCE = 3.0  # seconds, beyond which a call on the large input is left out
_DRAWN = 100_000  # longer data repeats these rows
_RANDOM = np.random.default_rng(5)
_STEPS = np.arange(1.0, STATES + 1)
_MATRIX = 0.9 * np.eye(STATES) + 0.1 * _RANDOM.dirichlet(np.ones(STATES), STATES)
_GENERATOR = _MATRIX - np.eye(STATES)
_JUMPS = (1 - np.eye(STATES)) / (STATES - 1)
_GAUSSIAN = wh.Gaussian(1.5 * _STEPS, 1.0)
_FLAT = np.full(STATES, 1 / STATES)


class Entry(NamedTuple):
    transition: Any = _MATRIX  # or a function of the number of rows
    emission: Any = _GAUSSIAN
    extras: Callable[[int], dict[str, np.ndarray]] = lambda rows: {}  # the times and inputs of that many rows

    def model(self, rows: int) -> wh.HMM:
        transition = self.transition(rows) if callable(self.transition) else self.transition
        start = {"initial": 0 if isinstance(transition, wh.LeftToRight) else _FLAT}
        return wh.HMM(transition, self.emission, **start)

    def data(self, rows: int) -> wh.Data:
        drawn = min(rows, _DRAWN)
        y = self.model(drawn).simulate(drawn, seed=0, **self.extras(drawn)).observations[:drawn]
        return wh.Data(np.resize(y, (rows, *y.shape[1:])), **self.extras(rows))


def _inputs(rows: int) -> dict[str, np.ndarray]:
    return {"inputs": np.random.default_rng(1).normal(size=(rows, 2))}


def _actions(rows: int) -> dict[str, np.ndarray]:
    return {"inputs": np.random.default_rng(1).integers(2, size=rows)}


def _grid(rows: int) -> dict[str, np.ndarray]:
    return {"times": np.arange(rows) * 0.5}


def _irregular(rows: int) -> dict[str, np.ndarray]:
    return {"times": np.random.default_rng(1).exponential(size=rows).cumsum()}


def _stack(rows: int) -> np.ndarray:
    return np.resize([_MATRIX, _MATRIX @ _MATRIX], (rows, STATES, STATES))


_LAWS = _RANDOM.dirichlet(np.ones(6), STATES)
_SLOPES = _RANDOM.normal(0, 0.3, (STATES, 2))
FAMILIES = {
    "Gaussian": Entry(),
    "Categorical": Entry(emission=wh.Categorical(_LAWS)),
    "Bernoulli": Entry(emission=wh.Bernoulli(_STEPS / 6)),
    "Binomial": Entry(emission=wh.Binomial(_STEPS / 6, 20)),
    "Multinomial, 6 channels": Entry(emission=wh.Multinomial(_LAWS, 10)),
    "Poisson": Entry(emission=wh.Poisson(_STEPS**2)),
    "NegativeBinomial": Entry(emission=wh.NegativeBinomial(_STEPS**2, 8)),
    "Exponential": Entry(emission=wh.Exponential(3**_STEPS)),
    "Gamma": Entry(emission=wh.Gamma(3 + _STEPS, _STEPS)),
    "LogNormal": Entry(emission=wh.LogNormal(_STEPS, 0.7)),
    "Weibull": Entry(emission=wh.Weibull(1 + _STEPS, _STEPS)),
    "Beta": Entry(emission=wh.Beta(3 * _STEPS, 3 * _STEPS[::-1])),
    "StudentT": Entry(emission=wh.StudentT(1.5 * _STEPS, 1, 5)),
    "VonMises": Entry(emission=wh.VonMises(_STEPS - 3, 4)),
    "ZeroInflated Poisson": Entry(emission=wh.ZeroInflated(wh.Poisson(_STEPS**2), 0.2)),
    "MultivariateGaussian, 3 channels": Entry(
        emission=wh.MultivariateGaussian(_RANDOM.normal(size=(STATES, 3)), np.resize(np.eye(3) + 0.3, (STATES, 3, 3)))
    ),
    "Mixture of 2 Gaussians": Entry(
        emission=wh.Mixture(np.full((STATES, 2), 0.5), [_GAUSSIAN, wh.Gaussian(1.5 * _STEPS, 2.0)])
    ),
    "Joint, Gaussian and Poisson": Entry(emission=wh.Joint({0: _GAUSSIAN, 1: wh.Poisson(_STEPS**2)})),
    "Regression, 2 inputs": Entry(emission=wh.Regression(1.5 * _STEPS, _SLOPES, 1.0), extras=_inputs),
    "Poisson Regression, 2 inputs": Entry(
        emission=wh.Regression(0.6 * _STEPS, _SLOPES, response="poisson"), extras=_inputs
    ),
    "Autoregressive, order 2": Entry(emission=wh.Autoregressive(_SLOPES / 2, intercept=1.5 * _STEPS, std=1.0)),
    "Diffusion": Entry(wh.Rates(_GENERATOR), wh.Diffusion(2 * _STEPS, 1.0, increments=True), _grid),
    "Events": Entry(wh.Rates(_GENERATOR), wh.Events(_STEPS / 2), _irregular),
}
CHAINS = {
    "a matrix a row": Entry(_stack),
    "Switched": Entry(wh.Switched(dict(enumerate(_stack(2)))), extras=_actions),
    "Logit, 2 inputs": Entry(wh.Logit(np.log(_MATRIX), _RANDOM.normal(0, 0.3, (STATES, STATES, 2))), extras=_inputs),
    "Rates, equal gaps": Entry(wh.Rates(_GENERATOR), extras=_grid),
    "Rates, every gap its own": Entry(wh.Rates(_GENERATOR), extras=_irregular),
    "Banded": Entry(wh.Banded(STATES, [0.05, 0.9, 0.05])),
    "Ring": Entry(wh.Ring(STATES, [0.9, 0.1])),
    "SemiMarkov, Poisson(9)": Entry(wh.SemiMarkov(_JUMPS, wh.Poisson(np.full(STATES, 9)))),
}
