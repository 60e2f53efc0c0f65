"""The one structure that every explanation has and every format renders.

A bare string is our own wording. Whatever a user chose is a `Name`, which no renderer lets become markup.
"""

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

from wonham.show.tables import printable

_FORMULA_WIDTH, _TABLE_WIDTH = 56, 96  # in characters, before a line is broken or a table split
_TOKEN = re.compile(r"(\{\}|[_^](?:\[[^]]*\]|\w))")


@dataclass(frozen=True)
class Name:
    text: str

    @staticmethod
    def of(value: object) -> "Name":
        text = printable(value)
        return Name(text if text and text == text.strip() else f'"{text}"')


@dataclass(frozen=True)
class Number:
    text: str


@dataclass(frozen=True)
class Script:
    text: str
    is_raised: bool


@dataclass(frozen=True)
class Math:
    pieces: "Text"


Text: TypeAlias = tuple[str | Name | Number | Script | Math, ...]


@dataclass(frozen=True)
class Heading:
    text: Text
    level: int = 2


@dataclass(frozen=True)
class Paragraph:
    text: Text


@dataclass(frozen=True)
class Line:
    """Three columns of mathematics, then a remark in words."""

    left: Text
    working: Text
    result: Text = ()
    remark: Text = ()


@dataclass(frozen=True)
class Equations:
    lines: Sequence[Line]

    def cells(self, spell: Callable[[Text], str]) -> list[list[str]]:
        return [list(map(spell, (line.left, line.working, line.result, line.remark))) for line in self.lines]


@dataclass(frozen=True)
class Table:
    header: Sequence[Text]
    rows: Sequence[Sequence[Text]]

    def cells(self, spell: Callable[[Text], str]) -> list[list[str]]:
        """The header, and then the rows."""
        return [list(map(spell, row)) for row in (self.header, *self.rows)]


Block: TypeAlias = Heading | Paragraph | Equations | Table


def _filled(template: str, values: Iterator[Any]) -> Text:
    pieces: list[Any] = []
    for token in filter(None, _TOKEN.split(template)):
        if token == "{}":
            value = next(values)
            pieces += value if isinstance(value, tuple) else [value]
        elif token[0] in "_^":
            pieces.append(Script(token[1:].strip("[]"), token[0] == "^"))
        else:
            pieces.append(token)
    return tuple(pieces)


def formula(template: str, *values: Any) -> Text:
    """`{}` takes a piece or a text. `x_t` and `x_[t-1]` are subscripts, and `x^2` a power."""
    return _filled(template, iter(values))


def words(template: str, *values: Any) -> Text:
    """Prose, with formulas between dollar signs."""
    remaining, pieces = iter(values), list[Any]()
    for number, part in enumerate(template.split("$")):
        filled = _filled(part, remaining)
        pieces += [Math(filled)] if number % 2 else filled
    return tuple(pieces)


def say(template: str, *values: Any) -> Paragraph:
    return Paragraph(words(template, *values))


def joined(separator: str, parts: Iterable[Any]) -> Text:
    listed = list(parts)
    return formula(separator.join(["{}"] * len(listed)), *listed)


def length(text: Text) -> int:
    return sum(
        len(piece) if isinstance(piece, str) else length(piece.pieces) if isinstance(piece, Math) else len(piece.text)
        for piece in text
    )


def series(
    left: Text, terms: Sequence[Text], sign: str, result: Text, opening: str = "", closing: Text = ()
) -> list[Line]:
    """left = opening term sign term ... closing = result, over as many lines as it needs. The terms may be left out."""
    if not terms or (list(terms) == [result] and not opening):
        return [Line(left, ("= ", *result))]
    lines, current = [], formula(f"= {opening}{{}}", terms[0])
    for term in terms[1:]:
        if length(current) + length(term) < _FORMULA_WIDTH:
            current += (sign, *term)
        elif sign == ", ":
            lines.append((*current, ","))
            current = ("    ", *term)
        else:
            lines.append(current)
            current = ("  " + sign.lstrip(), *term)
    *earlier, last = [*lines, current + closing]
    lefts = [left, *[()] * len(earlier)]
    return [*map(Line, lefts, earlier), Line(lefts[-1], last, result and ("= ", *result))]


def tables(header: Sequence[Text], rows: Sequence[Sequence[Text]], keys: int = 1) -> Iterator[Table]:
    """One table, or several that repeat the first `keys` columns if it would be too wide."""
    widths = [max(map(length, column)) + 2 for column in zip(header, *rows, strict=True)]
    groups: list[list[int]] = []
    for column in range(keys, len(header)):
        if not groups or sum(widths[at] for at in groups[-1]) + widths[column] > _TABLE_WIDTH:
            groups.append(list(range(keys)))
        groups[-1].append(column)
    for group in groups:
        yield Table([header[at] for at in group], [[row[at] for at in group] for row in rows])
