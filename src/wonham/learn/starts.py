"""From a guess of each row's state to a model to climb from."""

from functools import cached_property

import numpy as np

from wonham.common.arrays import Array, FloatArray, IntArray
from wonham.engine import Chain, row_scores
from wonham.learn.climbing import Climb
from wonham.learn.numerical import numerical_emission_step
from wonham.learn.problem import EMISSION, Point, Problem
from wonham.learn.soundness import FEW_ROWS, can_collapse
from wonham.parameters import ANGLE, COVARIANCE, LAW, POSITIVE, REAL, Update, Values

_DOUBT = 0.03
_BLURRED = 1.0  # nats a row, lost to the doubt


def within_limits(problem: Problem, values: Values) -> Values:
    """For values that were fitted to other rows, whose resolution may have set other limits."""
    blocks = problem.blocks
    return {key: blocks[key].settled(own) if blocks[key].parameter.collapses else own for key, own in values.items()}


class Starts:
    def __init__(self, problem: Problem, random: np.random.Generator) -> None:
        self.problem, self.random = problem, random
        self.states = len(problem.process.states)
        self.neutral = problem.start()
        self._any_path = Chain.of(np.ones(self.states), np.ones((self.states, self.states)))

    def climb_from(self, guess: IntArray, doubt: float = _DOUBT) -> Climb:
        """One M-step in which each row is known to be in its guessed state.

        `doubt` is the share of the neutral model in the start, so that the guess rules nothing out.
        """
        problem = self.problem
        if problem.labels is not None:
            guess = np.where(problem.labels < self.states, problem.labels, guess)
        elif (numbers := problem.process.dynamics.renumbering(self._moves(guess))) is not None:
            guess = numbers[guess]
        guess = self._possible(guess)
        emission = problem.process.emission.started(problem.training, guess, self.random)
        own = self.neutral if emission is problem.process.emission else self.neutral | problem.values_of(emission)
        point = self._labelled(own, guess)
        if point.objective == -np.inf:
            return Climb(problem, own)
        fitted = self._emission_step(point)
        values = dict(fitted)
        values |= point.dynamics.started(self._moves(guess) + 0.1, Update(problem.blocks, own), problem.schedule)
        for key, block in problem.blocks.items():
            if key not in values:
                values[key] = own[key]
            elif block.domain not in (REAL, ANGLE):
                values[key] = values[key] + doubt * (own[key] - values[key])
        # The neutral model is far too wide for a constant state, and for any state beside vast outliers. It is also so
        # far from them that sums taken about it lose digits, which a second step regains.
        if self._blurs(point, fitted, values) and (point := self._labelled(own | fitted, guess)).objective > -np.inf:
            kept = REAL, ANGLE, POSITIVE, COVARIANCE
            for key, sharp in self._emission_step(point).items():
                if problem.blocks[key].domain in kept or problem.blocks[key].parameter.collapses:
                    values[key] = sharp
        return Climb(problem, values)

    @cached_property
    def _can_emit(self) -> Array | None:
        """[row, state], if the emission has zeros that rule out a state for some row."""
        problem = self.problem
        laws = (block for key, block in problem.blocks.items() if key.startswith(EMISSION) and block.domain is LAW)
        if all(block.start.all() for block in laws):
            return None
        return row_scores(*problem.emission_at(self.neutral).evidence(problem.data, True), self.states) > -np.inf

    def _possible(self, guess: IntArray) -> IntArray:
        """The guess, with each row that its state cannot emit moved to a random state that can."""
        if (can_emit := self._can_emit) is None:
            return guess
        rows, guess = np.flatnonzero(~can_emit[np.arange(len(guess)), guess]), guess.copy()
        guess[rows] = (can_emit[rows] * self.random.uniform(0.5, 1, (len(rows), self.states))).argmax(axis=1)
        return guess

    def _labelled(self, values: Values, guess: IntArray) -> Point:
        return self.problem.evaluate(values, chain=self._any_path, labels=guess.astype(np.int32))

    def _emission_step(self, point: Point) -> Values:
        return self.problem.emission_step(point) or numerical_emission_step(self.problem, point, 8)

    def _blurs(self, point: Point, fitted: Values, doubted: Values) -> bool:
        """Whether a state of many rows describes them far worse under the `doubted` values."""
        problem, rows = self.problem, point.expectations.occupancy
        if not can_collapse(problem):
            return False
        with np.errstate(all="ignore"):
            sharp, blurred = (problem.parts_at(doubted | own)[1].q_function(point.statistics) for own in (fitted, {}))
        return bool(((sharp - blurred > _BLURRED * rows) & (rows > FEW_ROWS + point.emission.channels)).any())

    def _moves(self, guess: IntArray) -> FloatArray:
        counts = np.bincount(guess[:-1] * self.states + guess[1:], minlength=self.states**2)
        return counts.reshape(self.states, -1).astype(np.float64)

    def aligned(self, guess: IntArray) -> IntArray:
        """The guess renumbered to agree with the labels, or else in order of time, which suits a one-way chain."""
        labels, states = self.problem.labels, self.states
        if labels is None:
            data = self.problem.data
            positions = np.arange(data.n_rows) - np.repeat(data.offsets[:-1], data.lengths)
            times = np.bincount(guess, positions, states) / np.maximum(np.bincount(guess, minlength=states), 1)
            return times.argsort().argsort()[guess]
        from scipy.optimize import linear_sum_assignment

        overlap = np.bincount(guess * (states + 1) + labels, minlength=states * (states + 1)).reshape(states, -1)
        return linear_sum_assignment(overlap[:, :states], maximize=True)[1][guess]
