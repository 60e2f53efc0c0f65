"""Run a recursion over whole sequences.

Long sequences are cut into pieces that run side by side. Each starts from a guess at its seam, the place where it
meets its neighbour. Afterwards every guess is checked against what the neighbour delivered, and a piece whose guess
was wrong runs again.
"""

from collections.abc import Callable
from functools import lru_cache

import numpy as np

from wonham.common.arrays import Array, FloatArray, IntArray
from wonham.engine.arguments import NO_SEAM, NO_SEAMS, Outputs, Pieces, Seams, Sums
from wonham.engine.batches import BatchPattern, solve_each
from wonham.engine.cutting import (
    SEAM_TOLERANCE,
    cut,
    guess_posteriors,
    guess_predictions,
    log_differences,
    longest_uncut,
    new_seams,
)
from wonham.engine.limits import LOG_SEAM_FLOOR
from wonham.engine.runner import FORWARD, Recursion, needs_lanes, run_kernel, run_pieces, suits_lanes
from wonham.engine.trellis import Trellis

_LOOK_AHEAD = 256  # rows from which to guess a posterior where no overlap was found
_LEAST_ROUND = 4  # a round of repairs costs as much as this many jobs, however few it runs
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
    if type(trellis.chain.pattern) is BatchPattern:
        return solve_each(recursion.maximises, trellis, out, weights)
    if offsets is None and weights is None and rows <= longest_uncut(trellis.chain.size):
        totals = np.empty(1)
        run_kernel(recursion, trellis, _whole(rows), _FIRST, NO_SEAMS, out, totals, rows)
        return totals

    def sweep(trellis: Trellis, pieces: Pieces, overlap: int | None) -> FloatArray:
        if weights is not None:
            pieces = pieces._replace(weights=weights[pieces.sequences])
        return Sweep(recursion, trellis, pieces, out).run(overlap)

    # Raising keeps a sparse chain in the lanes, and lets a one-way chain forget. It is tried first, and may fail.
    can_be_checked = suits_lanes(recursion, trellis) and (out.backward or not recursion.maximises)
    if can_be_checked and not trellis.chain.mixes_at_once:
        pieces, overlap = cut(recursion, raising := trellis._replace(may_raise=True))
        if overlap is None and pieces.after.max() != NO_SEAM:
            return sweep(trellis, pieces, None)
        if not np.isnan(totals := sweep(raising, pieces, overlap)).any():
            return totals
    return sweep(trellis, *cut(recursion, trellis))


def solve_unfinished(trellis: Trellis, out: Outputs = _NOTHING) -> tuple[FloatArray, FloatArray]:
    """Run the filter over sequences that go on. Returns the totals, and padded log predictions for the next rows."""
    if trellis.offsets is None and 0 < (rows := trellis.rows) <= longest_uncut(trellis.chain.size):
        totals, seams = np.empty(1), new_seams(1, trellis.chain.states)
        run_kernel(FORWARD, trellis, _whole(rows, 0), _FIRST, seams, out, totals, rows)
        return totals, seams.delivered_prediction
    start = trellis.chain.log_initial if trellis.log_initial is None else trellis.log_initial
    predictions = np.broadcast_to(start, (len(trellis.bounds) - 1, start.shape[-1])).copy()
    if not trellis.rows:
        return np.zeros(len(predictions)), predictions
    pieces, overlap = cut(FORWARD, trellis)
    # Each sequence's last piece gets one more seam, to deliver its prediction to.
    last = pieces.after == NO_SEAM
    extra = pieces.after.max() + np.cumsum(last)
    sweep = Sweep(FORWARD, trellis, pieces._replace(after=np.where(last, extra, pieces.after)), out)
    totals = sweep.run(overlap)
    predictions[pieces.sequences[last]] = sweep.seams.delivered_prediction[extra[last]]
    return totals, predictions


class Sweep:
    """One run of a recursion over all the pieces, with the repair of their seams."""

    def __init__(self, recursion: Recursion, trellis: Trellis, pieces: Pieces, out: Outputs) -> None:
        self.recursion, self.trellis, self.pieces, self.out = recursion, trellis, pieces, out
        self.seams = new_seams(int(pieces.after.max()) + 1, trellis.chain.states)
        self.totals = np.zeros(len(pieces.starts))
        self.task_sums: list[tuple[IntArray, Sums]] = []  # each task's pieces and sums, in the order of the runs

    def run(self, overlap: int | None) -> FloatArray:
        """Return each sequence's total. The seams are guessed from `overlap` rows, or with None are waited for.

        A total is NaN if raising has failed. Nothing has then been added to the sums.
        """
        pieces, out = self.pieces, self.out
        pending = (pieces.before != NO_SEAM) | (pieces.after != NO_SEAM)
        is_cut = pending.any()
        if is_cut and overlap:
            guess_predictions(self.recursion, self.trellis, pieces, self.seams, overlap)
            if out.backward:
                guess_posteriors(self.recursion, self.trellis, pieces, self.seams, overlap)
            pending[:] = False
        self._run((~pending).nonzero()[0], out)

        # The predictions are put right first. A piece that ran again for that has still to go backward.
        if is_cut:
            pending = self._repair(pending, +1, _NOTHING if out.backward else out, in_turn=not overlap)
        if is_cut and out.backward and np.isfinite(self.totals).all():
            if not overlap:
                # A chain that never forgets its start mostly does forget its future, but not within the lanes' range.
                self.recursion = self.recursion if self.recursion.maximises else self.recursion._replace(lanes=None)
                guess_posteriors(self.recursion, self.trellis, pieces, self.seams, _LOOK_AHEAD)
            self._repair(pending, -1, out, in_turn=False)
            if self.trellis.may_raise and self.recursion.maximises and self._is_path_raised():
                self.totals[:] = np.nan
        if len(out.sums.first) and not np.isnan(self.totals).any():
            self._add_up()
        if self.trellis.offsets is None:
            return self.totals.sum(keepdims=True)
        return np.bincount(self.pieces.sequences, self.totals, len(self.trellis.offsets) - 1)

    def _run(self, chosen: IntArray, out: Outputs) -> None:
        if len(chosen):
            done = run_pieces(self.recursion, self.trellis, self.pieces, chosen, self.seams, out, self.totals)
            self.task_sums += done if len(out.sums.first) else []

    def _repair(self, pending: Array, direction: int, out: Outputs, in_turn: bool) -> Array:
        """Run the pending pieces and those whose guess was wrong, and return which ran."""
        assumed, delivered = self.seams.sides(direction)
        inbound = self.pieces.before if direction > 0 else self.pieces.after

        def run_again(chosen: IntArray, is_in_turn: bool) -> bool:
            seams = inbound[chosen][inbound[chosen] != NO_SEAM]
            assumed[seams] = delivered[seams]
            if self.trellis.may_raise and self._is_in_vain(chosen, is_in_turn):
                self.totals[:] = np.nan
                return False
            self._run(chosen[::direction], out)
            return True

        each = np.arange(len(pending))
        return repair_seams(self.seams, direction, self.pieces.sequences, each, run_again, pending, in_turn)

    def _is_in_vain(self, chosen: IntArray, is_in_turn: bool) -> bool:
        """Whether raising has failed, or would go on with one piece at a time in the lanes."""
        is_wasteful = is_in_turn and needs_lanes(self.recursion, self.trellis, self.pieces, chosen, self.seams).any()
        return bool(is_wasteful or np.isnan(self.totals).any())

    def _is_path_raised(self) -> bool:
        """Whether the best path owes its score to a raised prediction. If not, it is best without raising too."""
        states = self.seams.assumed_posterior[:, :1].astype(np.int64)
        return bool((np.take_along_axis(self.seams.assumed_prediction, states, 1) == LOG_SEAM_FLOOR).any())

    def _add_up(self) -> None:
        """Add the tasks' sums in a fixed order.

        A task that holds a piece which later ran again is void, so its other pieces run again too.
        """
        latest = np.empty(len(self.totals), np.int64)
        for number, (covered, _) in enumerate(self.task_sums):
            latest[covered] = number
        kept = [entry for number, entry in enumerate(self.task_sums) if (latest[entry[0]] == number).all()]
        missing = np.ones(len(self.totals), bool)
        for covered, _ in kept:
            missing[covered] = False
        self.task_sums = kept
        self._run(np.flatnonzero(missing), self.out)
        for _, sums in () if np.isnan(self.totals).any() else self.task_sums:
            for total, part in zip(self.out.sums, sums, strict=True):
                total += part


def repair_seams(
    seams: Seams,
    direction: int,
    sequences: IntArray,
    jobs: IntArray,
    run_again: Callable[[IntArray, bool], bool],
    pending: Array,
    in_turn: bool = False,
    possible: Array | None = None,
) -> Array:
    """Run jobs again until what each piece assumed at its seam is what its neighbour delivered. Returns which ran.

    `sequences` and `jobs` say which sequence each piece is of and which job runs it. A sequence's pieces are together
    and in order, with a seam between each two. Predictions cross in the `direction` +1, and posteriors in -1.
    `run_again(jobs, in_turn)` must run those jobs on what was delivered to them and bring `seams` up to date, or else
    return False to give up. The `pending` jobs run in any case. Whatever follows a piece that is not `possible` is
    left alone; `run_again` may change that array.

    At first all the jobs in doubt run at once, which lengthens their overlap by a piece each round. If the chain has
    not forgotten its start after the work of two whole passes, or with `in_turn`, each job waits until nothing before
    it is in doubt. The order of the work depends on the data alone, and never on the threads or workers.
    """
    assumed, delivered = seams.sides(direction)
    differ = _predictions_differ if direction > 0 else _posteriors_differ
    if not (pending.any() or differ(assumed, delivered).any()):
        return pending
    # The seam by which each piece is entered. Reversed views make the backward direction read like the forward one.
    follows = np.append(False, sequences[1:] == sequences[:-1])
    before = np.where(follows, follows.cumsum() - 1, NO_SEAM)
    inbound = before if direction > 0 else np.roll(before, -1)[::-1]
    sequences, jobs, is_entered = sequences[::direction], jobs[::direction], inbound != NO_SEAM

    stale, ran, patience = pending[jobs], np.zeros_like(pending), 0 if in_turn else 2 * len(pending)
    suspects = np.flatnonzero(is_entered & ~stale)  # the pieces whose seam has to be checked
    while True:
        entered = inbound[suspects]
        stale[suspects] = differ(assumed[entered], delivered[entered]) | (pending & ~ran)[jobs[suspects]]
        wrong = np.flatnonzero(stale)
        if possible is not None:  # keep those with no impossible piece since the first of their sequence
            impossible = np.append(0, np.cumsum(~possible[::direction]))
            firsts = np.maximum.accumulate(np.where(is_entered, 0, np.arange(len(jobs))))
            wrong = wrong[impossible[wrong] == impossible[firsts[wrong]]]
        if not len(wrong):
            return ran
        chosen = np.zeros_like(ran)
        chosen[jobs[wrong]] = True
        patience -= max(int(chosen.sum()), _LEAST_ROUND)
        if patience < 0:  # a piece waits if an earlier one of its sequence is wrong
            chosen[jobs[wrong[1:][np.diff(sequences[wrong]) == 0]]] = False
        if not run_again(np.flatnonzero(chosen), patience < 0):
            return ran
        ran |= chosen
        fresh = chosen[jobs]
        stale &= ~fresh
        suspects = np.flatnonzero(fresh[:-1] & is_entered[1:]) + 1


def _predictions_differ(assumed: FloatArray, delivered: FloatArray) -> Array:
    return ~(np.abs(log_differences(assumed, delivered)).max(axis=1) <= SEAM_TOLERANCE)


def _posteriors_differ(assumed: FloatArray, delivered: FloatArray) -> Array:
    return ~(np.abs(assumed - delivered).sum(axis=1) <= SEAM_TOLERANCE)
