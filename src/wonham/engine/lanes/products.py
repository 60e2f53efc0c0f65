"""The matrix times a vector of laws, BLOCK target states at a time. Targets need room for whole blocks."""

import math

from wonham.engine.chain import BLOCK, Panels
from wonham.engine.simd import Floats, Vectors, across_sum, inline, maximum, splat


@inline
def sum_product(panels: Panels, source: Vectors, target: Vectors) -> None:
    """target[j] = sum over i of source[i] * A[i, j]"""
    for panel in range(len(panels.bounds) - 1):
        a = b = c = d = splat(0.0)
        for entry in range(panels.bounds[panel], panels.bounds[panel + 1]):
            law, row = source[panels.sources[entry]], panels.weights[entry * BLOCK :]
            a, b, c, d = a + law * row[0], b + law * row[1], c + law * row[2], d + law * row[3]
        block = target[panel * BLOCK :]
        block[0], block[1], block[2], block[3] = a, b, c, d


@inline
def max_product(panels: Panels, source: Vectors, target: Vectors) -> None:
    """target[j] = max over i of source[i] + log A[i, j]"""
    for panel in range(len(panels.bounds) - 1):
        a = b = c = d = splat(-math.inf)
        for entry in range(panels.bounds[panel], panels.bounds[panel + 1]):
            score, row = source[panels.sources[entry]], panels.weights[entry * BLOCK :]
            a, b = maximum(a, score + row[0]), maximum(b, score + row[1])
            c, d = maximum(c, score + row[2]), maximum(d, score + row[3])
        block = target[panel * BLOCK :]
        block[0], block[1], block[2], block[3] = a, b, c, d


@inline
def add_counts(panels: Panels, sources: Vectors, targets: Vectors, steps: int, counts: Floats, width: int) -> None:
    """counts[i, j] += A[i, j] * sum over steps and lanes of sources[i, step] * targets[j, step]"""
    for panel in range(len(panels.bounds) - 1):
        block = targets[panel * BLOCK * steps :]
        for entry in range(panels.bounds[panel], panels.bounds[panel + 1]):
            i = panels.sources[entry]
            a = b = c = d = splat(0.0)
            for step in range(steps):
                law = sources[i * steps + step]
                a, b = a + law * block[step], b + law * block[steps + step]
                c, d = c + law * block[2 * steps + step], d + law * block[3 * steps + step]
            row, weights = counts[i * width + panel * BLOCK :], panels.weights[entry * BLOCK :]
            row[0] += weights[0] * across_sum(a)
            row[1] += weights[1] * across_sum(b)
            row[2] += weights[2] * across_sum(c)
            row[3] += weights[3] * across_sum(d)
