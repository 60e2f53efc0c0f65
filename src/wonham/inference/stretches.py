"""The likelihood of data in memory that is too long to convert at once."""

from collections.abc import Callable

import numpy as np

from wonham import engine
from wonham.common.arrays import FloatArray
from wonham.data import Data, Excerpt
from wonham.engine import Trellis, solve_unfinished


def log_likelihoods_in_stretches(trellis_of: Callable[[Data], Trellis], data: Data, rows: int) -> FloatArray:
    """Of each sequence, from trellises of at most `rows` rows. Only a prediction may pass from one row to the next."""

    def stretch(start: int, stop: int, prediction: FloatArray | None) -> Trellis:
        return trellis_of(Excerpt(data, start, stop))._replace(log_initial=prediction)

    totals, offsets, first = np.zeros(data.n_sequences), data.offsets, 0
    while first < data.n_sequences:
        # As many whole sequences as fit in a stretch, or else the one that does not.
        stop = max(first + 1, int(np.searchsorted(offsets, offsets[first] + rows, "right")) - 1)
        start, end, prediction = int(offsets[first]), int(offsets[stop]), None
        while end - start > rows:
            (gained,), (prediction,) = solve_unfinished(stretch(start, start + rows, prediction))
            totals[first] += gained
            start += rows
        bounds = np.maximum(offsets[first : stop + 1] - start, 0)
        totals[first:stop] += engine.log_likelihoods(stretch(start, end, prediction)._replace(offsets=bounds))
        first = stop
    return totals
