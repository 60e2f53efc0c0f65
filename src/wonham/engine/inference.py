"""Inference on a trellis. Each function also returns the log-likelihood of every sequence.

Where one of those is minus infinity, the other results mean nothing.
"""

from typing import NamedTuple

import numpy as np

from wonham.arrays import FloatArray, IntArray
from wonham.engine.chain import NO_FLOATS, padded
from wonham.engine.job import Outputs, Sums
from wonham.engine.seams import solve
from wonham.engine.trellis import EXACT_FORWARD, FORWARD, SMOOTH, VITERBI, Trellis

_NOTHING = Outputs()


class Expectations(NamedTuple):
    """Sums over the posterior. Divided by the chain's weights, the first three are the log-likelihood's gradient."""

    first: FloatArray
    transitions: FloatArray
    last: FloatArray
    statistics: FloatArray

    @property
    def occupancy(self) -> FloatArray:
        """The expected number of rows in each state."""
        return self.first + self.transitions.sum(axis=0)


def log_likelihoods(trellis: Trellis) -> FloatArray:
    return solve(FORWARD, trellis, _NOTHING)


def step_log_likelihoods(trellis: Trellis) -> FloatArray:
    """log P(row | the rows before), which is minus infinity from a sequence's first impossible row on."""
    steps = np.empty(trellis.rows)
    solve(FORWARD, trellis, Outputs(step_log_likelihoods=steps))
    return steps


def filtered(trellis: Trellis) -> tuple[FloatArray, FloatArray]:
    laws = np.empty((trellis.rows, trellis.chain.states))
    return laws, solve(FORWARD, trellis, Outputs(False, laws))


def smoothed(trellis: Trellis) -> tuple[FloatArray, FloatArray]:
    laws = np.empty((trellis.rows, trellis.chain.states))
    return laws, solve(SMOOTH, trellis, Outputs(True, NO_FLOATS, laws))


def best_path(trellis: Trellis) -> tuple[IntArray, FloatArray]:
    """Returns the paths' log-probabilities in place of the likelihoods. The evidence must be in logarithms."""
    path = np.empty(trellis.rows, np.int64)
    return path, solve(VITERBI, trellis, Outputs(True, path=path))


def expectations(
    trellis: Trellis, weights: FloatArray | None = None, n_statistics: int = 0, laws: FloatArray = NO_FLOATS
) -> tuple[Expectations, FloatArray]:
    """`laws`, if given, is filled with the smoothed laws."""
    states = trellis.chain.states
    sums = Sums(np.zeros(states * padded(states)), np.zeros(states), np.zeros(states), np.zeros(n_statistics))
    totals = solve(SMOOTH, trellis, Outputs(True, smoothed=laws, sums=sums), weights)
    return Expectations(
        sums.first, sums.transitions.reshape(states, -1)[:, :states], sums.last, sums.statistics
    ), totals


def log_filtered(trellis: Trellis) -> tuple[FloatArray, FloatArray]:
    """The filter's logarithm, right however small a probability is, and log P(row | the rows before)."""
    logs, steps = np.empty((trellis.rows, trellis.chain.states)), np.empty(trellis.rows)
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
    reverse = Trellis(trellis.chain.reversed(), evidence, trellis.rows, trellis.rows - trellis.bounds[::-1], ends=False)
    logs, steps = np.empty((trellis.rows, trellis.chain.states)), np.empty(trellis.rows)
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
