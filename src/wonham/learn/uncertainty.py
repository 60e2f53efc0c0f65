"""Standard errors and intervals, which claim nothing that the likelihood does not support.

They come from the normal approximation by the delta method, and on a boundary from the profile likelihood.
"""

import math
from collections.abc import Callable
from functools import cache
from itertools import starmap
from statistics import NormalDist

import numpy as np
lazy from scipy.optimize import brentq

from wonham.common.arrays import Array, FloatArray, frozen
from wonham.errors import ModelError
from wonham.learn.collapse import collapsed_entries
from wonham.learn.covariance import NormalApproximation
from wonham.learn.objective import Objective, Point
from wonham.learn.optimiser import OptimiserRun
from wonham.learn.progress import Progress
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
_MOST_ENTRIES = 5000  # of a covariance, in which tied entries count apart
_MOST_SUMMARISED = 300  # parameters
SUMMARY_BUDGET = 2e9  # about two seconds for the standard errors, and as much for the profiles
_ON_BOUNDARY = 0.01  # standard errors from it

_ITERATIONS, _TOLERANCE = 30, 1e-4  # of the run at each trial value
_TRIALS = 12  # at most, to pass the limit and again to close in on it
_STRIDE = 2.5

# In a slope's natural unit: one worth a second look, and one that no data supports.
_STEEP, _ABSURD = 0.5, 6.0
_LEVELLED = 3.0  # how many times its size a slope's standard error is, where the likelihood has levelled off


def cost_of_pass(objective: Objective) -> float:
    """Estimate the nanoseconds of a pass. Budgets count these and not the clock, so that results can be repeated."""
    states, channels = len(objective.process.states), objective.process.emission.channels
    entries = sum(block.start.size for block in objective.blocks.values())
    moves = objective.process.dynamics.build(objective.process.start, objective.schedule).pattern.moves
    return 2e5 + 20 * entries + objective.data.n_rows * (moves / 4 + 3 * states * channels)


def errors_are_cheap(objective: Objective) -> bool:
    """Whether a summary can afford the standard errors."""
    count = objective.n_parameters
    return count <= _MOST_SUMMARISED and 2 * count * cost_of_pass(objective) <= SUMMARY_BUDGET


def by_path(objective: Objective, arrays: Values, derived: Values) -> Values:
    """Put arrays for the parameters, and for what is derived from them, under the paths that users know.

    A derived array that has a parameter's path fills in the entries of that parameter which were not fitted.
    """
    shown = {}
    for path, (key, part) in objective.paths.parts.items():
        shown[path] = arrays[key][part]
        if path in derived and derived[path].shape == shown[path].shape:
            shown[path] = np.where(objective.blocks[key].free[part], shown[path], derived[path])
    shown |= {path: array for path, array in derived.items() if np.shape(shown.get(path, ())) != array.shape}
    return {path: frozen(np.array(array)) for path, array in shown.items()}


class Uncertainty:
    """The standard errors at an optimum, and intervals from them. By default they are from the observed information."""

    def __init__(self, objective: Objective, values: Values, normal: NormalApproximation | None = None) -> None:
        if objective.n_parameters > MOST_PARAMETERS:
            raise ModelError(
                f"The model has {objective.n_parameters:,} free parameters, and standard errors are for at most "
                f"{MOST_PARAMETERS:,}. Fit it again with fixed= naming those that you need none for."
            )
        self._objective, self._values, self._derived = objective, values, objective.process.dynamics.derived(values)
        blocks, point = objective.blocks, objective.evaluate(values)
        collapsed = collapsed_entries(objective, point)
        limited = {key: _at_limits(block, values[key]) for key, block in blocks.items()}
        held = objective.vector.gathered({key: collapsed[key] | limited[key].any(axis=0) for key in blocks})
        self.normal = normal = normal or NormalApproximation(objective, values, held > 0)
        # Of the free entries of each parameter in turn, and then of the quantities that the chain derives.
        self.slopes = normal.slopes(starmap(self._change, normal.neighbours()), len(self._change(values, values)))
        found = normal.errors(self.slopes)

        self._errors: Values = {}
        self._sides: dict[str, Array] = {}  # whether each entry is on its lower boundary, and on its upper
        for key, block in blocks.items():
            errors = np.zeros(block.start.shape)
            errors[block.free], found = np.split(found, [block.free.sum()])
            self._sides[key] = (limited[key] | _at_ends(block, values[key], errors)) & ~collapsed[key]
            self._errors[key] = np.where(collapsed[key] | self._sides[key].any(axis=0), np.nan, errors)
        self._derived_errors: Values = {}
        moved = [objective.process.dynamics.derived(self._nudged(flags)) for flags in (np.isnan, np.isfinite)]
        for path, estimates in self._derived.items():
            errors, found = np.split(found, [estimates.size])
            stranded = (moved[0][path] != estimates) & (moved[1][path] == estimates)
            self._derived_errors[path] = np.where(stranded, np.nan, errors.reshape(estimates.shape))

    def _change(self, above: Values, below: Values) -> FloatArray:
        changes = []
        for key, block in self._objective.blocks.items():
            change = (above[key] - below[key])[block.free]
            changes.append(wrapped(change) if block.domain is ANGLE else change)
        after, before = self._objective.process.dynamics.derived(above), self._objective.process.dynamics.derived(below)
        for path, array in after.items():  # an absorbing state's sojourn is infinite, and stays so
            changes.append(
                np.subtract(array, before[path], out=np.zeros(array.shape), where=array != before[path]).ravel()
            )
        return np.concatenate(changes)

    def _nudged(self, chosen: np.ufunc) -> Values:
        """Move the free entries whose errors are `chosen`, to see which derived quantities depend on them."""
        blocks = self._objective.blocks
        return {
            key: array + 1e-6 * (chosen(self._errors[key]) & blocks[key].free) for key, array in self._values.items()
        }

    def errors_by_block(self) -> Values:
        return self._errors

    def covariance(self) -> tuple[list[str], FloatArray]:
        """Return the labels of the free entries, and their covariance. An entry without a standard error has NaN."""
        objective, labels, columns, errors, first = self._objective, [], [], [], 0
        numbers = {}
        for key, block in objective.blocks.items():
            numbers[key] = first + block.free.cumsum().reshape(block.free.shape) - 1
            first += int(block.free.sum())
        if first > _MOST_ENTRIES:
            raise ModelError(f"The model has {first:,} fitted entries, and a covariance has at most {_MOST_ENTRIES:,}.")
        for path, (key, part) in objective.paths.parts.items():
            free = objective.blocks[key].free[part]
            labels += [objective.paths.label(path, index) for index in np.argwhere(free).tolist()]
            columns.append(numbers[key][part][free])
            errors.append(self._errors[key][part][free])
        loadings = self.normal.factor.T @ self.slopes[:, np.concatenate(columns)]
        matrix, is_unknown = loadings.T @ loadings, np.isnan(np.concatenate(errors))
        matrix[is_unknown] = matrix[:, is_unknown] = np.nan
        return labels, matrix

    def standard_errors(self) -> Values:
        return by_path(self._objective, self._errors, self._derived_errors)

    def intervals(self, level: float, budget: float) -> tuple[Values, Values]:
        """Return the lower and the upper limits. No profile begins once `budget` nanoseconds of passes are spent."""
        objective = self._objective
        z = NormalDist().inv_cdf((1 + confidence(level)) / 2)
        limits = {
            key: _wald(block, self._values[key], z * self._errors[key]) for key, block in objective.blocks.items()
        }
        best = objective.evaluate(self._values)
        with Progress("Intervals", "") as progress:
            for key in sorted(limits, key="initial".__eq__):  # the start is of least interest, so it may go without
                self._profile(best, key, limits[key], z * z / 2, progress, budget / cost_of_pass(objective))
        derived = {
            path: wald_limits("log", array, z * self._derived_errors[path]) for path, array in self._derived.items()
        }
        lower, upper = (
            by_path(objective, *({key: pair[side] for key, pair in pairs.items()} for pairs in (limits, derived)))
            for side in (0, 1)
        )
        return lower, upper

    def _profile(self, best: Point, key: str, limits: FloatArray, drop: float, progress: Progress, most: float) -> None:
        """Fill in the limits of the entries that are on a boundary."""
        block, (low, high), (lower, upper) = self._objective.blocks[key], self._sides[key], limits
        top = block.mass if block.domain is LAW else 1.0 if block.domain is PROBABILITY else math.inf
        lower[low], upper[high] = 0.0, np.broadcast_to(top, high.shape)[high]
        for position in np.flatnonzero(low if block.domain is LAW else low | high).tolist():
            far = upper if low.flat[position] else lower
            if np.isnan(far.flat[position]) and progress.passes < most:
                far[block.sharing(position)] = _profile_limit(
                    self._objective, best, key, position, far is upper, drop, progress
                )
        if block.domain is LAW:  # an entry that has all of its row can lose as much as any other can gain
            np.copyto(lower, top - np.where(low, upper, 0.0).max(axis=-1, keepdims=True), where=high)


def _at_limits(block: Block, values: FloatArray) -> Array:
    """Flag the entries at the lower limit that a positive parameter declares, and those at the upper."""
    sides = np.zeros((2, *values.shape), bool)
    low, high = (block.parameter.low, block.parameter.high) if block.domain is POSITIVE else (None, None)
    sides[0], sides[1] = low is not None and values <= 1.01 * low, high is not None and values >= high / 1.01
    return sides & block.free


def _at_ends(block: Block, values: FloatArray, errors: FloatArray) -> Array:
    """Flag the entries at the lower end of their domain, and those at the upper."""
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


def wald_limits(scale: str, values: FloatArray, margins: FloatArray) -> FloatArray:
    """Return the lower and the upper limits that are symmetric on a scale: "identity", "log" or "logit"."""
    if scale == "identity":
        return values + _both_ways(margins)
    with np.errstate(all="ignore"):
        if scale == "log":  # of the size, so a negative value keeps its sign
            return np.where(margins == 0, values, values * np.exp(_both_ways(margins) / values))
        odds_against = (1 / values - 1) * np.exp(-_both_ways(margins) / (values * (1 - values)))
        return np.where(margins == 0, values, 1 / (1 + odds_against))


def _wald(block: Block, values: FloatArray, margins: FloatArray) -> FloatArray:
    """Return Wald's limits on an unbounded scale: the logit of a probability, or the logarithm of what is positive."""
    if block.domain in (LAW, PROBABILITY):
        whole = np.where(block.mass > 0, block.mass, 1.0) if block.domain is LAW else 1.0
        return np.where(margins == 0, values, whole * wald_limits("logit", values / whole, margins / whole))
    positive = np.eye(values.shape[-1], dtype=bool) if block.domain is COVARIANCE else False
    positive |= block.domain in (POSITIVE, NON_NEGATIVE, MULTIPLE)
    return np.where(positive, wald_limits("log", values, margins), wald_limits("identity", values, margins))


def _profile_limit(
    objective: Objective, best: Point, key: str, position: int, upward: bool, drop: float, on_pass: Callable[[], None]
) -> float:
    """Return the value of an entry at which the profile log-likelihood is `drop` lower, or else its domain's end."""
    block, estimates = objective.blocks[key], best.values[key]
    entries = block.sharing(position)
    path = objective.paths.label_at(key, position)
    is_share = block.domain in (LAW, PROBABILITY)
    unit = np.broadcast_to(block.mass if block.domain is LAW else block.parameter.scale, estimates.shape).flat[position]

    def value(away: float) -> float:
        """`away` runs over all numbers, from the boundary at minus infinity."""
        odds = math.exp(away if upward else -away)
        return float(unit * (1 / (1 + 1 / odds) if is_share and odds else odds))

    @cache
    @np.errstate(over="ignore", invalid="ignore")  # beside a slope that has diverged
    def excess(away: float) -> float:
        try:
            pinned = objective.under(objective.settings.holding({path: value(away)}))
        except ModelError:  # the other restrictions rule this value out
            return math.log(1e9)
        pinned.on_pass, trial = on_pass, estimates
        if block.domain is LAW:
            trial = np.where(entries.any(axis=-1, keepdims=True) & block.free, trial * (1 - value(away) / unit), trial)
        run = OptimiserRun(pinned, pinned.vector.conformed(best.values | {key: trial})).iterate(_ITERATIONS, _TOLERANCE)
        point = objective.evaluate(run.point.values)
        # Near a boundary the loss is in proportion to the distance, so its logarithm is nearly a straight line.
        return math.log(min(max(best.objective - point.objective, 1e-9), 1e9) / drop)

    away = -math.log(objective.information(best)[objective.vector.spans[key]][block.gathered(entries).argmax()] / 4)
    stride = -math.copysign(_STRIDE, excess(away))
    for _ in range(_TRIALS):
        if excess(away) * excess(away + stride) <= 0:
            return value(brentq(excess, away, away + stride, xtol=2e-3, maxiter=_TRIALS, disp=False))
        away += stride
    return value(math.inf) if stride > 0 else math.nan


def diverged_entries(objective: Objective, values: Values, errors: Callable[[], Values] | None) -> list[str]:
    """List the slopes that have run off towards infinity, as under perfect separation.

    They are steep where the likelihood is flat. Without `errors`, their size alone must tell.
    """
    # A slope that has a spread beside it is a least-squares one, which is always finite.
    with_spread = {key.rpartition(".")[0] for key, block in objective.blocks.items() if block.parameter.collapses}
    found = []
    for key, block in objective.blocks.items():
        if block.parameter.pivot is None or key.rpartition(".")[0] in with_spread:
            continue
        sizes = block.free * np.abs(values[key]) / block.parameter.scale
        suspect = sizes > (_STEEP if errors else _ABSURD)
        if errors and suspect.any():
            suspect &= ~(errors()[key] / block.parameter.scale < _LEVELLED * np.maximum(sizes, 1.0))
        found += [objective.paths.label(key, index) for index in np.argwhere(suspect).tolist()]
    return found
