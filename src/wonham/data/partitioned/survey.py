"""One pass that finds what a fit must know of all the partitions, and brings back a bounded sample of their rows."""

from collections.abc import Iterator, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from wonham.common.arrays import Array, FloatArray, IntArray
from wonham.data.blocks import concatenate_rows
from wonham.data.channels import Channel, array_channel, factorise_array
from wonham.data.core import Data
from wonham.data.partitioned.executors import Executor, Handle
from wonham.data.partitioned.layout import Margins, PaddedPartition, SegmentMap, rows_by_number
from wonham.data.sequences import ranges

SAMPLED_ROWS = 2**18
_SAMPLED_VALUES = 2**19
_STRETCH = 2048
_MOST_NUMBERED_SYMBOLS = 2**16  # in one partition; a column with more is taken for amounts
_FIRST_ROWS = 1000


class Survey(NamedTuple):
    """The rows that stand for partitioned data while a fit chooses its starting values and its symbols."""

    sample: Data  # stretches spread evenly over the data, or all of it
    census: Data  # the sample and single other rows, so that a symbol occurs never, once or more as it does in all


class _Rows(NamedTuple):
    data: Data
    numbers: IntArray  # in the layout


def surveyed(layout: SegmentMap, executor: Executor, parts: Sequence[Handle]) -> Survey:
    """Sample the partitions, find rows that show every symbol, and pool each channel's mean and spread."""
    (channels,) = executor.gather([executor.defer(_count_channels, parts[0])])
    sampled = _stretches(layout.offsets, min(SAMPLED_ROWS, max(_STRETCH, _SAMPLED_VALUES // channels)))
    holders, places = layout.locate(sampled)
    shares = rows_by_number(holders, len(parts))
    tasks = [executor.defer(partial(_survey, places[share]), part) for share, part in zip(shares, parts, strict=True)]
    blocks, moments, examples = [], [], None
    for block, others, found in executor.gather(tasks):
        blocks.append(block)
        moments.append(found)
        if examples is not None:
            others = _symbol_examples(
                _Rows(concatenate_rows([examples.data, others.data]), np.append(examples.numbers, others.numbers))
            )
        examples = others
    assert examples is not None
    rows = concatenate_rows(blocks).bare_rows(np.concatenate(shares).argsort())
    if len(sampled) < layout.n_rows:
        rows.moments = _pooled(np.array(moments))
    sample = _as_sequences(layout, _Rows(rows, sampled), len(sampled))
    both = _Rows(
        concatenate_rows([rows, examples.data]).replaced(moments=rows.moments), np.append(sampled, examples.numbers)
    )
    return Survey(sample, _as_sequences(layout, both, len(sampled)).replaced(sample=sample))


def _count_channels(part: PaddedPartition) -> int:
    return len(part.levels)


def _stretches(offsets: IntArray, most: int) -> IntArray:
    """Choose at most `most` rows in evenly spread stretches.

    A stretch that would begin near the start of a sequence begins at it, where the initial distribution holds.
    """
    if (rows := int(offsets[-1])) <= most:
        return np.arange(rows)
    length = min(_STRETCH, max(1, most // 16))
    starts = np.linspace(0, rows - length, most // length).astype(np.int64)
    firsts = offsets[np.searchsorted(offsets, starts, "right") - 1]
    return np.unique(np.where(starts - firsts < length, firsts, starts)[:, None] + np.arange(length))


def _as_sequences(layout: SegmentMap, rows: _Rows, in_stretches: int) -> Data:
    """Make a sequence of each run of consecutive rows among the first `in_stretches`, and of each later row."""
    numbers = rows.numbers
    sequences = np.searchsorted(layout.offsets, numbers, "right") - 1
    begins = (np.diff(numbers, prepend=-2) != 1) | (np.diff(sequences, prepend=-1) != 0)
    begins[in_stretches:] = True
    firsts = np.flatnonzero(begins)
    starts, sequences, none = numbers[firsts], sequences[firsts], np.zeros(len(firsts), np.int64)
    margins = Margins(
        starts, np.diff(firsts, append=len(numbers)), starts - layout.offsets[sequences], none, none, none
    )
    weights = None if layout.weights is None else layout.weights[sequences]
    return PaddedPartition(rows.data, margins, layout.names(sequences), weights)


def _survey(sampled: IntArray, part: PaddedPartition) -> tuple[Data, _Rows, FloatArray]:
    """Return the sampled rows of one partition, examples of the symbols in its other rows, and its moments."""
    interior = part.bare_rows(part.interior)
    others = np.delete(np.arange(interior.n_rows), sampled)
    numbers = ranges(part.margins.starts, part.margins.lengths)[others]
    moments = [_moments(column if levels is None else column[:0]) for column, levels in _channels(interior)]
    return (
        interior.bare_rows(sampled),
        _symbol_examples(_Rows(interior.bare_rows(others), numbers)),
        np.transpose(moments),
    )


def _channels(data: Data) -> Iterator[Channel]:
    return zip(data.values.T, data.levels, strict=True)


def _symbol_examples(rows: _Rows) -> _Rows:
    """Keep the first and the last row of each value that could be a symbol, a label or an action."""
    data, kept = rows.data, [np.empty(0, np.int64)]
    columns = list(_channels(data))
    if data._labels is not None:
        columns.append((data._labels[0][:, 0], data._labels[1][0]))
    if data.inputs is not None and data.n_rows:
        columns += map(array_channel, data.inputs.reshape(data.n_rows, -1).T)
    for column, levels in columns:
        if levels is None:
            if not _could_be_symbols(column):
                continue
            column, levels = factorise_array(column)
            if len(levels) > _MOST_NUMBERED_SYMBOLS:
                continue
        ends, codes, positions = np.full((2, len(levels) + 1), -1), column.astype(np.intp), np.arange(len(column))
        ends[0, codes], ends[1, codes[::-1]] = positions, positions[::-1]
        kept.append(ends[ends >= 0])
    chosen = np.unique(np.concatenate(kept))
    return _Rows(data.bare_rows(chosen), rows.numbers[chosen])


def _could_be_symbols(column: Array) -> bool:
    if column.dtype.kind != "f":
        return True
    return not any((np.floor(some) < some).any() for some in (column[:_FIRST_ROWS], column))


def _moments(column: Array) -> FloatArray:
    """Return the count, mean, variance, minimum and maximum of the known values."""
    if not len(column := column[column == column].astype(np.float64, copy=False)):
        return np.array([0.0, 0.0, 0.0, np.inf, -np.inf])
    with np.errstate(all="ignore"):
        return np.array([len(column), column.mean(), column.var(), column.min(), column.max()])


def _pooled(moments: FloatArray) -> FloatArray:
    """From moments[partition, moment, channel], return each channel's mean and standard deviation; NaN if constant."""
    counts, means, variances, least, greatest = moments.swapaxes(0, 1)
    with np.errstate(all="ignore"):
        shares = counts / counts.sum(axis=0)
        mean = (shares * means).sum(axis=0)
        spread = np.sqrt((shares * (variances + (means - mean) ** 2)).sum(axis=0))
    return np.where(least.min(axis=0) < greatest.max(axis=0), [mean, spread], np.nan)
