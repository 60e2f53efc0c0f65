"""The parts of results that some kinds of chain work out in their own way. The general way serves any other."""

from functools import singledispatch
from typing import Any

import numpy as np

from wonham import engine
from wonham.chains import Dynamics, Fixed, Rates, Sparse
from wonham.common.arrays import FloatArray, IntArray, frozen
from wonham.data import Data
from wonham.engine import EXACT_FORWARD, Expectations, Outputs, Pattern, Trellis, part_of, solve
from wonham.inference import Process, law_from
from wonham.results.continuous.between import predictions_without_events

_AT_ONCE, _STRETCH = 2**16, 2**19  # numbers


def log_predicted(trellis: Trellis) -> FloatArray:
    """For each of the chain's states, up to the chance of going on."""
    logs = engine.by_row(trellis.rows, trellis.chain.states)
    solve(EXACT_FORWARD, trellis._replace(ends=False), Outputs(log_predicted=logs))
    return logs


@singledispatch
def predictions(dynamics: Dynamics, process: Process, data: Data, filtered: FloatArray) -> FloatArray:
    """The law at each stored row, given the rows before it."""
    trellis, laws, offsets = process.trellis(data), np.empty_like(filtered), data.offsets
    chain, filled = trellis.chain, np.flatnonzero(data.lengths)
    firsts, ends = offsets[filled], offsets[filled + 1]
    initials = np.broadcast_to(chain.log_initial, (data.n_sequences, len(chain.log_end)))
    # The chain may have far more states than the user's, so it is run in stretches that overlap by one row.
    step, carried = max(1, _STRETCH // chain.states), None
    for start in range(0, data.n_rows, step):
        stop = min(start + step + 1, data.n_rows)
        met = slice(ends.searchsorted(start, "right"), firsts.searchsorted(stop))
        opening = initials[filled[met]]
        if carried is not None:
            opening[0, : chain.states] = carried
        logs = log_predicted(part_of(trellis, np.maximum(firsts[met], start), np.minimum(ends[met], stop), opening))
        laws[start:stop], carried = law_from(chain, logs), logs[-1]
    return laws


@predictions.register
def _(dynamics: Fixed, process: Process, data: Data, filtered: FloatArray) -> FloatArray:
    if process.chain.owners is not None:
        return predictions.dispatch(Dynamics)(dynamics, process, data, filtered)
    laws, step = np.empty_like(filtered), max(1, _AT_ONCE // dynamics.n_states)
    for first in range(0, data.n_rows, step):
        laws[first + 1 : first + step + 1] = dynamics._advance(filtered[:-1][first : first + step])
    laws[slice(1) if data.n_sequences == 1 else data.offsets[:-1][data.lengths > 0]] = process.initial
    return laws


@predictions.register
def _(dynamics: Rates, process: Process, data: Data, filtered: FloatArray) -> FloatArray:
    if dynamics.is_homogeneous:
        return predictions.dispatch(Dynamics)(dynamics, process, data, filtered)
    return predictions_without_events(process, data, filtered)


@singledispatch
def transition_counts(dynamics: Dynamics, sums: Expectations) -> Any:
    return frozen(between_states(sums.pattern, sums.owners, sums.counts))


@transition_counts.register
def _(dynamics: Sparse, sums: Expectations) -> Any:
    if sums.owners is not None:
        return transition_counts.dispatch(Dynamics)(dynamics, sums)
    return dynamics.as_matrix(sums.pattern, sums.counts)


def between_states(pattern: Pattern, owners: IntArray | None, amounts: FloatArray) -> FloatArray:
    """Amounts for a chain's moves, along the last axis, as matrices over the user's states."""
    if owners is None:
        return pattern.dense(amounts)
    states = owners[-1] + 1
    matrices = np.zeros((*amounts.shape[:-1], states, states))
    np.add.at(matrices, (..., owners[pattern.sources], owners[pattern.targets]), amounts)  # type: ignore[arg-type]
    return matrices
