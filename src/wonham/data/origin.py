"""Where the rows came from, so that messages can point at them and results can line up with them."""

from collections.abc import Mapping
from datetime import tzinfo
from typing import Any, NamedTuple

import numpy as np

from wonham.common.arrays import Array
from wonham.data.channels import Channel
from wonham.data.frames import Frame, make_frame
from wonham.data.ledger import Ledger
from wonham.data.libraries import library


class Origin(NamedTuple):
    """The frame or file behind a `Data`. Everything here is in the caller's row order."""

    backend: str | None = None
    index: Any = None  # of a pandas frame
    kept: Mapping[Any, Any] = {}  # the id and time columns, as series of the caller's library
    ids: tuple[Any, ...] = ()  # the names of the columns that tell sequences apart
    has_times: bool = False  # whether they are among the kept columns, after the ids, or in the index
    file: str | None = None
    lines: Array | range | None = None
    unit: str = "line"  # what `lines` counts
    case_matters: bool = False
    ledger: Ledger | None = None  # set for a block, which is only a part of its file
    header_guessed: bool = False
    rows: Array | range | None = None  # the rows that a part was cut from
    zone: tzinfo | None = None  # that of the times given for rows to come
    unobserved: Mapping[Any, Any] = {}  # the columns that were left out unasked, in case a model turns out to read them
    note: str | None = None  # what pandas wrote about the columns of a Parquet file

    def part(self, rows: slice | Array) -> "Origin":
        """That of some of the rows."""
        if self.rows is not None:
            return self._replace(rows=self.rows[rows] if isinstance(rows, slice) else np.asarray(self.rows)[rows])
        return self._replace(rows=range(rows.start, rows.stop) if isinstance(rows, slice) else rows)

    def describe(self, row: int, position: int) -> list[str]:
        """What there is to say about the caller's row, beyond its position in its sequence."""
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
        """What a reader of a file can do about a value that the model refuses."""
        if self.file is None:
            return ""
        hint = " If it marks a gap, name it with missing= (--missing)."
        if self.unit == "line" and " " in str(value):
            hint += " If it is several values, give format='words' or separator='space' (--data-format, --separator)."
        is_first = row == 0 and (self.ledger is None or self.ledger.n_blocks == 1)
        if is_first and self.unit == "line" and self.lines is not None and not self.case_matters:
            hint += " If it is the header, leave out the lines above it with skip= (--skip)."
        return hint

    def frame(self, own: dict[str, Array], results: Mapping[str, Array], backend: str | None) -> Any:
        """The id and time columns, then the results. One of the former gains an underscore if its name is taken."""
        backend = backend or self.backend
        leading = [*own.items(), *((name, self._kept(series, backend)) for name, series in self.kept.items())]
        columns: dict[Any, Any] = {}
        for name, values in leading:
            while name in results or name in columns:
                name = f"{name}_"
            columns[name] = values
        index = self.index if self.index is None or self.rows is None else self.index[self.rows]
        return make_frame(columns | dict(results), backend, index)

    def channel(self, name: Any) -> Channel:
        """One of the `unobserved` columns."""
        values, levels = (frame := Frame(self.unobserved[name])).channel(frame.names[0])
        return values if self.rows is None else values[np.asarray(self.rows)], levels

    def _kept(self, series: Any, backend: str | None) -> Any:
        own, rows = library(self.backend), range(len(series)) if self.rows is None else self.rows
        column = own.taken(series, slice(rows.start, rows.stop) if isinstance(rows, range) else rows)
        if backend == self.backend:
            return column
        column = own.column(column) if own.name == "pandas" else column
        return own.array(column) if own.kind(column) in ("float", "whole") else own.items(column)
