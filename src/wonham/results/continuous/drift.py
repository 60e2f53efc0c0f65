"""Where a diffusion's path goes after the data, with every jump that the state may make on the way."""

import math
from typing import NamedTuple

import numpy as np

from wonham import engine
from wonham.chains import Rates, covariates_of, exponentials, occupations
from wonham.common.arrays import FloatArray
from wonham.data import Data, clock_of, elapsed
from wonham.emissions import Diffusion
from wonham.errors import ModelError
from wonham.inference import Process
from wonham.results.continuous import rates_of

_TAIL = 8.0  # standard deviations
_MOST_FREQUENCIES = 2048
_AT_ONCE = 2**18  # numbers


class Drifting(NamedTuple):
    """The gaps before the rows to come, each as [sequence, step, ...]."""

    emission: Diffusion
    rates: Rates
    laws: FloatArray  # at the gap's start
    gaps: FloatArray
    jump_rates: FloatArray
    origins: FloatArray  # [sequence, 1, channel]: where the path is at the end of the data

    @staticmethod
    def of(
        process: Process, past: Data | None, future: Data, laws: FloatArray, latest: FloatArray | None
    ) -> "Drifting":
        """`laws` are those of the rows to come, and `latest` is a stream's law at the last row of `past`."""
        emission, rates, (sequences, steps, states) = process.emission, rates_of(process), laws.shape
        assert isinstance(emission, Diffusion)
        clock, origins = clock_of(future, rates.unit), np.zeros((sequences, 1, emission.channels))
        gaps = clock.all_gaps().reshape(sequences, steps)
        before = np.concatenate([laws[:, :1], laws[:, :-1]], axis=1)
        if past is not None and len(begun := np.flatnonzero(past.lengths)):
            lasts = past.offsets[1:][begun] - 1
            gaps[begun, 0] = elapsed(clock_of(past, rates.unit).times[lasts], clock.times[begun * steps], rates.unit)
            before[begun, 0] = engine.filtered(process.trellis(past))[0][lasts] if latest is None else latest
            origins[begun, 0] = past.numbers()[lasts]
        inputs = None
        if rates.n_covariates:
            inputs = covariates_of(future, rates.inputs, rates.n_covariates)
        jump_rates = rates.flow.rates_at(None if inputs is None else inputs.reshape(sequences, steps, -1))
        return Drifting(emission, rates, before, gaps, np.broadcast_to(jump_rates, (*laws.shape, states)), origins)

    def _shaped(self, found: FloatArray) -> FloatArray:
        return found.reshape(self.gaps.size, *self.emission.drift.shape[1:], *found.shape[3:])

    def means(self) -> FloatArray:
        drift, rises = self.emission.tables()[0], np.empty((*self.gaps.shape, self.emission.channels))
        step = max(1, _AT_ONCE // len(drift) ** 2)
        for sequence, first in np.ndindex(len(rises), -(-self.gaps.shape[1] // step)):
            part = sequence, slice(first * step, (first + 1) * step)
            matrices = exponentials(self.jump_rates[part], self.gaps[part], self.rates.flow.reach)
            shares = self.laws[part][:, :, None] * np.exp(matrices.logs)
            times = occupations(self.jump_rates[part], self.gaps[part], matrices, shares).diagonal(0, 1, 2)
            rises[part] = times @ drift
        return self._shaped(rises if self.emission.increments else self.origins + rises.cumsum(axis=1))

    def quantiles(self, levels: FloatArray) -> FloatArray:
        laws, spans, origins = self.laws, self.gaps, np.zeros(self.origins.shape)
        if not self.emission.increments:
            if (self.jump_rates != self.jump_rates[:, :1]).any():
                raise ModelError("A path has quantiles only while its covariates stay the same. Use simulate.")
            laws, spans, origins = np.broadcast_to(laws[:, :1], laws.shape), spans.cumsum(axis=1), self.origins
        found, (drift, noise) = np.zeros((*spans.shape, self.emission.channels, len(levels))), self.emission.tables()
        for sequence, step, channel in np.ndindex(found.shape[:3]):
            if span := spans[row := (sequence, step)]:
                chain = laws[row], self.jump_rates[row] * span
                found[row][channel] = _quantiles(
                    *chain, drift[:, channel] * span, noise[:, channel] ** 2 * span, levels
                )
        return self._shaped(found + origins[..., None])


def _quantiles(
    law: FloatArray, rates: FloatArray, drift: FloatArray, variance: FloatArray, levels: FloatArray
) -> FloatArray:
    """Of the rise in one unit of time, by Gil-Pelaez's inversion of its characteristic function,
    law @ exp(Q + diag(i u drift - u**2 variance / 2)) @ 1.
    """
    from scipy.linalg import expm

    middle, width = (drift.max() + drift.min()) / 2, np.ptp(drift) + 2 * _TAIL * math.sqrt(variance.max())
    spacing, most = 2 * math.pi / width, min(_MOST_FREQUENCIES, max(256, 16 * _AT_ONCE // len(law) ** 2))
    # A noise too small for so many frequencies to resolve is raised until it is not.
    variance = np.maximum(variance, (_TAIL / (spacing * most)) ** 2)
    halves = np.arange(math.ceil(_TAIL / math.sqrt(variance.min()) / spacing)) + 0.5
    u = spacing * halves[:, None]
    diagonals = 1j * u * (drift - middle) - u**2 * variance / 2 - rates.sum(axis=1)
    terms = expm(rates + diagonals[:, :, None] * np.eye(len(law))).sum(axis=2) @ law / (math.pi * halves)

    low, high = np.full(len(levels), -width / 2), np.full(len(levels), width / 2)
    for _ in range(40):
        y = (low + high) / 2
        reached = 0.5 - (terms @ np.exp(-1j * u * y)).imag >= levels
        low, high = np.where(reached, low, y), np.where(reached, y, high)
    return middle + high
