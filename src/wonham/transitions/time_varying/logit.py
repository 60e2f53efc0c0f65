"""Transitions driven by covariates, through a multinomial logit for each state."""

import math
from collections.abc import Mapping
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike

from wonham.arrays import Array, FloatArray, IntArray, frozen
from wonham.data import Data
from wonham.data.covariates import (
    Inputs,
    centre_and_spread,
    check_independent,
    checked_inputs,
    covariates,
    inputs_to_learn,
    later_rows,
)
from wonham.data.future import count_rows, unobserved
from wonham.engine.chain import Expectations, Matrices
from wonham.engine.simd import LANES, Floats, Kernel, across_max, exp, log, maximum, scalars, scratch, splat, where
from wonham.errors import DataError, ModelError
from wonham.parameters.checks import numbers
from wonham.parameters.constraints import Block, Update
from wonham.parameters.domains import REAL, Domain, Parameter, Pivot
from wonham.parameters.freedom import Freedom, numbered
from wonham.transitions.base import Start
from wonham.transitions.time_varying.stepwise import Steps, Stepwise

_INTERCEPT, _COEFFICIENTS = "transition.intercept", "transition.coefficients"
_FLAG = Domain("true or false", lambda flag: (flag == 0) | (flag == 1))
_UNIT = 3.0  # of log-odds, about what one row can tell of a rare move
_LONGEST_STEP = 0.7  # of those units; Newton's method overshoots where the odds are long
_LEAST_LOG = -700.0  # of a probability that a double holds in full
_AFTER_A_SHIFT = " A first row, which a shift leaves empty, needs none if the model has initial= (--initial free)."


@Kernel
def _softmax(weights: Floats, design: Floats, width: int, states: int, logs: bool, out: Floats) -> float:
    """Fill [row, from, to] from weights [from, to, term]. Returns the widest log-odds between two moves of a state."""
    rows, terms, law, widest = len(design) // width, scratch(width), scratch(states), splat(0.0)
    for first in range(0, rows, LANES):
        count = min(LANES, rows - first)
        for lane in range(LANES):
            for term in range(width):
                scalars(terms)[term * LANES + lane] = design[(first + min(lane, count - 1)) * width + term]
        for source in range(states):
            top, total = splat(-math.inf), splat(0.0)
            for target in range(states):
                own, odds = weights[(source * states + target) * width :], splat(0.0)
                for term in range(width):
                    odds += terms[term] * own[term]
                law[target], top = odds, maximum(odds, top)
            for target in range(states):
                odds = law[target] - top
                widest = maximum(where(odds > -math.inf, 0.0 - odds, 0.0), widest)
                weight = where(odds > _LEAST_LOG, exp(maximum(odds, _LEAST_LOG)), 0.0)
                law[target], total = odds if logs else weight, total + weight
            scale = log(total) if logs else 1.0 / total
            for target in range(states):
                law[target] = law[target] - scale if logs else law[target] * scale
                for lane in range(count):
                    out[((first + lane) * states + source) * states + target] = scalars(law)[target * LANES + lane]
    return across_max(widest)


@Kernel
def _tally(design: Floats, width: int, states: int, laws: Floats, shares: Floats, bases: Floats, sums: Floats) -> None:
    """Add to [from, to] the gradient, and then the lower triangle of a curvature. `bases` marks the reference moves."""
    for row in range(len(design) // width):
        terms = design[row * width :]
        for source in range(states):
            at, leaving, base = (row * states + source) * states, 0.0, 0.0
            for target in range(states):
                leaving += shares[at + target]
                base += laws[at + target] * bases[source * states + target]
            for target in range(states):
                if bases[source * states + target]:
                    continue
                chance, own = laws[at + target], sums[(source * states + target) * width * (width + 1) :]
                surplus = shares[at + target] - leaving * chance
                # Gershgorin's bound on the Hessian lets each move step alone. It is exact for two states.
                bend = leaving * chance * (2 * (1 - chance) - base)
                for i in range(width):
                    own[i] += surplus * terms[i]
                    for j in range(i + 1):
                        own[(i + 1) * width + j] += bend * terms[i] * terms[j]


class Drive(NamedTuple):
    design: FloatArray  # [row, term]: 1, and then the inputs less their centre
    centre: FloatArray
    spread: FloatArray
    freedoms: dict[tuple[Block, ...], Freedom]


class Logit(Stepwise):
    """The chance of moving from i to j into row t is in proportion to exp(intercept[i, j] + coefficients[i, j] @ x[t]).

    `coefficients` is (states, states, inputs), or (states, states) for one input. A fit holds the diagonal, so with
    zeros there the rest are log-odds against staying. `inputs` picks the columns of x from the data's inputs, by name
    or number. `allowed[i, j]` is false for a move that cannot happen.
    """

    is_homogeneous = True
    intercept: FloatArray
    coefficients: FloatArray
    inputs: Inputs | None
    allowed: Array | None
    _open: Array
    _bases: FloatArray  # 1 for the move out of each state that the others are measured against

    def __init__(
        self, intercept: ArrayLike, coefficients: ArrayLike, inputs: Any = None, allowed: ArrayLike | None = None
    ) -> None:
        intercept = numbers(intercept, "intercept", REAL, [2], "a square matrix of log-odds")
        slopes = numbers(coefficients, "coefficients", REAL, [2, 3], "of shape (states, states, inputs)")
        square = (states := len(intercept), states)
        moves = np.ones(square) if allowed is None else numbers(allowed, "allowed", _FLAG, [2], "a square matrix")
        for name, given in (("intercept", intercept), ("coefficients", slopes), ("allowed", moves)):
            if given.shape[:2] != square:
                raise ModelError(f"{name} has the shape {given.shape}; for {states} states it must begin {square}.")
        if not (leaves := moves.any(axis=1)).all():
            raise ModelError(f"Row {leaves.argmin()} of allowed permits no move; a state that is never left stays put.")
        slopes, is_open = slopes.reshape(*square, -1), frozen(moves > 0)
        vars(self).update(
            intercept=intercept,
            coefficients=slopes,
            inputs=checked_inputs(inputs, slopes.shape[2]),
            allowed=None if is_open.all() else is_open,
            is_symmetric=is_open.all(),
            n_states=states,
            n_sums=states**2 * (slopes.shape[2] + 1) * (slopes.shape[2] + 2),
            _open=is_open,
            # Staying put if that is allowed, and otherwise the first move that is.
            _bases=np.eye(states)[(moves * (1 + np.eye(states))).argmax(axis=1)],
        )

    def at(self, inputs: Any) -> FloatArray:
        """The (rows, states, states) matrices for some rows of inputs."""
        count = count_rows(inputs, "inputs")
        rows = unobserved(1, count, 1, None, inputs)
        weights, _, is_log = self.matrices(self.drive(rows, np.zeros(0, np.int64)), np.arange(count))
        return frozen((np.exp(weights) if is_log else weights).reshape(count, self.n_states, self.n_states))

    def drive(self, data: Data, unused: IntArray) -> Drive:
        needed = np.ones(data.n_rows, bool)
        needed[unused] = False
        values = covariates(data, self.inputs, self.coefficients.shape[2], "Logit", needed, _AFTER_A_SHIFT)
        centre, spread = centre_and_spread(values.compress(needed, axis=0))
        design = np.ones((len(values), len(centre) + 1))
        np.subtract(values, centre, out=design[:, 1:])
        design[unused, 1:] = 0.0
        return Drive(design, centre, spread, {})

    def matrices(self, drive: Drive, rows: IntArray) -> Matrices:
        intercept = np.where(self._open, self.intercept + self.coefficients @ drive.centre, -np.inf)
        weights, design = np.concatenate([intercept[..., None], self.coefficients], axis=2), drive.design.take(rows, 0)
        out = np.empty((len(rows), self.n_states**2))
        if is_log := _softmax.run(weights, design, design.shape[1], self.n_states, False, out) >= -_LEAST_LOG:
            _softmax.run(weights, design, design.shape[1], self.n_states, True, out)
        return Matrices(out, np.arange(len(rows)), is_log)

    def tally(self, drive: Drive, rows: IntArray, matrices: Matrices, shares: FloatArray, sums: FloatArray) -> None:
        design, laws = drive.design.take(rows, 0), np.exp(matrices.weights) if matrices.is_log else matrices.weights
        _tally.run(design, design.shape[1], self.n_states, laws, np.ascontiguousarray(shares), self._bases, sums)

    @classmethod
    def neutral(cls, data: Data, states: int, inputs: Any = None, allowed: ArrayLike | None = None) -> "Logit":
        names, count = inputs_to_learn(data, inputs)
        if not count:
            raise DataError("A Logit chain needs covariates: give inputs= (--input).")
        chain = cls(np.zeros((states, states)), np.zeros((states, states, count)), names, allowed)
        later = later_rows(data)
        check_independent(covariates(data, names, count, "Logit", later)[later], names or range(count))
        return chain

    def parameters(self, course: Steps) -> dict[str, Parameter]:
        drive, held = course.drive, (self._bases > 0) | ~self._open
        return {
            _INTERCEPT: Parameter(self.intercept, REAL, _UNIT, between_states=True, held=held),
            _COEFFICIENTS: Parameter(
                self.coefficients,
                REAL,
                _UNIT / drive.spread,
                between_states=True,
                held=held[..., None],
                pivot=Pivot("intercept", drive.centre, (2,)),
                labels=self.inputs,
            ),
        }

    def replaced(self, values: Mapping[str, FloatArray]) -> Self:
        return self._twin({"intercept": values[_INTERCEPT], "coefficients": values[_COEFFICIENTS]})

    def _by_move(self, sums: FloatArray) -> FloatArray:
        return sums.reshape(self.n_states, self.n_states, -1, self.coefficients.shape[2] + 1)

    def gradient(self, expectations: Expectations, start: Start, course: Steps) -> dict[str, FloatArray]:
        slope = self._by_move(self.sums(expectations, start, course))[:, :, 0]
        return {_INTERCEPT: slope[..., 0], _COEFFICIENTS: slope[..., 1:] + slope[..., :1] * course.drive.centre}

    def maximised(
        self, expectations: Expectations, start: Start, course: Steps, update: Update, roughly: bool
    ) -> dict[str, FloatArray] | None:
        """One step of Newton's method."""
        if not roughly:
            return None
        drive, blocks = course.drive, (update.block(_INTERCEPT), update.block(_COEFFICIENTS))
        if blocks not in drive.freedoms:
            entries, units = np.dstack(numbered(blocks)), _UNIT / np.append(1.0, drive.spread)
            drive.freedoms[blocks] = Freedom(entries, units, drive.centre)
        sums = self._by_move(expectations.own)
        lower = sums[:, :, 1:]
        change = drive.freedoms[blocks].step(np.where(lower == 0, lower.mT, lower), sums[:, :, 0], _LONGEST_STEP)
        return {_INTERCEPT: self.intercept + change[..., 0], _COEFFICIENTS: self.coefficients + change[..., 1:]}

    def started(self, counts: FloatArray, update: Update, course: Steps) -> dict[str, FloatArray]:
        """The counts' own odds at the inputs' centre, softened so that the guess rules nothing out."""
        logs = np.log(counts + 0.02 * counts.sum(axis=1, keepdims=True))
        odds = logs - self.coefficients @ course.drive.centre
        odds += ((self.intercept - odds) * self._bases).sum(axis=1, keepdims=True)
        block = update.block(_INTERCEPT)
        return {_INTERCEPT: block.settled(block.pooled(odds) / block.pooled(np.ones(odds.shape)))}
