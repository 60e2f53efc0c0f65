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


def collapsed_entries(problem: Problem, point: Point) -> dict[str, Array]:
    """The likelihood has no maximum in a collapsed state's own parameters."""
    collapsed, void = collapsed_states(problem, point), {}
    for key, block in problem.blocks.items():
        shape = block.start.shape
        void[key] = np.zeros(shape, bool)
        if key.startswith("emission.") and shape[0] == 1 < len(collapsed):  # common to all the states
            void[key] = block.free & collapsed.all()
        elif key.startswith("emission.") and shape[0] == len(collapsed):
            others = np.broadcast_to(~collapsed.reshape(-1, *[1] * (len(shape) - 1)), shape)
            void[key] = block.free & (block.pooled(1.0 * others) == 0)
    return void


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
