"""Checking what a user gives to `Rates`."""

from typing import Any

import numpy as np

from wonham.chains.sizes import check_matrices, check_states
from wonham.common.arrays import FloatArray, IntArray, frozen
from wonham.errors import ModelError
from wonham.parameters import REAL, ROUNDING, numbers, whole_number

MOST_STATES = 256  # each gap costs the cube


def allowed_jumps(allowed: Any, states: int) -> FloatArray:
    """1 for each jump that a search may use."""
    check_states(states, "A chain in continuous time", MOST_STATES)
    check_matrices(allowed, "allowed", MOST_STATES)
    flags = np.ones((states, states)) if allowed is None else numbers(allowed, "allowed", REAL, [2], "a square matrix")
    if flags.shape != (states, states):
        raise ModelError(f"allowed has the shape {flags.shape}; for {states} states it must be {(states, states)}.")
    return (flags != 0) * (1 - np.eye(states))


def jump_rates(generator: Any) -> FloatArray:
    """The entries off the diagonal. Those on it are checked, and from then on follow from the others."""
    check_matrices(generator, "generator", MOST_STATES)
    if hasattr(generator, "toarray"):
        generator = generator.toarray()
    matrix = numbers(generator, "generator", REAL, [2], "a square matrix of rates")
    if matrix.shape[1] != (states := len(matrix)):
        raise ModelError(f"generator must be a square matrix of rates, but its shape is {matrix.shape}.")
    rates = np.where(np.eye(states, dtype=bool), 0.0, matrix)
    if len(negative := np.argwhere(rates < 0)):
        i, j = negative[0]
        raise ModelError(f"generator[{i}, {j}] is {rates[i, j]:.12g}; a rate of jumping must be at least 0.")
    with np.errstate(over="ignore"):
        sums, leaving = matrix.sum(axis=1), rates.sum(axis=1)
        if (off := (np.abs(sums) > ROUNDING * leaving) | (leaving == np.inf)).any():
            row, hint = off.argmax(), ""
            if (np.abs(matrix.sum(axis=0)) <= ROUNDING * rates.sum(axis=0)).all():
                hint = " Its columns do sum to 0, so transpose it: each state has a row."
            elif (np.abs(sums - 1) <= ROUNDING).all():
                hint = " These are probabilities: give them to HMM as they are, without Rates."
            raise ModelError(
                f"Row {row} of the generator sums to {sums[row]:.6g}; it must sum to 0, "
                f"with {0 - leaving[row]:.6g} on the diagonal.{hint}"
            )
    return frozen(rates)


def checked_effects(coefficients: Any, centre: Any, rates: FloatArray) -> tuple[FloatArray | None, FloatArray | None]:
    if coefficients is None:
        if centre is not None:
            raise ModelError("centre= is for rates that have coefficients=.")
        return None, None
    check_matrices(coefficients, "coefficients", MOST_STATES, slice(2))
    shape = f"of shape {(*rates.shape, 'covariates')}".replace("'", "")
    slopes = numbers(coefficients, "coefficients", REAL, [2, 3], shape)
    if slopes.shape[:2] != rates.shape:
        raise ModelError(f"coefficients must be {shape}, but its shape is {slopes.shape}.")
    slopes = frozen(slopes.reshape(*rates.shape, -1) * (rates > 0)[..., None] + 0.0)
    if centre is None:
        return slopes, None
    middle = numbers(centre, "centre", REAL, [0, 1], "a number for each covariate").reshape(-1)
    if len(middle) != slopes.shape[2]:
        raise ModelError(f"centre has {len(middle)} entries, but there are {slopes.shape[2]} covariate(s).")
    return slopes, middle


def exact_states(exact: Any, rates: FloatArray) -> IntArray:
    absorbing = np.flatnonzero(~rates.any(axis=1))
    if exact is None or exact is False:
        return absorbing[:0]
    if exact is True:
        if not len(absorbing):
            raise ModelError("exact= is for absorbing states, and no row of the generator is all zeros.")
        return absorbing
    given = exact if isinstance(exact, list | tuple | np.ndarray) else [exact]
    states = [whole_number(state, "A state's position in exact", 0, len(rates) - 1) for state in given]
    if odd := [state for state in states if state not in absorbing]:
        raise ModelError(f"exact= is for absorbing states, and row {odd[0]} of the generator is not all zeros.")
    return np.unique(np.array(states, np.int64))
