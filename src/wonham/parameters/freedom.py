"""Newton's step for the weights of linear predictors, some of which a fit may hold or share."""

from collections.abc import Sequence

import numpy as np

from wonham.common.arrays import FloatArray, IntArray
from wonham.parameters.blocks import FIXED, Block

# Damping leaves the fixed point alone, and keeps a step uphill where the data does not determine it.
_DAMPING = 1e-11


def numbered(blocks: Sequence[Block]) -> list[IntArray]:
    """For each block, the number of each entry's coordinate among those of them all, or FIXED."""
    firsts = np.cumsum([0, *(block.size for block in blocks)])
    return [np.where(block.free, block.numbers + first, FIXED) for block, first in zip(blocks, firsts, strict=False)]


class Freedom:
    """The directions in which weights may move. A predictor's weights lie along the last axis.

    Slopes and curvatures are those for regressors less their `centre`, where they are well conditioned whatever the
    offsets. The intercept comes first; without a `centre` there is none. `units` are the weights' natural sizes.
    """

    def __init__(self, numbers: IntArray, units: FloatArray, centre: FloatArray | None) -> None:
        self._numbers, self._centre, units = numbers, centre, np.broadcast_to(units, numbers.shape)
        free, count = numbers != FIXED, numbers.max(initial=FIXED) + 1
        # Each predictor is then wholly free or wholly held, and needs no other.
        self.is_separable = bool(free.sum() == count and (free == free[..., :1]).all())
        self.is_whole = count == numbers.size  # nothing is held or shared
        self._kept = units * free
        if not self.is_separable:
            basis = 1.0 * (numbers[..., None] == np.arange(count))
            if centre is not None:
                basis[..., 0, :] += centre @ basis[..., 1:, :]
            axes, triangle = np.linalg.qr((basis / units[..., None]).reshape(-1, count))
            self._axes = axes * units.reshape(-1, 1)
            self._to_coordinates = np.vstack([np.linalg.inv(triangle), np.zeros(count)])

    def step(self, curvature: FloatArray, slope: FloatArray, longest: float = np.inf) -> FloatArray:
        """The change in the weights, of at most `longest` units.

        `curvature` is the diagonal blocks of the negative Hessian, each for the weights of one or more predictors.
        """
        curvature = curvature.reshape(-1, *curvature.shape[-2:])
        if not self.is_separable:
            bent = (curvature @ self._axes.reshape(*curvature.shape[:2], -1)).reshape(self._axes.shape)
            along = _solved(self._axes.T @ bent, slope.ravel() @ self._axes, longest)
            return (self._to_coordinates @ along)[self._numbers]
        kept = self._kept.reshape(curvature.shape[:2])
        scaled = curvature * kept[:, None] * kept[..., None]
        change = (_solved(scaled, slope.reshape(kept.shape) * kept, longest) * kept).reshape(slope.shape)
        if self._centre is not None:
            change[..., 0] -= change[..., 1:] @ self._centre
        return change


def _solved(curvature: FloatArray, slope: FloatArray, longest: float) -> FloatArray:
    """Overwrites `curvature`."""
    diagonal = np.einsum("...ii->...i", curvature)
    diagonal += _DAMPING * (diagonal + 1.0)
    step = np.asarray(np.linalg.solve(curvature, slope[..., None])[..., 0], np.float64)
    if longest < np.inf:
        step *= longest / np.maximum(np.linalg.norm(step, axis=-1, keepdims=True), longest)
    return step
