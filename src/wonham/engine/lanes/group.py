"""Putting a group of pieces into the lanes, and moving their laws a step."""

from wonham.engine.chain import Links
from wonham.engine.job import LaneRoom, Pieces, Seams, entry_of
from wonham.engine.lanes.products import max_product, sum_product
from wonham.engine.lanes.varying import varying_product
from wonham.engine.simd import LANES, Ints, Vectors, head, inline, scalars
from wonham.engine.tables import Table


@inline
def enter(links: Links, table: Table | None, pieces: Pieces, group: Ints, seams: Seams, room: LaneRoom) -> int:
    """Seat the first LANES pieces of `group`, with their log start laws in `room.current`. Returns how many sit."""
    live = min(LANES, len(group))
    for lane in range(LANES):
        piece = group[min(lane, live - 1)]
        room.tile.starts[lane] = pieces.starts[piece]
        room.tile.lengths[lane] = pieces.lengths[piece] if lane < live else 0
        if table is not None:
            room.origins[lane] = table.origins[piece]
        start = entry_of(links, pieces, piece, seams)
        for state in range(links.states):
            scalars(room.current)[state * LANES + lane] = start[state]
    return live


@inline
def step_forward(
    links: Links, table: Table | None, room: LaneRoom, step: int, source: Vectors, target: Vectors, maximises: bool
) -> None:
    if table is None:
        if maximises:
            max_product(links.forward, source, target)
        else:
            sum_product(links.forward, source, target)
    else:
        terms = head(room.shares, 0)
        varying_product(links.states, table, table.sources, table.targets, room, step, source, target, terms, maximises)


@inline
def step_back(
    links: Links, table: Table | None, room: LaneRoom, step: int, source: Vectors, target: Vectors, terms: Vectors
) -> None:
    """With a table, `terms` may keep each move's part of the product."""
    if table is None:
        sum_product(links.backward, source, target)
    else:
        varying_product(links.states, table, table.targets, table.sources, room, step, source, target, terms, False)
