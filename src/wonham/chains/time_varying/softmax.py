"""Kernels for a multinomial logit out of each state, with a row of inputs in each lane.

A move's terms are 1 and then the inputs less a centre, so that no offset of theirs costs digits.
"""

import math

from wonham.engine.simd import (
    LANES,
    Floats,
    Ints,
    Kernel,
    Vectors,
    across_max,
    across_sum,
    exp,
    gather,
    inline,
    log,
    maximum,
    scalars,
    splat,
    where,
)

LEAST_LOG = -700.0  # of a probability that a double holds in full


@inline
def _read_terms(inputs: Floats, rows: Ints, centre: Floats, terms: Vectors) -> None:
    """Of the first few rows. A lane that has run out repeats the last."""
    terms[0] = splat(1.0)
    for column in range(len(centre)):
        for lane in range(LANES):
            row = rows[min(lane, len(rows) - 1)]
            scalars(terms)[(column + 1) * LANES + lane] = inputs[row * len(centre) + column] - centre[column]


@Kernel
def softmax(
    weights: Floats, inputs: Floats, rows: Ints, centre: Floats, states: int, logs: bool, room: Vectors, out: Floats
) -> float:
    """Fill [row, from, to] from weights [from, to, term]. Returns the widest log-odds between two moves of a state."""
    width, area, widest = len(centre) + 1, states * states, splat(0.0)
    terms, law = room, room[width:]
    for first in range(0, len(rows), LANES):
        _read_terms(inputs, rows[first:], centre, terms)
        for source in range(states):
            top, total = splat(-math.inf), splat(0.0)
            for target in range(states):
                own = weights[(source * states + target) * width :]
                odds = splat(own[0])
                for term in range(1, width):
                    odds += terms[term] * own[term]
                law[target], top = odds, maximum(odds, top)
            for target in range(states):
                odds = law[target] - top
                widest = maximum(where(odds > -math.inf, 0.0 - odds, 0.0), widest)
                weight = where(odds > LEAST_LOG, exp(maximum(odds, LEAST_LOG)), 0.0)
                law[target], total = odds if logs else weight, total + weight
            scale = log(total) if logs else 1.0 / total
            for target in range(states):
                law[target] = law[target] - scale if logs else law[target] * scale
            for lane in range(min(LANES, len(rows) - first)):
                column, row = scalars(law)[lane:], out[(first + lane) * area + source * states :]
                for target in range(states):
                    row[target] = column[target * LANES]
    return across_max(widest)


@Kernel
def add_derivatives(
    inputs: Floats,
    rows: Ints,
    centre: Floats,
    states: int,
    laws: Floats,
    shares: Floats,
    bases: Floats,
    room: Vectors,
    sums: Floats,
) -> None:
    """Add to [from, to] the gradient, and then the lower triangle of a curvature. `bases` marks the reference moves."""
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
                chances[target], moves[target] = gather(laws[at:], places), gather(shares[at:], places) * live
                leaving, base = leaving + moves[target], base + chances[target] * bases[source * states + target]
            for target in range(states):
                if bases[source * states + target]:
                    continue
                chance, own = chances[target], totals[target * size :]
                surplus = moves[target] - leaving * chance
                # Gershgorin's bound on the Hessian lets each move step alone. It is exact for two states.
                bend = leaving * chance * (2.0 * (1.0 - chance) - base)
                for i in range(width):
                    own[i], bent = own[i] + surplus * terms[i], own[(i + 1) * width :]
                    for j in range(i + 1):
                        bent[j] = bent[j] + bend * terms[i] * terms[j]
        for at in range(states * size):
            sums[source * states * size + at] += across_sum(totals[at])
