"""The forward recursion: filtered = predicted * likelihood, then predicted = filtered @ A."""

import math

from wonham.engine.chain import Links
from wonham.engine.evidence import Evidence, score, write_rows
from wonham.engine.job import NO_SEAM, LaneRoom, Outputs, Pieces, Seams
from wonham.engine.lanes.group import enter
from wonham.engine.lanes.products import sum_product
from wonham.engine.limits import FLOOR, LOG_FLOOR, TRUSTED
from wonham.engine.simd import (
    LANES,
    LOG_2,
    Floats,
    Ints,
    Kernel,
    Vectors,
    as_vectors,
    binary_exponent,
    exp,
    inline,
    log,
    maximum,
    minimum,
    power_of_two,
    scalars,
    splat,
    where,
)


@inline
def _floored_exp(logs: Vectors, count: int, target: Vectors) -> None:
    for i in range(count):
        target[i] = where(logs[i] > -math.inf, exp(maximum(logs[i], LOG_FLOOR)), 0.0)


@inline
def ending(links: Links, filtered: Floats, end: Floats) -> float:
    total = 0.0
    for state in range(links.states):
        total += filtered[state * LANES] * end[state]
    return total


@inline
def forward_group(
    links: Links,
    evidence: Evidence,
    pieces: Pieces,
    group: Ints,
    seams: Seams,
    room: LaneRoom,
    out: Outputs,
    totals: Floats,
) -> None:
    """Run the first LANES pieces of `group`. Leaves the end weights in `room.end`."""
    states, tile, width = links.states, room.tile, len(links.log_initial)
    live = enter(links, pieces, group, seams, room)
    _floored_exp(room.current, states, room.current)
    _floored_exp(as_vectors(links.log_end), width // LANES, room.end)

    # The laws are rescaled by powers of two, which is exact and needs neither a division nor a logarithm.
    predicted, scale, carried = room.current, splat(1.0), splat(1.0)
    twos, shift, least = splat(0.0), splat(0.0), splat(1.0)
    for first in range(0, tile.lengths[0], tile.steps):
        steps = min(tile.steps, tile.lengths[0] - first)
        score(evidence, states, tile, first, steps)
        if evidence.scorer.linear:
            for i in range(steps * states):
                tile.scores[i] = where(tile.scores[i] > 0.0, maximum(tile.scores[i], FLOOR), 0.0)
        else:
            _floored_exp(tile.scores, steps * states, tile.scores)

        for step in range(steps):
            kept = (first + step) * states if out.backward else 0
            likelihood, filtered = tile.scores[step * states :], room.filtered[kept:]
            total = splat(0.0)
            for state in range(states):
                filtered[state] = predicted[state] * (likelihood[state] * scale)
                total += filtered[state]
            predicted = room.predicted[kept:]
            sum_product(links.forward, filtered, predicted)

            least = minimum(total, least)
            for state in range(states):
                least = minimum(where(predicted[state] > 0.0, predicted[state], 1.0), least)
            shift += tile.shifts[step]
            if len(out.filtered):
                inverse = 1.0 / total
                for state in range(states):
                    likelihood[state] = filtered[state] * inverse
            if len(out.step_log_likelihoods):
                tile.shifts[step] += log(total / carried)

            while live and tile.lengths[live - 1] == first + step + 1:
                live -= 1
                mass, seam = total[live], pieces.after[group[live]]
                if seam == NO_SEAM:
                    mass = ending(links, scalars(filtered)[live:], scalars(room.end))
                    if len(out.step_log_likelihoods):
                        scalars(tile.shifts)[step * LANES + live] += math.log(mass / total[live])
                else:
                    for state in range(states):
                        weight = scalars(predicted)[state * LANES + live]
                        seams.delivered_prediction[seam * width + state] = math.log(weight / mass)
                trusted = least[live] >= TRUSTED and mass >= TRUSTED
                totals[group[live]] = math.log(mass) + twos[live] * LOG_2 + shift[live] if trusted else math.nan

            exponent = binary_exponent(total)
            scale = power_of_two(0.0 - exponent)
            twos, carried = twos + exponent, total * scale

        if len(out.filtered):
            write_rows(tile.scores, states, tile, first, steps, out.filtered, 0)
        if len(out.step_log_likelihoods):
            write_rows(tile.shifts, 1, tile, first, steps, out.step_log_likelihoods, 0)


@Kernel
def forward(
    links: Links,
    evidence: Evidence,
    pieces: Pieces,
    chosen: Ints,
    seams: Seams,
    room: LaneRoom,
    out: Outputs,
    totals: Floats,
) -> None:
    for first in range(0, len(chosen), LANES):
        forward_group(links, evidence, pieces, chosen[first:], seams, room, out, totals)
