"""HTML, for a notebook or as a page. It needs no script and no style sheet, and takes the colours around it."""

import re
from collections.abc import Iterable, Sequence
from html import escape

from wonham.explain.document import Block, Equations, Heading, Math, Name, Paragraph, Script, Table, Text

_CELL = "text-align:left;white-space:pre;font-size:1em;font-variant-numeric:tabular-nums"
_PAGE = """<!DOCTYPE html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta name="color-scheme" content="light dark">
<title>{title}</title>
<body style="font-family:system-ui,sans-serif;line-height:1.5;max-width:56em;margin:2em auto;padding:0 1em">
{body}
</body>
</html>"""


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


def _row(cells: Sequence[Text], tag: str, style: str) -> str:
    inner = "".join(f'<{tag} style="{_CELL};{style}">{_spelt(cell)}</{tag}>' for cell in cells)
    return f'<tr style="background:none">{inner}</tr>'


def _table(rows: Iterable[str]) -> str:
    opening = (
        '<div style="overflow-x:auto"><table style="border-collapse:collapse;table-layout:auto;margin:.5em 1.5em">'
    )
    return "\n".join([opening, *rows, "</table></div>"])


def _html(block: Block) -> str:
    match block:
        case Heading():
            return f"<h{block.level}>{_spelt(block.text)}</h{block.level}>"
        case Paragraph():
            return f"<p>{_spelt(block.text)}</p>"
        case Equations():
            rows = [(line.left, line.working, line.result, ("    ", *line.remark)) for line in block.lines]
            return _table(_row(row, "td", "padding:.1em .2em") for row in rows)
        case Table():
            header = _row(block.header, "th", "padding:.2em .6em;border-bottom:1px solid")
            return _table([header, *(_row(row, "td", "padding:.2em .6em") for row in block.rows)])


def as_html(blocks: Sequence[Block], standalone: bool) -> str:
    body = "\n".join(['<div class="tex2jax_ignore mathjax_ignore">', *map(_html, blocks), "</div>"])
    title = next(_spelt(block.text) for block in blocks if isinstance(block, Heading))
    return _PAGE.format(title=title, body=body) if standalone else body
