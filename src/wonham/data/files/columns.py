"""Turn the columns of a table, in any format, into `Data`: find those asked for, and give their text a type."""

import json
import re
import warnings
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
    Frame,
    Origin,
    RememberedRoles,
    Roles,
    assign_roles,
    data_with_roles,
    forms_of,
    is_index_name,
    require_ids,
)
from wonham.data.files.options import ReadOptions, normalised
from wonham.errors import DataError

Cells = pl.DataFrame | Mapping[str, pl.Series]
"""Columns under their keys, which are their positions as text: "0", "1" and so on."""

MOST_COLUMNS = 100_000
# Rows may leave cells out, so a small file can describe a huge table. Only one past both limits is refused.
_MOST_CELLS, _MOST_CELLS_A_CHARACTER = 2**24, 8
_GROUPING = {".": "[,' \u00a0\u202f\u2019]", ",": "[.' \u00a0\u202f\u2019]"}  # marks between thousands, by decimal mark


class Columns:
    """The role of each column of a file, chosen once and applied to each of its blocks.

    `names` maps each column's key to its name, and `used` each role to its keys. The columns that were asked for are
    found at once, and the others get their roles from the first rows. `pandas` is that library's metadata in Parquet.
    """

    def __init__(
        self,
        names: dict[str, str],
        has_header: bool,
        options: ReadOptions,
        has_row_names: bool = False,
        pandas: str | None = None,
    ) -> None:
        check_size(options.file, len(names))
        self.file, self.names, self.has_header, self.options = options.file, names, has_header, options
        counts = Counter(names.values())
        self._titles = {key: name if counts[name] == 1 else f"{name} ({int(key) + 1})" for key, name in names.items()}
        self._indexes, self._categories, self._periods = _pandas_metadata(pandas)
        self._indexes += [
            name for key, name in self._titles.items() if is_index_name(name) or (has_row_names and key == "0")
        ]

        remembered = {role: options.expected.get(role) for role in ("columns", "inputs") if has_header}
        wanted = {role: names for role, names in remembered.items() if names is not None} | options.named_roles
        self.used = {role: [self._find(name) for name in wanted.get(role, ())] for role in options.roles}
        self._named = {role: [self._titles[key] for key in self.used[role]] for role in wanted}
        ids = tuple(options.expected.get("ids", ()))
        require_ids(RememberedRoles(ids=ids), [*filter(self._like, ids)], options.roles["by"] or (), self.file)
        self.observes_the_rest = "columns" not in wanted
        if self.observes_the_rest:
            taken = {key for keys in self.used.values() for key in keys}
            self._observe([key for key in names if key not in taken and self._titles[key] not in self._indexes])
        self._first_choice = [self._titles[key] for keys in self.used.values() for key in keys]
        self.roles: Roles | None = None

    def _observe(self, keys: list[str]) -> None:
        if not keys:
            raise DataError(f"{self.file} has no column left for the observations.")
        self.used["columns"] = keys

    @cached_property
    def _keys(self) -> dict[tuple[str, str], list[str]]:
        keys = defaultdict(list)
        for key, name in self.names.items():
            for form in (("exact", name), ("normalised", normalised(name)), ("number", str(int(key) + 1))):
                keys[form].append(key)
        return dict(keys)

    def _like(self, name: str) -> list[str]:
        return self._keys.get(("normalised", normalised(name)), [])

    def _find(self, wanted: str) -> str:
        file, names = self.file, self.names
        keys = self._keys.get(("exact", wanted)) or self._like(wanted) or self._keys.get(("number", wanted), [])
        if len(keys) == 1:
            return keys[0]
        if keys:
            raise DataError(
                f"{file} has {wanted!r} as columns {listed([int(key) + 1 for key in keys])}. Give the number."
            )
        if not self.has_header:
            raise DataError(f"{file} has no header, so no column {wanted!r}. Give a number from 1 to {len(names)}.")
        hint = " If those are several, give separator= (--separator)." if len(names) == 1 else ""
        if any(wanted in self.options.expected.get(role, ()) for role in ("columns", "inputs")):
            hint = " The model was fitted to that column; name another in its place with --column or --input."
        raise DataError(f"{file} has no column {wanted!r}. Its columns are {listed(list(names.values()))}.{hint}")

    @property
    def are_all_observed(self) -> bool:
        return set(self.used["columns"]) == set(self.names)

    def roles_of(self, key: str) -> set[str]:
        return {role for role, keys in self.used.items() if key in keys}

    def takes_floats(self, key: str) -> bool:
        """Whether a column of plain numbers with decimal points would become floats just as they stand."""
        options, roles = self.options, self.roles_of(key)
        if not roles or options.missing or roles & {"by", "label"} or ("columns" in roles and options.symbols):
            return False
        return options.date_format is None and options.decimal_mark(repr(self._titles[key])) == "."

    @property
    def needed(self) -> list[str]:
        """The keys of the columns that `data` reads, once the roles are assigned."""
        ignored = self.roles.ignored if self.roles else ()
        used = {key for keys in self.used.values() for key in keys}
        return [key for key, title in self._titles.items() if key in used or title in ignored]

    def assign_roles(self, cells: Cells, call: str | None = None, hive_keys: Collection[str] = ()) -> None:
        """Give a role to each column that has none, if these are the first rows. `call` begins a suggested call."""
        if self.roles is not None or not len(sample := self._sample(cells)):
            return
        options = self.options
        remembered = options.expected.get("time", ()) if self.has_header else ()
        times = [self._titles[key] for name in remembered for key in self._like(name)] + self._periods
        expected = RememberedRoles(time=next(iter(times), None), channels=options.channels)
        asked: dict[str, Any] = {**self._named, "sort": options.sort}
        call = (call or f"wonham.read({self.file!r}") + options.as_keywords()
        try:
            roles = assign_roles(Frame(sample), asked, expected, self._indexes, options.date_format)
        except Ambiguous as error:
            raise error.with_call(call, options.named_roles) from None
        if options.date_format and not roles.time:
            raise DataError(
                f"date_format is {options.date_format!r:.60}, but no column of {self.file} is read as the time. "
                "Name one with time= (--time), or leave out date_format= (--date-format)."
            )
        self._adopt(roles._replace(call=call, keys=tuple(name for name in hive_keys if name in roles.columns)))

    def follow(self, first: Columns) -> None:
        """Take the roles that were assigned in the first file of the same table."""
        ours, theirs = self._first_choice, first._first_choice
        if ours == theirs and first.roles and not set(first.roles.used) <= set(self._titles.values()):
            ours, theirs = list(self._titles.values()), list(first._titles.values())
        if ours != theirs:
            raise DataError(
                f"{self.file} gives the columns {listed(ours)}, but an earlier file {listed(theirs)}. "
                "Choose with columns=."
            )
        if first.roles is not None:
            self._adopt(first.roles)

    def _adopt(self, roles: Roles) -> None:
        keys = {title: key for key, title in self._titles.items()}
        self.roles, self.used["time"] = roles, [keys[title] for title in roles.time]
        if self.observes_the_rest:
            self._observe([keys[title] for title in roles.columns])

    def _sample(self, cells: Cells) -> pl.DataFrame:
        """The first rows that hold anything, with a column of text as numbers if it spells nothing else."""
        sample = pl.DataFrame([cells[key].head(SAMPLE).alias(key) for key in self.names])
        if sample.null_count().min_horizontal().item():
            sample = sample.filter(pl.any_horizontal(pl.all().is_not_null()))
        text = sample.select(pl.col(pl.String))
        if self.options.missing:
            text = text.select(pl.when(~pl.all().is_in(self.options.missing)).then(pl.all()))
        numbers = text.select(pl.all().cast(pl.Float64, strict=False))
        gaps = text.select(pl.all().str.to_lowercase().is_in(NOT_AVAILABLE).sum())
        typed = {
            column.name: cast if cast.count() + gap.item() >= column.count() else column
            for column, cast, gap in zip(text, numbers, gaps, strict=True)
        }
        return pl.DataFrame([typed.get(column.name, column).alias(self._titles[column.name]) for column in sample])

    def data(self, cells: Cells, origin: Origin, is_partition: bool = False) -> Data:
        """Convert the cells of the file, or of one block or partition of it."""
        self.assign_roles(cells)
        chosen: dict[str, Any] = {role: tuple(self._titles[key] for key in keys) for role, keys in self.used.items()}
        roles = self.roles or Roles(**chosen)
        # The quoted name suits messages, and Polars would take a bare ^name$ for a pattern.
        typed = {
            self._titles[key]: self._typed(cells[key].alias(repr(self._titles[key])), role, origin)
            for role, keys in self.used.items()
            for key in keys
        }
        others = {title: cells[key] for key, title in self._titles.items() if title not in typed and key in cells}
        frame = pl.DataFrame(typed | others)
        if not roles.columns:  # future rows, of which nothing is observed
            frame, roles = frame.with_columns(pl.lit(None, pl.Float64).alias("")), roles._replace(columns=("",))
        detected = self.options.detected if is_partition or origin.sequence_carry is not None else None
        data = data_with_roles(Frame(frame), origin, roles, detected, self.options.date_format)
        if any(are_categories := [name in self._categories for name in roles.inputs]):
            data.input_categories = tuple(are_categories)
        return data

    def _typed(self, column: pl.Series, role: str, origin: Origin) -> pl.Series:
        """Give a column of text its type, where that loses nothing. What stays text is for the model to interpret."""
        options = self.options
        if column.dtype.is_nested():
            raise DataError(
                f"Column {column.name} of {self.file} holds {column.dtype.base_type()}. Give each value a column."
            )
        if role == "by":
            return _as_ids(column, self.file) if column.dtype == pl.String else column
        if options.missing and not column.dtype.is_temporal():
            column = column if column.dtype.is_numeric() else column.cast(pl.String)
            marks = pl.Series(options.missing).cast(column.dtype, strict=False).drop_nulls()
            column = column.set(column.is_in(marks.implode()).fill_null(False), None)
        if column.dtype.is_float():
            options.detected.setdefault(column.name, ".")
        if column.dtype != pl.String or role == "label" or (role == "columns" and options.symbols is not None):
            return column
        if role == "time" and (options.date_format or forms_of(column.head(100).to_list()) not in ((), ("%Y%m%d",))):
            return column
        return _as_numbers(column, origin, options, may_be_symbols=role == "columns")


def _pandas_metadata(text: str | None) -> tuple[list[str], list[str], list[str]]:
    """The columns that were a frame's index, those that were categorical, and those of periods, stored as counts."""
    try:
        metadata = json.loads(text or "{}")
        indexes = [name for name in metadata.get("index_columns", ()) if isinstance(name, str)]
        columns = metadata.get("columns", ())
        categories = [column["field_name"] for column in columns if column["pandas_type"] == "categorical"]
        periods = [column["field_name"] for column in columns if column["numpy_type"].startswith("period")]
    except ValueError, TypeError, KeyError, AttributeError:  # The table is readable without it.
        return [], [], []
    return indexes, categories, periods


def check_size(file: str, columns: int, rows: int = 0, characters: int = 0) -> None:
    """Refuse a table that is too wide, or far larger than the text that describes it."""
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
    """Strip the spaces around each text, and make it null if nothing is left."""
    return frame.with_columns(pl.col(pl.String).str.strip_chars().replace("", None))


# From text to ids and numbers.


def _as_ids(column: pl.Series, file: str) -> pl.Series:
    """Ids are never merged on a guess, but two that differ only as slips of typing do get a warning."""
    column = _as_integers(column)
    if column.dtype != pl.String:
        return column
    column = column.str.normalize("NFC")
    ids = column.unique(maintain_order=True).drop_nulls()
    plain = ids.str.normalize("NFKC").str.to_lowercase().str.strip_chars_end(".")
    if len(alike := plain.filter(plain.is_duplicated())):
        warnings.warn(
            f"The ids {listed(ids.filter(plain == alike[0]).to_list())} in column {column.name} of {file} "
            "look alike, and are read as separate sequences.",
            stacklevel=2,
        )
    return column


def _as_integers(column: pl.Series) -> pl.Series:
    """Convert to integers if that is exactly how the cells are spelt, which 007 and +1 are not."""
    integers = column.cast(pl.Int64, strict=False)
    return integers if integers.count() == column.count() and integers.cast(pl.String).equals(column) else column


def _as_numbers(column: pl.Series, origin: Origin, options: ReadOptions, may_be_symbols: bool) -> pl.Series:
    """Convert to floats if the cells are numbers and some are fractions, which are never symbols. NA is then a gap.

    Whole numbers with NA among them stay text if they may be symbols, because NA may be one too.
    """
    mark = options.decimal_mark(column.name)
    numbers = column.cast(pl.Float64, strict=False)
    if not numbers.count() and (bare := _without_currency(column)) is not None:
        amounts = _as_numbers(bare, origin, options, may_be_symbols)
        return amounts if amounts.dtype.is_float() else column
    if numbers.count() < column.count() or mark == ",":
        column = _with_decimal_points(column, origin, options)
        numbers = column.cast(pl.Float64, strict=False)
    if not any(_has_fractions(column.head(rows), numbers.head(rows)) for rows in (100, len(column))):
        if not may_be_symbols and 0 < numbers.count() < column.count():
            column = column.set(_are_gaps(column).fill_null(False), None)
        return _as_integers(column)
    if numbers.count() == column.count():
        options.detected.setdefault(column.name, mark)
        return numbers
    return numbers if _are_gaps(column.filter(numbers.is_null())).all() else column


def _without_currency(column: pl.Series) -> pl.Series | None:
    """Drop the sign from amounts such as $12.50 and 12,50 €, or return None unless they all have the same one."""
    signs = column.head(SAMPLE).str.extract(r"(\p{Sc})").drop_nulls()
    if not len(signs):
        return None
    sign = rf"^(-?){re.escape(signs[0])}\s?|\s?{re.escape(signs[0])}$"
    has_one = column.str.contains(sign) & (column.str.count_matches(r"\p{Sc}") == 1)
    return column.str.replace(sign, "$1") if (has_one | _are_gaps(column)).all() else None


def _has_fractions(column: pl.Series, numbers: pl.Series) -> bool:
    return column.filter(numbers.is_not_null()).str.contains("[.eE]").any()


def _are_gaps(column: pl.Series) -> pl.Series:
    return column.str.to_lowercase().is_in(NOT_AVAILABLE)


def _with_decimal_points(column: pl.Series, origin: Origin, options: ReadOptions) -> pl.Series:
    """Respell a column of mostly numbers with a decimal point and no grouping of digits."""

    def shown(row: int) -> str:
        return f"{column[row]!r} ({origin.describe(row, row)[0]}, column {column.name})"

    marks, usual = options.decimal or options.detected.get(column.name) or ".,", options.decimal_mark(column.name)
    fits = {mark: column.str.contains(_number_pattern(mark)).fill_null(False) for mark in marks}
    mark = max(fits, key=lambda mark: (fits[mark].sum(), mark == usual))
    if 2 * fits[mark].sum() < column.count() - _are_gaps(column).sum():
        return column
    if len(fits) == 2 and fits["."].sum() != fits[","].sum():
        options.detected[column.name] = mark
    elif len(fits) == 2:
        has_other_mark = column.str.contains("." if mark == "," else ",", literal=True)
        if len(doubtful := (fits["."] & fits[","] & has_other_mark).arg_true()):
            raise Ambiguous(
                f"The mark in {shown(doubtful[0])} could group thousands or start the decimals. "
                "Name the decimal mark with decimal= (--decimal).",
                decimal=".",
            )
    # A number in the other convention must not pass for one in this.
    if len(strays := (~fits[mark] & column.cast(pl.Float64, strict=False).is_finite()).arg_true()):
        raise DataError(
            f"The number {shown(strays[0])} does not have the decimal mark {mark!r}. Use one mark throughout."
        )
    plain = column.str.replace_all(_GROUPING[mark], "").str.replace(",", ".").str.replace("\u2212", "-")
    return plain.zip_with(fits[mark], column)


def _number_pattern(mark: str) -> str:
    whole = f"([1-9][0-9]{{0,2}}({_GROUPING[mark]}[0-9]{{3}})+|[0-9]+)"
    return f"^[-+\u2212]?({whole}([{mark}][0-9]*)?|[{mark}][0-9]+)([eE][-+]?[0-9]+)?$"
