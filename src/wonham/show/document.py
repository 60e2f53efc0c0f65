"""The one structure behind every printed table, notebook card, report and explanation.

A document is a sequence of blocks, and a block holds `Content`. That is either a plain string, which is shown
literally, or a `Text`: a tuple of pieces in which a string is our own wording and whatever a user chose is a `Name`.
This module loads no NumPy, and neither does the renderer of text.
"""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any


def printable(value: object) -> str:
    """Return a value as text with its control characters spelt out, so that a name cannot drive the terminal."""
    text = str(value)
    if text.isprintable():
        return text
    return "".join(letter if letter.isprintable() else repr(letter)[1:-1] for letter in text)


@dataclass(frozen=True)
class Name:
    """Text that a user chose. A state's name may have a colour, which HTML shows as a square before it."""

    text: str
    colour: str | None = None

    @staticmethod
    def of(value: object) -> Name:
        """Make a name of any value, in quotes if it is empty or has a space at either end."""
        text = printable(value)
        return Name(text if text and text == text.strip() else f'"{text}"')


@dataclass(frozen=True)
class Number:
    """A number that is already formatted."""

    text: str


@dataclass(frozen=True)
class Script:
    """A subscript or a superscript."""

    text: str
    is_raised: bool


@dataclass(frozen=True)
class Math:
    """A formula within prose, which is never broken across lines."""

    pieces: Text


type Text = tuple[str | Name | Number | Script | Math, ...]
type Content = str | Text


@dataclass(frozen=True)
class Heading:
    text: Content
    level: int = 2


@dataclass(frozen=True)
class Paragraph:
    text: Content
    is_note: bool = False  # it says why something is left out


@dataclass(frozen=True)
class Line:
    """One line of `Equations`: three columns of mathematics, and then a remark in words."""

    left: Text
    working: Text
    result: Text = ()
    remark: Text = ()


@dataclass(frozen=True)
class Equations:
    """Lines of mathematics whose columns are aligned."""

    lines: Sequence[Line]

    def cells(self, spell: Callable[[Text], str]) -> list[list[str]]:
        """Return the four columns of each line, each passed through `spell`."""
        return [list(map(spell, (line.left, line.working, line.result, line.remark))) for line in self.lines]


@dataclass(frozen=True)
class Table:
    """Rows of cells under a header."""

    header: Sequence[Content]
    rows: Sequence[Sequence[Content]]
    is_ruled: bool = True  # it draws a line under its header; if not, in HTML it takes the style of the page around it
    caption: str = ""  # in HTML only
    right_aligned: Sequence[int] = ()  # the numbers of such columns, in text only
    groups: Sequence[str] = ()  # a label to put above each column's name, in text only

    @staticmethod
    def of_columns(columns: Iterable[tuple[Content, Iterable[Content]]], **options: Any) -> Table:
        """Make a table from the name and the cells of each column."""
        header, cells = zip(*columns, strict=True)
        return Table(header, list(zip(*cells, strict=True)), **options)

    def cells(self, spell: Callable[[Content], str]) -> list[list[str]]:
        """Return the header and then the rows, with each cell passed through `spell`."""
        return [list(map(spell, row)) for row in (self.header, *self.rows)]


type Block = Heading | Paragraph | Equations | Table


@dataclass(frozen=True)
class Card:
    """Blocks set side by side under a title, in HTML only."""

    title: str
    blocks: Sequence[Block]


@dataclass(frozen=True)
class Image:
    """A picture that is embedded in the page, in HTML only."""

    description: str
    width: int  # in pixels
    png: bytes


type HtmlBlock = Block | Card | Image

# Pickles hold these names and the names of the classes' fields.
_TYPES = {kind.__name__: kind for kind in (Name, Number, Script, Math, Heading, Paragraph, Line, Equations, Table)}


def to_builtins(part: Any) -> Any:
    """Return blocks, or any part of them, as dicts, tuples, strings and numbers."""
    if isinstance(part, list | tuple):
        return tuple(map(to_builtins, part))
    if type(part) in _TYPES.values():
        return {"type": type(part).__name__} | {field: to_builtins(value) for field, value in vars(part).items()}
    return part


def from_builtins(part: Any) -> Any:
    """Undo `to_builtins`. A field that is left out takes its default."""
    if isinstance(part, list | tuple):
        return tuple(map(from_builtins, part))
    if isinstance(part, dict):
        return _TYPES[part["type"]](**{field: from_builtins(part[field]) for field in part.keys() - {"type"}})
    return part
