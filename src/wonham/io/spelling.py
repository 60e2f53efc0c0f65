"""What the caller has said about how a delimited file is written. None leaves it to the file."""

import unicodedata
from typing import NamedTuple

from wonham.errors import DataError
from wonham.names import Names


class Spelling(NamedTuple):
    symbols: Names | None
    missing: tuple[str, ...]
    separator: str | None
    decimal: str | None
    header: bool | None
    skip: int | None
    skip_last: int | None
    empty_rows: str | None
    date_format: str | None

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
