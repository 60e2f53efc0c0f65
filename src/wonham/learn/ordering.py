"""The order in which a search returns its states, which is also how they get the names that the user listed."""

import math
from collections.abc import Iterator, Mapping
from typing import NamedTuple

import numpy as np

from wonham.common.arrays import FloatArray, IntArray, above_zero
from wonham.emissions import Emission
from wonham.errors import ModelError
from wonham.learn.objective import EMISSION, Objective
from wonham.learn.optimiser import OptimiserRun
from wonham.parameters import COVARIANCE, REAL, Parameter, Selection, Values

_APART = 1.0  # standard deviations between means that do not overlap


class Ordering(NamedTuple):
    ranks: FloatArray
    words: str  # what the ranks measure
    contrast: float = math.inf  # between the states, as the root of twice a Kullback-Leibler divergence


def ordering_of(
    emission: Emission, parameters: Mapping[str, Parameter], values: Values, asked: Selection | None
) -> Ordering:
    """Order by the entries that the user asked for, or else by the default."""
    if asked is None:
        return _default_ordering(emission, parameters, values)
    table = values[asked.key].take(asked.positions).reshape(len(asked.positions), -1)
    return Ordering(table[:, 0], f"{asked.key}, as asked")


def _default_ordering(emission: Emission, parameters: Mapping[str, Parameter], values: Values) -> Ordering:
    """Order by the first channel's mean, unless those overlap and something else tells the states apart better."""
    first, *others = _orderings(emission, parameters, values)
    if first.contrast >= _APART or (best := max([first, *others], key=lambda one: one.contrast)) is first:
        return first
    return best._replace(words=f"{best.words}, since {first.words} hardly tells them apart")


def _orderings(emission: Emission, parameters: Mapping[str, Parameter], values: Values) -> Iterator[Ordering]:
    """Yield the emission's default, and then an ordering by each channel's location and spread, if it has those."""
    ranks, words = emission.ranks(), emission.ranked_by + " in the first channel" * (emission.channels > 1)
    keys = [key for key in parameters if key.startswith(EMISSION)]
    pairs = list(_locations_and_spreads(keys, parameters))
    if not pairs or pairs[0][0] != keys[0]:
        yield Ordering(ranks, words)
        return
    for number, (location, spread) in enumerate(pairs):
        means, spreads = values[location].reshape(len(values[location]), -1), values[spread]
        if parameters[spread].domain is COVARIANCE:
            spreads = np.sqrt(spreads.diagonal(axis1=1, axis2=2))
        spreads = spreads.reshape(len(spreads), -1)
        for channel, widest in enumerate(
            np.broadcast_to(spreads.max(axis=0) / parameters[location].to_spread, means.shape[1])
        ):
            if number == channel == 0:
                yield Ordering(ranks, words, np.ptp(ranks) / widest)
            else:
                yield Ordering(means[:, channel], _column(location, channel, means), np.ptp(means[:, channel]) / widest)
        for channel, column in enumerate(spreads.T):
            yield Ordering(
                column, f"their spread, {_column(spread, channel, spreads)}", 2**0.5 * np.ptp(np.log(column))
            )


def _locations_and_spreads(keys: list[str], parameters: Mapping[str, Parameter]) -> Iterator[tuple[str, str]]:
    for key in keys:
        if parameters[key].collapses and parameters[key].low is not None:
            beside = (other for other in keys if other.rpartition(".")[0] == key.rpartition(".")[0])
            if parameters[location := next(beside)].domain is REAL:
                yield location, key


def _column(key: str, channel: int, table: FloatArray) -> str:
    return key if table.shape[1] == 1 else f"{key} in channel {channel}"


def orderings_of(run: OptimiserRun) -> list[Ordering]:
    """List the ways in which a run's states could be ordered by default."""
    return list(_orderings(run.point.emission, run.objective.parameters, run.point.values))


def lasting_ordering(run: OptimiserRun) -> int | None:
    """Return which of `orderings_of` tells each state from the next, and so can keep their order in later fits.

    Return None if that takes more than one, as when two states differ only in their means and two in their spreads.
    """
    orderings = orderings_of(run)
    if orderings[0].contrast == math.inf or run.point.dynamics.n_states == 1:
        return None
    # A spread that is common to the states has one entry.
    scaled = np.array(np.broadcast_arrays(*(at.ranks * at.contrast / above_zero(np.ptp(at.ranks)) for at in orderings)))
    least_gaps = np.diff(np.sort(scaled)).min(axis=1)
    chosen = 0 if least_gaps[0] >= _APART else int(np.argmax([one.contrast for one in orderings]))
    gaps = np.abs(np.diff(scaled[:, scaled[chosen].argsort()]))
    return None if ((gaps.max(axis=0) >= _APART) & (gaps[chosen] < _APART / 2)).any() else chosen


def asked_entries(objective: Objective, order_by: str) -> Selection:
    """Return the entries that `order_by` names. This is checked before the search, so that a slip does not cost one."""
    selection, *others = objective.paths.select(order_by)
    if others or selection.places or len(selection.positions) != len(objective.process.states):
        raise ModelError(f"order_by is {order_by!r}; it must name a parameter of every state, such as 'emission.std'.")
    if objective.parameters[selection.key].between_states:
        raise ModelError(f"order_by is {order_by!r}, whose entries are of moves. Name a parameter of the states.")
    if not objective.has_exchangeable_states:
        raise _told_apart()
    return selection


def _told_apart() -> ModelError:
    return ModelError(
        "order_by cannot be honoured: labels, zeros, restrictions or priors already say which state is which."
    )


def in_order(run: OptimiserRun, asked: Selection | None) -> OptimiserRun:
    """Sort a run's states, unless labels, zeros, restrictions or priors already tell them apart."""
    objective, point = run.objective, run.point
    if not objective.has_exchangeable_states or point.dynamics.n_states == 1:
        return run
    ordering = ordering_of(point.emission, objective.parameters, point.values, asked)
    order = point.dynamics.state_order(ordering.ranks)
    if (np.diff(order) != 1).any():
        if (moved := renumbered(objective, point.values, order)) is None:
            if asked is not None:
                raise _told_apart()
            return run
        run.point = objective.evaluate(moved)
    run.notes.append(f"The states are in order of {ordering.words}.")
    return run


def renumbered(objective: Objective, values: Values, order: IntArray) -> Values | None:
    """Return the same model with state `order[k]` as state k, or None if that would break a restriction."""
    moved = dict(values)
    for key, block in objective.blocks.items():
        index = objective.process.dynamics.reordered(key, order)
        if index is None and len(block.start) == len(order):  # and not common to all the states
            index = order
            if block.parameter.between_states:  # a further column, of end probabilities, stays last
                index = np.ix_(order, np.append(order, np.arange(len(order), block.start.shape[1])))
        if index is not None:
            moved[key] = values[key][index]
            if (block.free[index] != block.free).any() or (moved[key] != block.start)[~block.free].any():
                return None
    kept = objective.vector.conformed(moved) if objective.vector.is_restricted else moved
    return moved if all(np.allclose(kept[key], moved[key], 1e-9, 0) for key in moved) else None
