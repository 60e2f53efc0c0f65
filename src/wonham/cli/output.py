"""A command's rows of results, as a table for a person or a file for a program."""

import sys
from collections.abc import Iterable, Mapping

import polars as pl
import typer

from wonham.cli.options import Format, Writing
from wonham.cli.table import Headings, render
from wonham.cli.target import Target
from wonham.data.files import write_frames

TABLE_DIGITS = 5
_SUFFIXES = {f".{kind}": kind for kind in Format if kind != "table"} | {
    ".txt": "table",
    ".ndjson": "jsonl",
    ".feather": "arrow",
}


class Output:
    def __init__(self, options: Writing, *inputs: str | None) -> None:
        usual = "table" if sys.stdout.isatty() else "csv"
        self._target = Target(options.output, options.format, _SUFFIXES, usual, *inputs)
        self._digits = options.digits

    @property
    def is_table(self) -> bool:
        return self._target.format == "table"

    def round_for_reading(self) -> None:
        """As in a table, unless the rows go to a file or --digits is given."""
        if self._target.path is None and self._digits is None:
            self._digits = TABLE_DIGITS

    def make_live(self) -> None:
        """Rows are to appear as they come, which a table cannot do, nor a file that is written whole or not at all."""
        if self.is_table and self._target.on_terminal:
            self._target.format = "csv"
            self.round_for_reading()
        if self._target.path is not None or self._target.format not in ("csv", "tsv", "jsonl"):
            raise typer.BadParameter("It writes CSV, TSV or JSON Lines to standard output.", param_hint="--follow")

    def write(self, frame: pl.DataFrame, headings: Headings = (), **summary: float) -> None:
        """The headings, and the summary below the rows, are for a table only."""
        self.write_blocks([frame], headings, summary)

    def write_blocks(self, frames: Iterable[pl.DataFrame], headings: Headings, summary: Mapping[str, float]) -> None:
        """`summary` is read after the last frame."""
        if self.is_table:
            digits = TABLE_DIGITS if self._digits is None else self._digits
            text = render(frames, headings, digits, shorten=self._target.on_terminal)
            text += "".join(f"\n\n{name.replace('_', '-')} {value:.{digits}f}" for name, value in summary.items())
            self._target.write(f"{text}\n")
        else:
            with self._target.opened() as file:
                write_frames(frames, file, self._target.format, self._digits)
