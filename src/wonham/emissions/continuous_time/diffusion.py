"""A path that drifts with the state and is blurred by Brownian noise: what the Wonham filter observes."""

import math
from collections.abc import Callable, Iterator, Mapping
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike

from wonham.common.arrays import Array, FloatArray, IntArray, frozen
from wonham.data import Data, checked_unit, clock_of
from wonham.emissions.base import Emission, Series
from wonham.emissions.checks import check_support, shape_of
from wonham.emissions.continuous_time.rises import checked_rises, is_finite, overall, rises_of, scorer_of, with_gaps
from wonham.emissions.families.gaussian import LOG_ROOT_2PI, Gaussian, Moments
from wonham.emissions.gaps import Lagged, check_gaps
from wonham.emissions.numerics import by_state, layout_of
from wonham.emissions.training import Accumulator, Training, least_spreads, robust_spreads
from wonham.engine import Scorer
from wonham.errors import ModelError
from wonham.parameters import POSITIVE, REAL, Parameter, Update, flag, numbers, signature_of

_LONG = 4096  # rows, from which a regular grid repays a scorer of its own
_DRIFT = "one number for each state, or a row for each state with a column for each channel"
_NOISE = "a number, or an array that broadcasts against the drift"


class IncrementMoments(NamedTuple):
    rows: FloatArray
    moments: Moments  # of increment / gap, weighted by the gap


class Diffusion(Lagged):
    """dY = drift[X] dt + noise dW, where the observations are Y at the rows' times, or with `increments` its rises.

    `drift` is (states,) or (states, channels). `noise` broadcasts against it, and a fit keeps its shape: one number
    stays one number. The first row of a sequence has no increment. `unit` is that of the model's `Rates` by default.

    `noise` holds standard deviations, and the channels are independent. A matrix that could be a covariance is refused,
    unless `switching_noise=True` says that its rows are the states.
    """

    drift: FloatArray
    noise: FloatArray
    increments: bool
    unit: str | None
    n_states: int
    lookback = 1
    cure_for_gaps = "Leave out the rows in which the path is missing: each rise then spans the whole gap."

    def __init__(
        self,
        drift: ArrayLike,
        noise: ArrayLike,
        *,
        increments: bool = False,
        unit: str | None = None,
        switching_noise: bool = False,
    ) -> None:
        slopes = numbers(drift, "drift", REAL, [1, 2], _DRIFT)
        switching_noise = flag(switching_noise, "switching_noise")
        noise = numbers(noise, "noise", REAL, [0, 1, 2, 3], _NOISE)
        if not switching_noise and _could_be_covariance(noise, slopes):
            raise ModelError(
                "noise looks like a covariance matrix, but it holds standard deviations, and a Diffusion's channels "
                "are independent. Give the square roots of the diagonal, or for correlated channels use a "
                "MultivariateGaussian on evenly spaced increments. If each row does hold one state's standard "
                "deviations, add switching_noise=True."
            )
        spread = numbers(noise, "noise", POSITIVE, [0, 1, 2], _NOISE)
        sizes = zip(spread.shape[::-1], slopes.shape[::-1], strict=False)
        if spread.ndim > slopes.ndim or any(own not in (1, wanted) for own, wanted in sizes):
            raise ModelError(
                f"noise has shape {spread.shape}; it must broadcast against the drift's {slopes.shape}. "
                "Give one number, one for each channel, or the drift's own shape."
            )
        if switching_noise and (spread.ndim < slopes.ndim or len(spread) < len(slopes)):
            spread = frozen(spread + np.zeros(slopes.shape))
        increments = flag(increments, "increments")
        vars(self).update(drift=slopes, noise=spread, increments=increments, unit=checked_unit(unit))
        vars(self).update(n_states=len(slopes), channels=slopes[0].size)

    def arguments(self) -> dict[str, Any]:
        """The noise's shape says whether it switches."""
        return {name: getattr(self, name) for name in signature_of(type(self)).parameters if name != "switching_noise"}

    @classmethod
    def restore(cls, arguments: dict[str, Any]) -> Self:
        return cls(**_with_noise_as_saved(arguments))

    @classmethod
    def from_arguments(cls, arguments: dict[str, Any]) -> Self:
        """A file that `save` wrote always states `increments`, and its noise is known to be standard deviations."""
        return super().from_arguments(_with_noise_as_saved(arguments) if "increments" in arguments else arguments)

    def coupled(self, dynamics: Any) -> tuple[Any, Emission]:
        if not dynamics.is_continuous:
            raise ModelError("A Diffusion is in continuous time, so the transition must be Rates (--transition rates).")
        if (unit := dynamics.unit) in (None, self.unit):
            return dynamics, self
        if self.unit is not None:
            raise ModelError(f"The rates are per {unit} and the drift is per {self.unit}; give them one unit.")
        return dynamics, self.restore(self.arguments() | {"unit": unit})

    def tables(self) -> tuple[FloatArray, FloatArray]:
        """The drift and the noise, each as (states, channels)."""
        drift = self.drift.reshape(self.n_states, -1)
        return drift, (self.noise + np.zeros(self.drift.shape)).reshape(drift.shape)

    @cached_property
    def _scorer(self) -> Scorer:
        return scorer_of(*self.tables())

    def over(self, gap: float) -> Gaussian:
        """The law of an increment, were the state not to change within it."""
        drift, noise = (part.reshape(self.drift.shape) for part in self.tables())
        return Gaussian(drift * gap, noise * math.sqrt(gap))

    @cached_property
    def _grids(self) -> dict[float, Scorer]:
        """That of the last regular grid, by its gap."""
        return {}

    def _on_grid(self, gap: float) -> Scorer:
        if (scorer := self._grids.get(gap)) is None:
            self._grids.clear()
            scorer = self._grids[gap] = self.over(gap).scorer
        return scorer

    def series(self, data: Data) -> Iterator[Series]:
        if not self.increments:
            self.check_channels(data)
            for channel, path in enumerate(data.numbers().T):
                yield Series(np.ascontiguousarray(path, np.float64)[:, None], channel, 1)

    def _check_gaps(self, data: Data) -> None:
        if self.increments:  # a first row is not scored, so an infinite one would pass
            check_support(data, REAL, "Diffusion")
        for series in self.series(data):
            check_gaps(self, data, series)

    def evidence(self, data: Data, logs: bool) -> tuple[Scorer, Array]:
        self.check_channels(data)
        if data.n_rows < _LONG:
            if not is_finite(data.numbers()):
                self._check_gaps(data)
            return self._scorer, with_gaps(data, clock_of(data, self.unit), self.increments)
        rises, clock = rises_of(data, self.unit, self.increments, self._check_gaps), clock_of(data, self.unit)
        if clock.is_regular and clock.mean_gap:
            return self._on_grid(clock.mean_gap), rises
        return self._scorer, with_gaps(data, clock, self.increments, rises)

    def check(self, data: Data) -> None:
        checked_rises(data, clock_of(data, self.unit), self.increments)

    def simulate(self, states: IntArray, random: np.random.Generator, rows: Data) -> Array:
        gaps = clock_of(rows, self.unit).all_gaps()[: len(states), None]
        return self.simulate_along(lambda amounts: amounts[states] * gaps, random)

    def simulate_along(self, integral: Callable[[FloatArray], FloatArray], random: np.random.Generator) -> FloatArray:
        """`integral(amounts)` integrates the hidden state's row of amounts over the gap before each row."""
        drift, noise = self.tables()
        rises = integral(drift)
        rises += np.sqrt(integral(noise**2)) * random.standard_normal(rises.shape)
        return (rises if self.increments else rises.cumsum(axis=0)).reshape(len(rises), *self.drift.shape[1:])

    def cumulative(self, data: Data) -> tuple[FloatArray, FloatArray]:
        from scipy.special import ndtr

        gaps, (drift, noise) = clock_of(data, self.unit).all_gaps()[:, None, None], self.tables()
        gaps[gaps == 0] = np.nan
        levels = ndtr((rises_of(data, self.unit, self.increments)[:, None] - drift * gaps) / (noise * np.sqrt(gaps)))
        return levels, levels

    # Learning.

    @classmethod
    def initialise(
        cls, data: Data, states: int, increments: bool = False, switching_noise: bool = False, unit: str | None = None
    ) -> Self:
        """The states have one noise, as in Wonham's model, unless `switching_noise` is set."""
        increments, switching_noise = flag(increments, "increments"), flag(switching_noise, "switching_noise")
        cls(np.zeros((1, len(data.levels))), 1.0, increments=increments)._check_gaps(data)
        drift, noise = overall(data, checked_rises(data, clock_of(data, checked_unit(unit)), increments))
        shape = layout_of(states, len(drift))
        noise = np.broadcast_to(noise, shape) if switching_noise else noise.reshape(shape[1:])
        return cls(
            np.broadcast_to(drift, shape), noise, increments=increments, unit=unit, switching_noise=switching_noise
        )

    def prepare(self, data: Data) -> Training:
        self.check_channels(data)
        self._check_gaps(data)
        clock = clock_of(data, self.unit)
        values = checked_rises(data, clock, self.increments)
        shape = self.drift.shape[1:]
        if data.is_fragment:
            return Training(values, np.ones(shape), extra=1.0)
        noise, root = overall(data, values)[1], math.sqrt(clock.mean_gap)
        # Rounding blurs a rise of any length alike, so it implies the least noise over the longest gap.
        floor = least_spreads(data, values[:, :-1], noise * root) / math.sqrt(values[:, -1].max())
        unit = robust_spreads(data, values[:, :-1], noise * root) / root
        return Training(values, unit.reshape(shape), extra=clock.mean_gap, floor=floor.reshape(shape))

    def parameters(self, training: Training) -> dict[str, Parameter]:
        noise = self.noise.reshape(self._noise_shape)
        low = training.floor if noise.shape[1:] == np.shape(training.floor) else np.min(training.floor)
        return {
            "drift": Parameter(
                self.drift, REAL, training.spread / math.sqrt(training.extra), to_spread=math.sqrt(training.extra)
            ),
            "noise": Parameter(noise, POSITIVE, low=low, collapses=True),
        }

    def with_parameters(self, values: Mapping[str, FloatArray]) -> Self:
        return super().with_parameters({"drift": values["drift"], "noise": values["noise"].reshape(self.noise.shape)})

    def accumulator(self, training: Training) -> Accumulator:
        return Accumulator(self._scorer, training.values, 4 * self.drift.size)

    def statistics(self, training: Training, sums: FloatArray, laws: FloatArray) -> IncrementMoments:
        rows, *moments = np.moveaxis(sums.reshape(*self.drift.shape, 4), -1, 0)
        return IncrementMoments(rows, Moments(self.drift, *moments))

    @property
    def _noise_shape(self) -> tuple[int, ...]:
        """With as many axes as the drift."""
        return (1,) * (self.drift.ndim - self.noise.ndim) + self.noise.shape

    def _for_each_noise(self, amounts: FloatArray) -> FloatArray:
        return amounts.sum(axis=tuple(axis for axis, size in enumerate(self._noise_shape) if size == 1), keepdims=True)

    def q_function(self, statistics: IncrementMoments) -> FloatArray:
        """Without the terms in the gaps alone."""
        squares = statistics.moments.scatter_about(self.drift)
        terms = statistics.rows * (np.log(self.noise) + LOG_ROOT_2PI) + squares / (2 * self.noise**2)
        return -by_state(terms)

    def m_step(self, statistics: IncrementMoments, update: Update) -> dict[str, FloatArray]:
        rows, moments = statistics
        # States that share a drift count by their precision, and `ratio` takes a denominator that counts rows.
        precision = (self.noise.min() / self.noise) ** 2 if update.block("drift").is_shared else 1.0
        precision = precision * rows.sum() / max(moments.weight.sum(), 1e-300)
        drift = update.ratio(
            "drift", moments.first * precision, moments.weight * precision, lambda shift: moments.centre + shift
        )
        squares, counts = map(self._for_each_noise, (moments.scatter_about(drift), rows))
        return {"drift": drift, "noise": update.ratio("noise", squares, counts, np.sqrt)}

    def gradient(self, statistics: IncrementMoments, parameters: Mapping[str, Parameter]) -> dict[str, FloatArray]:
        rows, moments = statistics
        excess = moments.scatter_about(self.drift) / self.noise**2 - rows
        return {
            "drift": moments.deviation_from(self.drift) / self.noise**2,
            "noise": self._for_each_noise(excess / self.noise),
        }

    def features(self, training: Training) -> FloatArray:
        rises, gaps = training.values[:, :-1], training.values[:, -1:]
        return rises / np.sqrt(np.where(gaps > 0, gaps, np.nan))

    def ranks(self) -> FloatArray:
        return self.tables()[0][:, 0]


def _with_noise_as_saved(arguments: dict[str, Any]) -> dict[str, Any]:
    """Saved arguments, marked so that a square table of standard deviations is not taken for a covariance."""
    shape = shape_of(arguments.get("noise"))
    is_square_table = len(shape) == 2 and shape[0] == shape[1] and shape == shape_of(arguments.get("drift"))
    return {"switching_noise": True} | arguments if is_square_table else arguments


def _could_be_covariance(noise: FloatArray, drift: FloatArray) -> bool:
    """Whether it is a symmetric, positive definite matrix over several channels, or a stack of them."""
    channels = drift[0].size
    if channels == 1 or noise.shape[-2:] != (channels, channels) or not np.allclose(noise, noise.mT, 1e-6, 0):
        return False
    eigenvalues = np.linalg.eigvalsh(noise)
    return bool((eigenvalues[..., 0] > 1e-12 * eigenvalues[..., -1]).all())
