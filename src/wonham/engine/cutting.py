"""Cutting sequences into pieces, and guessing what holds at the cuts.

Filters forget their start. So a run over the `overlap` rows before a cut, from a flat law, gives nearly the true
prediction there, and a run over the rows after it gives nearly the true posterior. `seams.py` checks both.
"""

import math

import numpy as np

from wonham.arrays import FloatArray, IntArray
from wonham.engine.chain import padded
from wonham.engine.job import NO_SEAM, Outputs, Pieces, Seams
from wonham.engine.runner import run_pieces, row_seconds
from wonham.engine.simd import LANES
from wonham.engine.trellis import Recursion, Trellis

# How far apart the two sides of a seam may be. No step enlarges the distance, so this bounds the error it leaves.
SEAM_TOLERANCE = 1e-12

_HISTORY_BYTES = 2**25  # that one thread keeps to go back through a group of pieces
_ENOUGH_PIECES = 2 * LANES
_WORTH_CUTTING = 400e-6  # seconds of serial work
_PROBES = 4
_FIRST_WINDOW = 32
_FORGETTING = 1e-5
_MARGIN = 1.5


def longest_piece(states: int) -> int:
    return max(64, min(2**15, _HISTORY_BYTES // (2 * 8 * LANES * states)))


def is_short(rows: int, states: int) -> bool:
    """Too short for cutting to pay."""
    too_few = rows < 2 * _FIRST_WINDOW * _ENOUGH_PIECES or rows * row_seconds(states) < _WORTH_CUTTING
    return too_few and rows <= longest_piece(states)


def new_seams(count: int, states: int) -> Seams:
    return Seams(*np.full((2, count, padded(states)), -np.inf), *np.zeros((2, count, padded(states))))


def log_differences(a: FloatArray, b: FloatArray) -> FloatArray:
    """a - b for log weights; a state that both rule out makes no difference."""
    return np.subtract(a, b, out=np.zeros(a.shape), where=a != b)


def _cut(offsets: IntArray, length: int) -> tuple[Pieces, IntArray]:
    """Pieces of at most `length` rows, in the order of the rows, and the sequence that each belongs to."""
    lengths = np.diff(offsets)
    if lengths.max() <= length:
        sequences = np.flatnonzero(lengths)
        uncut = np.full(len(sequences), NO_SEAM)
        return Pieces(offsets[sequences], lengths[sequences], uncut, uncut), sequences
    counts = -(-lengths // length)
    sequences = np.repeat(np.arange(len(lengths)), counts)
    rank = np.arange(len(sequences)) - (np.cumsum(counts) - counts)[sequences]
    starts = offsets[sequences] + lengths[sequences] * rank // counts[sequences]
    before = np.where(rank > 0, np.cumsum(rank > 0) - 1, NO_SEAM)
    return Pieces(starts, np.diff(starts, append=offsets[-1]), before, np.append(before[1:], NO_SEAM)), sequences


def _overlap(recursion: Recursion, trellis: Trellis, offsets: IntArray, limit: int) -> int | None:
    """How many rows the filter needs to forget, found by running it from two very different laws in a few places."""
    states = trellis.chain.states
    longest = int(np.diff(offsets).argmax())
    starts = (
        offsets[longest] + (offsets[longest + 1] - offsets[longest] - limit) * np.arange(_PROBES).repeat(2) // _PROBES
    )
    each, totals = np.arange(2 * _PROBES), np.empty(2 * _PROBES)
    seams = new_seams(2 * _PROBES, states)
    seams.assumed_prediction[:, :states] = 0.0
    seams.assumed_prediction[1::2, :states] = np.linspace(0, -10, states)

    done, window, previous = 0, max(_FIRST_WINDOW, 256 // states), math.inf
    while done < limit:
        window = min(window, limit - done)
        pieces = Pieces(starts + done, np.full(len(each), window), each, each)
        run_pieces(recursion, trellis, pieces, each, seams, Outputs(), totals)
        window = done = done + window
        laws = seams.delivered_prediction[:, :states]
        # One place may be a long gap in the data; its seams can be repaired.
        distance = np.sort(np.abs(log_differences(laws[::2], laws[1::2])).max(axis=1))[-2]
        if distance <= _FORGETTING:
            # From here on the distance falls about exponentially.
            return math.ceil(_MARGIN * done * math.log(SEAM_TOLERANCE) / math.log(max(distance, SEAM_TOLERANCE)))
        if math.isclose(distance, previous, rel_tol=1e-9) and math.isfinite(distance):
            return None
        previous = distance
        seams.assumed_prediction[:] = seams.delivered_prediction
    return None


def cut(recursion: Recursion, trellis: Trellis) -> tuple[Pieces, IntArray, int | None]:
    """The pieces, the sequence of each, and the overlap: None if the pieces of a sequence must wait for each other."""
    rows, states, offsets = trellis.rows, trellis.chain.states, trellis.bounds
    longest, most = int(np.diff(offsets).max()), longest_piece(states)
    overlap = None
    if recursion.lanes and not is_short(longest, states) and longest > min(most, rows // _ENOUGH_PIECES):
        overlap = _overlap(recursion, trellis, offsets, min(most, rows // _ENOUGH_PIECES, longest // 2))
    if overlap is None:
        return *_cut(offsets, most), None
    rounds = math.ceil(rows / _ENOUGH_PIECES / min(most, max(2048, 24 * overlap)))
    return *_cut(offsets, math.ceil(rows / (rounds * _ENOUGH_PIECES))), overlap


def guess_seams(
    recursion: Recursion, trellis: Trellis, pieces: Pieces, seams: Seams, overlap: int, backward: bool
) -> None:
    states = trellis.chain.states
    following = np.flatnonzero(pieces.before != NO_SEAM)
    if not len(following):
        return
    cuts, each, totals = pieces.starts[following], np.arange(len(following)), np.empty(len(following))

    seams.assumed_prediction[:, :states] = 0.0
    leads = np.minimum(overlap, pieces.lengths[following - 1])
    run_pieces(recursion, trellis, Pieces(cuts - leads, leads, each, each), each, seams, Outputs(), totals)
    seams.assumed_prediction[:] = seams.delivered_prediction
    if backward:
        trails = Pieces(cuts, np.minimum(overlap, pieces.lengths[following]), each, np.full(len(each), NO_SEAM))
        run_pieces(recursion, trellis._replace(ends=False), trails, each, seams, Outputs(True), totals)
        seams.assumed_posterior[:] = seams.delivered_posterior
