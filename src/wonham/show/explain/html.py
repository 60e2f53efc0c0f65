"""HTML, for a notebook or as a page. It needs no script and no style sheet, and takes the colours around it."""

import re
from collections.abc import Iterable, Sequence
from html import escape

from wonham.show.explain.document import Block, Equations, Heading, Math, Name, Paragraph, Script, Table, Text
from wonham.show.markup import page, untypeset

_CELL = "text-align:left;white-space:pre;font-size:1em;font-variant-numeric:tabular-nums"
_STYLE = """
:root { color-scheme: light dark }
body { font-family: system-ui, sans-serif; line-height: 1.5; max-width: 56em; margin: 2em auto; padding: 0 1em }
"""


def _name(text: str) -> str:
    # A notebook looks for formulas in the text, but not across elements.
    return "<bdi>" + re.sub(r"[$\\]", r"<span>\g<0></span>", escape(text)) + "</bdi>"


def _spelt(text: Text) -> str:
    parts = []
    for piece in text:
        match piece:
            case str():
                parts.append(escape(piece, False))
            case Math():
                parts.append(f'<span style="white-space:nowrap">{_spelt(piece.pieces)}</span>')
            case Script():
                parts.append(f"<sup>{piece.text}</sup>" if piece.is_raised else f"<sub>{piece.text}</sub>")
            case _:
                parts.append(_name(piece.text) if isinstance(piece, Name) else piece.text)
    return "".join(parts)


def _row(cells: Sequence[str], tag: str, style: str) -> str:
    inner = "".join(f'<{tag} style="{_CELL};{style}">{cell}</{tag}>' for cell in cells)
    return f'<tr style="background:none">{inner}</tr>'


def _table(rows: Iterable[str]) -> str:
    style = "border-collapse:collapse;table-layout:auto;margin:.5em 1.5em"
    return "\n".join([f'<div style="overflow-x:auto"><table style="{style}">', *rows, "</table></div>"])


def _html(block: Block) -> str:
    match block:
        case Heading():
            return f"<h{block.level}>{_spelt(block.text)}</h{block.level}>"
        case Paragraph():
            return f"<p>{_spelt(block.text)}</p>"
        case Equations():
            rows = [[*columns, f"    {remark}"] for *columns, remark in block.cells(_spelt)]
            return _table(_row(row, "td", "padding:.1em .2em") for row in rows)
        case Table():
            header, *rows = block.cells(_spelt)
            ruled = _row(header, "th", "padding:.2em .6em;border-bottom:1px solid")
            return _table([ruled, *(_row(row, "td", "padding:.2em .6em") for row in rows)])


def as_html(blocks: Sequence[Block], standalone: bool) -> str:
    body = untypeset("\n".join(map(_html, blocks)))
    title = next(_spelt(block.text) for block in blocks if isinstance(block, Heading))
    return page(title, _STYLE, body) if standalone else body
