"""The forward recursion. For each row t, with e[t] the likelihood of the row in each state:

    filtered[t]      = predicted[t] * e[t] / c[t],   where c[t] makes the sum 1
    predicted[t + 1] = filtered[t] @ A

The log-likelihood is the sum of log c[t]. To save a division and a logarithm at every row, the vectors are not scaled
to sum to 1 but by a power of two, which is exact, and the exponents are added up.
"""

import math

from wonham.engine.arguments import NO_SEAM, LaneWorkspace, Outputs, Pieces, Seams, first_prediction
from wonham.engine.chain import PackedChain
from wonham.engine.evidence import Evidence, score, write_reported, write_rows
from wonham.engine.lanes.products import step_forward
from wonham.engine.lanes.raising import has_faded, is_sound_at_seam, raise_predictions, start_excess
from wonham.engine.limits import FLOOR, NEGLIGIBLE, TRUSTED
from wonham.engine.matrix_table import MatrixTable
from wonham.engine.simd import (
    LANES,
    LOG_2,
    Floats,
    Ints,
    Kernel,
    Vectors,
    any_lane,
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
from wonham.engine.wide import floored


@inline
def forward_group(
    chain: PackedChain,
    table: MatrixTable | None,
    evidence: Evidence,
    pieces: Pieces,
    group: Ints,
    seams: Seams,
    work: LaneWorkspace,
    out: Outputs,
    totals: Floats,
) -> float:
    """Run the first LANES pieces of `group`, and leave the end weights in `work.end`.

    Returns the least probability that is worth reporting.
    """
    states, tile, width = chain.states, work.tile, len(chain.log_end)
    running = fill_lanes(chain, table, pieces, group, seams, work)
    has_excess = start_excess(work.current, states, work.excess) and chain.may_raise
    cutoff = NEGLIGIBLE if has_excess else FLOOR
    _floor(work.current, states, True, work.current)
    _floor(as_vectors(chain.log_end), width // LANES, True, work.end)

    predicted, scale, previous_total = work.current, splat(1.0), splat(1.0)
    exponents, shifts, least = splat(0.0), splat(0.0), splat(1.0)
    for first in range(0, tile.lengths[0], tile.steps):
        steps = min(tile.steps, tile.lengths[0] - first)
        score(evidence, states, tile, first, steps, True)
        has_excess = has_excess and not has_faded(predicted, states, work.excess)

        for step in range(steps):
            kept = (first + step) * states if out.backward else 0
            likelihood, filtered = tile.scores[step * states :], work.filtered[kept:]

            # filtered = predicted * likelihood
            total = splat(0.0)
            for state in range(states):
                filtered[state] = predicted[state] * (likelihood[state] * scale)
                total += filtered[state]

            # predicted = filtered @ A
            predicted = work.predicted[kept:]
            step_forward(chain, table, work, first + step, filtered, predicted, False)

            # The least positive sum says whether plain doubles can be trusted.
            least, lowest, had_excess = minimum(total, least), splat(1.0), has_excess
            if has_excess:
                owed = splat(0.0)
                for state in range(states):
                    work.filtered_excess[state] = work.excess[state] * (likelihood[state] * scale)
                    owed += work.filtered_excess[state]
                step_forward(chain, table, work, first + step, work.filtered_excess, work.excess, False)
                least = where(owed <= NEGLIGIBLE * total, least, 0.0)
            else:
                for state in range(states):
                    lowest = minimum(where(predicted[state] > 0.0, predicted[state], 1.0), lowest)
            if has_excess or (chain.may_raise and any_lane(lowest < TRUSTED)):
                raise_predictions(predicted, states, work.excess)
                has_excess, cutoff, lowest = True, NEGLIGIBLE, splat(1.0)
            least_so_far, least = least, minimum(lowest, least)

            # The row's outputs take the place of its scores in the tile.
            shifts += tile.shifts[step]
            if len(out.filtered):
                inverse = 1.0 / total
                for state in range(states):
                    likelihood[state] = filtered[state] * inverse
                for state in range(states if had_excess else 0):
                    likelihood[state] = where(likelihood[state] > NEGLIGIBLE, likelihood[state], 0.0)
            if len(out.step_log_likelihoods):
                tile.shifts[step] += log(total / previous_total)

            # A piece that stops at this row ends its sequence, or delivers its prediction to the next piece.
            while running and tile.lengths[running - 1] == first + step + 1:
                lane = running = running - 1
                mass, seam, is_sound = total[lane], pieces.after[group[lane]], True
                if seam == NO_SEAM:
                    mass = end_weight(chain, scalars(filtered)[lane:], scalars(work.end))
                    if had_excess:
                        excess = end_weight(chain, scalars(work.filtered_excess)[lane:], scalars(work.end))
                        is_sound = excess <= NEGLIGIBLE * mass
                    if len(out.step_log_likelihoods):
                        scalars(tile.shifts)[step * LANES + lane] += math.log(mass / total[lane])
                else:
                    for state in range(states):
                        weight = scalars(predicted)[state * LANES + lane]
                        seams.delivered_prediction[seam * width + state] = math.log(weight / mass)
                    if has_excess:
                        is_sound = is_sound_at_seam(
                            scalars(predicted)[lane:], states, scalars(work.excess)[lane:], mass
                        )
                trusted = (least_so_far if seam == NO_SEAM else least)[lane] >= TRUSTED and mass >= TRUSTED and is_sound
                totals[group[lane]] = math.log(mass) + exponents[lane] * LOG_2 + shifts[lane] if trusted else math.nan

            # The next row is scaled by the power of two that brings this total near 1.
            exponent = binary_exponent(total)
            scale = power_of_two(0.0 - exponent)
            exponents, previous_total = exponents + exponent, total * scale

        if len(out.filtered):
            write_reported(evidence, states, tile, first, steps, tile.scores, out.filtered)
        if len(out.step_log_likelihoods):
            write_rows(tile.shifts, 1, tile, first, steps, out.step_log_likelihoods, tile.starts, 0)
    return cutoff


@Kernel
def forward(
    chain: PackedChain,
    table: MatrixTable | None,
    evidence: Evidence,
    pieces: Pieces,
    chosen: Ints,
    seams: Seams,
    work: LaneWorkspace,
    out: Outputs,
    totals: Floats,
) -> None:
    """Run the forward recursion on the chosen pieces, LANES at a time."""
    for first in range(0, len(chosen), LANES):
        forward_group(chain, table, evidence, pieces, chosen[first:], seams, work, out, totals)


@inline
def fill_lanes(
    chain: PackedChain, table: MatrixTable | None, pieces: Pieces, group: Ints, seams: Seams, work: LaneWorkspace
) -> int:
    """Put a piece of `group` in each lane, with its log prediction in `work.current`. Returns the lanes used."""
    running = min(LANES, len(group))
    for lane in range(LANES):
        piece = group[min(lane, running - 1)]
        work.tile.starts[lane] = pieces.starts[piece]
        work.tile.lengths[lane] = pieces.lengths[piece] if lane < running else 0
        if table is not None:
            work.origins[lane] = table.origins[piece]
        start = first_prediction(chain, pieces, piece, seams)
        for state in range(chain.states):
            scalars(work.current)[state * LANES + lane] = start[state]
    return running


@inline
def _floor(weights: Vectors, count: int, is_log: bool, target: Vectors) -> None:
    for i in range(count):
        target[i] = floored(weights[i], is_log)


@inline
def end_weight(chain: PackedChain, filtered: Floats, end: Floats) -> float:
    """The sum of one lane's filtered weights times the end weights."""
    total = 0.0
    for state in range(chain.states):
        total += filtered[state * LANES] * end[state]
    return total
