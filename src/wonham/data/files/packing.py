"""Packed files, which must not swell to fill the memory."""

import gzip
from io import BufferedReader, BytesIO, RawIOBase
from typing import Any
from zipfile import ZipFile, is_zipfile

from wonham.errors import DataError

# Tables of measurements shrink 3 to 30 times. Only a file past both limits is refused.
MOST_RATIO = 200
MOST_BYTES = 2**27
_PIECE = 2**20


def check_swelling(file: str, packed: int, unpacked: int) -> None:
    if unpacked > max(MOST_BYTES, MOST_RATIO * packed):
        raise DataError(
            f"{file} unpacks to over {MOST_BYTES:,} bytes and over {MOST_RATIO} times its own size, which is the "
            "limit. If that is intended, unpack it first."
        )


def checked_archive(file: str, content: bytes) -> BytesIO:
    """The bytes of a workbook or of NumPy arrays, which may be a ZIP archive."""
    if content.startswith(b"PK") and is_zipfile(BytesIO(content)):
        with ZipFile(BytesIO(content)) as archive:
            check_swelling(file, len(content), sum(member.file_size for member in archive.infolist()))
    return BytesIO(content)


class Unpacking(RawIOBase):
    """The content of a gzip stream. The limit is on what has been read since the last `release`."""

    def __init__(self, source: BufferedReader, file: str) -> None:
        self._file, self._packed = file, _Counting(source)
        self._gzip, self._unpacked = gzip.GzipFile(fileobj=self._packed, mode="rb"), 0

    def release(self) -> None:
        """What has been read is dealt with, and takes no more memory."""
        self._packed.count = self._unpacked = 0

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        piece = self._piece(min(len(buffer), _PIECE))
        buffer[: len(piece)] = piece
        return len(piece)

    def readall(self) -> bytes:
        return b"".join(iter(lambda: self._piece(_PIECE), b""))

    def _piece(self, most: int) -> bytes:
        piece = self._gzip.read1(most)
        self._unpacked += len(piece)
        check_swelling(self._file, self._packed.count, self._unpacked)
        return piece


class _Counting(RawIOBase):
    """A pipe cannot tell how far it has been read."""

    def __init__(self, source: BufferedReader) -> None:
        self._source, self.count = source, 0

    def readinto(self, buffer: Any) -> int:
        self.count += (size := self._source.readinto(buffer))
        return size
