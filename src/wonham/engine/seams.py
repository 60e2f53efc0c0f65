"""Running a recursion over whole sequences: guess the seams, run the pieces, and redo those whose guess was wrong."""

from functools import lru_cache, partial

import numpy as np

from wonham.common.arrays import Array, FloatArray, IntArray
from wonham.engine.bridges import WEAK, across_bridges, leaves_the_range, may_need_bridges
from wonham.engine.cutting import (
    SEAM_TOLERANCE,
    cut,
    guess_posteriors,
    guess_predictions,
    log_differences,
    longest_uncut,
    new_seams,
    should_cut,
)
from wonham.engine.job import NO_SEAM, NO_SEAMS, Outputs, Pieces, Sums
from wonham.engine.runner import run_kernel, run_pieces
from wonham.engine.simd import LANES
from wonham.engine.trellis import FORWARD, Recursion, Trellis

_LOOK_AHEAD = 256
_FIRST = np.zeros(1, np.int64)
_NOTHING = Outputs()


@lru_cache(maxsize=256)
def _whole(rows: int, after: int = NO_SEAM) -> Pieces:
    return Pieces(_FIRST, np.array([rows]), np.array([NO_SEAM]), np.array([after]), _FIRST)


def solve(recursion: Recursion, trellis: Trellis, out: Outputs, weights: FloatArray | None = None) -> FloatArray:
    """Fill `out`, and return each sequence's log-likelihood (or best path's log-probability).

    `weights`, one a sequence, apply to `out.sums`. The outputs of an impossible sequence mean nothing.
    """
    rows, offsets = trellis.rows, trellis.offsets
    if not rows:
        return np.zeros(1 if offsets is None else len(offsets) - 1)
    if offsets is None and weights is None and rows <= longest_uncut(trellis.chain.size):
        totals = np.empty(1)
        run_kernel(recursion, trellis, _whole(rows), _FIRST, NO_SEAMS, out, totals, rows)
        return totals

    def sweep(pieces: Pieces, overlap: int | None, trellis: Trellis, out: Outputs) -> FloatArray:
        if weights is not None:
            pieces = pieces._replace(weights=weights[pieces.sequences])
        return Sweep(recursion, trellis, pieces, out).run(overlap)

    may_bridge = may_need_bridges(recursion, trellis, out)
    plan = None if may_bridge and leaves_the_range(recursion, trellis) else cut(recursion, trellis)
    if may_bridge and (
        plan is None or (plan[1] is None and should_cut(recursion, trellis, np.diff(trellis.bounds).max()))
    ):
        pieces, overlap = cut(recursion, trellis._replace(bridge=WEAK))
        fills_lanes = overlap or (pieces.after.max() == NO_SEAM and rows > LANES // 2 * pieces.lengths.max())
        if fills_lanes and (found := across_bridges(partial(sweep, pieces, overlap), trellis, out)) is not None:
            return found
    return sweep(*(plan or cut(recursion, trellis)), trellis, out)


def solve_unfinished(trellis: Trellis, out: Outputs = _NOTHING) -> tuple[FloatArray, FloatArray]:
    """For sequences that go on: the log-likelihood of each so far, and its padded log prediction for the next row."""
    if trellis.offsets is None and 0 < (rows := trellis.rows) <= longest_uncut(trellis.chain.size):
        totals, seams = np.empty(1), new_seams(1, trellis.chain.states)
        run_kernel(FORWARD, trellis, _whole(rows, 0), _FIRST, seams, out, totals, rows)
        return totals, seams.delivered_prediction
    start = trellis.chain.log_initial if trellis.log_initial is None else trellis.log_initial
    predictions = np.broadcast_to(start, (len(trellis.bounds) - 1, start.shape[-1])).copy()
    if not trellis.rows:
        return np.zeros(len(predictions)), predictions
    pieces, overlap = cut(FORWARD, trellis)
    last = pieces.after == NO_SEAM
    extra = pieces.after.max() + np.cumsum(last)
    sweep = Sweep(FORWARD, trellis, pieces._replace(after=np.where(last, extra, pieces.after)), out)
    totals = sweep.run(overlap)
    predictions[pieces.sequences[last]] = sweep.seams.delivered_prediction[extra[last]]
    return totals, predictions


class Sweep:
    def __init__(self, recursion: Recursion, trellis: Trellis, pieces: Pieces, out: Outputs) -> None:
        self.recursion, self.trellis, self.pieces, self.out = recursion, trellis, pieces, out
        self.seams = new_seams(int(pieces.after.max()) + 1, trellis.chain.states)
        self.totals = np.zeros(len(pieces.starts))
        self.ledger: list[tuple[IntArray, Sums]] = []

    def run(self, overlap: int | None) -> FloatArray:
        """Returns each sequence's total."""
        pieces, out = self.pieces, self.out
        pending = (pieces.before != NO_SEAM) | (pieces.after != NO_SEAM)
        is_cut, patience = pending.any(), 2 * len(pending)
        if is_cut and overlap:
            guess_predictions(self.recursion, self.trellis, pieces, self.seams, overlap)
            if out.backward:
                guess_posteriors(self.recursion, self.trellis, pieces, self.seams, overlap)
            pending[:] = False
        self._run((~pending).nonzero()[0], out)

        if is_cut:
            pending = self._settle(pending, +1, Outputs() if out.backward else out, patience if overlap else 0)
        if is_cut and out.backward and np.isfinite(self.totals).all():
            if not overlap:
                # A chain that never forgets its start mostly does forget its future, but not within the lanes' range.
                self.recursion = self.recursion if self.recursion.maximises else self.recursion._replace(lanes=None)
                guess_posteriors(self.recursion, self.trellis, pieces, self.seams, _LOOK_AHEAD)
            self._settle(pending, -1, out, patience)
        if len(out.sums.first) and not np.isnan(self.totals).any():
            self._add_up()
        if self.trellis.offsets is None:
            return self.totals.sum(keepdims=True)
        return np.bincount(self.pieces.sequences, self.totals, len(self.trellis.offsets) - 1)  # type: ignore[return-value]

    def _run(self, chosen: IntArray, out: Outputs) -> None:
        if len(chosen):
            done = run_pieces(self.recursion, self.trellis, self.pieces, chosen, self.seams, out, self.totals)
            self.ledger += done if len(out.sums.first) else []

    def _settle(self, pending: Array, direction: int, out: Outputs, patience: int) -> Array:
        """Run the pending pieces, and any whose neighbour disagrees with it, until all agree. Returns which ran.

        While `patience` lasts they all run at once, each taking its neighbour's latest word, which lengthens the
        overlap by a piece each round. After that each waits its turn, so that no piece runs again in vain.
        """
        seams, differ = self.seams, predictions_differ if direction > 0 else posteriors_differ
        assumed, delivered = seams[:2] if direction > 0 else seams[2:]
        if not (pending.any() or differ(assumed, delivered).any()):
            return pending
        # Reversed views make the backward direction read like the forward one.
        inbound = np.append((self.pieces.before if direction > 0 else self.pieces.after)[::direction], NO_SEAM)
        numbers, sequences = np.arange(len(pending))[::direction], self.pieces.sequences[::direction]
        stale, ran = pending[::direction].copy(), np.zeros_like(pending)
        suspects = np.flatnonzero(~stale & (inbound[:-1] != NO_SEAM))
        while True:
            stale[suspects] |= differ(assumed[inbound[suspects]], delivered[inbound[suspects]])
            now = np.flatnonzero(stale)
            if not len(now):
                return ran
            patience -= max(len(now), 4)
            if patience < 0 and self.trellis.bridge:  # one piece at a time is no work for the lanes
                self.totals[:] = np.nan
                return ran
            if patience < 0:
                now = now[np.diff(sequences[now], prepend=-1) != 0]
            joined = inbound[now][inbound[now] != NO_SEAM]
            assumed[joined] = delivered[joined]
            self._run(numbers[now], out)
            stale[now], ran[numbers[now]] = False, True
            suspects = now[inbound[now + 1] != NO_SEAM] + 1

    def _add_up(self) -> None:
        """Sum in a fixed order. A task that holds a piece which was later redone is void, and its others run again."""
        latest = np.empty(len(self.totals), np.int64)
        for number, (covered, _) in enumerate(self.ledger):
            latest[covered] = number
        kept = [entry for number, entry in enumerate(self.ledger) if (latest[entry[0]] == number).all()]
        missing = np.ones(len(self.totals), bool)
        for covered, _ in kept:
            missing[covered] = False
        self.ledger = kept
        self._run(np.flatnonzero(missing), self.out)
        for _, sums in self.ledger:
            for total, part in zip(self.out.sums, sums, strict=True):
                total += part


def predictions_differ(assumed: FloatArray, delivered: FloatArray) -> Array:
    return ~(np.abs(log_differences(assumed, delivered)).max(axis=1) <= SEAM_TOLERANCE)


def posteriors_differ(assumed: FloatArray, delivered: FloatArray) -> Array:
    return ~(np.abs(assumed - delivered).sum(axis=1) <= SEAM_TOLERANCE)
