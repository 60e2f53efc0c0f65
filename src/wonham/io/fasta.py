"""FASTA: each record is a sequence and each letter a symbol."""

import re

import numpy as np

from wonham.data import Data
from wonham.data.origin import Origin
from wonham.errors import DataError
from wonham.io.kinds import FIRST_RECORD


def read_fasta(file: str, text: str, missing: tuple[str, ...]) -> Data:
    start = FIRST_RECORD.match(text)
    if start is None:
        raise DataError(f"{file} must begin with a record's name, such as '>chr1', not {text.split()[0][:20]!r}.")
    names, bodies = [], []
    for record in text[start.end() :].split("\n>"):
        title, _, body = record.partition("\n")
        names.append(next(iter(title.split()), ""))
        if ";" in body:
            body = re.sub(r"(?m)^;.*", "", body)
        if not body.isascii():
            stray = next(letter for letter in body if not letter.isascii())
            raise DataError(f"The record {names[-1]!r:.60} of {file} holds {stray!r}. FASTA has only ASCII letters.")
        bodies.append(body.encode().translate(None, b" \t\n"))
    letters = bytearray().join(bodies)

    # Striking out the letters of the opening leaves few to look at one by one.
    common = bytes(set(letters[:65536]))
    gaps = "".join(missing).encode()
    gaps = gaps.upper() + gaps.lower()
    alphabet = bytes(sorted({*common, *letters.translate(None, common)} - set(gaps)))
    table = bytes.maketrans(alphabet + gaps, bytes([*range(len(alphabet)), *[len(alphabet)] * len(gaps)]))

    data = Data(np.frombuffer(letters.translate(table), np.uint8), lengths=list(map(len, bodies)))
    data.levels, data.keys, data.origin = (tuple(alphabet.decode()),), tuple(names), Origin(file=file)
    return data
