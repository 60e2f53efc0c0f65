"""Cutting sequences into pieces, and guessing what holds at the cuts.

Filters forget their start. So a run over the `overlap` rows before a cut, from equal weights, gives nearly the true
prediction there, and a run over the rows after it gives nearly the true posterior. `seams` checks both.
"""

import math
from functools import cache

import numpy as np

from wonham.common.arrays import FloatArray, IntArray
from wonham.engine.arguments import NO_SEAM, Outputs, Pieces, Seams
from wonham.engine.chain import ChainSize
from wonham.engine.pattern import padded
from wonham.engine.runner import FORWARD, Recursion, count_tasks, row_seconds, run_pieces, suits_lanes, work_seconds
from wonham.engine.simd import LANES
from wonham.engine.trellis import Trellis

# How far apart the two sides of a seam may be. No step enlarges the distance, so this bounds the error it leaves.
SEAM_TOLERANCE = 1e-12

_HISTORY_BYTES = 2**25  # that one thread keeps to go back through a group of pieces
_LONGEST_PIECE = 2**15
_ENOUGH_PIECES = 2 * LANES  # for two threads
_MOST_SEAMS = 4096  # if the pieces can be long enough; each takes memory
_WORTH_CUTTING, _ROWS_WORTH_CUTTING = 400e-6, 6000  # seconds of serial work, or so many rows
_FORGETTING = 1e-5
_ROUNDING = 1e-15
_MARGIN, _LEAST_MARGIN = 2.5, 1.4  # forgetting is uneven from place to place

# A probe is [window, place, start]: the filter runs from two starts in four places, over a window and over half of it.
_PROBES = np.arange(16)
_IS_HALF, _PLACE = _PROBES < 8, _PROBES // 2 % 4
_LEAST_WINDOW = 32
_ROWS_A_PROBED_ROW = 512  # so that the first probe is a small part of the work


@cache
def longest_piece(size: ChainSize) -> int:
    """The most rows whose history, for the way back, fits in a thread's share of memory."""
    numbers = max(size.states, size.moves // 4 * size.varies)
    return max(128, min(_LONGEST_PIECE, _HISTORY_BYTES // (2 * 8 * LANES * numbers)))


@cache
def longest_uncut(size: ChainSize) -> int:
    """Up to this many rows, cutting does not pay."""
    worth_cutting = max(64 * _ENOUGH_PIECES, int(_WORTH_CUTTING / row_seconds(size)))
    return min(worth_cutting, _ROWS_WORTH_CUTTING, longest_piece(size))


def new_seams(count: int, states: int) -> Seams:
    """Allocate seams whose predictions rule out every state."""
    arrays = np.zeros((4, count, padded(states, LANES)))
    arrays[:2] = -np.inf
    return Seams(arrays[0], arrays[1], arrays[2], arrays[3])


def log_differences(a: FloatArray, b: FloatArray) -> FloatArray:
    """a - b for log weights; a state that both rule out makes no difference."""
    return np.subtract(a, b, out=np.zeros(a.shape), where=a != b)


def _lengths(offsets: IntArray) -> IntArray:
    return offsets[1:] - offsets[:-1]


def _cut(offsets: IntArray, length: int) -> Pieces:
    """Pieces of at most `length` rows, in the order of the rows."""
    lengths = _lengths(offsets)
    if lengths.max() <= length:
        (sequences,) = lengths.nonzero()
        uncut = np.full(len(sequences), NO_SEAM)
        return Pieces(offsets[sequences], lengths[sequences], uncut, uncut, sequences)
    counts = (lengths + (length - 1)) // length
    sequences = np.arange(len(lengths)).repeat(counts)
    rank = np.arange(len(sequences)) - (counts.cumsum() - counts)[sequences]
    starts = np.concatenate([offsets[sequences] + lengths[sequences] * rank // counts[sequences], offsets[-1:]])
    seams, (following,) = np.full(len(starts), NO_SEAM), rank.nonzero()
    seams[following] = np.arange(len(following))
    return Pieces(starts[:-1], _lengths(starts), seams[:-1], seams[1:], sequences)


def _overlap(recursion: Recursion, trellis: Trellis, first: int, stop: int, limit: int) -> int | None:
    """How many rows the filter needs to forget, found by running it from two very different starts in a few places."""
    states, limit = trellis.chain.states, min(limit, (stop - first) // 2)
    starts, seams = first + _PLACE * ((stop - first - limit) // 4), new_seams(len(_PROBES), states)
    seams.assumed_prediction[::2, :states] = 0.0
    seams.assumed_prediction[1::2, :states] = np.arange(states) * (-10 / max(1, states - 1))

    window = min(limit, max(_LEAST_WINDOW, min(256, 2048 // states, trellis.rows // _ROWS_A_PROBED_ROW)))
    while window > 1:
        _run_windows(recursion, trellis, Pieces(starts, window >> _IS_HALF, _PROBES, _PROBES), seams, False)
        found = seams.delivered_prediction
        distances = np.abs(log_differences(found[::2], found[1::2])).max(axis=1).reshape(2, -1)
        distances.sort()
        # One place may be a long gap in the data; its seams can be repaired.
        early, late = distances[:, -2].tolist()
        for rows, distance in (window // 2, early), (window, late):
            if distance <= _FORGETTING:  # from here on it falls about exponentially
                return math.ceil(_MARGIN * rows * math.log(SEAM_TOLERANCE) / math.log(max(distance, _ROUNDING)))
        # Where predictions are raised, a distance that stood still vanishes once its state reaches the floor.
        if window == limit or (
            math.isclose(early, late, rel_tol=1e-9) and math.isfinite(late) and not trellis.may_raise
        ):
            break
        window = min(limit, 4 * window)
    return None


def _fewest_pieces(recursion: Recursion, trellis: Trellis) -> int:
    """Each piece costs an overlap, so work that is too little for two threads fills the lanes just once."""
    work = work_seconds(trellis, trellis.rows, True, recursion is not FORWARD)
    return _ENOUGH_PIECES if count_tasks(work) > 1 else _ENOUGH_PIECES // 2


def _should_cut(recursion: Recursion, trellis: Trellis, longest: int) -> bool:
    """Whether whole sequences would leave lanes empty, or be too long for them."""
    size = trellis.chain.size
    balanced = min(longest_piece(size), trellis.rows // _ENOUGH_PIECES)
    return suits_lanes(recursion, trellis) and longest > max(longest_uncut(size), balanced)


def cut(recursion: Recursion, trellis: Trellis) -> tuple[Pieces, int | None]:
    """Cut the sequences into pieces. Also returns the overlap, or None if the pieces must wait for each other."""
    rows, offsets, most = trellis.rows, trellis.bounds, longest_piece(trellis.chain.size)
    if recursion is FORWARD and not trellis.chain.varying:  # it keeps no history, and only Ctrl-C limits it
        most = min(2 * most, _LONGEST_PIECE)
    longest, fewest, overlap = _lengths(offsets).argmax(), _fewest_pieces(recursion, trellis), None
    first, stop = offsets[longest : longest + 2].tolist()
    if _should_cut(recursion, trellis, stop - first):
        overlap = _overlap(recursion, trellis, first, stop, min(most, rows // fewest))
    if overlap is None:
        return _cut(offsets, most), None
    # Long pieces waste little on their overlaps, but the way back is quicker if their history stays in the cache.
    length = max(2048, 24 * overlap) if recursion is FORWARD else max(1024, 10 * overlap)
    rounds = math.ceil(rows / fewest / min(most, max(length, rows // _MOST_SEAMS)))
    length = math.ceil(rows / (rounds * fewest))
    if rounds > 1 and 4 * overlap > length:  # a few repairs among many pieces cost less than the whole margin
        overlap = math.ceil(overlap * _LEAST_MARGIN / _MARGIN)
    return _cut(offsets, length), overlap


def guess_predictions(recursion: Recursion, trellis: Trellis, pieces: Pieces, seams: Seams, overlap: int) -> None:
    """Fill in the assumed predictions, by filtering the `overlap` rows before each seam."""
    (following,) = (pieces.before != NO_SEAM).nonzero()
    each, leads = np.arange(len(following)), np.minimum(overlap, pieces.lengths[following - 1])
    seams.assumed_prediction[:, : trellis.chain.states] = 0.0
    _run_windows(recursion, trellis, Pieces(pieces.starts[following] - leads, leads, each, each), seams, False)
    seams.assumed_prediction[:] = seams.delivered_prediction


def guess_posteriors(recursion: Recursion, trellis: Trellis, pieces: Pieces, seams: Seams, overlap: int) -> None:
    """Fill in the assumed posteriors, by smoothing the `overlap` rows after each seam."""
    (following,) = (pieces.before != NO_SEAM).nonzero()
    each, trails = np.arange(len(following)), np.minimum(overlap, pieces.lengths[following])
    windows = Pieces(pieces.starts[following], trails, each, np.full(len(each), NO_SEAM))
    _run_windows(recursion, trellis._replace(ends=False), windows, seams, True)
    seams.assumed_posterior[:] = seams.delivered_posterior


def _run_windows(recursion: Recursion, trellis: Trellis, windows: Pieces, seams: Seams, backward: bool) -> None:
    """Run short pieces for what they deliver to the seams. Window i starts from seam i."""
    if count := len(windows.starts):
        run_pieces(recursion, trellis, windows, windows.before, seams, Outputs(backward), np.empty(count))
