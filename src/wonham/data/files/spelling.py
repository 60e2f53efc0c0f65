"""What the caller has said about how a file is written. None leaves it to the file."""

import unicodedata
from collections.abc import Mapping
from numbers import Integral
from typing import Any, NamedTuple

from wonham.common.names import Names
from wonham.data import ROLES, name_list
from wonham.errors import DataError

Roles = Mapping[str, list[str] | None]  # the columns asked for as columns=, by=, time=, inputs= and label=

_KINDS: dict[str, tuple[Any, str]] = {
    **dict.fromkeys(("format", "separator", "decimal", "empty_rows", "date_format", "encoding"), (str, "text")),
    **dict.fromkeys(("skip", "skip_last"), (Integral, "a whole number")),
    "sheet": (str | Integral, "a name or a number"),
    "header": (bool, "True or False"),  # pandas' header=0 would be taken for its opposite
    **dict.fromkeys(("pad_rows", "sort"), (bool, "True or False")),
}


class Spelling(NamedTuple):
    symbols: Names | None
    missing: tuple[str, ...]
    settled: dict[str, str]  # each column's decimal mark or form of date, once a block of the file has shown it
    expected: Mapping[str, list[str]] = {}  # columns to take, if the file has a header and no others are asked for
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
    sort: bool = False  # whether rows that are out of order are put in time order
    channels: int = 1  # how many columns the model observes

    def as_keywords(self) -> str:
        """What a call must repeat for the file to be read in the same way."""
        said = {name: getattr(self, name) for name in _KINDS if name not in ("format", "sort")}
        said = {name: value for name, value in said.items() if value != self._field_defaults[name]}
        if said.get("separator") in (",", ";", "\t"):  # these are found unasked
            del said["separator"]
        said |= {"missing": list(self.missing)} if self.missing else {}
        return "".join(f", {name}={value!r}" for name, value in said.items())

    def usual_decimal(self, column: str) -> str:
        return self.decimal or self.settled.get(column) or ("," if self.separator == ";" else ".")

    def wanted(self, roles: Roles) -> list[str]:
        """The names to look for in a header."""
        remembered = {role: names for role, names in self.expected.items() if role != "time"}  # which a file may lack
        return [name for role, names in roles.items() for name in names or remembered.get(role) or []]

    def checked(self) -> "Spelling":
        for name, (kind, words) in _KINDS.items():
            if not isinstance(value := getattr(self, name), kind) and (value is not None or name == "encoding"):
                raise DataError(f"{name} is {value!r:.60}; it must be {words}.")
        separator = {"tab": "\t", "\\t": "\t", "space": " "}.get(self.separator or "", self.separator)
        if separator is not None and (len(separator) != 1 or not separator.isascii() or separator in '"\n\r'):
            raise DataError(f"The separator must be one character such as ';', or 'tab' or 'space', not {separator!r}.")
        if self.decimal not in (None, ".", ","):
            raise DataError(f"The decimal mark must be '.' or ',', not {self.decimal!r}.")
        if self.empty_rows not in (None, "missing", "skip", "split"):
            raise DataError(f"empty_rows must be 'missing', 'skip' or 'split', not {self.empty_rows!r}.")
        for count in (self.skip or 0, self.skip_last or 0):
            if not 0 <= count < 2**31:
                raise DataError(f"The number of lines to skip must be 0 or more, and under 2**31, not {count}.")
        return self._replace(separator=separator)


def roles_in(keywords: Mapping[str, Any]) -> Roles:
    given: dict[str, Any] = {role: [] if keywords.get(role) is False else keywords.get(role) for role in ROLES}
    return {role: None if names is None else [*map(str, name_list(names))] for role, names in given.items()}


def folded(name: object) -> str:
    """A column's name without the differences that a person would not notice."""
    return " ".join(unicodedata.normalize("NFC", str(name)).casefold().replace("_", " ").split())
