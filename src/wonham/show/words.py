"""Names and numbers, short enough for a label."""

import math

import numpy as np

from wonham.common.arrays import Array
from wonham.show.tables import printable


def short(name: object, most: int = 24) -> str:
    """A long name loses its middle, since names that are alike tend to differ at one end."""
    text = printable(name)
    return text if len(text) <= most else f"{text[: most - most // 3 - 1]}…{text[-(most // 3) :]}"


def number(value: float) -> str:
    """About three digits. A probability is never rounded to 0 or to 1."""
    if math.isnan(value):
        return "-"
    if 0.99 < value < 1:
        return f"{value:.{1 - math.floor(math.log10(1 - value))}g}" if value < 1 - 1e-8 else "≈1"
    if 1e5 <= abs(value) < 1e12:
        return f"{value:,.0f}"
    return f"{value + 0.0:,.{6 if 1e3 <= abs(value) < 1e5 else 4 if abs(value) >= 10 else 3}g}"


def spelt_times(times: Array) -> list[str]:
    """Dates have a time of day only where they need one."""
    if times.dtype.kind == "M":
        return [text.replace("T", " ") for text in np.datetime_as_string(times, "auto").tolist()]
    return [f"{time:.12g}" if isinstance(time, float) else str(time) for time in times]
