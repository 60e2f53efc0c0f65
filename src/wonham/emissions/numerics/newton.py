"""The M-step of one positive parameter that has no closed form."""

from collections.abc import Callable

import numpy as np

from wonham.common.arrays import FloatArray, above_zero
from wonham.parameters import Block

_Function = Callable[[FloatArray], FloatArray]
_PROBE = 1e-3
_FACTORS = np.exp([0.0, _PROBE, -_PROBE])
_LONGEST = 2.0
# After a step this short, or one that gains so few nats near a top, the next pass of EM will do as well as another.
_NEAR, _LITTLE = 0.1, 0.05


def with_derivatives(height: _Function, values: FloatArray) -> FloatArray:
    """The height, and its slope and its bend in the logarithm. `height` takes three sets of values, stacked."""
    here, up, down = height(np.multiply.outer(_FACTORS, values))
    up, down = up - here, down - here
    return np.array([here, (up - down) / (2 * _PROBE), (up + down) / _PROBE**2])


def newton_ascent(measure: _Function, values: FloatArray, block: Block) -> FloatArray:
    """Newton's steps in the logarithm, of which none goes down. Each entry has a height that it alone affects.

    `measure` gives the heights, and their slopes and their bends in the logarithm.
    """

    def measured(values: FloatArray) -> FloatArray:
        return np.array([block.pooled(amounts) for amounts in measure(values)])

    if not block.size:
        return values
    with np.errstate(all="ignore"):
        here, longest = measured(values), np.full(values.shape, _LONGEST)
        for _ in range(12):
            height, slope, bend = here
            step = np.minimum(np.maximum(slope / above_zero(-bend), -longest), longest)
            trial = block.settled(values * np.exp(np.where(step == step, step, 0.0)))
            there = measured(trial)
            gain, length = there[0] - height, np.abs(np.log(trial / values))
            better = gain > 0
            values, here = np.where(better, trial, values), np.where(better, there, here)
            longest = np.where(better, longest, length / 8)
            goes_on = (length > _NEAR) & ((gain > _LITTLE) | (bend >= 0))
            if not np.where(better, goes_on, length > _NEAR / 100).any():
                break
    return values
