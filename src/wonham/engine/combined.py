"""Scorers made of other scorers: the product of their likelihoods, or a weighted sum.

The parameters begin with the number of parts and a header for each, and a mixture's end with its log weights. The
statistics are those of the parts in turn, and then a mixture's expected count of each [part, state].
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from wonham.common.arrays import FloatArray
from wonham.engine.evidence import Scorer
from wonham.engine.limits import LOG_FLOOR, LOWEST
from wonham.engine.simd import (
    Callback,
    Floats,
    Vector,
    Vectors,
    across_sum,
    call,
    exp,
    head,
    inline,
    log,
    maximum,
    scratch,
    splat,
    where,
)

MOST_TERMS = 10_000  # states times components, each of which takes a vector on a thread's stack
_VECTORS_AT_ONCE = 1024
_HEADER = 9
_SCORE, _ACCUMULATE, _LINEAR, _PARAMETERS, _N_PARAMETERS, _CHANNEL, _N_CHANNELS, _STATISTICS, _N_STATISTICS = range(
    _HEADER
)


class ScorerPart(NamedTuple):
    """One scorer within a product or a mixture, with the channels that it reads."""

    scorer: Scorer
    channel: int  # the first that it reads
    n_channels: int
    n_statistics: int


def _packed(parts: Sequence[ScorerPart], *more: FloatArray) -> FloatArray:
    # A double holds an address exactly.
    headers, parameters, statistics = [len(parts)], 1 + _HEADER * len(parts), 0
    for scorer, channel, n_channels, n_statistics in parts:
        headers += scorer.score, scorer.accumulate, scorer.linear, parameters, scorer.parameters.size
        headers += channel, n_channels, statistics, n_statistics
        parameters, statistics = parameters + scorer.parameters.size, statistics + n_statistics
    return np.concatenate([headers, *(part.scorer.parameters for part in parts), *more], axis=None, dtype=np.float64)


def product_scorer(parts: Sequence[ScorerPart]) -> Scorer:
    """The scorer whose log-likelihood is the sum of its parts'."""
    return Scorer(_score_product.address, _packed(parts), False, _accumulate_product.address)


def mixture_scorer(parts: Sequence[ScorerPart], log_weights: FloatArray) -> Scorer:
    """The scorer of a mixture of the parts. `log_weights` is [part, state]."""
    return Scorer(_score_mixture.address, _packed(parts, log_weights), False, _accumulate_mixture.address)


class _Run(NamedTuple):
    """Some of a tile's steps: as many as there is space for on the stack."""

    parameters: Floats
    observed: Vectors  # from the run's first step on
    stride: int
    steps: int
    states: int
    work: Vectors  # begins with a copy of a part's channels, which the part may overwrite


@inline
def _prepare(run: _Run, part: int) -> tuple[Floats, Floats, int]:
    """Copy a part's channels. Returns its header, its parameters and its number of channels."""
    header = run.parameters[1 + part * _HEADER :]
    channels = int(header[_N_CHANNELS])
    for channel in range(channels):
        source, target = run.observed[(int(header[_CHANNEL]) + channel) * run.stride :], run.work[channel * run.steps :]
        for step in range(run.steps):
            target[step] = source[step]
    return header, head(run.parameters[int(header[_PARAMETERS]) :], int(header[_N_PARAMETERS])), channels


@inline
def _score_part(run: _Run, part: int, scores: Vectors) -> None:
    header, parameters, channels = _prepare(run, part)
    call(int(header[_SCORE]), parameters, run.work, run.steps, run.states, channels, scores)
    for i in range(run.steps * run.states if header[_LINEAR] else 0):
        scores[i] = log(scores[i])


@inline
def _accumulate_part(run: _Run, part: int, posterior: Vectors, statistics: Floats) -> None:
    header, parameters, channels = _prepare(run, part)
    if header[_N_STATISTICS]:
        sums = head(statistics[int(header[_STATISTICS]) :], int(header[_N_STATISTICS]))
        call(int(header[_ACCUMULATE]), parameters, run.work, run.steps, run.states, channels, posterior, sums)


@inline
def _longest_run(steps: int, vectors_a_step: int) -> int:
    return max(1, min(steps, _VECTORS_AT_ONCE // vectors_a_step))


@inline
def _widest_part(parameters: Floats) -> int:
    widest = 0
    for part in range(int(parameters[0])):
        widest = max(widest, int(parameters[1 + part * _HEADER + _N_CHANNELS]))
    return widest


@Callback
def _score_product(parameters: Floats, observed: Vectors, steps: int, states: int, _: int, scores: Vectors) -> None:
    widest = _widest_part(parameters)
    most = _longest_run(steps, states + widest)
    work, terms = scratch(most * widest), scratch(most * states)
    for first in range(0, steps, most):
        run = _Run(parameters, observed[first:], steps, min(most, steps - first), states, work)
        totals = scores[first * states :]
        for part in range(int(parameters[0])):
            _score_part(run, part, terms if part else totals)
            for i in range(run.steps * states if part else 0):
                totals[i] += terms[i]


@Callback
def _accumulate_product(
    parameters: Floats, observed: Vectors, steps: int, states: int, _: int, posterior: Vectors, statistics: Floats
) -> None:
    widest = _widest_part(parameters)
    most = _longest_run(steps, widest)
    work = scratch(most * widest)
    for first in range(0, steps, most):
        run = _Run(parameters, observed[first:], steps, min(most, steps - first), states, work)
        for part in range(int(parameters[0])):
            _accumulate_part(run, part, posterior[first * states :], statistics)


@inline
def _weigh(run: _Run) -> tuple[Vectors, Vectors, Vectors]:
    """terms[part, step, state] = weight * likelihood / exp(tops[step, state]), and `totals` is their sum."""
    parts, size = int(run.parameters[0]), run.steps * run.states
    terms = run.work[run.steps * _widest_part(run.parameters) :]
    tops, totals = terms[parts * size :], terms[(parts + 1) * size :]
    log_weights = run.parameters[len(run.parameters) - parts * run.states :]
    for i in range(size):
        tops[i], totals[i] = splat(LOWEST), splat(0.0)
    for part in range(parts):
        part_terms = terms[part * size :]
        _score_part(run, part, part_terms)
        for state in range(run.states):
            log_weight = splat(log_weights[part * run.states + state])
            for step in range(run.steps):
                i = step * run.states + state
                part_terms[i] = term = part_terms[i] + log_weight
                tops[i] = maximum(term, tops[i])
    for part in range(parts):
        part_terms = terms[part * size :]
        for i in range(size):
            part_terms[i] = term = _share(part_terms[i] - tops[i])
            totals[i] += term
    return terms, tops, totals


@inline
def _share(behind: Vector) -> Vector:
    """exp(behind), or 0 where that is below FLOOR."""
    return where(behind > LOG_FLOOR, exp(maximum(behind, LOG_FLOOR)), 0.0)


@inline
def _mixture_width(parameters: Floats, states: int) -> int:
    """The vectors that one step takes."""
    return (int(parameters[0]) + 2) * states + _widest_part(parameters)


@Callback
def _score_mixture(parameters: Floats, observed: Vectors, steps: int, states: int, _: int, scores: Vectors) -> None:
    width = _mixture_width(parameters, states)
    most = _longest_run(steps, width)
    work = scratch(most * width)
    for first in range(0, steps, most):
        run = _Run(parameters, observed[first:], steps, min(most, steps - first), states, work)
        _terms, tops, totals = _weigh(run)
        for i in range(run.steps * states):
            scores[first * states + i] = tops[i] + log(totals[i])


@Callback
def _accumulate_mixture(
    parameters: Floats, observed: Vectors, steps: int, states: int, _: int, posterior: Vectors, statistics: Floats
) -> None:
    width = _mixture_width(parameters, states)
    most = _longest_run(steps, width)
    work = scratch(most * width)
    parts = int(parameters[0])
    counts = statistics[len(statistics) - parts * states :]
    for first in range(0, steps, most):
        run = _Run(parameters, observed[first:], steps, min(most, steps - first), states, work)
        terms, _tops, totals = _weigh(run)
        for i in range(run.steps * states):
            totals[i] = posterior[first * states + i] / maximum(totals[i], 1.0)
        for part in range(parts):
            part_terms = terms[part * run.steps * states :]
            for state in range(states):
                count = splat(0.0)
                for step in range(run.steps):
                    i = step * states + state
                    part_terms[i] = share = part_terms[i] * totals[i]
                    count += share
                counts[part * states + state] += across_sum(count)
            _accumulate_part(run, part, part_terms, statistics)
