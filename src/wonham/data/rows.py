"""`Rows`: what a `Data` stores, and how the layers above read it."""

from collections.abc import Mapping
from functools import cached_property
from typing import Any, ClassVar, Self

import numpy as np

from wonham.common.arrays import Array, FloatArray, IntArray, is_mapped
from wonham.common.names import Names
from wonham.data import frames, gather, meaning, sequences
from wonham.data.channels import Table
from wonham.data.dates import Times
from wonham.data.factorise import Levels, tidied
from wonham.data.origin import Origin
from wonham.data.roles import Roles
from wonham.errors import DataError

blank = object.__new__


class _Discreet(type):
    """`help` and tab completion ask the class, and its bases, as well as the object."""

    _shown: tuple[str, ...]

    def __dir__(cls) -> list[str]:
        return [name for name in super().__dir__() if name in cls._shown or name in ("__init__", "__getitem__")]


class Rows(metaclass=_Discreet):
    """The rows of all sequences end to end.

    `values` is always a numeric (T, D) array, perhaps a view of the caller's. Where `levels[d]` is None, channel d
    holds numbers with NaN for missing. Otherwise it holds indices into `levels[d]`, with its length for missing.
    """

    _shown: ClassVar[tuple[str, ...]] = ()  # the members that are for users

    # Defaults live on the class, so that wrapping a bare array sets next to nothing.
    values: Array
    levels: tuple[Levels | None, ...] = (None,)
    columns: tuple[Any, ...] | None = None
    n_sequences: int = 1
    keys: tuple[Any, ...] | None = None
    weights: FloatArray | None = None
    times: Array | None = None
    inputs: Array | None = None
    input_columns: tuple[Any, ...] | None = None
    input_shifts: tuple[int, ...] | None = None  # how many rows each input has been moved down
    input_categories: tuple[bool, ...] | None = None  # whether each input came in a categorical type
    order: IntArray | None = None  # stored row r is the caller's row order[r]
    earlier: IntArray | None = None  # in a block of a long file: how many rows each sequence has had before
    moments: FloatArray | None = None  # in a sample: each channel's mean, and its spread, in the whole; NaN if unknown
    is_fragment = False  # a fit learns from it, but judges spreads and variety by other rows
    origin: Origin = Origin()
    roles: Roles | None = None  # those of the table's columns, if the rows came from one
    reordered = ""  # how the rows were put in time order, if they were: "reversed", "partly reversed" or "sorted"
    sample: Any = None  # where the rows stand for partitions: those of them that come in unbroken stretches
    _labels: Table | None = None

    @property
    def n_rows(self) -> int:
        return len(self.values)

    @property
    def has_labels(self) -> bool:
        return self._labels is not None

    @cached_property
    def lengths(self) -> IntArray:
        return np.array([len(self.values)], np.int64)

    @property
    def offsets(self) -> IntArray:
        """Sequence i is the stored rows from `offsets[i]` up to `offsets[i + 1]`."""
        return np.array((0, len(self.values)), np.int64) if self.n_sequences == 1 else self._offsets

    @cached_property
    def _offsets(self) -> IntArray:
        return np.concatenate([[0], self.lengths.cumsum()])

    def codes(self, names: Names, channel: int = 0) -> Array:
        """Each value's index among `names`, and `len(names)` where it is missing. May share memory with `values`."""
        if self.origin.header_guessed and self.columns and names.find(self.columns[channel], True) is not None:
            raise DataError(
                f"{self.origin.file} begins with {self.columns[channel]!r}, which could be a column's name or a "
                f"{names.what}. Say which with header=True or header=False (--header or --no-header)."
            )
        column = self.values[:, channel]
        return meaning.indices(column, self.levels[channel], names, self.origin, lambda row: self.place(row, channel))

    def label_codes(self, states: Names) -> Array | None:
        """Each row's known state, and `len(states)` where it is unknown."""
        if (own := self._labels) is None:
            return None
        column, levels = own[0][:, 0], own[1][0]
        if levels and (
            gaps := [gap for gap in meaning.unknown_labels(levels, self.origin) if states.find(gap) is None]
        ):
            column, levels = tidied(column.astype(np.intp), [None if level in gaps else level for level in levels])
        return meaning.indices(column, levels, states, self.origin, self.place).astype(np.int32)

    def numbers(self) -> Array:
        """The (T, D) observations, which must all be numbers."""
        count = len(self.levels)
        return self.values if self.levels.count(None) == count else np.column_stack([*map(self._numbers, range(count))])

    def _numbers(self, channel: int) -> Array:
        column, levels = self.values[:, channel], self.levels[channel]
        if levels is None:
            return column
        return meaning.numbers(column, levels, self.origin, lambda row: self.place(row, channel))

    def place(self, row: Any, channel: int | None = None) -> str:
        """A stored row in the caller's terms, for a message. Positions count from 0 within their sequence."""
        sequence = int(np.searchsorted(self.lengths.cumsum(), row, "right"))
        position = int(row - self.lengths[:sequence].sum() + (0 if self.earlier is None else self.earlier[sequence]))
        place = f"position {position}"
        if self.keys is not None or self.n_sequences > 1:
            place += f" of sequence {sequence if self.keys is None else self.keys[sequence]!r}"
        details = self.origin.describe(row if self.order is None else self.order[row], position)
        return self._detailed(place, details, channel)

    def _detailed(self, place: str, details: list[str], channel: int | None) -> str:
        if channel is not None and (self.columns or len(self.levels) > 1):
            details.append(f"column {self.columns[channel] if self.columns else int(channel)!r}")
        return f"{place} ({', '.join(details)})" if details else place

    def annotate(self, times: Any, inputs: Any, labels: Any) -> None:
        """Set those that are given, from the caller's order of rows. The times must already run forwards."""
        if inputs is not None:
            if frames.is_frame(inputs) and hasattr(inputs, "columns"):
                frame = frames.Frame(inputs)
                inputs = {name: frame[name] for name in frame.names}
            if isinstance(inputs, Mapping):
                categories = tuple(map(frames.is_categorical, inputs.values()))
                self.input_columns, inputs = tuple(inputs), gather.named_columns(inputs)
            else:
                categories = (frames.is_categorical(inputs),)
                inputs = gather.plain(*gather.table(inputs))
            self.input_categories = categories if any(categories) else None
            self.inputs = self.in_stored_order(inputs, "inputs")
        if labels is not None:
            values, levels = gather.label_table(labels)
            self._labels = self.in_stored_order(values.copy(), "labels"), levels
        if times is not None:
            self.times = self.in_stored_order(gather.time_array(times), "times")
            self.require_times_in_order(self.carried("times", self.times))

    def divide(self, lengths: Any) -> None:
        """Become several sequences."""
        self.lengths = sequences.checked_lengths(lengths, self.n_rows)
        self.n_sequences = len(self.lengths)

    def set_times(self, given: Times | None, sort: bool) -> None:
        """Take times that are in the caller's order of rows, and store all the rows in time order.

        A sequence that runs strictly backwards is turned round, and any other disorder is refused unless `sort`. One
        block of a longer file can only be checked.
        """
        if not isinstance(sort, bool | np.bool_):
            raise DataError(f"sort is {sort!r:.60}; it must be True or False.")
        if given is None:
            if sort:
                raise DataError("sort=True (--sort) puts the rows in time order, so name the time with time= (--time).")
            return
        times, ledger = self.in_stored_order(given.values, "times"), self.origin.ledger
        if sort:
            self._require_sortable(times)
        if given.is_clock:
            times = sequences.past_midnight(times, self.offsets, self._latest_times(times))
        self.times = times
        if ledger is None and (order := sequences.time_order(times, self.offsets, sort)) is not None:
            self._rearrange(order)
        cure = "Give sort=True to read the rows in time order, or lengths= if there are several sequences."
        if ledger is not None:
            cure = "A feed must send its rows in time order, and name an id column with --by if it has several."
        self.require_times_in_order(self.carried("times", self.times), cure)
        if given.text is not None:
            self.times = self.in_stored_order(given.text, "times")

    def _require_sortable(self, times: Array) -> None:
        if self.origin.ledger is not None:
            raise DataError("sort=True (--sort) needs all the rows at once, so it cannot be used on a live feed.")
        if len(times) and times.dtype.kind not in "iufMm":
            raise DataError(f"The rows cannot be sorted: the time {times[0]!r:.60} is neither a number nor a date.")
        if (is_missing := times != times).any():
            raise DataError(f"The rows cannot be sorted: the time at {self.place(is_missing.argmax())} is missing.")

    def _latest_times(self, times: Array) -> sequences.Carried:
        """`carried` for the times, without keeping this block's."""
        if self.origin.ledger is None or self.earlier is None:
            return None
        going_on, latest = self.earlier > 0, self.origin.ledger.latest("times")
        return self.offsets[:-1][going_on], times[:0] if latest is None else latest[going_on]

    def _rearrange(self, order: IntArray) -> None:
        """Put stored row `order[r]` at r. No row leaves its sequence."""
        firsts, lasts = self.offsets[:-1][self.lengths > 1], self.offsets[1:][self.lengths > 1] - 1
        if np.count_nonzero(np.abs(np.delete(np.diff(order), self.offsets[1:-1].clip(1, len(order) - 1) - 1)) != 1):
            self.reordered = "sorted"
        else:
            self.reordered = "reversed" if (order[firsts] == lasts).all() else "partly reversed"
        self.order = order if self.order is None else self.order[order]
        for name in ("values", "times", "inputs"):
            if (rows := getattr(self, name)) is not None:
                setattr(self, name, rows.take(order, axis=0))
        if self._labels is not None:
            self._labels = self._labels[0][order], self._labels[1]

    def in_callers_order(self, stored: Array) -> Array:
        if self.order is None:
            return stored
        places = np.empty_like(self.order)
        places[self.order] = np.arange(len(places))
        return stored.take(places, axis=0)  # twice as quick as assigning whole rows

    def in_stored_order(self, rows: Array, what: str) -> Array:
        if len(rows) != len(self.values):
            raise DataError(f"There are {len(rows)} {what} for {self.n_rows} rows; give one per row.")
        return rows if self.order is None else rows.take(self.order, axis=0)

    def carried(self, what: str, rows: Array) -> sequences.Carried:
        """For a block: the rows where sequences carry on from earlier blocks, and the entry before each."""
        if self.origin.ledger is None or self.earlier is None:
            return None
        going_on = self.earlier > 0
        return self.offsets[:-1][going_on], self.origin.ledger.exchange(what, self, rows)[going_on]

    def require_times_in_order(self, before: sequences.Carried = None, cure: str = "") -> None:
        if self.times is not None and (found := sequences.first_disorder(self.times, self.offsets, before)):
            row, previous, is_backwards = found
            where = f"{', except' * is_backwards} at {self.place(row)}"
            raise sequences.OutOfOrder(
                f"Time runs backwards{where}: {_shown(self.times[row])} follows {_shown(previous)}.",
                cure or "Sort each sequence by time, and name the id column if there are several sequences.",
            )

    def fill_from(self, whole: "Rows", rows: slice | IntArray, chosen: list[int]) -> None:
        """Become some stored rows of the whole, which belong to the `chosen` sequences."""
        self.values, self.levels, self.moments = whole.values[rows], whole.levels, whole.moments
        self.name_as(whole)
        for name, span in (("times", rows), ("inputs", rows), ("weights", chosen), ("earlier", chosen)):
            if (entries := getattr(whole, name)) is not None:
                setattr(self, name, entries[span])
        if whole.keys is not None:
            self.keys = tuple(whole.keys[sequence] for sequence in chosen)
        if whole._labels is not None:
            self._labels = whole._labels[0][rows], whole._labels[1]
        self.origin = whole.origin.part(rows if whole.order is None else whole.order[rows])

    def name_as(self, other: "Rows") -> None:
        self.columns, self.input_columns, self.input_shifts = other.columns, other.input_columns, other.input_shifts
        self.input_categories, self.roles = other.input_categories, other.roles

    def copy(self) -> Self:
        """The same data, safe from later changes to the caller's array."""
        values, twin = self.values, blank(type(self))
        if values.size < 2**20 or values.flags.writeable or not is_mapped(values):
            values = values.copy()
        twin.__dict__ = {**self.__dict__, "values": values}
        if self.inputs is not None:
            twin.inputs = self.inputs.copy()
        return twin

    def replaced(self, **changes: Any) -> Self:
        twin = blank(type(self))
        twin.__dict__ = self.__dict__ | changes
        return twin

    def to_frame(self, columns: Mapping[str, Array], backend: str | None = None) -> Any:
        """Results, given in the caller's row order, as a frame that begins with the id and time columns."""
        own = {}
        if self.n_sequences > 1 and not self.origin.ids:
            own["sequence"] = np.repeat(self.keys or np.arange(self.n_sequences), self.lengths)
        if self.times is not None and not self.origin.has_times:
            own["time"] = self.in_callers_order(self.times)
        return self.origin.frame(own, columns, backend)

    def __sizeof__(self) -> int:
        """Dask asks, to decide what is worth moving and when to spill to disk."""
        arrays = self.values, self.times, self.inputs, self.order
        return object.__sizeof__(self) + sum(array.nbytes for array in arrays if array is not None)

    def __dir__(self) -> list[str]:
        return dir(type(self))


def _shown(time: Any) -> str:
    if isinstance(time, np.timedelta64) and np.datetime_data(time.dtype)[0] in ("s", "ms", "us", "ns"):
        return str(time.astype("m8[us]").item())
    return str(np.datetime_as_string(time, "auto") if isinstance(time, np.datetime64) else time)
