"""States on a circle and the arrows between them. Points are complex numbers, in inches."""

import textwrap
from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.patches import Circle, Polygon

from wonham.common.arrays import Array
from wonham.show.moves import Move
from wonham.show.palette import colours, tint
from wonham.show.plot.picture import FONT_SIZE, text_width
from wonham.show.words import short

_ALONG = np.linspace(0, 1, 81)
_LINE = FONT_SIZE * 1.25 / 72
_LABEL_SIZE = 8
_LOOP = 0.24  # its radius


class Graph:
    """Draws itself on axes whose unit is the inch."""

    def __init__(self, axes: Axes, names: Sequence[Any], moves: list[Move], most_labels: int) -> None:
        count, texts = len(names), [_wrapped(short(name)) for name in names]
        self.axes, self.colours = axes, colours(count)
        self.radius = max(0.3, *(abs(_half_size(text, FONT_SIZE)) + 0.06 for text in texts))
        widest = max((abs(_half_size(move.label, _LABEL_SIZE)) for move in moves[:400] if most_labels), default=0)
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
        self.curves = [self._arrow(move, len(moves) > most_labels) for move in moves]
        placed = [self._label(move, at) for at, move in enumerate(moves[:most_labels]) if move.label]
        self.is_complete = sum(placed) == sum(bool(move.label) for move in moves)

    @property
    def corners(self) -> tuple[complex, complex]:
        points = np.concatenate([*self.curves, *([middle - half, middle + half] for middle, half in self.boxes)])
        return complex(points.real.min(), points.imag.min()), complex(points.real.max(), points.imag.max())

    def _arrow(self, move: Move, is_crowded: bool) -> Array:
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

    def _label(self, move: Move, at: int) -> bool:
        """Beyond a loop, or on an arrow where it hides no other label and the least of the other arrows."""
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
