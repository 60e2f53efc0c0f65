"""Inference on a trellis. Each function also returns the log-likelihood of every sequence.

Where one of those is minus infinity, the other results mean nothing.
"""

import numpy as np

from wonham.common.arrays import FloatArray, IntArray
from wonham.engine.chain import NO_FLOATS, Expectations, logarithm
from wonham.engine.job import Outputs, empty_sums
from wonham.engine.limits import LOWEST
from wonham.engine.resources import usable_memory
from wonham.engine.seams import solve
from wonham.engine.trellis import EXACT_FORWARD, FORWARD, SMOOTH, VITERBI, Trellis
from wonham.errors import DataError

_NOTHING = Outputs()
_MEMORY = usable_memory()


def by_row(rows: int, states: int, copies: int = 1) -> FloatArray:
    """Room for a number at each row and state. The system would promise more than it has, and fail much later."""
    if (size := 8 * rows * states * copies) > _MEMORY:
        raise DataError(
            f"A number for each of {rows:,} rows and {states:,} states takes {size / 2**30:,.1f} GiB, more than this "
            f"machine has for the process ({_MEMORY / 2**30:,.1f} GiB). log_likelihood, viterbi and stream keep no "
            "such table."
        )
    return np.empty((copies * rows, states))


def log_likelihoods(trellis: Trellis) -> FloatArray:
    return solve(FORWARD, trellis, _NOTHING)


def step_log_likelihoods(trellis: Trellis) -> FloatArray:
    """log P(row | the rows before), which is minus infinity from a sequence's first impossible row on."""
    steps = np.empty(trellis.rows)
    solve(FORWARD, trellis, Outputs(step_log_likelihoods=steps))
    return steps


def filtered(trellis: Trellis) -> tuple[FloatArray, FloatArray]:
    laws = by_row(trellis.rows, trellis.evidence.reported)
    return laws, solve(FORWARD, trellis, Outputs(False, laws))


def smoothed(trellis: Trellis) -> tuple[FloatArray, FloatArray]:
    laws = by_row(trellis.rows, trellis.evidence.reported)
    return laws, solve(SMOOTH, trellis, Outputs(True, NO_FLOATS, laws))


def best_path(trellis: Trellis) -> tuple[IntArray, FloatArray]:
    """Returns the paths' log-probabilities in place of the likelihoods. The evidence must be in logarithms."""
    path = np.empty(trellis.rows, np.int64)
    return path, solve(VITERBI, trellis, Outputs(True, path=path))


def expectations(
    trellis: Trellis, weights: FloatArray | None = None, n_statistics: int = 0, laws: FloatArray = NO_FLOATS
) -> tuple[Expectations, FloatArray]:
    """`laws`, if given, is filled with the smoothed laws."""
    chain = trellis.chain
    starts = 1 if trellis.log_initial is None else trellis.log_initial.size // len(chain.log_end)
    sums = empty_sums(chain, n_statistics, starts)
    totals = solve(SMOOTH, trellis, Outputs(True, NO_FLOATS, laws, sums=sums), weights)
    first = sums.first if starts == 1 else sums.first.reshape(starts, -1).sum(axis=0)
    return chain.expectations(first, sums.moves, sums.last, sums.statistics), totals


def log_predicted(trellis: Trellis) -> tuple[FloatArray, FloatArray, FloatArray]:
    """The prediction's logarithm, up to the chance of going on, and then what `log_filtered` returns."""
    (predicted, logs), steps = np.split(by_row(trellis.rows, trellis.chain.states, 2), 2), np.empty(trellis.rows)
    out = Outputs(log_predicted=predicted, log_filtered=logs, step_log_likelihoods=steps)
    solve(EXACT_FORWARD, trellis._replace(ends=False), out)
    return predicted, logs, steps


def move_shares(trellis: Trellis, rows: IntArray) -> FloatArray:
    """The posterior of each move into each of the rows, none of which may be the first of its sequence."""
    pattern, (predicted, logs, _) = trellis.chain.pattern, log_predicted(trellis)
    laws, _ = smoothed(trellis._replace(evidence=trellis.evidence._replace(reported=pattern.states)))
    weights, index, is_log = trellis.chain.matrices(rows)
    shares = logs[rows - 1][:, pattern.sources] - np.maximum(predicted[rows], LOWEST)[:, pattern.targets]
    shares += (weights if is_log else logarithm(weights))[index]
    return np.exp(np.minimum(shares, 0.0)) * laws[rows][:, pattern.targets]


def log_filtered(trellis: Trellis) -> tuple[FloatArray, FloatArray]:
    """The filter's logarithm, right however small a probability is, and log P(row | the rows before)."""
    logs, steps = by_row(trellis.rows, trellis.chain.states), np.empty(trellis.rows)
    solve(EXACT_FORWARD, trellis._replace(ends=False), Outputs(log_filtered=logs, step_log_likelihoods=steps))
    return logs, steps


def log_alpha(trellis: Trellis) -> FloatArray:
    logs, steps = log_filtered(trellis)
    logs += _running_sums(steps, trellis.bounds)[:, None]
    return logs


def log_beta(trellis: Trellis) -> FloatArray:
    """The backward variable is the forward recursion's prediction, for the chain and the rows in reverse."""
    evidence = trellis.evidence
    evidence = evidence._replace(values=evidence.values[::-1].copy(), labels=evidence.labels[::-1].copy())
    reverse = Trellis(
        trellis.chain.reversed(trellis.rows), evidence, trellis.rows, trellis.rows - trellis.bounds[::-1], ends=False
    )
    logs, steps = by_row(trellis.rows, trellis.chain.states), np.empty(trellis.rows)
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
