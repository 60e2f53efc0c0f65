"""Read the times and inputs of future rows from a file, and pass them to `forecast` or `simulate`."""

from dataclasses import replace
from typing import Any

from wonham.cli.inputs import data_for, model_keywords, read_data, renamed_as
from wonham.cli.options import Reading
from wonham.common.names import listed
from wonham.data import Data, make_frame, with_future_rows
from wonham.engine import rows_between
from wonham.errors import DataError
from wonham.model import HMM
from wonham.results import Forecast, Simulation

_LENGTH, _STEPS = 100, 1  # when no file says


def simulation(model: HMM, rows_file: str | None, reading: Reading, length: int | None, seed: int | None) -> Simulation:
    """Simulate one sequence, with the times and inputs of a file if one is named."""
    if reading.by or reading.columns or reading.label or reading.weights:
        raise DataError(
            "A simulation is one sequence and observes nothing, so it takes no --by, --column, --weights or --label."
        )
    if rows_file is None:
        return model.simulate(length or _LENGTH, seed=seed)
    rows = _read_rows(model, rows_file, reading)
    length = _row_count(length, rows, "--length")
    rows = model._process.with_inputs(reading.shifted(rows))
    return model.without_shifts().simulate(length, seed=seed, **_keywords(rows, length))


def read_past(model: HMM, data_file: str | None, reading: Reading) -> Data | None:
    """Read the data with its inputs unshifted. `forecast_after` makes the shift, which crosses into the future rows."""
    return None if data_file is None else data_for(model.without_shifts(), data_file, reading.without_shifts())


def forecast_after(
    model: HMM, past: Data | None, rows_file: str | None, reading: Reading, steps: int | None
) -> Forecast:
    """Forecast from the end of the data, with the future times and inputs of a file if one is named."""
    data = past and reading.shifted(past)
    if rows_file is None:
        process = model._process
        if past is not None and (past.times is not None or past.inputs is not None):
            if not process.is_memoryless and (past.inputs is not None or process.dynamics.reads_data):
                raise DataError("Give the times or inputs of the rows to come in a file, with --future.")
            data = past.replaced(times=None, inputs=None)
        return model.forecast(data, steps=steps or _STEPS)

    rows = _in_order_of(past, _read_rows(model, rows_file, reading))
    steps = _row_count(steps, rows, "--steps")
    if past is not None and data is not None and (past.times is None) != (rows.times is None):
        # Dates that only one of the two files has are of no use. A model that needs them says so.
        is_shifted, past, rows = data is not past, past.replaced(times=None), rows.replaced(times=None)
        data = data.replaced(times=None) if is_shifted else past
    if past is not None and data is not past:
        whole = reading.shifted(with_future_rows(past, rows))
        assert whole.inputs is not None
        future = rows_between(whole.offsets[1:] - rows.lengths, whole.offsets[1:])
        rows = rows.replaced(inputs=whole.inputs[future], input_shifts=whole.input_shifts)
    else:
        rows = reading.shifted(rows)
    return model.without_shifts().forecast(data, steps=steps, **_keywords(model._process.with_inputs(rows), steps))


def _read_rows(model: HMM, file: str, reading: Reading) -> Data:
    inputs = reading.inputs or (model.input_columns and list(map(str, model.input_columns)))
    reading = replace(reading.without_shifts(), columns=[], inputs=inputs or None, label=None, weights=None, ended=None)
    if reading.time is None and not model._process.dynamics.is_continuous:  # no other model reads times
        reading = replace(reading, no_time=True, sort=False, date_format=None)
    rows = read_data(file, reading, expected={"time": model_keywords(model)["expected"].get("time", [])})
    if rows.inputs is None and rows.times is None:
        raise DataError(f"Say which columns of {file} to read, with --time or --input.")
    rows.input_columns = renamed_as(model.input_columns, rows.input_columns)
    return model._process.without_shifts().with_inputs(rows)


def _in_order_of(past: Data | None, rows: Data) -> Data:
    """Line the future rows up with the sequences of the data."""
    if past is None or past.keys is None:
        count = 1 if past is None else past.n_sequences
        if rows.n_sequences not in (1, count):
            raise DataError(f"{rows.origin.file} has {rows.n_sequences} sequences, and there are {count} to forecast.")
        return rows if count == rows.n_sequences else rows.take([0] * count)
    if rows.keys is None:
        return rows.take([0] * past.n_sequences)
    numbers = {str(key): number for number, key in enumerate(rows.keys)}
    if absent := [key for key in past.keys if str(key) not in numbers]:
        raise DataError(f"{rows.origin.file} has no rows for {listed(absent)}; each sequence needs its rows to come.")
    return rows.take([numbers[str(key)] for key in past.keys])


def _row_count(wanted: int | None, rows: Data, option: str) -> int:
    """How many of each sequence's rows to use: as many as the option asks for, or else all."""
    fewest, most = int(rows.lengths.min()), int(rows.lengths.max())
    if wanted is None and fewest < most:
        raise DataError(
            f"The sequences of {rows.origin.file} have from {fewest} to {most} rows. Give each as many, or {option}."
        )
    if wanted is not None and wanted > fewest:
        raise DataError(f"{option} is {wanted}, but {rows.origin.file} gives only {fewest} rows.")
    return wanted or fewest


def _keywords(rows: Data, count: int) -> dict[str, Any]:
    """The times and inputs of each sequence's first rows."""
    taken, keywords = rows_between(rows.offsets[:-1], rows.offsets[:-1] + count), {}
    if rows.times is not None:
        keywords["times"] = rows.times[taken]
    if rows.inputs is not None:
        columns = rows.inputs[taken].reshape(len(taken), -1).T
        keywords["inputs"] = make_frame(dict(zip(rows.input_columns or (), columns, strict=True)))
    return keywords
