"""Documents as plain text for a terminal. Nothing in a table is ever wrapped or cut."""

import textwrap
from collections.abc import Callable, Iterable, Sequence
from operator import itemgetter

lazy from rich.cells import cell_len

from wonham.show.document import Block, Content, Equations, Heading, Math, Name, Paragraph, Script, Table

_WIDTH = 96
_LOWERED = str.maketrans("0123456789+\N{MINUS SIGN}tij", "₀₁₂₃₄₅₆₇₈₉₊₋ₜᵢⱼ")
_RAISED = str.maketrans("0123456789y", "⁰¹²³⁴⁵⁶⁷⁸⁹ʸ")
_UNBROKEN = "\0"  # stands for a space at which no line may end; no name holds one


def as_text(blocks: Iterable[Block], indent: str = "") -> str:
    """Render blocks with an empty line between them. `indent` goes before each line of a table or of equations."""
    return "\n\n".join(_block(block, indent) for block in blocks)


def spelt(content: Content, quote: Callable[[str], str] = str, space: str = " ") -> str:
    """Return content on one line, with users' text passed through `quote` and `space` within formulas and names."""
    if isinstance(content, str):
        return quote(content)
    parts = []
    for piece in content:
        match piece:
            case str():
                parts.append(piece)
            case Math():
                parts.append(spelt(piece.pieces, quote).replace(" ", space))
            case Script():
                parts.append(piece.text.translate(_RAISED if piece.is_raised else _LOWERED))
            case Name():
                parts.append(quote(piece.text).replace(" ", space))
            case _:
                parts.append(piece.text)
    return "".join(parts)


def _block(block: Block, indent: str) -> str:
    match block:
        case Heading():
            title = spelt(block.text)
            return f"{title}\n{'=-.'[block.level - 1] * _measure(title)(title)}"
        case Paragraph():
            whole = spelt(block.text, space=_UNBROKEN)
            return textwrap.fill(whole, _WIDTH, break_long_words=False, break_on_hyphens=False).replace(_UNBROKEN, " ")
        case Equations():
            rows = zip(*map(_padded, zip(*block.cells(spelt), strict=True)), strict=True)
            return "\n".join(f"{indent}{' '.join(columns)}  {remark}".rstrip() for *columns, remark in rows)
        case Table():
            columns = [_column(block, number) for number in range(len(block.header))]
            return "\n".join([(indent + "  ".join(row)).rstrip() for row in zip(*columns, strict=True)])


def _column(table: Table, number: int) -> list[str]:
    """Return the lines of one column: its group's label and its rule, if the table has them, its name and its cells."""
    label = [table.groups[number]] if any(table.groups) else []
    contents = map(itemgetter(number), (table.header, *table.rows))
    texts = [content if isinstance(content, str) else spelt(content) for content in contents]
    name, *cells = _padded(texts, number in table.right_aligned, max(map(len, label), default=0))
    width = _measure(name)(name)
    return [*(text.ljust(width) for text in label), name, *["-" * width] * table.is_ruled, *cells]


def _padded(cells: Sequence[str], to_right: bool = False, least_width: int = 0) -> list[str]:
    """Pad cells with spaces to the width of the widest."""
    measure, pad = _measure("".join(cells)), str.rjust if to_right else str.ljust
    widths = list(map(measure, cells))
    widest = max(least_width, *widths)
    if measure is len:
        return [pad(cell, widest) for cell in cells]
    return [pad(cell, len(cell) + widest - width) for cell, width in zip(cells, widths, strict=True)]


def _measure(text: str) -> Callable[[str], int]:
    """Return a function that gives the width in a terminal of any part of this text. ASCII needs no import."""
    if text.isascii():
        return len
    return cell_len
