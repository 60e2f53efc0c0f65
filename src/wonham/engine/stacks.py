"""The E-step of many models on the same rows, with a model in each lane.

A short series cannot be cut into enough pieces to fill the lanes, but a search tries many models on it. Their emissions
are scored as one emission with all their states, so every family's callbacks serve as they are. The scores come
with a row in each lane, and are transposed for the recursion; the posterior is transposed back. For each row t:

    alpha[t] = (alpha[t - 1] @ A) * e[t],   beta[t - 1] = A @ (e[t] * beta[t]),   posterior[t] = alpha[t] * beta[t]

The likelihoods e[t] are scaled by the power of two that brings the total of alpha[t - 1] near 1, which saves dividing.
The underflow rule holds: a model for which plain doubles cannot be trusted gets a log-likelihood of NaN.
"""

import math
import threading
from collections.abc import Iterator, Sequence
from itertools import accumulate, pairwise
from typing import NamedTuple

import numpy as np

from wonham.common.arrays import Array, FloatArray, IntArray
from wonham.engine.chain import NO_FLOATS, NO_INTS
from wonham.engine.evidence import Scorer
from wonham.engine.limits import FLOOR, LOWEST, TRUSTED
from wonham.engine.pool import run_tasks
from wonham.engine.simd import (
    LANES,
    LOG_2,
    Floats,
    Ints,
    Kernel,
    Vector,
    Vectors,
    aligned,
    binary_exponent,
    call,
    head,
    inline,
    load,
    load_whole,
    log,
    maximum,
    minimum,
    power_of_two,
    scalars,
    splat,
    store,
    transpose,
    where,
)
from wonham.engine.wide import floored

STACK = 16  # models; a stack holds a multiple of this, which every vector width divides

_STEPS = 8  # vectors of rows in one call of the scorer
_BLOCK = 16  # rows whose moves are counted together
_SEGMENT = 256  # short sequences are scored together, about so many rows at a time
_MOST_HISTORY = 2**18  # rows times states; the history of one sequence then takes 64 MB
_MOST_STATES = 32  # beyond it a matrix for each lane is far slower than one for all
_WORK_FOR_THREADS = 5000  # rows times states, from which a stack is worth handing to another thread


class ModelStack(NamedTuple):
    """Models with dense chains of the same size. Their number is a multiple of STACK."""

    chains: Floats  # [model, source, target], with each model's start as one more source
    scorer: Scorer  # of the first model's states, then the second's, and so on
    labels: Ints = NO_INTS  # [model, row] or [row], as `SharedRows.padded` gives them


class StackSums(NamedTuple):
    """What an E-step finds for a stack."""

    log_likelihoods: Floats  # NaN where a model is not trusted or the rows are impossible; its sums are then 0
    counts: Floats  # the expected moves and starts, laid out as the chains are
    occupancy: Floats  # [model, state]: the expected rows
    statistics: Floats  # the scorer's


class _Rows(NamedTuple):
    observed: Floats  # [channel, row], with NaN after the last row
    channels: int
    offsets: Ints
    weights: Floats  # of the sequences; empty for 1
    segments: Ints  # the first of each run of sequences that are scored together, and then their number


class _Workspace(NamedTuple):
    observed: Vectors  # [channel, step] of one tile, with consecutive rows in the lanes
    scores: Vectors  # [step, model, state], likewise
    history: Vectors  # [group of LANES models, row, state] of a segment: scores, then e, then the posterior
    matrix: Vectors  # [source, target] of one group
    counts: Vectors
    alpha: Vectors  # [row, state] of one group and one sequence
    onward: Vectors  # [row, state] of one block: e * beta
    vectors: Vectors  # room for two of [state]


@inline
def _read(rows: _Rows, first: int, steps: int, observed: Vectors) -> None:
    stride = len(rows.observed) // rows.channels
    for channel in range(rows.channels):
        for step in range(steps):
            observed[channel * steps + step] = load(rows.observed, channel * stride + first + step * LANES)


@inline
def _score(stack: ModelStack, models: int, states: int, rows: _Rows, start: int, stop: int, work: _Workspace) -> None:
    """Fill the history with the scores of these rows."""
    scorer, width, group_size = stack.scorer, models * states, len(work.history) // (models // LANES)
    stride, ruled_out = len(rows.observed) // rows.channels, 0.0 if stack.scorer.linear else -math.inf
    for first in range(start, stop, _STEPS * LANES):
        steps = min(_STEPS, (stop - first + LANES - 1) // LANES)
        _read(rows, first, steps, work.observed)
        call(scorer.score, scorer.parameters, work.observed, steps, width, rows.channels, work.scores)
        for step in range(steps):
            scores, row = work.scores[step * width :], first + step * LANES
            for model in range(models if len(stack.labels) else 0):
                label = load_whole(stack.labels, (model * stride if len(stack.labels) > stride else 0) + row)
                for state in range(states):
                    score = scores[model * states + state]
                    scores[model * states + state] = where(
                        label == state, score, where(label < states, ruled_out, score)
                    )
            for group in range(models // LANES):
                history = work.history[group * group_size + (row - start) * states :]
                for state in range(states):
                    transpose(scores[group * LANES * states + state :], states, history[state:], states)


@inline
def _accumulate(
    scorer: Scorer, models: int, states: int, rows: _Rows, start: int, stop: int, work: _Workspace, statistics: Floats
) -> None:
    """Add to the scorer's statistics, with the rows weighted by the posterior that the history holds."""
    width, group_size = models * states, len(work.history) // (models // LANES)
    for group in range(models // LANES):
        for i in range(LANES * states):
            work.history[group * group_size + (stop - start) * states + i] = splat(0.0)
    for first in range(start, stop, _STEPS * LANES):
        steps = min(_STEPS, (stop - first + LANES - 1) // LANES)
        for step in range(steps):
            for group in range(models // LANES):
                history = work.history[group * group_size + (first + step * LANES - start) * states :]
                weights = work.scores[step * width + group * LANES * states :]
                for state in range(states):
                    transpose(history[state:], states, weights[state:], states)
        _read(rows, first, steps, work.observed)
        call(scorer.accumulate, scorer.parameters, work.observed, steps, width, rows.channels, work.scores, statistics)


@inline
def _product(vector: Vectors, step: int, matrix: Vectors, down: int, across: int, size: int, out: Vectors) -> None:
    """Set `out` to `vector @ matrix` in each lane. `step`, `down` and `across` are the strides of their `size` rows.

    Up to four columns are taken together, which share the loads of the vector.
    """
    for column in range(0, len(out), 4):
        first = second = third = fourth = splat(0.0)
        entries, left = matrix[column * across :], len(out) - column
        if left == 1:
            for i in range(size):
                first += vector[i * step] * entries[i * down]
        elif left == 2:
            for i in range(size):
                first += vector[i * step] * entries[i * down]
                second += vector[i * step] * entries[i * down + across]
            out[column + 1] = second
        elif left == 3:
            for i in range(size):
                first += vector[i * step] * entries[i * down]
                second += vector[i * step] * entries[i * down + across]
                third += vector[i * step] * entries[i * down + 2 * across]
            out[column + 1], out[column + 2] = second, third
        else:
            for i in range(size):
                first += vector[i * step] * entries[i * down]
                second += vector[i * step] * entries[i * down + across]
                third += vector[i * step] * entries[i * down + 2 * across]
                fourth += vector[i * step] * entries[i * down + 3 * across]
            out[column + 1], out[column + 2], out[column + 3] = second, third, fourth
        out[column] = first


@inline
def _forward(history: Vectors, length: int, states: int, is_log: bool, work: _Workspace) -> tuple[Vector, Vector]:
    """Turn one sequence's scores into e, and fill in alpha. Return the log-likelihood and the last alpha's total."""
    predicted = head(work.vectors, states)
    for state in range(states):
        predicted[state] = work.matrix[states * states + state]
    scale, total, exponents, shifts, least = splat(1.0), splat(1.0), splat(0.0), splat(0.0), splat(1.0)
    for row in range(length):
        likelihoods, alpha = history[row * states :], work.alpha[row * states :]
        shift, total, lowest = splat(LOWEST if is_log else 0.0), splat(0.0), splat(1.0)
        for state in range(states if is_log else 0):
            shift = maximum(likelihoods[state], shift)
        for state in range(states):
            likelihood, prediction = floored(likelihoods[state] - shift, is_log) * scale, predicted[state]
            likelihoods[state], alpha[state] = likelihood, prediction * likelihood
            lowest = where(prediction > 0.0, minimum(prediction, lowest), lowest)
            total += prediction * likelihood
        _product(alpha, 1, work.matrix, states, 1, states, predicted)
        shifts, least = shifts + shift, minimum(minimum(total, lowest * scale), least)
        exponent = binary_exponent(maximum(total, TRUSTED))
        scale, exponents = power_of_two(0.0 - exponent), exponents + exponent
    return where(least >= TRUSTED, log(total * scale) + exponents * LOG_2 + shifts, math.nan), total


@inline
def _backward(history: Vectors, length: int, states: int, last: Vector, work: _Workspace) -> None:
    """Turn e into the posterior, from a beta of `last`, and add to the counts, still without A."""
    beta, moves = head(work.vectors, states), head(work.vectors[states:], states)
    for state in range(states):
        beta[state] = last
    for stop in range(length, 0, -_BLOCK):
        start = max(stop - _BLOCK, 0)
        for row in range(stop - 1, start - 1, -1):
            posterior, alpha = history[row * states :], work.alpha[row * states :]
            onward = work.onward[(row - start) * states :]
            for state in range(states):
                share = alpha[state] * beta[state]
                onward[state] = where(share > FLOOR, posterior[state] * beta[state], 0.0)
                posterior[state] = where(share > FLOOR, share, 0.0)
            _product(onward, 1, work.matrix, 1, states, states, beta)
        first = max(start, 1)  # no move leads to the first row
        for source in range(states):
            before, after = work.alpha[(first - 1) * states + source :], work.onward[(first - start) * states :]
            _product(before, states, after, states, 1, stop - first, moves)
            for target in range(states):
                work.counts[source * states + target] += moves[target]
    for state in range(states):
        work.counts[states * states + state] += history[state]


@Kernel
def _e_step(stack: ModelStack, states: int, rows: _Rows, work: _Workspace, sums: StackSums) -> None:
    models = len(sums.log_likelihoods)
    offsets, size, group_size = rows.offsets, (states + 1) * states, len(work.history) // (models // LANES)
    for segment in range(len(rows.segments) - 1):
        first, last = rows.segments[segment], rows.segments[segment + 1]
        _score(stack, models, states, rows, offsets[first], offsets[last], work)

        for group in range(models // LANES):
            for i in range(size):
                for lane in range(LANES):
                    scalars(work.matrix)[i * LANES + lane] = stack.chains[(group * LANES + lane) * size + i]
                work.matrix[i], work.counts[i] = floored(work.matrix[i], False), splat(0.0)
            totals = load(sums.log_likelihoods, group * LANES)
            for sequence in range(first, last):
                history = work.history[group * group_size + (offsets[sequence] - offsets[first]) * states :]
                weight = rows.weights[sequence] if len(rows.weights) else 1.0
                length = offsets[sequence + 1] - offsets[sequence]
                if length:
                    log_likelihood, total = _forward(history, length, states, not stack.scorer.linear, work)
                    totals += weight * log_likelihood
                    _backward(history, length, states, where(totals == totals, weight / total, 0.0), work)
            store(sums.log_likelihoods, group * LANES, totals)
            for i in range(size):
                counts = work.counts[i] * work.matrix[i] if i < states * states else work.counts[i]
                for lane in range(LANES):
                    sums.counts[(group * LANES + lane) * size + i] += counts[lane]
                    sums.occupancy[(group * LANES + lane) * states + i % states] += counts[lane]

        _accumulate(stack.scorer, models, states, rows, offsets[first], offsets[last], work, sums.statistics)


class SharedRows:
    """The (rows, channels) values that stacks of models are run on, laid out once for all their E-steps."""

    def __init__(self, values: Array, offsets: IntArray, weights: FloatArray | None, states: int) -> None:
        observed = np.full((values.shape[1], len(values) + LANES), np.nan)
        observed[:, : len(values)] = values.T
        stretch = offsets[:-1] // _SEGMENT
        segments = np.concatenate([[True], stretch[1:] > stretch[:-1], [True]]).nonzero()[0]
        self._rows = _Rows(observed, len(observed), offsets, NO_FLOATS if weights is None else weights, segments)
        self._states, self._longest = states, int((offsets[segments[1:]] - offsets[segments[:-1]]).max())
        self._workspaces: dict[int, tuple[int, _Workspace]] = {}  # by thread, with the models that each can hold

    @staticmethod
    def most_rows(states: int) -> int:
        """Return the most rows on which a stack gains anything. More fill the lanes by themselves."""
        return _MOST_HISTORY // states if states <= _MOST_STATES else 0

    def padded(self, labels: Array) -> IntArray:
        """Lay out the rows' known states, for all the models or for each. The number of states means unknown."""
        padded = np.zeros((*labels.shape[:-1], labels.shape[-1] + LANES), np.int64)
        padded[..., :-LANES] = labels
        return padded

    def _workspace(self, models: int) -> _Workspace:
        if (kept := self._workspaces.get(thread := threading.get_ident())) is None or kept[0] < models:
            states = self._states
            tile = _STEPS * self._rows.channels, _STEPS * models * states
            history, size = models // LANES * (self._longest + LANES) * states, (states + 1) * states
            sizes = (*tile, history, size, size, self._longest * states, _BLOCK * states, 2 * states)
            memory, bounds = aligned(sum(sizes)), pairwise(accumulate(sizes, initial=0))
            kept = self._workspaces[thread] = models, _Workspace(*(memory[LANES * a : LANES * b] for a, b in bounds))
        return kept[1]

    def e_steps(self, stacks: Sequence[ModelStack], n_statistics: int) -> list[StackSums]:
        """Take an E-step of every model in the stacks, which are of one size. Each sequence counts by its weight."""

        def task(stack: ModelStack, sums: StackSums) -> Iterator[None]:
            _e_step.run(stack, self._states, self._rows, self._workspace(len(stack.chains)), sums)
            yield

        shape = stacks[0].chains.shape
        found = [StackSums(*map(np.zeros, (shape[0], shape, shape[::2], n_statistics))) for _ in stacks]
        if len(stacks) > 1 and self._rows.offsets[-1] * self._states >= _WORK_FOR_THREADS:
            run_tasks(list(map(task, stacks, found)))
        else:
            for stack, sums in zip(stacks, found, strict=True):
                next(task(stack, sums))
        return found
