"""The gradient of a chain that has weights of zero, or next to it.

An expected count is a weight times the derivative with respect to it, and so tells nothing at zero. There the
derivative comes from the forward and backward variables, in logarithms:

    ∂ log L / ∂ transition[i, j] = Σₜ alpha[t - 1, i] exp(scores[t, j]) beta[t, j] / L
"""

from collections.abc import Iterator

import numpy as np

from wonham import engine
from wonham.common.arrays import Array, FloatArray, IntArray
from wonham.engine import TRUSTED
from wonham.torch.derivatives import Batch, Posterior

_LOG_MOST = 360.0  # a term stops at this, just beyond the square root of the largest double
_TILE = 2**18  # terms at a time


def gradients(
    posterior: Posterior, weights: FloatArray, with_initial: bool
) -> tuple[FloatArray, Array | None, FloatArray, bool]:
    """Those of `Posterior.gradients`, right at every weight, and whether the chain had any zeros to mend."""
    firsts, moves, laws = posterior.gradients(weights)
    mends_initial = with_initial and _has_zeros(posterior.batch.initial)
    mends_moves = moves is not None and _has_zeros(posterior.batch.transition, posterior.batch)
    if not mends_initial and not mends_moves:
        return firsts, moves, laws, False
    counted = (posterior.log_likelihoods > -np.inf) & (weights != 0) & (posterior.batch.lengths > 0)
    if not counted.any():
        return firsts, moves, laws, False

    batch, weights = posterior.batch.only(counted), weights[counted]
    past, future, log_scale = _past_and_future(batch)
    starts = batch.lengths.cumsum() - batch.lengths
    firsts[counted] = _mended(firsts[counted], _capped_exp(future[starts]) * weights[:, None])
    if moves is not None and mends_moves:
        into = _later_rows(batch)
        factors = past[into - 1], future[into] - log_scale, np.repeat(weights, batch.lengths)[into]
        if batch.picks is None:
            moves = _mended(moves, _sum_of_terms(*factors))
        else:
            moves = moves.astype(np.float64, copy=False)
            for rows, terms in _terms(*factors):
                matrices = batch.picks[into[rows]]
                moves[matrices] = _mended(moves[matrices], terms)
    return firsts, moves, laws, True


def _has_zeros(weights: Array, batch: Batch | None = None) -> bool:
    """Of a batch's stack of matrices, only those count that lead into a row."""
    if float(weights.min(initial=1.0)) >= TRUSTED:
        return False
    if batch is None or batch.picks is None:
        return True
    return float(weights.min(axis=(1, 2))[batch.picks[_later_rows(batch)]].min(initial=1.0)) < TRUSTED


def _later_rows(batch: Batch) -> IntArray:
    """Those that do not begin a sequence."""
    return np.delete(np.arange(len(batch.scores)), (batch.lengths.cumsum() - batch.lengths)[batch.lengths > 0])


def _past_and_future(batch: Batch) -> tuple[FloatArray, FloatArray, float]:
    """log alpha, and log(exp(scores) beta / L), for a matrix divided by some scale; and that scale's logarithm."""
    trellis, lifts = batch.trellis()
    past, future = engine.log_alpha(trellis), engine.log_beta(trellis)
    # Every row gives L. Its own is free of the rounding that the rows around it have added to alpha and beta.
    future += batch.scores - np.logaddexp.reduce(past + future, axis=1, keepdims=True)
    return past, future, lifts.sum() / max(1, len(past) - len(lifts))


def _mended(from_counts: Array, from_logs: FloatArray) -> FloatArray:
    """Only a count can give a derivative that is beyond the cap on a term."""
    return np.where(np.abs(from_counts) > np.exp(np.float64(_LOG_MOST)), from_counts, from_logs)


def _capped_exp(logs: FloatArray) -> FloatArray:
    return np.exp(np.minimum(logs, _LOG_MOST))


def _terms(past: FloatArray, future: FloatArray, weights: FloatArray) -> Iterator[tuple[slice, FloatArray]]:
    """Some rows at a time, with their weights[t] exp(past[t, i] + future[t, j])."""
    step = max(1, _TILE // past.shape[1] ** 2)
    for start in range(0, len(past), step):
        rows = slice(start, start + step)
        yield rows, _capped_exp(past[rows, :, None] + future[rows, None, :]) * weights[rows, None, None]


def _sum_of_terms(past: FloatArray, future: FloatArray, weights: FloatArray) -> FloatArray:
    """One matrix product, except for the rows in which a term reaches the cap."""
    peaks = past.max(axis=1, keepdims=True)
    past, future = past - peaks, future + peaks
    steep = future.max(axis=1) > _LOG_MOST
    total = np.exp(past[~steep]).T @ (np.exp(future[~steep]) * weights[~steep, None])
    return sum((terms.sum(axis=0) for _, terms in _terms(past[steep], future[steep], weights[steep])), total)
