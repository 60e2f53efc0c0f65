"""Where a mixture's components start: each is fitted to a slice of a state's rows."""

from typing import Any

import numpy as np

from wonham.common.arrays import FloatArray, IntArray
from wonham.emissions.base import Emission
from wonham.emissions.training import Training, standardised
from wonham.engine import row_statistics
from wonham.parameters import Block, Update

_BY_DISTANCE = 0.25  # the share of starts whose components differ in spread, not in place
_ROUGH_STEPS = 12


def _slices(points: FloatArray, count: int, random: np.random.Generator) -> IntArray:
    """Groups of random sizes, along the points' longest axis or by their distance from the centre."""
    centred = points - points.mean(axis=0)
    axis = np.linalg.eigh(centred.T @ centred)[1][:, -1]
    line = (centred**2).sum(axis=1) if random.random() < _BY_DISTANCE else centred @ (axis * np.copysign(1, axis[0]))
    cuts = random.dirichlet(np.full(count, 5.0)).cumsum()[:-1] * len(points)
    return np.searchsorted(cuts, line.argsort(kind="stable").argsort() + 0.5)


def sliced(features: FloatArray, states: IntArray, count: int, random: np.random.Generator) -> IntArray:
    """Each row's slice, of the `count` into which its state's rows are cut."""
    points, slices = standardised(features), np.zeros(len(states), np.int64)
    for state in np.unique(states):
        rows = np.flatnonzero(states == state)
        slices[rows] = _slices(points[rows], count, random)
    return slices


def fitted(emission: Emission, training: Training, weights: FloatArray) -> Emission:
    """After one unconstrained M-step on rows with the given (rows, states) weights."""
    scorer, values, size, *_ = emission.accumulator(training)
    statistics = emission.statistics(training, row_statistics(scorer, values, weights, size), weights)
    parameters = emission.parameters(training)
    blocks = {
        name: Block(own, np.arange(own.values.size).reshape(own.values.shape)) for name, own in parameters.items()
    }
    current = {name: own.values for name, own in parameters.items()}
    found = emission.m_step(statistics, Update(blocks, current))
    return emission.with_parameters(_climbed(emission, statistics, blocks, len(weights)) if found is None else found)


def _climbed(emission: Emission, statistics: Any, blocks: dict[str, Block], rows: int) -> dict[str, FloatArray]:
    """A rough M-step, for a family that has no closed form."""
    from scipy.optimize import minimize

    parameters = {name: block.parameter for name, block in blocks.items()}
    starts = [block.encode(block.start) for block in blocks.values()]
    bounds = np.cumsum([len(start) for start in starts])[:-1]

    def decoded(coordinates: FloatArray) -> dict[str, FloatArray]:
        return {name: blocks[name].decode(own) for name, own in zip(blocks, np.split(coordinates, bounds), strict=True)}

    def loss(coordinates: FloatArray) -> tuple[float, FloatArray]:
        trial = emission.with_parameters(tried := decoded(coordinates))
        gradient = trial.gradient(statistics, parameters)
        split = zip(blocks, np.split(coordinates, bounds), strict=True)
        slopes = np.concatenate([blocks[name].pull(own, tried[name], gradient[name]) for name, own in split])
        return np.nan_to_num(-trial.q_function(statistics).sum() / rows, nan=np.inf), np.nan_to_num(-slopes / rows)

    with np.errstate(all="ignore"):
        best = minimize(loss, np.concatenate(starts), jac=True, method="L-BFGS-B", options={"maxfun": _ROUGH_STEPS})
    return decoded(best.x)
