"""Load a command's model and data, and check that they belong together."""

from collections.abc import Generator
from dataclasses import asdict
from functools import partial
from typing import Any

from wonham.cli.options import Reading
from wonham.data import Data
from wonham.emissions import Categorical
from wonham.errors import DataError
from wonham.io.feed import mapped
from wonham.io.literal import read_literal
from wonham.io.reading import read_blocks
from wonham.io.source import Pace
from wonham.io.spelling import folded
from wonham.model import HMM, load
from wonham.names import listed


def model_and_data(model_file: str, data_file: str, reading: Reading) -> tuple[HMM, Data]:
    model = load(model_file)
    return model, data_for(model, data_file, reading)


def data_for(model: HMM, data_file: str, reading: Reading) -> Data:
    (data,) = blocks_for(model, data_file, reading, "whole")
    return data


def read_data(data_file: str, reading: Reading, **keywords: Any) -> Data:
    """For a command that has no model yet. `keywords` are further ones of `wonham.read`."""
    (data,) = data_blocks(data_file, reading, "whole", **keywords)
    return data


def blocks_for(model: HMM, data_file: str, reading: Reading, pace: Pace) -> Generator[Data, None, None]:
    """The data, with the columns that the model remembers unless the options name others."""
    blocks = data_blocks(data_file, reading, pace, symbols=symbols_of(model), expected=expected_by(model))
    return mapped(partial(as_the_model_reads, model, reading), blocks)


def expected_by(model: HMM) -> dict[str, list[str]]:
    """Columns that went by their numbers tell nothing about another file."""
    remembered = {"columns": model.columns, "inputs": model.input_columns, "ids": model._process.id_columns}
    return {
        role: list(map(str, names))
        for role, names in remembered.items()
        if names and not all(str(name).isdecimal() for name in names)
    }


def as_the_model_reads(model: HMM, reading: Reading, data: Data) -> Data:
    if len(data.levels) != (needed := model.emission.channels):
        several = " Name an id column with --by and a time column with --time." if reading.columns is None else ""
        raise DataError(
            f"The model observes {needed} column{'s' * (needed > 1)}, but {data.origin.file} gives "
            f"{len(data.levels)}: {listed(data.columns or ['its letters'])}. Choose with --column.{several}"
        )
    data.columns = standing_for(model.columns, data.columns)
    data.input_columns = standing_for(model.input_columns, data.input_columns)
    data = model._process.observed(data)
    # The tags of tagged text would otherwise dictate the answer.
    return data.without_labels() if reading.label is None and data.has_labels else data


def data_blocks(data_file: str, reading: Reading, pace: Pace, **keywords: Any) -> Generator[Data, None, None]:
    keywords |= asdict(reading)
    keywords["format"] = keywords.pop("data_format")
    del keywords["shift_inputs"], keywords["shift"]
    if (typed := read_literal(data_file, **keywords)) is None:
        yield from mapped(reading.shifted, read_blocks(data_file, pace, **keywords))
    else:
        yield reading.shifted(typed)


def standing_for(remembered: tuple[Any, ...] | None, found: tuple[Any, ...] | None) -> tuple[Any, ...] | None:
    """Columns that were chosen under other names take the model's, in order."""
    if not remembered or not found or len(found) != len(remembered) or set(found) == set(remembered):
        return found
    spelt = {folded(name): name for name in remembered}
    matched = tuple(spelt.get(folded(name)) for name in found)
    return matched if set(matched) == set(remembered) else remembered


def chosen_sequence(data: Data, wanted: str | None) -> Data:
    """That of --sequence: by its id or, if there are none, its number from 1."""
    if wanted is None:
        return data
    keys = data.keys or range(1, data.n_sequences + 1)
    ids = [",".join(map(str, key)) if isinstance(key, tuple) else str(key) for key in keys]
    if wanted not in ids:
        raise DataError(f"There is no sequence {wanted!r:.60}. The ids are {listed(ids)}.")
    return data[ids.index(wanted)]


def symbols_of(model: HMM) -> tuple[object, ...] | None:
    return model.emission.symbols if isinstance(model.emission, Categorical) else None
