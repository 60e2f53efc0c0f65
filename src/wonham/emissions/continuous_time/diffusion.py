"""A path that drifts with the state and is blurred by Brownian noise: what the Wonham filter observes."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cached_property
from operator import sub
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike
lazy from scipy.linalg import expm
lazy from scipy.special import ndtr

from wonham.common.arrays import Array, FloatArray, IntArray, frozen
from wonham.data import Data, Row, are_finite, checked_unit, clock_of, gap_between
from wonham.emissions.base import Emission, ForecastContext, RowScorer, Series
from wonham.emissions.checks import check_support, shape_of
from wonham.emissions.continuous_time.increments import (
    checked_increments,
    increments_of,
    is_finite,
    one_state_estimates,
    scorer_of,
    with_gaps,
)
from wonham.emissions.description import Description
from wonham.emissions.families.gaussian import Gaussian, Moments
from wonham.emissions.gaps import check_gaps
from wonham.emissions.numerics import LOG_ROOT_2PI, by_state, layout_of, weighted_sum
from wonham.emissions.predictive import Distribution, Mixed
from wonham.emissions.training import Accumulator, Training, least_spreads, robust_spreads
from wonham.engine import Scorer
from wonham.errors import ModelError
from wonham.parameters import POSITIVE, REAL, Parameter, Update, flag, numbers, signature_of

_LONG = 4096  # rows, from which a regular grid repays a scorer of its own
_TAIL = 8.0  # standard deviations that a forecast's quantiles may lie beyond the drifts
_MOST_FREQUENCIES, _MOST_ENTRIES = 2048, 2**22  # at which a characteristic function is taken, and in their matrices
_DRIFT = "one number for each state, or a row for each state with a column for each channel"
_NOISE = "a number, or an array that broadcasts against the drift"


class IncrementMoments(NamedTuple):
    rows: FloatArray
    moments: Moments  # of increment / gap, weighted by the gap


class Diffusion(Emission):
    """A noisy path whose drift the state sets: dY = drift[state] dt + noise dW. It needs a `Rates` chain.

    The observations are Y at the rows' times. The first row of a sequence only sets the start.

    Parameters
    ----------
    drift : array of shape (states,) or (states, channels)
        How far the path moves on average in one unit of time.
    noise : float or array that broadcasts against `drift`
        Standard deviations for one unit of time. The channels are independent. A fit keeps this shape, so one number
        stays one number.
    increments : bool
        Each row holds the increment since the row before, in place of the path.
    unit : str, optional
        The unit of time, which by default is that of the model's `Rates`.
    switching_noise : bool
        Each state has a noise of its own. Without it, a `noise` that could be a covariance matrix is refused.

    Notes
    -----
    To learn one, give `wonham.fit` the class or `Diffusion.of(increments=False, switching_noise=False, unit=None)`,
    whose options are as above.

    Examples
    --------
    >>> model = wh.HMM(wh.Rates([[-0.5, 0.5], [1, -1]]), wh.Diffusion(drift=[-1, 1], noise=0.2))
    >>> model.filter(wh.Data([0, 0.09, 0.02], times=[0, 0.1, 0.2])).probabilities.round(2)
    array([[0.67, 0.33],
           [0.02, 0.98],
           [0.81, 0.19]])
    """

    drift: FloatArray
    noise: FloatArray
    increments: bool
    unit: str | None
    n_states: int
    lookback = 1
    integrates_path = can_merge = True
    advice_on_gaps = "Leave out the rows in which the path is missing: each increment then spans the gap."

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
        if spread.ndim > slopes.ndim or any(size not in (1, wanted) for size, wanted in sizes):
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
        """Leave out `switching_noise`, since the noise's shape says whether it switches."""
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

    def _tables(self) -> tuple[FloatArray, FloatArray]:
        """Return the drift and the noise, each as (states, channels)."""
        drift = self.drift.reshape(self.n_states, -1)
        return drift, (self.noise + np.zeros(self.drift.shape)).reshape(drift.shape)

    @cached_property
    def _scorer(self) -> Scorer:
        return scorer_of(*self._tables())

    @cached_property
    def _grids(self) -> dict[float, Scorer]:
        """A cache of the scorer for the last regular grid, by its gap."""
        return {}

    def _on_grid(self, gap: float) -> Scorer:
        if (scorer := self._grids.get(gap)) is None:
            self._grids.clear()
            drift, noise = (table.reshape(self.drift.shape) for table in self._tables())
            scorer = self._grids[gap] = Gaussian(drift * gap, noise * math.sqrt(gap)).scorer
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
        increments, clock = increments_of(data, self.unit, self.increments, self._check_gaps), clock_of(data, self.unit)
        if clock.is_regular and clock.mean_gap:
            return self._on_grid(clock.mean_gap), increments
        return self._scorer, with_gaps(data, clock, self.increments, increments)

    def row_scorer(self, window: Data) -> RowScorer:
        def lay_out(earlier: Sequence[Row], row: Row) -> tuple[Any, ...]:
            last, gap = earlier[-1], gap_between(earlier[-1], row, self.unit)
            if self.increments:
                return *row.values, gap
            return (*map(sub, row.values, last.values), gap) if are_finite(row.values + last.values) else ()

        return RowScorer(self._scorer, self.channels + 1, lay_out)

    def check(self, data: Data) -> None:
        checked_increments(data, clock_of(data, self.unit), self.increments)

    def simulate(self, states: IntArray, random: np.random.Generator, rows: Data) -> Array:
        gaps = clock_of(rows, self.unit).all_gaps()[: len(states), None]
        return self.simulate_along(lambda amounts: amounts[states] * gaps, random)

    def simulate_along(self, integral: Callable[[FloatArray], FloatArray], random: np.random.Generator) -> FloatArray:
        drift, noise = self._tables()
        increments = integral(drift)
        increments += np.sqrt(integral(noise**2)) * random.standard_normal(increments.shape)
        return (increments if self.increments else increments.cumsum(axis=0)).reshape(
            len(increments), *self.drift.shape[1:]
        )

    def predictive(self, probabilities: FloatArray, data: Data) -> Distribution:
        """As in the likelihood, the state at a row holds throughout the gap before it."""
        gaps, (drift, noise) = clock_of(data, self.unit).all_gaps()[:, None, None], self._tables()
        gaps = np.where((gaps > 0) & data.later_rows()[:, None, None], gaps, np.nan)
        origins = 0.0 if self.increments else np.roll(data.numbers(), 1, axis=0)[:, None]
        normals, shape = Gaussian.at(mean=origins + drift * gaps, std=noise * np.sqrt(gaps)), self.drift.shape[1:]
        return Mixed(probabilities, normals if shape else normals.taking(np.s_[..., 0]), shape)

    def cumulative(self, data: Data) -> tuple[FloatArray, FloatArray]:
        gaps, (drift, noise) = clock_of(data, self.unit).all_gaps()[:, None, None], self._tables()
        gaps[gaps == 0] = np.nan
        levels = ndtr(
            (increments_of(data, self.unit, self.increments)[:, None] - drift * gaps) / (noise * np.sqrt(gaps))
        )
        return levels, levels

    def describe(self) -> Description:
        drift, noise = np.broadcast_arrays(self.drift, self.noise)  # the noise may be common to the states
        return super().describe()._replace(parameters={"drift": drift, "noise": noise})

    # A forecast allows for every jump that the state may make within a gap. Its arrays are [sequence, step, channel].

    def _origins(self, context: ForecastContext) -> FloatArray:
        """Return where each sequence's path is at the end of the data, or 0 if it has no rows."""
        past, origins = context.gaps.past, np.zeros((context.future.n_sequences, 1, self.channels))
        if past is not None and len(begun := np.flatnonzero(past.lengths)):
            origins[begun, 0] = past.numbers()[past.offsets[1:][begun] - 1]
        return origins

    def forecast(self, context: ForecastContext) -> Distribution:
        return _Forecast(self, context)

    def scenarios(self, paths: IntArray, whole: Data, random: np.random.Generator) -> Array:
        raise ModelError(
            "A Diffusion's forecast has no scenarios, since the state may jump within a gap. Use simulate."
        )

    def _means(self, context: ForecastContext) -> FloatArray:
        means = context.gaps.time_in_states() @ self._tables()[0]
        means = means if self.increments else self._origins(context) + means.cumsum(axis=1)
        return means.reshape(-1, *self.drift.shape[1:])

    def _quantiles(self, context: ForecastContext, levels: FloatArray) -> FloatArray:
        opening, lengths, rates = context.gaps.opening, context.gaps.lengths, context.gaps.rates
        if not self.increments:  # the path's value is one increment, from the end of the data
            if (rates != rates[:, :1]).any():
                raise ModelError("A path has quantiles only while its covariates stay the same. Use simulate.")
            opening, lengths = np.broadcast_to(opening[:, :1], opening.shape), lengths.cumsum(axis=1)
        found, (drift, noise) = np.zeros((*lengths.shape, self.channels, len(levels))), self._tables()
        for sequence, step, channel in np.ndindex(found.shape[:3]):
            if time := lengths[row := (sequence, step)]:
                moments = drift[:, channel] * time, noise[:, channel] ** 2 * time
                found[row][channel] = _increment_quantiles(opening[row], rates[row] * time, *moments, levels)
        found = found if self.increments else found + self._origins(context)[..., None]
        return found.reshape(-1, *self.drift.shape[1:], len(levels))

    # Learning.

    @classmethod
    def initialise(
        cls, data: Data, states: int, increments: bool = False, switching_noise: bool = False, unit: str | None = None
    ) -> Self:
        increments, switching_noise = flag(increments, "increments"), flag(switching_noise, "switching_noise")
        cls(np.zeros((1, len(data.levels))), 1.0, increments=increments)._check_gaps(data)
        drift, noise = one_state_estimates(
            data, checked_increments(data, clock_of(data, checked_unit(unit)), increments)
        )
        shape = layout_of(states, len(drift))
        noise = np.broadcast_to(noise, shape) if switching_noise else noise.reshape(shape[1:])
        return cls(
            np.broadcast_to(drift, shape), noise, increments=increments, unit=unit, switching_noise=switching_noise
        )

    def prepare(self, data: Data) -> Training:
        self.check_channels(data)
        self._check_gaps(data)
        clock = clock_of(data, self.unit)
        values = checked_increments(data, clock, self.increments)
        shape = self.drift.shape[1:]
        if data.is_fragment:
            return Training(values, np.ones(shape), extra=1.0)
        noise, root = one_state_estimates(data, values)[1], math.sqrt(clock.mean_gap)
        # Rounding blurs an increment of any length alike, so it implies the least noise over the longest gap.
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

    def statistics(self, training: Training, sums: FloatArray, posterior: FloatArray) -> IncrementMoments:
        rows, *moments = np.moveaxis(sums.reshape(*self.drift.shape, 4), -1, 0)
        return IncrementMoments(rows, Moments(self.drift, *moments))

    def merge(
        self, parts: Sequence[IncrementMoments], weights: Sequence[float], keep_rows: bool = False
    ) -> IncrementMoments:
        rows, moments = zip(*parts, strict=True)
        return IncrementMoments(weighted_sum(rows, weights), Moments.merged(moments, weights))

    def statistics_from_arrays(self, arrays: Any) -> IncrementMoments:
        return IncrementMoments(arrays[0], Moments(*arrays[1]))

    @property
    def _noise_shape(self) -> tuple[int, ...]:
        """The noise's shape, with as many axes as the drift."""
        return (1,) * (self.drift.ndim - self.noise.ndim) + self.noise.shape

    def _for_each_noise(self, amounts: FloatArray) -> FloatArray:
        return amounts.sum(axis=tuple(axis for axis, size in enumerate(self._noise_shape) if size == 1), keepdims=True)

    def q_function(self, statistics: IncrementMoments) -> FloatArray:
        """Leave out the terms that depend on the gaps alone."""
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
        increments, gaps = training.values[:, :-1], training.values[:, -1:]
        return increments / np.sqrt(np.where(gaps > 0, gaps, np.nan))

    def ranks(self) -> FloatArray:
        return self._tables()[0][:, 0]


class _Forecast(Distribution):
    """Only the mean and the quantiles are worked out, and only on a chain in continuous time."""

    name = "A Diffusion"

    def __init__(self, emission: Diffusion, context: ForecastContext) -> None:
        self._emission, self._context = emission, context
        self.rows, self.shape = len(context.probabilities), emission.drift.shape[1:]

    def means(self) -> FloatArray:
        return super().means() if self._context.gaps is None else self._emission._means(self._context)

    def quantiles(self, levels: FloatArray) -> FloatArray:
        if self._context.gaps is None:
            self.refuse("quantiles")
        return np.moveaxis(self._emission._quantiles(self._context, levels), -1, 0)


def _increment_quantiles(
    initial: FloatArray, rates: FloatArray, drift: FloatArray, variance: FloatArray, levels: FloatArray
) -> FloatArray:
    """Return quantiles of the increment over one unit of time, by Gil-Pelaez's inversion.

    The characteristic function is initial @ exp(Q + diag(i u drift - u**2 variance / 2)) @ 1.
    """
    middle, width = (drift.max() + drift.min()) / 2, np.ptp(drift) + 2 * _TAIL * math.sqrt(variance.max())
    spacing, most = 2 * math.pi / width, min(_MOST_FREQUENCIES, max(256, _MOST_ENTRIES // len(initial) ** 2))
    # A noise too small for so many frequencies to resolve is raised until it is not.
    variance = np.maximum(variance, (_TAIL / (spacing * most)) ** 2)
    halves = np.arange(math.ceil(_TAIL / math.sqrt(variance.min()) / spacing)) + 0.5
    u = spacing * halves[:, None]
    diagonals = 1j * u * (drift - middle) - u**2 * variance / 2 - rates.sum(axis=1)
    terms = expm(rates + diagonals[:, :, None] * np.eye(len(initial))).sum(axis=2) @ initial / (math.pi * halves)

    low, high = np.full(len(levels), -width / 2), np.full(len(levels), width / 2)
    for _ in range(40):
        y = (low + high) / 2
        reached = 0.5 - (terms @ np.exp(-1j * u * y)).imag >= levels
        low, high = np.where(reached, low, y), np.where(reached, y, high)
    return middle + high


def _with_noise_as_saved(arguments: dict[str, Any]) -> dict[str, Any]:
    """Mark saved arguments, so that a square table of standard deviations is not taken for a covariance."""
    shape = shape_of(arguments.get("noise"))
    is_square_table = len(shape) == 2 and shape[0] == shape[1] and shape == shape_of(arguments.get("drift"))
    return {"switching_noise": True} | arguments if is_square_table else arguments


def _could_be_covariance(noise: FloatArray, drift: FloatArray) -> bool:
    """Say whether the noise is a symmetric, positive definite matrix over several channels, or a stack of them."""
    channels = drift[0].size
    if channels == 1 or noise.shape[-2:] != (channels, channels) or not np.allclose(noise, noise.mT, 1e-6, 0):
        return False
    eigenvalues = np.linalg.eigvalsh(noise)
    return bool((eigenvalues[..., 0] > 1e-12 * eigenvalues[..., -1]).all())
