"""The balance equations of a sparse chain, solved without a dense matrix."""

from typing import Any

import numpy as np
from scipy.sparse import csr_array, diags_array, linalg
from scipy.sparse.csgraph import reverse_cuthill_mckee

from wonham.chains.elimination import eliminated
from wonham.common.arrays import FloatArray, IntArray
from wonham.errors import ModelError

_MOST_BAND, _MOST_WORK = 3e7, 3e9  # numbers held, and products taken
_RESIDUAL = 1e-13


def _narrowest(moves: Any) -> tuple[IntArray, int]:
    """A new number for each state, and the longest move under those numbers."""
    renumberings = np.arange(moves.shape[0]), reverse_cuthill_mckee(csr_array(moves + moves.T), True).argsort()
    sources, targets = moves.nonzero()
    reaches = [int(np.abs(places[sources] - places[targets]).max(initial=0)) for places in renumberings]
    return renumberings[reaches[1] < reaches[0]], min(reaches)


def _is_narrow(states: int, reach: int) -> bool:
    return 2 * states * reach <= _MOST_BAND and states * reach**2 <= _MOST_WORK


def balanced(moves: Any) -> FloatArray:
    """The stationary law of an irreducible chain."""
    states, (places, reach) = moves.shape[0], _narrowest(moves)
    if _is_narrow(states, reach):
        entries, band = moves.tocoo(), np.zeros(states * (2 * reach + 1))
        band[places[entries.row] * 2 * reach + places[entries.col] + reach] = entries.data
        return eliminated(band[reach:], states, 2 * reach, reach)[places]
    # Solve for the flow out of each state, which sticky states do not slow down, with that of a busy one set to 1.
    outflow = _outflow(moves)
    rates = outflow.diagonal()
    system, flow = csr_array(outflow.T @ diags_array(1 / rates)), np.ones(states)
    for _ in range(50):
        flow -= system @ flow / 2
    busy = np.arange(states) == flow.argmax()
    law = np.maximum(_solved(system, -(system @ busy), ~busy, False) + busy, 0.0) / rates
    return law / law.sum()


def potentials(moves: Any, law: FloatArray, weights: FloatArray) -> FloatArray:
    """How much more of `weights` a path from each state collects than the stationary law does, plus a constant."""
    others, is_narrow = np.arange(len(law)) != law.argmax(), _is_narrow(len(law), _narrowest(moves)[1])
    return _solved(_outflow(moves), weights - law @ weights, others, is_narrow)


def _outflow(moves: Any) -> Any:
    """The identity less the matrix, without the digits that 1 - A[k, k] would lose."""
    leaving = moves - diags_array(moves.diagonal())
    return csr_array(diags_array(leaving.sum(axis=1)) - leaving)


def _solved(system: Any, right: FloatArray, kept: Any, is_narrow: bool) -> FloatArray:
    """The equations and unknowns that are `kept`; the other unknowns are 0."""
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
    raise ModelError("The stationary law of this chain could not be found in memory proportional to its moves.")
