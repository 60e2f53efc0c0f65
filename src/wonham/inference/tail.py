"""The last few rows of a stream, as plain Python values, and the reading of single rows from the user's arguments."""

import math
from collections import deque
from collections.abc import Mapping, Sequence
from datetime import date, timedelta
from itertools import chain
from typing import Any, ClassVar

import numpy as np
from numpy.typing import ArrayLike

from wonham.common.arrays import FloatArray
from wonham.common.names import axis_labels, listed
from wonham.common.schema import check_keys
from wonham.common.tensors import detached
from wonham.data import (
    Data,
    RawRows,
    Row,
    RowWindow,
    as_table,
    decoded_table,
    is_frame,
    is_missing,
    list_table,
    read_times,
    time_array,
    with_earlier_rows,
)
from wonham.errors import DataError, ModelError
from wonham.inference.process import Process
from wonham.parameters import POSITIVE, numbers

type Observation = ArrayLike | Sequence[object] | Mapping[Any, object] | None
_SCALARS = frozenset([float, int, str, bool, type(None)])
_NUMBERS = frozenset([float, int])
_LISTS = frozenset([list, tuple, np.ndarray])
# Values that JSON or TOML cannot hold are written as {kind: text}.
_SPELLINGS = {
    "float": float,
    "date": np.datetime64,
    "span": lambda text: np.timedelta64(int(text), "ns"),
    "set": frozenset,
}


class Tail:
    """The rows that the model looks back on. `steps` is always the number of rows that the stream has had."""

    saved_keys: ClassVar[tuple[str, ...]] = "rows", "input_columns", "time", "carry"

    def __init__(self, process: Process) -> None:
        self._emission = process.emission
        self.rows: deque[Row] = deque(maxlen=0 if process.is_memoryless else max(1, process.emission.lookback))
        self.input_columns = self._models_inputs = process.input_columns
        self._columns, self._time_column = process.expected.columns, process.time_column
        self.carry: FloatArray | None = None  # the emission's, at the first row held
        self.latest: Any = None  # the latest time, for a model that keeps no rows

    def checked_time(self, time: Any, steps: int) -> Any:
        """A row's time as a plain value. It is refused if it is before the latest."""
        time, latest = time if type(time) in _NUMBERS else _time(time), self.latest
        is_alike = type(time) is type(latest) or (type(time) in _NUMBERS and type(latest) in _NUMBERS)
        if is_alike and isinstance(time, int | float | np.datetime64 | np.timedelta64) and time < latest:
            raise DataError(
                f"Time runs backwards at position {steps}: {time} follows {latest}. "
                "A stream cannot go back, so give it the rows in time order."
            )
        return time

    def row(self, y: Any, time: Any, inputs: Any, steps: int) -> Row:
        """Check the arguments of `Stream.update`, and put their values in the model's order."""
        values, channels = (y,) if type(y) in _SCALARS else self.values(y), self._emission.channels
        if len(values) != channels:
            if len(values) != 1 or not is_missing(values[0]):
                self._emission.check_channels(Data([values]))
            values = (None,) * channels
        if type(time) not in _NUMBERS and time is not None:
            time = float(time) if type(time) is np.float64 else _time(time)
        if type(inputs) in _SCALARS:
            inputs = None if inputs is None else (inputs,)
        else:
            if type(inputs) not in _LISTS and isinstance(inputs := _as_mapping(inputs, self.input_columns), Mapping):
                inputs = [inputs[name] for name in self._named(tuple(inputs), steps)]
            inputs = _items(inputs)
        if inputs is not None:
            self._check_width(len(inputs))
        return tuple.__new__(Row, (values, time, inputs, None))  # twice as fast as Row(...)

    def values(self, y: Any) -> tuple[Any, ...]:
        """An observation's value for each column, in the model's order."""
        if type(y) in _LISTS:
            return _items(y)
        if is_frame(y) and hasattr(y, "columns"):
            raise DataError("update() takes one row, such as a mapping. Give a frame to extend().")
        named = _as_mapping(y, self._columns)
        return _items(self._in_order(named) if isinstance(named, Mapping) else y)

    def time_and_inputs(self, y: Any, time: Any, inputs: Any) -> tuple[Any, Any]:
        """Fill in a time and inputs that were not given, from a whole row of a table that has them by name."""
        if isinstance(named := _as_mapping(y, self._columns), Mapping):
            time = named.get(self._time_column) if time is None else time
            if inputs is None and self._models_inputs and not set(named).isdisjoint(self._models_inputs):
                inputs = named
        return time, inputs

    def _in_order(self, y: Mapping[Any, Any]) -> list[Any]:
        if not self._columns:
            raise DataError("The model has no names for its columns, so give a row as a list, not a mapping.")
        if not set(y).issuperset(self._columns):
            raise DataError(f"The model reads the columns {listed(self._columns)}, but the row has {listed([*y])}.")
        return [y[name] for name in self._columns]

    def _named(self, names: tuple[Any, ...], steps: int) -> tuple[Any, ...]:
        """The inputs' names, in the stream's order: the model's, or else that of the first row."""
        if self.input_columns is None or not (steps or self._models_inputs):
            self.input_columns = names
        if not set(names).issuperset(self.input_columns):
            raise DataError(f"The stream reads the inputs {listed(self.input_columns)}, not {listed(names)}.")
        return self.input_columns

    def _check_width(self, width: int) -> None:
        if self.rows and (last := self.rows[-1].inputs) is not None and len(last) != width:
            raise DataError(f"Each row must have as many inputs as the one before, {len(last)}, not {width}.")

    def window(self, steps: int, *new: Row) -> Data:
        """The rows held, followed by any new ones."""
        earlier, (values, times, inputs, _) = steps - len(self.rows), _plain([*self.rows, *new])
        window = RowWindow(list_table(values), np.array([earlier]), lambda row, _: f"position {earlier + row}")
        if inputs is not None:
            window.inputs, window.input_columns = decoded_table(*list_table(inputs)), self.input_columns
        if times and _NUMBERS.issuperset(map(type, times)) and sorted(times) == times:
            window.times = np.array(times)
        elif times:
            window.annotate(times, None, None)
        return self._as_read(window) if self.rows else window

    def before(self, steps: int, data: Data) -> Data:
        """The rows held, followed by the data."""
        # Whatever order the caller's columns have, the rows held are in that of `update`.
        named = getattr(self._emission, "columns", ())
        if data.columns and named and all(isinstance(name, str) and name in data.columns for name in named):
            data = data.select(named)
        if data.inputs is not None:
            if data.input_columns and (names := self._named(data.input_columns, steps)) != data.input_columns:
                chosen = data.inputs[:, [data.input_columns.index(name) for name in names]]
                kinds = dict(zip(data.input_columns, data.input_categories or (), strict=False))
                categories = tuple(kinds.get(name, False) for name in names)
                data = data.replaced(inputs=chosen if len(names) > 1 else chosen[:, 0], input_categories=categories)
            data = data.replaced(input_columns=self.input_columns)
            self._check_width(1 if data.inputs.ndim == 1 else data.inputs.shape[1])  # type: ignore[union-attr]
        if not self.rows.maxlen:
            return data
        values, times, inputs, _ = _plain(self.rows)
        if self.rows and len(data.levels) != self._emission.channels:
            self._emission.check_channels(data)
        heads = RawRows(values, times and time_array(times), inputs and decoded_table(*as_table(inputs)))
        return self._as_read(with_earlier_rows(data, heads, np.array([len(self.rows)]), np.array([steps])))

    def _as_read(self, window: Data) -> Data:
        """Give the window its carry, and mark it as read from a file if any row held was."""
        window.carry = self.carry
        for row in self.rows:
            if row.file and window.origin.file is None:
                window.origin = window.origin._replace(file=row.file)
        return window

    def carry_on(self, window: Data) -> None:
        """Move the carry on, for when the rows held will be the window's last."""
        if self._emission.carry_size:
            self.carry = self._emission.carry_at(window, np.array([max(0, window.n_rows - (self.rows.maxlen or 0))]))

    def keep(self, window: Data, count: int) -> None:
        """Hold on to the window's last `count` rows, or as many of them as are needed."""
        if not (count := min(count, self.rows.maxlen or 0)):
            return
        self.carry_on(window)
        values, times, inputs, _ = RawRows.of(window, np.arange(window.n_rows - count, window.n_rows))
        for at in range(count):
            time = None if times is None else _scalar(times[at])
            row_inputs = None if inputs is None else _items(inputs[at])
            self.rows.append(Row(_items(values[at]), time, row_inputs, window.origin.file))

    def document(self) -> dict[str, Any]:
        """The entries of a stream's file that are not empty."""
        rows = [{key: _spelt(item) for key, item in row._asdict().items() if item is not None} for row in self.rows]
        time = None if self.latest is None else _spelt(self.latest)
        entries = {"rows": rows, "time": time, "input_columns": list(self.input_columns or ())}
        entries["carry"] = None if self.carry is None else self.carry[0].tolist()
        return {key: entry for key, entry in entries.items() if entry not in (None, [])}

    def restore(self, state: dict[str, Any], steps: int) -> None:
        """Check the entries that `document` gave, and take them on."""
        rows, held = state.get("rows", []), min(steps, self.rows.maxlen or 0)
        if not isinstance(rows, list) or len(rows) != held:
            raise ModelError(f"rows must be a list of the last {held} rows.")
        if not isinstance(names := state.get("input_columns", []), list):
            raise ModelError(f"input_columns is {names!r:.60}; it must be a list of names.")
        self.input_columns = tuple(names) or self.input_columns
        try:
            self.latest = _unspelt(state.get("time"))
        except KeyError, TypeError, ValueError:
            raise ModelError(f"time is {state['time']!r:.60}, which is not the time of a row.") from None
        if len(carry := numbers(state["carry"], "carry", POSITIVE, [1], "a list") if "carry" in state else ()) != (
            size := self._emission.carry_size * (steps > 0)
        ):
            raise ModelError(f"carry must be a list of {size} numbers for this model's stream.")
        self.carry = np.array([carry]) if size else None
        for row in rows:
            check_keys(row, Row._fields, ["values"], "a row")
            try:
                values, time, inputs, file = (_unspelt(row.get(key)) for key in Row._fields)
                self.rows.append(self.row(values, time, inputs, steps)._replace(file=file))
            except KeyError, TypeError, ValueError:
                raise ModelError(f"rows holds {row!r:.60}, which is not a row of this model's stream.") from None


def _spelt(value: Any) -> Any:
    if isinstance(value, tuple):
        return list(map(_spelt, value))
    value = _time(value) if isinstance(value, date | timedelta) else value
    if isinstance(value, np.datetime64):
        return {"date": str(value)}
    if isinstance(value, np.timedelta64):
        return {"span": str(value.astype("timedelta64[ns]").astype(np.int64))}
    if isinstance(value, set | frozenset):  # of states
        return {"set": sorted(value, key=str)}
    if is_missing(value) or (isinstance(value, float) and math.isinf(value)):
        return {"float": "nan" if is_missing(value) else str(value)}
    return value if isinstance(value, int | float | str) else str(value)


def _unspelt(value: Any) -> Any:
    if isinstance(value, dict):
        ((kind, text),) = value.items()
        return _SPELLINGS[kind](text)  # type: ignore[operator]
    return tuple(map(_unspelt, value)) if isinstance(value, list) else value


def _as_mapping(value: Any, names: Sequence[Any] | None) -> Any:
    """Turn a row of a pandas frame into a mapping, if it has any of the names."""
    axes = axis_labels(value)
    return dict(value.items()) if names and len(axes) == 1 and not set(names).isdisjoint(axes[0]) else value


def _time(time: Any) -> Any:
    if isinstance(time, str):
        times = read_times([time])
        return times.values[0] if times.values.dtype.kind == "M" and times.text is None else str(time)
    return _scalar(time if isinstance(time, int | float | np.generic) else time_array([time])[0])


def _scalar(value: Any) -> Any:
    return value.item() if isinstance(value, np.generic) and value.dtype.kind not in "Mm" else value


def _items(value: Any) -> tuple[Any, ...]:
    if type(value) in _SCALARS:
        return (value,)
    if type(value) in _LISTS:
        items = value.tolist() if type(value) is np.ndarray else value
        if type(items) in _LISTS and _SCALARS.issuperset(map(type, items)):
            return tuple(items)
    elif type(value) is np.float64:
        return (float(value),)
    value = detached(value, DataError)
    if hasattr(value, "__array__") and not isinstance(value, np.generic):
        value = np.asanyarray(value).tolist()
    return tuple(map(_scalar, value)) if isinstance(value, list | tuple) else (_scalar(value),)


def _plain(rows: Sequence[Row]) -> RawRows:
    """The rows as lists. Times count only if every row has one, and inputs if any has."""
    values, times, inputs, _ = zip(*rows, strict=True) if rows else [()] * 4
    if not all(inputs):
        blank = (None,) * max(map(len, filter(None, inputs)), default=0)
        inputs = tuple(row or blank for row in inputs) if blank else ()
    return RawRows(
        _table(values), list(times) if times and type(None) not in map(type, times) else None, _table(inputs) or None
    )


def _table(rows: Sequence[tuple[Any, ...]]) -> list[Any]:
    return list(chain(*rows) if rows and len(rows[0]) == 1 else rows)
