"""The optimisers that go from one start to a local optimum: EM (Baum-Welch), SQUAREM and quasi-Newton (L-BFGS)."""

import math
from collections import deque
from collections.abc import Callable, Iterable
from contextlib import suppress
from enum import StrEnum
from typing import Any, Self

import numpy as np
lazy from scipy.optimize import minimize

from wonham.common.arrays import Array, FloatArray
from wonham.errors import DataError, ModelError
from wonham.learn.collapse import collapsed_entries
from wonham.learn.objective import Objective, Point
from wonham.parameters import Values

Limits = tuple[int, float]  # the most iterations, and the gain in nats below which a run has converged

METHODS = ("auto", "em", "quasi-newton")
FIRST_LONGEST_STEP = 4.0  # of SQUAREM's leaps. It grows while they succeed.
_ROUNDING = 1e-13  # of a log-likelihood, relative
_MOST_ROUGH_STEPS, _NEAR = 30, 0.02  # before quasi-Newton, and the gain in nats at which it takes over


class Reason(StrEnum):
    """Why a fit stopped."""

    CONVERGED = "converged"
    ITERATIONS = "reached max_iterations"
    INTERRUPTED = "interrupted"
    FELL = "a step lowered the likelihood"
    STALLED = "no step could be found that raises the likelihood"


class OptimiserRun:
    """One run of the optimiser. `point` is always the best so far, so it can be stopped, looked at and carried on."""

    def __init__(self, objective: Objective, values: Values) -> None:
        self.objective, self.point = objective, objective.evaluate(values)
        self.history = [self.point.log_likelihood]
        self.reason = Reason.ITERATIONS
        self.notes: list[str] = []  # sentences for the summary, on choices that were made for the user
        self.runners_up: Iterable[Values] = ()  # if it has won a search, the next best optima
        self._recent = deque([self.point.objective], 3)
        self._longest_step = FIRST_LONGEST_STEP

    def after(self, earlier: Iterable[float]) -> Self:
        """Begin the history with the way here. Heights above this one were owed to another start or to other rows."""
        self.history[:0] = sorted({height for height in earlier if -math.inf < height < self.history[0]})
        return self

    @property
    def recent_gain(self) -> float:
        """The gain of the last two iterations."""
        return self._recent[-1] - self._recent[0]

    def iterate(
        self,
        iterations: int,
        tolerance: float,
        method: str = "auto",
        roughly: bool = False,
        until: Callable[[OptimiserRun], bool] | None = None,
    ) -> OptimiserRun:
        """Take at most `iterations` more, until one gains less than `tolerance` or `until` says to stop.

        `roughly` accepts an approximate M-step, which is enough to tell good starts from bad.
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
                    self._warm_up(limit)
                self._quasi_newton(is_over, tolerance)
                break
            stepped = self.objective.evaluate(values)
            if stepped.objective < before.objective - _ROUNDING * 100 * (1 + abs(before.objective)):
                self.reason = Reason.FELL
                break
            self._accept(stepped)
            is_settled = tolerance > 0 and stepped.objective - before.objective <= _ROUNDING * abs(before.objective)
            if method == "auto" and len(self.history) < limit and not is_settled:
                following = self._squarem(before, stepped, roughly)
            if max(self.point.objective - before.objective, 0.0) < tolerance:
                self.reason = Reason.CONVERGED
        is_partial = self.objective.vector.is_restricted or self.objective.process.start.initial is None
        if is_partial and values is not None and method == "auto" and not roughly:
            self._check_gradient(is_over, tolerance)
        return self

    def finish(self, limits: Limits, method: str = "auto") -> OptimiserRun:
        """Iterate to the limits. Ctrl-C ends the run with the best point so far."""
        try:
            self.iterate(*limits, method)
        except KeyboardInterrupt:
            self.reason = Reason.INTERRUPTED
        return self

    def _check_gradient(self, is_over: Callable[[], bool], tolerance: float) -> None:
        """Carry on by quasi-Newton if the gradient shows that EM stopped short of the optimum.

        That can happen where an M-step only raises the Q function: under restrictions, or with a stationary start.
        """
        objective, point = self.objective, self.point
        if self.reason is not Reason.ITERATIONS and not is_over():
            slopes = objective.vector.pull(
                objective.vector.encode(point.values), point.values, objective.gradient(point)
            )
            if self.reason is Reason.FELL or (slopes**2 / objective.information(point)).sum() > max(
                1e-5, 10 * tolerance
            ):
                self.reason = Reason.ITERATIONS
                self._quasi_newton(is_over, tolerance)

    def _warm_up(self, limit: int) -> None:
        """Take approximate EM steps first: far from an optimum, quasi-Newton's long steps can empty a state."""
        if self._m_step(self.point, False, True) is not None:
            self.iterate(min(_MOST_ROUGH_STEPS, limit - len(self.history)), _NEAR, roughly=True)
            self.reason = Reason.ITERATIONS

    def _accept(self, point: Point) -> None:
        self.point = point
        self.history.append(point.log_likelihood)
        self._recent.append(point.objective)

    def _m_step(self, point: Point, insist: bool, roughly: bool) -> Values | None:
        """Return the M-step, or None if it has no closed form. Plain EM will `insist` on one, found numerically."""
        objective = self.objective
        chain = None if objective.priors.densities else objective.chain_m_step(point, roughly)
        if chain is None and insist:
            raise ModelError(
                "method='em' needs a closed form for the start and the transitions, which priors=, some chains, "
                "a stationary start in those, and ties between parameters lack. Leave method out, or give the model "
                "initial=."
            )
        if chain is None:
            return None
        emission = objective.emission_m_step(point)
        if emission is None and insist:
            emission = numerical_m_step(objective, point, 50)
        return None if emission is None else chain | emission

    def _squarem(self, origin: Point, first: Point, roughly: bool) -> Values | None:
        """Leap from two EM steps. If that gains nothing, return the second step, which is still to be taken."""
        objective, second = self.objective, self._m_step(first, False, roughly)
        if second is None:
            return None
        start, middle, end = objective.vector.encode_each([origin.values, first.values, second])
        leap, length = squarem(start, middle, end, self._longest_step)
        if length <= 1:
            return second
        with np.errstate(all="ignore"):
            extrapolated = objective.evaluate(objective.vector.decode(leap))
            if -math.inf < extrapolated.objective <= first.objective and (
                values := self._m_step(extrapolated, False, roughly)
            ):
                extrapolated = objective.evaluate(values)
        # If rounding could decide this, the same data in partitions would give other estimates.
        if not extrapolated.objective > first.objective + _ROUNDING * abs(first.objective):
            self._longest_step = max(2.0, length / 4)
            return second
        self._accept(extrapolated)
        self._longest_step *= 4 if length == self._longest_step else 1
        return None

    def _quasi_newton(self, is_over: Callable[[], bool], tolerance: float) -> None:
        objective = self.objective

        def measure(coordinates: FloatArray) -> tuple[float, FloatArray]:
            point = objective.evaluate(objective.vector.decode(coordinates))
            if not point.objective > -math.inf:
                return -math.inf, coordinates
            if point.objective > self.point.objective:
                self._accept(point)
            return point.objective, objective.vector.pull(coordinates, point.values, objective.gradient(point))

        # L-BFGS can be misled by what it remembers, so only a fresh start that gains nothing has converged.
        held: Array | None = None
        while not is_over():
            before, start = self.point, objective.vector.encode(self.point.values)
            information = objective.information(before)
            if held is not None:
                information[held] = np.inf
            slope = _l_bfgs(measure, start, information, tolerance, is_over)
            if self.point.objective - before.objective <= tolerance and not is_over():
                is_flat = slope < max(1e-2, math.sqrt(tolerance))
                # A collapsed state's mean is too sharp for a line search, and no trouble to a closed form.
                if not is_flat and (emission := objective.emission_m_step(self.point)):
                    stepped = objective.evaluate(self.point.values | emission)
                    if stepped.objective > self.point.objective:
                        self._accept(stepped)
                        continue
                # Failing that, it has no maximum to find, and the rest of the model is optimised without it.
                if not is_flat and held is None:
                    collapsed = collapsed_entries(objective, self.point)
                    held = objective.vector.gathered(collapsed) > 0
                    if held.any():
                        continue
                self.reason = Reason.CONVERGED if is_flat else Reason.STALLED
                return


def squarem(start: FloatArray, middle: FloatArray, end: FloatArray, longest: Any) -> tuple[FloatArray, Any]:
    """Extrapolate from two EM steps to where many more would lead, by Varadhan and Roland's SQUAREM.

    Returns the coordinates and the length of the leap, where 1 leads to `end`. There may be a leading axis of runs.
    """
    step = middle - start
    bend = end - middle - step
    length = np.minimum(np.sqrt(np.maximum(np.vecdot(step, step) / (np.vecdot(bend, bend) + 1e-200), 1.0)), longest)
    return start + length[..., None] * (2 * step + length[..., None] * bend), length


def first_run(objective: Objective, values: Values) -> OptimiserRun:
    """Begin a run, and refuse values under which the data is impossible."""
    run = OptimiserRun(objective, values)
    if run.point.objective == -np.inf:
        objective.require_possible()
        raise DataError("The data or the priors give the starting model a probability of zero.")
    return run


class _Stop(Exception):
    pass


def _l_bfgs(
    measure: Callable[[FloatArray], tuple[float, FloatArray]],
    start: FloatArray,
    information: FloatArray,
    tolerance: float,
    is_over: Callable[[], bool],
) -> float:
    """Maximise by L-BFGS, in units of about one standard error, and return the steepest slope at `start`.

    `measure` gives the value and the gradient, and must itself keep the best point that it sees.
    """
    units, first, worst, slope = 1 / np.sqrt(information), None, 0.0, 0.0

    def loss(step: FloatArray) -> tuple[float, FloatArray]:
        nonlocal first, worst, slope
        if is_over():
            raise _Stop
        with np.errstate(all="ignore"):
            value, gradient = measure(start + step * units)
        if not (math.isfinite(value) and np.isfinite(gradient).all()):
            return worst + 1e3, np.zeros(len(step))
        if first is None:
            first, slope = value, float(np.abs(gradient * units).max())
        worst = max(worst, first - value)
        return first - value, -gradient * units

    if len(start):
        options = {"ftol": 0.0, "gtol": math.sqrt(tolerance) / 3, "maxcor": 30, "maxiter": 10**9, "maxfun": 10**9}
        with suppress(_Stop):
            minimize(loss, np.zeros(len(start)), jac=True, method="L-BFGS-B", options=options)
    return slope


def numerical_m_step(objective: Objective, point: Point, evaluations: int) -> Values:
    """Maximise the emission's Q function numerically, for a family whose M-step has no closed form."""
    best, highest, left = point.values, -math.inf, evaluations

    def measure(coordinates: FloatArray) -> tuple[float, FloatArray]:
        nonlocal best, highest, left
        values = objective.vector.decode(coordinates)
        emission, left = objective.emission_at(values), left - 1
        value = emission.q_function(point.statistics).sum() + objective.priors.log_density(values, objective.blocks)
        if value > highest:
            best, highest = values, value
        gradient = objective.emission_gradient(emission, point.statistics)
        return value, objective.vector.pull(
            coordinates, values, objective.priors.with_gradient(gradient, values, objective.blocks)
        )

    _l_bfgs(measure, objective.vector.encode(point.values), objective.information(point), 1e-10, lambda: left <= 0)
    return {key: best[key] for key in objective.values_of(point.emission)}
