"""The options of a read: the file, the columns that were asked for, and how the file is said to be written."""

import unicodedata
from collections.abc import Container, Iterable, Mapping
from numbers import Integral
from typing import Any, NamedTuple

from wonham.common.names import Names, listed
from wonham.data import ROLES, name_list
from wonham.errors import DataError

_TEXT_FORMATS = ("csv", "jsonl", "fasta", "tagged", "words", "letters")
_TYPES: dict[str, tuple[Any, str]] = {
    **dict.fromkeys(("format", "separator", "decimal", "empty_rows", "date_format", "encoding"), (str, "text")),
    **dict.fromkeys(("skip", "skip_last"), (Integral, "a whole number")),
    "sheet": (str | Integral, "a name or a number"),
    "header": (bool, "True or False"),  # pandas' header=0 would be taken for its opposite
    **dict.fromkeys(("pad_rows", "sort"), (bool, "True or False")),
}


class ReadOptions(NamedTuple):
    """The keywords of `read`, validated. Where one is None, the file's content decides."""

    file: str  # as messages call it
    roles: Mapping[str, list[str] | None]  # the columns named by columns=, by=, time= and the like
    symbols: Names | None
    missing: tuple[str, ...]
    detected: dict[str, str]  # each column's decimal mark or date format, filled in by the first block that shows it
    expected: Mapping[str, list[str]] = {}  # the columns that a model remembers, used where `roles` names none
    channels: int = 1  # how many columns the model observes
    format: str | None = None
    sheet: str | int | None = None
    separator: str | None = None
    decimal: str | None = None
    header: bool | None = None
    skip: int | None = None
    skip_last: int | None = None
    empty_rows: str | None = None
    pad_rows: bool = False
    date_format: str | None = None
    encoding: str = "utf-8"
    sort: bool = False
    have_ended: bool | None = None  # ended=, if it is one flag for all the sequences

    @classmethod
    def of(cls, file: str, symbols: Iterable[Any] | None = None, missing: Any = (), **keywords: Any) -> ReadOptions:
        """Validate the keywords of `read`, to which a command adds `expected` and `channels`."""
        if isinstance(keywords.get("ended"), bool):
            keywords["have_ended"] = keywords.pop("ended")
        roles = {role: _column_names(keywords.pop(role, None)) for role in ROLES}
        alphabet = None if symbols is None else Names(names := name_list(symbols), len(names), "symbol")
        return cls(file, roles, alphabet, tuple(map(str, name_list(missing))), {}, **keywords)._validated()

    def _validated(self) -> ReadOptions:
        for name, (kind, words) in _TYPES.items():
            if not isinstance(value := getattr(self, name), kind) and (value is not None or name == "encoding"):
                raise DataError(f"{name} is {value!r:.60}; it must be {words}.")
        separator = {"tab": "\t", "\\t": "\t", "space": " "}.get(self.separator or "", self.separator)
        if separator is not None and (len(separator) != 1 or not separator.isascii() or separator in '"\n\r'):
            raise DataError(f"The separator must be one character such as ';', or 'tab' or 'space', not {separator!r}.")
        if self.decimal not in (None, ".", ","):
            raise DataError(f"The decimal mark must be '.' or ',', not {self.decimal!r}.")
        if self.empty_rows not in (None, "missing", "skip", "split"):
            raise DataError(f"empty_rows must be 'missing', 'skip' or 'split', not {self.empty_rows!r}.")
        if self.format not in (None, *_TEXT_FORMATS):
            raise DataError(f"format must be one of {listed(_TEXT_FORMATS)}, not {self.format!r}.")
        for count in (self.skip or 0, self.skip_last or 0):
            if not 0 <= count < 2**31:
                raise DataError(f"The number of lines to skip must be 0 or more, and under 2**31, not {count}.")
        return self._replace(separator=separator)

    @property
    def named_roles(self) -> dict[str, list[str]]:
        """The roles for which the caller has named columns."""
        return {role: names for role, names in self.roles.items() if names is not None}

    @property
    def wanted_columns(self) -> list[str]:
        """The columns to look for in a header. A file may lack the time column that a model remembers."""
        remembered = {role: names for role, names in self.expected.items() if role != "time"}
        return [name for role, names in self.roles.items() for name in names or remembered.get(role) or []]

    @property
    def wanted_names(self) -> set[str]:
        """Those of `wanted_columns` that are names rather than numbers, normalised."""
        return {normalised(name) for name in self.wanted_columns if not name.isdecimal()}

    def decimal_mark(self, column: str) -> str:
        """The decimal mark to assume for a column, unless its cells show another."""
        return self.decimal or self.detected.get(column) or ("," if self.separator == ";" else ".")

    def is_symbol(self, text: str) -> bool:
        return self.symbols is not None and self.symbols.find(text, loosely=True) is not None

    def as_keywords(self, without: Container[str] = ()) -> str:
        """The keywords that a suggested call must repeat for the file to be read in the same way."""
        values = {name: getattr(self, name) for name in _TYPES if name not in ("format", "sort")}
        values = {name: value for name, value in values.items() if value != self._field_defaults[name]}
        if values.get("separator") in (",", ";", "\t"):  # which are detected anyway
            del values["separator"]
        values |= {"missing": list(self.missing)} if self.missing else {}
        return "".join(f", {name}={value!r}" for name, value in values.items() if name not in without)


def _column_names(value: Any) -> list[str] | None:
    """False, as in `time=False`, says that no column has the role."""
    return None if value is None else [] if value is False else [*map(str, name_list(value))]


def normalised(name: object) -> str:
    """A column's name without differences of case, spacing, underscores or Unicode form."""
    return " ".join(unicodedata.normalize("NFC", str(name)).casefold().replace("_", " ").split())
