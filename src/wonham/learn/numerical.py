"""Maximising by L-BFGS, for what has no closed form."""

import math
from collections.abc import Callable
from contextlib import suppress

import numpy as np

from wonham.common.arrays import FloatArray
from wonham.learn.problem import Point, Problem
from wonham.parameters import Values


class _Enough(Exception):
    pass


def maximise(
    measure: Callable[[FloatArray], tuple[float, FloatArray]],
    start: FloatArray,
    information: FloatArray,
    tolerance: float,
    enough: Callable[[], bool],
) -> float:
    """L-BFGS, in units of about one standard error. `measure` keeps what it likes. Returns the slope that is left."""
    from scipy.optimize import minimize

    units, first, worst, slope = 1 / np.sqrt(information), None, 0.0, 0.0

    def loss(step: FloatArray) -> tuple[float, FloatArray]:
        nonlocal first, worst, slope
        if enough():
            raise _Enough
        with np.errstate(all="ignore"):
            height, gradient = measure(start + step * units)
        if not (math.isfinite(height) and np.isfinite(gradient).all()):
            return worst + 1e3, np.zeros(len(step))
        if first is None:
            first, slope = height, float(np.abs(gradient * units).max())
        worst = max(worst, first - height)
        return first - height, -gradient * units

    if len(start):
        options = {"ftol": 0.0, "gtol": math.sqrt(tolerance) / 3, "maxcor": 30, "maxiter": 10**9, "maxfun": 10**9}
        with suppress(_Enough):
            minimize(loss, np.zeros(len(start)), jac=True, method="L-BFGS-B", options=options)
    return slope


def numerical_emission_step(problem: Problem, point: Point, evaluations: int) -> Values:
    """The M-step of a family that has no closed form."""
    best, highest, left = point.values, -math.inf, evaluations

    def measure(coordinates: FloatArray) -> tuple[float, FloatArray]:
        nonlocal best, highest, left
        values = problem.vector.decode(coordinates)
        emission, left = problem.emission_at(values), left - 1
        height = emission.q_function(point.statistics).sum() + problem.priors.log_density(values, problem.blocks)
        if height > highest:
            best, highest = values, height
        gradient = problem.emission_gradient(emission, point.statistics)
        return height, problem.vector.pull(
            coordinates, values, problem.priors.with_gradient(gradient, values, problem.blocks)
        )

    maximise(measure, problem.vector.encode(point.values), problem.information(point), 1e-10, lambda: left <= 0)
    return {key: best[key] for key in problem.values_of(point.emission)}
