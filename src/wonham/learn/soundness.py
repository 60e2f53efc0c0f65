"""States and parameters that a fit should not be trusted on."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from wonham.arrays import Array
from wonham.learn.problem import EMISSION, Point, Problem, Values

_UNUSED = 1e-3  # expected rows
_FEW_ROWS = 8
_FAR_DENSER = np.log(4)
# In a slope's natural unit: one worth a second look, and one that no data supports.
_STEEP, _ABSURD = 0.5, 6.0
_FLAT = 3.0  # how many times its size a slope's standard error is, where the likelihood has levelled off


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
        if key.startswith(EMISSION) and shape[0] == 1 < len(collapsed):  # common to all the states
            void[key] = block.free & collapsed.all()
        elif key.startswith(EMISSION) and shape[0] == len(collapsed):
            others = np.broadcast_to(~collapsed.reshape(-1, *[1] * (len(shape) - 1)), shape)
            void[key] = block.free & (block.pooled(1.0 * others) == 0)
    return void


def diverged_slopes(problem: Problem, values: Values, errors: Callable[[], Values] | None) -> list[str]:
    """Paths of slopes on a log or logit scale that have run off towards infinity, as under perfect separation.

    Such a slope is steep, and the likelihood is flat around it. Without standard `errors`, its size alone must tell.
    """
    # A slope that has a spread beside it is a least-squares one, which is always finite.
    with_spread = {key.rpartition(".")[0] for key, block in problem.blocks.items() if block.parameter.collapses}
    found = []
    for key, block in problem.blocks.items():
        if block.parameter.pivot is None or key.rpartition(".")[0] in with_spread:
            continue
        sizes = block.free * np.abs(values[key]) / block.parameter.scale
        suspect = sizes > (_STEEP if errors else _ABSURD)
        if errors and suspect.any():
            suspect &= ~(errors()[key] / block.parameter.scale < _FLAT * np.maximum(sizes, 1.0))
        if suspect.any():
            found.append(key)
    return found


class Standing(NamedTuple):
    is_sound: bool
    height: float


def standing(problem: Problem, point: Point) -> Standing:
    """How a search ranks models. Any sound one beats one with a collapsed state, whose likelihood has no bound.

    Among enough rows a few always lie close, so a small state gets no credit for being far denser than the rest.
    """
    if point.objective == -np.inf or not any(block.parameter.collapses for block in problem.blocks.values()):
        return Standing(point.objective > -np.inf, point.objective)
    rows, credit = point.expectations.occupancy, 0.0
    if (small := rows < _FEW_ROWS + problem.process.emission.channels).any() and not small.all():
        totals = point.emission.expected(point.statistics)
        usual = totals[~small].sum() / rows[~small].sum()
        credit = float(np.maximum(totals - rows * (usual + _FAR_DENSER), 0.0)[small].sum())
    return Standing(not collapsed_states(problem, point).any(), point.objective - credit)
