"""How names, numbers and times are shortened for a label, and the colour of each state."""

import math
from collections.abc import Sequence

import numpy as np

from wonham.common.arrays import Array
from wonham.show.document import printable

# Okabe and Ito's eight, with grey for their black, and then four of Paul Tol's. People with any common colour blindness
# can tell them apart.
DISTINCT = (
    *("#0072b2", "#e69f00", "#009e73", "#cc79a7", "#56b4e9", "#d55e00", "#f0e442", "#555555"),
    *("#332288", "#882255", "#999933", "#44aa99"),
)
_RAMP = ("#440154", "#3b528b", "#21918c", "#5ec962", "#e5d21e")  # after viridis


def short(name: object, most: int = 24) -> str:
    """Return a name in at most `most` characters. It loses its middle, since similar names differ at one end."""
    text = printable(name)
    return text if len(text) <= most else f"{text[: most - most // 3 - 1]}…{text[-(most // 3) :]}"


def number(value: float) -> str:
    """Format a number to about three digits. A probability is never rounded to 0 or to 1."""
    if math.isnan(value):
        return "-"
    if 0.99 < value < 1:
        return f"{value:.{1 - math.floor(math.log10(1 - value))}g}" if value < 1 - 1e-8 else "≈1"
    if 1e5 <= abs(value) < 1e12:
        return f"{value:,.0f}"
    return f"{value + 0.0:,.{6 if 1e3 <= abs(value) < 1e5 else 4 if abs(value) >= 10 else 3}g}"


def spelt_times(times: Array) -> list[str]:
    """Format times. Dates have a time of day only where they need one."""
    if times.dtype.kind == "M":
        return [text.replace("T", " ") for text in np.datetime_as_string(times, "auto").tolist()]
    return [f"{time:.12g}" if isinstance(time, float) else str(time) for time in times]


def colours(states: int, chosen: Sequence[int] | None = None) -> list[str]:
    """Return the colours of all the states, or of those chosen. Too many to tell apart run from dark to light."""
    chosen = range(states) if chosen is None else chosen
    if states <= len(DISTINCT):
        return [DISTINCT[state] for state in chosen]
    places = np.array(chosen) / (states - 1) * (len(_RAMP) - 1)
    stops = np.array([list(_levels(stop)) for stop in _RAMP])
    levels = np.column_stack([np.interp(places, np.arange(len(_RAMP)), primary) for primary in stops.T])
    return [f"#{bytes(rgb).hex()}" for rgb in levels.round().astype(int).tolist()]


def tint(colour: str, strength: float = 0.25) -> str:
    """Thin a colour with white, so that black text can be read on it."""
    return f"#{bytes(round(255 - strength * (255 - level)) for level in _levels(colour)).hex()}"


def _levels(colour: str) -> bytes:
    return bytes.fromhex(colour[1:])
