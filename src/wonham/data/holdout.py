"""Data with a part set aside, to judge a model on rows that it was not fitted to."""

import numpy as np

from wonham.data.core import Data
from wonham.errors import DataError

_ONE_IN = 5
_MANY_SEQUENCES = 10


def with_part_held_out(data: Data) -> Data:
    """The same rows, with no weight on every fifth sequence or, if there are few, on the last fifth of each.

    The rows stay, so that a model still knows the symbols and the labels that occur only there.
    """
    weights = np.ones(data.n_sequences) if data.weights is None else data.weights
    counted = np.flatnonzero(weights * data.lengths)
    held = data.lengths // _ONE_IN
    if len(counted) >= _MANY_SEQUENCES:
        held = np.where(np.isin(np.arange(data.n_sequences), counted[_ONE_IN - 1 :: _ONE_IN]), data.lengths, 0)
    if not held @ weights:
        raise DataError(
            f"There is too little data to hold any out: that takes {_MANY_SEQUENCES} sequences, or one of "
            f"{_ONE_IN} rows. Choose by another criterion."
        )
    pieces = np.column_stack([data.lengths - held, held])
    sequences, is_held = np.nonzero(pieces)
    part = data.subset(np.arange(data.n_rows), sequences.tolist())
    part.lengths, part.n_sequences = pieces[sequences, is_held], len(sequences)
    part.weights = np.where(is_held, 0.0, weights[sequences])
    return part
