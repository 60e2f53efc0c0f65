"""How far a parameter whose estimate is on a boundary can leave it, by the profile likelihood."""

import math
from collections.abc import Callable
from functools import cache

import numpy as np

from wonham.learn.climbing import Climb
from wonham.learn.paths import as_paths, public_parts, whole_index
from wonham.learn.problem import Point, Problem
from wonham.parameters.domains import LAW, PROBABILITY

_ITERATIONS, _TOLERANCE = 30, 1e-4  # of the climb at each trial value
_TRIALS = 12  # at most, to pass the limit and again to close in on it
_STRIDE = 2.5


def far_limit(
    problem: Problem, best: Point, key: str, position: int, upward: bool, drop: float, on_pass: Callable[[], None]
) -> float:
    """The value of an entry at which the best likelihood is `drop` lower, or else the domain's other end."""
    from scipy.optimize import brentq

    block, estimates = problem.blocks[key], best.values[key]
    entries = block.sharing(position)
    settings = problem.settings._replace(fixed=[*as_paths(problem.settings.fixed), _path(problem, key, position)])
    is_share = block.domain in (LAW, PROBABILITY)
    unit = np.broadcast_to(block.mass if block.domain is LAW else block.parameter.scale, estimates.shape).flat[position]

    def value(away: float) -> float:
        """`away` runs over all numbers, from the boundary at minus infinity."""
        odds = math.exp(away if upward else -away)
        return float(unit * (1 / (1 + 1 / odds) if is_share and odds else odds))

    @cache
    def excess(away: float) -> float:
        trial = estimates
        if block.domain is LAW:
            trial = np.where(entries.any(axis=-1, keepdims=True) & block.free, trial * (1 - value(away) / unit), trial)
        point = problem.evaluate(best.values | {key: np.where(entries, value(away), trial)})
        if point.objective > -math.inf:
            process = problem.process.with_parts(point.dynamics, point.emission, point.values.get("initial"))
            pinned = type(problem)(process, problem.data, settings, on_pass)
            climb = Climb(pinned, point.values).run(_ITERATIONS, _TOLERANCE)
            point = problem.evaluate(climb.point.values)
        # Near a boundary the loss is in proportion to the distance, so its logarithm is nearly a straight line.
        return math.log(min(max(best.objective - point.objective, 1e-9), 1e9) / drop)

    away = -math.log(problem.information(best)[problem.spans[key]][block.gathered(entries).argmax()] / 4)
    stride = -math.copysign(_STRIDE, excess(away))
    for _ in range(_TRIALS):
        if excess(away) * excess(away + stride) <= 0:
            return value(brentq(excess, away, away + stride, xtol=2e-3, maxiter=_TRIALS, disp=False))
        away += stride
    return value(math.inf) if stride > 0 else math.nan


def _path(problem: Problem, key: str, position: int) -> str:
    shape = problem.blocks[key].start.shape
    here = np.arange(math.prod(shape)).reshape(shape) == position
    parts = public_parts({key: problem.parameters[key]})
    path, index = next((path, index) for path, (_, part) in parts.items() for index in np.argwhere(here[part]))
    path, whole = whole_index(problem.parameters[key], path, tuple(index.tolist()))
    return f"{path}{list(whole)}"
