"""A file or standard input as bytes and as text, whole or a block at a time."""

import codecs
import sys
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from io import BufferedReader, IncrementalNewlineDecoder
from pathlib import Path
from typing import Any, Literal

from wonham.common.documents import PathLike
from wonham.data.files.binary import is_binary, not_read
from wonham.data.files.packing import Unpacking
from wonham.errors import DataError

# All at once; in large blocks; or whatever lines have arrived.
Pace = Literal["whole", "blocks", "live"]

BLOCK_BYTES = 2**23
_MARKS = {
    **dict.fromkeys((codecs.BOM_UTF32_LE, codecs.BOM_UTF32_BE), "utf-32"),
    **dict.fromkeys((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE), "utf-16"),
}


@contextmanager
def opened(path: PathLike, file: str) -> Iterator[BufferedReader]:
    """The bytes of a file, unpacked if they are gzip."""
    try:
        with ExitStack() as stack:
            source: Any = sys.stdin.buffer if path == "-" else stack.enter_context(Path(path).open("rb"))
            if not hasattr(source, "peek"):
                source = BufferedReader(source)
                stack.callback(source.detach)
            if source.peek(2).startswith(b"\x1f\x8b"):
                source = BufferedReader(Unpacking(source, file))
            yield source
    except (OSError, EOFError, zlib.error) as error:
        raise DataError(f"Cannot read {file}: {getattr(error, 'strerror', None) or error}.") from None


def release(source: BufferedReader) -> None:
    """Note that the rows read so far have been handed on."""
    if isinstance(raw := getattr(source, "raw", None), Unpacking):
        raw.release()


def texts(source: BufferedReader, file: str, encoding: str, pace: Pace) -> Iterator[tuple[str, bool]]:
    """Runs of whole lines, each with whether it is known to be the last.

    Unless the feed is live, the last is at least a block long, so that a footer is seen with the rows above it.
    """
    held, rest = "", ""
    for chunk in _decoded(source, file, encoding, pace):
        if pace == "whole":
            held += chunk
            continue
        if "\n" not in chunk:
            rest += chunk
            continue
        end = end_of_rows(text := rest + chunk)
        lines, rest = text[:end], text[end:]
        if pace == "live" and lines:
            yield lines, False
        elif len(lines) > BLOCK_BYTES // 8 and held and not lines.isspace() and not held.isspace():
            yield held, False
            held = lines
        else:
            held += lines
    yield held + rest, True


def end_of_rows(text: str) -> int:
    """Where the last whole line ends. If a quoted cell runs past that, where the cell's first line begins."""
    end = text.rfind("\n") + 1
    if '"' in text and text.count('"', 0, end) % 2:
        quote = text.rfind('"', 0, end)
        while quote > 0 and text[quote - 1] == '"':  # a doubled mark stands inside the cell
            quote = text.rfind('"', 0, quote - 1)
        if quote == 0 or (quote > 0 and text[quote - 1] in ",;\t|\n " and end - quote < BLOCK_BYTES):
            return text.rfind("\n", 0, quote) + 1
    return end


def _decoded(source: BufferedReader, file: str, encoding: str, pace: Pace) -> Iterator[str]:
    if encoding == "utf-8":
        encoding = next((name for mark, name in _MARKS.items() if source.peek(4).startswith(mark)), encoding)
    try:
        "".encode(encoding)
        codec = codecs.getincrementaldecoder("utf-8-sig" if codecs.lookup(encoding).name == "utf-8" else encoding)()
    except LookupError:
        raise DataError(f"There is no text encoding {encoding!r}. Common ones are utf-8, cp1252 and utf-16.") from None
    refusal = DataError(
        f"{file} is not {encoding} text. Save it as UTF-8 CSV, or name its encoding, such as cp1252 or "
        "utf-16, with encoding= (--encoding)."
    )
    if encoding == "utf-8" and is_binary(source.peek(1)):
        refusal = not_read(file, "a binary file of an unknown kind")
    if encoding == "utf-8" and b"\0" in source.peek(1):  # before a large file of something else is read whole
        raise refusal
    newlines, content = IncrementalNewlineDecoder(None, translate=True), b"..."
    while content:
        content = source.read1(BLOCK_BYTES) if pace == "live" else source.read(BLOCK_BYTES if pace == "blocks" else -1)
        try:
            text = newlines.decode(codec.decode(content, final=not content), final=not content)
        except UnicodeError:
            raise refusal from None
        if "\0" in text:
            raise refusal
        yield text
