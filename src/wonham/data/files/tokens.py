"""Read text that is not a table (FASTA, letters, words and tagged text), and tell the formats of text apart."""

import re
from collections import Counter
from collections.abc import Iterator
from itertools import groupby
from pathlib import PurePath

import numpy as np
import polars as pl

from wonham.common.names import listed
from wonham.data import Data, Origin, data_from_frame
from wonham.data.files.columns import Columns
from wonham.data.files.dialect import find_separator, mostly_numeric
from wonham.data.files.feed import parsed_blocks
from wonham.data.files.options import ReadOptions, normalised
from wonham.data.files.source import TextBlocks
from wonham.errors import DataError

Sentences = list[list[list[str]]]
"""The fields of each token of each sentence."""

_SUFFIXES = {
    **dict.fromkeys((".fa", ".faa", ".fas", ".fasta", ".ffn", ".fna"), "fasta"),
    **dict.fromkeys((".json", ".jsonl", ".ndjson"), "jsonl"),
    **dict.fromkeys((".conll", ".conllu", ".conllx", ".tagged"), "tagged"),
}
_OPENING = 2**14  # characters
_FIRST_RECORD = re.compile(r"\s*+(?:;.*+\s++)*+>")  # possessive, or lines of semicolons take exponential time
_LONGER_THAN_A_WORD = 20  # characters, and more digits than a 64-bit integer has
_FEW_LETTERS = 6
_DOCUMENT_MARK = "-DOCSTART-"
_CONLLU_COLUMNS = ("id", "form", "lemma", "upos", "xpos", "feats", "head", "deprel", "deps", "misc")
_FIELDS = pl.col("fields")
_COUNT = _FIELDS.list.len()


def text_format(text: str, options: ReadOptions, is_live: bool) -> str:
    """Tell a text file's format from the options, its name and its opening lines."""
    suffix, roles = PurePath(options.file.lower().removesuffix(".gz")).suffix, options.roles
    if known := options.format or _SUFFIXES.get(suffix):
        return known
    if suffix not in (".csv", ".tsv") and _FIRST_RECORD.match(text):
        return "fasta"
    if suffix not in (".csv", ".tsv") and re.match(r'\s*(\[\s*)?\{\s*["}]', text):
        return "jsonl"
    if options.separator not in (None, " ", "\t") or options.header or options.skip or options.empty_rows:
        return "csv"
    asked = {normalised(name) for names in roles.values() for name in names or () if not name.isdecimal()}
    lines = _opening_lines(text)
    is_for_tokens = asked <= {"token", "tag", *_CONLLU_COLUMNS} and not any(
        map(roles.get, ("by", "time", "inputs", "weights", "ended"))
    )
    if suffix != ".csv" and is_for_tokens and _is_tagged(lines, options):
        return "tagged"
    if options.separator or any(roles.values()):
        return "csv"
    lines = [line for line in lines if line.strip()]
    if not is_live and _is_letters(lines, options):
        return "letters"
    return "words" if suffix != ".csv" and _is_words(lines, options) else "csv"


def _opening_lines(text: str) -> list[str]:
    lines = text[:_OPENING].lstrip("\n").split("\n")
    return lines[:-1] if len(lines) > 1 and (len(text) > _OPENING or not lines[-1]) else lines


def numbered_lines(text: str, lines_above: int = 0) -> pl.DataFrame:
    """Make a frame of each line's number and its trimmed text."""
    lines = pl.DataFrame({"text": text.split("\n")}).with_row_index("line", lines_above + 1)
    return lines.with_columns(pl.col("text").str.strip_chars(" \t"))


# Words: values with white space between them.


def _is_words(lines: list[str], options: ReadOptions) -> bool:
    """Whether there are several values a line, and the lines are neither a table's rows nor values with a space."""
    widths = [len(line.split()) for line in lines]
    if max(widths, default=0) < 2 or any(re.search("[,;|\t]", line.strip()) for line in lines):
        return False
    words = " ".join(lines).split()
    if options.symbols is not None:
        are_symbols = 2 * sum(map(options.is_symbol, words)) > len(words) and options.is_symbol(words[0])
        return are_symbols and not any(options.is_symbol(line.strip()) for line in lines if " " in line.strip())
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
    return is_wrapped or find_separator("\n".join(lines), options._replace(expected={}))[0] != " "


def read_words(blocks: TextBlocks, origin: Origin, options: ReadOptions) -> Iterator[Data]:
    """Read one sequence, however its lines are broken."""
    columns, above = Columns({"0": "1"}, False, options), 0

    def parse(text: str, above: int) -> Iterator[Data]:
        words = numbered_lines(text, above).with_columns(pl.col("text").str.extract_all(r"\S+"))
        if len(words := words.explode("text").drop_nulls()):
            yield columns.data({"0": words["text"]}, origin._replace(lines=words["line"].to_numpy()))

    for text, _ in blocks:
        yield from parsed_blocks(parse, text, above, origin)
        above += text.count("\n")


# Letters and FASTA, where each character is a symbol.


def _is_letters(lines: list[str], options: ReadOptions) -> bool:
    """Whether the lines are unbroken runs of letters or digits, whose characters are the symbols."""
    lines = [line.strip() for line in lines]
    lines = lines[1:] if lines and options.header is None and _has_name_above_letters(lines) else lines
    letters = "".join(lines)
    if len(letters) < 2 * len(lines) or not re.fullmatch(r"[0-9]+|[-*.?]*[A-Za-z][-*.?A-Za-z]*", letters):
        return False
    if (symbols := options.symbols) is not None:
        known = sum(count for letter, count in Counter(letters).items() if options.is_symbol(letter))
        is_alphabet = 2 * sum(len(str(name)) == 1 for name in symbols.names) > len(symbols)
        return is_alphabet and 2 * known > len(letters) and not options.is_symbol(max(lines, key=len))
    if 2 * len(set(lines)) <= len(lines) and len(letters) < _LONGER_THAN_A_WORD * len(lines):
        return False  # The lines repeat, as symbols do.
    length, alphabet = len(letters) / len(lines), len(set(letters.upper()))
    is_short_run = length >= 4 and alphabet <= min(_FEW_LETTERS, len(letters) / 3)
    if letters.isdecimal():  # Dates share their first digit, and round numbers end in 00.
        is_varied = len({line[0] for line in lines}) > 1 and not all(line.endswith("00") for line in lines)
        is_short_run &= length >= 8 and is_varied
    return alphabet > 1 and (length >= _LONGER_THAN_A_WORD or is_short_run)


def _has_name_above_letters(lines: list[str]) -> bool:
    """Whether a word such as `sequence` stands above lines of capitals or digits that do not spell it."""
    first, below = lines[0], "".join(lines[1:])
    return below == below.upper() != "" and first != first.upper() and not set(first.upper()) <= set(below)


def read_letters(text: str, options: ReadOptions) -> Data:
    """Read each line that is not blank as a sequence."""
    lines = list(filter(str.strip, text.split("\n")))
    if _has_name_above_letters(lines) if options.header is None else options.header:
        del lines[0]
    if stray := re.search(r"[^\0-\x7f]", "".join(lines)):
        raise DataError(f"{options.file} holds {stray[0]!r}. Letters must be ASCII; put other symbols one to a line.")
    return _encoded([line.encode().translate(None, b" \t") for line in lines], options, is_fasta=False)


def read_fasta(text: str, options: ReadOptions) -> Data:
    """Read each record as a sequence, named by the first word of its title."""
    file, names, bodies = options.file, [], []
    if (start := _FIRST_RECORD.match(text)) is None:
        raise DataError(f"{file} must begin with a record's name, such as '>chr1', not {text.split()[0][:20]!r}.")
    for record in text[start.end() :].split("\n>"):
        title, _, body = record.partition("\n")
        names.append(next(iter(title.split()), ""))
        if ";" in body:
            body = re.sub(r"(?m)^;.*", "", body)
        if not body.isascii():
            stray = next(letter for letter in body if not letter.isascii())
            raise DataError(f"The record {names[-1]!r:.60} of {file} holds {stray!r}. FASTA has only ASCII letters.")
        bodies.append(body.encode().translate(None, b" \t\n"))
    return _encoded(bodies, options, is_fasta=True).replaced(keys=tuple(names))


def _encoded(sequences: list[bytes], options: ReadOptions, is_fasta: bool) -> Data:
    """Code the letters. In FASTA and in DNA lower case only marks a repeat, unless the model has both cases."""
    letters = bytearray().join(sequences)
    # Striking out the letters of the opening leaves few to look at one by one.
    common = bytes(set(letters[:65536]))
    gaps = "".join(options.missing).encode()
    gaps = gaps.upper() + gaps.lower()
    written = bytes({*common, *letters.translate(None, common)} - set(gaps))

    known = set(map(str, options.symbols.names)) if options.symbols else set()
    has_both = any(name != name.swapcase() and name.swapcase() in known for name in known)
    is_dna = b"A" in written and set(written.upper()) <= set(b"ACGTUN")
    meant = written.upper() if (is_fasta or is_dna) and not has_both else written
    alphabet = bytes(sorted(set(meant)))
    table = bytes.maketrans(written + gaps, bytes([*map(alphabet.index, meant), *[len(alphabet)] * len(gaps)]))

    data = Data(np.frombuffer(letters.translate(table), np.uint8), lengths=list(map(len, sequences)))
    data.levels, data.origin = (tuple(alphabet.decode()),), Origin(file=options.file)
    return data


# Tagged text, as in the CoNLL formats: a line for each token, and a blank line after each sentence.


def _is_tagged(lines: list[str], options: ReadOptions) -> bool:
    """Whether the lines have equally many fields and end in tags, with blank lines between them and no header."""
    separator = "\t" if any("\t" in line for line in lines) else None
    sentences = _sentences(lines, separator)
    tokens, width = [fields for sentence in sentences for fields in sentence], _usual_width(sentences)
    if width < 2 or set(map(len, tokens)) != {width}:
        return False
    columns = [[cell.strip() for cell in cells] for cells in zip(*tokens, strict=True)]
    if _is_numbered(sentences):
        if width >= 8 and not mostly_numeric(columns[1]) and not mostly_numeric(columns[3]):
            return True
        del columns[0]
    if lines[0].startswith(_DOCUMENT_MARK):
        return True
    if all(map(str.strip, lines)) or (width > 2 and separator and len(sentences) < 2):
        return False
    if any(mostly_numeric(cells) and (width > 2 or not all(map(str.isalnum, cells))) for cells in columns):
        return False  # a table of measurements or dates
    if separator is None and options.symbols and options.symbols.find(" ".join(tokens[-1])) is not None:
        return False  # one symbol that holds a space
    first, *others = columns[-1]
    is_header = first not in others and not (first.isupper() and all(tag == tag.upper() for tag in others))
    return not is_header and 2 * sum(tag[:1].isalpha() for tag in others) > len(others)


def _sentences(lines: list[str], separator: str | None) -> Sentences:
    """Split a file's opening lines, leaving out every line that might be a comment."""
    fields = (line.strip().split(separator) for line in lines if not line.startswith(("#", _DOCUMENT_MARK)))
    return [list(sentence) for is_filled, sentence in groupby(fields, any) if is_filled]


def _usual_width(sentences: Sentences) -> int:
    """How many fields a line has, unless it is a token without a tag."""
    counts = Counter(len(fields) for sentence in sentences for fields in sentence if len(fields) > 1)
    return max(counts, key=lambda width: (counts[width], -width), default=1)


def _is_numbered(sentences: Sentences) -> bool:
    """Whether the first of three or more fields counts each sentence's words from 1, as in CoNLL-U."""
    ids = [[first for first, *_ in sentence if not re.fullmatch(r"\d+[-.]\d+", first)] for sentence in sentences]
    counts = all(first == str(at) for numbers in ids for at, first in enumerate(numbers, 1))
    return counts and any(ids) and _usual_width(sentences) > 2


def read_tagged(text: str, options: ReadOptions) -> Data:
    """Read each sentence as a sequence. Nothing is quoted, and no token is a number or a gap."""
    has_tabs = options.separator == "\t" or (options.separator is None and "\t" in text)
    sentences = _sentences(_opening_lines(text), "\t" if has_tabs else None)
    width, is_numbered = max(2, _usual_width(sentences)), _is_numbered(sentences)
    lines = _token_lines(options.file, text, has_tabs, width, is_numbered)
    observed, label = _chosen_fields(width, is_numbered, options)

    cells = {name: _FIELDS.list.get(at, null_on_oob=True) for name, at in observed.items()}
    if label is not None:
        tags = pl.when(_COUNT > 1).then(_FIELDS.list.get(label, null_on_oob=True))
        cells["label"] = tags.replace("_", None) if is_numbered else tags
    frame = lines.select(**cells).select(pl.when(~pl.all().is_in(options.missing)).then(pl.all()))
    origin = Origin(file=options.file, lines=lines["line"].to_numpy(), case_matters=True)
    is_labelled = label is not None and frame["label"].count()
    data = data_from_frame(frame, origin, columns=list(observed), label="label" if is_labelled else None)
    return data.cut(lines["sentence"].rle().struct.field("len").to_numpy())


def _token_lines(file: str, text: str, has_tabs: bool, width: int, is_numbered: bool) -> pl.DataFrame:
    """Find each token's fields, line and sentence. Comments, ranges such as 1-2 and empty nodes such as 8.1 go."""
    line = pl.col("text")
    is_break = (line == "") | line.str.starts_with(_DOCUMENT_MARK)
    fields = line.str.extract_all(r"[^\t ]([^\t]*[^\t ])?" if has_tabs else "[^ ]+")
    lines = numbered_lines(text).with_columns(fields=fields, sentence=is_break.cum_sum()).filter(~is_break)
    if is_numbered:
        lines = lines.filter(~line.str.contains(r"^#|^\d+[-.]\d+\s"))
    else:  # where # can also be a token
        lines = lines.filter(~(line.str.starts_with("# ") & ((width != _COUNT) | line.str.contains(r"^# \S+ = "))))
    # The formats with more fields than CoNLL-U add one for each verb of the sentence.
    fits = _COUNT.is_in([1, width]) | ((width > len(_CONLLU_COLUMNS)) & (len(_CONLLU_COLUMNS) < _COUNT))
    if len(odd := lines.filter(~fits)):
        raise DataError(
            f"Line {odd[0, 'line']} of {file} holds {listed(odd[0, 'fields'].to_list())}, where the others have "
            f"{width} fields. Correct it, and put tabs between the fields if a token holds a space."
        )
    return lines


def _chosen_fields(width: int, is_numbered: bool, options: ReadOptions) -> tuple[dict[str, int], int | None]:
    """Find the name and position of each observed field, and the position of the label."""
    tag = -1 if not is_numbered or width < 8 else 3 if width < 14 else 4  # CoNLL-2009 has two lemmas before its tag
    names = _CONLLU_COLUMNS if is_numbered and width == len(_CONLLU_COLUMNS) else ()
    numbers = {f"{word}{at + 1}": at for word in ("column ", "") for at in range(width)}
    positions = {"token": int(is_numbered), "tag": tag} | {name: at for at, name in enumerate(names)} | numbers

    roles = options.roles
    columns, labels = ([*map(normalised, roles[role] or ())] for role in ("columns", "label"))
    if (
        any(map(roles.get, ("by", "time", "inputs", "weights", "ended")))
        or len(labels) > 1
        or not {*columns, *labels} <= set(positions)
    ):
        raise DataError(
            f"{options.file} is tagged text, which has only observations and a label. Choose them among "
            f"{listed(['token', 'tag', *names])} or by number from 1 to {width}, or read it as a table with "
            "format='csv' (--data-format csv)."
        )
    remembered = [name for name in options.expected.get("columns", ()) if name in positions]
    first_names = {at: name for name, at in reversed(positions.items())}
    observed = {first_names[positions[name]]: positions[name] for name in columns or remembered or ["token"]}
    return observed, positions[labels[0]] if labels else None if columns else tag
