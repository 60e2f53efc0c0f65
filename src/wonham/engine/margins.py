"""Run one block of longer sequences, with a few of its neighbours' rows on each side.

The extra rows are its margins. They count for nothing, and serve only to estimate the state probabilities at the
block's edges. Once a neighbouring block has worked those out, its values take the place of the estimates.
"""

from typing import NamedTuple, Protocol

import numpy as np

from wonham.common.arrays import FloatArray, IntArray
from wonham.engine.arguments import NO_SEAM, Outputs, Pieces, Seams, zeros_like
from wonham.engine.chain import padded_logs
from wonham.engine.cutting import cut
from wonham.engine.runner import Recursion, run_pieces
from wonham.engine.seams import Sweep
from wonham.engine.trellis import Trellis


class Margins(Protocol):
    """For each sequence of a block's trellis, how many rows are margin, and how many the whole sequence has there."""

    @property
    def before(self) -> IntArray:
        """The rows of margin at the start."""

    @property
    def after(self) -> IntArray:
        """The rows of margin at the end."""

    @property
    def earlier(self) -> IntArray:
        """The rows that the whole sequence has before the block, those of the margin included."""

    @property
    def later(self) -> IntArray:
        """The rows that the whole sequence has after the block, those of the margin included."""


class Neighbours(NamedTuple):
    """What the neighbouring blocks found at this block's edges, as [edge, state]. The margins estimate a None."""

    predictions: FloatArray | None = None  # in logarithms, for each sequence that began before the block
    posteriors: FloatArray | None = None  # for each sequence that goes on after it


def solve_with_margins(
    recursion: Recursion,
    trellis: Trellis,
    out: Outputs,
    margins: Margins,
    neighbours: Neighbours,
    weights: FloatArray | None = None,
) -> tuple[FloatArray, Seams, bool]:
    """Fill `out` for the rows between the margins.

    Returns each sequence's total over those rows, the seams at the block's edges, and whether every row is possible,
    the margins' too. If one is not, the backward pass has not run.
    """
    bounds = trellis.bounds
    starts, stops = bounds[:-1] + margins.before, bounds[1:] - margins.after
    # Cutting the margins as if they were sequences puts a seam at every edge.
    pieces, overlap = cut(recursion, trellis._replace(offsets=np.unique(np.concatenate([bounds, starts, stops]))))
    sequences = np.searchsorted(bounds, pieces.starts, "right") - 1
    follows = pieces.starts > bounds[sequences]
    seams = np.append(np.where(follows, follows.cumsum() - 1, NO_SEAM), NO_SEAM)
    pieces = Pieces(pieces.starts, pieces.lengths, seams[:-1], seams[1:], sequences)
    if weights is not None:
        pieces = pieces._replace(weights=weights[sequences])

    sweep = _SweepWithMargins(recursion, trellis, pieces, out, margins, neighbours)
    sweep.run(overlap)
    totals = np.bincount(sequences, np.where(sweep.is_inside, sweep.totals, 0.0), len(starts))
    edges = sweep.inward, sweep.outward, sweep.outward, sweep.inward
    at_edges = Seams(*(side[at, : trellis.chain.states] for side, at in zip(sweep.seams, edges, strict=True)))
    return np.where(totals < np.inf, totals, -np.inf), at_edges, bool(np.isfinite(sweep.totals).all())


class _SweepWithMargins(Sweep):
    """A sweep in which the margins' pieces write no output, and the neighbours overrule what they deliver."""

    def __init__(
        self,
        recursion: Recursion,
        trellis: Trellis,
        pieces: Pieces,
        out: Outputs,
        margins: Margins,
        neighbours: Neighbours,
    ) -> None:
        super().__init__(recursion, trellis, pieces, out)
        bounds, sequences = trellis.bounds, pieces.sequences
        starts, stops = bounds[:-1] + margins.before, bounds[1:] - margins.after
        leads, trails = pieces.starts < starts[sequences], pieces.starts >= stops[sequences]
        self.neighbours, self.is_inside = neighbours, ~(leads | trails)
        self.inward = pieces.before[np.searchsorted(pieces.starts, starts[margins.before > 0])]
        self.outward = pieces.before[np.searchsorted(pieces.starts, stops[margins.after > 0])]
        # A margin that stops short of its sequence's end may begin and end in any state.
        self._is_open = leads & (margins.before < margins.earlier)[sequences]
        self._is_open |= trails & (margins.after < margins.later)[sequences]
        self._open_trellis = trellis._replace(log_initial=padded_logs(np.ones(trellis.chain.states)), ends=False)

    def _run(self, chosen: IntArray, out: Outputs) -> None:
        super()._run(chosen[self.is_inside[chosen]], out)
        others = chosen[~self.is_inside[chosen]]
        for trellis, kind in ((self.trellis, ~self._is_open), (self._open_trellis, self._is_open)):
            if len(alike := others[kind[others]]):
                run_pieces(self.recursion, trellis, self.pieces, alike, self.seams, Outputs(out.backward), self.totals)
        if len(out.sums.first):
            self.task_sums.append((others, zeros_like(out.sums)))
        states = self.trellis.chain.states
        if self.neighbours.predictions is not None:
            self.seams.delivered_prediction[self.inward, :states] = self.neighbours.predictions
        if self.neighbours.posteriors is not None:
            self.seams.delivered_posterior[self.outward, :states] = self.neighbours.posteriors
