"""A frame as aligned text for a person to read. Nothing in it is ever taken for markup, wrapped or cut."""

import re
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import polars as pl

MOST_ROWS = 60
_ENDS = 10
_CONTROLS = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")

Headings = Sequence[tuple[str, str]]


def printable(text: str) -> str:
    """Spell out the characters that would steer a terminal."""
    return _CONTROLS.sub(lambda control: ascii(control.group())[1:-1], text)


def render(blocks: Iterable["pl.DataFrame"], headings: Headings, digits: int, shorten: bool) -> str:
    """`headings` gives the last columns a group and a title in place of their names."""
    import polars as pl
    from rich.cells import cell_len

    parts, hidden = [], 0
    for block in blocks:
        parts.append(block)
        if shorten and (hidden or sum(map(len, parts)) > MOST_ROWS):
            frame = pl.concat(parts, how="vertical_relaxed")
            parts, hidden = [frame[[*range(_ENDS), *range(-_ENDS, 0)]]], hidden + len(frame) - 2 * _ENDS
    frame = pl.concat(parts, how="vertical_relaxed")
    plain = [("", name) for name in frame.columns[: frame.width - len(headings)]]
    columns = []
    last_group = ""
    for column, (group, title) in zip(frame, [*plain, *headings], strict=True):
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
