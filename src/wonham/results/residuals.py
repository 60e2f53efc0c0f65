"""Pseudo-residuals: each observation's place in its distribution under the model, as a standard normal score."""

import numpy as np

from wonham.arrays import FloatArray, frozen
from wonham.data import Data
from wonham.emissions import Emission
from wonham.engine.chain import logarithm
from wonham.results.base import in_callers_order

_RAREST = 2.0**-53  # how near 1 a double can get; the lower tail stops there too


def given_the_others(predicted: FloatArray, log_beta: FloatArray) -> FloatArray:
    """The law of the state at each row, given every row but that one."""
    logs = logarithm(predicted) + log_beta
    weights = np.exp(logs - logs.max(axis=1, keepdims=True, initial=-1e308))
    totals = weights.sum(axis=1, keepdims=True)
    return np.divide(weights, totals, out=predicted.copy(), where=totals > 0)


def residuals(emission: Emission, data: Data, laws: FloatArray) -> FloatArray:
    """`laws` are in the caller's order. A value with a probability of its own takes the middle of its interval."""
    from scipy.special import ndtri

    below, upto = emission.cumulative(data)
    levels = np.einsum("tk,tkc->tc", laws, in_callers_order(data, (below + upto) / 2))
    scores = ndtri(np.clip(levels, _RAREST, 1 - _RAREST))
    return frozen(scores[:, 0] if scores.shape[1] == 1 else scores)
