"""The chain of a lexicon: all its words side by side, and each sequence's words in a row."""

from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np

from wonham.chains import Dynamics, Graph, Start
from wonham.common.arrays import FloatArray, IntArray
from wonham.engine import NO_FLOATS, NO_MOVE, BatchPattern, Chain, Expectations, Pattern, rows_between


class Joined(NamedTuple):
    """The chains of some transcripts, in terms of the edges of the lexicon's graph. NO_MOVE stands for no edge."""

    pattern: BatchPattern
    factors: IntArray  # [2, move]: an edge within a word; or the edge out of one word and the edge into the next
    openings: IntArray  # for each state, the edge by which a sequence starts in it
    closings: IntArray
    places: IntArray  # for each state, the position of its word in its transcript


class Transcribed(Graph, abstract=True):
    """A graph of words side by side, each entered through a silent node, that runs as a chain for each transcript.

    The states of word w are those from `firsts[w]` up to `firsts[w + 1]`. The edges from the start to the words have no
    part in those chains.
    """

    is_per_step = True  # it is as large as the data, and belongs to it
    joined: Joined

    def along(self, firsts: IntArray, transcripts: Sequence[Sequence[int]]) -> Self:
        """Return the chain for sequences that have these words."""
        base, states = self._pattern, self.n_states
        words, lengths = np.concatenate(transcripts), np.array([len(words) for words in transcripts])
        reads = rows_between(firsts[words], firsts[words + 1])
        tokens = np.arange(len(words)).repeat(sizes := np.diff(firsts)[words])
        opens, closes = np.zeros((2, len(words)), bool)
        opens[lengths.cumsum() - lengths] = closes[lengths.cumsum() - 1] = True

        entering, leaving = np.full((2, states), NO_MOVE)
        (enters,) = ((base.sources >= states) & (base.targets < states)).nonzero()
        (leaves,) = ((base.sources < states) & (base.targets >= states)).nonzero()
        entering[base.targets[enters]], leaving[base.sources[leaves]] = enters, leaves

        # Each node has a copy of its state's edges within the word.
        (inner,) = ((base.sources < states) & (base.targets < states)).nonzero()
        bounds = base.sources[inner].searchsorted(np.arange(states + 1))
        within = inner[rows_between(bounds[reads], bounds[reads + 1])]
        sources = np.arange(len(reads)).repeat(np.diff(bounds)[reads])
        targets = sources + (base.targets - base.sources)[within]

        # Each way out of a word leads to each way into the next.
        exits = np.flatnonzero((leaving[reads] != NO_MOVE) & ~closes[tokens])
        entries = np.flatnonzero(entering[reads] != NO_MOVE)
        low, high = (tokens[entries].searchsorted(tokens[exits] + 1, side) for side in ("left", "right"))
        exits, entries = exits.repeat(high - low), entries[rows_between(low, high)]

        counts = np.add.reduceat(sizes, lengths.cumsum() - lengths)
        pattern = BatchPattern(counts, np.append(sources, exits), np.append(targets, entries), reads, states)
        between = [leaving[reads[exits]], entering[reads[entries]]]
        factors = np.hstack([[within, np.full(len(within), NO_MOVE)], between])
        openings, closings, places = np.full((3, pattern.states), NO_MOVE)
        openings[pattern.places] = np.where(opens[tokens], entering[reads], NO_MOVE)
        closings[pattern.places] = np.where(closes[tokens], leaving[reads], NO_MOVE)
        places[pattern.places] = tokens - (lengths.cumsum() - lengths).repeat(counts)
        return self._twin({"joined": Joined(pattern, factors, openings, closings, places)})

    def build(self, start: Start, schedule: None) -> Chain:
        return _Transcripts(self.joined, self._pattern, self._weights)

    def _counts(self, expectations: Expectations) -> dict[str, FloatArray]:
        return self._packing.packed(expectations.counts, None)

    def finished(self) -> Dynamics:
        return self


class _Transcripts(Chain):
    """The chains of the transcripts, whose expectations come back as those of the lexicon's graph."""

    def __init__(self, joined: Joined, base: Pattern, weights: FloatArray) -> None:
        self._joined, self._base, terminal = joined, base, np.append(weights, 0.0)
        moves = np.append(weights, 1.0)[joined.factors].prod(axis=0)
        pattern = joined.pattern
        super().__init__(terminal[joined.openings], pattern, moves, terminal[joined.closings], pattern.owners)

    def expectations(
        self, firsts: FloatArray, moves: FloatArray, last: FloatArray, statistics: FloatArray
    ) -> Expectations:
        joined, base = self._joined, self._base
        edges = np.concatenate([*joined.factors, joined.openings, joined.closings]) - NO_MOVE
        counts = np.bincount(edges, np.concatenate([moves, moves, firsts, last]), base.moves + 1)[1:]
        nowhere, owners = np.zeros(base.states), np.minimum(np.arange(base.states), base.emitting - 1)
        return Expectations(nowhere, counts, nowhere, NO_FLOATS, statistics, base, owners)
