"""Tell a file's format from its first bytes, its name and its opening lines."""

import re
from pathlib import PurePath

from wonham.errors import DataError
from wonham.io.spelling import Roles, Spelling, folded

TEXT_FORMATS = ("csv", "jsonl", "fasta", "tagged", "words")
TAGGED_COLUMNS = ("token", "tag")
FIRST_RECORD = re.compile(r"\s*+(?:;.*+\s++)*+>")  # possessive, or lines of semicolons take exponential time

_SIGNATURES = {
    b"PAR1": "parquet",
    b"ARROW1": "arrow",
    b"\xff\xff\xff\xff": "arrow stream",
    b"\x93NUMPY": "numpy",
    b"PK\x03\x04": "excel",
    b"\xd0\xcf\x11\xe0": "excel",
}
_OTHER_PACKERS = {
    rb"BZh\d1AY&SY": "bzip2",
    rb"\xfd7zXZ": "xz",
    rb"\x28\xb5\x2f\xfd": "Zstandard",
    rb"7z\xbc\xaf": "7-Zip",
    rb"\x1f\x8b": "gzip twice",
}
_SUFFIXES = {
    **dict.fromkeys((".fa", ".faa", ".fas", ".fasta", ".ffn", ".fna"), "fasta"),
    **dict.fromkeys((".json", ".jsonl", ".ndjson"), "jsonl"),
    **dict.fromkeys((".conll", ".tagged"), "tagged"),
    ".csv": "csv",
}
_OPENING = 2**14  # characters


def suffix_of(file: str) -> str:
    return PurePath(file.lower().removesuffix(".gz")).suffix


def binary_format(file: str, opening: bytes) -> str | None:
    for signature, packer in _OTHER_PACKERS.items():
        if re.match(signature, opening):
            raise DataError(f"{file} is packed with {packer}. Unpack it first; only gzip is read as it is.")
    found = next((kind for signature, kind in _SIGNATURES.items() if opening.startswith(signature)), None)
    if found == "excel" and (suffix_of(file) == ".npz" or re.match(rb"(?s)PK.{28}\w+\.npy", opening)):
        return "numpy"
    if found == "excel" and suffix_of(file) == ".zip":
        raise DataError(f"{file} is a ZIP archive. Unpack it first; only gzip is read as it is.")
    return found


def text_format(file: str, text: str, roles: Roles, spelling: Spelling) -> str:
    suffix = suffix_of(file)
    if known := spelling.format or _SUFFIXES.get(suffix):
        return known
    if suffix != ".tsv" and FIRST_RECORD.match(text):
        return "fasta"
    if suffix != ".tsv" and re.match(r'\s*(\[\s*)?\{\s*["}]', text):
        return "jsonl"
    asked = {folded(name) for names in roles.values() for name in names or ()}
    if spelling.separator or spelling.header or spelling.skip or spelling.empty_rows:
        return "csv"
    lines = text[:_OPENING].lstrip("\n").split("\n")
    lines = lines[:-1] or lines
    if asked <= set(TAGGED_COLUMNS) and _is_tagged(lines, spelling):
        return "tagged"
    return "words" if not asked and _is_words([line for line in lines if line.strip()], spelling) else "csv"


def _is_tagged(lines: list[str], spelling: Spelling) -> bool:
    """Two fields a line, and a blank line. The second fields are words, and the first of them is no heading."""
    separator = "\t" if "\t" in lines[0] else None
    rows = [line.strip().split(separator) for line in lines if line.strip()]
    if len(rows) == len(lines) or set(map(len, rows)) != {2}:
        return False
    if separator is None and spelling.symbols and spelling.symbols.find(rows[-1][0]) is None:
        return False  # one symbol that holds a space
    first, *others = (tag.strip() for _, tag in rows)
    is_heading = first not in others and not (first.isupper() and all(tag == tag.upper() for tag in others))
    return not is_heading and 2 * sum(tag[:1].isalpha() for tag in others) > len(others)


def _is_words(lines: list[str], spelling: Spelling) -> bool:
    """Several values a line, where the lines are neither a table's rows nor values that hold a space."""
    widths = [len(line.split()) for line in lines]
    if max(widths, default=0) < 2 or any(re.search("[,;|\t]", line.strip()) for line in lines):
        return False
    if (symbols := spelling.symbols) is not None:
        words = " ".join(lines).split()
        known = sum(symbols.find(word, True) is not None for word in words)
        return (
            2 * known > len(words)
            and symbols.find(lines[0].split()[0], True) is not None
            and all(symbols.find(line.strip(), True) is None for line in lines if " " in line.strip())
        )
    is_table = len(lines) > 1 and len(set(widths)) == 1
    return len(lines) == 1 or (not is_table and min(widths[:-1]) > 3)
