"""How far a parameter whose estimate is on a boundary can leave it, by the profile likelihood."""

import math
from collections.abc import Callable
from functools import cache

import numpy as np

from wonham.errors import ModelError
from wonham.learn.climbing import Climb
from wonham.learn.problem import Point, Problem
from wonham.parameters import LAW, PROBABILITY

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
    path = problem.paths.label_at(key, position)
    is_share = block.domain in (LAW, PROBABILITY)
    unit = np.broadcast_to(block.mass if block.domain is LAW else block.parameter.scale, estimates.shape).flat[position]

    def value(away: float) -> float:
        """`away` runs over all numbers, from the boundary at minus infinity."""
        odds = math.exp(away if upward else -away)
        return float(unit * (1 / (1 + 1 / odds) if is_share and odds else odds))

    @cache
    def excess(away: float) -> float:
        try:
            pinned = problem.under(problem.settings.holding({path: value(away)}))
        except ModelError:  # the other restrictions rule this value out
            return math.log(1e9)
        pinned.on_pass, trial = on_pass, estimates
        if block.domain is LAW:
            trial = np.where(entries.any(axis=-1, keepdims=True) & block.free, trial * (1 - value(away) / unit), trial)
        climb = Climb(pinned, pinned.vector.conformed(best.values | {key: trial})).run(_ITERATIONS, _TOLERANCE)
        point = problem.evaluate(climb.point.values)
        # Near a boundary the loss is in proportion to the distance, so its logarithm is nearly a straight line.
        return math.log(min(max(best.objective - point.objective, 1e-9), 1e9) / drop)

    away = -math.log(problem.information(best)[problem.vector.spans[key]][block.gathered(entries).argmax()] / 4)
    stride = -math.copysign(_STRIDE, excess(away))
    for _ in range(_TRIALS):
        if excess(away) * excess(away + stride) <= 0:
            return value(brentq(excess, away, away + stride, xtol=2e-3, maxiter=_TRIALS, disp=False))
        away += stride
    return value(math.inf) if stride > 0 else math.nan
