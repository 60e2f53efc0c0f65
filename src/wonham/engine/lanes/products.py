"""The matrix times a vector of laws, BLOCK target states at a time. Targets need room for whole blocks."""

import math

from wonham.engine.chain import BLOCK, Panels
from wonham.engine.pattern import NO_MOVE
from wonham.engine.simd import Floats, Vector, Vectors, across_sum, inline, maximum, splat


@inline
def sum_product(panels: Panels, weights: Floats | Vectors, source: Vectors, target: Vectors) -> None:
    """target[j] = sum over i of source[i] * A[i, j]"""
    for panel in range(len(panels.bounds) - 1):
        a = b = c = d = splat(0.0)
        for entry in range(panels.bounds[panel], panels.bounds[panel + 1]):
            law, row = source[panels.sources[entry]], weights[entry * BLOCK :]
            a, b, c, d = a + law * row[0], b + law * row[1], c + law * row[2], d + law * row[3]
        block = target[panel * BLOCK :]
        block[0], block[1], block[2], block[3] = a, b, c, d


@inline
def max_product(panels: Panels, weights: Floats | Vectors, source: Vectors, target: Vectors) -> None:
    """target[j] = max over i of source[i] + log A[i, j]"""
    for panel in range(len(panels.bounds) - 1):
        a = b = c = d = splat(-math.inf)
        for entry in range(panels.bounds[panel], panels.bounds[panel + 1]):
            score, row = source[panels.sources[entry]], weights[entry * BLOCK :]
            a, b = maximum(a, score + row[0]), maximum(b, score + row[1])
            c, d = maximum(c, score + row[2]), maximum(d, score + row[3])
        block = target[panel * BLOCK :]
        block[0], block[1], block[2], block[3] = a, b, c, d


@inline
def add_counts(panels: Panels, sources: Vectors, targets: Vectors, steps: int, counts: Floats) -> None:
    """counts[the move at i, j] += A[i, j] * sum over steps and lanes of sources[i, step] * targets[j, step]"""
    for panel in range(len(panels.bounds) - 1):
        block = targets[panel * BLOCK * steps :]
        for entry in range(panels.bounds[panel], panels.bounds[panel + 1]):
            run = sources[panels.sources[entry] * steps :]
            a = b = c = d = splat(0.0)
            for step in range(steps):
                law = run[step]
                a, b = a + law * block[step], b + law * block[steps + step]
                c, d = c + law * block[2 * steps + step], d + law * block[3 * steps + step]
            _add_count(panels, entry * BLOCK, a, counts)
            _add_count(panels, entry * BLOCK + 1, b, counts)
            _add_count(panels, entry * BLOCK + 2, c, counts)
            _add_count(panels, entry * BLOCK + 3, d, counts)


@inline
def _add_count(panels: Panels, i: int, sums: Vector, counts: Floats) -> None:
    if panels.moves[i] != NO_MOVE:
        counts[panels.moves[i]] += panels.weights[i] * across_sum(sums)


@inline
def write_shares(
    panels: Panels, weights: Vectors, source: Vectors, target: Vectors, factor: Vector, shares: Vectors
) -> None:
    """shares[the move at i, j] = factor * source[i] * A[i, j] * target[j]"""
    for panel in range(len(panels.bounds) - 1):
        for i in range(panels.bounds[panel] * BLOCK, panels.bounds[panel + 1] * BLOCK):
            if panels.moves[i] != NO_MOVE:
                weighted = factor * source[panels.sources[i // BLOCK]] * weights[i]
                shares[panels.moves[i]] = weighted * target[panel * BLOCK + i % BLOCK]
