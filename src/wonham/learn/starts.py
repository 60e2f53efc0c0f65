"""From a guess of each row's state to a model to climb from."""

import numpy as np

from wonham.arrays import FloatArray, IntArray
from wonham.engine.chain import Chain
from wonham.learn.climbing import Climb
from wonham.learn.numerical import numerical_emission_step
from wonham.learn.problem import Problem, Values
from wonham.parameters.constraints import Update
from wonham.parameters.domains import ANGLE, REAL

_DOUBT = 0.03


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
        emission = problem.process.emission.started(problem.training, guess, self.random)
        own = self.neutral if emission is problem.process.emission else self.neutral | problem.values_of(emission)
        point = problem.evaluate(own, chain=self._any_path, labels=guess.astype(np.int32))
        if point.objective == -np.inf:
            return Climb(problem, own)
        values: Values = problem.emission_step(point) or numerical_emission_step(problem, point, 8)
        values |= point.dynamics.started(self._moves(guess) + 0.1, Update(problem.blocks, own), problem.course)
        for key, block in problem.blocks.items():
            if key not in values:
                values[key] = own[key]
            elif block.domain not in (REAL, ANGLE):
                values[key] = values[key] + doubt * (own[key] - values[key])
        return Climb(problem, values)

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
