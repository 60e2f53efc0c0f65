"""How large an emission may be. The checks come before any memory is taken."""

from typing import Any

from wonham.errors import ModelError

MOST = {"symbols": 5_000_000, "channels": 100_000}
MOST_ENTRIES = 2**27  # 1 GiB, of which a fit keeps several copies


def require_entries(entries: int, what: str) -> None:
    if entries > MOST_ENTRIES:
        raise ModelError(f"{what} would make {entries:,} parameters; an emission has at most {MOST_ENTRIES:,}.")


def require_room(states: int, width: int, what: str) -> None:
    """For a table with a row for each state, and a column for each of the "symbols" or the "channels"."""
    if width > MOST[what]:
        raise ModelError(f"An emission takes at most {MOST[what]:,} {what}, not {width:,}.")
    require_entries(states * width, f"{states:,} states and {width:,} {what}")


def with_room(given: Any, what: str) -> Any:
    """Such a table as a user gave it. Its rows may be one and the same, and so take no room until it is copied."""
    shape: list[int] = []
    item = given
    while isinstance(item, list | tuple) and item and len(shape) < 2:
        shape.append(len(item))
        item = item[0]
    shape += getattr(item, "shape", [])
    states, width = [*shape, 1, 1][:2]
    require_room(states, width, what)
    return given
