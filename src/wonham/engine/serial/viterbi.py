"""Viterbi's recursion. For each row t, with scores[t] the log-likelihood of the row in each state:

    best[t]             = predicted[t] + scores[t]
    predicted[t + 1, j] = max over i of best[t, i] + log A[i, j]

Each row's top score is taken out of the next row and added to a total. The scores are kept in place of back-pointers,
and the way back repeats the maximum along the best path alone.
"""

import math

from wonham.engine.arguments import NO_SEAM, Outputs, Pieces, Seams, SerialWorkspace, first_prediction
from wonham.engine.chain import PackedChain
from wonham.engine.evidence import Evidence
from wonham.engine.limits import LOWEST
from wonham.engine.matrix_table import MatrixTable, best_source
from wonham.engine.serial.forward import score_rows
from wonham.engine.serial.products import max_product, panels_at
from wonham.engine.simd import (
    LANES,
    Floats,
    Ints,
    Kernel,
    across_max,
    as_vectors,
    copy,
    inline,
    load,
    maximum,
    scalars,
    splat,
)


@inline
def score_paths(
    chain: PackedChain,
    table: MatrixTable | None,
    evidence: Evidence,
    pieces: Pieces,
    piece: int,
    seams: Seams,
    work: SerialWorkspace,
    out: Outputs,
) -> float:
    """Go forward through a piece, keep `best` in `work.filtered`, and return the best path's log-probability."""
    states, width, blocks = chain.states, len(chain.log_end), len(chain.log_end) // LANES
    start, stop = pieces.starts[piece], pieces.starts[piece] + pieces.lengths[piece]
    predicted, after = as_vectors(first_prediction(chain, pieces, piece, seams)), pieces.after[piece]
    best, top, total = as_vectors(work.filtered), 0.0, 0.0
    for first in range(start, stop, work.tile.steps * LANES):
        count = min(work.tile.steps * LANES, stop - first)
        score_rows(evidence, states, work, first, count)
        for step in range(count):
            best = as_vectors(work.filtered)[(first + step - start) * blocks if out.backward else 0 :]
            total += work.shifts[step] + top

            # best = predicted + scores
            tops = splat(LOWEST)
            for block in range(blocks):
                best[block] = predicted[block] + (load(work.scores, step * states + block * LANES) - top)
                tops = maximum(best[block], tops)
            top, predicted = across_max(tops), work.plain

            # predicted[j] = max over i of best[i] + log A[i, j]
            panels = panels_at(chain.forward, table, work, piece, first + step - start, True)
            max_product(panels, scalars(best), predicted)
            if len(out.log_filtered):
                copy(out.log_filtered[(first + step) * states :], scalars(best), states)

    last = splat(-math.inf)
    for block in range(blocks):
        if after == NO_SEAM:
            last = maximum(best[block] + as_vectors(chain.log_end)[block], last)
        else:
            last = maximum(best[block], last)
            as_vectors(seams.delivered_prediction[after * width :])[block] = predicted[block] - top
    return total + across_max(last)


@inline
def trace_back(
    chain: PackedChain,
    table: MatrixTable | None,
    pieces: Pieces,
    piece: int,
    seams: Seams,
    work: SerialWorkspace,
    out: Outputs,
) -> None:
    """Go back along the best path, from the end of the sequence or from the state that the next piece starts in."""
    states, width = chain.states, len(chain.log_end)
    start, before, after = pieces.starts[piece], pieces.before[piece], pieces.after[piece]
    winner = states if after == NO_SEAM else int(seams.assumed_posterior[after * width])
    for step in range(pieces.lengths[piece] - 1, -1, -1):
        slot = 0 if table is None else table.origins[piece] + step
        winner = best_source(
            chain.backward, chain.log_end, table, slot, scalars(work.filtered)[step * width :], 1, winner
        )
        if len(out.path):
            out.path[start + step] = winner
    if before != NO_SEAM:
        seams.delivered_posterior[before * width] = winner


@Kernel
def viterbi(
    chain: PackedChain,
    table: MatrixTable | None,
    evidence: Evidence,
    pieces: Pieces,
    chosen: Ints,
    seams: Seams,
    work: SerialWorkspace,
    out: Outputs,
    totals: Floats,
) -> None:
    """Find the best path through each of the chosen pieces, one after another."""
    for i in range(len(chosen)):
        totals[chosen[i]] = score_paths(chain, table, evidence, pieces, chosen[i], seams, work, out)
        if out.backward:
            trace_back(chain, table, pieces, chosen[i], seams, work, out)
