"""Going uphill from one start: Baum-Welch, plain or accelerated, and quasi-Newton."""

import math
from collections import deque
from collections.abc import Callable
from enum import StrEnum

import numpy as np

from wonham.common.arrays import Array, FloatArray
from wonham.errors import ModelError
from wonham.learn.numerical import maximise, numerical_emission_step
from wonham.learn.problem import Point, Problem
from wonham.learn.soundness import collapsed_entries
from wonham.parameters import Values

METHODS = ("auto", "em", "quasi-newton")
_ROUNDING = 1e-13  # of a log-likelihood, relative
_MOST_ROUGH_STEPS, _NEAR = 30, 0.02  # before quasi-Newton, and the gain in nats at which it takes over


class Reason(StrEnum):
    """Why a fit stopped."""

    CONVERGED = "converged"
    ITERATIONS = "reached max_iterations"
    INTERRUPTED = "interrupted"
    FELL = "a step lowered the likelihood"
    STALLED = "no step could be found that raises the likelihood"


class Climb:
    """`point` is always the best so far, so a climb can be stopped, looked at and carried on."""

    def __init__(self, problem: Problem, values: Values) -> None:
        self.problem, self.point = problem, problem.evaluate(values)
        self.history = [self.point.log_likelihood]
        self.reason = Reason.ITERATIONS
        self.notes: list[str] = []  # sentences for the summary, on choices that were made for the user
        self._heights = deque([self.point.objective], 3)
        self._longest_stride = 4.0

    @property
    def pace(self) -> float:
        """What the last two iterations gained."""
        return self._heights[-1] - self._heights[0]

    def run(
        self,
        iterations: int,
        tolerance: float,
        method: str = "auto",
        roughly: bool = False,
        until: Callable[["Climb"], bool] | None = None,
    ) -> "Climb":
        """At most `iterations` more, until one gains less than `tolerance` or `until` says to stop.

        `roughly` accepts an M-step that is nearly right, which is enough to tell good starts from bad.
        """
        limit, self.reason = len(self.history) + iterations, Reason.ITERATIONS
        if self.point.objective == -math.inf:
            self.reason = Reason.STALLED
            return self

        def is_over() -> bool:
            return len(self.history) >= limit or (until is not None and until(self))

        tolerance += _ROUNDING * abs(self.point.objective) * (tolerance > 0)
        following: Values | None = None
        values: Values | None = None
        while self.reason is Reason.ITERATIONS and not is_over():
            before = self.point
            values = None if method == "quasi-newton" else following or self._m_step(before, method == "em", roughly)
            if values is None:
                if method == "auto" and not roughly:
                    self._approach(limit)
                self._quasi_newton(is_over, tolerance)
                break
            stepped = self.problem.evaluate(values)
            if stepped.objective < before.objective - _ROUNDING * 100 * (1 + abs(before.objective)):
                self.reason = Reason.FELL
                break
            self._accept(stepped)
            if method == "auto" and len(self.history) < limit:
                following = self._extrapolate(before, stepped, roughly)
            if max(self.point.objective - before.objective, 0.0) < tolerance:
                self.reason = Reason.CONVERGED
        if self.problem.vector.is_restricted and values is not None and method == "auto" and not roughly:
            self._confirm(is_over, tolerance)
        return self

    def _confirm(self, is_over: Callable[[], bool], tolerance: float) -> None:
        """Under restrictions a closed form may stop short of the optimum, which the gradient then shows."""
        problem, point = self.problem, self.point
        if self.reason is not Reason.ITERATIONS and not is_over():
            slopes = problem.vector.pull(problem.vector.encode(point.values), point.values, problem.gradient(point))
            if self.reason is Reason.FELL or (slopes**2 / problem.information(point)).sum() > max(1e-5, 10 * tolerance):
                self.reason = Reason.ITERATIONS
                self._quasi_newton(is_over, tolerance)

    def _approach(self, limit: int) -> None:
        """Far from an optimum, quasi-Newton's long steps can empty a state for good. Rough M-steps keep them all."""
        if self._m_step(self.point, False, True) is not None:
            self.run(min(_MOST_ROUGH_STEPS, limit - len(self.history)), _NEAR, roughly=True)
            self.reason = Reason.ITERATIONS

    def _accept(self, point: Point) -> None:
        self.point = point
        self.history.append(point.log_likelihood)
        self._heights.append(point.objective)

    def _m_step(self, point: Point, insist: bool, roughly: bool) -> Values | None:
        problem = self.problem
        chain = None if problem.priors.densities else problem.chain_step(point, roughly)
        if chain is None and insist:
            raise ModelError(
                "method='em' needs a closed form for the start and the transitions, which a stationary start, priors=, "
                "some chains and ties between different parameters lack. Leave method out, or give the model initial=."
            )
        if chain is None:
            return None
        emission = problem.emission_step(point)
        if emission is None and insist:
            emission = numerical_emission_step(problem, point, 50)
        return None if emission is None else chain | emission

    def _extrapolate(self, origin: Point, first: Point, roughly: bool) -> Values | None:
        """Varadhan and Roland's SQUAREM: two EM steps show where many more would lead.

        If that gains nothing, it returns the second step, which is still to be taken.
        """
        problem, second = self.problem, self._m_step(first, False, roughly)
        if second is None:
            return None
        start, middle, end = problem.vector.encode_each([origin.values, first.values, second])
        step = middle - start
        bend = end - middle - step
        stride = min(self._longest_stride, math.sqrt(step.dot(step) / (bend.dot(bend) + 1e-300)))
        if stride <= 1:
            return second
        with np.errstate(all="ignore"):
            leapt = problem.evaluate(problem.vector.decode(start + 2 * stride * step + stride * stride * bend))
            if -math.inf < leapt.objective <= first.objective and (values := self._m_step(leapt, False, roughly)):
                leapt = problem.evaluate(values)
        # If rounding could decide this, the same data in partitions would give other estimates.
        if not leapt.objective > first.objective + _ROUNDING * abs(first.objective):
            self._longest_stride = max(2.0, stride / 4)
            return second
        self._accept(leapt)
        self._longest_stride *= 4 if stride == self._longest_stride else 1
        return None

    def _quasi_newton(self, is_over: Callable[[], bool], tolerance: float) -> None:
        problem = self.problem

        def measure(coordinates: FloatArray) -> tuple[float, FloatArray]:
            point = problem.evaluate(problem.vector.decode(coordinates))
            if not point.objective > -math.inf:
                return -math.inf, coordinates
            if point.objective > self.point.objective:
                self._accept(point)
            return point.objective, problem.vector.pull(coordinates, point.values, problem.gradient(point))

        # L-BFGS can be misled by what it remembers, so only a fresh start that gains nothing has converged.
        held: Array | None = None
        while not is_over():
            before, start = self.point, problem.vector.encode(self.point.values)
            information = problem.information(before)
            if held is not None:
                information[held] = np.inf
            slope = maximise(measure, start, information, tolerance, is_over)
            if self.point.objective - before.objective <= tolerance and not is_over():
                is_level = slope < max(1e-2, math.sqrt(tolerance))
                # A collapsed state's mean is too sharp for a line search, and no trouble to a closed form.
                if not is_level and (emission := problem.emission_step(self.point)):
                    stepped = problem.evaluate(self.point.values | emission)
                    if stepped.objective > self.point.objective:
                        self._accept(stepped)
                        continue
                # Failing that, it has no maximum to find, and the rest of the model climbs without it.
                if not is_level and held is None:
                    void = collapsed_entries(problem, self.point)
                    held = problem.vector.gathered(void) > 0
                    if held.any():
                        continue
                self.reason = Reason.CONVERGED if is_level else Reason.STALLED
                return
