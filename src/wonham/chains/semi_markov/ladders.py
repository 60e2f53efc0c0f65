"""A semi-Markov chain as an ordinary one, whose states are pairs of a state and the age of its visit.

Each state has a ladder with a rung for each age. A visit climbs it, or leaves for the foot of another state's. If the
first visit began before the data, it climbs a second ladder that counts from the first row. Either way, a path through
the user's states is one path over the rungs, so Viterbi's is the best of the user's. Where paths are only
summed, the first visit can instead start on any rung of the ordinary ladder, which halves the work.

Where durations have no limit, the top rung is a tail that leads to itself, and a visit that gets there is approximated.
"""

from functools import cached_property, lru_cache

import numpy as np

from wonham.chains.base import TooLong
from wonham.chains.semi_markov.openings import Opening, mixed
from wonham.common.arrays import Array, FloatArray, IntArray
from wonham.engine import Chain, Expectations, Pattern, logarithm, padded
from wonham.engine.simd import LANES

MOST_RUNGS, _MOST_MOVES = 250_000, 2**22
_LOG_NEGLIGIBLE = np.log(1e-14)
_ALL = slice(None)


class Ladders(Pattern):
    """The moves up a ladder come first, and then those that end a visit."""

    def __init__(self, heights: IntArray, has_tail: Array, jumps: Array, each: int) -> None:
        """`each` is how many ladders a state has, and `jumps` says which are possible."""
        if (rungs := each * heights.sum()) > MOST_RUNGS or each * heights @ jumps.sum(axis=1) > _MOST_MOVES:
            raise TooLong(
                f"Following visits of up to {heights.max():,} rows takes {rungs:,} pairs of a state and an age. The "
                f"limits are {MOST_RUNGS:,} pairs and {_MOST_MOVES:,} moves among them."
            )
        self.heights, self.each, lengths = heights, each, heights.repeat(each)
        feet = lengths.cumsum() - lengths
        self.feet = feet.reshape(-1, each)
        self.ladder = np.repeat(np.arange(len(lengths)), lengths)
        self.owners, self.which = np.divmod(self.ladder, each)
        self.ages = np.arange(rungs) - feet[self.ladder]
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

    def taken_from(self, other: "Ladders", logs: FloatArray, is_taken: Array | slice = _ALL) -> FloatArray:
        """Log weights of some of another's rungs, as padded ones of these. A top rung takes all later ages."""
        feet = self.feet[other.owners, np.minimum(other.which, self.each - 1)]
        rungs = feet + np.minimum(other.ages, self.heights[other.owners] - 1)
        own = np.full(padded(self.states, LANES), -np.inf)
        np.logaddexp.at(own, rungs[is_taken], logs[: other.states][is_taken])
        return own


@lru_cache(maxsize=8)
def _ladders(heights: bytes, has_tail: bytes, jumps: bytes, each: int) -> Ladders:
    flags = np.frombuffer(has_tail, bool)
    return Ladders(np.frombuffer(heights, np.int64), flags, np.frombuffer(jumps, bool).reshape(len(flags), -1), each)


def log_ratio(top: FloatArray, bottom: FloatArray) -> FloatArray:
    """With 0 / 0 as 0."""
    return top - np.where(bottom > -np.inf, bottom, 0.0)


class Expanded(Chain):
    pattern: Ladders
    weights: FloatArray

    def __init__(self, initial: FloatArray, ladders: Ladders, logs: FloatArray) -> None:
        super().__init__(initial, ladders, logs, None, ladders.owners, is_log=True)

    @cached_property
    def without_tails(self) -> "Expanded":
        """With only the paths whose weights are exact."""
        ladders, is_tail = self.pattern, np.zeros(self.states, bool)
        is_tail[ladders.tails] = True
        is_rough = is_tail[ladders.sources] | is_tail[ladders.targets]
        return Expanded(self.initial, ladders, np.where(is_rough, -np.inf, self.weights))

    @cached_property
    def _log_stakes(self) -> FloatArray:
        """Each rung's hazard, up to a factor for its state, times 1 + its age."""
        ladders = self.pattern
        first_exits = len(ladders.climbing) + ladders.leaving.searchsorted(np.arange(self.states))
        return self.weights[first_exits] + np.log1p(ladders.ages)

    def oldest(self, log_predicted: FloatArray) -> IntArray:
        """For each state, the greatest age that can matter, whatever rows may come.

        The rungs of a state meet the same scores until their visits end, so they compete only by when they end. Where
        the hazard rises with age, an older visit does best against a younger by ending at once. Where it falls, as for
        a negative binomial of size under 1, lasting longer gains it no more than a factor of about its age. So a rung
        is judged against its own state's best, and it makes no difference how far behind that state is.
        """
        ladders, firsts = self.pattern, self.pattern.feet[:, 0]
        stakes = log_predicted[: self.states] + self._log_stakes
        matters = stakes > np.maximum.reduceat(stakes, firsts)[ladders.owners] + _LOG_NEGLIGIBLE
        return np.maximum.reduceat(ladders.ages * matters, firsts)

    def are_outweighed(self, logs: FloatArray, other: Ladders, rivals: FloatArray) -> Array:
        """In the same way, which rungs can never matter beside a rival, on other ladders, that is no older."""
        ladders = self.pattern
        has_a_rung = (other.which == 0) & (other.ages < ladders.heights[other.owners] - 1)
        rivals = ladders.taken_from(other, rivals, has_a_rung)
        best = np.maximum.accumulate(ladders.by_age(rivals[: self.states] + self._log_stakes, ladders.heights.max())[0])
        return logs[: self.states] + self._log_stakes < best[ladders.ages, ladders.owners] + _LOG_NEGLIGIBLE


def expanded(
    levels: FloatArray, heights: IntArray, has_tail: Array, jumps: FloatArray, start: FloatArray | list[Opening]
) -> Expanded:
    """`start` is the law of the first row's rung, with one ladder for each state; or else the openings."""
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
    if isinstance(start, list):
        start = np.zeros(ladders.states)
        start[ladders.feet[:, 1]] = np.exp(tables[1][1, 0])
    return Expanded(start, ladders, np.append(climb[ladders.climbing], jumping))


def visits_of(expectations: Expectations, ages: int) -> tuple[FloatArray, FloatArray]:
    """The expected jumps, and visits as [which ladder, ended or cut off by the end of the data, age, state]."""
    ladders = expectations.pattern
    assert isinstance(ladders, Ladders)
    states, counts = len(ladders.heights), expectations.counts[len(ladders.climbing) :]
    jumps = np.bincount(ladders.owners[ladders.leaving] * states + ladders.entered, counts, states**2)
    ended: Array = np.bincount(ladders.leaving, counts, ladders.states)
    visits = np.stack([ladders.by_age(amounts, ages) for amounts in (ended, expectations.last)], axis=1)
    return jumps.reshape(states, states).astype(np.float64), visits
