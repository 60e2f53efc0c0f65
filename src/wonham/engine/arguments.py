"""The arguments that every recursion takes besides the chain and the evidence, and its scratch memory."""

import threading
from typing import NamedTuple

import numpy as np

from wonham.engine.chain import BLOCK, NO_FLOATS, NO_INTS, Chain, ChainSize, PackedChain
from wonham.engine.evidence import Tile, new_tile
from wonham.engine.pattern import padded
from wonham.engine.simd import LANES, Floats, Ints, Vectors, aligned, inline
from wonham.engine.wide import Wides

NO_SEAM = -1


class Pieces(NamedTuple):
    """Stretches of rows, each a whole sequence or a part of one, that a kernel can work on independently."""

    starts: Ints
    lengths: Ints
    before: Ints  # the seam that a piece starts from, or NO_SEAM at the start of a sequence
    after: Ints  # the seam that it stops at, or NO_SEAM at the end of a sequence
    sequences: Ints = NO_INTS  # the sequence that each belongs to
    weights: Floats = NO_FLOATS  # how many times each counts in the sums; empty for once


class Seams(NamedTuple):
    """For the first row after each cut: what the piece on one side assumed, and what the other side delivered.

    Each array is [seam, state], padded to whole vectors.
    """

    assumed_prediction: Floats  # log weights, given the rows before
    delivered_prediction: Floats
    assumed_posterior: Floats  # the smoothed probabilities; or the best path's state, in column 0
    delivered_posterior: Floats

    def sides(self, direction: int) -> tuple[Floats, Floats]:
        """What was assumed and what was delivered: the predictions in the direction +1, and the posteriors in -1."""
        return self[:2] if direction > 0 else self[2:]


NO_SEAMS = Seams(NO_FLOATS, NO_FLOATS, NO_FLOATS, NO_FLOATS)


class Sums(NamedTuple):
    """Posterior expectations, which add up over pieces."""

    moves: Floats  # the expected count of each move, and then what `Varying.accumulate` adds
    first: Floats  # the states that sequences start in
    last: Floats
    statistics: Floats  # what the scorer's `accumulate` adds


NO_SUMS = Sums(NO_FLOATS, NO_FLOATS, NO_FLOATS, NO_FLOATS)


def empty_sums(chain: Chain, n_statistics: int, starts: int = 1) -> Sums:
    """Allocate the sums. The kernels count first states apart for each of the `starts` that they are passed."""
    moves = np.zeros(chain.pattern.moves + (chain.varying.n_sums if chain.varying else 0))
    return Sums(moves, np.zeros(starts * chain.initial.size), np.zeros(chain.states), np.zeros(n_statistics))


def zeros_like(sums: Sums) -> Sums:
    return Sums(*(np.zeros(len(part)) for part in sums))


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


class LaneWorkspace(NamedTuple):
    """The scratch memory of a kernel that runs a piece in each lane."""

    tile: Tile
    filtered: Vectors  # [step, state], for every step of a piece if the recursion goes back
    predicted: Vectors
    current: Vectors  # [state]
    ratios: Vectors
    excess: Vectors  # the part of the prediction that is owed to raising
    filtered_excess: Vectors
    sources: Vectors  # [state, step] of one tile, for the transition counts; free once those are added
    targets: Vectors
    end: Vectors  # the chain's end weights, across the lanes
    weights: Floats  # of each lane's piece
    origins: Ints  # each lane's first slot in the table
    offsets: Floats
    matrix: Vectors  # a varying chain's weights at one step, and space to arrange them
    shares: Vectors  # [step, move]


class SerialWorkspace(NamedTuple):
    """The scratch memory of a kernel that runs one piece at a time."""

    tile: Tile
    scores: Floats  # [row, state] of one tile
    exponents: Floats
    shifts: Floats  # [row]
    filtered: Wides  # [step, block of states]
    weights: Wides  # likewise: the likelihoods
    predicted: Wides  # [block of states]
    ratios: Wides
    joint: Wides
    plain: Vectors  # a vector of states in plain doubles
    counts: Vectors  # [entry] of the backward panels, and then a number for each move out of a silent node
    matrix: Vectors  # a varying chain's panels at one step
    exact: Wides  # the same with unlimited range


def _entries(chain: PackedChain) -> int:
    return max(chain.forward.bounds[-1], chain.backward.bounds[-1]) + len(chain.backward.silent)


def lane_workspace(size: ChainSize, entries: int, channels: int, kept_steps: int) -> LaneWorkspace:
    states, steps = size.states, max(16, min(64, 256 // size.states))
    history, vector, runs = kept_steps * states + BLOCK, states + BLOCK, (states + BLOCK) * steps
    buffers = map(aligned, (history, history, vector, vector, vector, vector, runs, runs, vector, 1))
    varying = map(aligned, (1, (size.moves + 2 * LANES + 1) * size.varies, steps * size.moves * size.varies))
    return LaneWorkspace(new_tile(steps, states, channels), *buffers, np.zeros(LANES, np.int64), *varying)  # type: ignore[call-arg]


def serial_workspace(
    size: ChainSize, entries: int, channels: int, kept_steps: int, most_tile_steps: int = 16
) -> SerialWorkspace:
    states, steps = size.states, max(1, min(most_tile_steps, 4096 // size.states))
    vector = 2 * padded(states, LANES) // LANES
    rows, history, varying = steps * states + 2, kept_steps * vector, entries * size.varies
    sizes = rows, rows, steps, history, history, vector, vector, vector, vector, entries, varying, 2 * varying
    return SerialWorkspace(new_tile(steps, states, channels), *map(aligned, sizes))


class _Workspaces(threading.local):
    """Each thread keeps its last workspaces: fresh memory would cost a page fault every few steps."""

    def __init__(self) -> None:
        self.kept: dict[bool, tuple[ChainSize, int, int, int, LaneWorkspace | SerialWorkspace]] = {}


_WORKSPACES = _Workspaces()


def workspace_for(
    lanes: bool, size: ChainSize, chain: PackedChain, channels: int, kept_steps: int
) -> LaneWorkspace | SerialWorkspace:
    """This thread's workspace, with a history of `kept_steps` rows for the way back."""
    # No layout has more entries than there are moves, so a small chain need not count them.
    entries, kept = size.moves if size.moves < 4096 else _entries(chain), _WORKSPACES.kept.get(lanes)
    if kept is None or kept[0] != size or kept[1] < entries or kept[2] != channels or kept[3] < kept_steps:
        work = (lane_workspace if lanes else serial_workspace)(size, entries, channels, kept_steps)
        kept = _WORKSPACES.kept[lanes] = size, entries, channels, kept_steps, work
    return kept[4]


@inline
def start_number(chain: PackedChain, pieces: Pieces, piece: int) -> int:
    """Which of the chain's start vectors a piece's sequence begins with."""
    return pieces.sequences[piece] if len(chain.log_initial) > len(chain.log_end) else 0


@inline
def first_prediction(chain: PackedChain, pieces: Pieces, piece: int, seams: Seams) -> Floats:
    """The log prediction for a piece's first row."""
    seam, width = pieces.before[piece], len(chain.log_end)
    if seam == NO_SEAM:
        return chain.log_initial[start_number(chain, pieces, piece) * width :]
    return seams.assumed_prediction[seam * width :]
