"""Run a recursion on pieces: choose the lanes or the serial engine, and share the work among threads."""

import math
from collections.abc import Iterator
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from wonham.common.arrays import Array, FloatArray, IntArray
from wonham.engine.arguments import NO_SEAM, Outputs, Pieces, Seams, Sums, workspace_for, zeros_like
from wonham.engine.chain import NO_FLOATS, ChainSize, PackedChain
from wonham.engine.lanes import forward as lanes_forward
from wonham.engine.lanes import smooth as lanes_smooth
from wonham.engine.lanes import viterbi as lanes_viterbi
from wonham.engine.limits import LOG_SEAM_FLOOR
from wonham.engine.matrix_table import table_for
from wonham.engine.pool import run_tasks
from wonham.engine.serial import forward as serial_forward
from wonham.engine.serial import smooth as serial_smooth
from wonham.engine.serial import viterbi as serial_viterbi
from wonham.engine.simd import LANES, Kernel
from wonham.engine.trellis import Trellis

_MOST_STATES_IN_LANES = 4096  # beyond it their history takes too much memory
_MOST_TASKS = 64
_TASK_SECONDS = 100e-6  # to start one
LONGEST_CALL = 30e-3  # of a kernel, so that Ctrl-C is noticed
_TABLE_ROWS = 2**15  # in one call on a varying chain, unless a single group of pieces has more


class Recursion(NamedTuple):
    """One algorithm's kernel in each engine. Without `lanes` it always runs in the serial engine."""

    lanes: Kernel | None
    serial: Kernel
    maximises: bool = False


FORWARD = Recursion(lanes_forward.forward, serial_forward.forward)
EXACT_FORWARD = Recursion(None, serial_forward.forward)  # right in the logarithm of even the least likely state
SMOOTH = Recursion(lanes_smooth.smooth, serial_smooth.smooth)
VITERBI = Recursion(lanes_viterbi.viterbi, serial_viterbi.viterbi, maximises=True)
EXACT_VITERBI = VITERBI._replace(lanes=None)


def row_seconds(size: ChainSize, lanes: bool = False, backward: bool = False) -> float:
    """Roughly the time that one row takes. Like every figure that shapes the work, it ignores the number of threads."""
    states, moves, varies = size
    nanoseconds = 2 + 1.3 * states + moves / 30 if lanes else 25 + 2 * states + moves / 12
    return (nanoseconds + varies * (10 + 3 * moves)) * (2e-9 if backward else 1e-9)


def work_seconds(trellis: Trellis, rows: int, lanes: bool, backward: bool) -> float:
    """Roughly the time that so many rows take, with that of scoring many channels, which grows with the parameters."""
    evidence, seconds = trellis.evidence, row_seconds(trellis.chain.size, lanes, backward)
    if evidence.channels > 1:
        products = min(evidence.scorer.parameters.size, 12 * evidence.channels * evidence.scored)
        seconds += (evidence.channels / 3 + products / 40) * (2e-9 if backward else 1e-9)
    return rows * seconds


def count_tasks(seconds: float, n_sums: int = 0) -> int:
    """More tasks balance the threads better, and each has its cost: the best number grows as a square root."""
    return min(_MOST_TASKS, 2 * int(math.sqrt(seconds / (_TASK_SECONDS + n_sums * 4e-9)) / 2))


def suits_lanes(recursion: Recursion, trellis: Trellis) -> bool:
    """The lanes pass through silent nodes only on the way forward, so they cannot smooth a chain that has any.

    Nor is it worth finding out whether its sums stay in range if there are few rows, as in one pass along a profile.
    """
    states = trellis.chain.states
    is_able = (
        recursion.maximises
        or (recursion is FORWARD and trellis.rows > 2 * states)
        or trellis.chain.pattern.emitting == states
    )
    return recursion.lanes is not None and states <= _MOST_STATES_IN_LANES and is_able


def packed_for(trellis: Trellis, maximises: bool, lanes: bool = False) -> PackedChain:
    """The chain as a kernel takes it, with the trellis's start and end."""
    chain = trellis.chain
    if lanes:
        packed = chain.lane_maxima if maximises else chain.lane_sums
    else:
        packed = chain.serial_maxima if maximises else chain.serial_sums
    if trellis.log_initial is not None:
        packed = packed._replace(log_initial=trellis.log_initial)
    if trellis.may_raise:
        packed = packed._replace(may_raise=True)
    if chain.end is not None and not trellis.ends:
        packed = packed._replace(log_end=chain.log_open)
        if maximises and lanes and packed.is_full:  # there the end is also the matrix's last column
            weights = np.append(packed.backward.weights[: -len(chain.log_open)], chain.log_open)
            packed = packed._replace(backward=packed.backward._replace(weights=weights))
    return packed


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
    """Make one kernel call, on this thread. `longest` is the length of the longest chosen piece."""
    chain, evidence = trellis.chain, trellis.evidence
    kernel = recursion.lanes if lanes and recursion.lanes else recursion.serial
    packed = packed_for(trellis, recursion.maximises, kernel is recursion.lanes)
    if not trellis.ends and len(out.sums.last):
        out = out._replace(sums=out.sums._replace(last=NO_FLOATS))
    workspace = workspace_for(lanes, chain.size, packed, evidence.width, longest if out.backward else 1)
    if chain.varying is None:
        kernel.run(packed, None, evidence, pieces, chosen, seams, workspace, out, totals)
        return
    table, rows, matrices = table_for(chain, pieces, chosen, len(out.sums.moves) > 0, recursion.maximises)
    kernel.run_with_all(packed, table, evidence, pieces, chosen, seams, workspace, out, totals)
    if len(table.shares):
        counts, varying_sums = np.split(out.sums.moves, [table.moves])
        counts += np.einsum("rm->m", table.shares)
        if chain.varying.accumulate:
            chain.varying.accumulate(rows, matrices, table.shares, varying_sums)


def _split(lengths: IntArray, parts: float, group: int) -> list[slice]:
    """About `parts` runs of whole groups, of about equal work. A group takes as long as its first, longest piece."""
    if parts < 2 or len(lengths) <= group:
        return [slice(None)]
    work = lengths[::group] + 4
    done = work.cumsum()
    bounds = (done - work / 2).searchsorted(np.arange(int(parts) + 1) * (int(done[-1]) / int(parts))) * group
    return [slice(start, stop) for start, stop in pairwise(bounds.tolist()) if start < stop]


def _task(
    recursion: Recursion,
    trellis: Trellis,
    pieces: Pieces,
    part: IntArray,
    seams: Seams,
    out: Outputs,
    totals: FloatArray,
    lanes: bool,
) -> Iterator[None]:
    """Run some pieces in short kernel calls. Those that the lanes hand back then run in the serial engine."""
    lengths = pieces.lengths[part]
    calls = work_seconds(trellis, len(part) * int(lengths[0]), lanes, out.backward) / LONGEST_CALL
    if trellis.chain.varying:  # a call holds the matrices of all its rows, and tasks grow with the data
        calls = max(calls, int(lengths.sum()) / _TABLE_ROWS)
    for call in _split(lengths, calls, LANES if lanes else 1):
        run_kernel(recursion, trellis, pieces, part[call], seams, out, totals, int(lengths[call][0]), lanes)
        yield
    if lanes and len(untrusted := part[np.isnan(totals[part])]):
        untrusted = untrusted[~needs_lanes(recursion, trellis, pieces, untrusted, seams)]
        if len(untrusted):
            yield from _task(recursion, trellis, pieces, untrusted, seams, out, totals, False)


def needs_lanes(recursion: Recursion, trellis: Trellis, pieces: Pieces, chosen: IntArray, seams: Seams) -> Array:
    """Flag the pieces whose sums begin from a raised prediction. Only the lanes follow what is owed to that."""
    before = pieces.before[chosen]
    if recursion.maximises or not trellis.may_raise or not len(seams.assumed_prediction):
        return np.zeros(len(chosen), bool)
    return (before != NO_SEAM) & (seams.assumed_prediction[before] == LOG_SEAM_FLOOR).any(axis=1)


def _fills_lanes(trellis: Trellis, rows: int, longest: int, backward: bool) -> bool:
    """Whether one group of lanes, however empty, is quicker than the serial engine on two threads."""
    if rows < 32 * LANES or rows >= LANES * longest:
        return rows >= 32 * LANES
    serial = work_seconds(trellis, rows, False, backward)
    return work_seconds(trellis, LANES * longest, True, backward) < (0.6 if count_tasks(serial) else 1) * serial


def _raise_at_seams(predictions: FloatArray, chosen: IntArray) -> None:
    logs = predictions[chosen := chosen[chosen != NO_SEAM]]
    # The kernels know a raised prediction by its exact value, so none may lie within rounding of that.
    predictions[chosen] = np.where((logs > -np.inf) & (logs < LOG_SEAM_FLOOR + 1e-9), LOG_SEAM_FLOOR, logs)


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
    if not isinstance(trellis.ends, bool):  # the sequences that go on run apart from those that end
        is_last, ends = pieces.after[chosen] == NO_SEAM, np.ones(len(chosen), bool)
        ends[is_last] = trellis.ends[trellis.bounds.searchsorted(pieces.starts[chosen[is_last]], "right") - 1]
        groups = [(trellis._replace(ends=flag), chosen[ends == flag]) for flag in np.unique(ends).tolist()]
        return [task for own, part in groups for task in run_pieces(recursion, own, pieces, part, seams, out, totals)]
    # Lengths fit 16 bits, for which a stable sort is a radix sort.
    chosen = chosen[(~pieces.lengths[chosen].astype(np.uint16)).argsort(kind="stable")]
    lengths = pieces.lengths[chosen]
    rows = int(lengths.sum())
    lanes = suits_lanes(recursion, trellis) and (
        _fills_lanes(trellis, rows, int(lengths[0]), out.backward)
        or bool(needs_lanes(recursion, trellis, pieces, chosen, seams).any())
    )

    seconds = work_seconds(trellis, rows, lanes, out.backward)
    n_tasks = count_tasks(seconds, len(out.sums.moves) + len(out.sums.statistics))
    parts = [chosen[part] for part in _split(lengths, n_tasks, LANES if lanes else 1)]
    outs = [out._replace(sums=zeros_like(out.sums)) if len(out.sums.first) else out for _ in parts]
    tasks = list(zip(parts, outs, strict=True))
    run_tasks([_task(recursion, trellis, pieces, part, seams, output, totals, lanes) for part, output in tasks])
    if trellis.may_raise and len(seams.delivered_prediction):
        _raise_at_seams(seams.delivered_prediction, pieces.after[chosen])
    return [(part, output.sums) for part, output in tasks]
