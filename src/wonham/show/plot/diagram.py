"""The state diagram, with tables of what its arrows leave unsaid. Many states become a picture of the matrix."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import PowerNorm
from matplotlib.patches import Rectangle

from wonham.common.names import Names
from wonham.errors import ModelError
from wonham.inference import Process
from wonham.show.moves import Move, Moves, moves_of
from wonham.show.palette import DISTINCT, colours, tint
from wonham.show.parameters import tables_of
from wonham.show.plot.graph import Graph
from wonham.show.plot.panels import sample_ticks
from wonham.show.plot.picture import FAINT, MUTED, Picture, blank, styled, text_width
from wonham.show.words import number, short

MOST_STATES = len(DISTINCT)
_MOST_LABELS, _MOST_COLUMNS, _MOST_CELLS = 20, 8, 300
_SIZE = 8  # points
_ROW, _HEAD, _GAP, _MARGIN, _WIDEST = 0.2, 0.44, 0.4, 0.15, 9.5  # inches


class Texts(NamedTuple):
    """A table with a row for each state."""

    title: str
    columns: list[tuple[str, list[str]]]


@styled()
def diagram(process: Process) -> Picture:
    names, moves = process.states.names, moves_of(process.dynamics)
    if len(names) > MOST_STATES:
        return _matrix(process.states, moves)
    picture, listed = blank(1.0), moves.listed()
    axes = picture.add_axes((0, 0, 1, 1))
    axes.set_axis_off()
    graph = Graph(axes, names, listed, _MOST_LABELS)
    low, high = graph.corners
    tables = [
        Texts(title, [(name, [number(value) for value in values]) for name, values in columns])
        for title, columns in tables_of(process, _MOST_COLUMNS)
    ]
    if not graph.is_complete:
        tables.insert(0, Texts(f"{moves.title}, from row to column", _matrix_columns(names, listed)))
    caption = moves.title if graph.is_complete else f"the largest {moves.title}"
    middle, reach = (low.real + high.real) / 2, max(high.real - low.real, text_width(caption)) / 2
    axes.text(middle, low.imag - 0.15, caption, ha="center", va="top", color=MUTED)
    left, right, bottom = middle - reach, middle + reach, low.imag - 0.3

    top, sizes = high.imag, [_size(names, table) for table in tables]
    if right - left + _GAP + max(size.real for size in sizes) <= _WIDEST:  # beside the graph, one above another
        height = sum(size.imag + _ROW for size in sizes) - _ROW
        x, y, limit = right + _GAP, (bottom + top + height) / 2, -np.inf
    else:  # beneath it, as many in a row as fit
        x, y, limit = left, bottom - _ROW, left + max(_WIDEST, right - left)
    top, start, floor = max(top, y), x, y
    for table, size in zip(tables, sizes, strict=True):
        if x > start and x + size.real > limit:
            x, y = start, floor - _ROW
        _draw(axes, x, y, names, table)
        right, floor, x = max(right, x + size.real), min(floor, y - size.imag), x + size.real + _GAP
    bottom = min(bottom, floor)
    axes.set(xlim=(left - _MARGIN, right + _MARGIN), ylim=(bottom - _MARGIN, top + _MARGIN))
    picture.set_size_inches(right - left + 2 * _MARGIN, top - bottom + 2 * _MARGIN)
    return picture


def _matrix_columns(names: Sequence[Any], moves: list[Move]) -> list[tuple[str, list[str]]]:
    columns = [(short(name, 10), [""] * len(names)) for name in names]
    for move in moves:
        columns[move.target][1][move.source] = move.label
    return columns


def _row_height(table: Texts) -> float:
    return _ROW + 0.14 * max(cell.count("\n") for _, cells in table.columns for cell in cells)


def _widths(names: Sequence[Any], table: Texts) -> list[float]:
    columns = [map(short, names), *((name, *cells) for name, cells in table.columns)]
    return [max(text_width(text, _SIZE) for text in texts) + 0.18 for texts in columns]


def _size(names: Sequence[Any], table: Texts) -> complex:
    return complex(max(sum(_widths(names, table)), text_width(table.title)), _HEAD + len(names) * _row_height(table))


def _draw(axes: Axes, left: float, top: float, names: Sequence[Any], table: Texts) -> None:
    """A row for each state, in its colour."""
    row, rights = _row_height(table), left + np.cumsum(_widths(names, table))
    middles = top - _HEAD - row * (np.arange(len(names)) + 0.5)
    axes.text(left, top - _ROW / 2, table.title, va="center", color=MUTED)
    for x, (name, cells) in zip(rights[1:], table.columns, strict=True):
        for y, text in zip((top - _HEAD + _ROW / 2, *middles), (name, *cells), strict=True):
            axes.text(x - 0.06, y, text, ha="right", va="center" if "\n" in text else "center_baseline", size=_SIZE)
    for y, name, colour in zip(middles, names, colours(len(names)), strict=True):
        axes.text(left + 0.1, y, short(name), va="center_baseline", size=_SIZE)
        for width, fill in ((rights[-1] - left, tint(colour, 0.13)), (0.05, colour)):
            axes.add_patch(Rectangle((left, y - row / 2 + 0.01), width, row - 0.02, color=fill, linewidth=0))


def _matrix(states: Names, moves: Moves) -> Picture:
    if not moves.weights.size:
        raise ModelError(f"A diagram of a {moves.title}, has room for {MOST_STATES} states, not {len(states):,}.")
    count, cells = len(states), min(len(states), _MOST_CELLS)
    heat = np.zeros((cells, cells))
    rows, columns = (own.astype(np.int64) * cells // count for own in (moves.sources, moves.targets))
    np.maximum.at(heat, (rows, columns), moves.weights.max(axis=1))
    note = "the greatest in each cell" * (cells < count or moves.weights.shape[1] > 1)
    picture = blank(6.2, f"{count:,} states: {moves.title}", note, width=7.2)
    axes, ends = picture.subplots(), (-0.5, count - 0.5)
    image = axes.imshow(heat, "Greys", PowerNorm(0.5, 0), interpolation="nearest", extent=(*ends, *ends[::-1]))
    picture.colorbar(image, shrink=0.6)
    for axis in (axes.xaxis, axes.yaxis):
        sample_ticks(axis, states, range(count), count if count <= 30 else 10)
    axes.tick_params(axis="x", rotation=90)
    axes.set(xlabel="to", ylabel="from")
    axes.spines[:].set(visible=True, color=FAINT)
    return picture
