"""Pseudo-residuals: each observation's place in its distribution under the model, as a standard normal score."""

from collections.abc import Iterator

import numpy as np
lazy from scipy.special import ndtri

from wonham.common.arrays import FloatArray, frozen
from wonham.data import Data, slice_rows
from wonham.engine import logarithm, run_tasks
from wonham.errors import ModelError
from wonham.inference import Process
from wonham.results.base import in_callers_order
from wonham.results.predictions import scored_predictions

_RAREST = 2.0**-53  # how near 1 a double can get; the lower tail stops there too
_AT_ONCE = 2**16  # numbers


def _given_the_others(predicted: FloatArray, log_beta: FloatArray) -> FloatArray:
    """Return the state probabilities at each row, given every row but that one."""
    logs = logarithm(predicted) + log_beta
    weights = np.exp(logs - logs.max(axis=1, keepdims=True, initial=-1e308))
    totals = weights.sum(axis=1, keepdims=True)
    return np.divide(weights, totals, out=predicted.copy(), where=totals > 0)


def residuals(process: Process, data: Data, predicted: FloatArray, log_beta: FloatArray | None) -> FloatArray:
    """Score each row under the `predicted` state probabilities, which are in the caller's order.

    With `log_beta`, the later rows count too. A value with a probability of its own takes the middle of its interval.
    """
    emission = process.emission
    if log_beta is not None and emission.is_autoregressive:
        raise ModelError("In an autoregression the later rows depend on each observation, so use given='past'.")
    if emission.lookback:
        predicted = in_callers_order(data, scored_predictions(process, data, predicted))
    count, at_once = data.n_rows, max(1, _AT_ONCE // (predicted.shape[1] * emission.channels))
    if emission.carry_size:  # each row depends on all those before it
        at_once = max(count, 1)
    scores = np.empty((count, emission.channels))

    def fill(start: int) -> Iterator[None]:
        stop, held = min(start + at_once, count), min(start, emission.lookback)
        below, upto = emission.cumulative(data if count <= at_once else slice_rows(data, start - held, stop))
        rows = slice(start, stop) if data.order is None else data.order[start:stop]
        weights = predicted[rows] if log_beta is None else _given_the_others(predicted[rows], log_beta[rows])
        levels = np.einsum("tk,tkc->tc", weights, (upto if below is upto else (below + upto) / 2)[held:])
        scores[rows] = ndtri(levels.clip(_RAREST, 1 - _RAREST))
        yield

    run_tasks([fill(start) for start in range(0, max(count, 1), at_once)])
    return frozen(scores[:, 0] if emission.channels == 1 else scores)
