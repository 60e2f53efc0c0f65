"""Plain-text tables."""

import unicodedata
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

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


def table(columns: Sequence[tuple[object, Iterable[Any]]], gap_after: int | None = None) -> str:
    """Right-aligned columns under their names, with dots in place of row `gap_after` and of too many columns."""
    if len(columns) > _COLUMNS_SHOWN:
        columns = [*columns[: _COLUMNS_SHOWN - 3], ("...", ["..." for _ in columns[0][1]]), *columns[-2:]]
    aligned = []
    for name, values in columns:
        cells = [printable(name), *map(_cell, values)]
        if gap_after is not None:
            cells.insert(gap_after + 1, "...")
        width = max(map(_width, cells))
        aligned.append([" " * (width - _width(cell)) + cell for cell in cells])
    return "\n".join("  ".join(line).rstrip() for line in zip(*aligned, strict=True))
