"""The trellis, which every model and its data reduce to, and trellises of some of its rows."""

import copy
from typing import NamedTuple

import numpy as np

from wonham.common.arrays import Array, FloatArray, IntArray
from wonham.engine.chain import Chain, Varying
from wonham.engine.evidence import Evidence


class Trellis(NamedTuple):
    """A chain, and the evidence about its states at each row of one or more sequences."""

    chain: Chain
    evidence: Evidence
    rows: int
    offsets: IntArray | None = None  # where each sequence starts, then `rows`; None for one sequence
    log_initial: FloatArray | None = None  # takes the place of the chain's, to carry on from earlier rows
    ends: bool | Array = True  # whether the chain's end weights apply to each last row: one flag, or one a sequence
    may_raise: bool = False  # tiny predictions may be raised to a floor, as `lanes/raising.py` describes

    @property
    def bounds(self) -> IntArray:
        """Where each sequence starts, and then the number of rows."""
        return np.array([0, self.rows]) if self.offsets is None else self.offsets

    def log_ends(self) -> FloatArray:
        """The padded log weights with which each sequence ends."""
        ends = np.broadcast_to(self.ends, len(self.bounds) - 1)
        return np.where(ends[:, None], self.chain.log_end, self.chain.log_open)

    def direct(self, maximises: bool = False) -> Trellis:
        """The same trellis, with its chain's silent nodes passed by (see `Chain.direct`)."""
        return self._replace(chain=self.chain.direct(maximises))


def with_matrices(chain: Chain, varying: Varying) -> Chain:
    """A chain with the same moves and end, whose weights vary from row to row."""
    if chain.varying is None:
        return Chain(chain.initial, chain.pattern, varying, chain.end, chain.owners)
    twin = copy.copy(chain)
    twin.weights = twin.varying = varying
    return twin


def sub_trellis(trellis: Trellis, starts: IntArray, stops: IntArray, log_initial: FloatArray) -> Trellis:
    """The trellis in which each range of rows is a sequence that begins with a prediction from `log_initial`.

    The sequences do not end: each keeps the matrix out of its last row, so that it can predict the next.
    """
    chain, evidence, lengths = trellis.chain, trellis.evidence, stops - starts
    offsets = np.append(0, lengths.cumsum())
    if (starts[1:] == stops[:-1]).all():
        rows: slice | IntArray = slice(starts[0], stops[-1])
    else:
        rows = rows_between(starts, stops)
    evidence = evidence._replace(
        values=evidence.values[rows], labels=evidence.labels[rows] if len(evidence.labels) else evidence.labels
    )
    if chain.varying is not None:
        whole, into = chain, np.append(starts[0], rows_between(starts, stops) + 1)
        chain = with_matrices(chain, Varying(len(into), lambda wanted: whole.matrices(into[wanted])))
    return Trellis(chain, evidence, int(offsets[-1]), offsets if len(starts) > 1 else None, log_initial, ends=False)


def rows_between(starts: IntArray, stops: IntArray) -> IntArray:
    """The numbers of the rows from each start up to its stop, end to end."""
    lengths = stops - starts
    return np.arange(lengths.sum()) + np.repeat(stops - lengths.cumsum(), lengths)
