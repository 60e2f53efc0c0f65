"""A chain for each sequence, as in the alignment of transcripts, with all of them run in a few kernel calls.

The chains lie end to end as one, each starting at a whole vector. Their moves lie on a few diagonals, so they all share
one layout, and a sequence's chain is a slice of the whole. The serial recursions then run on that slice.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from wonham.common.arrays import FloatArray, IntArray
from wonham.engine.arguments import NO_SEAM, NO_SEAMS, Outputs, Pieces, Seams, SerialWorkspace, Sums, workspace_for
from wonham.engine.chain import NO_FLOATS, ChainSize, PackedChain, Panels
from wonham.engine.cutting import new_seams
from wonham.engine.evidence import Evidence
from wonham.engine.limits import TRUSTED
from wonham.engine.pattern import NO_MOVE, PanelLayout, Pattern, padded
from wonham.engine.pool import run_tasks
from wonham.engine.runner import LONGEST_CALL, count_tasks, packed_for
from wonham.engine.serial.forward import forward_piece
from wonham.engine.serial.smooth import backward_piece
from wonham.engine.serial.viterbi import score_paths, trace_back
from wonham.engine.simd import LANES, Floats, Ints, Kernel, head, inline
from wonham.engine.trellis import Trellis

_NODE_SECONDS = 2e-9  # for each row


class Slices(NamedTuple):
    """Where each sequence's chain is."""

    firsts: Ints
    sizes: Ints
    diagonals: int


class BatchPattern(Pattern):
    """The moves of a chain for each sequence. Node i of the chains, counted end to end, is state `places[i]`.

    `reads` has the user's state that each node stands for, of `columns` in all. Paths come back in a chain's own nodes.
    """

    def __init__(self, sizes: IntArray, sources: IntArray, targets: IntArray, reads: IntArray, columns: int) -> None:
        # With as many states as columns, the kernels would take each state for its own column. So one is added.
        states = sizes + (sizes == columns)
        widths = padded(states, LANES)
        stops = widths.cumsum()  # type: ignore[attr-defined]
        self.places = np.arange(len(reads)) + (stops - widths - sizes.cumsum() + sizes).repeat(sizes)
        # One more vector belongs to no chain, so that the last owner is the last of the user's states.
        super().__init__(int(stops[-1]) + LANES, self.places[sources], self.places[targets])
        self.owners = np.full(self.states, columns - 1)
        self.owners[self.places] = reads
        distances = targets - sources
        least = distances.min(initial=0)
        is_used = np.bincount(distances - least, minlength=1) > 0
        self._distances, self._diagonals = is_used.nonzero()[0] + least, (is_used.cumsum() - 1)[distances - least]
        self.slices = Slices(stops - widths, states, len(self._distances))
        self.widest = int(widths.max())  # type: ignore[attr-defined]

    def spread(self, amounts: FloatArray) -> FloatArray:
        """An amount for each state, from one for each node."""
        spread = np.zeros(self.states)
        spread[self.places] = amounts
        return spread

    def _lay_out(self, rows: IntArray, columns: IntArray, width: int, may_gather: bool) -> PanelLayout:
        """Every panel has every diagonal. The bounds and the sources are those of the widest chain, from its start."""
        count, is_forward = len(self._distances), columns is self.targets
        moves, trusted = np.full((self.states // width, count, width), NO_MOVE), np.zeros(self.states)
        panels, lanes = np.divmod(columns, width)
        # The lowest source comes first, since it wins a tie.
        moves[panels, count - 1 - self._diagonals, lanes], trusted[columns] = np.arange(self.moves), TRUSTED
        starts = np.arange(0, self.widest + 1, width)
        sources = starts[:-1, None] + self._distances[::-1] * (-1 if is_forward else 1)
        if width == 1:  # a move that is not there may come from any state
            sources = np.where((sources < 0) | (sources >= self.widest), starts[:-1, None], sources)
        return PanelLayout(starts // width * count, sources, moves.reshape(-1, width), trusted, width > 1)


@inline
def _panels_of(panels: Panels, first: int, states: int, diagonals: int, width: int) -> Panels:
    count = (states + width - 1) // width
    entries, at = count * diagonals, first * diagonals
    return Panels(
        head(panels.bounds, count + 1),
        head(panels.sources, entries),
        head(panels.moves[at:], entries * width),
        panels.weights[at:],
        panels.exact[at // LANES :],
        panels.trusted[first // LANES :],
        panels.is_diagonal,
        panels.emitting,
        panels.silent,
    )


@inline
def _sliced(
    chain: PackedChain, evidence: Evidence, slices: Slices, sequence: int, back_width: int
) -> tuple[PackedChain, Evidence]:
    first, states = slices.firsts[sequence], slices.sizes[sequence]
    width = (states + LANES - 1) & -LANES
    forward = _panels_of(chain.forward, first, states, slices.diagonals, LANES)
    backward = _panels_of(chain.backward, first, states, slices.diagonals, back_width)
    initial, end = head(chain.log_initial[first:], width), head(chain.log_end[first:], width)
    scorer, values, dtype, channels, labels, owners, scored, reported, room = evidence
    return (
        PackedChain(states, False, initial, end, forward, backward, False),
        Evidence(scorer, values, dtype, channels, labels, head(owners[first:], states), scored, reported, room),
    )


@Kernel
def _smooth_each(
    chains: PackedChain,
    slices: Slices,
    evidence: Evidence,
    pieces: Pieces,
    chosen: Ints,
    seams: Seams,
    work: SerialWorkspace,
    out: Outputs,
    totals: Floats,
) -> None:
    for i in range(len(chosen)):
        piece, first, sums = chosen[i], slices.firsts[chosen[i]], out.sums
        chain, seen = _sliced(chains, evidence, slices, piece, LANES)
        totals[piece] = forward_piece(chain, None, seen, pieces, piece, seams, work, out)
        if out.backward and totals[piece] > -np.inf:
            count = min(chain.states, len(sums.first))
            sums = Sums(sums.moves, head(sums.first[first:], count), head(sums.last[first:], count), sums.statistics)
            own = Outputs(True, out[1], out[2], out[3], out[4], out[5], out[6], sums)
            backward_piece(chain, None, seen, pieces, piece, seams, work, own)


@Kernel
def _decode_each(
    chains: PackedChain,
    slices: Slices,
    evidence: Evidence,
    pieces: Pieces,
    chosen: Ints,
    seams: Seams,
    work: SerialWorkspace,
    out: Outputs,
    totals: Floats,
) -> None:
    for i in range(len(chosen)):
        chain, seen = _sliced(chains, evidence, slices, chosen[i], 1)
        totals[chosen[i]] = score_paths(chain, None, seen, pieces, chosen[i], seams, work, out)
        if out.backward:
            trace_back(chain, None, pieces, chosen[i], seams, work, out)


def solve_each(
    maximises: bool, trellis: Trellis, out: Outputs, weights: FloatArray | None = None, seams: Seams = NO_SEAMS
) -> FloatArray:
    """Do what `seams.solve` does, for a chain on a `BatchPattern`. No sequence may be empty, and none is cut."""
    pattern, bounds, evidence = trellis.chain.pattern, trellis.bounds, trellis.evidence
    assert isinstance(pattern, BatchPattern)
    lengths, each = bounds[1:] - bounds[:-1], np.arange(len(bounds) - 1)
    uncut, totals = np.full(len(each), NO_SEAM), np.empty(len(each))
    after = each if len(seams.delivered_prediction) else uncut
    pieces = Pieces(bounds, lengths, uncut, after, each, NO_FLOATS if weights is None else weights)
    packed, evidence = packed_for(trellis, maximises), evidence._replace(width=evidence.channels + evidence.scored)
    size = ChainSize(pattern.widest, pattern.widest * pattern.slices.diagonals, False)
    kernel = _decode_each if maximises else _smooth_each

    def task(chosen: IntArray, out: Outputs) -> Iterator[None]:
        work = workspace_for(False, size, packed, evidence.width, int(lengths[chosen].max()) if out.backward else 1)
        kernel.run(packed, pattern.slices, evidence, pieces, chosen, seams, work, out, totals)
        yield

    done = (lengths * pattern.slices.sizes).cumsum()
    seconds = int(done[-1]) * _NODE_SECONDS * (1 + out.backward)
    count = max(count_tasks(seconds, len(out.sums.statistics)), int(seconds / LONGEST_CALL))
    if count < 2 or len(each) == 1:
        next(task(each, out))
        return totals
    parts = [part for part in np.split(each, done.searchsorted(np.arange(1, count) * (done[-1] / count))) if len(part)]
    # The chains have no move or state in common, so only the emission's statistics need to be kept apart.
    outs = [out._replace(sums=out.sums._replace(statistics=np.zeros(len(out.sums.statistics)))) for _ in parts]
    run_tasks(list(map(task, parts, outs)))
    for own in outs:
        out.sums.statistics[:] += own.sums.statistics
    return totals


def advance_one(trellis: Trellis, maximises: bool) -> tuple[float, FloatArray]:
    """Run the forward or Viterbi's recursion over a batch of one sequence that goes on.

    Returns a total, and the log prediction for the next row less that total, exact for even the least likely state.
    """
    seams = new_seams(1, trellis.chain.states)
    return solve_each(maximises, trellis, Outputs(), seams=seams).item(), seams.delivered_prediction[0]
