"""From the columns of a table, in any format, to `Data`: find those asked for, and give their text a type."""

from collections import Counter, defaultdict
from collections.abc import Mapping
from functools import cached_property

import polars as pl

from wonham.data import Data
from wonham.data.origin import Origin, unused_ids
from wonham.data.tabular import from_origin
from wonham.errors import DataError
from wonham.io.cells import as_ids, as_numbers
from wonham.io.dates import as_times
from wonham.io.spelling import Roles, Spelling, folded
from wonham.names import listed

MOST_COLUMNS = 100_000
# Rows may leave cells out, so a small file can describe a huge table. Only one past both limits is refused.
_MOST_CELLS, _MOST_CELLS_A_CHARACTER = 2**24, 8


class Columns:
    """Chosen once, and applied to each block of the file. `names` has the keys "0", "1", ... for the positions."""

    def __init__(
        self,
        file: str,
        names: dict[str, str],
        has_header: bool,
        roles: Roles,
        spelling: Spelling,
        numbers_rows: bool = False,
    ) -> None:
        """With `numbers_rows` the first column is no observation unless it is asked for."""
        check_size(file, len(names))
        self.file, self.names, self.has_header, self.spelling = file, names, has_header, spelling
        if has_header:
            roles = {role: spelling.expected.get(role) if wanted is None else wanted for role, wanted in roles.items()}
        self.used = {role: [self._find(name) for name in wanted or ()] for role, wanted in roles.items()}
        ids = spelling.expected.get("ids", [])
        if ids and not roles.get("by") and all(("folded", folded(name)) in self._by_name for name in ids):
            raise unused_ids(ids, file)
        self.takes_the_rest = roles["columns"] is None
        if self.takes_the_rest:
            taken = {key for keys in self.used.values() for key in keys} | ({"0"} if numbers_rows else set())
            self.used["columns"] = [key for key in names if key not in taken]
            if not self.used["columns"]:
                raise DataError(f"{file} has no column left for the observations.")
        self._keys = {role: set(keys) for role, keys in self.used.items()}
        counts = Counter(names.values())
        self._titles = {key: name if counts[name] == 1 else f"{name} ({int(key) + 1})" for key, name in names.items()}

    @cached_property
    def _by_name(self) -> dict[tuple[str, str], list[str]]:
        keys = defaultdict(list)
        for key, name in self.names.items():
            for form in (("exact", name), ("folded", folded(name)), ("number", str(int(key) + 1))):
                keys[form].append(key)
        return dict(keys)

    def _find(self, wanted: str) -> str:
        file, names, find = self.file, self.names, self._by_name.get
        keys = find(("exact", wanted)) or find(("folded", folded(wanted))) or find(("number", wanted)) or []
        if len(keys) == 1:
            return keys[0]
        if keys:
            numbers = listed([int(key) + 1 for key in keys])
            raise DataError(f"{file} has {wanted!r} as columns {numbers}. Give the number.")
        if not self.has_header:
            raise DataError(f"{file} has no header, so no column {wanted!r}. Give a number from 1 to {len(names)}.")
        hint = " If those are several, give separator= (--separator)." if len(names) == 1 else ""
        if any(wanted in expected for expected in map(self.spelling.expected.get, ("columns", "inputs")) if expected):
            hint = " The model was fitted to that column; name another in its place with --column or --input."
        raise DataError(f"{file} has no column {wanted!r}. Its columns are {listed(list(names.values()))}.{hint}")

    def takes_floats(self, key: str) -> bool:
        """Whether a column of plain numbers with decimal points would become floats just as they stand."""
        spelling, roles = self.spelling, {role for role, keys in self._keys.items() if key in keys}
        if not roles or spelling.missing or roles & {"by", "label"} or ("columns" in roles and spelling.symbols):
            return False
        return spelling.date_format is None and spelling.usual_decimal(repr(self._titles[key])) == "."

    def data(self, cells: pl.DataFrame | Mapping[str, pl.Series], origin: Origin) -> Data:
        # The quoted name suits messages, and Polars would take a bare ^name$ for a pattern.
        typed = {
            self._titles[key]: self._typed(cells[key].alias(repr(self._titles[key])), role, origin)
            for role, keys in self.used.items()
            for key in keys
        }
        chosen = {role: [self._titles[key] for key in keys] for role, keys in self.used.items()}
        frame = pl.DataFrame(typed)
        if not chosen["columns"] and not self.takes_the_rest:  # rows to come, of which nothing is observed
            frame, chosen["columns"] = frame.with_columns(pl.lit(None, pl.Float64).alias("")), [""]
        return from_origin(frame, origin, **chosen)

    def _typed(self, column: pl.Series, role: str, origin: Origin) -> pl.Series:
        spelling = self.spelling
        if column.dtype.is_nested():
            raise DataError(
                f"Column {column.name} of {self.file} holds {column.dtype.base_type()}. Give each value a column."
            )
        if role == "by":
            return as_ids(column, origin) if column.dtype == pl.String else column
        if spelling.missing and not column.dtype.is_temporal():
            column = column if column.dtype.is_numeric() else column.cast(pl.String)
            marks = pl.Series(spelling.missing).cast(column.dtype, strict=False).drop_nulls()
            column = column.set(column.is_in(marks.implode()).fill_null(False), None)
        if column.dtype.is_float():
            spelling.settled.setdefault(column.name, ".")
        if column.dtype != pl.String:
            return column
        if role == "time":
            return as_times(column, origin, spelling)
        if role == "label" or (role == "columns" and spelling.symbols is not None):
            return column
        return as_numbers(column, origin, spelling)


def check_size(file: str, columns: int, rows: int = 0, characters: int = 0) -> None:
    if columns > MOST_COLUMNS:
        raise DataError(
            f"{file} has {columns:,} columns, and at most {MOST_COLUMNS:,} are read. Time runs down the rows, "
            "so give each step a line."
        )
    if rows * columns > max(_MOST_CELLS, _MOST_CELLS_A_CHARACTER * characters):
        raise DataError(
            f"{file} has {rows:,} rows and {columns:,} columns, but nearly all the cells are left out. "
            f"Such a table may have at most {_MOST_CELLS:,}; keep only the columns that are needed."
        )


def trimmed(frame: pl.DataFrame) -> pl.DataFrame:
    """Text without the spaces around it, and null where none is left."""
    text = pl.col(pl.String).str.strip_chars()
    return frame.with_columns(text).with_columns(pl.col(pl.String).replace("", None))
