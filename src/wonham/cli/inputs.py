"""Load a command's model and data, and check that they belong together."""

from collections.abc import Generator
from functools import partial
from pathlib import Path
from typing import Any

from wonham.cli.options import Reading
from wonham.common.names import listed
from wonham.data import Ambiguous, Data
from wonham.data.files import Pace, folded, mapped, read_blocks, read_literal
from wonham.emissions import Categorical
from wonham.errors import DataError
from wonham.inference import nothing_reads, unread_inputs
from wonham.model import HMM, load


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
    blocks = data_blocks(data_file, reading, pace, **known_to(model))
    return mapped(partial(as_the_model_reads, model, reading), blocks)


def known_to(model: HMM) -> dict[str, Any]:
    """What a model tells a reader about its file."""
    return {"symbols": symbols_of(model), "expected": _expected_by(model), "channels": model.emission.channels}


def _expected_by(model: HMM) -> dict[str, list[str]]:
    """Columns that went by their numbers tell nothing about another file."""
    process = model._process
    times = [process.time_column] if process.time_column else None
    remembered = {"columns": model.columns, "inputs": model.input_columns, "ids": process.id_columns, "time": times}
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
    data.roles = data.roles and data.roles._replace(asked={**data.roles.asked, "columns": data.columns})
    data.columns = standing_for(model.columns, data.columns)
    data.input_columns = standing_for(model.input_columns, data.input_columns)
    if reading.inputs and (unread := unread_inputs(model._process, data)):
        raise DataError(nothing_reads(unread))
    data = model._process.observed(data)
    # The tags of tagged text would otherwise dictate the answer.
    return data.without_labels() if reading.label is None and data.has_labels else data


def data_blocks(data_file: str, reading: Reading, pace: Pace, **keywords: Any) -> Generator[Data, None, None]:
    keywords |= reading.keywords()
    if (typed := read_literal(data_file, **keywords)) is None:
        yield from mapped(reading.shifted, _in_time_order(data_file, "whole" if reading.sort else pace, keywords))
    else:
        yield reading.shifted(typed)


def _in_time_order(data_file: str, pace: Pace, keywords: dict[str, Any]) -> Generator[Data, None, None]:
    """A long file whose first block is not in time order is read whole, since it may have to be read from its end."""
    blocks = read_blocks(data_file, pace, **keywords)
    if pace == "blocks" and Path(data_file).is_file():
        try:
            first = next(blocks, None)
        except Ambiguous:
            blocks = read_blocks(data_file, "whole", **keywords)
        else:
            yield from filter(None, [first])
            del first
    yield from blocks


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
