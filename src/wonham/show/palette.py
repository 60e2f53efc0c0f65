"""One colour for each state, which people with any common colour blindness can tell apart."""

from collections.abc import Sequence

import numpy as np

# Okabe and Ito's eight, with grey for their black, and then four of Paul Tol's.
DISTINCT = (
    *("#0072b2", "#e69f00", "#009e73", "#cc79a7", "#56b4e9", "#d55e00", "#f0e442", "#555555"),
    *("#332288", "#882255", "#999933", "#44aa99"),
)
_RAMP = ("#440154", "#3b528b", "#21918c", "#5ec962", "#e5d21e")  # after viridis


def colours(states: int, chosen: Sequence[int] | None = None) -> list[str]:
    """Of all the states, or those chosen. With too many for distinct colours, they run from dark to light."""
    chosen = range(states) if chosen is None else chosen
    if states <= len(DISTINCT):
        return [DISTINCT[state] for state in chosen]
    places = np.array(chosen) / (states - 1) * (len(_RAMP) - 1)
    stops = np.array([list(_levels(stop)) for stop in _RAMP])
    levels = np.column_stack([np.interp(places, np.arange(len(_RAMP)), own) for own in stops.T])
    return [f"#{bytes(own).hex()}" for own in levels.round().astype(int).tolist()]


def tint(colour: str, strength: float = 0.25) -> str:
    """The colour thinned with white, so that black text can be read on it."""
    return f"#{bytes(round(255 - strength * (255 - level)) for level in _levels(colour)).hex()}"


def _levels(colour: str) -> bytes:
    return bytes.fromhex(colour[1:])
