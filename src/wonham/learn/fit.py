"""The outcome of fitting."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from wonham.arrays import Array, FloatArray, Immutable, frozen
from wonham.learn.climbing import Climb, Reason
from wonham.learn.problem import Problem, Values
from wonham.learn.soundness import collapsed_states, unused_states
from wonham.names import Name
from wonham.process import Process


class Fit(Immutable):
    model: Any  # an HMM
    log_likelihood: float  # of `model`, without any prior
    history: FloatArray  # the log-likelihood at the start, and after each iteration
    reason: str  # why it stopped
    unused_states: tuple[Name, ...]  # no row is expected in them, so their parameters say nothing
    collapsed_states: tuple[Name, ...]  # their spread has shrunk to nothing, and the likelihood has no maximum
    _problem: Problem
    _values: Values

    def __init__(self, climb: Climb, as_model: Callable[[Process], Any]) -> None:
        problem, point = climb.problem, climb.point

        def named(flags: Array) -> tuple[Name, ...]:
            return tuple(problem.process.states.names[state] for state in np.flatnonzero(flags))

        vars(self).update(
            model=as_model(problem.process_at(point)),
            log_likelihood=point.log_likelihood,
            history=frozen(np.array(climb.history)),
            reason=str(climb.reason),
            unused_states=named(unused_states(point)),
            collapsed_states=named(collapsed_states(problem, point)),
            _problem=problem,
            _values=point.values,
        )

    @property
    def converged(self) -> bool:
        return self.reason == Reason.CONVERGED

    @property
    def n_parameters(self) -> int:
        """The free ones: not those that are fixed, structurally zero, or set by a row's summing to 1."""
        return self._problem.n_parameters

    @property
    def n_observations(self) -> float:
        return self._problem.n_observations

    @property
    def aic(self) -> float:
        return 2 * self.n_parameters - 2 * self.log_likelihood

    @property
    def bic(self) -> float:
        return math.log(self.n_observations) * self.n_parameters - 2 * self.log_likelihood

    def __repr__(self) -> str:
        flaws = "".join(
            f", {name}={states}" for name in ("unused_states", "collapsed_states") if (states := getattr(self, name))
        )
        return f"Fit(log_likelihood={self.log_likelihood:.10g}, reason={self.reason!r}{flaws})"
