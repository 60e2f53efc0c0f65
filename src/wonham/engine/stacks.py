"""The E-step of many models on the same rows, with a model in each lane.

A short series cannot be cut into enough pieces to fill the lanes, but a search tries many models on it. Their emissions
are scored as one emission with all their states, so every family's callbacks serve as they are. The scores come
with a row in each lane, and are transposed for the recursion; the posterior is transposed back. For each row t:

    filtered[t]  = predicted[t] * e[t] / c[t],   predicted[t + 1] = filtered[t] @ A
    smoothed[t]  = filtered[t] * (A @ (smoothed[t + 1] / predicted[t + 1]))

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
from wonham.engine.scorers import transpose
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
    where,
)
from wonham.engine.wide import floored

STACK = 16  # models; a stack holds a multiple of this, which every vector width divides

_STEPS = 8  # vectors of rows in one call of the scorer
_SEGMENT = 256  # short sequences are scored together, about so many rows at a time
_MOST_HISTORY = 2**18  # rows times states; the history of one sequence then takes 32 MB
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
    history: Vectors  # [group of LANES models, row, state] of a segment: scores, then filtered, then smoothed
    square: Vectors
    matrix: Vectors  # [source, target] of one group
    counts: Vectors
    predicted: Vectors  # [state]
    ratios: Vectors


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
                    transpose(scores[group * LANES * states + state :], states, history[state:], states, work.square)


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
                    transpose(history[state:], states, weights[state:], states, work.square)
        _read(rows, first, steps, work.observed)
        call(scorer.accumulate, scorer.parameters, work.observed, steps, width, rows.channels, work.scores, statistics)


@inline
def _predict(filtered: Vectors, matrix: Vectors, states: int, target: int) -> Vector:
    predicted = splat(0.0)
    for source in range(states):
        predicted += filtered[source] * matrix[source * states + target]
    return predicted


@inline
def _forward(history: Vectors, length: int, states: int, is_log: bool, work: _Workspace) -> Vector:
    """Turn one sequence's scores into filtered probabilities, and return its log-likelihood."""
    matrix, predicted = work.matrix, work.predicted
    for state in range(states):
        predicted[state] = matrix[states * states + state]
    product, exponents, shifts, least = splat(1.0), splat(0.0), splat(0.0), splat(1.0)
    for row in range(length):
        filtered, shift, total = history[row * states :], splat(LOWEST if is_log else 0.0), splat(0.0)
        for state in range(states if is_log else 0):
            shift = maximum(filtered[state], shift)
        for state in range(states):
            least = minimum(where(predicted[state] > 0.0, predicted[state], 1.0), least)
            filtered[state] = predicted[state] * floored(filtered[state] - shift, is_log)
            total += filtered[state]
        inverse = 1.0 / maximum(total, TRUSTED)
        for state in range(states):
            predicted[state] = _predict(filtered, matrix, states, state) * inverse
        for state in range(states):
            filtered[state] = filtered[state] * inverse
        # The totals are multiplied up, to save a logarithm at every row.
        exponent = binary_exponent(product * total)
        product, exponents = product * total * power_of_two(0.0 - exponent), exponents + exponent
        shifts, least = shifts + shift, minimum(total, least)
    return where(least >= TRUSTED, log(product) + exponents * LOG_2 + shifts, math.nan)


@inline
def _backward(history: Vectors, length: int, states: int, weight: Vector, work: _Workspace) -> None:
    """Turn filtered probabilities into smoothed ones times `weight`, and add to the counts, still without A."""
    matrix, ratios, counts = work.matrix, work.ratios, work.counts
    for i in range((length - 1) * states, length * states):
        history[i] = history[i] * weight
    for row in range(length - 2, -1, -1):
        filtered, later = history[row * states :], history[(row + 1) * states :]
        for state in range(states):
            ratios[state] = later[state] * (1.0 / maximum(_predict(filtered, matrix, states, state), TRUSTED))
        for source in range(states):
            share, back = filtered[source], splat(0.0)
            for target in range(states):
                back += matrix[source * states + target] * ratios[target]
                counts[source * states + target] += share * ratios[target]
            filtered[source] = where(share * back > FLOOR, share * back, 0.0)
    for state in range(states):
        counts[states * states + state] += history[state]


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
                    totals += weight * _forward(history, length, states, not stack.scorer.linear, work)
                    _backward(history, length, states, where(totals == totals, weight, 0.0), work)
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
            history, size = models // LANES * (self._longest + LANES) * states, (states + 1) * states
            sizes = (
                _STEPS * self._rows.channels,
                _STEPS * models * states,
                history,
                LANES + 1,
                size,
                size,
                states,
                states,
            )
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
