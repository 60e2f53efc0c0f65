"""Documents as plain text for a terminal. Nothing in a table is ever wrapped or cut."""

import textwrap
from collections.abc import Callable, Container, Iterable, Sequence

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
            return f"{title}\n{'=-.'[block.level - 1] * _width(title)}"
        case Paragraph():
            whole = spelt(block.text, space=_UNBROKEN)
            return textwrap.fill(whole, _WIDTH, break_long_words=False, break_on_hyphens=False).replace(_UNBROKEN, " ")
        case Equations():
            rows = zip(*_padded(block.cells(spelt)), strict=True)
            return "\n".join(f"{indent}{' '.join(columns)}  {remark}".rstrip() for *columns, remark in rows)
        case Table():
            columns = _padded(block.cells(spelt), block.right_aligned, block.groups)
            below_header = 1 + any(block.groups)
            for column in columns if block.is_ruled else ():
                column.insert(below_header, "-" * _width(column[0]))
            return "\n".join((indent + "  ".join(row)).rstrip() for row in zip(*columns, strict=True))


def _padded(rows: list[list[str]], right_aligned: Container[int] = (), groups: Sequence[str] = ()) -> list[list[str]]:
    """Return the columns of these rows, each padded to one width and under its group's label if there are any."""
    columns = []
    for number, cells in enumerate(zip(*rows, strict=True)):
        labels, widths = [groups[number]] if any(groups) else [], list(map(_width, cells))
        widest = max(widths + list(map(len, labels)))
        pad = str.rjust if number in right_aligned else str.ljust
        padded = [pad(cell, len(cell) + widest - width) for cell, width in zip(cells, widths, strict=True)]
        columns.append([label.ljust(widest) for label in labels] + padded)
    return columns


def _width(text: str) -> int:
    """Return how many cells of a terminal the text takes."""
    if text.isascii():
        return len(text)
    from rich.cells import cell_len

    return cell_len(text)
