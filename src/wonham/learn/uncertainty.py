"""Standard errors and intervals, which claim nothing that the likelihood does not support."""

import math
from statistics import NormalDist

import numpy as np

from wonham.common.arrays import Array, FloatArray, frozen
from wonham.errors import ModelError
from wonham.learn.curvature import standard_errors
from wonham.learn.problem import Point, Problem
from wonham.learn.profile import far_limit
from wonham.learn.progress import Progress
from wonham.learn.soundness import collapsed_entries
from wonham.parameters import (
    ANGLE,
    COVARIANCE,
    LAW,
    MULTIPLE,
    NON_NEGATIVE,
    POSITIVE,
    PROBABILITY,
    Block,
    Values,
    confidence,
    wrapped,
)

MOST_PARAMETERS = 2000
_ON_BOUNDARY = 0.01  # standard errors from it


def cost_of_pass(problem: Problem) -> float:
    """Roughly, in nanoseconds. Budgets count these and not the clock, so that results can be repeated."""
    states, channels = len(problem.process.states), problem.process.emission.channels
    entries = sum(block.start.size for block in problem.blocks.values())
    moves = problem.process.dynamics.build(problem.process.start, problem.schedule).pattern.moves
    return 2e5 + 20 * entries + problem.data.n_rows * (moves / 4 + 3 * states * channels)


def derived(problem: Problem, values: Values) -> Values:
    """What follows from the chain's parameters. A part that has a parameter's path fills in its unfitted entries."""
    derive = getattr(problem.process.dynamics, "derived", None)
    return {} if derive is None else derive(values)


def by_path(problem: Problem, arrays: Values, following: Values) -> Values:
    """Arrays for the parameters and for what is derived from them, under the paths that users know."""
    shown = {}
    for path, (key, part) in problem.paths.parts.items():
        shown[path] = arrays[key][part]
        if path in following and following[path].shape == shown[path].shape:
            shown[path] = np.where(problem.blocks[key].free[part], shown[path], following[path])
    shown |= {path: array for path, array in following.items() if np.shape(shown.get(path, ())) != array.shape}
    return {path: frozen(np.array(array)) for path, array in shown.items()}


class Uncertainty:
    def __init__(self, problem: Problem, values: Values) -> None:
        if problem.n_parameters > MOST_PARAMETERS:
            raise ModelError(
                f"The model has {problem.n_parameters:,} free parameters, and standard errors are for at most "
                f"{MOST_PARAMETERS:,}. Fit it again with fixed= naming those that you need none for."
            )
        self._problem, self._values, self._derived = problem, values, derived(problem, values)
        blocks, point = problem.blocks, problem.evaluate(values)
        void = collapsed_entries(problem, point)
        limited = {key: _at_limits(block, values[key]) for key, block in blocks.items()}
        held = problem.vector.gathered({key: void[key] | limited[key].any(axis=0) for key in blocks})
        found = standard_errors(problem, values, held > 0, self._change)

        self._errors: Values = {}
        self._sides: dict[str, Array] = {}  # whether each entry is on its lower boundary, and on its upper
        for key, block in blocks.items():
            errors = np.zeros(block.start.shape)
            errors[block.free], found = np.split(found, [block.free.sum()])
            self._sides[key] = (limited[key] | _at_ends(block, values[key], errors)) & ~void[key]
            self._errors[key] = np.where(void[key] | self._sides[key].any(axis=0), np.nan, errors)
        self._derived_errors: Values = {}
        moved = [derived(problem, self._nudged(flags)) for flags in (np.isnan, np.isfinite)]
        for path, estimates in self._derived.items():
            errors, found = np.split(found, [estimates.size])
            stranded = (moved[0][path] != estimates) & (moved[1][path] == estimates)
            self._derived_errors[path] = np.where(stranded, np.nan, errors.reshape(estimates.shape))

    def _change(self, above: Values, below: Values) -> FloatArray:
        changes = []
        for key, block in self._problem.blocks.items():
            change = (above[key] - below[key])[block.free]
            changes.append(wrapped(change) if block.domain is ANGLE else change)
        after, before = derived(self._problem, above), derived(self._problem, below)
        for path, own in after.items():  # an absorbing state's sojourn is infinite, and stays so
            changes.append(np.subtract(own, before[path], out=np.zeros(own.shape), where=own != before[path]).ravel())
        return np.concatenate(changes)

    def _nudged(self, chosen: np.ufunc) -> Values:
        """To tell what follows only from entries that have no standard error."""
        blocks = self._problem.blocks
        return {key: own + 1e-6 * (chosen(self._errors[key]) & blocks[key].free) for key, own in self._values.items()}

    def errors_by_block(self) -> Values:
        return self._errors

    def standard_errors(self) -> Values:
        return by_path(self._problem, self._errors, self._derived_errors)

    def intervals(self, level: float, budget: float) -> tuple[Values, Values]:
        """The lower limits and the upper. No profile is begun once `budget`, in units of `cost_of_pass`, is spent."""
        problem = self._problem
        z = NormalDist().inv_cdf((1 + confidence(level)) / 2)
        limits = {key: _wald(block, self._values[key], z * self._errors[key]) for key, block in problem.blocks.items()}
        best = problem.evaluate(self._values)
        with Progress("Intervals", "") as progress:
            for key in sorted(limits, key="initial".__eq__):  # the start is of least interest, so it may go without
                self._profile(best, key, limits[key], z * z / 2, progress, budget / cost_of_pass(problem))
        following = {path: _keeping_sign(own, z * self._derived_errors[path]) for path, own in self._derived.items()}
        lower, upper = (
            by_path(problem, *({key: pair[side] for key, pair in pairs.items()} for pairs in (limits, following)))
            for side in (0, 1)
        )
        return lower, upper

    def _profile(self, best: Point, key: str, limits: FloatArray, drop: float, progress: Progress, most: float) -> None:
        block, (low, high), (lower, upper) = self._problem.blocks[key], self._sides[key], limits
        top = block.mass if block.domain is LAW else 1.0 if block.domain is PROBABILITY else math.inf
        lower[low], upper[high] = 0.0, np.broadcast_to(top, high.shape)[high]
        for position in np.flatnonzero(low if block.domain is LAW else low | high).tolist():
            far = upper if low.flat[position] else lower
            if np.isnan(far.flat[position]) and progress.passes < most:
                far[block.sharing(position)] = far_limit(
                    self._problem, best, key, position, far is upper, drop, progress
                )
        if block.domain is LAW:  # an entry that has all of a law can lose as much as any other can gain
            np.copyto(lower, top - np.where(low, upper, 0.0).max(axis=-1, keepdims=True), where=high)


def _at_limits(block: Block, values: FloatArray) -> Array:
    """Which entries have reached the lower limit that a positive parameter declares, and which the upper."""
    sides = np.zeros((2, *values.shape), bool)
    low, high = (block.parameter.low, block.parameter.high) if block.domain is POSITIVE else (None, None)
    sides[0], sides[1] = low is not None and values <= 1.01 * low, high is not None and values >= high / 1.01
    return sides & block.free


def _at_ends(block: Block, values: FloatArray, errors: FloatArray) -> Array:
    """Which entries are at the lower end of their domain, and which at the upper."""
    sides = np.zeros((2, *values.shape), bool)
    near = np.fmax(_ON_BOUNDARY * errors, 1e-12 * block.parameter.scale) if block.domain.ends else 0.0
    for side, end in enumerate(block.domain.ends):
        sides[side] = block.free & (np.abs(values - end) < near)
    if block.domain is LAW:
        inside = block.free & ~sides[0]
        sides[1] = inside & (inside.sum(axis=-1, keepdims=True) == 1)
    return sides


def _both_ways(margins: FloatArray) -> FloatArray:
    return np.stack([-margins, margins])


def _keeping_sign(values: FloatArray, margins: FloatArray) -> FloatArray:
    with np.errstate(all="ignore"):
        return np.where(margins == 0, values, values * np.exp(_both_ways(margins) / values))


def _wald(block: Block, values: FloatArray, margins: FloatArray) -> FloatArray:
    """Symmetric on a scale that has no bounds: the logit of a probability, the logarithm of what is positive."""
    if block.domain in (LAW, PROBABILITY):
        whole = block.mass if block.domain is LAW else 1.0
        with np.errstate(all="ignore"):
            odds_against = (whole / values - 1) * np.exp(-_both_ways(margins) / (values * (1 - values / whole)))
            return np.where(margins == 0, values, whole / (1 + odds_against))
    positive = np.eye(values.shape[-1], dtype=bool) if block.domain is COVARIANCE else False
    positive |= block.domain in (POSITIVE, NON_NEGATIVE, MULTIPLE)
    return np.where(positive, _keeping_sign(values, margins), values + _both_ways(margins))
