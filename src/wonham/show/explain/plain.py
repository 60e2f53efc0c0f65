"""Text for a terminal, and Markdown."""

import re
import textwrap
from collections.abc import Callable, Iterable, Sequence

from rich.cells import cell_len

from wonham.show.explain.document import Block, Equations, Heading, Math, Name, Paragraph, Script, Table, Text

_WIDTH = 96
_LOWERED, _RAISED = str.maketrans("0123456789+−tij", "₀₁₂₃₄₅₆₇₈₉₊₋ₜᵢⱼ"), str.maketrans("0123456789y", "⁰¹²³⁴⁵⁶⁷⁸⁹ʸ")
_UNBROKEN = "\0"  # stands for a space at which no line may end; no name holds one
_HARMLESS = re.compile(r"-?[^\W_]+(?:[ /-][^\W_]+)*|-?[\d.]+")


def _spelt(text: Text, name: Callable[[str], str] = str, space: str = " ") -> str:
    parts = []
    for piece in text:
        match piece:
            case str():
                parts.append(piece)
            case Math():
                parts.append(_spelt(piece.pieces, name).replace(" ", space))
            case Script():
                parts.append(piece.text.translate(_RAISED if piece.is_raised else _LOWERED))
            case _:
                parts.append(name(piece.text).replace(" ", space) if isinstance(piece, Name) else piece.text)
    return "".join(parts)


def _aligned(rows: Sequence[Sequence[str]], gaps: Iterable[str]) -> list[str]:
    widths, between = [max(map(cell_len, column)) for column in zip(*rows, strict=True)], list(gaps)
    return [
        "".join(
            gap + cell + " " * (width - cell_len(cell)) for gap, cell, width in zip(between, row, widths, strict=True)
        ).rstrip()
        for row in rows
    ]


def _equations(block: Equations, indent: str) -> str:
    return "\n".join(_aligned(block.cells(_spelt), [indent, " ", " ", "  "]))


def _text(block: Block) -> str:
    match block:
        case Heading():
            title = _spelt(block.text)
            return f"{title}\n{'=-.'[block.level - 1] * cell_len(title)}"
        case Paragraph():
            whole = _spelt(block.text, space=_UNBROKEN)
            return textwrap.fill(whole, _WIDTH, break_long_words=False, break_on_hyphens=False).replace(_UNBROKEN, " ")
        case Equations():
            return _equations(block, "    ")
        case Table():
            header, *rows = block.cells(_spelt)
            rule = ["-" * max(map(cell_len, column)) for column in zip(header, *rows, strict=True)]
            return "\n".join(_aligned([header, rule, *rows], ["    ", *["  "] * (len(header) - 1)]))


def as_text(blocks: Iterable[Block]) -> str:
    return "\n\n".join(map(_text, blocks))


def _fence(content: str, shortest: int) -> str:
    return "`" * max(shortest, 1 + max(map(len, re.findall("`+", content)), default=0))


def _quoted(name: str) -> str:
    """Code spans are the one place that no dialect takes for a link, a formula or an emoji."""
    if _HARMLESS.fullmatch(name):
        return name
    fence = _fence(name, 1)
    return f"{fence} {name} {fence}" if "`" in name else f"{fence}{name}{fence}"


def _markdown(block: Block) -> str:
    match block:
        case Heading():
            return f"{'#' * block.level} {_spelt(block.text, _quoted)}"
        case Paragraph():
            return _spelt(block.text, _quoted)
        case Equations():
            lines = _equations(block, "")
            return f"{_fence(lines, 3)}text\n{lines}\n{_fence(lines, 3)}"
        case Table():
            header, *rows = block.cells(lambda cell: _spelt(cell, _quoted).replace("|", r"\|"))
            return "\n".join(f"| {' | '.join(row)} |" for row in (header, ["---"] * len(header), *rows))


def as_markdown(blocks: Iterable[Block]) -> str:
    return "\n\n".join(map(_markdown, blocks))
