"""Running a recursion on pieces: which engine, and how the work is shared among threads."""

from collections.abc import Iterator
from functools import partial
from itertools import pairwise

import numpy as np

from wonham.arrays import FloatArray, IntArray
from wonham.engine.chain import padded
from wonham.engine.job import ROOMS, Outputs, Pieces, Seams, Sums
from wonham.engine.pool import run_tasks
from wonham.engine.simd import LANES
from wonham.engine.trellis import Recursion, Trellis

_FEWEST_FOR_LANES = 3
_MOST_TASKS = 32
_SHORTEST_TASK = 100e-6  # seconds; waking a thread takes about half of this
_LONGEST_CALL = 30e-3  # of a kernel, so that Ctrl-C is noticed


def serial_seconds(states: int) -> float:
    """A rough cost of one row. Like every figure that shapes the work, it ignores the number of threads."""
    return (15 + states + states * states / 10) * 1e-9


def _lane_seconds(states: int) -> float:
    return (1 + states + states * states / 25) * 1e-9


def run_kernel(
    recursion: Recursion,
    trellis: Trellis,
    pieces: Pieces,
    chosen: IntArray,
    seams: Seams,
    out: Outputs,
    totals: FloatArray,
    longest: int,
    lanes: bool = False,
) -> None:
    chain, evidence = trellis.chain, trellis.evidence
    room = ROOMS.get(lanes, chain.states, evidence.channels, longest if out.backward else 1)
    if lanes and recursion.lanes:
        kernel, links = recursion.lanes, chain.lane_maxima if recursion.maximises else chain.lane_sums
    else:
        kernel, links = recursion.serial, chain.serial_maxima if recursion.maximises else chain.serial_sums
    if trellis.log_initial is not None:
        links = links._replace(log_initial=trellis.log_initial)
    if not trellis.ends:
        links = links._replace(log_end=np.zeros(padded(chain.states)))
    kernel.run(links, evidence, pieces, chosen, seams, room, out, totals)


def _split(lengths: IntArray, parts: float, group: int) -> list[slice]:
    """About `parts` runs of whole groups, of about equal work. A group takes as long as its first, longest piece."""
    if parts < 2 or len(lengths) <= group:
        return [slice(None)]
    work = np.cumsum(lengths[::group] + 4)
    middles = work - (lengths[::group] + 4) / 2
    bounds = np.searchsorted(middles, np.arange(int(parts) + 1) * (work[-1] / int(parts))) * group
    return [slice(start, stop) for start, stop in pairwise(bounds.tolist()) if start < stop]


def run_pieces(
    recursion: Recursion,
    trellis: Trellis,
    pieces: Pieces,
    chosen: IntArray,
    seams: Seams,
    out: Outputs,
    totals: FloatArray,
) -> list[tuple[IntArray, Sums]]:
    """Fill in `totals`, the delivered seams and `out` for the chosen pieces.

    `out.sums` only gives the sizes: each task has sums of its own, which are returned with the pieces they cover.
    """
    states = trellis.chain.states
    # Lengths fit 16 bits, for which a stable sort is a radix sort.
    chosen = chosen[np.argsort(~pieces.lengths[chosen].astype(np.uint16), kind="stable")]
    lengths = pieces.lengths[chosen]
    rows = int(lengths.sum())
    lanes = recursion.lanes is not None and rows >= max(_FEWEST_FOR_LANES * lengths[0], 32 * LANES)
    passes = 2 if out.backward else 1
    seconds = {True: _lane_seconds(states) * passes, False: serial_seconds(states) * passes}

    def task(part: IntArray, own: Outputs, lanes: bool) -> Iterator[None]:
        lengths = pieces.lengths[part]
        for call in _split(lengths, lengths.sum() * seconds[lanes] / _LONGEST_CALL, LANES if lanes else 1):
            run_kernel(recursion, trellis, pieces, part[call], seams, own, totals, int(lengths[call][0]), lanes)
            yield
        if lanes and len(untrusted := part[np.isnan(totals[part])]):
            yield from task(untrusted, own, False)

    adding_up = (padded(states) * len(out.sums.first) + len(out.sums.statistics)) * 20e-9
    n_tasks = min(_MOST_TASKS, rows * seconds[lanes] / (_SHORTEST_TASK + adding_up))
    parts = [chosen[part] for part in _split(lengths, n_tasks, LANES if lanes else 1)]
    sums = [Sums(*(np.zeros(len(sum_)) for sum_ in out.sums)) if len(out.sums.first) else out.sums for _ in parts]
    run_tasks([partial(task, part, out._replace(sums=own), lanes) for part, own in zip(parts, sums, strict=True)])
    return list(zip(parts, sums, strict=True))
