"""The normal approximation to the distribution of the estimates, from which every standard error follows.

Its covariance is the inverse of the observed information, or the sandwich of that with the scores. The standard error
of any quantity then comes by the delta method, from the quantity's values just beside the optimum.
"""

import copy
from collections.abc import Callable, Iterable, Iterator
from typing import Self

import numpy as np

from wonham.common.arrays import Array, FloatArray
from wonham.data import Data
from wonham.inference import Process
from wonham.learn.objective import Objective, Point
from wonham.learn.progress import Progress
from wonham.parameters import LAW, REAL, Values
from wonham.results import log_likelihood

KINDS = ("observed", "robust", "clustered")
MANY_SEQUENCES = 20  # from which the robust covariance is clustered by sequence
STEP = 3e-3  # standard errors

_FLAT = 1e-6  # an eigenvalue of the information, once that is scaled to a diagonal of at most 1
_LEAK = 1e-3  # how much of a quantity's gradient may lie in flat directions through rounding alone
_MOST_SCORES = 2**25  # numbers; beyond this, neighbouring rows or sequences are pooled


class NormalApproximation:
    """The covariance of the coordinates at an optimum. Those that are `held` are taken as known.

    Slopes are (moving coordinates, quantities) arrays, which `slopes` makes from the changes between `neighbours`.
    """

    def __init__(self, objective: Objective, values: Values, held: Array) -> None:
        self.objective, self.held, vector = objective, held, objective.vector
        self.centre, self._moving = vector.encode(values), np.flatnonzero(~held)
        self.top = objective.evaluate(vector.decode(self.centre))
        information = self._information(values)
        units = 1 / np.sqrt(np.maximum(np.abs(information.diagonal()), 1.0))
        redundant = _redundant(objective, values)[:, self._moving] / units
        redundant /= np.maximum(np.linalg.norm(redundant, axis=1, keepdims=True), 1e-300)
        curvatures, directions = np.linalg.eigh(information * units * units[:, None] + redundant.T @ redundant)
        self._directions, self._is_curved = directions * units[:, None], curvatures > _FLAT
        # The covariance is this times its transpose.
        self.factor = self._directions[:, self._is_curved] / np.sqrt(curvatures[self._is_curved])

    def _information(self, values: Values) -> FloatArray:
        """Take differences of the gradient, and keep the step along each coordinate."""
        objective, vector, centre, moving, top = (
            self.objective,
            self.objective.vector,
            self.centre,
            self._moving,
            self.top,
        )
        # A location far from zero moves in coarse steps, so the steps that were really taken are measured.
        locations = {key: block for key, block in objective.blocks.items() if block.domain is REAL}
        is_location = vector.gathered(dict.fromkeys(locations, 1.0)) > 0
        shortest = vector.gathered(
            {key: np.spacing(abs(values[key])) / block.parameter.scale for key, block in locations.items()}
        )
        steps, information = STEP / np.sqrt(objective.information(top)), np.empty((len(moving), len(moving)))
        self._lengths, self._taken = np.empty(len(moving)), np.eye(len(moving))
        with Progress("Standard errors", "") as progress:
            for row, axis in enumerate(moving):
                for _ in range(6):  # a state far narrower than the data needs a shorter step than was guessed
                    step = (length := max(steps[axis], 2 * shortest[axis])) * (np.arange(len(centre)) == axis)
                    (above, upper), (below, lower) = (
                        _gradient_at(objective, centre + side, progress) for side in (step, -step)
                    )
                    excess = abs(2 * top.objective - above.objective - below.objective) ** 0.5 / STEP
                    if excess < 5 or length > steps[axis]:
                        break
                    steps[axis] /= min(excess, 1e3)
                self._lengths[row], information[row] = length, (lower - upper)[moving] / (2 * length)
                if is_location[axis]:
                    ends = vector.encode_each([above.values, below.values])
                    self._taken[row] = ((ends[0] - ends[1]) * is_location)[moving] / (2 * length)
        information[:] = np.linalg.solve(self._taken, np.nan_to_num(information, posinf=0.0, neginf=0.0))
        return (information + information.T) / 2

    def values_at(self, step: FloatArray) -> Values:
        """Return the parameters at a step from the optimum."""
        vector = self.objective.vector
        values = vector.decode(self.centre + step)
        return vector.conformed(values) if vector.is_restricted else values

    def process_at(self, values: Values) -> Process:
        """Return the model with these parameters, without a pass over the data."""
        dynamics, emission = self.objective.parts_at(values)
        return self.objective.process_at(self.top._replace(values=values, dynamics=dynamics, emission=emission))

    def neighbours(self) -> Iterator[tuple[Values, Values]]:
        """Yield the parameters a step above the optimum and a step below it, for each moving coordinate."""
        for axis, length in zip(self._moving, self._lengths, strict=True):
            step = length * (np.arange(len(self.centre)) == axis)
            yield self.values_at(step), self.values_at(-step)

    def slopes(self, changes: Iterable[FloatArray], count: int) -> FloatArray:
        """Turn the changes in `count` quantities between each pair of `neighbours` into their slopes."""
        slopes = np.empty((len(self._moving), count))
        for row, change in enumerate(changes):
            slopes[row] = change / (2 * self._lengths[row])
        is_finite = np.isfinite(slopes).all(axis=0)
        slopes[:, is_finite] = np.linalg.solve(self._taken, slopes[:, is_finite])
        return slopes

    def errors(self, slopes: FloatArray) -> FloatArray:
        """Return standard errors, with NaN for a quantity that moves where the likelihood is flat or has no maximum."""
        sizes = np.abs(slopes).max(axis=0, initial=1e-300)  # the sojourn in a state never left is too large to square
        squares = (self._directions.T @ (slopes / sizes)) ** 2
        errors = sizes * np.linalg.norm(self.factor.T @ (slopes / sizes), axis=0)
        return np.where(squares[~self._is_curved].sum(axis=0) > _LEAK**2 * squares.sum(axis=0), np.nan, errors)

    def sandwich(self, by_sequence: bool) -> Self:
        """Return the approximation that does not assume a right model, from the score of each sequence or each row.

        A row's score is that of its log-likelihood given the rows before it.
        """
        data, per = self.objective.data, "sequence" if by_sequence else "step"
        count, copies = data.n_sequences if by_sequence else data.n_rows, data.weights
        if copies is not None and not by_sequence:
            copies = np.repeat(copies, data.lengths)
            copies = data.in_callers_order(copies) if isinstance(data, Data) else copies
        starts = np.arange(0, count, 1 + count * len(self._moving) // _MOST_SCORES)

        def change(ends: tuple[Values, Values]) -> FloatArray:
            above, below = (log_likelihood(self.process_at(values), data, per) for values in ends)
            progress()
            return np.add.reduceat((above - below) * (1.0 if copies is None else np.sqrt(copies)), starts)

        with Progress("Robust standard errors", "") as progress:
            scores = self.factor.T @ self.slopes(map(change, self.neighbours()), len(starts))
        sizes, directions = np.linalg.eigh(scores @ scores.T)
        robust = copy.copy(self)
        robust.factor = self.factor @ directions * np.sqrt(np.maximum(sizes, 0.0))
        return robust


def _gradient_at(
    objective: Objective, coordinates: FloatArray, on_pass: Callable[[], None]
) -> tuple[Point, FloatArray]:
    point = objective.evaluate(objective.vector.decode(coordinates))
    on_pass()
    if point.objective == -np.inf:
        return point, np.full(len(coordinates), np.nan)
    return point, objective.vector.pull(coordinates, point.values, objective.gradient(point))


def _redundant(objective: Objective, values: Values) -> FloatArray:
    """Return the direction that scales each row of probabilities. It changes nothing, so any curvature will do."""
    centre, directions = objective.vector.encode(values), {}
    for key, block in objective.blocks.items():
        for row in np.argwhere(block.free.any(axis=-1)) if block.domain is LAW else ():
            entries = np.zeros(block.start.shape)
            entries[tuple(row)] = 1
            direction = objective.vector.gathered({key: entries / block.sharers})
            directions[direction.tobytes()] = direction * centre
    return np.array(list(directions.values())).reshape(len(directions), len(centre))
