"""States that a fit should not be trusted on."""

import numpy as np

from wonham.arrays import Array
from wonham.learn.problem import Point, Problem

_UNUSED = 1e-3  # expected rows
# A state this small and this much denser than the others has been drawn onto a few values that happen to lie close.
_FEW_ROWS = 8
_FAR_DENSER = np.log(15)


def unused_states(point: Point) -> Array:
    return point.expectations.occupancy < _UNUSED


def collapsed_states(problem: Problem, point: Point) -> Array:
    """Those whose spread has shrunk to its floor, where the likelihood has no maximum."""
    collapsed = np.zeros(len(problem.process.states), bool)
    for key, block in problem.blocks.items():
        if block.parameter.collapses:
            collapsed |= block.at_limit(point.values[key])
    return collapsed


def is_sound(problem: Problem, point: Point) -> bool:
    if not any(block.parameter.collapses for block in problem.blocks.values()):
        return True
    if collapsed_states(problem, point).any():
        return False
    rows = point.expectations.occupancy
    small = (rows < _FEW_ROWS + problem.process.emission.channels) & (rows > _UNUSED)
    if not small.any() or small.all():
        return True
    densities = point.emission.expected(point.statistics) / np.maximum(rows, _UNUSED)
    return bool(densities[small].max() < densities[rows > _FEW_ROWS].max(initial=-np.inf) + _FAR_DENSER)
