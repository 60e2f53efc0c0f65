"""How large an emission may be. The checks come before any memory is taken."""

from typing import Any

from wonham.errors import ModelError

MOST = {"symbols": 5_000_000, "channels": 100_000}
MOST_ENTRIES = 2**28  # 2 GiB, of which a fit keeps several copies
_DEEPEST = 4


def shape_of(given: Any, depth: int = _DEEPEST) -> tuple[int, ...]:
    """That of the array which `given` would make. A list is judged by its first entry."""
    if isinstance(given, list | tuple | range) and given and depth:
        return len(given), *shape_of(given[0], depth - 1)
    return tuple(getattr(given, "shape", ()))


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
    states, width, *_ = *shape_of(given), 1, 1
    require_room(states, width, what)
    return given
