"""The log-likelihoods of a batch of plain arrays, and their gradient.

The gradient in the scores is the smoothed probabilities, and that in a weight of the chain is its expected count
divided by the weight. That tells nothing at a weight of zero or next to it. There the derivative comes from the forward
and backward variables, in logarithms:

    ∂ log L / ∂ transition[i, j] = Σₜ alpha[t - 1, i] exp(scores[t, j]) beta[t, j] / L
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from wonham import engine
from wonham.chains import flatten_matrices
from wonham.common.arrays import Array, FloatArray, IntArray
from wonham.engine import (
    NO_FLOATS,
    TRUSTED,
    Chain,
    Matrices,
    Pattern,
    Trellis,
    Varying,
    evidence_of,
    precomputed_scorer,
)

_NEGLIGIBLE = 1e-15  # an expected count; the engine's floors may give one of FLOOR / TRUSTED to a tiny weight
_LOG_MOST = 360.0  # a term stops at this, just beyond the square root of the largest double
_TILE = 2**18  # terms at a time


class Batch(NamedTuple):
    """Sequences end to end. The weights are finite and not negative, and need not sum to 1."""

    initial: FloatArray  # [sequence, state]
    transition: Array  # one matrix or a stack, in single or double precision
    scores: FloatArray  # [row, state]
    lengths: IntArray
    picks: IntArray | None = None  # the stack's matrix into each row; no two rows share one

    def log_likelihoods(self) -> FloatArray:
        if not len(self.scores):
            return np.zeros(len(self.lengths))
        trellis, log_scales = self.trellis()
        return engine.log_likelihoods(trellis) + log_scales

    def posterior(self, with_moves: bool) -> Posterior:
        totals, smoothed, move_gradient = self.e_step(with_moves)
        if not (possible := totals > -np.inf).all():
            # One impossible sequence voids what the engine says of the others.
            _, smoothed, move_gradient = self.only(possible).e_step(with_moves)
            smoothed = _scattered(smoothed, np.repeat(possible, self.lengths))
        return Posterior(self, totals, smoothed, move_gradient)

    def only(self, chosen: Array) -> Batch:
        """The batch of the chosen sequences."""
        if chosen.all():
            return self
        rows = np.repeat(chosen, self.lengths)
        picks = None if self.picks is None else self.picks[rows]
        return Batch(self.initial[chosen], self.transition, self.scores[rows], self.lengths[chosen], picks)

    def e_step(
        self, with_moves: bool, weights: FloatArray | None = None
    ) -> tuple[FloatArray, FloatArray, Array | None]:
        """The log-likelihoods, the smoothed probabilities and, `with_moves`, the total's gradient in `transition`."""
        rows, states = self.scores.shape
        if not rows:
            zeros = np.zeros(self.transition.shape) if with_moves else None
            return np.zeros(len(self.lengths)), np.empty((0, states)), zeros
        move_gradient: Array = NO_FLOATS
        if with_moves and self.picks is not None:
            # The engine also reports a move out of the last row, which gets a spare matrix.
            move_gradient = np.zeros((len(self.transition) + 1, states**2), self.transition.dtype)
        trellis, log_scales = self.trellis(move_gradient)
        if not with_moves:
            smoothed, totals = engine.smoothed(trellis)
            return totals + log_scales, smoothed, None
        step = engine.e_step(trellis, weights, smoothed=True)
        if self.picks is None:
            counts = step.expectations.pattern.dense(step.expectations.counts)
            move_gradient = _count_derivatives(counts, self.transition.astype(np.float64))
        else:
            move_gradient = move_gradient[:-1].reshape(self.transition.shape)
        return step.totals + log_scales, step.smoothed, move_gradient

    def trellis(self, move_gradient: Array = NO_FLOATS) -> tuple[Trellis, FloatArray]:
        """The trellis, and what must be added to each of its log-likelihoods.

        The engine's underflow rule is for weights of about 1 at most, so a matrix with larger ones is scaled down.
        """
        (rows, states), scale = self.scores.shape, 1.0
        if not self.transition.max() <= 2:
            scale = float((self.transition if self.picks is None else self.transition[self.picks]).max(initial=1.0))
        if self.picks is None:
            chain = Chain.of(self.initial, self.transition.astype(np.float64) / scale)
        else:
            chain = Chain(
                self.initial, Pattern.full(states), _varying(self.transition, self.picks, scale, move_gradient)
            )
        offsets = None if len(self.lengths) == 1 else np.concatenate([[0], self.lengths.cumsum()])
        trellis = Trellis(chain, evidence_of(precomputed_scorer(), self.scores, states), rows, offsets)
        return trellis, np.maximum(self.lengths - 1, 0) * np.log(scale)


def _varying(stack: Array, picks: IntArray, scale: float, move_gradient: Array) -> Varying:
    """The chain of a stack. Its matrices are converted, and `move_gradient` filled, a few at a time."""
    stack, read, written = stack.reshape(len(stack), -1), np.append(picks, picks[-1]), np.append(picks, len(stack))
    is_plain = stack.dtype == np.float32 or stack.min() / scale >= np.finfo(np.float64).tiny

    def matrices(into: IntArray) -> Matrices:
        if is_plain and scale == 1 and stack.dtype == np.float64:
            return Matrices(stack, read[into])
        weights = stack.take(read[into], axis=0).astype(np.float64, copy=False)
        if scale != 1:
            weights /= scale
        weights, is_log = (weights, False) if is_plain else flatten_matrices(weights)
        return Matrices(weights, np.arange(len(into)), is_log)

    def keep(into: IntArray, _: Matrices, shares: FloatArray, __: FloatArray) -> None:
        # Not a sum: a piece may run again, and its last run counts.
        with np.errstate(over="ignore"):
            move_gradient[written[into]] = _count_derivatives(shares, stack.take(read[into], axis=0))

    return Varying(len(read), matrices, 0, keep)


class Posterior(NamedTuple):
    """What the forward call keeps for the way back. Its arrays are zero for an impossible sequence."""

    batch: Batch
    log_likelihoods: FloatArray
    smoothed: FloatArray
    move_gradient: Array | None

    def gradients(self, weights: FloatArray) -> tuple[FloatArray, Array | None, FloatArray]:
        """The gradients in `initial`, `transition` and `scores` of the weighted sum of the log-likelihoods."""
        batch, lengths, possible = self.batch, self.batch.lengths, self.log_likelihoods > -np.inf
        weights, counted = np.where(possible, weights, 0.0), weights[possible]
        is_even = len(counted) and (counted == counted[0]).all()
        row_weights = float(counted[0]) if is_even else np.repeat(weights, lengths)[:, None]
        firsts = _scattered(self.smoothed[(lengths.cumsum() - lengths)[lengths > 0]], lengths > 0)
        with np.errstate(over="ignore", invalid="ignore"):
            return (
                _count_derivatives(firsts, batch.initial) * weights[:, None],
                self._move_gradient_for(weights, row_weights),
                self.smoothed * row_weights,
            )

    def _move_gradient_for(self, weights: FloatArray, row_weights: float | FloatArray) -> Array | None:
        """The gradient in `transition`. `row_weights` is one number if all the sequences have the same weight."""
        if self.move_gradient is None:
            return None
        if isinstance(row_weights, float):
            return self.move_gradient * row_weights
        if self.batch.picks is not None:
            by_matrix = np.zeros((len(self.move_gradient), 1), self.move_gradient.dtype)
            by_matrix[self.batch.picks] = row_weights
            return self.move_gradient * by_matrix[:, None]
        # The counts were added up over the sequences, so other weights need another pass.
        counted, largest = weights != 0, np.abs(weights).max(initial=0.0)
        return self.batch.only(counted).e_step(True, weights[counted] / largest)[2] * largest


def _count_derivatives(counts: FloatArray, weights: Array) -> FloatArray:
    """The derivatives in the weights, from their expected counts, and 0 where a weight is too small to tell."""
    with np.errstate(over="ignore"):
        if float(weights.min(initial=1.0)) >= TRUSTED:
            return counts / weights
        known = (weights > 0) & ((weights >= np.float64(TRUSTED)) | (np.abs(counts) > _NEGLIGIBLE))
        return np.divide(counts, weights, out=np.zeros(counts.shape), where=known)


def _scattered(entries: FloatArray, chosen: Array) -> FloatArray:
    whole = np.zeros((len(chosen), *entries.shape[1:]))
    whole[chosen] = entries
    return whole


def exact_gradients(
    posterior: Posterior, weights: FloatArray, with_initial: bool
) -> tuple[FloatArray, Array | None, FloatArray, bool]:
    """`Posterior.gradients`, made right at weights of zero too, and whether there were any such weights."""
    firsts, moves, smoothed = posterior.gradients(weights)
    corrects_initial = with_initial and _has_zeros(posterior.batch.initial)
    corrects_moves = moves is not None and _has_zeros(posterior.batch.transition, posterior.batch)
    if not corrects_initial and not corrects_moves:
        return firsts, moves, smoothed, False
    counted = (posterior.log_likelihoods > -np.inf) & (weights != 0) & (posterior.batch.lengths > 0)
    if not counted.any():
        return firsts, moves, smoothed, False

    batch, weights = posterior.batch.only(counted), weights[counted]
    past, future, log_scale = _past_and_future(batch)
    starts = batch.lengths.cumsum() - batch.lengths
    firsts[counted] = _corrected(firsts[counted], _capped_exp(future[starts]) * weights[:, None])
    if moves is not None and corrects_moves:
        into = _later_rows(batch)
        factors = past[into - 1], future[into] - log_scale, np.repeat(weights, batch.lengths)[into]
        if batch.picks is None:
            moves = _corrected(moves, _sum_of_terms(*factors))
        else:
            moves = moves.astype(np.float64, copy=False)
            for rows, terms in _terms(*factors):
                matrices = batch.picks[into[rows]]
                moves[matrices] = _corrected(moves[matrices], terms)
    return firsts, moves, smoothed, True


def _has_zeros(weights: Array, batch: Batch | None = None) -> bool:
    """Whether a weight is zero or next to it. In a batch's stack, only the matrices that lead into a row count."""
    if float(weights.min(initial=1.0)) >= TRUSTED:
        return False
    if batch is None or batch.picks is None:
        return True
    return float(weights.min(axis=(1, 2))[batch.picks[_later_rows(batch)]].min(initial=1.0)) < TRUSTED


def _later_rows(batch: Batch) -> IntArray:
    """The rows that do not begin a sequence."""
    return np.delete(np.arange(len(batch.scores)), (batch.lengths.cumsum() - batch.lengths)[batch.lengths > 0])


def _past_and_future(batch: Batch) -> tuple[FloatArray, FloatArray, float]:
    """log alpha, and log(exp(scores) beta / L), for a matrix divided by some scale; and that scale's logarithm."""
    trellis, log_scales = batch.trellis()
    past, future = engine.log_alpha(trellis), engine.log_beta(trellis)
    # Every row gives L. Its own is free of the rounding that the rows around it have added to alpha and beta.
    future += batch.scores - np.logaddexp.reduce(past + future, axis=1, keepdims=True)
    return past, future, log_scales.sum() / max(1, len(past) - len(log_scales))


def _corrected(from_counts: Array, from_logs: FloatArray) -> FloatArray:
    """The derivatives from logarithms, except beyond the cap on a term, where only a count can give one."""
    return np.where(np.abs(from_counts) > np.exp(np.float64(_LOG_MOST)), from_counts, from_logs)


def _capped_exp(logs: FloatArray) -> FloatArray:
    return np.exp(np.minimum(logs, _LOG_MOST))


def _terms(past: FloatArray, future: FloatArray, weights: FloatArray) -> Iterator[tuple[slice, FloatArray]]:
    """Yield some rows at a time, with weights[t] * exp(past[t, i] + future[t, j]) for each."""
    step = max(1, _TILE // past.shape[1] ** 2)
    for start in range(0, len(past), step):
        rows = slice(start, start + step)
        yield rows, _capped_exp(past[rows, :, None] + future[rows, None, :]) * weights[rows, None, None]


def _sum_of_terms(past: FloatArray, future: FloatArray, weights: FloatArray) -> FloatArray:
    """The sum of `_terms` over the rows: one matrix product, except for rows in which a term reaches the cap."""
    peaks = past.max(axis=1, keepdims=True)
    past, future = past - peaks, future + peaks
    steep = future.max(axis=1) > _LOG_MOST
    total = np.exp(past[~steep]).T @ (np.exp(future[~steep]) * weights[~steep, None])
    return sum((terms.sum(axis=0) for _, terms in _terms(past[steep], future[steep], weights[steep])), total)
