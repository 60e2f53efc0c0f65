"""Grassmann, Taksar and Heyman's elimination, which finds the stationary law of an irreducible chain.

It never subtracts, so it is accurate for chains that barely mix. The move from i to j is at `i * stride + j`, and none
is longer than `reach`; a dense matrix is the widest band.
"""

import math

import numpy as np

from wonham.common.arrays import FloatArray
from wonham.engine.simd import LANES, Floats, Kernel, load, store

_WORK_A_CALL = 2**25  # products, so that Ctrl-C is noticed
_LEAST = math.ulp(0.0)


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
def _restore(moves: Floats, stride: int, reach: int, leaving: Floats, exponents: Floats, law: Floats) -> None:
    """Balance the flow into each state with the flow out. A drift takes the law far beyond the range of doubles, so
    until the end it is held as mantissas and exponents.
    """
    law[0], exponents[0], largest, total = 1.0, 0.0, 0.0, 0.0
    for state in range(1, len(law)):
        top, entering = -1e18, 0.0
        for source in range(max(0, state - reach), state):
            top = max(top, exponents[source]) if moves[source * stride + state] > 0.0 else top
        for source in range(max(0, state - reach), state):
            weight = moves[source * stride + state]
            entering += weight * law[source] * 2.0 ** (exponents[source] - top) if weight > 0.0 else 0.0
        (inflow, above), (outflow, below) = math.frexp(entering), math.frexp(leaving[state])
        law[state], exponents[state] = inflow / outflow, top + above - below
        largest = max(largest, exponents[state])
    for state in range(len(law)):
        law[state] *= 2.0 ** (exponents[state] - largest)
        total += law[state]
    for state in range(len(law)):
        law[state] /= total


def eliminated(moves: FloatArray, states: int, stride: int, reach: int) -> FloatArray:
    """The stationary law. Overwrites `moves`, whose diagonal is not read."""
    leaving, law, count = np.empty(states), np.empty(states), 1 + _WORK_A_CALL // (1 + reach * reach)
    for highest in range(states - 1, 0, -count):
        _remove.run(moves, stride, reach, highest, count, leaving)
    _restore.run(moves, stride, reach, leaving, np.empty(states), law)
    return law
