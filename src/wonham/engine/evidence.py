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

from wonham.common.arrays import Array, FloatArray
from wonham.engine.chain import logarithm
from wonham.engine.limits import LOWEST
from wonham.engine.simd import (
    LANES,
    Bytes,
    Callback,
    Floats,
    Ints,
    Kernel,
    Vectors,
    aligned,
    call,
    inline,
    lane_numbers,
    load,
    maximum,
    prefetch,
    scalars,
    scratch,
    splat,
    store_transposed,
    view,
    where,
)
from wonham.engine.wide import floored

_FEW_VALUES, _AHEAD = 4, 64  # in a lane's part of a tile; and the most by which a prefetch leads
_ROW_STEPS = 16  # of a tile whose rows have no chain between them
_NO_LABELS, _NO_OWNERS = np.empty(0, np.int32), np.empty(0, np.int64)


class Scorer(NamedTuple):
    """An emission family's compiled form, for one set of parameters."""

    score: int  # the address of a callback
    parameters: Floats
    linear: bool = False  # `score` writes likelihoods of at most 1 in place of their logarithms
    accumulate: int = 0


class TiedScorer(NamedTuple):
    """A scorer whose columns the user's states share, or read in another order. It stands wherever a scorer can."""

    scorer: Scorer
    reads: Array  # the column of each of the user's states
    columns: int


class Evidence(NamedTuple):
    """The observations, and how each of the chain's states is scored and reported.

    Two maps lead from the chain's states. The first gives the user's state that each stands for, which labels refer to
    and results are added up by. The second gives the scorer's column that each reads, which statistics are added up
    by. `owners` holds them end to end; or just one, if they are the same; or nothing, if both are the identity.
    """

    scorer: Scorer
    values: Bytes  # [row, channel]
    reader: int  # the address of the callback that reads their type
    channels: int
    labels: Bytes  # int32: each row's known state, or the number of the user's states if unknown; may be empty
    owners: Ints
    scored: int  # the scorer's columns
    reported: int  # the columns of the filtered and smoothed probabilities: the user's states, or all the chain's
    width: int  # the channels; and then the scorer's columns, unless each state reads its own


class Tile(NamedTuple):
    """A thread's memory for one tile."""

    steps: int
    starts: Ints  # each lane's first row
    lengths: Ints  # in falling order
    offsets: Ints
    observed: Vectors  # the last is spare
    scores: Vectors
    shifts: Vectors  # what was taken out of each step's scores to make the best one 0


def new_tile(steps: int, states: int, channels: int) -> Tile:
    """Allocate a tile of `steps` rows for each lane."""
    starts, lengths, offsets = np.zeros((3, LANES), np.int64)
    return Tile(steps, starts, lengths, offsets, aligned(steps * channels + 1), aligned(steps * states), aligned(steps))


def _reader(kind: type) -> Callback:
    """Make the callback that fills `observed` from an array of this type. A lane that has run out sees NaN."""
    size = np.dtype(kind).itemsize

    @Callback
    def read(
        rows: Bytes, starts: Ints, lengths: Ints, first: int, steps: int, channels: int, observed: Vectors
    ) -> None:
        values, total, reach = view(rows, kind), steps * channels, 0
        sources, counts, targets = view(scratch(1), np.int64), scalars(scratch(1)), view(scratch(1), np.int64)
        for lane in range(LANES):
            counts[lane] = count = max(0, min(steps, lengths[lane] - first)) * channels
            sources[lane] = (starts[lane] + first) * channels if count else 0
            reach = max(reach, sources[lane] + total + LANES)

        # Whole vectors are read and transposed, unless that would pass the end of the array or hardly pay.
        if reach > len(values) or total < _FEW_VALUES:
            for i in range(total):
                observed[i] = splat(math.nan)
            for lane in range(LANES):
                for step in range(min(steps, lengths[lane] - first)):
                    for channel in range(channels):
                        value = values[sources[lane] + step * channels + channel]
                        scalars(observed)[(channel * steps + step) * LANES + lane] = value
            return
        square, step, channel = scratch(LANES), 0, 0
        for done in range(0, total, LANES):
            for lane in range(LANES):
                found = load(values, sources[lane] + done)
                square[lane] = where(lane_numbers() < counts[lane] - done, found, math.nan)
                # The processor does not foresee so many short runs, so ask for this lane's next one.
                for line in range(0, LANES * size, 64):
                    prefetch(rows, (sources[lane] + done + min(total, _AHEAD)) * size + line)
                targets[lane] = (channel * steps + step if step < steps else len(observed) - 1) * LANES
                step, channel = (step + 1, 0) if channel + 1 == channels else (step, channel + 1)
            store_transposed(scalars(observed), targets, square)

    return read


_READERS = {np.dtype(kind): _reader(kind) for kind in (np.float64, np.int64, np.uint8, np.int32)}


def is_readable(values: Array) -> bool:
    """Whether the kernels can read an array in place."""
    return values.dtype in _READERS and values.flags.c_contiguous


def evidence_of(
    scorer: Scorer | TiedScorer, values: Array, scored: int, labels: Array | None = None, owners: Array | None = None
) -> Evidence:
    """Pack the (rows, channels) `values` for the kernels. They are copied only if they cannot be read in place.

    `owners` is the chain's. A state reads its owner's column of the scores, or the one that a tied scorer gives that.
    """
    if (reader := _READERS.get(values.dtype)) is None or not values.flags.c_contiguous:
        values = np.ascontiguousarray(values, np.float64)
        reader = _READERS[values.dtype]
    reported, channels, is_mapped = scored, values.shape[1], owners is not None and scored < len(owners)
    if isinstance(scorer, TiedScorer):
        (scorer, reads, scored), is_mapped = scorer, True
        owners = np.arange(len(reads)) if owners is None else owners
        owners = np.concatenate([owners, reads[owners]], dtype=np.int64)
    labels, owners = _NO_LABELS if labels is None else labels, _NO_OWNERS if owners is None else owners
    width = channels + scored * is_mapped
    return Evidence(scorer, values, reader.address, channels, labels, owners, scored, reported, width)


@inline
def share_rows(tile: Tile, start: int, count: int) -> int:
    """Give each lane an equal run of `count` consecutive rows, and return the length of a run."""
    run = (count + LANES - 1) // LANES
    for lane in range(LANES):
        tile.starts[lane] = start + lane * run
        tile.lengths[lane] = min(run, count - lane * run)
    return run


@inline
def read(evidence: Evidence, tile: Tile, first: int, steps: int) -> None:
    """Fill `tile.observed` from step `first` on."""
    call(evidence.reader, evidence.values, tile.starts, tile.lengths, first, steps, evidence.channels, tile.observed)


@inline
def _reads(evidence: Evidence, states: int) -> Ints:
    """The scorer's column for each of the chain's states, unless each reads its own."""
    return evidence.owners[max(0, len(evidence.owners) - states) :]


@inline
def _columns(evidence: Evidence, tile: Tile, steps: int) -> Vectors:
    """Where the scorer has its [step, column] numbers. They follow the observations, unless they are the states'."""
    return tile.observed[steps * evidence.channels :] if evidence.width > evidence.channels else tile.scores


@inline
def score(evidence: Evidence, states: int, tile: Tile, first: int, steps: int, plain: bool) -> None:
    """Fill `tile.scores` and `tile.shifts` from step `first` on. `plain` asks for floored likelihoods."""
    scorer, scores, width = evidence.scorer, _columns(evidence, tile, steps), evidence.scored
    read(evidence, tile, first, steps)
    call(scorer.score, scorer.parameters, tile.observed, steps, width, evidence.channels, scores)
    # Where many states read each column, as in a semi-Markov chain, the work below is done on the columns.
    is_mapped = evidence.width > evidence.channels
    if is_mapped and (len(evidence.labels) or 2 * width > states):
        _spread(evidence, states, scores, steps, tile.scores)
        scores, width, is_mapped = tile.scores, states, False

    # A label rules out the states of every other owner.
    labels, owners = view(evidence.labels, np.int32), evidence.owners
    unknown = owners[states - 1] + 1 if len(owners) else states
    for lane in range(LANES if len(labels) else 0):
        for step in range(min(steps, tile.lengths[lane] - first)):
            label = labels[tile.starts[lane] + first + step]
            for state in range(states if label < unknown else 0):
                if (owners[state] if len(owners) else state) != label:
                    scalars(scores)[(step * states + state) * LANES + lane] = 0.0 if scorer.linear else -math.inf

    # Each row's best score is taken out, so that the exponentials cannot overflow.
    for step in range(steps):
        best = splat(0.0)
        if not scorer.linear:
            best = splat(LOWEST)
            for i in range(step * width, (step + 1) * width):
                best = maximum(scores[i], best)
            for i in range(step * width, (step + 1) * width):
                scores[i] = scores[i] - best
        tile.shifts[step] = best
    for i in range(steps * width if plain else 0):
        scores[i] = floored(scores[i], not scorer.linear)
    if is_mapped:
        _spread(evidence, states, scores, steps, tile.scores)


@inline
def _spread(evidence: Evidence, states: int, columns: Vectors, steps: int, scores: Vectors) -> None:
    """Give each state the column that it reads."""
    reads = _reads(evidence, states)
    for step in range(steps):
        for state in range(states):
            scores[step * states + state] = columns[step * evidence.scored + reads[state]]


@inline
def add_columns(source: Vectors, states: int, steps: int, columns: Ints, width: int, target: Vectors) -> None:
    """target[step, c] = the sum of source[step, state] over the states whose column is c. It may be done in place."""
    for step in range(steps):
        begun = 0
        for state in range(states):
            term, at = source[step * states + state], step * width + columns[state]
            target[at] = target[at] + term if columns[state] < begun else term
            begun = max(begun, columns[state] + 1)


@inline
def write_reported(
    evidence: Evidence, states: int, tile: Tile, first: int, steps: int, spare: Vectors, rows: Floats
) -> None:
    """Write the probabilities in `tile.scores` to their `rows`, added up into the states that are reported."""
    source = tile.scores
    if evidence.reported < states:
        add_columns(source, states, steps, evidence.owners, evidence.reported, spare)
        source = spare
    write_rows(source, evidence.reported, tile, first, steps, rows, tile.starts, 0)


@inline
def accumulate(evidence: Evidence, states: int, tile: Tile, first: int, steps: int, statistics: Floats) -> None:
    """Add to the family's statistics, with each row weighted by the posterior that `tile.scores` holds."""
    scorer, columns, reads = evidence.scorer, _columns(evidence, tile, steps), _reads(evidence, states)
    for step in range(steps if evidence.width > evidence.channels else 0):
        sums = columns[step * evidence.scored :]
        for column in range(evidence.scored):
            sums[column] = splat(0.0)
        for state in range(states):
            sums[reads[state]] += tile.scores[step * states + state]
    read(evidence, tile, first, steps)
    call(
        scorer.accumulate,
        scorer.parameters,
        tile.observed,
        steps,
        evidence.scored,
        evidence.channels,
        columns,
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


@Kernel
def _score_rows(evidence: Evidence, rows: int, states: int, tile: Tile, scores: Floats) -> None:
    scorer = evidence.scorer
    for start in range(0, rows, tile.steps * LANES):
        run = share_rows(tile, start, min(tile.steps * LANES, rows - start))
        read(evidence, tile, 0, run)
        call(scorer.score, scorer.parameters, tile.observed, run, states, evidence.channels, tile.scores)
        write_rows(tile.scores, states, tile, 0, run, scores, tile.starts, 0)


@Kernel
def _accumulate_rows(
    evidence: Evidence, rows: int, states: int, tile: Tile, weights: Floats, statistics: Floats
) -> None:
    for start in range(0, rows, tile.steps * LANES):
        run = share_rows(tile, start, min(tile.steps * LANES, rows - start))
        for i in range(run * states):
            tile.scores[i] = splat(0.0)
        for lane in range(LANES):
            for i in range(tile.lengths[lane] * states):
                scalars(tile.scores)[i * LANES + lane] = weights[tile.starts[lane] * states + i]
        accumulate(evidence, states, tile, 0, run, statistics)


def row_scores(scorer: Scorer | TiedScorer, values: Array, states: int) -> FloatArray:
    """Score rows with no chain between them, and return the (rows, states) log-likelihoods."""
    if isinstance(scorer, TiedScorer):
        return row_scores(scorer.scorer, values, scorer.columns).take(scorer.reads, axis=1)
    scores, tile = np.empty((len(values), states)), new_tile(_ROW_STEPS, states, values.shape[1])
    _score_rows.run(evidence_of(scorer, values, states), len(values), states, tile, scores)
    return logarithm(scores) if scorer.linear else scores


def row_statistics(scorer: Scorer, values: Array, weights: FloatArray, size: int) -> FloatArray:
    """Sum the scorer's statistics over rows with no chain between them, each weighted by its row of `weights`."""
    statistics, (rows, states) = np.zeros(size), weights.shape
    if size:
        tile = new_tile(_ROW_STEPS, states, values.shape[1])
        _accumulate_rows.run(
            evidence_of(scorer, values, states), rows, states, tile, np.ascontiguousarray(weights), statistics
        )
    return statistics
