"""What the caller has said about how a file is written. None leaves it to the file."""

import unicodedata
from collections.abc import Mapping
from typing import NamedTuple

from wonham.errors import DataError
from wonham.names import Names

Roles = Mapping[str, list[str] | None]  # the columns asked for as columns=, by=, time=, inputs= and label=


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
    date_format: str | None = None
    encoding: str = "utf-8"

    def usual_decimal(self, column: str) -> str:
        return self.decimal or self.settled.get(column) or ("," if self.separator == ";" else ".")

    def wanted(self, roles: Roles) -> list[str]:
        """The names to look for in a header."""
        return [name for role, names in roles.items() for name in names or self.expected.get(role) or []]

    def checked(self) -> "Spelling":
        separator = {"tab": "\t", "\\t": "\t", "space": " "}.get(self.separator or "", self.separator)
        if separator is not None and (len(separator.encode()) != 1 or separator in '"\n\r'):
            raise DataError(f"The separator must be one character such as ';', or 'tab' or 'space', not {separator!r}.")
        if self.decimal not in (None, ".", ","):
            raise DataError(f"The decimal mark must be '.' or ',', not {self.decimal!r}.")
        if self.empty_rows not in (None, "missing", "skip"):
            raise DataError(f"empty_rows must be 'missing' or 'skip', not {self.empty_rows!r}.")
        if (count := min(self.skip or 0, self.skip_last or 0)) < 0:
            raise DataError(f"The number of lines to skip must be 0 or more, not {count}.")
        return self._replace(separator=separator)


def folded(name: object) -> str:
    """A column's name without the differences that a person would not notice."""
    return " ".join(unicodedata.normalize("NFC", str(name)).casefold().replace("_", " ").split())
