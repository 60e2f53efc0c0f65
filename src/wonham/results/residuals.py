"""Pseudo-residuals: each observation's place in its distribution under the model, as a standard normal score."""

import numpy as np

from wonham.arrays import FloatArray, frozen
from wonham.data import Data
from wonham.engine import inference
from wonham.engine.chain import logarithm
from wonham.errors import ModelError
from wonham.process import Process
from wonham.results.base import in_callers_order
from wonham.transitions.stationary import going_on

_RAREST = 2.0**-53  # how near 1 a double can get; the lower tail stops there too


def _given_the_others(predicted: FloatArray, log_beta: FloatArray) -> FloatArray:
    """The law of the state at each row, given every row but that one."""
    logs = logarithm(predicted) + log_beta
    weights = np.exp(logs - logs.max(axis=1, keepdims=True, initial=-1e308))
    totals = weights.sum(axis=1, keepdims=True)
    return np.divide(weights, totals, out=predicted.copy(), where=totals > 0)


def residuals(process: Process, data: Data, laws: FloatArray, log_beta: FloatArray | None) -> FloatArray:
    """`laws` are the predictions, in the caller's order; with `log_beta` the later rows count too.

    A value with a probability of its own takes the middle of its interval.
    """
    from scipy.special import ndtri

    below, upto = process.emission.cumulative(data)
    if log_beta is not None:
        if process.emission.feeds_back:
            raise ModelError("In an autoregression the later rows depend on each observation, so use given='past'.")
        laws = _given_the_others(laws, log_beta)
    elif upto.shape[1] != laws.shape[1]:  # the emission tells histories of states apart
        logs = inference.log_predicted(process.trellis(data))[0]
        laws = in_callers_order(data, going_on(np.exp(logs - logs.max(axis=1, keepdims=True))))
    levels = np.einsum("tk,tkc->tc", laws, in_callers_order(data, (below + upto) / 2))
    scores = ndtri(np.clip(levels, _RAREST, 1 - _RAREST))
    return frozen(scores[:, 0] if scores.shape[1] == 1 else scores)
