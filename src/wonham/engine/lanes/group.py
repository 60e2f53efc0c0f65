"""Putting a group of pieces into the lanes, and moving their laws a step."""

from wonham.engine.chain import Links, Panels
from wonham.engine.job import LaneRoom, Pieces, Seams, entry_of
from wonham.engine.lanes.products import max_product, sum_product
from wonham.engine.lanes.varying import product_by_lanes, weights_at
from wonham.engine.simd import (
    LANES,
    Floats,
    Ints,
    Vectors,
    inline,
    scalars,
)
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
        _product(links.forward, links.forward.weights, source, target, maximises)
    elif links.is_full and links.states >= LANES:
        product_by_lanes(links.states, table, room, step, source, target, maximises)
    else:
        _product(links.forward, weights_at(links.forward, table, room, step, maximises), source, target, maximises)


@inline
def step_back(links: Links, table: Table | None, room: LaneRoom, step: int, source: Vectors, target: Vectors) -> None:
    """Leaves a varying chain's weights in `room.matrix`."""
    if table is None:
        sum_product(links.backward, links.backward.weights, source, target)
    else:
        sum_product(links.backward, weights_at(links.backward, table, room, step, False), source, target)


@inline
def _product(panels: Panels, weights: Floats | Vectors, source: Vectors, target: Vectors, maximises: bool) -> None:
    if maximises:
        max_product(panels, weights, source, target)
    else:
        sum_product(panels, weights, source, target)
