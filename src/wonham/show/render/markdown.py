"""Documents as Markdown, with tables as on GitHub and equations in code blocks."""

import re
from collections.abc import Iterable

from wonham.show.document import Block, Equations, Heading, Paragraph, Table
from wonham.show.render.text import as_text, spelt

_HARMLESS = re.compile(r"-?[^\W_]+(?:[ /-][^\W_]+)*|-?[\d.]+")


def as_markdown(blocks: Iterable[Block]) -> str:
    return "\n\n".join(map(_block, blocks))


def _block(block: Block) -> str:
    match block:
        case Heading():
            return f"{'#' * block.level} {spelt(block.text, _quoted)}"
        case Paragraph():
            return spelt(block.text, _quoted)
        case Equations():
            lines = as_text([block])
            return f"{_fence(lines, 3)}text\n{lines}\n{_fence(lines, 3)}"
        case Table():
            header, *rows = block.cells(lambda cell: spelt(cell, _quoted).replace("|", r"\|"))
            return "\n".join(f"| {' | '.join(row)} |" for row in (header, ["---"] * len(header), *rows))


def _quoted(name: str) -> str:
    """Put a name in a code span if need be: that is the one place which no dialect reads as a link or a formula."""
    if _HARMLESS.fullmatch(name):
        return name
    fence = _fence(name, 1)
    return f"{fence} {name} {fence}" if "`" in name else f"{fence}{name}{fence}"


def _fence(content: str, shortest: int) -> str:
    """Return a run of backticks that is longer than any in the content."""
    return "`" * max(shortest, 1 + max(map(len, re.findall("`+", content)), default=0))
