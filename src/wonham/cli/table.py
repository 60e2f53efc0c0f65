"""A frame as aligned text for a person to read. Nothing in it is ever taken for markup, wrapped or cut."""

import re
from collections.abc import Mapping

import polars as pl

MOST_ROWS = 60
_ENDS = 10
_CONTROLS = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")

Headings = Mapping[str, tuple[str, str]]


def printable(text: str) -> str:
    """Spell out the characters that would steer a terminal."""
    return _CONTROLS.sub(lambda control: ascii(control.group())[1:-1], text)


def render(frame: pl.DataFrame, headings: Headings, digits: int, shorten: bool) -> str:
    """`headings` gives some columns a group and a title in place of their name."""
    from rich.cells import cell_len

    hidden = len(frame) - 2 * _ENDS if shorten and len(frame) > MOST_ROWS else 0
    if hidden:
        frame = frame.head(_ENDS).vstack(frame.tail(_ENDS))
    columns = []
    last_group = ""
    for column in frame:
        group, title = headings.get(column.name, ("", column.name))
        cells = [printable(title), *(_cell(value, digits) for value in column)]
        label, last_group = "" if group == last_group else group, group
        width = max(map(cell_len, [label, *cells]))
        gaps = [" " * (width - cell_len(cell)) for cell in cells]
        right = column.dtype.is_numeric()
        padded = [gap + cell if right else cell + gap for gap, cell in zip(gaps, cells, strict=True)]
        columns.append([label.ljust(width), padded[0], "-" * width, *padded[1:]])

    lines = ["  ".join(row).rstrip() for row in zip(*columns, strict=True)]
    if hidden:
        lines.insert(-_ENDS, f"... {hidden:,} more rows; -o FILE or a pipe gets them all ...")
    return "\n".join(lines).lstrip("\n")


def _cell(value: object, digits: int) -> str:
    if value is None or value != value:
        return ""
    return f"{value:.{digits}f}" if isinstance(value, float) else printable(str(value))
