"""The last few rows of a feed, as plain Python values."""

from collections import deque
from collections.abc import Mapping, Sequence
from itertools import chain
from typing import Any, NamedTuple

import numpy as np

from wonham.common.names import axis_labels, listed
from wonham.common.tensors import detached
from wonham.data import Data, Plain, Window, gather, is_missing, list_table, preceded, read_times
from wonham.errors import DataError
from wonham.inference.process import Process

_SCALARS = frozenset([float, int, str, bool, type(None)])
_NUMBERS = frozenset([float, int])


class Row(NamedTuple):
    values: tuple[Any, ...]
    time: Any
    inputs: tuple[Any, ...] | None
    file: str | None = None  # if it was read from one, whose text may stand for numbers


class Tail:
    def __init__(self, process: Process) -> None:
        self._emission = process.emission
        self.rows: deque[Row] = deque(maxlen=0 if process.is_memoryless else max(1, process.emission.lookback))
        self.input_columns = self._models_inputs = process.input_columns
        self._columns = process.expected.columns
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
        if type(y) not in _SCALARS and isinstance(named := _as_mapping(y, self._columns), Mapping):
            y = self._in_order(named)
        values, channels = (y,) if type(y) in _SCALARS else _items(y), self._emission.channels
        if len(values) != channels:
            if len(values) != 1 or not is_missing(values[0]):
                self._emission.check_channels(Data([values]))
            values = (None,) * channels
        if type(time) not in _NUMBERS and time is not None:
            time = _time(time)
        if type(inputs) not in _SCALARS and isinstance(inputs := _as_mapping(inputs, self.input_columns), Mapping):
            inputs = [inputs[name] for name in self._named(tuple(inputs), steps)]
        if inputs is not None:
            self._check_width(len(inputs := _items(inputs)))
        return Row(values, time, inputs)

    def _in_order(self, y: Mapping[Any, Any]) -> list[Any]:
        if not self._columns:
            raise DataError("The model has no names for its columns, so give a row as a list, not a mapping.")
        if not set(y).issuperset(self._columns):
            raise DataError(f"The model reads the columns {listed(self._columns)}, but the row has {listed([*y])}.")
        return [y[name] for name in self._columns]

    def _named(self, given: tuple[Any, ...], steps: int) -> tuple[Any, ...]:
        """The inputs' names, in the stream's order: the model's, or else that of the first row."""
        if self.input_columns is None or not (steps or self._models_inputs):
            self.input_columns = given
        if not set(given).issuperset(self.input_columns):
            raise DataError(f"The stream reads the inputs {listed(self.input_columns)}, not {listed(given)}.")
        return self.input_columns

    def _check_width(self, width: int) -> None:
        if self.rows and (last := self.rows[-1].inputs) is not None and len(last) != width:
            raise DataError(f"Each row must have as many inputs as the one before, {len(last)}, not {width}.")

    def window(self, steps: int, *new: Row) -> Data:
        """The rows held after so many steps, and any new ones."""
        earlier, (values, times, inputs, _) = steps - len(self.rows), _plain([*self.rows, *new])
        window = Window(list_table(values), np.array([earlier]), lambda row, _: f"position {earlier + row}")
        if inputs is not None:
            window.inputs, window.input_columns = gather.plain(*list_table(inputs)), self.input_columns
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
        heads = Plain(values, times and gather.time_array(times), inputs and gather.plain(*gather.table(inputs)))
        return self._as_read(preceded(data, heads, np.array([len(self.rows)]), np.array([steps])))

    def _as_read(self, window: Data) -> Data:
        for row in self.rows:
            if row.file and window.origin.file is None:
                window.origin = window.origin._replace(file=row.file)
        return window

    def keep(self, window: Data, count: int) -> None:
        """Take in the last `count` rows."""
        if not (count := min(count, self.rows.maxlen or 0)):
            return
        values, times, inputs, _ = Plain.of(window, np.arange(window.n_rows - count, window.n_rows))
        for at in range(count):
            time, given = None if times is None else _scalar(times[at]), None if inputs is None else _items(inputs[at])
            self.rows.append(Row(_items(values[at]), time, given, window.origin.file))


def _as_mapping(given: Any, names: Sequence[Any] | None) -> Any:
    """A row of a pandas frame is read by name, if it has any of those wanted."""
    axes = axis_labels(given)
    return dict(given.items()) if names and len(axes) == 1 and not set(names).isdisjoint(axes[0]) else given


def _time(time: Any) -> Any:
    if isinstance(time, str):
        times = read_times([time])
        return times.values[0] if times.values.dtype.kind == "M" and times.text is None else str(time)
    return _scalar(time if isinstance(time, int | float | np.generic) else gather.time_array([time])[0])


def _scalar(value: Any) -> Any:
    return value.item() if isinstance(value, np.generic) and value.dtype.kind not in "Mm" else value


def _items(given: Any) -> tuple[Any, ...]:
    if type(given) in _SCALARS:
        return (given,)
    given = detached(given, DataError)
    if hasattr(given, "__array__") and not isinstance(given, np.generic):
        given = np.asanyarray(given).tolist()
    return tuple(map(_scalar, given)) if isinstance(given, list | tuple) else (_scalar(given),)


def _plain(rows: Sequence[Row]) -> Plain:
    """As lists. Times count only if every row has one, and inputs if any has."""
    values, times, inputs, _ = zip(*rows, strict=True) if rows else [()] * 4
    if not all(inputs):
        blank = (None,) * max(map(len, filter(None, inputs)), default=0)
        inputs = tuple(own or blank for own in inputs) if blank else ()
    return Plain(
        _table(values), list(times) if times and type(None) not in map(type, times) else None, _table(inputs) or None
    )


def _table(rows: Sequence[tuple[Any, ...]]) -> list[Any]:
    return list(chain(*rows) if rows and len(rows[0]) == 1 else rows)
