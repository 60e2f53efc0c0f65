"""From the columns of a table, in any format, to `Data`: find those asked for, and give their text a type."""

import json
from collections import Counter, defaultdict
from collections.abc import Collection, Mapping
from functools import cached_property
from typing import Any

import polars as pl

from wonham.common.names import listed
from wonham.data import (
    NOT_AVAILABLE,
    SAMPLE,
    Ambiguous,
    Data,
    Expected,
    Frame,
    Origin,
    assign_roles,
    forms_of,
    is_index,
    require_ids,
    with_roles,
)
from wonham.data import Roles as Decided
from wonham.data.files.cells import as_ids, as_numbers
from wonham.data.files.spelling import Roles, Spelling, folded
from wonham.errors import DataError

Cells = pl.DataFrame | Mapping[str, pl.Series]

MOST_COLUMNS = 100_000
# Rows may leave cells out, so a small file can describe a huge table. Only one past both limits is refused.
_MOST_CELLS, _MOST_CELLS_A_CHARACTER = 2**24, 8


class Columns:
    """Chosen once, and applied to each block of the file. `names` has the keys "0", "1", ... for the positions.

    The columns that are asked for are found at once. The others get their roles from the first rows, in `settle`.
    """

    def __init__(
        self,
        file: str,
        names: dict[str, str],
        has_header: bool,
        roles: Roles,
        spelling: Spelling,
        numbers_rows: bool = False,
        pandas: str | None = None,
    ) -> None:
        """With `numbers_rows` the first column holds row names. `pandas` is what that library notes in Parquet."""
        check_size(file, len(names))
        self.file, self.names, self.has_header, self.spelling = file, names, has_header, spelling
        counts = Counter(names.values())
        self._titles = {key: name if counts[name] == 1 else f"{name} ({int(key) + 1})" for key, name in names.items()}
        self._asked = {role: wanted for role, wanted in roles.items() if wanted is not None}
        expected = spelling.expected if has_header else {}
        wanted = {role: expected.get(role) for role in ("columns", "inputs") if role in roles} | self._asked
        self.used = {role: [self._find(name) for name in wanted.get(role) or ()] for role in roles}
        self._named = [role for role, own in wanted.items() if own is not None]
        ids = tuple(spelling.expected.get("ids", ()))
        present = [name for name in ids if ("folded", folded(name)) in self._by_name]
        require_ids(Expected(ids=ids), present, roles.get("by") or (), file)
        self._indexes, self._categories, self._periods = _noted_by_pandas(pandas)
        self._indexes += [
            title for key, title in self._titles.items() if is_index(title) or (numbers_rows and key == "0")
        ]
        self.takes_the_rest = "columns" not in self._named
        if self.takes_the_rest:
            taken = {key for keys in self.used.values() for key in keys}
            self._observe([key for key in names if key not in taken and self._titles[key] not in self._indexes])
        self._keys = {role: set(keys) for role, keys in self.used.items()}
        self._unsettled = dict(self.used)
        self.roles: Decided | None = None

    def _observe(self, keys: list[str]) -> None:
        if not keys:
            raise DataError(f"{self.file} has no column left for the observations.")
        self.used["columns"] = keys

    @property
    def is_bare(self) -> bool:
        """Whether the table holds nothing but observations."""
        return set(self.used["columns"]) == set(self.names)

    def settle(self, cells: Cells, call: str | None = None, folders: Collection[str] = ()) -> None:
        """Give a role to each column that has none, if these are the first rows. `folders` are Hive's keys."""
        if self.roles is not None or not len(sample := self._sample(cells)):
            return
        spelling = self.spelling
        asked: dict[str, Any] = {role: [self._titles[key] for key in self.used[role]] for role in self._named}
        remembered = (("folded", folded(name)) for name in spelling.expected.get("time", ()) if self.has_header)
        times = [self._titles[key] for name in remembered for key in self._by_name.get(name, ())] + self._periods
        expected = Expected(time=next(iter(times), None), channels=spelling.channels)
        call = (call or f"wonham.read({self.file!r}") + spelling.as_keywords()
        try:
            roles = assign_roles(
                Frame(sample), asked | {"sort": spelling.sort}, expected, self._indexes, spelling.date_format
            )
        except Ambiguous as error:
            raise error.with_call(call, self._asked) from None
        self._adopt(roles._replace(call=call, keys=tuple(name for name in folders if name in roles.columns)))

    def follow(self, first: "Columns") -> None:
        """Take the roles that were settled for an earlier file of the same table."""
        ours, theirs = ([own._titles[key] for keys in own._unsettled.values() for key in keys] for own in (self, first))
        lacking = first.roles and not set(first.roles.used) <= set(self._titles.values())
        if ours != theirs or lacking:
            ours, theirs = ([*own._titles.values()] for own in (self, first)) if ours == theirs else (ours, theirs)
            raise DataError(
                f"{self.file} gives the columns {listed(ours)}, but an earlier file {listed(theirs)}. "
                "Choose with columns=."
            )
        if first.roles is not None:
            self._adopt(first.roles)

    def _adopt(self, roles: Decided) -> None:
        keys = {title: key for key, title in self._titles.items()}
        self.used["time"] = [keys[title] for title in roles.time]
        if self.takes_the_rest:
            self._observe([keys[title] for title in roles.columns])
        self._keys, self.roles = {role: set(keys) for role, keys in self.used.items()}, roles

    def _sample(self, cells: Cells) -> pl.DataFrame:
        """The first rows that hold anything, with text as numbers where it spells nothing else."""
        sample = pl.DataFrame([cells[key].head(SAMPLE).alias(key) for key in self.names])
        if sample.null_count().min_horizontal().item():
            sample = sample.filter(pl.any_horizontal(pl.all().is_not_null()))
        text = sample.select(pl.col(pl.String))
        if self.spelling.missing:
            text = text.select(pl.when(~pl.all().is_in(self.spelling.missing)).then(pl.all()))
        numbers = text.select(pl.all().cast(pl.Float64, strict=False))
        gaps = text.select(pl.all().str.to_lowercase().is_in(NOT_AVAILABLE).sum())
        typed = {
            own.name: cast if cast.count() + gap.item() >= own.count() else own
            for own, cast, gap in zip(text, numbers, gaps, strict=True)
        }
        return pl.DataFrame([typed.get(own.name, own).alias(self._titles[own.name]) for own in sample])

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

    @property
    def needed(self) -> list[str]:
        """The keys of the columns that `data` reads, once the roles are settled."""
        spare = self.roles.ignored if self.roles else ()
        used = {key for keys in self.used.values() for key in keys}
        return [key for key, title in self._titles.items() if key in used or title in spare]

    def data(self, cells: Cells, origin: Origin, is_whole: bool = True) -> Data:
        """`is_whole` is false for a partition. A block of a long file is known by its ledger."""
        self.settle(cells)
        chosen = {role: tuple(self._titles[key] for key in keys) for role, keys in self.used.items()}
        roles = self.roles or Decided(**chosen)  # type: ignore[arg-type]
        # The quoted name suits messages, and Polars would take a bare ^name$ for a pattern.
        typed = {
            self._titles[key]: self._typed(cells[key].alias(repr(self._titles[key])), role, origin)
            for role, keys in self.used.items()
            for key in keys
        }
        others = {title: cells[key] for key, title in self._titles.items() if title not in typed and key in cells}
        frame = pl.DataFrame(typed | others)
        if not roles.columns:  # rows to come, of which nothing is observed
            frame, roles = frame.with_columns(pl.lit(None, pl.Float64).alias("")), roles._replace(columns=("",))
        is_whole = is_whole and origin.ledger is None
        data = with_roles(
            Frame(frame), origin, roles, None if is_whole else self.spelling.settled, self.spelling.date_format
        )
        if any(coded := [name in self._categories for name in roles.inputs]):
            data.input_categories = tuple(coded)
        return data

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
        if role == "time" and (spelling.date_format or forms_of(column.head(100).to_list()) not in ((), ("%Y%m%d",))):
            return column
        if role == "label" or (role == "columns" and spelling.symbols is not None):
            return column
        return as_numbers(column, origin, spelling, may_be_symbols=role == "columns")


def _noted_by_pandas(note: str | None) -> tuple[list[str], list[str], list[str]]:
    """The columns that were a frame's index, those that were categorical, and those of periods, stored as counts."""
    try:
        noted = json.loads(note or "{}")
        indexes = [name for name in noted.get("index_columns", ()) if isinstance(name, str)]
        columns = noted.get("columns", ())
        categories = [own["field_name"] for own in columns if own["pandas_type"] == "categorical"]
        return indexes, categories, [own["field_name"] for own in columns if own["numpy_type"].startswith("period")]
    except (ValueError, TypeError, KeyError, AttributeError):  # the table is readable without it
        return [], [], []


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
