"""Inputs that go by name, as in a formula: how a table's columns become them, and how each is read."""

import re
from collections.abc import Collection, Sequence
from datetime import date, time, timedelta
from typing import Any

import numpy as np

from wonham.common.arrays import Array, FloatArray
from wonham.common.names import listed
from wonham.data.channels import decoded, factorise_array, list_channel
from wonham.data.core import Data, data_with_roles
from wonham.data.dates import read_times
from wonham.data.frames import Frame, is_frame
from wonham.data.inputs import find_inputs, is_number
from wonham.data.origin import Origin
from wonham.data.roles import RememberedRoles, roles_of
from wonham.errors import DataError


class NamedInput:
    """One of the data's inputs, which may hold numbers, text or times."""

    def __init__(self, data: Data, name: str) -> None:
        (position,) = find_inputs(data, [name])
        if position is None or data.inputs is None:
            held = f"has the inputs {listed(data.input_columns)}" if data.input_columns else "has no inputs with names"
            advice = backtick_advice(name, data.input_columns or ()) or " Name it in inputs= (--input)."
            raise DataError(f"A formula reads the column {name!r}, but the data {held}.{advice}")
        self._data, self._name, self._values = data, name, data.inputs.reshape(data.n_rows, -1)[:, position]
        self._is_categorical = bool(data.input_categories and data.input_categories[position])

    @property
    def is_category(self) -> bool:
        """Whether it holds text, or came in a categorical type."""
        first = next((value for value in self._values if value is not None and value == value), None)
        if isinstance(first, date | time | timedelta | np.datetime64):
            raise DataError(f"{self._name!r} holds times. Give it a period, as in cycle({self._name}, period='day').")
        return self._is_categorical or isinstance(first, str)

    def _require(self, is_missing: Array) -> None:
        if is_missing.any():
            place = self._data.place(is_missing.argmax())
            raise DataError(
                f"The input {self._name!r} at {place} is missing, and a formula needs it. Fill in its gaps first."
            )

    def coded(self, needed: Array) -> tuple[Array, tuple[Any, ...]]:
        """Return each row's code and the distinct values. The next code is a gap, in a row that is not `needed`."""
        codes, levels = list_channel(self._values.tolist()) if self._values.dtype == object else (self._values, None)
        if levels is None:
            codes, levels = factorise_array(np.ascontiguousarray(codes))
        self._require(needed & (codes == len(levels)))
        return codes, levels

    def numbers(self, needed: Array, is_dated: bool = False) -> FloatArray:
        """Return the values, with NaN for a gap where none is `needed`. If `is_dated`, they are times, as seconds."""
        values = self._seconds() if is_dated else self._floats()
        self._require(needed & np.isnan(values))
        return values

    def _floats(self) -> FloatArray:
        try:
            return self._values.astype(np.float64)
        except TypeError, ValueError, OverflowError:
            codes, levels = self.coded(np.zeros(len(self._values), bool))
            row = np.array([*(not is_number(level) for level in levels), False])[codes].argmax()
            raise DataError(
                f"The input {self._name!r} at {self._data.place(row)} is {self._values[row]!r:.60}, but a formula "
                "reads it as a number. Times take a period such as 'day'."
            ) from None

    def _seconds(self) -> FloatArray:
        if self._values.dtype.kind in "Mm":
            return as_seconds(self._values)
        codes, levels = self.coded(np.zeros(len(self._values), bool))
        seconds = np.full(len(levels) + 1, np.nan)
        for is_text in (True, False):  # a stream may be given some times as text, and others as dates
            if chosen := [at for at, level in enumerate(levels) if isinstance(level, str) == is_text]:
                seconds[chosen] = self._seconds_of([levels[at] for at in chosen])
        return seconds[codes]

    def _seconds_of(self, times: list[Any]) -> FloatArray:
        if (read := read_times(times)).values.dtype.kind not in "Mm":
            raise DataError(f"{self._name!r} holds no dates or times. Give dates, or give its period as a number.")
        if read.text is not None:
            raise DataError(f"The dates in {self._name!r} can be read in two ways. Write them as 2024-01-31.")
        return as_seconds(read.values)


def backtick_advice(name: str, columns: Sequence[Any]) -> str:
    """Say how to write a column such as sea-temp, which a formula would read as sea less temp."""
    meant = [column for column in map(str, columns) if name in re.split(r"\W+", column) and column != name]
    return f" In a formula, write that name in backticks: `{meant[0]}`." if meant else ""


def as_seconds(times: Array) -> FloatArray:
    since = times - np.datetime64(0, "s") if times.dtype.kind == "M" else times
    return np.asarray(since / np.timedelta64(1, "s"))


def with_named_inputs(data: Data, names: Sequence[str], time: str | None = None) -> Data:
    """Add to the inputs any of these that the data holds as an observed column, an id, the time or a spare column.

    A column that becomes an input is no longer observed, unless the caller asked for it. `time` is what to call times
    that came without a name.
    """
    if data.inputs is not None and data.input_columns is None:
        return data
    lacking = [name for name, at in zip(names, find_inputs(data, names), strict=True) if at is None]
    if not (found := {name: column for name in lacking if (column := _column(data, name, time)) is not None}):
        return data
    present = [] if data.inputs is None else list(data.inputs.reshape(data.n_rows, -1).T)
    columns = [*present, *(at.astype("M8[us]") if at.dtype.kind == "M" else at for at in found.values())]
    is_numeric = all(column.dtype.kind in "biuf" for column in columns)
    inputs = np.column_stack(columns if is_numeric else [column.astype(object) for column in columns])
    roles = data.roles and data.roles._replace(inputs=(*data.roles.inputs, *found))
    observed = [name for name in data.columns or () if name not in found]
    if roles and "columns" not in roles.asked and 0 < len(observed) < len(data.levels):
        data, roles = data.select(observed), roles._replace(columns=tuple(observed))
    return data.replaced(
        inputs=inputs if len(columns) > 1 else inputs[:, 0],
        input_columns=(*(data.input_columns or ()), *found),
        input_shifts=data.input_shifts and (*data.input_shifts, *[0] * len(found)),
        input_categories=data.input_categories and (*data.input_categories, *[False] * len(found)),
        roles=roles and roles._replace(ignored={name: at for name, at in roles.ignored.items() if name not in found}),
    )


def _column(data: Data, name: str, time: str | None) -> Array | None:
    if name in data.origin.ids and data.keys is not None:
        keys = [key[data.origin.ids.index(name)] for key in data.keys] if len(data.origin.ids) > 1 else data.keys
        return np.repeat(decoded(*list_channel(list(keys))), data.lengths)
    if name in (data.columns or ()) or name in data.origin.unobserved:
        is_time = data.roles is not None and data.roles.time == (name,) and data.times is not None
        return data.times if is_time else decoded((one := data.select([name])).values[:, 0], one.levels[0])
    return data.times if name == time or (data.roles is not None and data.roles.time == (name,)) else None


def taking_inputs(
    source: Any,
    names: Sequence[str],
    expected: RememberedRoles = RememberedRoles(),  # noqa: B008  # it is immutable
    ids: Collection[str] = (),
    are_needed: bool = False,
) -> Any:
    """Make these columns of a frame or of a `Data` its inputs, if it has them. Anything else is returned as it is.

    In a frame, the sequences are told apart by the ids that a model remembers, if it reads them, or else by those of
    the random intercepts' `ids` whose values come in unbroken runs.
    """
    if not is_frame(source):
        return with_named_inputs(source, names, expected.time) if isinstance(source, Data) else source
    frame = Frame(source)
    if are_needed and (lacking := [name for name in names if name not in frame]):
        advice = backtick_advice(lacking[0], frame.names)
        raise DataError(
            f"A formula reads the column {lacking[0]!r}, but the columns are {listed(frame.names)}.{advice}"
        )
    present = [name for name in dict.fromkeys(names) if name in frame]
    by = [name for name in ids if name in frame and comes_in_runs(frame[name].channel()[0])]
    by = list(expected.ids) if expected.ids and set(expected.ids) <= set(present) else by
    # Dates are free to be the time as well.
    taken = [name for name in present if frame[name].kind != "date" and name != expected.time]
    roles = roles_of(frame, {"by": by or None, "inputs": taken or None}, expected)
    ignored = {name: content for name, content in roles.ignored.items() if name not in present}
    return data_with_roles(frame, Origin(), roles._replace(inputs=tuple(present), ignored=ignored))


def comes_in_runs(codes: Array) -> bool:
    """Say whether each value has one unbroken run of rows, as the id of a sequence does."""
    return 1 + np.count_nonzero(codes[1:] != codes[:-1]) == len(np.unique(codes)) <= len(codes) / 2
