"""Pseudo-residuals: each observation's place in its distribution under the model, as a standard normal score."""

import numpy as np

from wonham.arrays import FloatArray
from wonham.data import Data
from wonham.data.excerpt import rows_between
from wonham.engine import inference
from wonham.engine.chain import logarithm
from wonham.errors import ModelError
from wonham.process import Process
from wonham.results.base import in_callers_order
from wonham.transitions.stationary import going_on

_RAREST = 2.0**-53  # how near 1 a double can get; the lower tail stops there too
_AT_ONCE = 2**18  # numbers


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

    emission, parts = process.emission, []
    if log_beta is not None and emission.feeds_back:
        raise ModelError("In an autoregression the later rows depend on each observation, so use given='past'.")
    at_once = max(1, _AT_ONCE // (laws.shape[1] * emission.channels))
    for start in range(0, max(data.n_rows, 1), at_once):
        stop, held = min(start + at_once, data.n_rows), min(start, emission.memory)
        below, upto = emission.cumulative(rows_between(data, start - held, stop))
        if upto.shape[1] != laws.shape[1]:  # the emission tells histories of states apart
            logs = inference.log_predicted(process.trellis(data))[0]
            laws = in_callers_order(data, going_on(np.exp(logs - logs.max(axis=1, keepdims=True))))
        rows = slice(start, stop) if data.order is None else data.order[start:stop]
        weights = laws[rows] if log_beta is None else _given_the_others(laws[rows], log_beta[rows])
        levels = np.einsum("tk,tkc->tc", weights, (below + upto)[held:] / 2)
        parts.append(ndtri(np.clip(levels, _RAREST, 1 - _RAREST)))
    scores = in_callers_order(data, np.concatenate(parts))
    return scores[:, 0] if scores.shape[1] == 1 else scores
