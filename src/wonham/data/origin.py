"""Where the rows came from, so that messages can point at them and results can line up with them."""

from collections.abc import Mapping
from datetime import tzinfo
from typing import Any, NamedTuple, Protocol

import numpy as np

from wonham.common.arrays import Array, IntArray
from wonham.data.channels import Channel, common_type
from wonham.data.frames import Column, Frame, make_frame, make_series, series_rows
from wonham.data.roles import Roles


class Origin(NamedTuple):
    """The frame or file behind a `Data`. Everything here is in the caller's row order."""

    backend: str | None = None
    index: Any = None  # of a pandas frame
    kept: Mapping[Any, Any] = {}  # the id and time columns, as series of the caller's library
    ids: tuple[Any, ...] = ()  # the names of the columns that tell sequences apart
    has_times: bool = False  # whether they are among the kept columns, after the ids, or in the index
    unobserved: Mapping[Any, Any] = {}  # the columns that were left out automatically, in case a model reads them
    # The fields above come from a frame, and those below from the reader of a file.
    file: str | None = None
    lines: Array | range | None = None
    unit: str = "line"  # what `lines` counts
    case_matters: bool = False  # whether symbols must match in case too, as in tagged text
    sequence_carry: SequenceCarry | None = None  # set for a block, which is only a part of its file
    header_guessed: bool = False  # whether the first line was taken for a header, and could be a row
    rows: Array | range | None = None  # for a part of the data, which of the caller's rows it has
    zone: tzinfo | None = None  # the zone of the times that were given for future rows

    def with_frame(self, frame: Frame, roles: Roles) -> Origin:
        """Return the same origin with what results and messages need of a frame."""
        kept = {name: frame[name].native for name in (*roles.by, *roles.time) if name not in frame.index_names}
        unobserved = {name: frame[name].native for name in roles.set_aside if name in frame}
        return Origin(frame.backend, frame.index, kept, roles.by, bool(roles.time), unobserved, *self[6:])

    def part(self, rows: slice | Array) -> Origin:
        """Return the origin of some of the rows."""
        if self.rows is not None:
            return self._replace(rows=self.rows[rows] if isinstance(rows, slice) else np.asarray(self.rows)[rows])
        return self._replace(rows=range(rows.start, rows.stop) if isinstance(rows, slice) else rows)

    def describe(self, row: int, position: int) -> list[str]:
        """Say what is known about one of the caller's rows, beyond its position in its sequence."""
        row = row if self.rows is None else self.rows[row]
        if self.lines is not None:
            return [f"{self.unit} {self.lines[row]} of {self.file}"]
        if self.file is not None and self.unit == "line":
            return [f"letter {position + 1} of its record in {self.file}"]
        details = [] if row == position else [f"row {row}"]
        if self.index is not None and str(self.index[row]) != str(row):
            details.append(f"index {self.index[row]}")
        return details

    def hint(self, row: int, value: object) -> str:
        """Say what the reader of a file can do about a value that the model refuses."""
        if self.file is None:
            return ""
        hint = " If it marks a gap, name it with missing= (--missing)."
        if self.unit == "line" and " " in str(value):
            hint += " If it is several values, give format='words' or separator='space' (--data-format, --separator)."
        is_first = row == 0 and (self.sequence_carry is None or self.sequence_carry.n_blocks == 1)
        if is_first and self.unit == "line" and self.lines is not None and not self.case_matters:
            hint += " If it is the header, leave out the lines above it with skip= (--skip)."
        return hint

    def frame(self, added: dict[str, Array], results: Mapping[str, Array], backend: str | None) -> Any:
        """Make a frame of the `added` columns, the id and time columns, and the results.

        One of the former gains an underscore if its name is taken.
        """
        backend = backend or self.backend
        leading = [*added.items(), *((name, self._kept(series, backend)) for name, series in self.kept.items())]
        columns: dict[Any, Any] = {}
        for name, values in leading:
            while name in results or name in columns:
                name = f"{name}_"
            columns[name] = values
        index = self.index if self.index is None or self.rows is None else self.index[self.rows]
        return make_frame(columns | dict(results), backend, index)

    def channel(self, name: Any) -> Channel:
        """Return one of the `unobserved` columns as a channel."""
        values, levels = Column(self.unobserved[name]).channel()
        return values if self.rows is None else values[np.asarray(self.rows)], levels

    def _kept(self, series: Any, backend: str | None) -> Any:
        """Return our rows of an id or time column, in a form that a frame of that library takes."""
        rows = range(len(series)) if self.rows is None else self.rows
        series = series_rows(series, slice(rows.start, rows.stop) if isinstance(rows, range) else rows, self.backend)
        if backend == self.backend:
            return series
        column = Column(make_series(series, "pandas") if self.backend == "pandas" else series)
        return column.array() if column.is_numeric else column.items()


class Rows(Protocol):
    """The sequences of a block of rows, which is all that a `SequenceCarry` needs to know of it."""

    @property
    def keys(self) -> tuple[Any, ...] | None: ...

    @property
    def lengths(self) -> IntArray: ...


class SequenceCarry:
    """What is carried from block to block of a long file: the number, length and last entries of each sequence.

    Sequences are numbered in order of first appearance, and `numbers` are those of the latest block.
    """

    is_live = False  # whether the rows arrive as they are made, and so cannot be read again

    def __init__(self) -> None:
        self.keys: list[Any] = []
        self.n_blocks = 0
        self.numbers: IntArray = np.zeros(0, np.int64)
        self._known: dict[Any, int] = {}
        self._rows: IntArray = np.zeros(0, np.int64)
        self._last: dict[str, Array] = {}

    def enter(self, block: Rows) -> IntArray:
        """Record a block, and return how many rows each of its sequences has had before it."""
        self.n_blocks += 1
        known, keys = self._known, block.keys or (None,)
        # One id can be an integer in one block and text in the next.
        spelt = (tuple(map(str, key)) for key in keys) if type(keys[0]) is tuple else map(str, keys)
        self.numbers = np.array([known.setdefault(key, len(known)) for key in spelt])
        self.keys += [keys[at] for at in np.flatnonzero(self.numbers >= len(self.keys))]
        self._rows = with_capacity(self._rows, len(known), 0)
        earlier = self._rows[self.numbers]
        self._rows[self.numbers] += block.lengths
        return earlier

    def latest(self, what: str) -> Array | None:
        """Return the entry that was kept for each sequence of the latest block. That of a new one is arbitrary."""
        kept = self._last.get(what)
        return None if kept is None else kept[np.minimum(self.numbers, len(kept) - 1)]

    def exchange(self, what: str, block: Rows, rows: Array) -> Array:
        """Keep each sequence's last entry of `rows`, and return the one kept before. A new sequence has none."""
        kept = self._last.get(what, rows[:0])
        kept = kept.astype(common_type(kept, rows), copy=False)
        kept = self._last[what] = with_capacity(kept, len(self.keys), rows[0])
        before = kept[self.numbers]
        kept[self.numbers] = rows[block.lengths.cumsum() - 1]
        return before


def with_capacity(table: Array, count: int, filling: Any) -> Array:
    """Return the table with at least `count` rows. It doubles, so that growing it a little at a time stays cheap."""
    if count <= len(table):
        return table
    more = np.full((max(count - len(table), len(table)), *table.shape[1:]), filling, table.dtype)
    return np.concatenate([table, more])
