"""Putting a group of pieces into the lanes."""

from wonham.engine.chain import Links
from wonham.engine.job import NO_SEAM, LaneRoom, Pieces, Seams
from wonham.engine.simd import LANES, Ints, inline, scalars


@inline
def enter(links: Links, pieces: Pieces, group: Ints, seams: Seams, room: LaneRoom) -> int:
    """Seat the first LANES pieces of `group`, with their log start laws in `room.current`. Returns how many sit."""
    live = min(LANES, len(group))
    for lane in range(LANES):
        piece = group[min(lane, live - 1)]
        room.tile.starts[lane] = pieces.starts[piece]
        room.tile.lengths[lane] = pieces.lengths[piece] if lane < live else 0
        seam = pieces.before[piece]
        start = links.log_initial if seam == NO_SEAM else seams.assumed_prediction[seam * len(links.log_initial) :]
        for state in range(links.states):
            scalars(room.current)[state * LANES + lane] = start[state]
    return live
