"""A recursion over one part. Its margins are pieces like any others, whose word a neighbour's can overrule."""

from typing import NamedTuple

import numpy as np

from wonham.common.arrays import FloatArray, IntArray
from wonham.data import Part
from wonham.engine import (
    NO_SEAM,
    Outputs,
    Pieces,
    Recursion,
    Seams,
    Sweep,
    Trellis,
    cut,
    padded_logs,
    run_pieces,
    zeros_like,
)


class Given(NamedTuple):
    """What the neighbours have delivered, as [link, state]. Where there is nothing, the margins make a guess."""

    predictions: FloatArray | None = None  # for the segments that carry a sequence on
    posteriors: FloatArray | None = None  # for those after which it goes on


class Crossings(NamedTuple):
    totals: FloatArray  # of each segment's own rows
    seams: Seams  # as in `Given`, assumed predictions and delivered posteriors are those of the links into the part
    is_whole: bool  # whether the margins are possible too, without which nothing goes backward


def solve_within(recursion: Recursion, trellis: Trellis, part: Part, given: Given, out: Outputs) -> Crossings:
    """Fill `out` for the part's own rows."""
    starts = part.own_starts
    stops = starts + part.margins.lengths
    pieces, overlap = cut(recursion, trellis._replace(offsets=np.unique(np.concatenate([part.offsets, starts, stops]))))
    segments = np.searchsorted(part.offsets, pieces.starts, "right") - 1
    follows = pieces.starts > part.offsets[segments]
    seams = np.append(np.where(follows, follows.cumsum() - 1, NO_SEAM), NO_SEAM)
    pieces = Pieces(pieces.starts, pieces.lengths, seams[:-1], seams[1:], segments)
    if part.weights is not None:
        pieces = pieces._replace(weights=part.weights[segments])

    sweep = _Bordered(recursion, trellis, pieces, out, part, given)
    sweep.run(overlap)
    totals = np.bincount(segments, np.where(sweep.is_own, sweep.totals, 0.0), part.n_sequences)
    links = sweep.inward, sweep.outward, sweep.outward, sweep.inward
    crossed = (laws[own, : trellis.chain.states] for laws, own in zip(sweep.seams, links, strict=True))
    return Crossings(np.where(totals < np.inf, totals, -np.inf), Seams(*crossed), bool(np.isfinite(sweep.totals).all()))


class _Bordered(Sweep):
    def __init__(
        self, recursion: Recursion, trellis: Trellis, pieces: Pieces, out: Outputs, part: Part, given: Given
    ) -> None:
        super().__init__(recursion, trellis, pieces, out)
        margins, starts, segments = part.margins, part.own_starts, pieces.sequences
        stops = starts + margins.lengths
        leads, trails = pieces.starts < starts[segments], pieces.starts >= stops[segments]
        self.given, self.is_own = given, ~(leads | trails)
        self.inward = pieces.before[np.searchsorted(pieces.starts, starts[margins.before > 0])]
        self.outward = pieces.before[np.searchsorted(pieces.starts, stops[margins.after > 0])]
        # A margin that stops short of its sequence's end may begin and end in any state.
        self._is_loose = leads & (margins.before < margins.earlier)[segments]
        self._is_loose |= trails & (margins.after < margins.later)[segments]
        self._loose = trellis._replace(log_initial=padded_logs(np.ones(trellis.chain.states)), ends=False)

    def _run(self, chosen: IntArray, out: Outputs) -> None:
        super()._run(chosen[self.is_own[chosen]], out)
        others = chosen[~self.is_own[chosen]]
        for trellis, kind in ((self.trellis, ~self._is_loose), (self._loose, self._is_loose)):
            if len(alike := others[kind[others]]):
                run_pieces(self.recursion, trellis, self.pieces, alike, self.seams, Outputs(out.backward), self.totals)
        if len(out.sums.first):
            self.ledger.append((others, zeros_like(out.sums)))
        states = self.trellis.chain.states
        if self.given.predictions is not None:
            self.seams.delivered_prediction[self.inward, :states] = self.given.predictions
        if self.given.posteriors is not None:
            self.seams.delivered_posterior[self.outward, :states] = self.given.posteriors
