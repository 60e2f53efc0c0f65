"""The forward recursion. For each row t, with e[t] the likelihood of the row in each state:

    filtered[t]      = predicted[t] * e[t] / c[t],   where c[t] makes the sum 1
    predicted[t + 1] = filtered[t] @ A

The log-likelihood is the sum of log c[t]. The vectors have unlimited range, so they are left to drift, and are scaled
by a power of two, 2**top, only once their sum is far from 1.
"""

import math

from wonham.engine.arguments import NO_SEAM, Outputs, Pieces, Seams, SerialWorkspace, first_prediction
from wonham.engine.chain import PackedChain
from wonham.engine.evidence import Evidence, score, share_rows, write_rows
from wonham.engine.matrix_table import MatrixTable
from wonham.engine.serial.products import panels_at, sum_product
from wonham.engine.simd import (
    LANES,
    LOG_2,
    Floats,
    Ints,
    Kernel,
    as_vectors,
    copy,
    inline,
    load,
    log,
    scalars,
    splat,
    store,
)
from wonham.engine.wide import Wide, Wides, narrow, narrow_all, rescale_if_far, times, wide_exp, widen


@inline
def forward_piece(
    chain: PackedChain,
    table: MatrixTable | None,
    evidence: Evidence,
    pieces: Pieces,
    piece: int,
    seams: Seams,
    work: SerialWorkspace,
    out: Outputs,
) -> float:
    """Run one piece and return its log-likelihood. The prediction for the row after it is left in `work.predicted`."""
    states, width, blocks = chain.states, len(chain.log_end), len(chain.log_end) // LANES
    start, stop = pieces.starts[piece], pieces.starts[piece] + pieces.lengths[piece]
    log_predicted, after = first_prediction(chain, pieces, piece, seams), pieces.after[piece]
    for block in range(blocks):
        work.predicted[block] = wide_exp(as_vectors(log_predicted)[block])

    filtered, top, total, mass, exponents, shifts = work.filtered, 0.0, 1.0, 1.0, 0.0, 0.0
    for first in range(start, stop, work.tile.steps * LANES):
        count = min(work.tile.steps * LANES, stop - first)
        likelihood_rows(evidence, states, work, first, count)
        for row in range(first, first + count):
            if len(out.log_predicted):
                write_logs(work.predicted, mass, 0.0, states, work, out.log_predicted[row * states :])
            kept = (row - start) * blocks if out.backward else 0
            filtered = work.filtered[kept:]

            # filtered = predicted * likelihood
            totals = splat(0.0)
            for block in range(blocks):
                at = (row - first) * states + block * LANES
                work.weights[kept + block] = likelihood = Wide(load(work.scores, at), load(work.exponents, at))
                filtered[block] = joint = times(work.predicted[block], likelihood)
                work.plain[block] = plain = narrow(joint, splat(0.0))
                totals += plain
            top, total = rescale_if_far(totals, filtered, blocks, work.plain)

            # predicted = filtered @ A
            panels = panels_at(chain.forward, table, work, piece, row - start, False)
            sum_product(panels, filtered, work.plain, top, work.predicted)

            # Impossible data runs on as zeros, with a likelihood of zero at each step.
            exponents, shifts = exponents + top, shifts + work.shifts[row - first]
            if len(out.step_log_likelihoods):
                out.step_log_likelihoods[row] = math.log(total / mass) + top * LOG_2 + work.shifts[row - first]
            mass = total if total > 0.0 else 1.0
            if len(out.filtered):
                for block in range(blocks):
                    work.plain[block] = work.plain[block] * (1.0 / mass)
                write_probabilities(evidence, states, scalars(work.plain), out.filtered, row)
            if len(out.log_filtered):
                write_logs(filtered, mass, top, states, work, out.log_filtered[row * states :])

    # The piece delivers its prediction to the next piece, or ends its sequence.
    if after != NO_SEAM:
        write_logs(work.predicted, mass, 0.0, width, work, seams.delivered_prediction[after * width :])
        return math.log(total) + exponents * LOG_2 + shifts
    for block in range(blocks):
        work.joint[block] = times(filtered[block], wide_exp(as_vectors(chain.log_end)[block]))
    end_top, ending = narrow_all(work.joint, blocks, work.plain)
    if len(out.step_log_likelihoods):
        out.step_log_likelihoods[stop - 1] += math.log(ending / mass) + (end_top - top) * LOG_2
    return math.log(ending) + (exponents + (end_top - top)) * LOG_2 + shifts


@Kernel
def forward(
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
    """Run the forward recursion on the chosen pieces, one after another."""
    for i in range(len(chosen)):
        totals[chosen[i]] = forward_piece(chain, table, evidence, pieces, chosen[i], seams, work, out)


@inline
def score_rows(evidence: Evidence, states: int, work: SerialWorkspace, start: int, count: int) -> None:
    """Score consecutive rows, into `work.scores` as [row, state] and `work.shifts` as [row]."""
    run = share_rows(work.tile, start, count)
    score(evidence, states, work.tile, 0, run, False)
    write_rows(work.tile.scores, states, work.tile, 0, run, work.scores, work.tile.starts, start)
    write_rows(work.tile.shifts, 1, work.tile, 0, run, work.shifts, work.tile.starts, start)
    # The last row's padding is read too, and must not be NaN.
    store(work.scores, count * states, splat(0.0))


@inline
def write_probabilities(evidence: Evidence, states: int, source: Floats, rows: Floats, row: int) -> None:
    """Write one row's probabilities, added up into the states that are reported."""
    target = rows[row * evidence.reported :]
    if evidence.reported == states:
        copy(target, source, states)
    else:
        for owner in range(evidence.reported):
            target[owner] = 0.0
        for state in range(states):
            target[evidence.owners[state]] += source[state]


@inline
def likelihood_rows(evidence: Evidence, states: int, work: SerialWorkspace, start: int, count: int) -> None:
    """Compute the rows' likelihoods, as mantissas in `work.scores` and exponents in `work.exponents`."""
    score_rows(evidence, states, work, start, count)
    scores, exponents = as_vectors(work.scores), as_vectors(work.exponents)
    for i in range(count * states // LANES + 2):
        scores[i], exponents[i] = widen(scores[i]) if evidence.scorer.linear else wide_exp(scores[i])


@inline
def write_logs(source: Wides, mass: float, exponent: float, count: int, work: SerialWorkspace, target: Floats) -> None:
    """Write the first `count` entries of log(source / (mass * 2**exponent))."""
    for block in range(len(work.predicted)):
        work.plain[block] = log(source[block].mantissa / mass) + (source[block].exponent - exponent) * LOG_2
    copy(target, scalars(work.plain), count)
