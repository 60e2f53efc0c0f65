"""The arguments that every recursion takes besides the chain and the evidence, and its scratch memory."""

import threading
from typing import NamedTuple

import numpy as np

from wonham.engine.chain import BLOCK, NO_FLOATS, NO_INTS, Chain, Links, Size
from wonham.engine.evidence import Tile
from wonham.engine.pattern import padded
from wonham.engine.simd import LANES, Floats, Ints, Vectors, aligned, inline
from wonham.engine.wide import Wides

NO_SEAM = -1


class Pieces(NamedTuple):
    """Stretches of rows, each a whole sequence or a part of one, that a kernel can work on independently."""

    starts: Ints
    lengths: Ints
    before: Ints  # the seam that a piece starts from, or NO_SEAM at the start of a sequence
    after: Ints
    sequences: Ints = NO_INTS  # needed where each has a start of its own
    weights: Floats = NO_FLOATS  # of each piece in the sums; empty for 1


class Seams(NamedTuple):
    """For the first row after each cut: what the piece on one side assumed, and what the other side delivered.

    Each array is [seam, state], padded to whole vectors.
    """

    assumed_prediction: Floats  # log weights, given the rows before
    delivered_prediction: Floats
    assumed_posterior: Floats  # the smoothed law; or the best path's state, in column 0
    delivered_posterior: Floats


NO_SEAMS = Seams(NO_FLOATS, NO_FLOATS, NO_FLOATS, NO_FLOATS)


class Sums(NamedTuple):
    """Posterior expectations, which add up over pieces."""

    moves: Floats  # the count of each, and then a varying chain's own sums
    first: Floats  # the states that sequences start in
    last: Floats
    statistics: Floats  # the emission family's own


NO_SUMS = Sums(NO_FLOATS, NO_FLOATS, NO_FLOATS, NO_FLOATS)


def empty_sums(chain: Chain, n_statistics: int, starts: int = 1) -> Sums:
    """The kernels write a first law for each of the `starts` that they are given."""
    moves = np.zeros(chain.pattern.moves + (chain.varying.n_sums if chain.varying else 0))
    return Sums(moves, np.zeros(starts * chain.initial.size), np.zeros(chain.states), np.zeros(n_statistics))


class Outputs(NamedTuple):
    """What to compute besides each piece's log-likelihood. An empty array is not wanted."""

    backward: bool = False  # also go back through each piece
    filtered: Floats = NO_FLOATS  # [row, state]
    smoothed: Floats = NO_FLOATS
    log_predicted: Floats = NO_FLOATS  # from the serial engine only
    log_filtered: Floats = NO_FLOATS  # likewise; from Viterbi, the best paths' scores up to a constant a row
    step_log_likelihoods: Floats = NO_FLOATS
    path: Ints = NO_INTS
    sums: Sums = NO_SUMS


class LaneRoom(NamedTuple):
    tile: Tile
    filtered: Vectors  # [step, state], for every step of a piece if the recursion goes back
    predicted: Vectors
    current: Vectors  # [state]
    ratios: Vectors
    sources: Vectors  # [state, step] of one tile, for the transition counts
    targets: Vectors
    end: Vectors  # the chain's end weights, across the lanes
    weights: Floats  # of each lane's piece
    origins: Ints  # each lane's first slot in the table
    offsets: Floats
    matrix: Vectors  # a varying chain's panels at one step, and room to arrange them
    shares: Vectors  # [step, move]


class SerialRoom(NamedTuple):
    tile: Tile
    scores: Floats  # [row, state] of one tile
    exponents: Floats
    shifts: Floats  # [row]
    filtered: Wides  # [step, block of states]
    weights: Wides
    predicted: Wides  # [block of states]
    ratios: Wides
    joint: Wides
    plain: Vectors
    counts: Vectors  # [entry] of the backward panels
    matrix: Vectors  # a varying chain's panels at one step
    exact: Wides


def new_tile(steps: int, states: int, channels: int) -> Tile:
    starts, lengths, offsets = np.zeros((3, LANES), np.int64)
    return Tile(steps, starts, lengths, offsets, aligned(steps * channels), aligned(steps * states), aligned(steps))


def _entries(links: Links) -> int:
    return max(links.forward.bounds[-1], links.backward.bounds[-1])


def lane_room(size: Size, entries: int, channels: int, kept_steps: int) -> LaneRoom:
    states, steps = size.states, max(16, min(64, 256 // size.states))
    history, laws, runs = kept_steps * states + BLOCK, states + BLOCK, (states + BLOCK) * steps
    buffers = map(aligned, (history, history, laws, laws, runs, runs, laws, 1))
    varying = map(aligned, (1, (entries * BLOCK + size.moves + LANES) * size.varies, steps * size.moves * size.varies))
    return LaneRoom(new_tile(steps, states, channels), *buffers, np.zeros(LANES, np.int64), *varying)  # type: ignore[call-arg]


def serial_room(size: Size, entries: int, channels: int, kept_steps: int, most_tile_steps: int = 16) -> SerialRoom:
    states, steps = size.states, max(1, min(most_tile_steps, 4096 // size.states))
    law = 2 * padded(states, LANES) // LANES
    rows, history, varying = steps * states + 2, kept_steps * law, entries * size.varies
    sizes = rows, rows, steps, history, history, law, law, law, law, entries, varying, 2 * varying
    return SerialRoom(new_tile(steps, states, channels), *map(aligned, sizes))


class _Rooms(threading.local):
    """Each thread keeps its last rooms: fresh memory would cost a page fault every few steps."""

    def __init__(self) -> None:
        self.kept: dict[bool, tuple[Size, int, int, int, LaneRoom | SerialRoom]] = {}


_ROOMS = _Rooms()


def room_for(lanes: bool, size: Size, links: Links, channels: int, kept_steps: int) -> LaneRoom | SerialRoom:
    # No layout has more entries than there are moves, so a small chain need not count them.
    entries, kept = size.moves if size.moves < 4096 else _entries(links), _ROOMS.kept.get(lanes)
    if kept is None or kept[0] != size or kept[1] < entries or kept[2] != channels or kept[3] < kept_steps:
        room = (lane_room if lanes else serial_room)(size, entries, channels, kept_steps)
        kept = _ROOMS.kept[lanes] = size, entries, channels, kept_steps, room
    return kept[4]


@inline
def start_of(links: Links, pieces: Pieces, piece: int) -> int:
    """Which of the chain's start vectors a piece's sequence has."""
    return pieces.sequences[piece] if len(links.log_initial) > len(links.log_end) else 0


@inline
def entry_of(links: Links, pieces: Pieces, piece: int, seams: Seams) -> Floats:
    """The log prediction for a piece's first row."""
    seam, width = pieces.before[piece], len(links.log_end)
    if seam == NO_SEAM:
        return links.log_initial[start_of(links, pieces, piece) * width :]
    return seams.assumed_prediction[seam * width :]
