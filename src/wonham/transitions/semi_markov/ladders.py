"""A semi-Markov chain as an ordinary one, whose states are pairs of a state and the age of its visit.

Each state has a ladder with a rung for each age. A visit climbs it, or leaves for the foot of another state's. If the
first visit began before the data, it climbs a second ladder that counts from the first row. Either way, a path through
the user's states is one path over the rungs, so Viterbi's is the best of the user's.

Where durations have no limit, the top rung is a tail that leads to itself, and a visit that gets there is approximated.
"""

from functools import lru_cache
from typing import NamedTuple

import numpy as np

from wonham.arrays import Array, FloatArray, IntArray
from wonham.engine.chain import Chain, Expectations, logarithm
from wonham.engine.pattern import Pattern
from wonham.transitions.base import TooLong

MOST_RUNGS, _MOST_MOVES = 250_000, 2**22


class Ladders(Pattern):
    """The moves up a ladder come first, and then those that end a visit."""

    def __init__(self, heights: IntArray, has_tail: Array, jumps: Array, each: int) -> None:
        """`each` is how many ladders a state has, and `jumps` says which are possible."""
        if (rungs := each * heights.sum()) > MOST_RUNGS or each * heights @ jumps.sum(axis=1) > _MOST_MOVES:
            raise TooLong(
                f"Following visits of up to {heights.max():,} rows takes {rungs:,} pairs of a state and an age. The "
                f"limits are {MOST_RUNGS:,} pairs and {_MOST_MOVES:,} moves among them."
            )
        self.heights, lengths = heights, heights.repeat(each)
        feet = lengths.cumsum() - lengths
        self.feet = feet.reshape(-1, each)
        self.ladder = np.repeat(np.arange(len(lengths)), lengths)
        self.owners, self.ages = self.ladder // each, np.arange(rungs) - feet[self.ladder]
        is_top = self.ages == lengths[self.ladder] - 1
        self.tails = np.flatnonzero(is_top & has_tail[self.owners])
        self.climbing = np.flatnonzero(~is_top | has_tail[self.owners])
        self.leaving, self.entered = np.nonzero(jumps[self.owners])
        targets = np.append(self.climbing + ~is_top[self.climbing], self.feet[self.entered, 0])
        super().__init__(int(rungs), np.append(self.climbing, self.leaving), targets)

    def by_age(self, amounts: FloatArray, ages: int) -> FloatArray:
        """Amounts for the rungs, as [which of a state's ladders, age, state]."""
        table = np.zeros((ages, self.feet.size))
        table[self.ages, self.ladder] = amounts
        return table.reshape(ages, *self.feet.shape).transpose(2, 0, 1)


@lru_cache(maxsize=8)
def _ladders(heights: bytes, has_tail: bytes, jumps: bytes, each: int) -> Ladders:
    flags = np.frombuffer(has_tail, bool)
    return Ladders(np.frombuffer(heights, np.int64), flags, np.frombuffer(jumps, bool).reshape(len(flags), -1), each)


class Opening(NamedTuple):
    """One way for the data to begin: at age r of the first ladder it weighs `logs + levels[level, r + shift]`."""

    logs: FloatArray
    level: int  # 0 for a visit whose beginning is known, and 1 for one met at a random time
    shift: int = 0  # its rows before the first

    def weights(self, levels: FloatArray) -> FloatArray:
        """[to end or to be reached, age, state]"""
        shifted = np.full((2, *levels.shape[1:]), -np.inf)
        shifted[:, : levels.shape[1] - self.shift] = levels[self.level : self.level + 2, self.shift :]
        return shifted + self.logs


def mixed(openings: list[Opening], levels: FloatArray) -> FloatArray:
    return np.logaddexp.reduce([opening.weights(levels) for opening in openings])


def log_ratio(top: FloatArray, bottom: FloatArray) -> FloatArray:
    """With 0 / 0 as 0."""
    return top - np.where(bottom > -np.inf, bottom, 0.0)


def expanded(
    levels: FloatArray,
    heights: IntArray,
    has_tail: Array,
    jumps: FloatArray,
    start: FloatArray | list[Opening],
) -> Chain:
    """`start` is the law of a visit that begins at the first row, or else the openings."""
    tables = [levels[:2], *([mixed(start, levels)] if isinstance(start, list) else [])]
    ladders = _ladders(heights.tobytes(), has_tail.tobytes(), (jumps > 0).tobytes(), len(tables))
    ends, reaches = np.stack(tables, axis=-1).reshape(2, levels.shape[1], -1)
    here = reaches[ladders.ages, ladders.ladder]
    leave = log_ratio(ends[ladders.ages, ladders.ladder], here)  # the hazard
    climb = log_ratio(reaches[ladders.ages + 1, ladders.ladder], here)
    if len(tails := ladders.tails):
        # With the least hazard of any later age, the tail overrates long visits. So if it goes unused, they are absent.
        farthest = levels[0, -4:-2][:, ladders.owners[tails]]
        climb[tails] = np.maximum(climb[tails], log_ratio(farthest[1], farthest[0]))
        leave[tails] = logarithm(-np.expm1(np.minimum(climb[tails], 0.0)))
    jumping = leave[ladders.leaving] + logarithm(jumps)[ladders.owners[ladders.leaving], ladders.entered]
    initial = np.zeros(ladders.states)
    initial[ladders.feet[:, -1]] = np.exp(tables[-1][1, 0]) if isinstance(start, list) else start
    return Chain(initial, ladders, np.append(climb[ladders.climbing], jumping), None, ladders.owners, is_log=True)


def without_tails(chain: Chain) -> Chain:
    """An `expanded` chain with only the paths whose weights are exact."""
    ladders = chain.pattern
    assert isinstance(ladders, Ladders) and isinstance(chain.weights, np.ndarray)
    is_tail = np.isin(np.arange(ladders.states), ladders.tails)
    logs = np.where(is_tail[ladders.sources] | is_tail[ladders.targets], -np.inf, chain.weights)
    return Chain(chain.initial, ladders, logs, None, chain.owners, is_log=True)


def visits_of(expectations: Expectations, ages: int) -> tuple[FloatArray, FloatArray]:
    """The expected jumps, and visits as [which ladder, ended or cut off by the end of the data, age, state]."""
    ladders = expectations.pattern
    assert isinstance(ladders, Ladders)
    states, counts = len(ladders.heights), expectations.counts[len(ladders.climbing) :]
    jumps = np.bincount(ladders.owners[ladders.leaving] * states + ladders.entered, counts, states**2)
    ended: Array = np.bincount(ladders.leaving, counts, ladders.states)
    visits = np.stack([ladders.by_age(amounts, ages) for amounts in (ended, expectations.last)], axis=1)
    return jumps.reshape(states, states).astype(np.float64), visits
