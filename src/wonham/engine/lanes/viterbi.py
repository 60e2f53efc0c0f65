"""Viterbi's recursion. For each row t, with scores[t] the log-likelihood of the row in each state:

    best[t]             = predicted[t] + scores[t]
    predicted[t + 1, j] = max over i of best[t, i] + log A[i, j]

Each row's top score is taken out of the next row and added to a total. The scores are kept in place of back-pointers,
and the way back repeats the maximum along the best path alone.
"""

import math

from wonham.engine.arguments import NO_SEAM, LaneWorkspace, Outputs, Pieces, Seams
from wonham.engine.chain import PackedChain
from wonham.engine.evidence import Evidence, score, write_rows
from wonham.engine.lanes.forward import fill_lanes
from wonham.engine.lanes.products import matrix_offsets, step_forward
from wonham.engine.limits import LOWEST, TIE
from wonham.engine.matrix_table import MatrixTable, as_logs, best_source
from wonham.engine.simd import (
    LANES,
    Floats,
    Ints,
    Kernel,
    Vector,
    Vectors,
    gather,
    inline,
    maximum,
    minimum,
    scalars,
    splat,
    where,
)


@inline
def _score_paths(
    chain: PackedChain,
    table: MatrixTable | None,
    evidence: Evidence,
    pieces: Pieces,
    group: Ints,
    seams: Seams,
    work: LaneWorkspace,
    out: Outputs,
    totals: Floats,
) -> None:
    """Go forward through the first LANES pieces of `group`, and keep `best` in `work.filtered`."""
    states, tile, width = chain.states, work.tile, len(chain.log_end)
    running = fill_lanes(chain, table, pieces, group, seams, work)
    predicted, top, total = work.current, splat(0.0), splat(0.0)
    for first in range(0, tile.lengths[0], tile.steps):
        steps = min(tile.steps, tile.lengths[0] - first)
        score(evidence, states, tile, first, steps, False)
        for step in range(steps):
            best = work.filtered[(first + step) * states if out.backward else 0 :]
            total += tile.shifts[step] + top

            # best = predicted + scores
            previous_top, top = top, splat(LOWEST)
            for state in range(states):
                best[state] = (predicted[state] - previous_top) + tile.scores[step * states + state]
                top = maximum(best[state], top)

            # predicted[j] = max over i of best[i] + log A[i, j]
            step_forward(chain, table, work, first + step, best, predicted, True)

            # A piece that stops at this row ends its sequence, or delivers its prediction to the next piece.
            while running and tile.lengths[running - 1] == first + step + 1:
                running -= 1
                seam, last = pieces.after[group[running]], -math.inf
                for state in range(states):
                    at = state * LANES + running
                    last = max(last, scalars(best)[at] + (chain.log_end[state] if seam == NO_SEAM else 0.0))
                    if seam != NO_SEAM:
                        seams.delivered_prediction[seam * width + state] = scalars(predicted)[at] - top[running]
                totals[group[running]] = total[running] + last


@inline
def _best_sources(
    chain: PackedChain, table: MatrixTable | None, work: LaneWorkspace, step: int, best: Vectors, following: Vector
) -> Vector:
    """The state from which the best path enters `following`, for all the lanes at once. The matrix must be full."""
    states, top, winner = chain.states, splat(-math.inf), splat(0.0)
    if table is None:
        offsets = following * states
    else:
        offsets = matrix_offsets(table, work, step) + minimum(following, states - 1)
    for state in range(states):
        if table is None:
            weights = gather(chain.backward.weights[state:], offsets)
        else:
            weights = as_logs(gather(table.weights[state * states :], offsets), table.is_log)
            weights = where(following == states, chain.log_end[state], weights)
        candidate = best[state] + weights
        winner = where(candidate > top + TIE, state, winner)
        top = maximum(candidate, top)
    return winner


@inline
def _trace_back(
    chain: PackedChain,
    table: MatrixTable | None,
    pieces: Pieces,
    group: Ints,
    seams: Seams,
    work: LaneWorkspace,
    out: Outputs,
) -> None:
    """Go back along each lane's best path, whose state is held in `work.current[0]`."""
    states, tile, width = chain.states, work.tile, len(chain.log_end)
    used, running = min(LANES, len(group)), 0
    work.current[0] = splat(0.0)
    for first in range((tile.lengths[0] - 1) // tile.steps * tile.steps, -1, -tile.steps):
        steps = min(tile.steps, tile.lengths[0] - first)
        for step in range(steps - 1, -1, -1):
            while running < used and tile.lengths[running] == first + step + 1:
                seam = pieces.after[group[running]]
                scalars(work.current)[running] = (
                    float(states) if seam == NO_SEAM else seams.assumed_posterior[seam * width]
                )
                running += 1

            best = work.filtered[(first + step) * states :]
            if chain.is_full:
                work.current[0] = _best_sources(chain, table, work, first + step, best, work.current[0])
            else:
                for lane in range(running):
                    slot, following = work.origins[lane] + first + step, int(scalars(work.current)[lane])
                    source = best_source(
                        chain.backward, chain.log_end, table, slot, scalars(best)[lane:], LANES, following
                    )
                    scalars(work.current)[lane] = source
            tile.shifts[step] = work.current[0]
        if len(out.path):
            write_rows(tile.shifts, 1, tile, first, steps, out.path, tile.starts, 0)

    for lane in range(used):
        seam = pieces.before[group[lane]]
        if seam != NO_SEAM:
            seams.delivered_posterior[seam * width] = scalars(work.current)[lane]


@Kernel
def viterbi(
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
    """Find the best path through each of the chosen pieces, LANES at a time."""
    for first in range(0, len(chosen), LANES):
        _score_paths(chain, table, evidence, pieces, chosen[first:], seams, work, out, totals)
        if out.backward:
            _trace_back(chain, table, pieces, chosen[first:], seams, work, out)
