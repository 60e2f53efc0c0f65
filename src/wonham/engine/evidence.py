"""What the observations say about each state, computed a cache-sized tile at a time.

A tile holds `steps` consecutive rows of each of LANES stretches of the data. An emission family supplies two callbacks:

    score(parameters, observed, steps, states, channels, scores)
    accumulate(parameters, observed, steps, states, channels, posterior, statistics)

`observed` is [channel, step], with NaN for a missing value, and may be overwritten; the others are [step, state].
`score` writes log-likelihoods and never NaN. It gives minus infinity to a value that is not valid, so checking the data
costs nothing until a likelihood comes out as zero. `accumulate` adds to the statistics that a fit needs.
"""

import math
from typing import NamedTuple

import numpy as np

from wonham.common.arrays import Array
from wonham.engine.limits import LOWEST
from wonham.engine.simd import (
    LANES,
    Bytes,
    Floats,
    Ints,
    Vectors,
    call,
    inline,
    maximum,
    prefetch,
    scalars,
    splat,
    store_transposed,
    view,
)

# The types that kernels read in place, numbered as `read` expects.
_READABLE = {np.dtype(kind): number for number, kind in enumerate([np.float64, np.int64, np.uint8, np.int32])}
_NO_LABELS, _NO_OWNERS = np.empty(0, np.int32), np.empty(0, np.int64)


class Scorer(NamedTuple):
    """An emission family's compiled form, for one set of parameters."""

    score: int  # the address of a callback
    parameters: Floats
    linear: bool = False  # `score` writes likelihoods of at most 1 in place of their logarithms
    accumulate: int = 0


class Evidence(NamedTuple):
    scorer: Scorer
    values: Bytes  # [row, channel]
    dtype: int
    channels: int
    labels: Bytes  # int32: each row's known state, or the number of the user's states; may be empty
    owners: Ints  # the chain's, or empty
    scored: int  # how many states the scorer knows: the user's, or all the chain's
    reported: int  # likewise, in the filtered and smoothed laws; a accumulate needs it to equal `scored`


class Tile(NamedTuple):
    """A thread's room for one tile."""

    steps: int
    starts: Ints  # each lane's first row
    lengths: Ints  # in falling order
    offsets: Ints
    observed: Vectors
    scores: Vectors
    shifts: Vectors  # what was taken out of each step's scores to make the best one 0


def is_readable(values: Array) -> bool:
    return values.dtype in _READABLE and values.flags.c_contiguous


def evidence_of(
    scorer: Scorer, values: Array, scored: int, labels: Array | None = None, owners: Array | None = None
) -> Evidence:
    """`values` is (rows, channels), and is copied only if the kernels cannot read it in place."""
    dtype = _READABLE.get(values.dtype)
    if dtype is None or not values.flags.c_contiguous:
        values, dtype = np.ascontiguousarray(values, np.float64), 0
    labels, owners = _NO_LABELS if labels is None else labels, _NO_OWNERS if owners is None else owners
    return Evidence(scorer, values, dtype, values.shape[1], labels, owners, scored, scored)


@inline
def read(evidence: Evidence, tile: Tile, first: int, steps: int) -> None:
    """Fill `tile.observed` from step `first` on. A lane that has run out sees missing values."""
    channels = evidence.channels
    for lane in range(LANES):
        count = max(0, min(steps, tile.lengths[lane] - first))
        # The processor does not foresee so many short runs, so ask for this lane's next one.
        size = 1 if evidence.dtype == 2 else 4 if evidence.dtype == 3 else 8
        following = (tile.starts[lane] + first + steps) * channels * size
        for byte in range(following, following + count * channels * size, 64):
            prefetch(evidence.values, byte)
        for channel in range(channels):
            source = (tile.starts[lane] + first) * channels + channel
            target = scalars(tile.observed)[channel * steps * LANES + lane :]
            if evidence.dtype == 0:
                for step in range(count):
                    target[step * LANES] = view(evidence.values, np.float64)[source + step * channels]
            elif evidence.dtype == 1:
                for step in range(count):
                    target[step * LANES] = view(evidence.values, np.int64)[source + step * channels]
            elif evidence.dtype == 2:
                for step in range(count):
                    target[step * LANES] = evidence.values[source + step * channels]
            else:
                for step in range(count):
                    target[step * LANES] = view(evidence.values, np.int32)[source + step * channels]
            for step in range(count, steps):
                target[step * LANES] = math.nan


@inline
def score(evidence: Evidence, states: int, tile: Tile, first: int, steps: int) -> None:
    """Fill `tile.scores` and `tile.shifts` from step `first` on."""
    scorer, scores = evidence.scorer, tile.scores
    read(evidence, tile, first, steps)
    call(scorer.score, scorer.parameters, tile.observed, steps, evidence.scored, evidence.channels, scores)
    owners = evidence.owners
    for back in range(steps if evidence.scored < states else 0):
        step = steps - 1 - back
        for state in range(states - 1, -1, -1):
            scores[step * states + state] = scores[step * evidence.scored + owners[state]]

    labels = view(evidence.labels, np.int32)
    unknown = owners[states - 1] + 1 if len(owners) else states
    for lane in range(LANES if len(labels) else 0):
        for step in range(min(steps, tile.lengths[lane] - first)):
            label = labels[tile.starts[lane] + first + step]
            for state in range(states if label < unknown else 0):
                if (owners[state] if len(owners) else state) != label:
                    scalars(scores)[(step * states + state) * LANES + lane] = 0.0 if scorer.linear else -math.inf

    for step in range(steps):
        best = splat(0.0)
        if not scorer.linear:
            best = splat(LOWEST)
            for i in range(step * states, (step + 1) * states):
                best = maximum(scores[i], best)
            for i in range(step * states, (step + 1) * states):
                scores[i] = scores[i] - best
        tile.shifts[step] = best


@inline
def report(evidence: Evidence, states: int, laws: Vectors, steps: int) -> None:
    """Add [step, state] laws up, in place, into the states that are reported."""
    for step in range(steps if evidence.reported < states else 0):
        for state in range(states):
            law, owner = laws[step * states + state], evidence.owners[state]
            at = step * evidence.reported + owner
            laws[at] = laws[at] + law if state and owner == evidence.owners[state - 1] else law


@inline
def accumulate(evidence: Evidence, tile: Tile, first: int, steps: int, statistics: Floats) -> None:
    """Add the family's statistics, weighted by the posterior that `tile.scores` holds."""
    scorer = evidence.scorer
    read(evidence, tile, first, steps)
    call(
        scorer.accumulate,
        scorer.parameters,
        tile.observed,
        steps,
        evidence.scored,
        evidence.channels,
        tile.scores,
        statistics,
    )


@inline
def write_rows(
    source: Vectors, width: int, tile: Tile, first: int, steps: int, rows: Floats, starts: Ints, origin: int
) -> None:
    """Copy [step, column] vectors to rows `starts - origin + first` and on of a [row, column] array."""
    for lane in range(LANES):
        tile.offsets[lane] = (starts[lane] + first - origin) * width
    in_every_lane = max(0, min(steps, tile.lengths[LANES - 1] - first)) * width & -LANES
    for i in range(0, in_every_lane, LANES):
        store_transposed(rows[i:], tile.offsets, source[i:])
    for lane in range(LANES):
        for i in range(in_every_lane, min(steps, tile.lengths[lane] - first) * width):
            rows[tile.offsets[lane] + i] = scalars(source)[i * LANES + lane]
