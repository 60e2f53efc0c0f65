"""Tell a text file's format from its name and its opening lines."""

import re
from collections import Counter
from itertools import groupby
from pathlib import PurePath

from wonham.data.files.spelling import Roles, Spelling, folded
from wonham.data.files.splitting import find_separator, holds_figures

TEXT_FORMATS = ("csv", "jsonl", "fasta", "tagged", "words", "letters")
FIRST_RECORD = re.compile(r"\s*+(?:;.*+\s++)*+>")  # possessive, or lines of semicolons take exponential time
DOCUMENT_MARK = "-DOCSTART-"
CONLLU_COLUMNS = ("id", "form", "lemma", "upos", "xpos", "feats", "head", "deprel", "deps", "misc")
OPENING = 2**14  # characters

_SUFFIXES = {
    **dict.fromkeys((".fa", ".faa", ".fas", ".fasta", ".ffn", ".fna"), "fasta"),
    **dict.fromkeys((".json", ".jsonl", ".ndjson"), "jsonl"),
    **dict.fromkeys((".conll", ".conllu", ".conllx", ".tagged"), "tagged"),
}
_LONGER_THAN_A_WORD = 20  # characters, and more digits than a 64-bit integer has
_FEW_LETTERS = 6


def text_format(file: str, text: str, roles: Roles, spelling: Spelling, is_live: bool) -> str:
    suffix = PurePath(file.lower().removesuffix(".gz")).suffix
    if known := spelling.format or _SUFFIXES.get(suffix):
        return known
    if suffix not in (".csv", ".tsv") and FIRST_RECORD.match(text):
        return "fasta"
    if suffix not in (".csv", ".tsv") and re.match(r'\s*(\[\s*)?\{\s*["}]', text):
        return "jsonl"
    if spelling.separator not in (None, " ", "\t") or spelling.header or spelling.skip or spelling.empty_rows:
        return "csv"
    asked = {folded(name) for names in roles.values() for name in names or () if not name.isdecimal()}
    lines = opening_lines(text)
    is_for_tokens = asked <= {"token", "tag", *CONLLU_COLUMNS} and not any(map(roles.get, ("by", "time", "inputs")))
    if suffix != ".csv" and is_for_tokens and _is_tagged(lines, spelling):
        return "tagged"
    if spelling.separator or any(roles.values()):
        return "csv"
    lines = [line for line in lines if line.strip()]
    if not is_live and _is_letters(lines, spelling):
        return "letters"
    return "words" if suffix != ".csv" and _is_words(file, lines, spelling) else "csv"


def opening_lines(text: str) -> list[str]:
    lines = text[:OPENING].lstrip("\n").split("\n")
    return lines[:-1] if len(lines) > 1 and (len(text) > OPENING or not lines[-1]) else lines


def sentences_in(lines: list[str], separator: str | None) -> list[list[list[str]]]:
    """The fields of each token of each sentence, leaving out every line that might be a comment."""
    fields = (line.strip().split(separator) for line in lines if not line.startswith(("#", DOCUMENT_MARK)))
    return [list(sentence) for is_filled, sentence in groupby(fields, any) if is_filled]


def usual_fields(sentences: list[list[list[str]]]) -> int:
    """How many fields a line has, unless it is a token without a tag."""
    counts = Counter(len(fields) for sentence in sentences for fields in sentence if len(fields) > 1)
    return max(counts, key=lambda width: (counts[width], -width), default=1)


def numbers_tokens(sentences: list[list[list[str]]]) -> bool:
    """Whether the first of three or more fields counts each sentence's words from 1, as in CoNLL-U."""
    ids = [[first for first, *_ in sentence if not re.fullmatch(r"\d+[-.]\d+", first)] for sentence in sentences]
    counts = all(first == str(at) for own in ids for at, first in enumerate(own, 1))
    return counts and any(ids) and usual_fields(sentences) > 2


def _is_tagged(lines: list[str], spelling: Spelling) -> bool:
    """Lines with equally many words, and a blank line. The last words are tags, and the first of them is no heading."""
    separator = "\t" if any("\t" in line for line in lines) else None
    sentences = sentences_in(lines, separator)
    tokens, width = [fields for sentence in sentences for fields in sentence], usual_fields(sentences)
    if width < 2 or set(map(len, tokens)) != {width}:
        return False
    columns = [[cell.strip() for cell in cells] for cells in zip(*tokens, strict=True)]
    if numbers_tokens(sentences):
        if width >= 8 and not holds_figures(columns[1]) and not holds_figures(columns[3]):
            return True
        del columns[0]
    if lines[0].startswith(DOCUMENT_MARK):
        return True
    if all(map(str.strip, lines)) or (width > 2 and separator and len(sentences) < 2):
        return False
    if any(holds_figures(cells) and (width > 2 or not all(map(str.isalnum, cells))) for cells in columns):
        return False  # a table of measurements or dates
    if separator is None and spelling.symbols and spelling.symbols.find(" ".join(tokens[-1])) is not None:
        return False  # one symbol that holds a space
    first, *others = columns[-1]
    is_heading = first not in others and not (first.isupper() and all(tag == tag.upper() for tag in others))
    return not is_heading and 2 * sum(tag[:1].isalpha() for tag in others) > len(others)


def has_name_above_letters(lines: list[str]) -> bool:
    """Whether a word such as `sequence` stands above lines of capitals or digits that do not spell it."""
    first, below = lines[0], "".join(lines[1:])
    return below == below.upper() != "" and first != first.upper() and not set(first.upper()) <= set(below)


def _is_letters(lines: list[str], spelling: Spelling) -> bool:
    """Unbroken runs of letters or of digits, where each character is a symbol and the runs are not."""
    lines = [line.strip() for line in lines]
    lines = lines[1:] if lines and spelling.header is None and has_name_above_letters(lines) else lines
    letters = "".join(lines)
    if len(letters) < 2 * len(lines) or not re.fullmatch(r"[0-9]+|[-*.?]*[A-Za-z][-*.?A-Za-z]*", letters):
        return False
    if (symbols := spelling.symbols) is not None:
        known = sum(count for letter, count in Counter(letters).items() if symbols.find(letter, True) is not None)
        is_alphabet = 2 * sum(len(str(name)) == 1 for name in symbols.names) > len(symbols)
        return is_alphabet and 2 * known > len(letters) and symbols.find(max(lines, key=len), True) is None
    if 2 * len(set(lines)) <= len(lines) and len(letters) < _LONGER_THAN_A_WORD * len(lines):
        return False  # they repeat, as symbols do
    length, alphabet = len(letters) / len(lines), len(set(letters.upper()))
    is_short_run = length >= 4 and alphabet <= min(_FEW_LETTERS, len(letters) / 3)
    if letters.isdecimal():  # Dates share their first digit, and round numbers end in 00.
        is_varied = len({line[0] for line in lines}) > 1 and not all(line.endswith("00") for line in lines)
        is_short_run &= length >= 8 and is_varied
    return alphabet > 1 and (length >= _LONGER_THAN_A_WORD or is_short_run)


def _is_words(file: str, lines: list[str], spelling: Spelling) -> bool:
    """Several values a line, where the lines are neither a table's rows nor values that hold a space."""
    widths = [len(line.split()) for line in lines]
    if max(widths, default=0) < 2 or any(re.search("[,;|\t]", line.strip()) for line in lines):
        return False
    words = " ".join(lines).split()
    if (symbols := spelling.symbols) is not None:
        known = sum(symbols.find(word, True) is not None for word in words)
        return (
            2 * known > len(words)
            and symbols.find(words[0], True) is not None
            and all(symbols.find(line.strip(), True) is None for line in lines if " " in line.strip())
        )
    if len(lines) == 1:
        return True
    if min(widths[:-1]) <= 3:
        return False
    if all(len(word) == 1 and word.isalpha() for word in words) and set(lines[0].split()) & set(words[widths[0] :]):
        return True
    if len(set(widths)) == 1:
        return False
    # Whole numbers that fill every line but the last are wrapped. Fractions that do so may be a table cut short.
    is_wrapped = widths[0] == widths[-2] > widths[-1] and all(map(str.isdecimal, words))
    return is_wrapped or find_separator(file, "\n".join(lines), [], spelling)[0] != " "
