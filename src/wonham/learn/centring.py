"""An optimiser moves an intercept as the predictor at the regressors' centre, so that their offsets change nothing."""

from collections.abc import Mapping

import numpy as np

from wonham.arrays import FloatArray
from wonham.parameters.constraints import Block
from wonham.parameters.domains import MULTIPLE


class Centring:
    def __init__(self, blocks: Mapping[str, Block]) -> None:
        self._links = []
        for key, block in blocks.items():
            if pivot := block.parameter.pivot:
                base = f"{key.rpartition('.')[0]}.{pivot.intercept}".removesuffix(".")
                self._links.append((key, base, blocks[base], blocks[base].free / blocks[base].sharers, pivot))

    def moved(self, values: dict[str, FloatArray], direction: int) -> dict[str, FloatArray]:
        """With the intercepts taken to the centre (+1) or back (-1). Shared ones move together, and fixed ones stay."""
        for key, base, block, shares, pivot in self._links:
            shift = direction * block.pooled(np.add.reduce(values[key] * pivot.centre, pivot.axes) * shares)
            values = values | {base: values[base] * np.exp(shift) if block.domain is MULTIPLE else values[base] + shift}
        return values

    def pulled(self, gradient: dict[str, FloatArray], values: dict[str, FloatArray]) -> dict[str, FloatArray]:
        """With respect to the centred values."""
        for key, base, block, shares, pivot in self._links:
            if key in gradient:
                by_shift = gradient[base]
                if block.domain is MULTIPLE:
                    by_shift = by_shift * values[base]
                    gradient = gradient | {base: by_shift / np.maximum(self.moved(values, +1)[base], 1e-300)}
                through = np.expand_dims(block.pooled(by_shift * shares), pivot.axes)
                gradient = gradient | {key: gradient[key] - through * pivot.centre}
        return gradient
