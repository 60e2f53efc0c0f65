"""Rows that have not been observed: those to forecast, or to simulate."""

from collections.abc import Mapping
from datetime import UTC
from typing import Any

import numpy as np

from wonham.common.arrays import Array
from wonham.data.core import Data
from wonham.data.dates import read_times
from wonham.data.frames import time_zone
from wonham.errors import DataError


def count_rows(given: Any, name: str) -> int:
    """Of times or inputs, which may be a mapping from names to columns."""
    try:
        return len(next(iter(given.values()), ()) if isinstance(given, Mapping) else given)
    except TypeError:
        raise DataError(f"{name} is {given!r:.60}; it must have an entry for each row.") from None


def unobserved(sequences: int, steps: int, channels: int, times: Any, inputs: Any) -> Data:
    """`steps` rows for each sequence. `times` and `inputs` are the same for all, or for each in turn."""
    alike = all(own is None or count_rows(own, name) == steps for name, own in (("times", times), ("inputs", inputs)))
    given = Data(
        np.broadcast_to(np.nan, (steps * (1 if alike else sequences), channels)),
        lengths=[steps] * (1 if alike else sequences),
        inputs=inputs,
    )
    if times is not None:  # the steps to come are never reordered
        read = read_times(times)
        given.annotate(read.values if read.text is None else read.text, None, None)
    if given.inputs is not None:
        given.inputs = given.inputs.copy()  # a forecast or a simulation outlives the caller's array
    if given.times is not None and given.times.dtype.kind == "M":
        given.origin = given.origin._replace(zone=time_zone(times))
    return given.take([0] * sequences) if alike and sequences != 1 else given


def local_times(future: Data, rows: Any) -> Array:
    """In the zone that they were given in."""
    assert future.times is not None
    times, zone = future.times[rows], future.origin.zone
    if zone is None:
        return times
    return np.array([time and time.replace(tzinfo=UTC).astimezone(zone) for time in times.astype("M8[us]").tolist()])


def followed_by(past: Data, future: Data) -> Data:
    """Each sequence of `past` followed by its unobserved rows."""
    places = np.repeat(past.offsets[1:], future.lengths)

    def both(name: str) -> Array | None:
        earlier, later = getattr(past, name), getattr(future, name)
        if (earlier is None) != (later is None):
            raise DataError(f"Give {name}= for both the data and the steps to forecast, or for neither.")
        if earlier is None:
            return None
        try:
            return np.concatenate([earlier, later])[
                np.insert(np.arange(past.n_rows), places, past.n_rows + np.arange(future.n_rows))
            ]
        except (TypeError, ValueError):
            raise DataError(f"The {name} of the steps to forecast must be of the same kind as the data's.") from None

    def gapped(values: Array, levels: Any) -> Array:
        return np.insert(values.astype(np.float64), places, [np.nan if own is None else len(own) for own in levels], 0)

    lengths = past.lengths + future.lengths
    whole = Data(gapped(past.values, past.levels), lengths=lengths, inputs=both("inputs"))
    whole.annotate(both("times"), None, None)
    whole.levels, whole.keys = past.levels, past.keys
    whole.name_as(past)
    whole.origin = whole.origin._replace(file=past.origin.file, unit="row")
    whole.earlier = past.earlier
    if past.n_sequences > 1 or past.order is not None:  # the rows to come are numbered after all of the data's
        known = np.arange(past.n_rows) if past.order is None else past.order
        whole.order = np.insert(known, places, past.n_rows + np.arange(future.n_rows))
    if past._labels is not None:
        whole._labels = gapped(*past._labels), past._labels[1]
    return whole
