"""Unused and collapsed states, and how a search rates the models that have them.

A state that repeats one value collapses: its spread falls to the floor that the data's resolution sets. It is real if
it persists in time, as when a device is off, if it holds many rows, or if no other state could emit its value.
Scattered ties, such as holidays among returns, raise the likelihood just as much. A state on those is spurious, and
gets no credit for being narrow.
"""

import math
import re
from collections.abc import Mapping
from functools import cached_property
from typing import NamedTuple

import numpy as np

from wonham.common.arrays import Array, FloatArray, above_zero
from wonham.emissions import Emission
from wonham.engine import Expectations
from wonham.learn.objective import EMISSION, Objective, Point
from wonham.learn.partitioned import on_sample
from wonham.parameters import COVARIANCE, Block, Values

FEW_ROWS = 8
PERSISTENT = 2.5  # how many times longer than by chance the runs of a real constant state are

_UNUSED = 1e-3  # expected rows
_FAR_DENSER = np.log(4)
_COMMON = 0.25  # of the rows; so many ties would draw any state near them onto their value
# Nats a row. A value stands for all that round to it, whose mean log-density in a state at the floor is so much lower.
_ROUNDING_COST = 0.5
_OUTLYING = 8.0  # nats below a state's usual log-density, as at four standard deviations
_AT_LIMIT = 1.01
_EIGENVALUE_ERROR = 2e-14  # as a share of the trace
_SPURIOUS_COST = 15.0  # nats; more than a state gains from the most extreme row of an ordinary tail
_MOST_GAINED = 20.0  # nats, by one value in a collapsed component of a mixture
_COMPONENT = re.compile(r"(?<=\.)components\.(\d+)(?=\.)")


def unused_states(point: Point) -> Array:
    return point.expectations.occupancy < _UNUSED


def can_collapse(objective: Objective) -> bool:
    return any(block.parameter.collapses for block in objective.blocks.values())


def _at_floor(block: Block, values: FloatArray) -> Array:
    """Flag the free entries of a spread that are at their limit. For covariances, flag the channels of each matrix."""
    low, high = block.parameter.low, block.parameter.high
    if block.domain is not COVARIANCE:
        return block.free & (values <= _AT_LIMIT * low if high is None else values >= high / _AT_LIMIT)
    least = np.broadcast_to(block.parameter.scale * np.sqrt(low), values.shape[-1])
    scaled = values / least / least[:, None]
    variances = scaled.diagonal(axis1=-2, axis2=-1)
    floor = _AT_LIMIT + _EIGENVALUE_ERROR * variances.sum(axis=-1, keepdims=True)
    resting, flat = variances <= floor, (np.linalg.eigvalsh(scaled) <= floor).sum(axis=-1, keepdims=True)
    # A flat direction that is not one channel's may involve any of them.
    return block.free[..., 0] & (resting | (flat > resting.sum(axis=-1, keepdims=True)))


def doubtful_states(blocks: Mapping[str, Block], values: Values, rows: FloatArray, channels: int) -> Array:
    """Flag the states that `rating` would have to look into: those with a spread at its floor, or with few rows."""
    spreads = [_at_floor(block, values[key]) for key, block in blocks.items() if block.parameter.collapses]
    doubtful = rows < (FEW_ROWS + channels if spreads else 0)
    for flags in spreads:
        doubtful |= flags if flags.ndim == 1 else _by_state(flags).any(axis=1)
    return doubtful


def _collapsed_parts(objective: Objective, values: Values) -> dict[str, Array]:
    """For each part of the emission that has a spread, by path, flag the states and channels that are at the floor."""
    parts: dict[str, Array] = {}
    for key, block in objective.blocks.items():
        if block.parameter.collapses:
            part, flags = key.rpartition(".")[0], _at_floor(block, values[key])
            flags = np.broadcast_to(flags, (len(objective.process.states), *flags.shape[1:]))
            parts[part] = parts.get(part, False) | flags
    return parts


def _by_state(flags: Array) -> Array:
    return flags.reshape(len(flags), -1)


def _weights(parts: dict[str, Array], values: Values) -> FloatArray:
    """Return (parts, states): 0 where a part has no flag, and else its share of the rows (1 outside a mixture)."""
    found = []
    for part, flags in parts.items():
        weights = (values[f"{part[: at.start()]}weights"][:, int(at[1])] for at in _COMPONENT.finditer(f"{part}."))
        found.append(_by_state(flags).any(axis=1) * math.prod(weights))
    return np.array(found, np.float64)


def collapsed_states(objective: Objective, point: Point) -> Array:
    """Flag the states whose spread is at its floor, in any channel or in any component that has rows."""
    rows = point.expectations.occupancy
    weights = _weights(_collapsed_parts(objective, point.values), point.values).reshape(-1, len(rows))
    return np.asarray(((weights > 0.5) | (weights * rows >= _UNUSED)).any(axis=0))


def collapsed_entries(objective: Objective, point: Point) -> dict[str, Array]:
    """Flag the parameters of collapsed channels, whose curvature comes from the floor and not from the data."""
    parts, entries = _collapsed_parts(objective, point.values), {}
    for key, block in objective.blocks.items():
        shape, flags = block.start.shape, parts.get(key.rpartition(".")[0])
        if flags is None or shape[0] not in (1, len(flags)):
            entries[key] = np.zeros(shape, bool)
            continue
        if block.domain is COVARIANCE:
            flags = flags[:, None] | flags[..., None]
        elif flags.shape[1:] != shape[1:]:
            flags = _by_state(flags).any(axis=1).reshape(-1, *[1] * (len(shape) - 1))
        if shape[0] == 1:  # common to all the states
            flags = np.asarray(flags.all(axis=0, keepdims=True))
        entries[key] = block.free & (block.pooled(np.where(flags, 0.0, np.ones(shape))) == 0)
    return entries


class Rating(NamedTuple):
    """What a search ranks a model by."""

    score: float  # the objective, less what it owes to scattered ties and to a few close values
    is_sound: bool  # no state or component has collapsed onto such values


def rating(objective: Objective, point: Point) -> Rating:
    """Rate a model by its objective, less what it owes to spurious states."""
    if point.objective == -np.inf or not can_collapse(objective):
        return Rating(point.objective, point.objective > -np.inf)
    rows, channels = point.expectations.occupancy, objective.process.emission.channels
    small, spurious, count, credit = rows < FEW_ROWS + channels, np.zeros(len(rows), bool), 0, 0.0
    parts, densities = _collapsed_parts(objective, point.values), _Densities(objective, point)
    if any(flags.any() for flags in parts.values()):
        if objective.process.emission.changes_chain:  # a rate of events that fits only their tied times
            return Rating(-np.inf, False)
        weights = _weights(parts, point.values)
        collapsed = weights.sum(axis=0) > 0.5
        spurious = _spurious(point, parts, collapsed & (rows >= _UNUSED), small, densities)
        # The rows of a mixture's lesser components that have collapsed, unless they are those of a constant state.
        spikes = (rows * weights).sum(axis=0, where=(weights <= 0.5) & (~collapsed | (rows * weights < FEW_ROWS)))
        count = int(spurious.sum() + (spikes >= _UNUSED).sum())
        credit = _SPURIOUS_COST * count + _MOST_GAINED * channels * spikes.sum()
        credit += _ROUNDING_COST * rows[collapsed].sum()
        small &= ~collapsed
    # Among enough rows a few always lie close, so a small state gets no credit for being far denser than the rest.
    if (capped := spurious | (small & (~spurious & ~small).any())).any():
        excess = densities.fitted - densities.usual(~capped) - _FAR_DENSER * ~spurious
        credit += (rows * np.maximum(excess, 0.0))[capped & densities.seen].sum()
    return Rating(point.objective - float(credit), not count)


class _Densities:
    """The mean log-density of each state's rows, under its own parameters and under others."""

    def __init__(self, objective: Objective, point: Point) -> None:
        self._objective, self._whole = objective, point

    @cached_property
    def _point(self) -> Point:
        # Not every family's statistics leave the partitions, so their sample stands in.
        sample = on_sample(self._objective)
        return self._whole if sample is self._objective else sample.evaluate(self._whole.values)

    def _under(self, emission: Emission) -> FloatArray:
        with np.errstate(all="ignore"):
            return emission.q_function(self._point.statistics) / np.maximum(self._point.expectations.occupancy, _UNUSED)

    @property
    def seen(self) -> Array:
        return self._point.expectations.occupancy >= _UNUSED

    @cached_property
    def fitted(self) -> FloatArray:
        return self._under(self._point.emission)

    def usual(self, states: Array) -> float:
        """Return the mean log-density of the rows of these states.

        If they have none, return the most that states could reach by dividing up one distribution for all the rows.
        """
        rows = self._point.expectations.occupancy
        if rows[states].sum() >= 1:
            return float(np.average(self.fitted[states], weights=rows[states]))
        neutral = self._objective.parts_at(self._objective.start())[1]
        return float(np.average(self._under(neutral), weights=rows)) + math.log(len(rows))

    def isolated(self) -> Array:
        """Flag the states whose rows would be outliers in every other state."""
        values, states = self._point.values, len(self.fitted)
        moving = [key for key in values if key.startswith(EMISSION) and len(values[key]) == states]
        isolated = self.seen
        for shift in range(1, states):
            other = self._objective.parts_at(values | {key: np.roll(values[key], shift, axis=0) for key in moving})[1]
            isolated &= ~(np.roll(self.seen, shift) & (self._under(other) > np.roll(self.fitted, shift) - _OUTLYING))
        return isolated


def _spurious(point: Point, parts: dict[str, Array], collapsed: Array, small: Array, densities: _Densities) -> Array:
    """Flag the collapsed states that nothing shows to be real."""
    rows = point.expectations.occupancy
    constant = _weights({part: ~flags for part, flags in parts.items()}, point.values).sum(axis=0) < 0.5
    if ((constant & (rows > 1.5)) | (rows < _UNUSED)).all():  # the states are the values of the data
        return np.zeros(len(rows), bool)
    is_lasting = (_persistence(point.expectations) >= PERSISTENT) | (constant & (rows > _COMMON * rows.sum()))
    doubtful = collapsed & (small | ~is_lasting)
    # Fewer rows than this may lie at the floor together by chance, or as any two points lie on a line.
    repeats = rows > point.emission.channels + 1.5
    if (doubtful & repeats).any():
        # A channel of a few values, in which every state has collapsed, would isolate any of them.
        telling = {part: flags & ~flags[rows >= _UNUSED].all(axis=0) for part, flags in parts.items()}
        doubtful &= ~(repeats & densities.isolated() & (_weights(telling, point.values).sum(axis=0) > 0.5))
    return doubtful


def moves_between(sums: Expectations) -> tuple[Array, Array]:
    """Return the user's states that each move of the chain leaves and enters."""
    sources, targets = sums.pattern.sources, sums.pattern.targets
    return (sources, targets) if sums.owners is None else (sums.owners[sources], sums.owners[targets])


def expected_moves(sums: Expectations, places: Array) -> FloatArray:
    """Return the expected number of moves between each pair of the user's states, renumbered to `places`."""
    states, (sources, targets) = len(places), moves_between(sums)
    counts = np.bincount(places[sources] * states + places[targets], sums.counts, states**2)
    return counts.reshape(states, states).astype(np.float64, copy=False)


def _persistence(sums: Expectations) -> FloatArray:
    """Return each state's mean run, divided by the run if the chain stayed in it only as readily as it enters it.

    The chance of entering is that from the states that lead to it, so ties scattered within one regime also give 1.
    """
    moves = expected_moves(sums, np.arange(len(sums.first)))
    totals = moves.sum(axis=1)
    np.fill_diagonal(moves, 0.0)
    entering = (moves**2 / (totals[:, None] + 1)).sum(axis=0) / above_zero(moves.sum(axis=0))
    runs = (totals + 1) / (moves.sum(axis=1) + 1)
    # A state that always leads to it, as in a cycle, must not hide long runs.
    return runs * np.maximum(1 - entering, 0.2)
