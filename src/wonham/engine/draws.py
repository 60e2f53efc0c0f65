"""Random paths of a chain, and choices from rows of probabilities."""

import numpy as np

from wonham.common.arrays import FloatArray, IntArray
from wonham.engine.chain import Chain
from wonham.engine.simd import Floats, Ints, Kernel

_WEIGHTS_AT_ONCE = 2**20
_ENDED = -1


@Kernel
def _walk(
    bounds: Ints, targets: Ints, moves: Ints, weights: Floats, offsets: Ints, end: Floats, uniforms: Floats, path: Ints
) -> int:
    """Fill the path after its first state. Returns the number of steps taken."""
    for step in range(len(uniforms)):
        state, matrix = path[step], weights[offsets[step] :]
        left, following = uniforms[step] - end[state], _ENDED
        for entry in range(bounds[state], bounds[state + 1]):
            if left < 0.0:
                break
            # If rounding leaves some over, the last possible move takes it.
            following = targets[entry] if matrix[moves[entry]] > 0.0 else following
            left -= matrix[moves[entry]]
        if following == _ENDED:
            return step
        path[step + 1] = following
    return len(uniforms)


def walk(chain: Chain, length: int, random: np.random.Generator) -> IntArray:
    """A path of a chain whose rows sum to 1 with its end weights. It is shorter than `length` if the chain ends."""
    if chain.pattern.emitting < chain.states:
        return _walk_past_silent(chain, length, random)
    path, initial = np.empty(length, np.int64), chain.initial.reshape(-1, chain.states)[0]
    path[:1] = random.choice(chain.states, p=initial / initial.sum())
    bounds, targets, moves, *_ = chain.pattern.layout(1, transposed=True)
    end = np.zeros(chain.states) if chain.end is None else np.array(chain.end)
    at_once = max(1, _WEIGHTS_AT_ONCE // (chain.pattern.moves if chain.varying else 1))
    for first in range(1, length, at_once):
        rows = np.arange(first, min(first + at_once, length))
        weights, index, is_log = chain.matrices(rows)
        plain, offsets = (
            np.ascontiguousarray(np.exp(weights) if is_log else weights),
            index * np.int64(chain.pattern.moves),
        )
        taken = _walk.run(bounds, targets, moves, plain, offsets, end, random.random(len(rows)), path[first - 1 :])
        if taken < len(rows):
            return path[: first + taken]
    return path


def _walk_past_silent(chain: Chain, length: int, random: np.random.Generator) -> IntArray:
    """Walk through all the nodes a stretch at a time, and keep those that emit."""
    whole, emitting, stretch = chain.with_rows_for_silent(), chain.pattern.emitting, length + chain.states
    nodes = walk(whole, stretch, random)
    parts, is_ended = [nodes[nodes < emitting]], len(nodes) < stretch
    while not is_ended and sum(map(len, parts)) < length:
        start = 1.0 * (np.arange(chain.states) == nodes[-1])
        nodes = walk(Chain(start, whole.pattern, whole.weights, whole.end), stretch, random)
        parts.append(nodes[1:][nodes[1:] < emitting])
        is_ended = len(nodes) < stretch
    return np.concatenate(parts)[:length]


@Kernel
def _choose(cumulative: Floats, width: int, rows: Ints, uniforms: Floats, chosen: Ints) -> None:
    for row in range(len(chosen)):
        entries = cumulative[rows[row] * width :]
        low, high, point = 0, width - 1, uniforms[row] * entries[width - 1]
        while low < high:
            middle = (low + high) >> 1
            low, high = (middle + 1, high) if entries[middle] <= point else (low, middle)
        chosen[row] = low


def choose(probabilities: FloatArray, rows: IntArray, random: np.random.Generator) -> IntArray:
    """Draw one column from each of `probabilities[rows]`."""
    cumulative, chosen = np.ascontiguousarray(probabilities.cumsum(axis=1)), np.empty(len(rows), np.int64)
    _choose.run(
        cumulative, probabilities.shape[1], np.ascontiguousarray(rows, np.int64), random.random(len(rows)), chosen
    )
    return chosen


@Kernel
def _find_likeliest(probabilities: Floats, width: int, chosen: Ints) -> None:
    for row in range(len(chosen)):
        entries, top, winner = probabilities[row * width :], -1.0, 0
        for state in range(width):
            winner = state if entries[state] > top else winner
            top = max(top, entries[state])
        chosen[row] = winner


def likeliest(probabilities: FloatArray) -> IntArray:
    """The likeliest state of each row. NumPy's `argmax` on a few states takes longer than the filter does."""
    chosen = np.empty(len(probabilities), np.int64)
    _find_likeliest.run(np.ascontiguousarray(probabilities), probabilities.shape[1], chosen)
    return chosen
