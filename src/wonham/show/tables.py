"""Plain-text tables."""

import unicodedata
from collections.abc import Sequence
from typing import Any

import numpy as np

Columns = Sequence[tuple[object, Any]]  # each a name and its cells

_COLUMNS_SHOWN = 12


def printable(value: object) -> str:
    """Text with its control characters spelt out, so that a name cannot drive the terminal."""
    return "".join(letter if letter.isprintable() else repr(letter)[1:-1] for letter in str(value))


def _cell(value: object) -> str:
    if isinstance(value, float | np.floating):
        return f"{value:.5f}" if abs(float(value)) < 1e9 else f"{value:.5e}"
    return printable(value)


def _width(text: str) -> int:
    return sum(
        0 if unicodedata.combining(letter) else 1 + (unicodedata.east_asian_width(letter) in "WF") for letter in text
    )


def narrowed(columns: Columns, dots: str) -> Columns:
    """Of too many columns, the first and the last, with dots between them."""
    if len(columns) <= _COLUMNS_SHOWN:
        return columns
    return [*columns[: _COLUMNS_SHOWN - 3], (dots, np.array([dots for _ in columns[0][1]])), *columns[-2:]]


def table(columns: Columns, gap_after: int | None = None) -> str:
    """Right-aligned columns under their names, with dots in place of row `gap_after` and of too many columns."""
    aligned = []
    for name, values in narrowed(columns, "..."):
        cells = [printable(name), *map(_cell, values)]
        if gap_after is not None:
            cells.insert(gap_after + 1, "...")
        width = max(map(_width, cells))
        aligned.append([" " * (width - _width(cell)) + cell for cell in cells])
    return "\n".join("  ".join(line).rstrip() for line in zip(*aligned, strict=True))
