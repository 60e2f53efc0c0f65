"""A Bayesian fit, written out for a person to read."""

import math
from collections.abc import Iterator
from itertools import islice

import numpy as np

from wonham.common.arrays import FloatArray
from wonham.model import HMM
from wonham.parameters import Values
from wonham.show import table

_STATES_SHOWN, _ENTRIES_SHOWN = 12, 16
_FORMATS = {"std dev": ".3g", "R-hat": ".3f", "bulk ESS": ".0f", "tail ESS": ".0f"}


def states_table(model: HMM, values: Values, shares: FloatArray) -> str:
    """A row for each state, with those of its parameters that are one number."""
    columns = [("share", shares), ("duration", model.expected_durations())]
    columns += [(path, own) for path, own in values.items() if own.ndim == 1 and path != "initial"]
    cells = [(title, [f"{number:.5g}" for number in own[:_STATES_SHOWN]]) for title, own in columns]
    more = f"\nand {len(shares) - _STATES_SHOWN:,} more" if len(shares) > _STATES_SHOWN else ""
    return table([("state", model.states[:_STATES_SHOWN]), *cells]) + more


def parameters_table(model: HMM, columns: dict[str, Values]) -> str:
    """A row for each entry of each parameter."""
    return table(list(zip(["parameter", *columns], zip(*_rows(model, columns), strict=True), strict=True)))


def _rows(model: HMM, columns: dict[str, Values]) -> Iterator[list[str]]:
    for path, first in next(iter(columns.values())).items():
        axes = axis_names(model, path)
        for index in islice(np.ndindex(first.shape), _ENTRIES_SHOWN):
            numbers = {title: float(own[path][index]) for title, own in columns.items()}
            # An estimate far from zero needs more digits to tell it from its limits.
            sharpness = abs(float(first[index])) / (numbers.get("std dev") or math.inf)
            digits = min(15, 2 + math.ceil(math.log10(max(sharpness, 100)))) if "std dev" in numbers else 6
            entry = ", ".join(str(names[at]) for names, at in zip(axes.values(), index, strict=False))
            cells = (
                "-" if math.isnan(x) else format(x, _FORMATS.get(title, f".{digits}g")) for title, x in numbers.items()
            )
            yield [f"{path}[{entry}]", *cells]
        if (more := first.size - _ENTRIES_SHOWN) > 0:
            yield [f"and {more:,} more", *[""] * len(columns)]


def axis_names(model: HMM, path: str) -> dict[str, list[object]]:
    """What each axis that a parameter may have runs over, and the names along it."""
    states: list[object] = list(model.states)
    if path == "transition":
        return {"state": states, "to": states}
    if hasattr(model.emission, "symbols"):
        return {"state": states, "symbol": list(model.emission.symbols)}
    channels: list[object] = list(model.columns or range(model.emission.channels))
    return {"state": states, "channel": channels, "other_channel": channels}
