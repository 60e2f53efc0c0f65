"""Documents as HTML, for a notebook or as a page. It needs no script, and takes the colours around it."""

import re
from base64 import b64encode
from collections.abc import Iterable, Sequence
from html import escape

from wonham.show.document import (
    Card,
    Content,
    Equations,
    Heading,
    HtmlBlock,
    Image,
    Math,
    Name,
    Paragraph,
    Script,
    Table,
)

_POLICY = "default-src 'none'; img-src data:; style-src 'unsafe-inline'"
_CELL = "text-align:left;white-space:pre;font-size:1em;font-variant-numeric:tabular-nums"
# The attributes of the elements of ruled tables and of equations, which must look the same on any page.
_GRID = {
    "table": ' style="border-collapse:collapse;table-layout:auto;margin:.5em 1.5em"',
    "tr": ' style="background:none"',
    "th": f' style="{_CELL};padding:.2em .6em;border-bottom:1px solid"',
    "td": f' style="{_CELL};padding:.2em .6em"',
}
_EQUATIONS = _GRID | {"td": f' style="{_CELL};padding:.1em .2em"'}


def as_html(blocks: Iterable[HtmlBlock]) -> str:
    """Render blocks as a part of a page. Its classes stop a notebook from reading dollar signs as a formula."""
    body = "\n".join(map(_block, blocks))
    return f'<div class="tex2jax_ignore mathjax_ignore">{body}</div>'


def as_page(blocks: Sequence[HtmlBlock], style: str) -> str:
    """Render a whole page, which may load nothing and run nothing. Its title is its first heading."""
    title = next(_spelt(block.text) for block in blocks if isinstance(block, Heading))
    return (
        '<!doctype html>\n<html lang="en">\n<head>\n<meta charset="utf-8">\n'
        f'<meta http-equiv="Content-Security-Policy" content="{_POLICY}">\n'
        '<meta name="viewport" content="width=device-width, initial-scale=1">\n'
        f"<title>{title}</title>\n<style>{style}</style>\n</head>\n<body>\n{as_html(blocks)}\n</body>\n</html>\n"
    )


def _block(block: HtmlBlock) -> str:
    match block:
        case Heading():
            return f"<h{block.level}>{_spelt(block.text)}</h{block.level}>"
        case Paragraph():
            return ('<p class="note">' if block.is_note else "<p>") + f"{_spelt(block.text)}</p>"
        case Equations():
            return _table([], [[*columns, f"    {remark}"] for *columns, remark in block.cells(_spelt)], _EQUATIONS)
        case Table():
            header, *rows = block.cells(_spelt)
            return _table(header, rows, _GRID if block.is_ruled else {}, block.caption)
        case Card():
            title = f"<p><strong>{escape(block.title)}</strong></p>" if block.title else ""
            layout = "display:flex;flex-wrap:wrap;gap:0.5em 2em;align-items:flex-start"
            return f'{title}<div style="{layout}">{"".join(map(_block, block.blocks))}</div>'
        case Image():
            source = f"data:image/png;base64,{b64encode(block.png).decode()}"
            return f'<img alt="{escape(block.description)}" width="{block.width}" src="{source}">'


def _table(header: list[str], rows: list[list[str]], attributes: dict[str, str], caption: str = "") -> str:
    def element(tag: str, content: str) -> str:
        return f"<{tag}{attributes.get(tag, '')}>{content}</{tag}>"

    def row(cells: list[str], tag: str = "td") -> str:
        return element("tr", "".join(element(tag, cell) for cell in cells))

    title = f'<caption style="caption-side:top;text-align:left">{escape(caption)}</caption>' if caption else ""
    head = element("thead", row(header, "th")) if header else ""
    table = element("table", title + head + element("tbody", "\n".join(map(row, rows))))
    return f'<div style="max-width:100%;overflow-x:auto">{table}</div>'


def _spelt(content: Content) -> str:
    if isinstance(content, str):
        return escape(content)
    parts = []
    for piece in content:
        match piece:
            case str():
                parts.append(escape(piece, False))
            case Math():
                parts.append(f'<span style="white-space:nowrap">{_spelt(piece.pieces)}</span>')
            case Script():
                parts.append(f"<sup>{piece.text}</sup>" if piece.is_raised else f"<sub>{piece.text}</sub>")
            case Name(colour=None):
                # A notebook looks for formulas in the text, but not across elements.
                parts.append("<bdi>" + re.sub(r"[$\\]", r"<span>\g<0></span>", escape(piece.text)) + "</bdi>")
            case Name():
                parts.append(f'<span style="color:{piece.colour}">&#9632;</span>&nbsp;{escape(piece.text)}')
            case _:
                parts.append(piece.text)
    return "".join(parts)
