"""A chain driven by covariates, through a multinomial logit for each state."""

import math
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
lazy from scipy import special

from wonham.chains.base import Dynamics, Start
from wonham.chains.covariates import covariates_to_learn, moves_parameter
from wonham.chains.description import ChainDescription
from wonham.chains.fixed import Fixed
from wonham.chains.sizes import check_matrices, check_states
from wonham.chains.time_varying.stepwise import StepSchedule, Stepwise
from wonham.common.arrays import Array, FloatArray, IntArray, frozen
from wonham.data import (
    Data,
    Inputs,
    Observations,
    Row,
    are_finite,
    count_rows,
    future_rows,
    input_getter,
    with_inputs_as,
)
from wonham.engine import Expectations, Matrices, MatrixTable, one_matrix
from wonham.engine.simd import (
    LANES,
    Floats,
    Ints,
    Kernel,
    Vectors,
    across_max,
    across_sum,
    aligned,
    exp,
    gather,
    inline,
    log,
    maximum,
    scalars,
    splat,
    where,
)
from wonham.errors import DataError, ModelError
from wonham.formulas import ODDS_UNIT, Covariates, Design, Formulas, ModelMatrix
from wonham.parameters import REAL, Block, Domain, Freedom, Parameter, Update, as_shown, numbered, numbers

_INTERCEPT, _COEFFICIENTS = "transition.intercept", "transition.coefficients"
_FLAG = Domain("true or false", lambda flag: (flag == 0) | (flag == 1))
_MOST_STATES = 1024  # each row costs their square in exponentials
_LEAST_LOG = -700.0  # of a probability that a double holds in full
_LONGEST_STEP = 0.7  # times ODDS_UNIT, since Newton's method overshoots where the odds are long
_SOME_ROWS = 1024
_LEAST_CHANCE = 1e-3  # of a move at the start of a fit, since longer odds leave its coefficients no gradient
_AFTER_A_SHIFT = " A first row, which a shift leaves empty, needs none if the model has initial= (--initial free)."


class _Drivers:
    """The values that drive the chain. It overwrites the `unused` rows, to make them finite."""

    def __init__(self, matrix: ModelMatrix, unused: IntArray) -> None:
        values, needed = matrix.dense, matrix.needed
        if len(unused):
            values[unused] = values[first] if needed[first := needed.argmax()] else 0.0
        self.values, self.matrix = values, matrix
        # Inputs with an offset keep their digits about the point of their range nearest 0, which no outlier moves out.
        some = values[:: 1 + len(values) // _SOME_ROWS] if len(values) else np.zeros((1, values.shape[1]))
        self.origin = np.minimum(np.maximum(np.minimum.reduce(some), 0.0), np.maximum.reduce(some))
        self.freedoms: dict[tuple[Block, ...], Freedom] = {}


class Logit(Stepwise):
    """A chain whose transition probabilities depend on covariates.

    The probability of moving from state i to state j into row t is in proportion to
    `exp(intercept[i, j] + coefficients[i, j] @ x[t])`. A fit holds the diagonal, so with zeros there the other entries
    are log-odds against staying put.

    Parameters
    ----------
    intercept : array of shape (states, states)
        Each move's log-odds when the inputs are 0.
    coefficients : array of shape (states, states, inputs), or (states, states) for one input
        How much one unit of each input adds to those log-odds.
    inputs : list of str or int, optional
        The names or numbers of the data's inputs that make up x. By default, all of them.
    allowed : array of bool of shape (states, states), optional
        False for a move that cannot happen.
    design : Design or str, optional
        A formula whose columns make up x, in place of `inputs`. A fit with `formulas=` sets it.

    Notes
    -----
    To learn one, give `wonham.fit` the class or `Logit.of(inputs=None, allowed=None)`, whose options are as above.

    Examples
    --------
    >>> chain = wh.Logit([[0, -2], [-2, 0]], [[0, 1], [0, 0]])
    >>> model = wh.HMM(chain, wh.Poisson([1, 5]), states=["calm", "busy"], initial="calm")
    >>> model.filter(wh.Data([1, 3], inputs=[0, 4])).probabilities.round(2)
    array([[1.  , 0.  ],
           [0.06, 0.94]])
    """

    _public = ("at",)
    is_homogeneous = True
    intercept: FloatArray
    coefficients: FloatArray
    inputs: Inputs | None
    allowed: Array | None
    design: Design | None
    _terms: Covariates
    _is_allowed: Array
    _references: FloatArray  # 1 for the move out of each state that the others are measured against

    def __init__(
        self,
        intercept: ArrayLike,
        coefficients: ArrayLike,
        inputs: str | int | Sequence[str | int] | None = None,
        allowed: ArrayLike | None = None,
        design: Design | str | None = None,
    ) -> None:
        for name, array in (("intercept", intercept), ("coefficients", coefficients), ("allowed", allowed)):
            check_matrices(array, name, _MOST_STATES, slice(2))
        intercept = numbers(intercept, "intercept", REAL, [2], "a square matrix of log-odds")
        slopes = numbers(coefficients, "coefficients", REAL, [2, 3], "of shape (states, states, inputs)")
        square = (states := len(intercept), states)
        moves = np.ones(square) if allowed is None else numbers(allowed, "allowed", _FLAG, [2], "a square matrix")
        for name, checked in (("intercept", intercept), ("coefficients", slopes), ("allowed", moves)):
            if checked.shape[:2] != square:
                raise ModelError(f"{name} has the shape {checked.shape}; for {states} states it must begin {square}.")
        if not (leaves := moves.any(axis=1)).all():
            raise ModelError(f"Row {leaves.argmin()} of allowed permits no move; a state that is never left stays put.")
        slopes, is_allowed = slopes.reshape(*square, -1), frozen(moves > 0)
        terms = Covariates.of("transition", inputs, design, slopes.shape)
        vars(self).update(
            intercept=intercept,
            coefficients=slopes,
            inputs=terms.inputs,
            design=terms.design,
            allowed=None if is_allowed.all() else is_allowed,
            is_symmetric=is_allowed.all() and design is None,
            n_states=states,
            n_sums=states**2 * (slopes.shape[2] + 1) * (1 if terms.is_penalised else slopes.shape[2] + 2),
            _terms=terms,
            _is_allowed=is_allowed,
            _references=_references(moves),
        )

    def arguments(self) -> dict[str, Any]:
        return super().arguments() | self._terms.arguments()

    def at(self, inputs: Observations) -> FloatArray:
        """Return the transition matrices at some values of the inputs.

        Parameters
        ----------
        inputs : array, frame or mapping of shape (rows, inputs), or (rows,) for one input
            The values of the covariates.

        Returns
        -------
        array of shape (rows, states, states)

        Examples
        --------
        >>> wh.Logit([[0, -2], [-2, 0]], [[0, 1], [0, 0]]).at([2.0]).round(2)
        array([[[0.5 , 0.5 ],
                [0.12, 0.88]]])
        """
        count = count_rows(inputs, "inputs")
        rows = with_inputs_as(future_rows(1, count, 1, None, inputs), self.inputs if self.design else None)
        weights, _, is_log = self.matrices_into(self.read_inputs(rows, np.zeros(0, np.int64)), np.arange(count))
        return frozen((np.exp(weights) if is_log else weights).reshape(count, self.n_states, self.n_states))

    def possible_moves(self) -> Array:
        return self._is_allowed

    def describe(self) -> ChainDescription:
        matrix = as_shown(special.softmax(self._weights[..., 0], axis=1))
        has_slopes = np.any(self.coefficients, axis=(1, 2))[:, None]
        possible = self._is_allowed & ((matrix > 0) | has_slopes)  # other inputs may open the move
        sources, targets = np.nonzero(possible)
        title, weights = "transition probabilities at inputs of 0", matrix[possible][:, None]
        return ChainDescription(title, sources, targets, weights, **self._terms.described(self.coefficients))

    def read_inputs(self, data: Data, unused: IntArray) -> _Drivers:
        needed = np.ones(data.n_rows, bool)
        needed[unused] = False
        return _Drivers(self._terms.matrix(data, needed, "Logit", _AFTER_A_SHIFT), unused)

    @cached_property
    def _weights(self) -> FloatArray:
        """The intercept and then the coefficients of each move, as [from, to, term]."""
        weights = np.empty((self.n_states, self.n_states, 1 + self.coefficients.shape[2]))
        weights[..., 0], weights[..., 1:] = np.where(self._is_allowed, self.intercept, -np.inf), self.coefficients
        return weights

    def matrices_into(self, inputs: _Drivers, rows: IntArray) -> Matrices:
        if inputs.matrix.groups:
            return self._with_random_intercepts(inputs.matrix, rows)
        weights, rows = self._weights.copy(), np.ascontiguousarray(rows, np.int64)
        weights[..., 0] += self.coefficients @ inputs.origin
        out, room = np.empty((len(rows), self.n_states**2)), aligned(weights.shape[2] + self.n_states)
        arguments = weights, inputs.values, rows, inputs.origin, self.n_states
        if is_log := _softmax.run(*arguments, False, room, out) >= -_LEAST_LOG:
            _softmax.run(*arguments, True, room, out)
        return Matrices(out, np.arange(len(rows)), is_log)

    def row_matrices(self, window: Data) -> Callable[[Row, Row], MatrixTable | None] | None:
        if self.design is not None:
            return None
        count, area = self.coefficients.shape[2], self.n_states**2
        x, values, origin = input_getter(window, self.inputs, count, "Logit"), np.empty(count), np.zeros(count)
        arguments = self._weights, values, np.zeros(1, np.int64), origin, self.n_states, False
        room, table = aligned(count + 1 + self.n_states), one_matrix(np.empty(area), False)

        def into(last: Row, row: Row) -> MatrixTable | None:
            if not are_finite(inputs := x(row.inputs)):
                return None
            values[:] = inputs
            return table if _softmax.run(*arguments, room, table.weights) < -_LEAST_LOG else None

        return into

    def _with_random_intercepts(self, matrix: ModelMatrix, rows: IntArray) -> Matrices:
        # With the rows last, since NumPy is slow along a short axis.
        logs = np.add(matrix.effects(self.coefficients, rows).transpose(1, 2, 0), self._weights[..., :1], order="C")
        logs -= logs.max(axis=1, keepdims=True)
        is_log, weights = bool(logs[self._is_allowed].min(initial=0.0) <= _LEAST_LOG), np.exp(logs)
        totals = weights.sum(axis=1, keepdims=True)
        table = (logs - np.log(totals) if is_log else weights / totals).reshape(self.n_states**2, -1)
        return Matrices(np.ascontiguousarray(table.T), np.arange(len(rows)), is_log)

    def accumulate(
        self, inputs: _Drivers, rows: IntArray, matrices: Matrices, shares: FloatArray, sums: FloatArray
    ) -> None:
        weights = np.exp(matrices.weights) if matrices.is_log else matrices.weights
        if self._terms.is_penalised:  # so many columns have no room for a curvature, which only `m_step` needs
            same_source = np.kron(np.eye(self.n_states), np.ones((self.n_states, self.n_states)))
            surplus = shares - weights * (shares @ same_source)
            sums += np.column_stack([np.ones(len(rows)) @ surplus, inputs.matrix.pull(surplus, rows)]).ravel()
            return
        centre = inputs.matrix.centre_and_spread[0]
        rows, shares = np.ascontiguousarray(rows, np.int64), np.ascontiguousarray(shares)
        room = aligned(3 + len(centre) + 2 * self.n_states + self.n_sums // self.n_states)
        _add_derivatives.run(inputs.values, rows, centre, self.n_states, weights, shares, self._references, room, sums)

    @classmethod
    def initialise(cls, data: Data, states: int, inputs: Any = None, allowed: ArrayLike | None = None) -> Logit:
        names, rows = covariates_to_learn(data, inputs, "Logit")
        if not rows.shape[1]:
            raise DataError("A Logit chain needs covariates: give inputs= (--input).")
        return cls(np.zeros((states, states)), np.zeros((states, states, rows.shape[1])), names, allowed)

    @classmethod
    def of_chain(cls, chain: Fixed, formulas: Formulas) -> Dynamics:
        """Give a fixed chain's moves the formulas that name them, with no effects yet. Its zeros stay zero."""
        check_states(chain.n_states, "A chain with formulas", _MOST_STATES)
        matrix = chain._pattern.dense(chain._weights)
        references, logs = _references(matrix > 0), np.log(np.maximum(matrix, _LEAST_CHANCE / len(matrix)))
        intercept = (logs - (logs * references).sum(axis=1, keepdims=True)) * (matrix > 0)
        moves = moves_parameter(intercept, (references > 0) | (matrix == 0))
        if (design := formulas.design("transition", moves, formulas.data.later_rows())) is None:
            return chain
        return cls(intercept, design.first_coefficients(matrix.shape), allowed=1 * (matrix > 0), design=design)

    def with_formulas(self, formulas: Formulas) -> Dynamics:
        raise ModelError("A Logit chain has covariates already. With a formula for the moves, give a plain matrix.")

    def parameters(self, schedule: StepSchedule) -> dict[str, Parameter]:
        base = moves_parameter(self.intercept, (self._references > 0) | ~self._is_allowed)
        scaling = schedule.inputs.matrix.centre_and_spread
        return {_INTERCEPT: base} | self._terms.parameters(self.coefficients, scaling, base, "intercept")

    def with_parameters(self, values: Mapping[str, FloatArray]) -> Self:
        return self._twin({"intercept": values[_INTERCEPT], "coefficients": self._terms.joined(values)})

    def _by_move(self, sums: FloatArray) -> FloatArray:
        return sums.reshape(self.n_states, self.n_states, -1, self.coefficients.shape[2] + 1)

    def gradient(self, expectations: Expectations, start: Start, schedule: StepSchedule) -> dict[str, FloatArray]:
        centre = 0.0 if self._terms.is_penalised else schedule.inputs.matrix.centre_and_spread[0]
        slope = self._by_move(self.sums(expectations, start, schedule))[:, :, 0]
        return {_INTERCEPT: slope[..., 0]} | self._terms.split(slope[..., 1:] + slope[..., :1] * centre)

    def m_step(
        self, expectations: Expectations, start: Start, schedule: StepSchedule, update: Update, roughly: bool
    ) -> dict[str, FloatArray] | None:
        """Take one step of Newton's method, which need not raise the likelihood."""
        if not roughly or self._terms.is_penalised:
            return None
        inputs, blocks = schedule.inputs, (update.block(_INTERCEPT), update.block(_COEFFICIENTS))
        if blocks not in inputs.freedoms:
            centre, spread = inputs.matrix.centre_and_spread
            inputs.freedoms[blocks] = Freedom(np.dstack(numbered(blocks)), ODDS_UNIT / np.append(1.0, spread), centre)
        sums = self._by_move(expectations.varying_sums)
        lower = sums[:, :, 1:]
        change = inputs.freedoms[blocks].step(np.where(lower == 0, lower.mT, lower), sums[:, :, 0], _LONGEST_STEP)
        return {_INTERCEPT: self.intercept + change[..., 0], _COEFFICIENTS: self.coefficients + change[..., 1:]}

    def started(self, counts: FloatArray, update: Update, schedule: StepSchedule) -> dict[str, FloatArray]:
        """Match the counts' odds at the inputs' centre, softened so that the guess rules nothing out."""
        logs = np.log(counts + 0.02 * counts.sum(axis=1, keepdims=True))
        odds = logs - self.coefficients @ schedule.inputs.matrix.centre_and_spread[0]
        odds += ((self.intercept - odds) * self._references).sum(axis=1, keepdims=True)
        block = update.block(_INTERCEPT)
        return {_INTERCEPT: block.settled(block.pooled(odds) / block.pooled(np.ones(odds.shape)))}


def _references(is_allowed: Array) -> FloatArray:
    """Mark the move that each state's others are measured against: staying put, or else the first that is allowed."""
    return np.eye(len(is_allowed))[(is_allowed * (1 + np.eye(len(is_allowed)))).argmax(axis=1)]


# The kernels have a row of inputs in each lane. A move's terms are 1 and then the inputs less a centre, so that an
# offset in the inputs costs no digits.


@inline
def _read_terms(inputs: Floats, rows: Ints, centre: Floats, terms: Vectors) -> None:
    """Load the terms of the first few rows. A lane that has run out repeats the last."""
    terms[0] = splat(1.0)
    for column in range(len(centre)):
        for lane in range(LANES):
            row = rows[min(lane, len(rows) - 1)]
            scalars(terms)[(column + 1) * LANES + lane] = inputs[row * len(centre) + column] - centre[column]


@Kernel
def _softmax(
    weights: Floats, inputs: Floats, rows: Ints, centre: Floats, states: int, logs: bool, room: Vectors, out: Floats
) -> float:
    """Fill [row, from, to] from weights [from, to, term]. Return the widest log-odds between two moves of a state."""
    width, area, widest = len(centre) + 1, states * states, splat(0.0)
    terms, logits = room, room[width:]
    for first in range(0, len(rows), LANES):
        _read_terms(inputs, rows[first:], centre, terms)
        for source in range(states):
            top, total = splat(-math.inf), splat(0.0)
            for target in range(states):
                move = weights[(source * states + target) * width :]
                odds = splat(move[0])
                for term in range(1, width):
                    odds += terms[term] * move[term]
                logits[target], top = odds, maximum(odds, top)
            for target in range(states):
                odds = logits[target] - top
                widest = maximum(where(odds > -math.inf, 0.0 - odds, 0.0), widest)
                weight = where(odds > _LEAST_LOG, exp(maximum(odds, _LEAST_LOG)), 0.0)
                logits[target], total = odds if logs else weight, total + weight
            scale = log(total) if logs else 1.0 / total
            for target in range(states):
                logits[target] = logits[target] - scale if logs else logits[target] * scale
            for lane in range(min(LANES, len(rows) - first)):
                column, row = scalars(logits)[lane:], out[(first + lane) * area + source * states :]
                for target in range(states):
                    row[target] = column[target * LANES]
    return across_max(widest)


@Kernel
def _add_derivatives(
    inputs: Floats,
    rows: Ints,
    centre: Floats,
    states: int,
    matrices: Floats,
    shares: Floats,
    references: Floats,
    room: Vectors,
    sums: Floats,
) -> None:
    """Add to each move's sums its gradient, and then the lower triangle of a bound on its curvature."""
    width, area = len(centre) + 1, states * states
    size = width * (width + 1)
    terms, chances = room[2:], room[2 + width :]
    moves, totals = chances[states:], chances[2 * states :]
    for source in range(states):
        for at in range(states * size):
            totals[at] = splat(0.0)
        for first in range(0, len(rows), LANES):
            _read_terms(inputs, rows[first:], centre, terms)
            for lane in range(LANES):
                is_live = first + lane < len(rows)
                scalars(room)[lane], scalars(room)[LANES + lane] = lane * area * is_live, is_live
            places, live, leaving, base = room[0], room[1], splat(0.0), splat(0.0)
            for target in range(states):
                at = first * area + source * states + target
                chances[target], moves[target] = gather(matrices[at:], places), gather(shares[at:], places) * live
                leaving, base = leaving + moves[target], base + chances[target] * references[source * states + target]
            for target in range(states):
                if references[source * states + target]:
                    continue
                chance, move = chances[target], totals[target * size :]
                surplus = moves[target] - leaving * chance
                # Gershgorin's bound on the Hessian lets each move step alone. It is exact for two states.
                bend = leaving * chance * (2.0 * (1.0 - chance) - base)
                for i in range(width):
                    move[i], bent = move[i] + surplus * terms[i], move[(i + 1) * width :]
                    for j in range(i + 1):
                        bent[j] = bent[j] + bend * terms[i] * terms[j]
        for at in range(states * size):
            sums[source * states * size + at] += across_sum(totals[at])
