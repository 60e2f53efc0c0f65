"""The log-likelihoods of a batch given as plain arrays, and their gradient, which is the posterior."""

from typing import NamedTuple

import numpy as np

from wonham.arrays import Array, FloatArray, IntArray
from wonham.engine import inference
from wonham.engine.chain import NO_FLOATS, Chain, Matrices, Varying
from wonham.engine.evidence import evidence_of
from wonham.engine.limits import TRUSTED
from wonham.engine.pattern import Pattern
from wonham.engine.scorers import given_scorer
from wonham.engine.trellis import Trellis
from wonham.transitions.stepwise import table_of

_NEGLIGIBLE = 1e-15  # an expected count; the engine's floors may give one of FLOOR / TRUSTED to a tiny weight


class Batch(NamedTuple):
    """Sequences end to end. The weights are finite and not negative, and need not sum to 1."""

    initial: FloatArray  # [sequence, state]
    transition: FloatArray  # one matrix, or the one into each row
    scores: FloatArray  # [row, state]
    lengths: IntArray

    def log_likelihoods(self) -> FloatArray:
        if not len(self.scores):
            return np.zeros(len(self.lengths))
        trellis, lifts = self._trellis()
        return inference.log_likelihoods(trellis) + lifts

    def posterior(self, with_moves: bool) -> "Posterior":
        totals, laws, moves = self.expected(with_moves)
        if not (possible := totals > -np.inf).all():
            # One impossible sequence voids what the engine says of the others.
            rows = np.repeat(possible, self.lengths)
            _, own_laws, own_moves = self.only(possible).expected(with_moves)
            laws = _spread(own_laws, rows)
            moves = _spread(own_moves, rows) if own_moves is not None and own_moves.ndim == 3 else own_moves
        return Posterior(self, totals, laws, moves)

    def only(self, chosen: Array) -> "Batch":
        if chosen.all():
            return self
        rows = np.repeat(chosen, self.lengths)
        transition = self.transition[rows] if self.transition.ndim == 3 else self.transition
        return Batch(self.initial[chosen], transition, self.scores[rows], self.lengths[chosen])

    def expected(
        self, with_moves: bool, weights: FloatArray | None = None
    ) -> tuple[FloatArray, FloatArray, FloatArray | None]:
        """The log-likelihoods, the smoothed laws, and the expected moves in the shape of `transition`."""
        rows, states = self.scores.shape
        if not rows:
            moves = np.zeros(self.transition.shape) if with_moves else None
            return np.zeros(len(self.lengths)), np.empty((0, states)), moves
        # The engine also reports a move out of the last row.
        shares = np.zeros((rows + 1, states**2)) if with_moves and self.transition.ndim == 3 else NO_FLOATS
        trellis, lifts = self._trellis(shares)
        if not with_moves:
            laws, totals = inference.smoothed(trellis)
            return totals + lifts, laws, None
        sums, totals = inference.expectations(trellis, weights, laws=(laws := np.empty((rows, states))))
        moves = shares[:-1].reshape(self.transition.shape) if len(shares) else sums.pattern.dense(sums.counts)
        return totals + lifts, laws, moves

    def _trellis(self, shares: FloatArray = NO_FLOATS) -> tuple[Trellis, FloatArray]:
        """Also returns what each log-likelihood lacks, since the exactness rule is for weights of about 1 at most."""
        (rows, states), matrices, scale = self.scores.shape, self.transition, self.transition.max()
        lifts = np.zeros(len(self.lengths))
        if scale > 2:
            matrices, lifts = matrices / scale, np.maximum(self.lengths - 1, 0) * np.log(scale)
        if matrices.ndim == 2:
            chain = Chain.of(self.initial, matrices)
        else:
            weights, is_log = table_of(matrices)

            def keep(into: IntArray, _: Matrices, found: FloatArray, __: FloatArray) -> None:
                shares[into] = found  # not a sum: a piece may run again, and its last run counts

            varying = Varying(rows + 1, lambda into: Matrices(weights, np.minimum(into, rows - 1), is_log), 0, keep)
            chain = Chain(self.initial, Pattern.full(states), varying)
        offsets = None if len(self.lengths) == 1 else np.concatenate([[0], self.lengths.cumsum()])
        return Trellis(chain, evidence_of(given_scorer(), self.scores, states), rows, offsets), lifts


class Posterior(NamedTuple):
    """All is zero for an impossible sequence."""

    batch: Batch
    log_likelihoods: FloatArray
    laws: FloatArray
    moves: FloatArray | None

    def gradients(self, weights: FloatArray) -> tuple[FloatArray, FloatArray | None, FloatArray]:
        """Of the weighted sum of the log-likelihoods, with respect to `initial`, `transition` and `scores`."""
        batch, lengths, possible = self.batch, self.batch.lengths, self.log_likelihoods > -np.inf
        weights, largest = np.where(possible, weights, 0.0), np.abs(weights[possible]).max(initial=0.0)
        is_even = largest and (weights[possible] == weights[possible][0]).all()
        by_row = weights[possible][:1, None] if is_even else np.repeat(weights, lengths)[:, None]

        firsts = _spread(self.laws[(lengths.cumsum() - lengths)[lengths > 0]], lengths > 0)
        with np.errstate(over="ignore", invalid="ignore"):
            moves = None
            if self.moves is not None and self.moves.ndim == 3:
                moves = _over(self.moves, batch.transition)
                moves *= by_row[:, None]
            elif self.moves is not None and is_even:
                moves = _over(self.moves, batch.transition) * by_row
            elif self.moves is not None:
                # The counts were added up over the sequences, so other weights need another pass.
                counts = batch.only(weights != 0).expected(True, weights[weights != 0] / largest)[2]
                assert counts is not None
                moves = _over(counts, batch.transition) * largest
            return _over(firsts, batch.initial) * weights[:, None], moves, self.laws * by_row


def _over(counts: FloatArray, weights: FloatArray) -> FloatArray:
    """Each expected count is a weight times the derivative with respect to it."""
    if weights.min(initial=1.0) >= TRUSTED:
        return counts / weights
    known = (weights >= TRUSTED) | ((weights > 0) & (np.abs(counts) > _NEGLIGIBLE))
    return np.divide(counts, weights, out=np.zeros(counts.shape), where=known)


def _spread(entries: FloatArray, chosen: Array) -> FloatArray:
    whole = np.zeros((len(chosen), *entries.shape[1:]))
    whole[chosen] = entries
    return whole
