"""The state diagram as a picture, with tables of what its arrows leave unsaid.

Points and sizes are complex numbers, in inches.
"""

import textwrap
from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import PowerNorm
from matplotlib.patches import Circle, Polygon, Rectangle

from wonham.chains import ChainDescription
from wonham.common.arrays import Array
from wonham.common.names import Names
from wonham.errors import ModelError
from wonham.inference import Process
from wonham.show.description import Arrow, StateTable, arrows, node_colours, state_tables
from wonham.show.labels import DISTINCT, number, short, tint
from wonham.show.plot.picture import FAINT, FONT_SIZE, MUTED, Picture, new_picture, styled, text_width
from wonham.show.plot.timeline import sample_ticks

MOST_STATES = len(DISTINCT)
_MOST_LABELS, _MOST_COLUMNS, _MOST_CELLS = 20, 8, 300
_SIZE = 8  # points
_ROW, _HEAD, _GAP, _MARGIN, _WIDEST = 0.2, 0.44, 0.4, 0.15, 9.5  # inches
_ALONG = np.linspace(0, 1, 81)
_LINE = FONT_SIZE * 1.25 / 72
_LABEL_SIZE = 8
_LOOP = 0.24  # its radius


@styled()
def plot_diagram(process: Process) -> Picture:
    """Draw the states on a circle with their tables or, if they are many, the matrix as a heat map."""
    names, chain = process.states.names, process.dynamics.describe()
    nodes = [*names, *chain.silent]
    if len(nodes) > MOST_STATES:
        return _heat_map(Names(nodes, len(nodes), "node"), chain)
    picture, moves = new_picture(1.0), arrows(chain)
    axes = picture.add_axes((0, 0, 1, 1))
    axes.set_axis_off()
    graph = _CircleGraph(axes, nodes, node_colours(len(names), chain), moves)
    low, high = graph.corners
    tables = [
        StateTable(title, [(name, [number(value) for value in values]) for name, values in columns])
        for title, columns in state_tables(process, chain, _MOST_COLUMNS)
    ]
    if not graph.is_complete:
        tables.insert(0, StateTable(f"{chain.title}, from row to column", _matrix_columns(nodes, moves)))
    caption = chain.title if graph.is_complete else f"the largest {chain.title}"
    caption += "; grey nodes are silent" * bool(chain.silent)
    middle, reach = (low.real + high.real) / 2, max(high.real - low.real, text_width(caption)) / 2
    axes.text(middle, low.imag - 0.15, caption, ha="center", va="top", color=MUTED)
    left, right, bottom = middle - reach, middle + reach, low.imag - 0.3

    top, sizes = high.imag, [_size(nodes[: len(table.columns[0][1])], table) for table in tables]
    if right - left + _GAP + max(size.real for size in sizes) <= _WIDEST:  # beside the graph, one above another
        height = sum(size.imag + _ROW for size in sizes) - _ROW
        x, y, limit = right + _GAP, (bottom + top + height) / 2, -np.inf
    else:  # beneath it, as many in a row as fit
        x, y, limit = left, bottom - _ROW, left + max(_WIDEST, right - left)
    top, start, floor = max(top, y), x, y
    for table, size in zip(tables, sizes, strict=True):
        if x > start and x + size.real > limit:
            x, y = start, floor - _ROW
        _draw_table(axes, x, y, nodes[: len(table.columns[0][1])], graph.colours, table)
        right, floor, x = max(right, x + size.real), min(floor, y - size.imag), x + size.real + _GAP
    bottom = min(bottom, floor)
    axes.set(xlim=(left - _MARGIN, right + _MARGIN), ylim=(bottom - _MARGIN, top + _MARGIN))
    picture.set_size_inches(right - left + 2 * _MARGIN, top - bottom + 2 * _MARGIN)
    return picture


def _matrix_columns(names: Sequence[Any], moves: list[Arrow]) -> list[tuple[str, list[str]]]:
    columns = [(short(name, 10), [""] * len(names)) for name in names]
    for move in moves:
        columns[move.target][1][move.source] = move.label
    return columns


def _row_height(table: StateTable) -> float:
    return _ROW + 0.14 * max(cell.count("\n") for _, cells in table.columns for cell in cells)


def _widths(names: Sequence[Any], table: StateTable) -> list[float]:
    columns = [map(short, names), *((name, *cells) for name, cells in table.columns)]
    return [max(text_width(text, _SIZE) for text in texts) + 0.18 for texts in columns]


def _size(names: Sequence[Any], table: StateTable) -> complex:
    return complex(max(sum(_widths(names, table)), text_width(table.title)), _HEAD + len(names) * _row_height(table))


def _draw_table(
    axes: Axes, left: float, top: float, names: Sequence[Any], colours: list[str], table: StateTable
) -> None:
    """Draw a table of formatted cells, with each state's row in its colour."""
    row, rights = _row_height(table), left + np.cumsum(_widths(names, table))
    middles = top - _HEAD - row * (np.arange(len(names)) + 0.5)
    axes.text(left, top - _ROW / 2, table.title, va="center", color=MUTED)
    for x, (name, cells) in zip(rights[1:], table.columns, strict=True):
        for y, text in zip((top - _HEAD + _ROW / 2, *middles), (name, *cells), strict=True):
            axes.text(x - 0.06, y, text, ha="right", va="center" if "\n" in text else "center_baseline", size=_SIZE)
    for y, name, colour in zip(middles, names, colours, strict=False):
        axes.text(left + 0.1, y, short(name), va="center_baseline", size=_SIZE)
        for width, fill in ((rights[-1] - left, tint(colour, 0.13)), (0.05, colour)):
            axes.add_patch(Rectangle((left, y - row / 2 + 0.01), width, row - 0.02, color=fill, linewidth=0))


def _heat_map(states: Names, chain: ChainDescription) -> Picture:
    if not chain.weights.size:
        raise ModelError(f"A diagram of a {chain.title}, has room for {MOST_STATES} states, not {len(states):,}.")
    count, cells = len(states), min(len(states), _MOST_CELLS)
    heat = np.zeros((cells, cells))
    rows, columns = (ends.astype(np.int64) * cells // count for ends in (chain.sources, chain.targets))
    np.maximum.at(heat, (rows, columns), chain.weights.max(axis=1))
    note = "the greatest in each cell" * (cells < count or chain.weights.shape[1] > 1)
    picture = new_picture(6.2, f"{count:,} {'nodes' if chain.silent else 'states'}: {chain.title}", note, width=7.2)
    axes, ends = picture.subplots(), (-0.5, count - 0.5)
    image = axes.imshow(heat, "Greys", PowerNorm(0.5, 0), interpolation="nearest", extent=(*ends, *ends[::-1]))
    picture.colorbar(image, shrink=0.6)
    for axis in (axes.xaxis, axes.yaxis):
        sample_ticks(axis, states, range(count), count if count <= 30 else 10)
    axes.tick_params(axis="x", rotation=90)
    axes.set(xlabel="to", ylabel="from")
    axes.spines[:].set(visible=True, color=FAINT)
    return picture


class _CircleGraph:
    """States on a circle and the arrows between them, drawn at once on axes whose unit is the inch."""

    def __init__(self, axes: Axes, names: Sequence[Any], colours: list[str], moves: list[Arrow]) -> None:
        count, texts = len(names), [_wrapped(short(name)) for name in names]
        self.axes, self.colours = axes, colours
        self.radius = max(0.3, *(abs(_half_size(text, FONT_SIZE)) + 0.06 for text in texts))
        widest = max((abs(_half_size(move.label, _LABEL_SIZE)) for move in moves[:400]), default=0)
        apart = 2 * self.radius + (1.0 if count <= 5 else 0.4) + 2 * widest
        first = np.pi if count == 2 else np.pi / 2 + np.pi / count * (count % 2 == 0)
        self.outward = np.exp(1j * (first - 2 * np.pi * np.arange(count) / count))
        self.centres = self.outward * (apart / 2 / np.sin(np.pi / count) if count > 1 else 0)
        # What is taken, as the middle of each box and its half width and height.
        self.boxes = [(centre, self.radius * (1 + 1j)) for centre in self.centres]
        for centre, text, colour in zip(self.centres, texts, self.colours, strict=True):
            axes.add_patch(Circle(_xy(centre), self.radius, fc=tint(colour), ec=colour, linewidth=2, zorder=3))
            axes.text(*_xy(centre), text, ha="center", va="center", zorder=4)
        moves = sorted(moves, key=lambda move: (move.source != move.target, -move.strength))
        self.curves = [self._arrow(move, len(moves) > _MOST_LABELS) for move in moves]
        placed = [self._label(move, at) for at, move in enumerate(moves[:_MOST_LABELS]) if move.label]
        self.is_complete = sum(placed) == sum(bool(move.label) for move in moves)

    @property
    def corners(self) -> tuple[complex, complex]:
        """The lower left and upper right corners of all that is drawn."""
        points = np.concatenate([*self.curves, *([middle - half, middle + half] for middle, half in self.boxes)])
        return complex(points.real.min(), points.imag.min()), complex(points.real.max(), points.imag.max())

    def _arrow(self, move: Arrow, is_crowded: bool) -> Array:
        """Draw a move, and return the points of its curve."""
        start, stop = self.centres[[move.source, move.target]]
        if move.source == move.target:
            out = self.outward[move.source]
            curve = start + out * (self.radius + _LOOP * (0.55 - np.exp(-2j * np.pi * _ALONG)))
        else:
            bent = (start + stop) / 2 + 1j * (stop - start) * (0.24 if len(self.centres) <= 3 else 0.15)
            curve = (1 - _ALONG) ** 2 * start + 2 * _ALONG * (1 - _ALONG) * bent + _ALONG**2 * stop
        curve = curve[(abs(curve - start) > self.radius - 0.03) & (abs(curve - stop) > self.radius - 0.03)]
        curve = curve[: np.flatnonzero(abs(curve - stop) > self.radius + 0.02)[-1] + 1]
        length = 0.09 + 0.06 * move.strength
        neck = np.flatnonzero(abs(curve - curve[-1]) > 0.75 * length)[-1]
        back = (curve[neck] - curve[-1]) / abs(curve[neck] - curve[-1]) * length
        colour = tint(self.colours[move.source], min(1.0, 0.35 + 6 * move.strength) if is_crowded else 1.0)
        style: dict[str, Any] = {"color": colour, "zorder": 1 + move.strength}
        self.axes.plot(*_xy(curve[: neck + 1]), linewidth=0.8 + 2.2 * move.strength, **style)
        head = curve[-1] + back * np.array([0, 1 + 0.38j, 1 - 0.38j])
        self.axes.add_patch(Polygon(np.transpose(_xy(head)), linewidth=0, **style))
        return curve

    def _label(self, move: Arrow, at: int) -> bool:
        """Put a label beyond a loop, or on its arrow where it hides the least. Return whether there was room."""
        curve, half = self.curves[at], _half_size(move.label, _LABEL_SIZE) + (0.04 + 0.025j)
        if move.source == move.target:
            out = self.outward[move.source]
            reach = self.radius + 1.55 * _LOOP + 0.04 + abs(out.real) * half.real + abs(out.imag) * half.imag
            spot = self.centres[move.source] + out * reach
        else:
            spots = curve[len(curve) // 8 : -len(curve) // 5]
            middles, halves = np.transpose(self.boxes)
            free = ~_within(spots[:, None] - middles, halves + half).any(axis=1)
            if not free.any():
                return False
            others = np.concatenate([[np.inf], *self.curves[:at], *self.curves[at + 1 :]])
            hidden = _within(spots[:, None] - others, half).sum(axis=1)
            spot = spots[np.where(free, hidden + abs(spots - curve[len(curve) // 2]), np.inf).argmin()]
        self.boxes.append((spot, half))
        box = {"boxstyle": "round,pad=0.2", "fc": "white", "ec": tint(self.colours[move.source], 0.6), "lw": 0.6}
        self.axes.text(*_xy(spot), move.label, ha="center", va="center", size=_LABEL_SIZE, bbox=box, zorder=4)
        return True


def _wrapped(name: str) -> str:
    if (width := text_width(name)) <= 0.9:
        return name
    letters = len(name) * max(0.9, width / 2.6) / width
    return "\n".join(textwrap.wrap(name, int(letters) + 1))


def _half_size(text: str, size: float) -> complex:
    return complex(text_width(text, size), _LINE * size / FONT_SIZE * (text.count("\n") + 1)) / 2


def _within(offsets: Array, half: Any) -> Array:
    return (abs(offsets.real) < np.real(half)) & (abs(offsets.imag) < np.imag(half))


def _xy(points: Any) -> tuple[Any, Any]:
    return points.real, points.imag
