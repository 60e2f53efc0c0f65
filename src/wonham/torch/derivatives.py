"""The log-likelihoods of a batch given as plain arrays, and their gradient, which is the posterior."""

from typing import NamedTuple

import numpy as np

from wonham import engine
from wonham.chains import table_of
from wonham.common.arrays import Array, FloatArray, IntArray
from wonham.engine import NO_FLOATS, TRUSTED, Chain, Matrices, Pattern, Trellis, Varying, evidence_of, given_scorer

_NEGLIGIBLE = 1e-15  # an expected count; the engine's floors may give one of FLOOR / TRUSTED to a tiny weight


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
        trellis, lifts = self.trellis()
        return engine.log_likelihoods(trellis) + lifts

    def posterior(self, with_moves: bool) -> "Posterior":
        totals, laws, slopes = self.expected(with_moves)
        if not (possible := totals > -np.inf).all():
            # One impossible sequence voids what the engine says of the others.
            _, laws, slopes = self.only(possible).expected(with_moves)
            laws = _spread(laws, np.repeat(possible, self.lengths))
        return Posterior(self, totals, laws, slopes)

    def only(self, chosen: Array) -> "Batch":
        if chosen.all():
            return self
        rows = np.repeat(chosen, self.lengths)
        picks = None if self.picks is None else self.picks[rows]
        return Batch(self.initial[chosen], self.transition, self.scores[rows], self.lengths[chosen], picks)

    def expected(
        self, with_moves: bool, weights: FloatArray | None = None
    ) -> tuple[FloatArray, FloatArray, Array | None]:
        """The log-likelihoods, the smoothed laws, and the gradient of the total with respect to `transition`."""
        rows, states = self.scores.shape
        if not rows:
            flat = np.zeros(self.transition.shape) if with_moves else None
            return np.zeros(len(self.lengths)), np.empty((0, states)), flat
        slopes: Array = NO_FLOATS
        if with_moves and self.picks is not None:
            # The engine also reports a move out of the last row, which gets a spare matrix.
            slopes = np.zeros((len(self.transition) + 1, states**2), self.transition.dtype)
        trellis, lifts = self.trellis(slopes)
        if not with_moves:
            laws, totals = engine.smoothed(trellis)
            return totals + lifts, laws, None
        sums, totals = engine.expectations(trellis, weights, laws=(laws := np.empty((rows, states))))
        if self.picks is None:
            return totals + lifts, laws, _over(sums.pattern.dense(sums.counts), self.transition.astype(np.float64))
        return totals + lifts, laws, slopes[:-1].reshape(self.transition.shape)

    def trellis(self, slopes: Array = NO_FLOATS) -> tuple[Trellis, FloatArray]:
        """Also returns what each log-likelihood lacks, since the exactness rule is for weights of about 1 at most."""
        (rows, states), scale = self.scores.shape, 1.0
        if not self.transition.max() <= 2:
            scale = float((self.transition if self.picks is None else self.transition[self.picks]).max(initial=1.0))
        if self.picks is None:
            chain = Chain.of(self.initial, self.transition.astype(np.float64) / scale)
        else:
            chain = Chain(self.initial, Pattern.full(states), _varying(self.transition, self.picks, scale, slopes))
        offsets = None if len(self.lengths) == 1 else np.concatenate([[0], self.lengths.cumsum()])
        trellis = Trellis(chain, evidence_of(given_scorer(), self.scores, states), rows, offsets)
        return trellis, np.maximum(self.lengths - 1, 0) * np.log(scale)


def _varying(stack: Array, picks: IntArray, scale: float, slopes: Array) -> Varying:
    """The matrices are widened, and their gradient is worked out, a few at a time while they are in the cache."""
    stack, read, written = stack.reshape(len(stack), -1), np.append(picks, picks[-1]), np.append(picks, len(stack))
    is_plain = stack.dtype == np.float32 or stack.min() / scale >= np.finfo(np.float64).tiny

    def matrices(into: IntArray) -> Matrices:
        if is_plain and scale == 1 and stack.dtype == np.float64:
            return Matrices(stack, read[into])
        weights = stack.take(read[into], axis=0).astype(np.float64, copy=False)
        if scale != 1:
            weights /= scale
        weights, is_log = (weights, False) if is_plain else table_of(weights)
        return Matrices(weights, np.arange(len(into)), is_log)

    def keep(into: IntArray, _: Matrices, shares: FloatArray, __: FloatArray) -> None:
        # Not a sum: a piece may run again, and its last run counts.
        with np.errstate(over="ignore"):
            slopes[written[into]] = _over(shares, stack.take(read[into], axis=0))

    return Varying(len(read), matrices, 0, keep)


class Posterior(NamedTuple):
    """All is zero for an impossible sequence."""

    batch: Batch
    log_likelihoods: FloatArray
    laws: FloatArray
    slopes: Array | None

    def gradients(self, weights: FloatArray) -> tuple[FloatArray, Array | None, FloatArray]:
        """Of the weighted sum of the log-likelihoods, with respect to `initial`, `transition` and `scores`."""
        batch, lengths, possible = self.batch, self.batch.lengths, self.log_likelihoods > -np.inf
        weights, counted = np.where(possible, weights, 0.0), weights[possible]
        is_even = len(counted) and (counted == counted[0]).all()
        by_row = float(counted[0]) if is_even else np.repeat(weights, lengths)[:, None]
        firsts = _spread(self.laws[(lengths.cumsum() - lengths)[lengths > 0]], lengths > 0)
        with np.errstate(over="ignore", invalid="ignore"):
            return (
                _over(firsts, batch.initial) * weights[:, None],
                self._slopes_for(weights, by_row),
                self.laws * by_row,
            )

    def _slopes_for(self, weights: FloatArray, by_row: float | FloatArray) -> Array | None:
        """`by_row` is one number if all the sequences have the same weight."""
        if self.slopes is None:
            return None
        if isinstance(by_row, float):
            return self.slopes * by_row
        if self.batch.picks is not None:
            by_matrix = np.zeros((len(self.slopes), 1), self.slopes.dtype)
            by_matrix[self.batch.picks] = by_row
            return self.slopes * by_matrix[:, None]
        # The counts were added up over the sequences, so other weights need another pass.
        counted, largest = weights != 0, np.abs(weights).max(initial=0.0)
        return self.batch.only(counted).expected(True, weights[counted] / largest)[2] * largest


def _over(counts: FloatArray, weights: Array) -> FloatArray:
    """Each expected count is a weight times the derivative with respect to it."""
    with np.errstate(over="ignore"):
        if float(weights.min(initial=1.0)) >= TRUSTED:
            return counts / weights
        known = (weights > 0) & ((weights >= np.float64(TRUSTED)) | (np.abs(counts) > _NEGLIGIBLE))
        return np.divide(counts, weights, out=np.zeros(counts.shape), where=known)


def _spread(entries: FloatArray, chosen: Array) -> FloatArray:
    whole = np.zeros((len(chosen), *entries.shape[1:]))
    whole[chosen] = entries
    return whole
