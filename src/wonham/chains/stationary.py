"""A chain in the long run: its communicating classes, its stationary distribution, and the fit of a stationary start.

SciPy is imported only for a chain that is sparse or has impossible moves.
"""

import math
from contextlib import suppress
from functools import lru_cache
from typing import Any

import numpy as np
lazy from scipy.sparse import csr_array, diags_array, linalg
lazy from scipy.sparse.csgraph import connected_components, reverse_cuthill_mckee

from wonham.common.arrays import Array, FloatArray, IntArray, above_zero
from wonham.common.names import Names, listed
from wonham.engine.simd import LANES, Floats, Kernel, load, store
from wonham.errors import ModelError

_MOST_DENSE_STATES = 4096  # the work grows as their cube
_MOST_BAND, _MOST_WORK = 3e7, 3e9  # numbers held, and products taken, to eliminate a sparse chain
_FEW_STATES, _MOST_KEPT = 24, 512
_WORK_A_CALL = 2**25  # products, so that Ctrl-C is noticed
_RESIDUAL = 1e-13
_LEAST = math.ulp(0.0)
_SCORING_HALVINGS, _GRADIENT_HALVINGS = 12, 40
_RARE = 1e-9  # a share of the counts or of the states, below which the curvature is rounding error


def stationary_distribution(moves: Any, states: Names | None = None) -> FloatArray:
    """Return the stationary distribution of a transition matrix or a generator, dense or sparse.

    Only the entries off the diagonal are read.
    """
    count, is_dense = moves.shape[0], isinstance(moves, np.ndarray)
    if is_dense and count > _MOST_DENSE_STATES:
        raise ModelError(
            f"The stationary distribution of a dense matrix is found for up to {_MOST_DENSE_STATES:,} states, "
            f"not {count:,}."
        )
    if is_dense and (moves.all() or (count <= _MOST_KEPT and _is_irreducible((moves > 0).tobytes(), count))):
        return _dense_stationary(moves)
    members, shares = _closed_class(moves, states or Names(None, count, "state")), np.zeros(count)
    if is_dense:
        shares[members] = _dense_stationary(moves[np.ix_(members, members)])
    else:
        shares[members] = _sparse_stationary(moves.tocsr()[members][:, members])
    return shares


def stationary_gradient(generator: FloatArray, stationary: FloatArray, weights: FloatArray) -> FloatArray:
    """Return the gradient of `stationary @ weights` in the generator's entries, as its rows keep their sums.

    The generator of a chain in discrete time is its matrix less the identity.
    """
    return stationary[:, None] * _dense_potentials(generator, stationary, weights)


def potentials(matrix: Any, stationary: FloatArray, weights: FloatArray) -> FloatArray:
    """Solve Poisson's equation for a dense or a sparse transition matrix.

    Entry j is how much more of `weights` a path from state j collects than a stationary one does, plus a constant.
    The gradient of `stationary @ weights` at [i, j] is `stationary[i]` times that entry.
    """
    if isinstance(matrix, np.ndarray):
        return _dense_potentials(matrix - np.eye(len(stationary)), stationary, weights)
    matrix, others = matrix.tocsr(), np.arange(len(stationary)) != stationary.argmax()
    is_narrow = _is_narrow(len(stationary), _narrowest_order(matrix)[1])
    return _solve_sparse(_outflow(matrix), weights - stationary @ weights, others, is_narrow)


def _dense_potentials(generator: FloatArray, stationary: FloatArray, weights: FloatArray) -> FloatArray:
    # Adding the distribution to each row, at the generator's scale, makes the system regular.
    return np.linalg.lstsq(stationary * np.abs(generator).max() - generator, weights)[0]


def stationary_m_step(
    matrix: FloatArray, stationary: FloatArray, counts: FloatArray, first: FloatArray, free: Array
) -> FloatArray:
    """Raise Q(A) = sum(counts * log A) + first @ log(stationary(A)) over the `free` entries of a dense matrix A.

    This takes one step of Fisher scoring, from `matrix` or from the closed form that ignores the start, whichever is
    better. EM converges about as fast with that as with the maximum (Lange's EM gradient algorithm). Where that step
    does not raise Q, as in a chain that barely mixes, it follows the gradient instead.
    """
    movable, counts = matrix * free, counts * free
    held, mass = matrix - movable, movable.sum(axis=1, keepdims=True)
    # A trace of the present matrix keeps the entries without counts positive, and moves no fixed point.
    padded = counts + _RARE * first.sum() * movable
    totals = above_zero(padded.sum(axis=1, keepdims=True))
    closed_form = held + padded * (mass / totals)

    def q_function(candidate: FloatArray, shares: FloatArray) -> float:
        return float(np.vdot(counts, np.log(above_zero(candidate))) + first @ np.log(above_zero(shares)))

    best, shares = q_function(matrix, stationary), stationary_distribution(closed_form)
    if (value := q_function(closed_form, shares)) > best:
        matrix, movable, stationary, best = closed_form, closed_form - held, shares, value
    rows = movable / above_zero(mass)

    def line_search(worth: FloatArray, halvings: int) -> FloatArray | None:
        # Scoring would add movable * slopes to the counts. Dividing for a negative slope has the same fixed points.
        slopes = stationary[:, None] * (worth - (rows @ worth)[:, None])
        weights = (padded + movable * np.maximum(slopes, 0.0)) / (1 - np.minimum(slopes, 0.0) * (mass / totals))
        stepped = held + weights * (mass / above_zero(weights.sum(axis=1, keepdims=True)))
        for _ in range(halvings if np.isfinite(stepped).all() else 0):
            if q_function(stepped, stationary_distribution(stepped)) >= best - 1e-14 * abs(best):
                return stepped
            stepped = (stepped + matrix) / 2
        return None

    stepped = None
    with suppress(np.linalg.LinAlgError):
        worth = _scoring_potentials(matrix, rows, stationary, closed_form, mass**2 / totals, first)
        stepped = line_search(worth, _SCORING_HALVINGS)
    if stepped is None:
        stepped = line_search(potentials(matrix, stationary, first / above_zero(stationary)), _GRADIENT_HALVINGS)
    return matrix if stepped is None else stepped


def _scoring_potentials(
    matrix: FloatArray,
    rows: FloatArray,
    stationary: FloatArray,
    closed_form: FloatArray,
    variances: FloatArray,
    first: FloatArray,
) -> FloatArray:
    """Return the `potentials` of the start's term, as predicted for the end of the step.

    That term's curvature has rank K, so a K x K system gives the step in all K² entries. `rows` are the free entries
    scaled to sum to 1, and `variances` say how far each row's counts let it move.
    """
    identity, column = np.eye(len(matrix)), stationary[:, None]
    fundamental = np.linalg.inv(identity - matrix + stationary)  # turns a change of flow into one of the distribution
    weighted = column**2 * variances * rows
    response = identity * weighted.sum(axis=0) - rows.T @ weighted  # of the flow into each state, to the potentials
    curvature = (fundamental * (first.sum() / np.maximum(stationary, _RARE))) @ fundamental.T
    right = fundamental @ (first / above_zero(stationary)) - curvature @ (stationary @ (closed_form - matrix))
    return np.linalg.solve(identity + curvature @ response, right)


def normalise_rows(weights: FloatArray) -> FloatArray:
    """Scale each row to sum to 1, unless it is all zero."""
    sums = weights.sum(axis=-1, keepdims=True)
    return weights / np.where(sums > 0, sums, 1.0)


# Communicating classes. `moves` is any matrix that is positive where the chain can move.


def source_states(moves: Any) -> Array:
    """Mark the states of the classes that no other leads into. Without transient states, that is all of them."""
    classes, _, targets = _classes(moves)
    return np.bincount(targets, minlength=len(classes))[classes] == 0


@lru_cache(maxsize=16)
def _is_irreducible(possible: bytes, count: int) -> bool:
    """Say whether all the states communicate. Every step of a fit asks about the same zeros."""
    classes = _classes(np.frombuffer(possible, bool).reshape(count, count))[0]
    return bool((classes == classes[0]).all())


def _closed_class(moves: Any, states: Names) -> IntArray:
    """Return the states of the one class that is never left."""
    classes, sources, _ = _classes(moves)
    members = np.flatnonzero(~np.isin(classes, sources))
    members = members[classes[members].argsort(kind="stable")]
    closed = sorted(np.split(members, np.flatnonzero(np.diff(classes[members])) + 1), key=lambda part: part[0])
    if len(closed) > 1:
        shown = [f"{{{listed([states.names[state] for state in part])}}}" for part in closed[:8]]
        raise ModelError(
            f"The stationary distribution is not unique: the chain has {len(closed)} closed classes, "
            f"{', '.join(shown[:-1])} and {shown[-1] if len(closed) <= 8 else 'more'}."
        )
    return closed[0]


def _classes(moves: Any) -> tuple[Array, Array, Array]:
    """Return each state's class, and the classes at the two ends of each move from one class to another."""
    count, possible = moves.shape[0], moves > 0
    if isinstance(moves, np.ndarray) and np.count_nonzero(possible) - possible.trace() == count * (count - 1):
        return np.zeros(count, np.int64), np.zeros(0, np.int64), np.zeros(0, np.int64)
    if isinstance(moves, np.ndarray) and count <= _FEW_STATES:  # SciPy's import and checks would outlast a short fit
        reaches = np.linalg.matrix_power(possible | np.eye(count, dtype=bool), count)
        classes = (reaches & reaches.T).argmax(axis=1)
    else:
        _, classes = connected_components(possible, connection="strong")
    sources, targets = (classes[side] for side in possible.nonzero())
    return classes, sources[sources != targets], targets[sources != targets]


# Grassmann, Taksar and Heyman's elimination, for an irreducible chain. It never subtracts, so it is accurate for chains
# that barely mix. The move from i to j is at `i * stride + j`, and none is longer than `reach`.


def _dense_stationary(moves: FloatArray) -> FloatArray:
    return _eliminate(np.array(moves, np.float64, order="C"), len(moves), stride=len(moves), reach=len(moves))


def _eliminate(moves: FloatArray, states: int, stride: int, reach: int) -> FloatArray:
    """Return the stationary distribution. This overwrites `moves`, whose diagonal is not read."""
    leaving, shares, count = np.empty(states), np.empty(states), 1 + _WORK_A_CALL // (1 + reach * reach)
    for highest in range(states - 1, 0, -count):
        _remove.run(moves, stride, reach, highest, count, leaving)
    _restore.run(moves, stride, reach, leaving, np.empty(states), shares)
    return shares


@Kernel
def _remove(moves: Floats, stride: int, reach: int, highest: int, count: int, leaving: Floats) -> None:
    """Take out `count` states from `highest` down. The moves through each become moves between those that remain."""
    for last in range(highest, max(0, highest - count), -1):
        first, out, total = max(0, last - reach), moves[last * stride :], 0.0
        for target in range(first, last):
            total += out[target]
        leaving[last] = total = max(total, _LEAST)
        for target in range(first, last):
            out[target] /= total
        rest = last - (last - first) % LANES
        for source in range(first, last):
            row = moves[source * stride :]
            entering = row[last]
            if entering > 0.0:
                for target in range(first, rest, LANES):
                    store(row, target, load(row, target) + entering * load(out, target))
                for target in range(rest, last):
                    row[target] += entering * out[target]


@Kernel
def _restore(moves: Floats, stride: int, reach: int, leaving: Floats, exponents: Floats, shares: Floats) -> None:
    """Balance the flow into each state with the flow out. A drift takes the shares far beyond the range of doubles, so
    until the end they are held as mantissas and exponents.
    """
    shares[0], exponents[0], largest, total = 1.0, 0.0, 0.0, 0.0
    for state in range(1, len(shares)):
        top, entering = -1e18, 0.0
        for source in range(max(0, state - reach), state):
            top = max(top, exponents[source]) if moves[source * stride + state] > 0.0 else top
        for source in range(max(0, state - reach), state):
            weight = moves[source * stride + state]
            entering += weight * shares[source] * 2.0 ** (exponents[source] - top) if weight > 0.0 else 0.0
        (inflow, above), (outflow, below) = math.frexp(entering), math.frexp(leaving[state])
        shares[state], exponents[state] = inflow / outflow, top + above - below
        largest = max(largest, exponents[state])
    for state in range(len(shares)):
        shares[state] *= 2.0 ** (exponents[state] - largest)
        total += shares[state]
    for state in range(len(shares)):
        shares[state] /= total


# The balance equations of a sparse chain, solved without a dense matrix.


def _sparse_stationary(moves: Any) -> FloatArray:
    """Eliminate an irreducible chain if its states can be ordered into a narrow band, and otherwise iterate."""
    states, (places, reach) = moves.shape[0], _narrowest_order(moves)
    if _is_narrow(states, reach):
        entries, band = moves.tocoo(), np.zeros(states * (2 * reach + 1))
        band[places[entries.row] * 2 * reach + places[entries.col] + reach] = entries.data
        return _eliminate(band[reach:], states, 2 * reach, reach)[places]
    # Solve for the flow out of each state, which sticky states do not slow down, with that of a busy one set to 1.
    outflow = _outflow(moves)
    rates = outflow.diagonal()
    system, flow = csr_array(outflow.T @ diags_array(1 / rates)), np.ones(states)
    for _ in range(50):
        flow -= system @ flow / 2
    busy = np.arange(states) == flow.argmax()
    shares = np.maximum(_solve_sparse(system, -(system @ busy), ~busy, False) + busy, 0.0) / rates
    return shares / shares.sum()


def _narrowest_order(moves: Any) -> tuple[IntArray, int]:
    """Return a new number for each state, and the longest move under those numbers."""
    renumberings = np.arange(moves.shape[0]), reverse_cuthill_mckee(csr_array(moves + moves.T), True).argsort()
    sources, targets = moves.nonzero()
    reaches = [int(np.abs(places[sources] - places[targets]).max(initial=0)) for places in renumberings]
    return renumberings[reaches[1] < reaches[0]], min(reaches)


def _is_narrow(states: int, reach: int) -> bool:
    return 2 * states * reach <= _MOST_BAND and states * reach**2 <= _MOST_WORK


def _outflow(moves: Any) -> Any:
    """Return the identity less the matrix, keeping the digits that 1 - A[k, k] would lose."""
    leaving = moves - diags_array(moves.diagonal())
    return csr_array(diags_array(leaving.sum(axis=1)) - leaving)


def _solve_sparse(system: Any, right: FloatArray, kept: Any, is_narrow: bool) -> FloatArray:
    """Solve for the equations and unknowns that are `kept`. The other unknowns are 0."""
    system, right, solution = system[kept][:, kept].tocsc(), right[kept], np.zeros(len(kept))
    if is_narrow:
        solution[kept] = linalg.spsolve(system, right) if len(right) else 0.0
        return solution
    # A chain that mixes fast needs no factors. One that mixes slowly has narrow places, which keep its factors sparse.
    for fill in (0, 30):
        factors = linalg.spilu(system, 1e-14, fill, permc_spec="MMD_AT_PLUS_A", diag_pivot_thresh=0) if fill else None
        inverse = factors and linalg.LinearOperator(system.shape, factors.solve)
        found, _ = linalg.gmres(system, right, rtol=_RESIDUAL, restart=60, maxiter=3, M=inverse)
        if np.abs(system @ found - right).sum() <= _RESIDUAL * (np.abs(found).sum() + np.abs(right).sum()):
            solution[kept] = found
            return solution
    raise ModelError("The stationary distribution could not be found in memory proportional to the chain's moves.")
