"""The forward recursion: filtered = predicted * likelihood, then predicted = filtered @ A."""

import math

from wonham.engine.chain import Links
from wonham.engine.evidence import Evidence, report, score, write_rows
from wonham.engine.job import NO_SEAM, LaneRoom, Outputs, Pieces, Seams
from wonham.engine.lanes.group import enter, step_forward
from wonham.engine.limits import TRUSTED
from wonham.engine.simd import (
    LANES,
    LOG_2,
    Floats,
    Ints,
    Kernel,
    Vectors,
    as_vectors,
    binary_exponent,
    inline,
    log,
    minimum,
    power_of_two,
    scalars,
    splat,
    where,
)
from wonham.engine.tables import Table, floored


@inline
def _floor(weights: Vectors, count: int, is_log: bool, target: Vectors) -> None:
    for i in range(count):
        target[i] = floored(weights[i], is_log)


@inline
def ending(links: Links, filtered: Floats, end: Floats) -> float:
    total = 0.0
    for state in range(links.states):
        total += filtered[state * LANES] * end[state]
    return total


@inline
def forward_group(
    links: Links,
    table: Table | None,
    evidence: Evidence,
    pieces: Pieces,
    group: Ints,
    seams: Seams,
    room: LaneRoom,
    out: Outputs,
    totals: Floats,
) -> None:
    """Run the first LANES pieces of `group`. Leaves the end weights in `room.end`."""
    states, tile, width = links.states, room.tile, len(links.log_end)
    live = enter(links, table, pieces, group, seams, room)
    _floor(room.current, states, True, room.current)
    _floor(as_vectors(links.log_end), width // LANES, True, room.end)

    # The laws are rescaled by powers of two, which is exact and needs neither a division nor a logarithm.
    predicted, scale, carried = room.current, splat(1.0), splat(1.0)
    twos, shift, least = splat(0.0), splat(0.0), splat(1.0)
    for first in range(0, tile.lengths[0], tile.steps):
        steps = min(tile.steps, tile.lengths[0] - first)
        score(evidence, states, tile, first, steps)
        _floor(tile.scores, steps * states, not evidence.scorer.linear, tile.scores)

        for step in range(steps):
            kept = (first + step) * states if out.backward else 0
            likelihood, filtered = tile.scores[step * states :], room.filtered[kept:]
            total = splat(0.0)
            for state in range(states):
                filtered[state] = predicted[state] * (likelihood[state] * scale)
                total += filtered[state]
            predicted = room.predicted[kept:]
            step_forward(links, table, room, first + step, filtered, predicted, False)
            for state in range(states if links.bridge else 0):
                predicted[state] = predicted[state] + total * links.bridge

            least = least_so_far = minimum(total, least)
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
                trusted = (least_so_far if seam == NO_SEAM else least)[live] >= TRUSTED and mass >= TRUSTED
                totals[group[live]] = math.log(mass) + twos[live] * LOG_2 + shift[live] if trusted else math.nan

            exponent = binary_exponent(total)
            scale = power_of_two(0.0 - exponent)
            twos, carried = twos + exponent, total * scale

        if len(out.filtered):
            report(evidence, states, tile.scores, steps)
            write_rows(tile.scores, evidence.reported, tile, first, steps, out.filtered, tile.starts, 0)
        if len(out.step_log_likelihoods):
            write_rows(tile.shifts, 1, tile, first, steps, out.step_log_likelihoods, tile.starts, 0)


@Kernel
def forward(
    links: Links,
    table: Table | None,
    evidence: Evidence,
    pieces: Pieces,
    chosen: Ints,
    seams: Seams,
    room: LaneRoom,
    out: Outputs,
    totals: Floats,
) -> None:
    for first in range(0, len(chosen), LANES):
        forward_group(links, table, evidence, pieces, chosen[first:], seams, room, out, totals)
