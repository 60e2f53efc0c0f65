"""Missing values under an emission that looks back at earlier rows.

The likelihood is conditional on the `order` rows after a missing value, so those rows are observed but not scored. A
few gaps cost little. Gaps so close together that most of a stretch goes unscored are refused: the exact likelihood
would have to follow every path of states through the stretch.

The test is a running count, the backlog. It rises by 1 at each row that a gap leaves unscored, and falls by `_CREDIT`,
down to 0, at each row that is scored.
"""

import math

import numpy as np

from wonham.common.arrays import Array, IntArray
from wonham.data import Data
from wonham.emissions.base import Emission, Series
from wonham.engine import NO_INTS
from wonham.engine.simd import Bytes, Floats, Ints, Kernel, inline
from wonham.errors import DataError

_CREDIT = 3  # so the backlog grows where over three quarters of the observed rows go unscored
_MOST_GAPS = 10  # the backlog may reach this many times order + 1
_MOST_GAPS_IF_NONE_SCORED = 3  # times the order, in data of which no row at all is scored


@inline
def _next_not_finite(y: Floats, at: int, stop: int) -> int:
    while at < stop and math.isfinite(y[at]):
        at += 1
    return at


@Kernel
def _scan(
    y: Floats,
    channels: int,
    offsets: Ints,
    held: Ints,
    order: int,
    backlog: int,
    most: int,
    has_past: Bytes,
    counts: Ints,
) -> None:
    """Fill in `has_past` and `counts`. The first `held` rows of each sequence were counted in an earlier call.

    `counts` gets the backlog, the rows that are scored, those that gaps leave unscored, the infinite values, and the
    row at which the backlog passed `most` or else the last unscored row.
    """
    scored = unscored = infinite = latest = 0
    for sequence in range(len(offsets) - 1):
        row, stop, run = offsets[sequence], offsets[sequence + 1], 0
        first = row + max(order, held[sequence] if len(held) else 0)
        while row < stop:
            if run >= order and row >= first and backlog == 0:  # nothing changes until a value is not finite
                end = _next_not_finite(y, row * channels, stop * channels) // channels
                for plain in range(row, end):
                    has_past[plain] = True
                row, scored = end, scored + end - row
                if row == stop:
                    break
            missing = 0
            for channel in range(channels):
                missing += math.isnan(y[row * channels + channel])
                infinite += math.isinf(y[row * channels + channel])
            has_past[row] = run >= order
            if row >= first and missing < channels and backlog <= most:
                if run >= order:
                    backlog, scored = max(0, backlog - _CREDIT), scored + 1
                else:
                    backlog, unscored, latest = backlog + 1, unscored + 1, row
            row, run = row + 1, 0 if missing else run + 1
    counts[0], counts[1], counts[2], counts[3], counts[4] = backlog, scored, unscored, infinite, latest


def check_gaps(
    emission: Emission, data: Data, series: Series, backlog: int = 0, held: IntArray = NO_INTS
) -> tuple[Array, int]:
    """Return whether each row follows `order` complete rows of its sequence, and the backlog after the last row.

    Raises a DataError for gaps that are too close together, and for an infinite value, which a row that is not scored
    would otherwise hide.
    """
    y, _, order = series
    has_past, counts, most = np.empty(len(y), bool), np.empty(5, np.int64), _MOST_GAPS * (order + 1)
    _scan.run(y, y.shape[1], np.ascontiguousarray(data.offsets, np.int64), held, order, backlog, most, has_past, counts)
    backlog, scored, unscored, infinite, row = counts.tolist()
    if infinite:
        emission.check(data)
    is_void = not scored and unscored > _MOST_GAPS_IF_NONE_SCORED * order
    if backlog > most or (is_void and type(data) is Data and data.earlier is None and not data.is_fragment):
        gap, channel = np.argwhere(np.isnan(y[row - order : row]))[-1]
        earlier = "the row before it is" if order == 1 else f"the {order} rows before it are"
        raise DataError(
            f"The value at {data.place(row - order + gap, series.first_channel + channel)} is missing, and gaps come "
            f"so often up to there that {'most' if scored else 'all'} of the rows between them would be ignored: a "
            f"row is scored only if {earlier} complete. {emission.advice_on_gaps}"
        )
    return has_past, backlog


class GapCounter:
    """The count of unscored rows, carried from one block of a stream to the next."""

    def __init__(self, emission: Emission) -> None:
        self._emission = emission
        self._counts: dict[int, int] = {}  # for each series in turn

    @property
    def is_clear(self) -> bool:
        """Whether no gap is being counted, so that a complete row need not be checked."""
        return not self._counts or not any(self._counts.values())

    def check(self, window: Data, held: int | IntArray) -> None:
        """Count the rows of `window` after the first `held` of each sequence, and refuse them as `check_gaps` does.

        After a refusal the count starts afresh, so that the stream can go on once the gaps end.
        """
        if not self._emission.lookback:
            return
        if not any(self._counts.values()) and not any(window.levels) and not np.isnan(window.values).any():
            return
        before, self._counts = self._counts, {}
        skipped = np.full(window.n_sequences, held, np.int64)
        every = ((part, rows, series) for part, rows in self._emission.leaves(window) for series in part.series(rows))
        self._counts = {
            number: check_gaps(part, rows, series, before.get(number, 0), skipped)[1]
            for number, (part, rows, series) in enumerate(every)
        }
