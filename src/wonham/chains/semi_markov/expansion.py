"""A semi-Markov chain as an ordinary one on age-expanded states: pairs of a state and the age of the visit to it.

Each state has a track of pairs, one for each age. A visit moves along its track, or ends and enters another state's
track at age 0. If the first sojourn began before the data, it runs on a second track that counts from the first row.
Either way, a path through the user's states is one path through the pairs, so Viterbi finds the user's best. Where
paths are only summed, the first sojourn can instead start at any age of the ordinary track, which halves the work.

Where durations have no limit, the last pair of a track is a tail that leads to itself, and a visit that reaches it is
approximated.

The durations come as `levels`, indexed [level, age, state]; see `Durations.levels`.
"""

from functools import cached_property, lru_cache
from typing import NamedTuple

import numpy as np

from wonham.chains.base import TooManyStates
from wonham.common.arrays import Array, FloatArray, IntArray
from wonham.engine import Chain, Expectations, Pattern, logarithm, padded
from wonham.engine.simd import LANES

MOST_PAIRS, _MOST_MOVES = 250_000, 2**22
_LOG_NEGLIGIBLE = np.log(1e-14)
_ALL = slice(None)


class AgeLimits(NamedTuple):
    """The schedule of a semi-Markov chain: how many ages of each state to follow."""

    most: int = MOST_PAIRS + 1  # more than any sequence has rows, so that no visit reaches the last age
    least: tuple[int, ...] | int = 0  # for each state
    has_tails: bool = True  # without them, whoever runs the chain must see that no visit outlasts its track
    is_summed: bool = False  # nobody asks about single paths, so the first sojourn needs no track of its own


class FirstSojourn(NamedTuple):
    """One way for the first visit to relate to the first row. At row r it weighs `logs + levels[level, r + shift]`."""

    logs: FloatArray
    level: int  # 0 for a visit whose beginning is known, and 1 for one met at a random time
    shift: int = 0  # how many of its rows came before the first

    def weights(self, levels: FloatArray) -> FloatArray:
        """The log weights of ending at each row and of reaching it: [ends or reaches, row, state]."""
        shifted = np.full((2, *levels.shape[1:]), -np.inf)
        shifted[:, : levels.shape[1] - self.shift] = levels[self.level : self.level + 2, self.shift :]
        return shifted + self.logs


def first_weights(sojourns: list[FirstSojourn], levels: FloatArray) -> FloatArray:
    """`FirstSojourn.weights`, summed over the ways to begin."""
    return np.logaddexp.reduce([sojourn.weights(levels) for sojourn in sojourns])


def first_ages(sojourns: list[FirstSojourn], levels: FloatArray, n_ages: IntArray) -> FloatArray:
    """The probability of each pair at the first row, with one track a state. A last pair takes all later ages."""
    logs = np.full(levels.shape[1:], -np.inf)
    for sojourn in sojourns:
        ages = slice(sojourn.shift, None if sojourn.level else sojourn.shift + 1)
        logs[ages] = np.logaddexp(logs[ages], sojourn.logs + levels[1, ages])
    pairs = n_ages.cumsum() - n_ages + np.minimum(np.arange(len(logs))[:, None], n_ages - 1)
    return np.bincount(pairs.ravel(), np.exp(logs).ravel()).astype(np.float64)


class AgePattern(Pattern):
    """The moves among the pairs. Those that prolong a visit come first, and then those that end one.

    Each state has `n_tracks` tracks of `n_ages[state]` pairs, and `jumps` says which states may follow it.
    """

    def __init__(self, n_ages: IntArray, has_tail: Array, jumps: Array, n_tracks: int) -> None:
        if (pairs := n_tracks * n_ages.sum()) > MOST_PAIRS or n_tracks * n_ages @ jumps.sum(axis=1) > _MOST_MOVES:
            raise TooManyStates(
                f"Following visits of up to {n_ages.max():,} rows takes {pairs:,} pairs of a state and an age. The "
                f"limits are {MOST_PAIRS:,} pairs and {_MOST_MOVES:,} moves among them."
            )
        self.n_ages, self.n_tracks, lengths = n_ages, n_tracks, n_ages.repeat(n_tracks)
        entries = lengths.cumsum() - lengths
        self.entries = entries.reshape(-1, n_tracks)  # [state, track]: the pair of age 0
        # For each pair: its track among all, its state, its track among that state's, and its age.
        self.all_tracks = np.repeat(np.arange(len(lengths)), lengths)
        self.owners, self.tracks = np.divmod(self.all_tracks, n_tracks)
        self.ages = np.arange(pairs) - entries[self.all_tracks]
        is_last = self.ages == lengths[self.all_tracks] - 1
        self.tails = np.flatnonzero(is_last & has_tail[self.owners])
        self.staying = np.flatnonzero(~is_last | has_tail[self.owners])
        self.leaving, self.entered = np.nonzero(jumps[self.owners])
        targets = np.append(self.staying + ~is_last[self.staying], self.entries[self.entered, 0])
        super().__init__(int(pairs), np.append(self.staying, self.leaving), targets)

    def by_age(self, amounts: FloatArray, ages: int) -> FloatArray:
        """An amount for each pair, rearranged as [track, age, state]."""
        table = np.zeros((ages, self.entries.size))
        table[self.ages, self.all_tracks] = amounts
        return table.reshape(ages, *self.entries.shape).transpose(2, 0, 1)

    def taken_from(self, other: AgePattern, logs: FloatArray, is_taken: Array | slice = _ALL) -> FloatArray:
        """Move the log weights of some of another pattern's pairs onto these, padded. A last pair takes later ages."""
        entries = self.entries[other.owners, np.minimum(other.tracks, self.n_tracks - 1)]
        pairs = entries + np.minimum(other.ages, self.n_ages[other.owners] - 1)
        moved = np.full(padded(self.states, LANES), -np.inf)
        np.logaddexp.at(moved, pairs[is_taken], logs[: other.states][is_taken])
        return moved

    def count_visits(self, expectations: Expectations, ages: int) -> tuple[FloatArray, FloatArray]:
        """The expected jumps, and the expected visits as [track, ended or cut off by the data's end, age, state]."""
        states, counts = len(self.n_ages), expectations.counts[len(self.staying) :]
        jumps = np.bincount(self.owners[self.leaving] * states + self.entered, counts, states**2)
        ended: Array = np.bincount(self.leaving, counts, self.states)
        visits = np.stack([self.by_age(amounts, ages) for amounts in (ended, expectations.last)], axis=1)
        return jumps.reshape(states, states).astype(np.float64), visits


@lru_cache(maxsize=8)
def _pattern(n_ages: bytes, has_tail: bytes, jumps: bytes, n_tracks: int) -> AgePattern:
    flags = np.frombuffer(has_tail, bool)
    possible = np.frombuffer(jumps, bool).reshape(len(flags), -1)
    return AgePattern(np.frombuffer(n_ages, np.int64), flags, possible, n_tracks)


def log_ratio(top: FloatArray, bottom: FloatArray) -> FloatArray:
    """The difference of two logarithms, with 0 / 0 taken as 0."""
    return top - np.where(bottom > -np.inf, bottom, 0.0)


class ExpandedChain(Chain):
    """A chain on age-expanded states. Its weights are logarithms."""

    pattern: AgePattern
    weights: FloatArray

    def __init__(self, initial: FloatArray, pattern: AgePattern, logs: FloatArray) -> None:
        super().__init__(initial, pattern, logs, None, pattern.owners, is_log=True)

    @cached_property
    def without_tails(self) -> ExpandedChain:
        """The chain of only those paths whose weights are exact."""
        pattern, is_tail = self.pattern, np.zeros(self.states, bool)
        is_tail[pattern.tails] = True
        is_approximate = is_tail[pattern.sources] | is_tail[pattern.targets]
        return ExpandedChain(self.initial, pattern, np.where(is_approximate, -np.inf, self.weights))

    @cached_property
    def _log_stakes(self) -> FloatArray:
        """The log of each pair's hazard times 1 + its age, up to a constant for its state."""
        pattern = self.pattern
        first_exits = len(pattern.staying) + pattern.leaving.searchsorted(np.arange(self.states))
        return self.weights[first_exits] + np.log1p(pattern.ages)

    def oldest(self, log_predicted: FloatArray) -> IntArray:
        """For each state, the greatest age that can matter, whatever rows may come.

        The pairs of a state meet the same densities until their visits end, so they compete only by when they end.
        Where the hazard rises with age, an older visit does best against a younger by ending at once. Where it falls,
        as for a negative binomial of size under 1, lasting longer gains it no more than a factor of about its age. So
        a pair is judged against the best of its state, and it makes no difference how far behind that state is.
        """
        pattern, entries = self.pattern, self.pattern.entries[:, 0]
        stakes = log_predicted[: self.states] + self._log_stakes
        matters = stakes > np.maximum.reduceat(stakes, entries)[pattern.owners] + _LOG_NEGLIGIBLE
        return np.maximum.reduceat(pattern.ages * matters, entries)

    def are_outweighed(self, logs: FloatArray, other: AgePattern, other_logs: FloatArray) -> Array:
        """As in `oldest`, which pairs can never matter beside a pair of another pattern that is no older."""
        pattern = self.pattern
        has_a_place = (other.tracks == 0) & (other.ages < pattern.n_ages[other.owners] - 1)
        stakes = pattern.taken_from(other, other_logs, has_a_place)[: self.states] + self._log_stakes
        best = np.maximum.accumulate(pattern.by_age(stakes, int(pattern.n_ages.max()))[0])
        return logs[: self.states] + self._log_stakes < best[pattern.ages, pattern.owners] + _LOG_NEGLIGIBLE


def expand(
    levels: FloatArray, n_ages: IntArray, has_tail: Array, jumps: FloatArray, start: FloatArray | list[FirstSojourn]
) -> ExpandedChain:
    """Build the chain. `start` is what `first_ages` returns, or else the first sojourns, which get a second track."""
    tables = [levels[:2], *([first_weights(start, levels)] if isinstance(start, list) else [])]
    pattern = _pattern(n_ages.tobytes(), has_tail.tobytes(), (jumps > 0).tobytes(), len(tables))
    ends, reaches = np.stack(tables, axis=-1).reshape(2, levels.shape[1], -1)
    here = reaches[pattern.ages, pattern.all_tracks]
    leave = log_ratio(ends[pattern.ages, pattern.all_tracks], here)  # the hazard
    stay = log_ratio(reaches[pattern.ages + 1, pattern.all_tracks], here)
    if len(tails := pattern.tails):
        # With the least hazard of any later age, the tail overrates long visits. So if it goes unused, they are absent.
        farthest = levels[0, -4:-2][:, pattern.owners[tails]]
        stay[tails] = np.maximum(stay[tails], log_ratio(farthest[1], farthest[0]))
        leave[tails] = logarithm(-np.expm1(np.minimum(stay[tails], 0.0)))
    jumping = leave[pattern.leaving] + logarithm(jumps)[pattern.owners[pattern.leaving], pattern.entered]
    if isinstance(start, list):
        start = np.zeros(pattern.states)
        start[pattern.entries[:, 1]] = np.exp(tables[1][1, 0])
    return ExpandedChain(start, pattern, np.append(stay[pattern.staying], jumping))
