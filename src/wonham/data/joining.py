"""Rows taken out of data, and put end to end. Which sequences they form is for the caller to say."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from wonham.common.arrays import Array
from wonham.data.channels import Channel, Table, stacked
from wonham.data.core import Data
from wonham.data.factorise import code_type, factorise_array, look_up
from wonham.data.origin import Origin
from wonham.data.rows import blank
from wonham.errors import DataError


def _like(model: Data, values: Table, labels: Table | None, times: Array | None, inputs: Array | None) -> Data:
    data = blank(Data)
    (data.values, data.levels), data._labels, data.times, data.inputs = values, labels, times, inputs
    data.name_as(model)
    data.origin = Origin(file=model.origin.file, case_matters=model.origin.case_matters)
    return data


def rows_of(data: Data, rows: slice | Array) -> Data:
    """Stored rows, which hold on to nothing else of the data unless they are a slice."""
    labels = data._labels and (data._labels[0][rows], data._labels[1])
    times, inputs = (None if column is None else column[rows] for column in (data.times, data.inputs))
    return _like(data, (data.values[rows], data.levels), labels, times, inputs)


def joined(blocks: Sequence[Data]) -> Data:
    blocks = [block for block in blocks if block.n_rows] or blocks[:1]
    if len(forms := {form_of(block) for block in blocks}) > 1:
        raise DataError(f"All the rows must have one form, but there are some with {' and some with '.join(forms)}.")
    first = blocks[0]
    if len(blocks) == 1:
        return rows_of(first, slice(None))
    values = _joined_tables([(block.values, block.levels) for block in blocks])
    labels = first._labels and _joined_tables([block._labels for block in blocks if block._labels])
    times, inputs = (
        None if getattr(first, name) is None else np.concatenate([getattr(block, name) for block in blocks])
        for name in ("times", "inputs")
    )
    return _like(first, values, labels, times, inputs)


def form_of(data: Data) -> str:
    """What must be the same in rows that are joined."""
    inputs = "" if data.inputs is None else f", {data.inputs[:1].size} input(s)"
    return f"{len(data.levels)} channel(s){inputs}{', times' * (data.times is not None)}{', labels' * data.has_labels}"


def _joined_tables(tables: Sequence[Table]) -> Table:
    levels = tables[0][1]
    if all(own == levels for _, own in tables):
        return np.concatenate([values for values, _ in tables]), levels
    channels = ([(values[:, at], own[at]) for values, own in tables] for at in range(len(levels)))
    return stacked([_joined_channels(blocks) for blocks in channels])


def _joined_channels(blocks: Sequence[Channel]) -> Channel:
    if all(levels is None for _, levels in blocks):
        return np.concatenate([values for values, _ in blocks]), None
    coded = [factorise_array(values) if levels is None else (values, levels) for values, levels in blocks]
    index: dict[Any, int] = {}
    tables = [[index.setdefault(level, len(index)) for level in levels] for _, levels in coded]
    recoded = [
        look_up(np.array([*table, len(index)], code_type(len(index))), codes.astype(np.int32, copy=False))
        for table, (codes, _) in zip(tables, coded, strict=True)
    ]
    return np.concatenate(recoded), tuple(index)
