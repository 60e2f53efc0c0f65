"""The normal distribution, with correlated channels."""

import math
from collections.abc import Mapping
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from wonham.arrays import Array, FloatArray, IntArray, frozen
from wonham.data import Data
from wonham.emissions.base import Emission
from wonham.emissions.families.gaussian import Gaussian
from wonham.emissions.training import Tally, Training, moments_of
from wonham.emissions.univariate import check_support
from wonham.engine.evidence import Scorer, is_readable
from wonham.engine.normal import MOST_CHANNELS, normal_scorer
from wonham.errors import DataError, ModelError
from wonham.names import listed
from wonham.parameters.checks import numbers
from wonham.parameters.constraints import Update
from wonham.parameters.domains import COVARIANCE, REAL, Parameter

# Eigenvalues, with each channel in units of its spread in the data: the least that a fit allows a state, and the least
# that the data as a whole must have.
_LEAST_VARIANCE = 1e-12
_COLLINEAR = 1e-11
_ASYMMETRY = 1e-6  # in a correlation; so little is rounding
_ROWS_GLANCED_AT = 2000


class Moments(NamedTuple):
    """Weighted sums of the deviations from `centre`, and of their products; expected, where channels are missing."""

    centre: FloatArray
    weight: FloatArray  # (states, 1)
    first: FloatArray
    second: FloatArray

    def products_about(self, mean: FloatArray) -> FloatArray:
        shift = mean - self.centre
        cross = shift[:, :, None] * (shift * (self.weight / 2) - self.first)[:, None]
        return self.second + (cross + cross.mT)


class MultivariateGaussian(Emission):
    """`mean` is (states, channels). `covariance` is (states, channels, channels), or one matrix for every state."""

    mean: FloatArray
    covariance: FloatArray
    support = REAL

    def __init__(self, mean: ArrayLike, covariance: ArrayLike) -> None:
        mean = numbers(mean, "mean", REAL, [2], "a row for each state with a column for each channel")
        matrices = numbers(covariance, "covariance", COVARIANCE, [2, 3], "a matrix, or one for each state")
        states, channels = mean.shape
        _check_size(channels)
        if matrices.shape != (shape := (states, channels, channels))[-matrices.ndim :]:
            raise ModelError(
                f"mean has the shape {mean.shape}, so covariance must have {shape} or {shape[1:]}, "
                f"not {matrices.shape}. For independent channels use Gaussian."
            )
        for index in np.ndindex(matrices.shape[:-2]):
            check_covariance(matrices[index], f"covariance{list(index) or ''}")
        symmetric = np.broadcast_to(frozen(matrices / 2 + matrices.mT / 2), shape)
        vars(self).update(mean=mean, covariance=symmetric, n_states=states, channels=channels)

    @cached_property
    def _factors(self) -> tuple[FloatArray, FloatArray, FloatArray]:
        """The inverse of the Cholesky factor, the precision, and the log-density at the mean."""
        root = np.linalg.cholesky(self.covariance)
        pivots = root.diagonal(axis1=1, axis2=2)[:, :, None]
        # Elimination exchanges no rows of an upper triangle, so this is plain substitution whatever the units.
        whitening = np.linalg.inv(root.mT).mT
        peak = -np.log(pivots * math.sqrt(2 * math.pi)).sum(axis=(1, 2))
        return whitening, whitening.mT @ whitening, peak

    @cached_property
    def _scorer(self) -> Scorer:
        return normal_scorer(self.mean, *self._factors)

    @cached_property
    def _marginals(self) -> Gaussian:
        return Gaussian(self.mean, np.sqrt(self.covariance.diagonal(axis1=1, axis2=2)))

    def reads_in_place(self, data: Data) -> bool:
        return not any(data.levels) and is_readable(data.values)

    def evidence(self, data: Data, logs: bool) -> tuple[Scorer, Array]:
        self.check_channels(data)
        return self._scorer, data.numbers()

    def live(self) -> tuple[Scorer, None]:
        return self._scorer, None

    def check(self, data: Data) -> None:
        check_support(data, REAL, type(self).__name__)

    def draw(self, states: IntArray, random: np.random.Generator) -> Array:
        draws = random.standard_normal((len(states), self.channels))
        for state, root in enumerate(np.linalg.cholesky(self.covariance)):
            rows = states == state
            draws[rows] = self.mean[state] + draws[rows] @ root.T
        return draws

    def means(self) -> FloatArray:
        return self.mean

    def cdf(self, y: FloatArray) -> FloatArray:
        """Of each channel on its own."""
        return self._marginals.cdf(y)

    def cumulative(self, data: Data) -> tuple[FloatArray, FloatArray]:
        return self._marginals.cumulative(data)

    def quantiles(self, laws: FloatArray, level: float) -> FloatArray:
        return self._marginals.quantiles(laws, level)

    @classmethod
    def neutral(cls, data: Data, states: int) -> "MultivariateGaussian":
        _check_size(len(data.levels))
        check_support(data, REAL, cls.__name__)
        mean, spread = moments_of(data, data.numbers())
        return cls(np.tile(mean, (states, 1)), np.diag(spread**2))

    def training(self, data: Data) -> Training:
        values = super().training(data).values.astype(np.float64, copy=False)
        spread = moments_of(data, values)[1]
        if not data.is_fragment:
            _check_rank(data, values, spread)
        return Training(values, spread)

    def parameters(self, training: Training) -> dict[str, Parameter]:
        return {
            "mean": Parameter(self.mean, REAL, training.spread),
            "covariance": Parameter(self.covariance, COVARIANCE, training.spread, _LEAST_VARIANCE, collapses=True),
        }

    def tally(self, training: Training) -> Tally:
        return Tally(self._scorer, training.values, len(self.mean) * (self.channels + 1) ** 2)

    def statistics(self, training: Training, sums: FloatArray, laws: FloatArray) -> Moments:
        sums = sums.reshape(len(self.mean), self.channels + 1, -1)
        lower = sums[:, 1:, 1:]
        second = np.where(np.tri(self.channels, dtype=bool), lower, lower.mT)
        return Moments(self.mean, sums[:, :1, 0], sums[:, 1:, 0], second)

    def expected(self, statistics: Moments) -> FloatArray:
        _, precision, peak = self._factors
        return statistics.weight[:, 0] * peak - (precision * statistics.products_about(self.mean)).sum(axis=(1, 2)) / 2

    def maximised(self, statistics: Moments, update: Update) -> dict[str, FloatArray] | None:
        block = update.block("mean")
        # Correlation couples a mean's free entries to those that are held or shared.
        if block.is_shared or not (block.all_free or (block.free == block.free[:, :1]).all()):
            return None
        mean = update.ratio("mean", statistics.first, statistics.weight, statistics.centre.__add__)
        products = statistics.products_about(mean)
        return {"mean": mean, "covariance": update.ratio("covariance", products, statistics.weight[:, None])}

    def gradient(self, statistics: Moments, parameters: Mapping[str, Parameter]) -> dict[str, FloatArray]:
        precision = self._factors[1]
        pull = statistics.first - statistics.weight * (self.mean - statistics.centre)
        excess = statistics.products_about(self.mean) - statistics.weight[:, None] * self.covariance
        return {"mean": (precision @ pull[..., None])[..., 0], "covariance": precision @ excess @ precision / 2}


def _check_size(channels: int) -> None:
    if channels > MOST_CHANNELS:
        raise ModelError(
            f"A MultivariateGaussian takes at most {MOST_CHANNELS} channels, not {channels}. "
            "Use Gaussian, or a Joint of smaller groups."
        )


def check_covariance(matrix: FloatArray, name: str) -> None:
    if (variances := matrix.diagonal()).min() <= 0:
        at = variances.argmin()
        raise ModelError(f"{name}[{at}, {at}] is {variances[at]:.12g}; a variance must be positive.")
    spread = np.sqrt(variances)
    if (asymmetry := np.abs(matrix - matrix.T) / spread / spread[:, None]).max() > _ASYMMETRY:
        i, j = np.unravel_index(asymmetry.argmax(), matrix.shape)
        raise ModelError(
            f"{name}[{i}, {j}] is {matrix[i, j]:.12g} but [{j}, {i}] is {matrix[j, i]:.12g}; it must be symmetric."
        )
    try:
        np.linalg.cholesky(matrix / 2 + matrix.T / 2)
    except np.linalg.LinAlgError:
        least = np.linalg.eigvalsh(matrix)[0]
        raise ModelError(f"{name} has the eigenvalue {least:.3g}; it must be positive definite.") from None


def _flat_direction(values: FloatArray, spread: FloatArray) -> Array | None:
    """The channels of a linear relation that all the complete rows obey. Empty if they are too few to tell."""
    if len(complete := values[~np.isnan(values).any(axis=1)]) <= len(spread):
        return np.empty(0, np.int64)
    standard = (complete - complete.mean(axis=0)) / spread
    variances, axes = np.linalg.eigh(standard.T @ standard / len(standard))
    return None if variances[0] > _COLLINEAR else np.flatnonzero(np.abs(axes[:, 0]) > 1e-5)


def _check_rank(data: Data, values: FloatArray, spread: FloatArray) -> None:
    """Refuse data that lies in a plane, on which the likelihood has no maximum."""
    rows, channels = values.shape
    if rows <= channels:
        raise DataError(f"A covariance of {channels} columns needs more than {channels} rows, and there are {rows}.")
    # Any rows that span the space settle it, so most data is cleared at a glance.
    if _flat_direction(values[:: 1 + rows // _ROWS_GLANCED_AT], spread) is None:
        return
    flat = _flat_direction(values, spread)
    # Rows that have gaps only in other columns may yet break the relation.
    if flat is not None and len(flat) and _flat_direction(values[:, flat], spread[flat]) is not None:
        names = [data.columns[channel] if data.columns else int(channel) for channel in flat]
        raise DataError(
            f"The columns {listed(names)} are collinear: each follows from the others, so their covariance cannot be "
            "fitted. Leave one of them out."
        )
