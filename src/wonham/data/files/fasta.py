"""Text in which each letter is a symbol: FASTA, whose records are sequences, and one sequence a line."""

import re

import numpy as np

from wonham.data import Data, Origin
from wonham.data.files.kinds import FIRST_RECORD, has_name_above_letters
from wonham.data.files.spelling import Spelling
from wonham.errors import DataError


def read_fasta(file: str, text: str, spelling: Spelling) -> Data:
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
    return _as_data(file, bodies, spelling, is_fasta=True).replaced(keys=tuple(names))


def read_letters(file: str, text: str, spelling: Spelling) -> Data:
    """Each line that is not blank is a sequence."""
    lines = list(filter(str.strip, text.split("\n")))
    if has_name_above_letters(lines) if spelling.header is None else spelling.header:
        del lines[0]
    if stray := re.search(r"[^\0-\x7f]", "".join(lines)):
        raise DataError(f"{file} holds {stray[0]!r}. Letters must be ASCII; put other symbols one to a line.")
    return _as_data(file, [line.encode().translate(None, b" \t") for line in lines], spelling, is_fasta=False)


def _as_data(file: str, sequences: list[bytes], spelling: Spelling, is_fasta: bool) -> Data:
    """Lower case only marks a repeat in FASTA and in DNA, so it is the same symbol unless the model has both."""
    letters = bytearray().join(sequences)
    # Striking out the letters of the opening leaves few to look at one by one.
    common = bytes(set(letters[:65536]))
    gaps = "".join(spelling.missing).encode()
    gaps = gaps.upper() + gaps.lower()
    written = bytes({*common, *letters.translate(None, common)} - set(gaps))

    known = set(map(str, spelling.symbols.names)) if spelling.symbols else set()
    has_both = any(name != name.swapcase() and name.swapcase() in known for name in known)
    is_dna = b"A" in written and set(written.upper()) <= set(b"ACGTUN")
    meant = written.upper() if (is_fasta or is_dna) and not has_both else written
    alphabet = bytes(sorted(set(meant)))
    table = bytes.maketrans(written + gaps, bytes([*map(alphabet.index, meant), *[len(alphabet)] * len(gaps)]))

    data = Data(np.frombuffer(letters.translate(table), np.uint8), lengths=list(map(len, sequences)))
    data.levels, data.origin = (tuple(alphabet.decode()),), Origin(file=file)
    return data
