"""Bridges let the lanes run a chain that never forgets its start, or whose states fall out of their range.

A bridge is a move of tiny weight from any state to any other. With bridges no state falls further behind than that, so
the chain forgets. The likelihood is a polynomial in their weight with no negative term, so making them 1e20 times
stronger shows how much they carry: if that adds under a nat, the weak ones carry under 2e-20 of the whole. A best path
that crossed one would gain 46 nats.
"""

import math
from collections.abc import Callable

import numpy as np

from wonham.common.arrays import FloatArray
from wonham.engine.arguments import NO_SEAM, NO_SEAMS, Outputs, Pieces, zeros_like
from wonham.engine.chain import NO_FLOATS
from wonham.engine.runner import Recursion, row_seconds, run_kernel, suits_lanes
from wonham.engine.simd import LANES
from wonham.engine.trellis import Trellis

WEAK, _STRONG = 1e-60, 1e-40
_CARRIED = 2 * WEAK / _STRONG
_ROUNDING = 1e-13
_TRIAL_ROWS = 256
_PLACES = np.arange(1, 9)  # at which a matrix that varies is looked at
_WORTH_TRYING = 500e-6  # seconds of serial work


def may_need_bridges(recursion: Recursion, trellis: Trellis, out: Outputs) -> bool:
    """Whether the chain has moves of zero or tiny weight, and the work is enough to be worth a try."""
    chain = trellis.chain
    if not suits_lanes(recursion, trellis) or trellis.rows * row_seconds(chain.size) < _WORTH_TRYING:
        return False
    if chain.end is not None and _is_by_row(out):  # the end weights would hide a bridge into the last row
        return False
    if not chain.pattern.is_full:
        return True
    weights, picks, is_log = chain.matrices(trellis.rows * _PLACES // len(_PLACES) if chain.varying else _PLACES[:1])
    return bool(weights[picks].min() < (math.log(WEAK) if is_log else WEAK))


def leaves_the_range(recursion: Recursion, trellis: Trellis) -> bool:
    """Whether the lanes hand back most of the opening rows of the longest sequences."""
    if recursion.maximises:
        return False
    lengths = np.diff(trellis.bounds)
    longest = np.argsort(-lengths, kind="stable")[: min(LANES, np.count_nonzero(lengths))]
    uncut, totals = np.full(len(longest), NO_SEAM), np.empty(len(longest))
    each, open_ended = np.arange(len(longest)), trellis._replace(ends=False)
    # A trial costs as much with one lane in use as with all, so for many states a shorter one comes first.
    for rows in (_TRIAL_ROWS // 8, _TRIAL_ROWS) if trellis.chain.states > 64 else (_TRIAL_ROWS,):
        trials = Pieces(trellis.bounds[longest], np.minimum(lengths[longest], rows), uncut, uncut, longest)
        run_kernel(recursion, open_ended, trials, each, NO_SEAMS, Outputs(), totals, rows, True)
        if 2 * np.count_nonzero(np.isnan(totals)) > len(totals):
            return True
    return False


def _is_by_row(out: Outputs) -> bool:
    """Whether an output depends on the filter at every row, and not just on the whole sequence."""
    return bool(len(out.filtered) or len(out.step_log_likelihoods))


def across_bridges(
    sweep: Callable[[Trellis, Outputs], FloatArray], trellis: Trellis, out: Outputs
) -> FloatArray | None:
    """Run `sweep` with strong and weak bridges. Returns the totals, or None if the bridges bear on the answer."""
    # A bridge may carry the filter for a while and still come to nothing, so a filter is checked at every row.
    strong_steps = np.empty(trellis.rows) if _is_by_row(out) else NO_FLOATS
    steps = out.step_log_likelihoods if len(out.step_log_likelihoods) else np.empty_like(strong_steps)
    strong = sweep(trellis._replace(bridge=_STRONG), Outputs(step_log_likelihoods=strong_steps))
    if not np.isfinite(strong).all():
        return None
    sums = zeros_like(out.sums)
    totals = sweep(trellis._replace(bridge=WEAK), out._replace(step_log_likelihoods=steps, sums=sums))
    if not (strong < totals + 1 - _ROUNDING * np.abs(totals)).all():
        return None
    if np.subtract(strong_steps, steps, out=strong_steps).cumsum(out=strong_steps).max(initial=0.0) >= 1:
        return None

    out.filtered[...] *= out.filtered > _CARRIED  # so that what is impossible is exactly zero
    out.smoothed[...] *= out.smoothed > _CARRIED
    for total, part in zip(out.sums, sums, strict=True):
        total += part
    return totals
