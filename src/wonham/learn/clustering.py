"""K-means and the merging of clusters. They are compiled, since a search does one or the other for every start."""

import math

import numpy as np

from wonham.common.arrays import FloatArray, IntArray
from wonham.engine.simd import Floats, Ints, Kernel, inline

_SAMPLED_ROWS = 600
_LEAST_VARIANCE = 1e-4  # of standardised points


@inline
def _distance(point: Floats, centre: Floats, width: int) -> float:
    total = 0.0
    for i in range(width):
        total += (point[i] - centre[i]) * (point[i] - centre[i])
    return total


@inline
def _nearest(point: Floats, centres: Floats, clusters: int, width: int) -> int:
    nearest, least = 0, np.inf
    for cluster in range(clusters):
        distance = _distance(point, centres[cluster * width :], width)
        nearest, least = cluster if distance < least else nearest, min(distance, least)
    return nearest


@Kernel
def _cluster(
    points: Floats, width: int, sample: Ints, chances: Floats, steps: int, memory: Floats, rows: Ints, found: Ints
) -> None:
    clusters = len(chances)
    size = clusters * width
    centres, sums, counts, distances = memory, memory[size:], memory[2 * size :], memory[2 * size + clusters :]

    # Each centre is a row, drawn by its squared distance from those before.
    total = 0.0
    for at in range(len(sample)):
        distances[at] = 1e30
        total += 1e30
    for cluster in range(clusters):
        drawn, left, total = len(sample) - 1, chances[cluster] * total, 0.0
        for at in range(len(sample)):
            left -= distances[at]
            if left < 0.0:
                drawn = at
                break
        for i in range(width):
            centres[cluster * width + i] = points[sample[drawn] * width + i]
        for at in range(len(sample)):
            distance = _distance(points[sample[at] * width :], centres[cluster * width :], width)
            distances[at] = min(distances[at], distance + 1e-12)
            total += distances[at]

    for _ in range(steps):
        for i in range(size + clusters):
            sums[i] = 0.0
        for at in range(len(sample)):
            point = points[sample[at] * width :]
            cluster = _nearest(point, centres, clusters, width)
            counts[cluster] += 1.0
            for i in range(width):
                sums[cluster * width + i] += point[i]
        for i in range(size):
            centres[i] = sums[i] / counts[i // width] if counts[i // width] else centres[i]

    for at in range(len(rows)):
        found[at] = _nearest(points[rows[at] * width :], centres, clusters, width)


def k_means(points: FloatArray, rows: IntArray, clusters: int, random: np.random.Generator, steps: int) -> IntArray:
    """Return the cluster of each of these rows of the contiguous `points`.

    The centres are seeded as in k-means++, and take `steps` of Lloyd's algorithm on a sample.
    """
    size, width = max(_SAMPLED_ROWS, 50 * clusters), points.shape[1]
    sample = rows if len(rows) <= size else rows[(random.random(size) * len(rows)).astype(np.int64)]
    memory, found = np.empty(clusters * (2 * width + 1) + len(sample)), np.empty(len(rows), np.int64)
    _cluster.run(points, width, sample, random.random(clusters), steps, memory, rows, found)
    return found


@inline
def _spread_cost(first: Floats, second: Floats, width: int) -> float:
    """The deviance of two clusters' points under one Gaussian, from the rows, sums and squares of each."""
    rows, cost = first[0] + second[0] + 1e-9, 0.0
    for i in range(1, width + 1):
        mean = (first[i] + second[i]) / rows
        cost += math.log(max((first[width + i] + second[width + i]) / rows - mean * mean, 0.0) + _LEAST_VARIANCE)
    return rows * cost


@Kernel
def _merge(points: Floats, width: int, count: int, wanted: int, sums: Floats, losses: Floats, labels: Ints) -> None:
    size, stride = 2 * width + 1, count
    for row in range(len(labels)):
        into = sums[labels[row] * size :]
        into[0] += 1.0
        for i in range(width):
            into[1 + i] += points[row * width + i]
            into[1 + width + i] += points[row * width + i] ** 2
    for left in range(count, wanted - 1, -1):
        kept, freed, least = 0, 1, np.inf
        for b in range(left):  # a cluster merged with itself costs twice its own
            losses[b * stride + b] = _spread_cost(sums[b * size :], sums[b * size :], width) / 2
            for a in range(b):
                apart = losses[a * stride + a] + losses[b * stride + b]
                loss = losses[a * stride + b] = _spread_cost(sums[a * size :], sums[b * size :], width) - apart
                if loss < least:
                    kept, freed, least = a, b, loss
        if left > wanted:  # the last cluster takes the number that is set free
            for i in range(size):
                sums[kept * size + i] += sums[freed * size + i]
                sums[freed * size + i] = sums[(left - 1) * size + i]
            for row in range(len(labels)):
                labels[row] = kept if labels[row] == freed else freed if labels[row] == left - 1 else labels[row]


def merged(points: FloatArray, labels: IntArray, count: int, wanted: int) -> tuple[IntArray, FloatArray]:
    """Merge `count` clusters down to `wanted`, each time the pair that loses least likelihood as one Gaussian.

    Returns the new labels, and above the diagonal of a matrix the loss from merging each pair of those that are left.
    """
    labels, losses, width = labels.astype(np.int64), np.zeros((count, count)), points.shape[1]
    _merge.run(points, width, count, wanted, np.zeros(count * (2 * width + 1)), losses, labels)
    return labels, losses[:wanted, :wanted]
