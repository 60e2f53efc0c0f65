"""The M-step of one positive parameter that has no closed form."""

from collections.abc import Callable
from typing import Any

import numpy as np

from wonham.arrays import FloatArray, above_zero
from wonham.parameters.constraints import Block

_PROBE = 1e-3
_LONGEST = 2.0
_NEAR = 0.1  # after a step this short, the next pass of EM will do as well as another step here


def newton_ascent(height: Callable[[FloatArray], FloatArray], values: FloatArray, block: Block) -> FloatArray:
    """Newton's steps in the logarithm, of which none goes down. Each entry has a `height` that it alone affects."""

    def measured(step: Any) -> tuple[FloatArray, FloatArray]:
        trial = block.settled(values * np.exp(step))
        return trial, block.pooled(height(trial))

    if not block.size:
        return values
    with np.errstate(all="ignore"):
        here, longest = block.pooled(height(values)), np.full(values.shape, _LONGEST)
        for _ in range(12):
            up, down = measured(_PROBE)[1] - here, measured(-_PROBE)[1] - here
            step = np.nan_to_num(_PROBE * (up - down) / (2 * above_zero(-up - down)))
            trial, there = measured(step := np.clip(step, -longest, longest))
            better, far = there > here, (np.abs(step) > _NEAR / 100) & (trial != values)
            values, here = np.where(better, trial, values), np.where(better, there, here)
            longest = np.where(better, longest, np.abs(step) / 8)
            if not np.where(better, np.abs(step) > _NEAR, far).any():
                break
    return values
