"""Bridges let the lanes run a chain that never forgets its start, such as one that only moves from left to right.

A bridge is a move of tiny weight in the place of an impossible one, and with bridges the chain forgets. The likelihood
is a polynomial in their weight with no negative term, so making them 1e30 times stronger shows how much they carry: if
that adds under a nat, the weak ones carry under 2e-30 of the whole. A best path that crossed one would gain 69 nats.
"""

from collections.abc import Callable

import numpy as np

from wonham.arrays import FloatArray
from wonham.engine.chain import NO_FLOATS, Chain
from wonham.engine.job import Outputs, Sums
from wonham.engine.pattern import Pattern
from wonham.engine.trellis import Trellis

WEAK, _STRONG = 1e-75, 1e-45
_CARRIED = 2 * WEAK / _STRONG
_ROUNDING = 1e-13
_MOST_STATES = 48  # bridges fill the matrix, so a larger chain loses more than the lanes gain


def takes_bridges(chain: Chain) -> bool:
    if not isinstance(chain.weights, np.ndarray) or chain.is_log or chain.end is not None:
        return False
    return chain.states <= _MOST_STATES and (not chain.pattern.is_full or chain.weights.min() < WEAK)


def bridged(trellis: Trellis, strength: float) -> Trellis:
    chain = trellis.chain
    assert isinstance(chain.weights, np.ndarray)
    weights = np.maximum(chain.pattern.dense(chain.weights), strength).ravel()
    return trellis._replace(chain=Chain(chain.initial, Pattern.full(chain.states), weights, None, chain.owners))


def across_bridges(
    sweep: Callable[[Trellis, Outputs], FloatArray], trellis: Trellis, out: Outputs
) -> FloatArray | None:
    """What `sweep` would return for the trellis itself, or None if the bridges bear on the answer."""
    # A bridge may carry the filter for a while and still come to nothing, so a filter is checked at every row.
    by_row = len(out.filtered) or len(out.step_log_likelihoods)
    strong_steps = np.empty(trellis.rows) if by_row else NO_FLOATS
    steps = out.step_log_likelihoods if len(out.step_log_likelihoods) else np.empty_like(strong_steps)
    chain, sums = trellis.chain, out.sums
    if len(sums.first):
        sums = Sums(np.zeros(chain.states**2), *map(np.zeros_like, sums[1:]))

    strong = sweep(bridged(trellis, _STRONG), Outputs(step_log_likelihoods=strong_steps))
    totals = sweep(bridged(trellis, WEAK), out._replace(step_log_likelihoods=steps, sums=sums))
    if not (strong < totals + 1 - _ROUNDING * np.abs(totals)).all():
        return None
    if by_row and np.subtract(strong_steps, steps, out=strong_steps).cumsum(out=strong_steps).max() >= 1:
        return None

    for laws in (out.filtered, out.smoothed):
        laws *= laws > _CARRIED  # so that what is impossible is exactly zero
    if len(sums.first):
        assert isinstance(chain.weights, np.ndarray)
        moves = chain.pattern.weights(sums.moves.reshape(chain.states, -1)) * np.minimum(chain.weights / WEAK, 1.0)
        for total, part in zip(out.sums, (moves, *sums[1:]), strict=True):
            total += part
    return totals
