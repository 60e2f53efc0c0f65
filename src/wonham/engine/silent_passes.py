"""The part of a product that passes through the silent nodes, one move at a time (see `silent`)."""

import math

import numpy as np

from wonham.engine.chain import SILENT_FIELDS, Panels
from wonham.engine.limits import LOWEST
from wonham.engine.simd import LANES, Floats, Vectors, inline, maximum, scalars, splat
from wonham.engine.wide import Wides, floored, narrow, widen

_HEADROOM, _DEEPEST = 64, 400
_HALVINGS = np.append(0.5 ** np.arange(-_HEADROOM, _DEEPEST), 0.0)
# Scaling every sum would make each node wait for the last, so a mantissa may drift this far.
_LEAST_MANTISSA, _MOST_MANTISSA = 2.0**-8, 2.0**8


@inline
def _halved(times: float) -> float:
    """2**-times for a whole number of times, or 0 if that is negligible."""
    return _HALVINGS[np.uint64(min(times, _DEEPEST) + _HEADROOM)]


@inline
def _place(node: float) -> int:
    """Where a node's mantissa is among wide numbers. Its exponent is LANES further on."""
    return int(node) + (int(node) & -LANES)


@inline
def pass_silent_sums(panels: Panels, source: Wides, plain: Vectors, top: float) -> None:
    """Give each silent node the sum over the moves into it. It has unlimited range, however long the run of them."""
    moves, numbers, move = panels.silent, scalars(source), 0
    while move < len(moves):
        target, at = moves[move], _place(moves[move + 1])
        total, exponent = numbers[at] * moves[move + 2], max(numbers[at + LANES] + moves[move + 3], LOWEST)
        move += SILENT_FIELDS
        while move < len(moves) and moves[move] == target:
            at = _place(moves[move + 1])
            term, its_exponent = numbers[at] * moves[move + 2], numbers[at + LANES] + moves[move + 3]
            larger = max(exponent, its_exponent)
            total, exponent = total * _halved(larger - exponent) + term * _halved(larger - its_exponent), larger
            move += SILENT_FIELDS
        if exponent == LOWEST or not _LEAST_MANTISSA < total < _MOST_MANTISSA:
            scaled = widen(splat(total * (exponent > LOWEST)))
            total, exponent = scaled.mantissa[0], scaled.exponent[0] + exponent
        at = _place(target)
        numbers[at], numbers[at + LANES] = total, exponent
    for block in range(panels.emitting // LANES, len(panels.bounds) - 1):
        plain[block] = narrow(source[block], splat(top))


@inline
def pass_silent_maxima(panels: Panels, source: Floats) -> None:
    """Give each silent node the best score over the moves into it."""
    moves = panels.silent
    for move in range(0, len(moves), SILENT_FIELDS):
        target = int(moves[move])
        source[target] = max(source[target], source[int(moves[move + 1])] + moves[move + 2])


@inline
def pass_silent_lanes(panels: Panels, source: Vectors, maximises: bool) -> None:
    """Either pass, in all the lanes at once. A sum is floored at each node, as the underflow rule requires."""
    moves = panels.silent
    for move in range(0, len(moves), SILENT_FIELDS):
        target = int(moves[move])
        if maximises:
            source[target] = maximum(source[target], source[int(moves[move + 1])] + moves[move + 2])
        else:
            source[target] = floored(source[target] + source[int(moves[move + 1])] * moves[move + 2], False)


@inline
def count_silent(panels: Panels, ratios: Wides, filtered: Wides, top: float, factor: float, counts: Floats) -> None:
    """Add to the count of each move out of a silent node, which the backward panels list as a move into it."""
    moves, later, earlier = panels.silent, scalars(ratios), scalars(filtered)
    for move in range(0, len(moves), SILENT_FIELDS):
        source, target = _place(moves[move]), _place(moves[move + 1])
        exponent = earlier[source + LANES] + moves[move + 3] + later[target + LANES]
        counts[move // SILENT_FIELDS] += (
            factor * earlier[source] * moves[move + 2] * later[target] * _halved(top - exponent)
        )


@inline
def clear_silent(panels: Panels, source: Wides) -> None:
    """Take out the weights that a product left in the silent nodes."""
    for move in range(0, len(panels.silent), SILENT_FIELDS):
        at = _place(panels.silent[move])
        scalars(source)[at], scalars(source)[at + LANES] = 1.0, -math.inf
