"""The forward recursion: filtered = predicted * likelihood, then predicted = filtered @ A."""

import math

from wonham.engine.chain import Links
from wonham.engine.evidence import Evidence
from wonham.engine.job import NO_SEAM, Outputs, Pieces, Seams, SerialRoom, entry_of
from wonham.engine.serial.products import sum_product
from wonham.engine.serial.rows import panels_at, score_rows, write_law
from wonham.engine.simd import LANES, LOG_2, Floats, Ints, Kernel, as_vectors, copy, inline, load, log, scalars, splat
from wonham.engine.tables import Table
from wonham.engine.wide import Wide, Wides, narrow, narrow_all, times, unless_faded, wide_exp, widen


@inline
def weigh_rows(evidence: Evidence, states: int, room: SerialRoom, start: int, count: int) -> None:
    """The rows' likelihoods, as mantissas in `room.scores` and `room.exponents`."""
    score_rows(evidence, states, room, start, count)
    scores, exponents = as_vectors(room.scores), as_vectors(room.exponents)
    for i in range(count * states // LANES + 2):
        scores[i], exponents[i] = widen(scores[i]) if evidence.scorer.linear else wide_exp(scores[i])


@inline
def write_logs(law: Wides, mass: float, twos: float, count: int, room: SerialRoom, target: Floats) -> None:
    """The first `count` of log(law / (mass * 2**twos))."""
    for block in range(len(room.predicted)):
        room.plain[block] = log(law[block].mantissa / mass) + (law[block].exponent - twos) * LOG_2
    copy(target, scalars(room.plain), count)


@inline
def forward_piece(
    links: Links,
    table: Table | None,
    evidence: Evidence,
    pieces: Pieces,
    piece: int,
    seams: Seams,
    room: SerialRoom,
    out: Outputs,
) -> float:
    """Returns the piece's log-likelihood. Leaves the prediction for the row after it in `room.predicted`."""
    states, width, blocks = links.states, len(links.log_end), len(links.log_end) // LANES
    start, stop = pieces.starts[piece], pieces.starts[piece] + pieces.lengths[piece]
    entry, after = entry_of(links, pieces, piece, seams), pieces.after[piece]
    for block in range(blocks):
        room.predicted[block] = wide_exp(as_vectors(entry)[block])

    filtered, top, total, mass, twos, shift = room.filtered, 0.0, 1.0, 1.0, 0.0, 0.0
    for first in range(start, stop, room.tile.steps * LANES):
        count = min(room.tile.steps * LANES, stop - first)
        weigh_rows(evidence, states, room, first, count)
        for row in range(first, first + count):
            if len(out.log_predicted):
                write_logs(room.predicted, mass, 0.0, states, room, out.log_predicted[row * states :])
            kept = (row - start) * blocks if out.backward else 0
            filtered = room.filtered[kept:]
            totals = splat(0.0)
            for block in range(blocks):
                at = (row - first) * states + block * LANES
                room.weights[kept + block] = likelihood = Wide(load(room.scores, at), load(room.exponents, at))
                filtered[block] = joint = times(room.predicted[block], likelihood)
                room.plain[block] = plain = narrow(joint, splat(0.0))
                totals += plain
            top, total = unless_faded(totals, filtered, blocks, room.plain)
            panels = panels_at(links.forward, table, room, piece, row - start, False)
            sum_product(panels, filtered, room.plain, top, room.predicted)

            # Impossible data runs on as zeros, with a likelihood of zero at each step.
            twos, shift = twos + top, shift + room.shifts[row - first]
            if len(out.step_log_likelihoods):
                out.step_log_likelihoods[row] = math.log(total / mass) + top * LOG_2 + room.shifts[row - first]
            mass = total if total > 0.0 else 1.0
            if len(out.filtered):
                for block in range(blocks):
                    room.plain[block] = room.plain[block] * (1.0 / mass)
                write_law(evidence, states, scalars(room.plain), out.filtered, row)
            if len(out.log_filtered):
                write_logs(filtered, mass, top, states, room, out.log_filtered[row * states :])

    if after != NO_SEAM:
        write_logs(room.predicted, mass, 0.0, width, room, seams.delivered_prediction[after * width :])
        return math.log(total) + twos * LOG_2 + shift
    for block in range(blocks):
        room.joint[block] = times(filtered[block], wide_exp(as_vectors(links.log_end)[block]))
    end_top, ending = narrow_all(room.joint, blocks, room.plain)
    if len(out.step_log_likelihoods):
        out.step_log_likelihoods[stop - 1] += math.log(ending / mass) + (end_top - top) * LOG_2
    return math.log(ending) + (twos + (end_top - top)) * LOG_2 + shift


@Kernel
def forward(
    links: Links,
    table: Table | None,
    evidence: Evidence,
    pieces: Pieces,
    chosen: Ints,
    seams: Seams,
    room: SerialRoom,
    out: Outputs,
    totals: Floats,
) -> None:
    for i in range(len(chosen)):
        totals[chosen[i]] = forward_piece(links, table, evidence, pieces, chosen[i], seams, room, out)
