"""The normal distribution, with independent channels."""

import math
from functools import cached_property

import numpy as np

from wonham.arrays import Array, FloatArray
from wonham.data import Data
from wonham.emissions.family import Family, Positive, Real
from wonham.engine.evidence import Scorer, is_readable
from wonham.engine.simd import Callback, Floats, Vectors, splat, where

_LOG_ROOT_2PI = math.log(2 * math.pi) / 2


@Callback
def _score(parameters: Floats, observed: Vectors, steps: int, states: int, channels: int, scores: Vectors) -> None:
    for state in range(states):
        for channel in range(channels):
            own = parameters[(state * channels + channel) * 3 :]
            mean, slope, peak = splat(own[0]), splat(own[1]), splat(own[2])
            for step in range(steps):
                y = observed[channel * steps + step]
                z = (y - mean) * slope
                term = where(y == y, peak - z * z, 0.0)
                scores[step * states + state] = scores[step * states + state] + term if channel else term


class Gaussian(Family):
    """`Gaussian(mean, std)`, each of shape (states,) or (states, channels)."""

    mean: Real
    std: Positive

    def log_density(self, y: FloatArray) -> FloatArray:
        return -0.5 * ((y - self.mean) / self.std) ** 2 - np.log(self.std) - _LOG_ROOT_2PI

    def sample(self, random: np.random.Generator) -> Array:
        return self.mean + self.std * random.standard_normal(self.shape)

    def cdf(self, y: FloatArray) -> FloatArray:
        from scipy.special import ndtr

        return ndtr((y - self.mean) / self.std)

    def means(self) -> FloatArray:
        return self.mean

    @cached_property
    def _scorer(self) -> Scorer:
        parameters = np.empty((*self.shape, 3))
        parameters[..., 0] = self.mean
        parameters[..., 1] = math.sqrt(0.5) / self.std
        parameters[..., 2] = -_LOG_ROOT_2PI - np.log(self.std)
        return Scorer(_score.address, parameters)

    def reads_in_place(self, data: Data) -> bool:
        return not any(data.levels) and is_readable(data.values)

    def evidence(self, data: Data, logs: bool) -> tuple[Scorer, Array]:
        self.check_channels(data)
        return self._scorer, data.numbers()

    def live(self) -> tuple[Scorer, None]:
        return self._scorer, None
