"""An optimiser moves an intercept as the predictor at the regressors' centre, so that their offsets change nothing."""

from collections.abc import Mapping

import numpy as np

from wonham.arrays import FloatArray
from wonham.constraints import Block


class Centring:
    def __init__(self, blocks: Mapping[str, Block]) -> None:
        self._links = []
        for key, block in blocks.items():
            if pivot := block.parameter.pivot:
                base = f"{key.rpartition('.')[0]}.{pivot.intercept}"
                shares = blocks[base].free / blocks[base].pooled(np.ones(blocks[base].start.shape))
                self._links.append((key, base, blocks[base], shares, pivot))

    def moved(self, values: dict[str, FloatArray], direction: int) -> dict[str, FloatArray]:
        """With the intercepts taken to the centre (+1) or back (-1). Shared ones move together, and fixed ones stay."""
        for key, base, block, shares, pivot in self._links:
            shift = np.add.reduce(values[key] * pivot.centre, pivot.axes)
            values = values | {base: values[base] + direction * block.pooled(shift * shares)}
        return values

    def pulled(self, gradient: dict[str, FloatArray]) -> dict[str, FloatArray]:
        """With respect to the centred values."""
        for key, base, block, shares, pivot in self._links:
            if key in gradient:
                through = np.expand_dims(block.pooled(gradient[base] * shares), pivot.axes)
                gradient = gradient | {key: gradient[key] - through * pivot.centre}
        return gradient
