"""Open a file or standard input, unpack it, tell its format from its first bytes, and decode it as text."""

import codecs
import gzip
import re
import sys
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from io import BufferedReader, BytesIO, IncrementalNewlineDecoder, RawIOBase
from pathlib import Path
from typing import Any, Literal
from zipfile import ZipFile, is_zipfile

from polars.exceptions import PolarsError

from wonham.common.documents import PathLike
from wonham.data import Ambiguous
from wonham.errors import DataError

Pace = Literal["whole", "blocks", "live"]
"""How much is read at a time: the whole file, a large block, or whatever lines have arrived."""
TextBlocks = Iterator[tuple[str, bool]]
"""Runs of whole lines, each with whether it is known to be the last."""

BLOCK_BYTES = 2**23
# Tables of measurements shrink 3 to 30 times. Only a file that unpacks past both limits is refused.
MOST_RATIO = 200
MOST_BYTES = 2**27
_GZIP_CHUNK = 2**20

_BYTE_ORDER_MARKS = {
    **dict.fromkeys((codecs.BOM_UTF32_LE, codecs.BOM_UTF32_BE), "utf-32"),
    **dict.fromkeys((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE), "utf-16"),
}
_COMMON_ENCODINGS = "utf-8", "cp1252", "latin-1", "utf-16-le", "utf-16-be", "utf-32-le", "utf-32-be"
_BINARY_FORMATS = {
    b"PAR1": "parquet",
    b"ARROW1": "arrow",
    b"\xff\xff\xff\xff": "arrow stream",
    b"\x93NUMPY": "numpy",
    b"PK\x03\x04": "excel",
    b"\xd0\xcf\x11\xe0": "excel",
}
_UNSUPPORTED_PACKERS = {
    rb"BZh\d1AY&SY": "bzip2",
    rb"\xfd7zXZ": "xz",
    rb"\x28\xb5\x2f\xfd": "Zstandard",
    rb"\x04\x22\x4d\x18": "LZ4",
    rb"7z\xbc\xaf": "7-Zip",
    rb"Rar!\x1a": "RAR",
    rb".{257}ustar(\0|  \0)": "tar",
    rb"\x1f\x8b": "gzip twice",
}
_UNSUPPORTED_FORMATS = {
    rb"MATLAB \d\.\d MAT-file": "a MATLAB file",
    rb"\x89HDF\r\n": "an HDF5 or NetCDF file",
    rb"CDF[\x01\x02\x05]": "a NetCDF file",
    rb"X\n\0\0\0[\x02\x03]": "an RDS file of R",
    rb"RD[AX][23]\n[AX]\n": "an RData file of R",
    rb"\x80[\x02-\x05]": "a Python pickle",
    rb"SQLite format 3\0": "an SQLite database",
    rb"<stata_dta>": "a Stata file",
    rb"\$FL[23]@": "an SPSS file",
    rb"RIFF.{4}WAVE": "a WAV sound file",
    rb"\x89PNG|\xff\xd8\xff": "an image",
    rb"%PDF-": "a PDF document",
    rb"(?i)(\xef\xbb\xbf)?\s*<(!doctype html|html|table|\?xml)\b": "an HTML or XML document",
}


@contextmanager
def opened(path: PathLike, file: str) -> Iterator[BufferedReader]:
    """Open a file's bytes, unpacked if they are gzip. `file` is its name in messages."""
    try:
        with ExitStack() as stack:
            source: Any = sys.stdin.buffer if path == "-" else stack.enter_context(Path(path).open("rb"))
            if not isinstance(source, BufferedReader):  # standard input that a program has replaced
                source = BufferedReader(source)
                stack.callback(source.detach)
            yield BufferedReader(_Gunzip(source, file)) if source.peek(2).startswith(b"\x1f\x8b") else source
    except (OSError, EOFError, zlib.error) as error:
        raise DataError(f"Cannot read {file}: {getattr(error, 'strerror', None) or error}.") from None


@contextmanager
def reading_as(file: str, format: str, *errors: type[Exception]) -> Iterator[None]:
    """Turn `errors`, and those of Polars, into a DataError. A decoder of damaged files may raise any `Exception`."""
    errors = (*errors, PolarsError)
    try:
        yield
    except DataError:
        raise
    except errors as error:
        cause = str(error).partition("\n")[0].rstrip(".") or type(error).__name__
        raise DataError(f"Cannot read {file} as {format}: {cause:.300}.") from None
    except BaseException as error:
        if type(error).__name__ != "PanicException":  # Each library in Rust has its own class of this name.
            raise
        raise DataError(f"Cannot read {file} as {format}: it is damaged, or of a kind that is not known.") from None


# Packed files, which must not swell to fill the memory.


def release(source: BufferedReader) -> None:
    """Note that what has been read so far is no longer in memory, so that it does not count against the limit."""
    if isinstance(source.raw, _Gunzip):
        source.raw.packed.count = source.raw.unpacked = 0


def checked_archive(file: str, content: bytes) -> BytesIO:
    """Refuse a workbook or `.npz` that would unpack past the limit."""
    if content.startswith(b"PK") and is_zipfile(BytesIO(content)):
        with ZipFile(BytesIO(content)) as archive:
            _check_unpacked_size(file, len(content), sum(member.file_size for member in archive.infolist()))
    return BytesIO(content)


def _check_unpacked_size(file: str, packed: int, unpacked: int) -> None:
    if unpacked > max(MOST_BYTES, MOST_RATIO * packed):
        raise DataError(
            f"{file} unpacks to over {MOST_BYTES:,} bytes and over {MOST_RATIO} times its own size, which is the "
            "limit. If that is intended, unpack it first."
        )


class _Counted(RawIOBase):
    """A stream that counts the bytes read from it, since a pipe has no `tell`."""

    def __init__(self, source: BufferedReader) -> None:
        self._source, self.count = source, 0

    def readinto(self, buffer: Any) -> int:
        self.count += (size := self._source.readinto(buffer))
        return size


class _Gunzip(RawIOBase):
    """The content of a gzip stream. The limit applies to what has been read since the last `release`."""

    def __init__(self, source: BufferedReader, file: str) -> None:
        self._file, self.packed, self.unpacked = file, _Counted(source), 0
        self._gzip = gzip.GzipFile(fileobj=self.packed, mode="rb")

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        chunk = self._chunk(min(len(buffer), _GZIP_CHUNK))
        buffer[: len(chunk)] = chunk
        return len(chunk)

    def readall(self) -> bytes:
        return b"".join(iter(lambda: self._chunk(_GZIP_CHUNK), b""))

    def _chunk(self, most: int) -> bytes:
        chunk = self._gzip.read1(most)
        self.unpacked += len(chunk)
        _check_unpacked_size(self._file, self.packed.count, self.unpacked)
        return chunk


# Binary formats.


def binary_format(file: str, opening: bytes) -> str | None:
    """Name a supported binary format from its first bytes, refuse an unsupported one, and return None for text."""
    for signature, packer in _UNSUPPORTED_PACKERS.items():
        if re.match(signature, opening, re.DOTALL):
            raise DataError(f"{file} is packed with {packer}. Unpack it first; only gzip is read as it is.")
    for signature, format in _UNSUPPORTED_FORMATS.items():
        if re.match(signature, opening, re.DOTALL):
            raise _unsupported(file, format)
    found = next((format for signature, format in _BINARY_FORMATS.items() if opening.startswith(signature)), None)
    is_npz = file.lower().removesuffix(".gz").endswith(".npz") or re.match(rb"(?s)PK.{28}\w+\.npy", opening)
    return "numpy" if found == "excel" and is_npz else found


def _is_binary(opening: bytes) -> bool:
    """Whether these bytes are no text in any encoding. UTF-16 has control bytes too, but only in alternate places."""
    controls = [found.start() % 2 for found in re.finditer(rb"[\0-\x08\x0e-\x19]", opening)]
    return b"\0" * 4 in opening or (len(set(controls)) == 2 and b"\n\0" not in opening and b"\0\n" not in opening)


def _unsupported(file: str, format: str) -> DataError:
    return DataError(
        f"{file} is {format}, which wonham does not read. Save the data as CSV or Parquet, or load it in Python and "
        "pass the array or frame."
    )


# Text.


def text_blocks(source: BufferedReader, file: str, encoding: str, pace: Pace) -> TextBlocks:
    """Cut the text into blocks. Unless it is live the last is a long one, so a footer comes with the rows above it."""
    held, rest = "", ""
    for chunk in _decoded(source, file, encoding, pace):
        if pace == "whole" or "\n" not in chunk:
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
    """Find the end of the last whole line or, if a quoted cell runs past that, the start of that cell's first line."""
    end = text.rfind("\n") + 1
    if '"' in text and text.count('"', 0, end) % 2:
        quote = text.rfind('"', 0, end)
        while quote > 0 and text[quote - 1] == '"':  # a doubled mark stands inside the cell
            quote = text.rfind('"', 0, quote - 1)
        if quote == 0 or (quote > 0 and text[quote - 1] in ",;\t|\n " and end - quote < BLOCK_BYTES):
            return text.rfind("\n", 0, quote) + 1
    return end


def _decoded(source: BufferedReader, file: str, encoding: str, pace: Pace) -> Iterator[str]:
    opening = source.peek(4)
    marked = next((name for mark, name in _BYTE_ORDER_MARKS.items() if opening.startswith(mark)), None)
    encoding = marked if marked and encoding == "utf-8" else encoding
    try:
        "".encode(encoding)  # fails for a codec that is not for text, such as base64
        codec = codecs.getincrementaldecoder("utf-8-sig" if codecs.lookup(encoding).name == "utf-8" else encoding)()
    except LookupError:
        raise DataError(f"There is no text encoding {encoding!r}. Common ones are utf-8, cp1252 and utf-16.") from None

    def refusal(content: bytes) -> DataError:
        if encoding == "utf-8" and _is_binary(opening):
            return _unsupported(file, "a binary file of an unknown kind")
        reason = (
            f"{file} is not {encoding} text. Save it as UTF-8 CSV, or name its encoding, such as cp1252 or "
            "utf-16, with encoding= (--encoding)."
        )
        likely = marked or _likely_encoding(content)
        return DataError(reason) if likely in (None, encoding) else Ambiguous(reason, encoding=likely)

    if encoding == "utf-8" and b"\0" in opening:  # before a large file of something else is read whole
        raise refusal(opening)
    newlines, is_final = IncrementalNewlineDecoder(None, translate=True), False
    while not is_final:
        content = source.read1(BLOCK_BYTES) if pace == "live" else source.read(BLOCK_BYTES if pace == "blocks" else -1)
        is_final = not content
        try:
            text = newlines.decode(codec.decode(content, is_final), is_final)
        except UnicodeError:
            raise refusal(content) from None
        if "\0" in text:
            raise refusal(content)
        yield text


def _likely_encoding(content: bytes) -> str | None:
    """Of the common encodings that turn these bytes into lines of text, the first that gives the most ASCII."""
    counts = {}
    for name in _COMMON_ENCODINGS:
        with suppress(UnicodeError):
            text = codecs.getincrementaldecoder(name)().decode(content)
            if "\0" not in text and (b"\0" not in content or "\n" in text):
                counts[name] = len(text.encode("ascii", "ignore"))
    return max(counts, key=counts.__getitem__, default=None)
