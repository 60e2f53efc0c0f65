"""Where a command's result goes, and in what format."""

import errno
import os
import sys
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, nullcontext, suppress
from pathlib import Path
from typing import BinaryIO

import typer

_NOT_FOR_A_TERMINAL = "parquet", "arrow", "xlsx", "png", "svg", "pdf"


class Target:
    """A file or standard output. It is checked before the work starts, so that a mistake in -o costs no time.

    Its format is the one `chosen`, or else that of the file's suffix, or else the `usual` one.
    """

    def __init__(
        self, path: Path | None, chosen: str | None, suffixes: Mapping[str, str], usual: str, *inputs: str | None
    ) -> None:
        self.path = None if path == Path("-") else path
        self.on_terminal = self.path is None and sys.stdout.isatty()
        self.format = str(chosen or usual)
        if self.path is not None:
            refuse_unwritable(self.path, inputs)
            self.format = str(chosen or _by_suffix(self.path, suffixes))
        elif self.on_terminal and self.format in _NOT_FOR_A_TERMINAL:
            message = f"A terminal cannot show it. Name a file, such as out.{self.format}."
            raise typer.BadParameter(message, param_hint="-o")

    @contextmanager
    def opened(self) -> Iterator[BinaryIO]:
        from wonham.common.documents import write_atomically

        with nullcontext(sys.stdout.buffer) if self.path is None else write_atomically(self.path) as file:
            yield file
            file.flush()

    def write(self, content: str | bytes) -> None:
        if isinstance(content, str):
            content = content.encode(sys.stdout.encoding if self.on_terminal else "utf-8", "backslashreplace")
        with self.opened() as file:
            file.write(content)


def _by_suffix(path: Path, suffixes: Mapping[str, str]) -> str:
    if path.suffix.lower() not in suffixes:
        other_way = ", or come with --format" if len(set(suffixes.values())) > 1 else ""
        raise typer.BadParameter(f"{str(path)!r} must end in one of {' '.join(suffixes)}{other_way}.", param_hint="-o")
    return suffixes[path.suffix.lower()]


def refuse_unwritable(path: Path, inputs: Iterable[str | None]) -> None:
    """A path that cannot become a file, or that is one of the inputs."""
    if path.is_dir() or not path.parent.is_dir():
        code = errno.EISDIR if path.is_dir() else errno.ENOENT
        raise OSError(code, os.strerror(code), str(path))
    if any(_same_file(path, name) for name in inputs if name is not None):
        raise typer.BadParameter(f"{str(path)!r} is an input. Choose another name.", param_hint="-o")


def _same_file(path: Path, name: str) -> bool:
    with suppress(OSError):
        return os.path.samestat(path.stat(), os.fstat(sys.stdin.fileno()) if name == "-" else Path(name).stat())
    return False
