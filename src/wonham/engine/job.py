"""The arguments that every recursion takes besides the chain and the evidence, and its scratch memory."""

import threading
from typing import NamedTuple

import numpy as np

from wonham.engine.chain import BLOCK, NO_FLOATS, NO_INTS, padded
from wonham.engine.evidence import Tile
from wonham.engine.simd import LANES, Floats, Ints, Vectors, aligned
from wonham.engine.wide import Wides

NO_SEAM = -1


class Pieces(NamedTuple):
    """Stretches of rows, each a whole sequence or a part of one, that a kernel can work on independently."""

    starts: Ints
    lengths: Ints
    before: Ints  # the seam that a piece starts from, or NO_SEAM at the start of a sequence
    after: Ints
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

    transitions: Floats  # [from, to], padded
    first: Floats  # the states that sequences start in
    last: Floats
    statistics: Floats  # the emission family's own


NO_SUMS = Sums(NO_FLOATS, NO_FLOATS, NO_FLOATS, NO_FLOATS)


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


def _tile(steps: int, states: int, channels: int) -> Tile:
    starts, lengths, offsets = np.zeros((3, LANES), np.int64)
    return Tile(steps, starts, lengths, offsets, aligned(steps * channels), aligned(steps * states), aligned(steps))


def lane_room(states: int, channels: int, kept_steps: int) -> LaneRoom:
    steps = max(16, min(64, 256 // states))
    history, laws, runs = kept_steps * states + BLOCK, states + BLOCK, (states + BLOCK) * steps
    sizes = history, history, laws, laws, runs, runs, laws, 1
    return LaneRoom(_tile(steps, states, channels), *map(aligned, sizes))


def serial_room(states: int, channels: int, kept_steps: int, tile_steps: int = 16) -> SerialRoom:
    law = 2 * padded(states) // LANES
    rows, history = tile_steps * states + 2, kept_steps * law
    sizes = rows, rows, tile_steps, history, history, law, law, law, law
    return SerialRoom(_tile(tile_steps, states, channels), *map(aligned, sizes))


class _Rooms(threading.local):
    """Each thread keeps its last rooms: fresh memory would cost a page fault every few steps."""

    def __init__(self) -> None:
        self.kept: dict[bool, tuple[int, int, int, LaneRoom | SerialRoom]] = {}


_ROOMS = _Rooms()


def room_for(lanes: bool, states: int, channels: int, kept_steps: int) -> LaneRoom | SerialRoom:
    kept = _ROOMS.kept.get(lanes)
    if kept is None or kept[0] != states or kept[1] != channels or kept[2] < kept_steps:
        room = (lane_room if lanes else serial_room)(states, channels, kept_steps)
        kept = _ROOMS.kept[lanes] = states, channels, kept_steps, room
    return kept[3]
