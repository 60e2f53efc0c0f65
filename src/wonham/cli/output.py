"""Where a command's result goes, and in what format."""

import errno
import os
import sys
from collections.abc import Iterable, Mapping
from contextlib import nullcontext, suppress
from pathlib import Path

import polars as pl
import typer

from wonham.cli.options import Format, Writing
from wonham.cli.table import Headings, render
from wonham.io.writing import write_frames
from wonham.text.documents import write_atomically

TABLE_DIGITS = 5
_FORMATS = {f".{kind}": kind for kind in Format if kind != "table"} | {
    ".txt": "table",
    ".ndjson": "jsonl",
    ".feather": "arrow",
}


class Output:
    """Checked before the work starts, so that a mistake in -o costs no time."""

    def __init__(self, options: Writing, *inputs: str | None) -> None:
        self.path = None if options.output == Path("-") else options.output
        self.digits = options.digits
        self.on_terminal = self.path is None and sys.stdout.isatty()
        self.kind: str = options.format or self._default_kind()
        self.is_table = self.kind == "table"
        if self.on_terminal and self.kind in ("parquet", "arrow", "xlsx"):
            raise typer.BadParameter(f"{self.kind} is not text. Name a file with -o.", param_hint="--format")
        if self.path is not None:
            refuse_inputs(self.path, inputs)

    def make_live(self) -> None:
        """Rows are to appear as they come, which a table cannot do, nor a file that is written whole or not at all."""
        if self.is_table and self.on_terminal:
            self.kind, self.is_table, self.digits = "csv", False, TABLE_DIGITS if self.digits is None else self.digits
        if self.path is not None or self.kind not in ("csv", "tsv", "jsonl"):
            raise typer.BadParameter("It writes CSV, TSV or JSON Lines to standard output.", param_hint="--follow")

    def _default_kind(self) -> str:
        if self.path is None:
            return "table" if self.on_terminal else "csv"
        if self.path.suffix.lower() not in _FORMATS:
            message = f"{str(self.path)!r} must end in one of {' '.join(_FORMATS)}, or come with --format."
            raise typer.BadParameter(message, param_hint="-o")
        return _FORMATS[self.path.suffix.lower()]

    def write(self, frame: pl.DataFrame, headings: Headings = (), **summary: float) -> None:
        """The headings, and the summary below the rows, are for a table only."""
        self.write_blocks([frame], headings, summary)

    def write_blocks(self, frames: Iterable[pl.DataFrame], headings: Headings, summary: Mapping[str, float]) -> None:
        """`summary` is read after the last frame."""
        with nullcontext(sys.stdout.buffer) if self.path is None else write_atomically(self.path) as file:
            if self.is_table:
                digits = TABLE_DIGITS if self.digits is None else self.digits
                text = render(frames, headings, digits, shorten=self.on_terminal)
                text += "".join(f"\n\n{name.replace('_', '-')} {value:.{digits}f}" for name, value in summary.items())
                file.write(f"{text}\n".encode(sys.stdout.encoding if self.on_terminal else "utf-8", "backslashreplace"))
            else:
                write_frames(frames, file, self.kind, self.digits)
            file.flush()


def refuse_inputs(path: Path, inputs: Iterable[str | None]) -> None:
    """And any other path that cannot become a file."""
    if path.is_dir() or not path.parent.is_dir():
        code = errno.EISDIR if path.is_dir() else errno.ENOENT
        raise OSError(code, os.strerror(code), str(path))
    if any(_same_file(path, name) for name in inputs if name is not None):
        raise typer.BadParameter(f"{str(path)!r} is an input. Choose another name.", param_hint="-o")


def _same_file(path: Path, name: str) -> bool:
    with suppress(OSError):
        return os.path.samestat(path.stat(), os.fstat(sys.stdin.fileno()) if name == "-" else Path(name).stat())
    return False
