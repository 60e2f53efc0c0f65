"""Transitions driven by covariates, through a multinomial logit for each state."""

from collections.abc import Mapping
from functools import cached_property
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from wonham.chains.base import Start
from wonham.chains.description import ChainDescription
from wonham.chains.sizes import check_matrices
from wonham.chains.time_varying.softmax import LEAST_LOG, add_derivatives, softmax
from wonham.chains.time_varying.stepwise import Steps, Stepwise
from wonham.common.arrays import Array, FloatArray, IntArray, frozen
from wonham.data import (
    Data,
    Inputs,
    centre_and_spread,
    check_independent,
    checked_inputs,
    count_rows,
    covariates,
    inputs_to_learn,
    later_rows,
    unobserved,
)
from wonham.engine import Expectations, Matrices
from wonham.engine.simd import aligned
from wonham.errors import DataError, ModelError
from wonham.parameters import REAL, Block, Domain, Freedom, Parameter, Pivot, Update, as_shown, numbered, numbers

_INTERCEPT, _COEFFICIENTS = "transition.intercept", "transition.coefficients"
_FLAG = Domain("true or false", lambda flag: (flag == 0) | (flag == 1))
_MOST_STATES = 1024  # each row costs their square in exponentials
_UNIT = 3.0  # of log-odds, about what one row can tell of a rare move
_LONGEST_STEP = 0.7  # of those units; Newton's method overshoots where the odds are long
_SOME_ROWS = 1024
_AFTER_A_SHIFT = " A first row, which a shift leaves empty, needs none if the model has initial= (--initial free)."


class Drive:
    """Takes the (rows, inputs) values for its own. Those that are not `needed` become finite."""

    def __init__(self, values: FloatArray, needed: Array, unused: IntArray) -> None:
        if len(unused):
            values[unused] = values[first] if needed[first := needed.argmax()] else 0.0
        self.values, self._needed = values, needed
        # Inputs with an offset keep their digits about the point of their range nearest 0, which no outlier moves out.
        some = values[:: 1 + len(values) // _SOME_ROWS] if len(values) else np.zeros((1, values.shape[1]))
        self.origin = np.minimum(np.maximum(np.minimum.reduce(some), 0.0), np.maximum.reduce(some))
        self.freedoms: dict[tuple[Block, ...], Freedom] = {}

    @cached_property
    def centre_and_spread(self) -> tuple[FloatArray, FloatArray]:
        """Which only a fit needs."""
        return centre_and_spread(self.values.compress(self._needed, axis=0))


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
        for name, given in (("intercept", intercept), ("coefficients", coefficients), ("allowed", allowed)):
            check_matrices(given, name, _MOST_STATES, slice(2))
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

    def possible_moves(self) -> Array:
        return self._open

    def describe(self) -> ChainDescription:
        from scipy import special

        matrix = as_shown(special.softmax(self._weights[..., 0], axis=1))
        has_slopes = np.any(self.coefficients, axis=(1, 2))[:, None]
        possible = self._open & ((matrix > 0) | has_slopes)  # other inputs may open the move
        sources, targets = np.nonzero(possible)
        title, weights = "transition probabilities at inputs of 0", matrix[possible][:, None]
        return ChainDescription(title, sources, targets, weights, coefficients=self.coefficients, inputs=self.inputs)

    def drive(self, data: Data, unused: IntArray) -> Drive:
        needed = np.ones(data.n_rows, bool)
        needed[unused] = False
        values = covariates(data, self.inputs, self.coefficients.shape[2], "Logit", needed, _AFTER_A_SHIFT)
        return Drive(np.ascontiguousarray(values), needed, unused)

    @cached_property
    def _weights(self) -> FloatArray:
        """[from, to, term]"""
        weights = np.empty((self.n_states, self.n_states, 1 + self.coefficients.shape[2]))
        weights[..., 0], weights[..., 1:] = np.where(self._open, self.intercept, -np.inf), self.coefficients
        return weights

    def matrices(self, drive: Drive, rows: IntArray) -> Matrices:
        weights, rows = self._weights.copy(), np.ascontiguousarray(rows, np.int64)
        weights[..., 0] += self.coefficients @ drive.origin
        out, room = np.empty((len(rows), self.n_states**2)), aligned(weights.shape[2] + self.n_states)
        given = weights, drive.values, rows, drive.origin, self.n_states
        if is_log := softmax.run(*given, False, room, out) >= -LEAST_LOG:
            softmax.run(*given, True, room, out)
        return Matrices(out, np.arange(len(rows)), is_log)

    def accumulate(
        self, drive: Drive, rows: IntArray, matrices: Matrices, shares: FloatArray, sums: FloatArray
    ) -> None:
        laws, centre = np.exp(matrices.weights) if matrices.is_log else matrices.weights, drive.centre_and_spread[0]
        rows, shares = np.ascontiguousarray(rows, np.int64), np.ascontiguousarray(shares)
        room = aligned(3 + len(centre) + 2 * self.n_states + self.n_sums // self.n_states)
        add_derivatives.run(drive.values, rows, centre, self.n_states, laws, shares, self._bases, room, sums)

    @classmethod
    def initialise(cls, data: Data, states: int, inputs: Any = None, allowed: ArrayLike | None = None) -> "Logit":
        names, count = inputs_to_learn(data, inputs)
        if not count:
            raise DataError("A Logit chain needs covariates: give inputs= (--input).")
        chain = cls(np.zeros((states, states)), np.zeros((states, states, count)), names, allowed)
        later = later_rows(data)
        check_independent(covariates(data, names, count, "Logit", later)[later], names or range(count))
        return chain

    def parameters(self, schedule: Steps) -> dict[str, Parameter]:
        (centre, spread), held = schedule.drive.centre_and_spread, (self._bases > 0) | ~self._open
        return {
            _INTERCEPT: Parameter(self.intercept, REAL, _UNIT, between_states=True, held=held),
            _COEFFICIENTS: Parameter(
                self.coefficients,
                REAL,
                _UNIT / spread,
                between_states=True,
                held=held[..., None],
                pivot=Pivot("intercept", centre, (2,)),
                labels=self.inputs,
            ),
        }

    def with_parameters(self, values: Mapping[str, FloatArray]) -> Self:
        return self._twin({"intercept": values[_INTERCEPT], "coefficients": values[_COEFFICIENTS]})

    def _by_move(self, sums: FloatArray) -> FloatArray:
        return sums.reshape(self.n_states, self.n_states, -1, self.coefficients.shape[2] + 1)

    def gradient(self, expectations: Expectations, start: Start, schedule: Steps) -> dict[str, FloatArray]:
        centre = schedule.drive.centre_and_spread[0]
        slope = self._by_move(self.sums(expectations, start, schedule))[:, :, 0]
        return {_INTERCEPT: slope[..., 0], _COEFFICIENTS: slope[..., 1:] + slope[..., :1] * centre}

    def m_step(
        self, expectations: Expectations, start: Start, schedule: Steps, update: Update, roughly: bool
    ) -> dict[str, FloatArray] | None:
        """One step of Newton's method."""
        if not roughly:
            return None
        drive, blocks = schedule.drive, (update.block(_INTERCEPT), update.block(_COEFFICIENTS))
        if blocks not in drive.freedoms:
            centre, spread = drive.centre_and_spread
            drive.freedoms[blocks] = Freedom(np.dstack(numbered(blocks)), _UNIT / np.append(1.0, spread), centre)
        sums = self._by_move(expectations.own)
        lower = sums[:, :, 1:]
        change = drive.freedoms[blocks].step(np.where(lower == 0, lower.mT, lower), sums[:, :, 0], _LONGEST_STEP)
        return {_INTERCEPT: self.intercept + change[..., 0], _COEFFICIENTS: self.coefficients + change[..., 1:]}

    def started(self, counts: FloatArray, update: Update, schedule: Steps) -> dict[str, FloatArray]:
        """The counts' own odds at the inputs' centre, softened so that the guess rules nothing out."""
        logs = np.log(counts + 0.02 * counts.sum(axis=1, keepdims=True))
        odds = logs - self.coefficients @ schedule.drive.centre_and_spread[0]
        odds += ((self.intercept - odds) * self._bases).sum(axis=1, keepdims=True)
        block = update.block(_INTERCEPT)
        return {_INTERCEPT: block.settled(block.pooled(odds) / block.pooled(np.ones(odds.shape)))}
