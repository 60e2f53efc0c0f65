"""The observed information, and the delta method on it."""

from collections.abc import Callable

import numpy as np

from wonham.common.arrays import Array, FloatArray
from wonham.learn.problem import Point, Problem
from wonham.learn.progress import Progress
from wonham.parameters import LAW, REAL, Values

_STEP = 3e-3  # standard errors
_FLAT = 1e-6  # an eigenvalue of the information, once that is scaled to a diagonal of at most 1
_LEAK = 1e-3  # how much of a quantity's gradient may lie in flat directions through rounding alone


def standard_errors(
    problem: Problem, values: Values, held: Array, change: Callable[[Values, Values], FloatArray]
) -> FloatArray:
    """Of the quantities whose difference between two points is `change`, with the `held` coordinates taken as known.

    NaN for one that moves in a direction in which the likelihood is flat, or is not at a maximum.
    """
    vector = problem.vector
    centre, moving = vector.encode(values), np.flatnonzero(~held)
    top = problem.evaluate(vector.decode(centre))
    # A location far from zero moves in coarse steps, so the steps that were really taken are measured.
    locations = {key: block for key, block in problem.blocks.items() if block.domain is REAL}
    is_location = vector.gathered(dict.fromkeys(locations, 1.0)) > 0
    shortest = vector.gathered(
        {key: np.spacing(abs(values[key])) / own.parameter.scale for key, own in locations.items()}
    )
    steps, taken = _STEP / np.sqrt(problem.information(top)), np.eye(len(moving))
    information, slopes = np.empty((len(moving), len(moving))), np.empty((len(moving), len(change(values, values))))
    with Progress("Standard errors", "") as progress:
        for row, axis in enumerate(moving):
            for _ in range(6):  # a state far narrower than the data needs a shorter step than was guessed
                step = (length := max(steps[axis], 2 * shortest[axis])) * (np.arange(len(centre)) == axis)
                (above, rise), (below, fall) = (_slope(problem, centre + side, progress) for side in (step, -step))
                excess = abs(2 * top.objective - above.objective - below.objective) ** 0.5 / _STEP
                if excess < 5 or length > steps[axis]:
                    break
                steps[axis] /= min(excess, 1e3)
            information[row] = (fall - rise)[moving] / (2 * length)
            slopes[row] = change(above.values, below.values) / (2 * length)
            if is_location[axis]:
                ends = vector.encode_each([above.values, below.values])
                taken[row] = ((ends[0] - ends[1]) * is_location)[moving] / (2 * length)

    information[:] = np.linalg.solve(taken, np.nan_to_num(information, posinf=0.0, neginf=0.0))
    is_finite = np.isfinite(slopes).all(axis=0)
    slopes[:, is_finite] = np.linalg.solve(taken, slopes[:, is_finite])
    information = (information + information.T) / 2
    units = 1 / np.sqrt(np.maximum(np.abs(information.diagonal()), 1.0))
    redundant = _redundant(problem, values)[:, moving] / units
    redundant /= np.maximum(np.linalg.norm(redundant, axis=1, keepdims=True), 1e-300)
    curvatures, directions = np.linalg.eigh(information * units * units[:, None] + redundant.T @ redundant)
    sizes = np.abs(slopes).max(axis=0, initial=1e-300)  # the sojourn in a state never left is too large to square
    squares, curved = (directions.T @ (slopes / sizes * units[:, None])) ** 2, curvatures > _FLAT
    errors = sizes * np.sqrt(1 / curvatures[curved] @ squares[curved])
    return np.where(squares[~curved].sum(axis=0) > _LEAK**2 * squares.sum(axis=0), np.nan, errors)


def _slope(problem: Problem, coordinates: FloatArray, on_pass: Callable[[], None]) -> tuple[Point, FloatArray]:
    point = problem.evaluate(problem.vector.decode(coordinates))
    on_pass()
    if point.objective == -np.inf:
        return point, np.full(len(coordinates), np.nan)
    return point, problem.vector.pull(coordinates, point.values, problem.gradient(point))


def _redundant(problem: Problem, values: Values) -> FloatArray:
    """A row for each law: scaling all its coordinates changes nothing, so any curvature that way will do."""
    centre, directions = problem.vector.encode(values), {}
    for key, block in problem.blocks.items():
        for law in np.argwhere(block.free.any(axis=-1)) if block.domain is LAW else ():
            entries = np.zeros(block.start.shape)
            entries[tuple(law)] = 1
            direction = problem.vector.gathered({key: entries / block.sharers})
            directions[direction.tobytes()] = direction * centre
    return np.array(list(directions.values())).reshape(len(directions), len(centre))
