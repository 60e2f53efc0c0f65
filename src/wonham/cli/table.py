"""A frame as aligned text for a person to read. Nothing in it is ever taken for markup, wrapped or cut."""

import re
from collections.abc import Iterable, Sequence
from itertools import pairwise

lazy import polars as pl

lazy from wonham.show import Table, as_text

MOST_ROWS = 60
_ENDS = 10
_CONTROLS = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")

Headings = Sequence[tuple[str, str]]


def printable(text: str) -> str:
    """Spell out the characters that would steer a terminal."""
    return text if text.isprintable() else _CONTROLS.sub(lambda control: ascii(control.group())[1:-1], text)


def render(blocks: Iterable[pl.DataFrame], headings: Headings, digits: int, shorten: bool) -> str:
    """Print the blocks of a frame as one table, of only its first and last rows if it is long and `shorten` is set.

    `headings` gives each of the last columns a group and a title in place of its name.
    """
    parts, hidden = [], 0
    for block in blocks:
        parts.append(block)
        if shorten and (hidden or sum(map(len, parts)) > MOST_ROWS):
            frame = pl.concat(parts, how="vertical_relaxed")
            parts, hidden = [frame[[*range(_ENDS), *range(-_ENDS, 0)]]], hidden + len(frame) - 2 * _ENDS
    frame = pl.concat(parts, how="vertical_relaxed")
    headings = [*(("", name) for name in frame.columns[: frame.width - len(headings)]), *headings]
    groups, titles = zip(*headings, strict=True)
    table = Table.of_columns(
        zip(map(printable, titles), ([_cell(value, digits) for value in column] for column in frame), strict=True),
        right_aligned=[number for number, dtype in enumerate(frame.dtypes) if dtype.is_numeric()],
        groups=["" if group == previous else group for previous, group in pairwise(["", *groups])],
    )
    if not hidden:
        return as_text([table])
    above, *last_rows = as_text([table]).rsplit("\n", _ENDS)
    return "\n".join([above, f"... {hidden:,} more rows; -o FILE or a pipe gets them all ...", *last_rows])


def _cell(value: object, digits: int) -> str:
    if value is None or value != value:
        return ""
    return f"{value:.{digits}f}" if isinstance(value, float) else printable(str(value))
