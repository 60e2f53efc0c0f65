"""Which rows keep watch for events and for entries to exact states, and whether they tell of those entries."""

import numpy as np

from wonham.arrays import Array, IntArray
from wonham.data import Data
from wonham.data.covariates import first_rows
from wonham.emissions import Emission
from wonham.engine.rowwise import row_scores
from wonham.errors import DataError
from wonham.names import Names

_DECISIVE = 14.0  # nats, or a million to one: a fit leaves a probability near 0, never at it


def present(data: Data, with_labels: bool = True) -> Array:
    """Whether each row has an observation or a label."""
    found, tables = np.zeros(data.n_rows, bool), [(data.values, data.levels)]
    if with_labels and data._labels:
        tables.append(data._labels)
    for values, levels in tables:
        for channel, own in enumerate(levels):
            column = values[:, channel]
            found |= column == column if own is None else column != len(own)
    return found


def check_entries(exact: IntArray, data: Data, emission: Emission, states: Names) -> None:
    """An exact state's weight is a density, which cannot be set against another state's probability."""
    logs, labels = row_scores(*emission.evidence(data, True), len(states)), data.label_codes(states)
    entered, otherwise = logs[:, exact].max(axis=1), np.delete(logs, exact, axis=1).max(axis=1, initial=-np.inf)
    is_open = (entered > otherwise - _DECISIVE) & (otherwise > entered - _DECISIVE) & present(data)
    is_open[first_rows(data)] = False
    if labels is not None:
        is_open &= labels == len(states)
    if is_open.any():
        name = states.names[exact[logs[is_open.argmax(), exact].argmax()]]
        raise DataError(
            f"The observation at {data.place(is_open.argmax())} does not tell whether state {name!r} has been "
            "entered, as exact= needs. Give that state a symbol of its own, or give the rows labels."
        )
