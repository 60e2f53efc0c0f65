"""Which rows keep watch for events and for entries to exact states, and whether they tell of those entries."""

import numpy as np

from wonham.common.arrays import Array, IntArray
from wonham.common.names import Names, listed
from wonham.data import Data, first_rows
from wonham.emissions import Categorical, Emission, Joint
from wonham.engine import row_scores
from wonham.errors import DataError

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


def with_own_symbols(exact: IntArray, data: Data, emission: Emission, states: Names, enters: Array) -> Emission:
    """The emission for a search to start from, in which the exact states emit symbols that no other state does.

    Those are the symbols that only ever end a sequence. `enters[i, e]` says whether state i can jump to the exact state
    e. If the data has no such symbols, the emission is returned as it is.
    """
    if isinstance(emission, Joint):
        parts = [with_own_symbols(exact, own, part, states, enters) for part, own in emission._children_observing(data)]
        return emission._with_children(parts)
    if not isinstance(emission, Categorical) or not len(final := _final_symbols(data, emission)):
        return emission
    symbols = [emission.symbols[code] for code in final]
    named = [emission.alphabet.find(states.names[state]) for state in exact]
    if not states.is_default and set(named) <= set(final.tolist()):
        final = np.array(named)
    elif len(final) < len(exact):
        return emission
    elif len(final) > len(exact) or not ((enters == enters[:, :1]).all() or str not in map(type, symbols)):
        raise DataError(
            f"The symbols {listed(symbols)} only ever end a sequence, and it is not clear which of them shows an entry "
            "to which exact state. Name those states after their symbols with states=, or give the rows labels."
        )
    shares = emission.probabilities.copy()
    shares[exact] = shares[:, final] = 0.0
    shares[exact, final] = 1.0
    totals = shares.sum(axis=1, keepdims=True)
    return emission.with_parameters({"probabilities": shares / totals}).checked() if totals.all() else emission


def _final_symbols(data: Data, emission: Categorical) -> IntArray:
    """The codes of the symbols that occur, and after which nothing is ever observed in the same sequence."""
    codes, count = data.codes(emission.alphabet), len(emission.symbols)
    rows = np.flatnonzero(codes < count)
    sequences, codes = data.offsets.searchsorted(rows, "right"), codes[rows]
    followed = np.bincount(codes[:-1][sequences[:-1] == sequences[1:]], minlength=count)
    return np.flatnonzero((np.bincount(codes, minlength=count) > 0) & (followed == 0))
