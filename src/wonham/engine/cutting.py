"""Cutting sequences into pieces, and guessing what holds at the cuts.

Filters forget their start. So a run over the `overlap` rows before a cut, from a flat law, gives nearly the true
prediction there, and a run over the rows after it gives nearly the true posterior. `seams.py` checks both.
"""

import math
from functools import cache

import numpy as np

from wonham.arrays import FloatArray, IntArray
from wonham.engine.chain import Size
from wonham.engine.job import NO_SEAM, Outputs, Pieces, Seams
from wonham.engine.pattern import padded
from wonham.engine.runner import row_seconds, run_pieces, suits_lanes
from wonham.engine.simd import LANES
from wonham.engine.trellis import SMOOTH, Recursion, Trellis

# How far apart the two sides of a seam may be. No step enlarges the distance, so this bounds the error it leaves.
SEAM_TOLERANCE = 1e-12

_HISTORY_BYTES = 2**25  # that one thread keeps to go back through a group of pieces
_ENOUGH_PIECES = 2 * LANES
_WORTH_CUTTING = 400e-6  # seconds of serial work
_PROBES = 4
_FIRST_WINDOW = 32
_FORGETTING = 1e-5


@cache
def longest_piece(size: Size) -> int:
    numbers = max(size.states, size.moves // 4 * size.varies)
    return max(128, min(2**15, _HISTORY_BYTES // (2 * 8 * LANES * numbers)))


@cache
def longest_uncut(size: Size) -> int:
    """Up to this many rows, cutting does not pay."""
    worth_cutting = max(2 * _FIRST_WINDOW * _ENOUGH_PIECES, int(_WORTH_CUTTING / row_seconds(size)))
    return min(worth_cutting, longest_piece(size))


def new_seams(count: int, states: int) -> Seams:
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
        sequences = np.flatnonzero(lengths)
        uncut = np.full(len(sequences), NO_SEAM)
        return Pieces(offsets[sequences], lengths[sequences], uncut, uncut, sequences)
    counts = -(-lengths // length)
    sequences = np.repeat(np.arange(len(lengths)), counts)
    rank = np.arange(len(sequences)) - (counts.cumsum() - counts)[sequences]
    starts = np.concatenate([offsets[sequences] + lengths[sequences] * rank // counts[sequences], offsets[-1:]])
    seams = np.concatenate([np.where(rank > 0, (rank > 0).cumsum() - 1, NO_SEAM), [NO_SEAM]])
    return Pieces(starts[:-1], _lengths(starts), seams[:-1], seams[1:], sequences)


def _overlap(recursion: Recursion, trellis: Trellis, limit: int) -> int | None:
    """How many rows the filter needs to forget, found by running it from two very different laws in a few places."""
    states, longest = trellis.chain.states, _lengths(trellis.bounds).argmax()
    first, stop = trellis.bounds[longest : longest + 2].tolist()
    limit = min(limit, (stop - first) // 2)
    starts = first + (stop - first - limit) * np.arange(_PROBES).repeat(2) // _PROBES
    each, seams = np.arange(2 * _PROBES), new_seams(2 * _PROBES, states)
    seams.assumed_prediction[:, :states] = 0.0
    seams.assumed_prediction[1::2, :states] = np.arange(states) * (-10 / max(1, states - 1))

    done, window, previous = 0, max(_FIRST_WINDOW, min(512, 2048 // states)), math.inf
    while done < limit:
        window = min(window, limit - done)
        _run_windows(recursion, trellis, Pieces(starts + done, np.full(len(each), window), each, each), seams, False)
        # A chain that is slow to forget is also uneven about it.
        margin = 2.5 if done else 1.5
        window = done = done + window
        laws = seams.delivered_prediction[:, :states]
        # One place may be a long gap in the data; its seams can be repaired.
        distance = np.sort(np.abs(log_differences(laws[::2], laws[1::2])).max(axis=1))[-2]
        if distance <= _FORGETTING:
            # From here on the distance falls about exponentially.
            return math.ceil(margin * done * math.log(SEAM_TOLERANCE) / math.log(max(distance, SEAM_TOLERANCE)))
        if math.isclose(distance, previous, rel_tol=1e-9) and math.isfinite(distance):
            return None
        previous = distance
        seams.assumed_prediction[:] = seams.delivered_prediction
    return None


def should_cut(recursion: Recursion, trellis: Trellis) -> bool:
    """Whether whole sequences would leave lanes empty, or be too long for them."""
    size, longest = trellis.chain.size, _lengths(trellis.bounds).max()
    balanced = min(longest_piece(size), trellis.rows // _ENOUGH_PIECES)
    return suits_lanes(recursion, trellis) and longest > max(longest_uncut(size), balanced)


def cut(recursion: Recursion, trellis: Trellis) -> tuple[Pieces, int | None]:
    """The pieces, and the overlap: None if the pieces of a sequence must wait for each other."""
    rows, offsets, most = trellis.rows, trellis.bounds, longest_piece(trellis.chain.size)
    overlap = (
        _overlap(recursion, trellis, min(most, rows // _ENOUGH_PIECES)) if should_cut(recursion, trellis) else None
    )
    if overlap is None:
        return _cut(offsets, most), None
    # Long pieces waste little on their overlaps, but a smoother's are quicker if their history stays in the cache.
    length = max(1024, 10 * overlap) if recursion is SMOOTH else max(2048, 24 * overlap)
    rounds = math.ceil(rows / _ENOUGH_PIECES / min(most, length))
    return _cut(offsets, math.ceil(rows / (rounds * _ENOUGH_PIECES))), overlap


def guess_predictions(recursion: Recursion, trellis: Trellis, pieces: Pieces, seams: Seams, overlap: int) -> None:
    following = np.flatnonzero(pieces.before != NO_SEAM)
    each, leads = np.arange(len(following)), np.minimum(overlap, pieces.lengths[following - 1])
    seams.assumed_prediction[:, : trellis.chain.states] = 0.0
    _run_windows(recursion, trellis, Pieces(pieces.starts[following] - leads, leads, each, each), seams, False)
    seams.assumed_prediction[:] = seams.delivered_prediction


def guess_posteriors(recursion: Recursion, trellis: Trellis, pieces: Pieces, seams: Seams, overlap: int) -> None:
    following = np.flatnonzero(pieces.before != NO_SEAM)
    each, trails = np.arange(len(following)), np.minimum(overlap, pieces.lengths[following])
    windows = Pieces(pieces.starts[following], trails, each, np.full(len(each), NO_SEAM))
    _run_windows(recursion, trellis._replace(ends=False), windows, seams, True)
    seams.assumed_posterior[:] = seams.delivered_posterior


def _run_windows(recursion: Recursion, trellis: Trellis, windows: Pieces, seams: Seams, backward: bool) -> None:
    """Window i starts from seam i."""
    if count := len(windows.starts):
        run_pieces(recursion, trellis, windows, windows.before, seams, Outputs(backward), np.empty(count))
