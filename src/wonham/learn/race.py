"""Many runs of accelerated EM in step, of which only those go on that may yet end highest."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from wonham.common.arrays import Array, FloatArray, IntArray
from wonham.engine import STACK
from wonham.learn.collapse import doubtful_states
from wonham.learn.optimiser import FIRST_LONGEST_STEP, OptimiserRun, squarem
from wonham.learn.stack import CHAIN, Stack, StackPoint, Stacks
from wonham.parameters import Values

# By the number of states. With few, the leader is soon clear, and the finish is quicker than further rounds.
_FEW_ROUNDS, _MOST_ROUNDS = {2: 7, 3: 10}, 50
_LEAST_HOPE = 3  # times the gain of a run's last round
_WORTH_A_ROUND = 0.15  # nats
_KEPT = 0.55  # the share of the runs that may go on after each round but the first, down to one stack


class _Standing(NamedTuple):
    """Where runs have got to. Each array has an entry or a row for each."""

    objective: FloatArray
    score: FloatArray  # the objective under the fit's final start; NaN if the run needs the engine's unlimited range
    start: FloatArray
    is_doubtful: Array  # its objective may owe something to a spurious state
    onward: FloatArray  # the coordinates after one more step of EM


class Race:
    """The runs from some stacks of starting values. A round is two steps of EM, and SQUAREM's leap from them."""

    def __init__(self, stacks: Stacks, stack: Stack, starts: Sequence[Values]) -> None:
        self._stacks, self._next = stacks, np.concatenate(list(map(stack.encode, starts)))
        runs = len(self._next)
        objective, score = np.full((2, runs), -np.inf)
        self.standing = _Standing(
            objective,
            score,
            np.tile(stacks.blocks[CHAIN].start[-1], (runs, 1)),
            np.zeros(runs, bool),
            self._next.copy(),
        )
        self._has_leapt, self._longest_step = np.zeros(runs, bool), np.full(runs, FIRST_LONGEST_STEP)
        self._gain, self._history = np.full(runs, np.inf), [score.copy()]

    @property
    def hope(self) -> FloatArray:
        """How much more each run may gain. Where the runs are slow, as when states overlap, one may yet go far."""
        return self._gain * max(_LEAST_HOPE, len(self._history))

    def run(self, best_known: float) -> None:
        """Go on until no run can hope to end above both the others and `best_known`."""
        standing, chosen, room = self.standing, np.arange(len(self._next)), float(len(self._next))
        with np.errstate(all="ignore"):
            for _ in range(_FEW_ROUNDS.get(self._stacks.states, _MOST_ROUNDS)):
                self._round(chosen)
                best, hope = np.fmax.reduce(standing.score, where=~standing.is_doubtful, initial=best_known), self.hope
                promise = standing.score + hope
                is_alive = np.minimum(hope, promise - best) > _WORTH_A_ROUND
                if not (alive := np.count_nonzero(is_alive)):
                    return
                # Lanes to spare go to the most promising of the rest.
                lanes = STACK * math.ceil(min(float(alive), room) / STACK)
                chosen, room = np.lexsort((-promise, ~is_alive))[:lanes], room * _KEPT

    def _round(self, chosen: IntArray) -> None:
        stack, origin, before = self._stacks.holding(len(chosen)), self._next[chosen], self.standing.objective[chosen]
        firsts = range(0, len(chosen), stack.models)
        points = stack.evaluate([stack.decode(origin[first : first + stack.models]) for first in firsts])
        points = stack.evaluate(list(map(stack.m_step, points)))
        parts = [(stack.encode(point.values), *_standing_at(stack, point)) for point in points]
        middle, *fields = parts[0] if len(parts) == 1 else map(np.concatenate, zip(*parts, strict=True))
        reached, longest = _Standing(*fields), self._longest_step[chosen]
        leap, length = squarem(origin, middle, reached.onward, longest)
        self._longest_step[chosen[length == longest]] *= 4

        # A run whose leap fell short goes back to where it stood, and takes plain steps from there.
        gain, has_leapt = reached.objective - before, self._has_leapt[chosen]
        is_kept = gain >= np.where(has_leapt, 0.0, -np.inf)
        self._next[chosen], self._has_leapt[chosen] = leap, is_kept & (length > 1)
        if np.count_nonzero(is_kept) < len(chosen):
            self.standing.score[chosen[~(is_kept | has_leapt)]] = np.nan
            short, chosen = chosen[~is_kept], chosen[is_kept]
            self._next[short], self._longest_step[short] = (
                self.standing.onward[short],
                np.maximum(2.0, longest[~is_kept] / 8),
            )
            gain, fields = gain[is_kept], [field[is_kept] for field in fields]
        self._gain[chosen] = gain
        for whole, field in zip(self.standing, fields, strict=True):
            whole[chosen] = field
        self._history.append(self.standing.score.copy())

    def run_of(self, number: int) -> OptimiserRun:
        """Return one of the runs, to be carried on by itself."""
        values = self._stacks.values_at(self.standing.onward[number], self.standing.start[number])
        return OptimiserRun(self._stacks.objective, values).after(scores.item(number) for scores in self._history)


def _standing_at(stack: Stack, point: StackPoint) -> _Standing:
    starts, scores = stack.with_final_starts(point)
    doubts = doubtful_states(stack.blocks, point.values, point.occupancy.ravel(), point.emission.channels)
    is_doubtful = np.logical_or.reduce(doubts.reshape(stack.models, -1), 1)
    return _Standing(point.objective, scores, starts, is_doubtful, stack.encode(stack.m_step(point)))
