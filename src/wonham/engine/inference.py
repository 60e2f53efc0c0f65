"""The operations on a trellis that the other rooms call.

Most return the log-likelihood of every sequence with their result. Where one of those is minus infinity, the result
means nothing.
"""

from collections.abc import Sequence
from typing import Literal, NamedTuple

import numpy as np

from wonham.common.arrays import Array, FloatArray, IntArray
from wonham.engine.arguments import NO_SEAMS, Outputs, Seams, empty_sums
from wonham.engine.chain import NO_FLOATS, Expectations, logarithm
from wonham.engine.limits import LOWEST
from wonham.engine.margins import Margins, Neighbours, solve_with_margins
from wonham.engine.resources import usable_memory
from wonham.engine.runner import EXACT_FORWARD, EXACT_VITERBI, FORWARD, SMOOTH, VITERBI
from wonham.engine.seams import solve, solve_unfinished
from wonham.engine.trellis import Trellis, rows_between
from wonham.errors import DataError

_NOTHING = Outputs()
_NO_NEIGHBOURS = Neighbours()
_MEMORY = usable_memory()
# The recursion behind each output of a block.
_RECURSIONS = {
    "totals": FORWARD,
    "step_log_likelihoods": FORWARD,
    "filtered": FORWARD,
    "smoothed": SMOOTH,
    "path": VITERBI,
}


class EStep(NamedTuple):
    """What an E-step finds."""

    totals: FloatArray  # the log-likelihood of each sequence
    expectations: Expectations
    smoothed: FloatArray  # [row, state], or empty if it was not asked for
    seams: Seams  # at the edges of a block with margins
    is_complete: bool  # False if the pass went only forward or a row is impossible; the sums then mean nothing


class SolvedBlock(NamedTuple):
    """What a recursion finds in a block with margins."""

    totals: FloatArray  # of each sequence, over the rows between the margins
    rows: Array  # the output for each row, which is 0 in the margins; or empty
    seams: Seams  # the predictions that it assumed and the posteriors that it delivers are those at its starts


def allocate_table(rows: int, states: int, copies: int = 1) -> FloatArray:
    """Allocate a table with a number for each row and state, or refuse if it cannot fit in memory.

    The system would promise more memory than it has, and fail much later.
    """
    if (size := 8 * rows * states * copies) > _MEMORY:
        raise DataError(
            f"A number for each of {rows:,} rows and {states:,} states takes {size / 2**30:,.1f} GiB, more than this "
            f"machine has for the process ({_MEMORY / 2**30:,.1f} GiB). log_likelihood, viterbi and stream keep no "
            "such table."
        )
    return np.empty((copies * rows, states))


def log_likelihoods(trellis: Trellis) -> FloatArray:
    """The log-likelihood of each sequence."""
    return solve(FORWARD, trellis, _NOTHING)


def step_log_likelihoods(trellis: Trellis) -> FloatArray:
    """log P(row | the rows before), which is minus infinity from a sequence's first impossible row on."""
    steps = np.empty(trellis.rows)
    solve(FORWARD, trellis, Outputs(step_log_likelihoods=steps))
    return steps


def filtered(trellis: Trellis, steps: FloatArray = NO_FLOATS) -> tuple[FloatArray, FloatArray]:
    """P(state | the rows so far) at each row. `steps`, if passed, is filled with the step log-likelihoods."""
    probabilities = allocate_table(trellis.rows, trellis.evidence.reported)
    return probabilities, solve(FORWARD, trellis, Outputs(False, probabilities, NO_FLOATS, NO_FLOATS, NO_FLOATS, steps))


def advance(
    trellis: Trellis, filtered: FloatArray = NO_FLOATS, steps: FloatArray = NO_FLOATS
) -> tuple[FloatArray, FloatArray]:
    """Run the filter over sequences that go on, and fill `filtered` and `steps` if they are passed.

    Returns each sequence's log-likelihood so far, and its log prediction for the next row. That is padded, and so can
    be the `log_initial` of the trellis of the rows that follow.
    """
    return solve_unfinished(trellis, Outputs(False, filtered, NO_FLOATS, NO_FLOATS, NO_FLOATS, steps))


def smoothed(trellis: Trellis) -> tuple[FloatArray, FloatArray]:
    """P(state | all the rows) at each row."""
    probabilities = allocate_table(trellis.rows, trellis.evidence.reported)
    return probabilities, solve(SMOOTH, trellis, Outputs(True, NO_FLOATS, probabilities))


def best_path(trellis: Trellis) -> tuple[IntArray, FloatArray]:
    """Viterbi's path, and its log-probability in each sequence. The evidence must be in logarithms."""
    path = np.empty(trellis.rows, np.int64)
    return path, solve(VITERBI, trellis, Outputs(True, path=path))


def e_step(
    trellis: Trellis,
    weights: FloatArray | None = None,
    n_statistics: int = 0,
    smoothed: bool = False,
    margins: Margins | None = None,
    neighbours: Neighbours = _NO_NEIGHBOURS,
    backward: bool = True,
) -> EStep:
    """Sum the expected starts, moves and ends, and the scorer's `n_statistics`, over the posterior.

    Each sequence counts `weights` times in the sums. With `margins` the trellis is one block of longer sequences.
    A block may skip the `backward` pass while the predictions at its edges are still in doubt.
    """
    chain = trellis.chain
    starts = 1 if trellis.log_initial is None else trellis.log_initial.size // len(chain.log_end)
    sums = empty_sums(chain, n_statistics, starts)
    posterior = allocate_table(trellis.rows, trellis.evidence.reported) if smoothed and backward else NO_FLOATS
    recursion, out = (SMOOTH, Outputs(True, NO_FLOATS, posterior, sums=sums)) if backward else (FORWARD, _NOTHING)
    if margins is None:
        totals, seams = solve(recursion, trellis, out, weights), NO_SEAMS
        is_possible = bool(np.isfinite(totals).all())
    else:
        _clear_margins(posterior, trellis, margins)
        totals, seams, is_possible = solve_with_margins(recursion, trellis, out, margins, neighbours, weights)
    first = sums.first if starts == 1 else sums.first.reshape(starts, -1).sum(axis=0)
    found = chain.expectations(first, sums.moves, sums.last, sums.statistics)
    return EStep(totals, found, posterior, seams, backward and is_possible)


def solve_block(
    trellis: Trellis,
    margins: Margins,
    neighbours: Neighbours,
    output: Literal["totals", "step_log_likelihoods", "filtered", "smoothed", "path"] = "totals",
    backward: bool = True,
    keep_rows: bool = True,
) -> SolvedBlock:
    """Compute an `output` for one block of longer sequences.

    "smoothed" and "path" may skip the `backward` pass while the predictions at the block's edges are still in doubt.
    Without `keep_rows`, only the totals and the seams are computed.
    """
    recursion = _RECURSIONS[output]
    out = Outputs(backward and recursion is not FORWARD)
    rows: Array = NO_FLOATS
    if keep_rows and output != "totals":
        if output in ("filtered", "smoothed"):
            _clear_margins(rows := allocate_table(trellis.rows, trellis.evidence.reported), trellis, margins)
        else:
            rows = np.zeros(trellis.rows, np.int64 if output == "path" else np.float64)
        out = out._replace(**{output: rows})  # type: ignore[arg-type]
    totals, seams, _ = solve_with_margins(recursion, trellis, out, margins, neighbours)
    return SolvedBlock(totals, rows, seams)


def _clear_margins(table: FloatArray, trellis: Trellis, margins: Margins) -> None:
    if len(table):
        starts, stops = trellis.bounds[:-1], trellis.bounds[1:]
        table[rows_between(starts, starts + margins.before)] = table[rows_between(stops - margins.after, stops)] = 0.0


def log_predictions(trellis: Trellis) -> FloatArray:
    """log P(state | the rows before) for each row and each of the chain's states, up to the chance of going on."""
    logs = allocate_table(trellis.rows, trellis.chain.states)
    solve(EXACT_FORWARD, trellis._replace(ends=False), Outputs(log_predicted=logs))
    return logs


def log_delta(trellis: Trellis, rows: Sequence[int]) -> tuple[FloatArray, FloatArray]:
    """Viterbi's log scores for one sequence: at every row up to a constant a row, and their true values at `rows`."""
    trellis, relative = trellis._replace(ends=False), allocate_table(trellis.rows, trellis.chain.states)
    solve(EXACT_VITERBI, trellis, Outputs(log_filtered=relative))
    tops = np.array([solve(EXACT_VITERBI, trellis._replace(rows=row + 1), _NOTHING) for row in rows])
    chosen = relative[list(rows)]
    return relative, chosen - chosen.max(axis=1, keepdims=True) + tops


def log_predicted(trellis: Trellis) -> tuple[FloatArray, FloatArray, FloatArray]:
    """What `log_predictions` returns, followed by what `log_filtered` does, from one pass."""
    (predicted, logs), steps = (
        np.split(allocate_table(trellis.rows, trellis.chain.states, 2), 2),
        np.empty(trellis.rows),
    )
    out = Outputs(log_predicted=predicted, log_filtered=logs, step_log_likelihoods=steps)
    solve(EXACT_FORWARD, trellis._replace(ends=False), out)
    logs[:, trellis.chain.pattern.emitting :] = -np.inf
    return predicted, logs, steps


def move_posteriors(trellis: Trellis, rows: IntArray) -> FloatArray:
    """The posterior probability of each move into each of the rows, none of which may be the first of its sequence."""
    pattern, (predicted, logs, _) = trellis.chain.pattern, log_predicted(trellis)
    probabilities, _ = smoothed(trellis._replace(evidence=trellis.evidence._replace(reported=pattern.states)))
    weights, index, is_log = trellis.chain.matrices(rows)
    shares = logs[rows - 1][:, pattern.sources] - np.maximum(predicted[rows], LOWEST)[:, pattern.targets]
    shares += (weights if is_log else logarithm(weights))[index]
    return np.exp(np.minimum(shares, 0.0)) * probabilities[rows][:, pattern.targets]


def log_filtered(trellis: Trellis) -> tuple[FloatArray, FloatArray]:
    """The logarithm of the filtered probabilities, right however small they are, and log P(row | the rows before)."""
    logs, steps = allocate_table(trellis.rows, trellis.chain.states), np.empty(trellis.rows)
    solve(EXACT_FORWARD, trellis._replace(ends=False), Outputs(log_filtered=logs, step_log_likelihoods=steps))
    logs[:, trellis.chain.pattern.emitting :] = -np.inf
    return logs, steps


def log_alpha(trellis: Trellis) -> FloatArray:
    """The forward variable, log P(the rows so far, state)."""
    logs, steps = log_filtered(trellis)
    logs += _running_sums(steps, trellis.bounds)[:, None]
    return logs


def log_beta(trellis: Trellis) -> FloatArray:
    """The backward variable, log P(the later rows | state).

    It is the forward recursion's prediction, for the chain and the rows in reverse.
    """
    evidence = trellis.evidence
    evidence = evidence._replace(values=evidence.values[::-1].copy(), labels=evidence.labels[::-1].copy())
    chain, starts = trellis.chain.reversed(trellis.rows), None
    if not np.all(trellis.ends):
        starts = np.where(np.arange(len(chain.log_end)) < chain.states, trellis.log_ends()[::-1], -np.inf)
    reverse = Trellis(chain, evidence, trellis.rows, trellis.rows - trellis.bounds[::-1], starts, ends=False)
    logs, steps = allocate_table(trellis.rows, trellis.chain.states), np.empty(trellis.rows)
    solve(EXACT_FORWARD, reverse, Outputs(log_predicted=logs, step_log_likelihoods=steps))
    earlier = np.roll(steps, 1)
    earlier[reverse.bounds[reverse.bounds < trellis.rows]] = 0.0
    logs += _running_sums(earlier, reverse.bounds)[:, None]
    return logs[::-1].copy()


def _running_sums(steps: FloatArray, bounds: IntArray) -> FloatArray:
    """Cumulative sums that start again with each sequence."""
    starts = bounds[:-1][np.diff(bounds) > 0]
    restarting = steps.copy()
    if len(starts) > 1:
        restarting[starts[1:]] -= np.add.reduceat(steps, starts)[:-1]
    return restarting.cumsum()
