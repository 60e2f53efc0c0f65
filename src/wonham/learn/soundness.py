"""States that a fit should not be trusted on."""

import numpy as np

from wonham.arrays import Array
from wonham.learn.problem import Point, Problem

_UNUSED = 1e-3  # expected rows
_FEW_ROWS = 8
_FAR_DENSER = np.log(4)


def unused_states(point: Point) -> Array:
    return point.expectations.occupancy < _UNUSED


def collapsed_states(problem: Problem, point: Point) -> Array:
    """Those whose spread has shrunk to its floor, where the likelihood has no maximum."""
    collapsed = np.zeros(len(problem.process.states), bool)
    for key, block in problem.blocks.items():
        if block.parameter.collapses:
            collapsed |= block.at_limit(point.values[key])
    return collapsed


def collapsed_coordinates(problem: Problem, point: Point) -> Array:
    """Those of the emission that belong to collapsed states alone."""
    collapsed, own, parts = collapsed_states(problem, point), problem.values_of(point.emission), []
    for key, block in problem.blocks.items():
        by_state = key in own and len(block.start) == len(collapsed)
        is_sound = ~collapsed.reshape(-1, *[1] * (block.start.ndim - 1)) if by_state else True
        parts.append(block.gathered(is_sound) == 0)
    return np.concatenate(parts)


def standing(problem: Problem, point: Point) -> tuple[bool, float]:
    """How a search ranks models. Any sound one beats one with a collapsed state, whose likelihood has no bound.

    Among enough rows a few always lie close, so a small state gets no credit for being far denser than the rest.
    """
    if point.objective == -np.inf or not any(block.parameter.collapses for block in problem.blocks.values()):
        return point.objective > -np.inf, point.objective
    rows, credit = point.expectations.occupancy, 0.0
    if (small := rows < _FEW_ROWS + problem.process.emission.channels).any() and not small.all():
        totals = point.emission.expected(point.statistics)
        usual = totals[~small].sum() / rows[~small].sum()
        credit = float(np.maximum(totals - rows * (usual + _FAR_DENSER), 0.0)[small].sum())
    return not collapsed_states(problem, point).any(), point.objective - credit
