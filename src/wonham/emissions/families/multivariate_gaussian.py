"""The normal distribution, with correlated channels."""

import math
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from wonham.common.arrays import Array, FloatArray, IntArray
from wonham.data import Data
from wonham.emissions.base import FAMILIES, Emission, ScoredInPlace
from wonham.emissions.checks import check_rank, check_support, require_entries, symmetric_covariances, with_room
from wonham.emissions.families.gaussian import Gaussian, Moments
from wonham.emissions.numerics import correlated_noise, mirrored, triangular_inverse
from wonham.emissions.predictive import Distribution
from wonham.emissions.training import Accumulator, Training, moments_of, vast_rows
from wonham.engine import MOST_CHANNELS, Scorer, normal_scorer, row_statistics
from wonham.errors import ModelError
from wonham.formulas import Formulas
from wonham.parameters import COVARIANCE, REAL, Parameter, Update, numbers

_LEAST_VARIANCE = 1e-12  # in units of each channel's spread, a smaller eigenvalue is lost in rounding
_ROUNDING = 2e-15


class CrossMoments(Moments):
    """Moments in which `second` sums outer products, and `weight` is (states, 1).

    A missing channel contributes its expectation given the others.
    """

    def scatter_about(self, mean: FloatArray) -> FloatArray:
        shift = mean - self.centre
        cross = shift[:, :, None] * (shift * (self.weight / 2) - self.first)[:, None]
        return self.second + (cross + cross.mT)


class MultivariateGaussian(ScoredInPlace):
    """The normal distribution with correlated channels: in state k, y ~ N(mean[k], covariance[k]).

    Any channel of any row may be missing. Quantiles and residuals are those of each channel alone.

    Parameters
    ----------
    mean : array_like of shape (states, channels)
        The mean. There may be 500 channels.
    covariance : array_like of shape (states, channels, channels) or (channels, channels)
        Symmetric and positive definite. One matrix stands for every state's; to keep it so in a fit, give
        `shared="emission.covariance"`.

    Examples
    --------
    >>> together, opposed = [[1, 0.9], [0.9, 1]], [[1, -0.9], [-0.9, 1]]
    >>> emission = wh.MultivariateGaussian(mean=[[0, 0], [0, 0]], covariance=[together, opposed])
    >>> wh.HMM([[0.9, 0.1], [0.1, 0.9]], emission).viterbi([[1, 1], [-2, -2], [1, -1]]).states.tolist()
    [0, 0, 1]
    """

    mean: FloatArray
    covariance: FloatArray
    support = REAL
    _public = (*Emission._public, "means")
    statistics_type = CrossMoments
    can_merge = True

    def __init__(self, mean: ArrayLike, covariance: ArrayLike) -> None:
        mean, covariance = checked_mean_and_matrices(mean, covariance, ("mean", "covariance"), type(self).__name__)
        vars(self).update(mean=mean, covariance=covariance, n_states=len(mean), channels=mean.shape[1])

    @classmethod
    def unchecked(cls, mean: FloatArray, covariance: FloatArray) -> Self:
        """Return the emission with these parameters, which a fit may have left invalid."""
        sizes = {"n_states": len(mean), "channels": mean.shape[1]}
        return object.__new__(cls)._twin({"mean": mean, "covariance": covariance} | sizes)

    @property
    def entries(self) -> int:
        return self.covariance.size

    def with_formulas(self, formulas: Formulas) -> Emission:
        return FAMILIES["regression"].of_mean(self, formulas)  # type: ignore[attr-defined]

    @cached_property
    def factors(self) -> tuple[FloatArray, FloatArray, FloatArray]:
        """The inverse of the Cholesky factor, the precision, and the log-density at the mean."""
        root = np.linalg.cholesky(self.covariance)
        pivots = root.diagonal(axis1=1, axis2=2)[:, :, None]
        whitening = triangular_inverse(root)
        peak = -np.log(pivots * math.sqrt(2 * math.pi)).sum(axis=(1, 2))
        return whitening, whitening.mT @ whitening, peak

    @cached_property
    def scorer(self) -> Scorer:
        return normal_scorer(self.mean, *self.factors)

    @cached_property
    def _marginals(self) -> Gaussian:
        return Gaussian(self.mean, np.sqrt(self.covariance.diagonal(axis1=1, axis2=2)))

    def draw(self, states: IntArray, random: np.random.Generator) -> Array:
        return self.mean[states] + correlated_noise(np.linalg.cholesky(self.covariance), states, random)

    def means(self) -> FloatArray:
        return self.mean

    def cumulative(self, data: Data) -> tuple[FloatArray, FloatArray]:
        return self._marginals.cumulative(data)

    def predictive(self, probabilities: FloatArray, data: Data) -> Distribution:
        return self._marginals.predictive(probabilities, data)

    def weighted_sum(self, weights: FloatArray) -> Gaussian:
        return Gaussian(self.mean @ weights, np.sqrt(self.covariance @ weights @ weights))

    @classmethod
    def initialise(cls, data: Data, states: int) -> MultivariateGaussian:
        check_size(states, len(data.levels), cls.__name__)
        check_support(data, REAL, cls.__name__)
        mean, spread = moments_of(data, data.numbers())
        return cls(np.tile(mean, (states, 1)), np.diag(spread**2))

    def prepare(self, data: Data) -> Training:
        training = Training.of_measurements(data, super().prepare(data).values, (self.channels,))
        if not data.is_fragment:
            # A row that is vast in several channels would make them look collinear.
            values, unit = training.values, training.unit
            usual = values[~vast_rows(values, unit)] if (unit < training.spread).any() else values
            check_rank(data, usual if len(usual) > self.channels else values, unit)
        return training

    def parameters(self, training: Training) -> dict[str, Parameter]:
        low = np.maximum((training.floor / training.unit) ** 2, _LEAST_VARIANCE)
        return {
            "mean": Parameter(self.mean, REAL, training.unit),
            "covariance": Parameter(self.covariance, COVARIANCE, training.unit, low, collapses=True),
        }

    def repeated(self, count: int) -> Self:
        return self._twin({"n_states": count * len(self.mean)})

    def accumulator(self, training: Training) -> Accumulator:
        return Accumulator(self.scorer, training.values, len(self.mean) * (self.channels + 1) ** 2)

    def statistics(self, training: Training, sums: FloatArray, posterior: FloatArray) -> CrossMoments:
        sums = sums.reshape(len(self.mean), self.channels + 1, -1)
        return CrossMoments(self.mean, sums[:, :1, 0], sums[:, 1:, 0], mirrored(sums[:, 1:, 1:]))

    def moments_of(self, y: FloatArray, weights: FloatArray) -> CrossMoments:
        """Return the statistics of rows with these (rows, states) weights."""
        scorer, _, size, _ = self.accumulator(training := Training(y))
        return self.statistics(training, row_statistics(scorer, y, weights, size), weights)

    def merge(self, parts: Sequence[CrossMoments], weights: Sequence[float], keep_rows: bool = False) -> CrossMoments:
        return CrossMoments.merged(parts, weights)

    def q_function(self, statistics: CrossMoments) -> FloatArray:
        _, precision, peak = self.factors
        return statistics.weight[:, 0] * peak - (precision * statistics.scatter_about(self.mean)).sum(axis=(1, 2)) / 2

    def m_step(self, statistics: CrossMoments, update: Update) -> dict[str, FloatArray] | None:
        return self.m_step_given(statistics, statistics.weight, update, ("mean", "covariance"))

    def m_step_given(
        self, statistics: CrossMoments, rows: FloatArray, update: Update, names: tuple[str, str]
    ) -> dict[str, FloatArray] | None:
        """Take the M-step of the parameters of these `names`, from moments of so many `rows` of unequal precision."""
        block = update.block(names[0])
        # Correlation couples a mean's free entries to those that are held or shared.
        if block.is_shared or not (block.all_free or (block.free == block.free[:, :1]).all()):
            return None
        mean = update.ratio(names[0], statistics.first, statistics.weight, lambda shift: statistics.centre + shift)
        # Sums about a distant centre cancel, and their rounding must not leave a negative variance.
        rounding = _ROUNDING * self.channels * np.eye(self.channels) * statistics.second
        products = statistics.scatter_about(mean) + rounding
        return {names[0]: mean, names[1]: update.ratio(names[1], products, rows[:, None])}

    def gradient(self, statistics: CrossMoments, parameters: Mapping[str, Parameter]) -> dict[str, FloatArray]:
        return self.gradient_given(statistics, statistics.weight)

    def gradient_given(self, statistics: CrossMoments, rows: FloatArray) -> dict[str, FloatArray]:
        """Return the gradient, from moments of so many `rows` of unequal precision."""
        precision = self.factors[1]
        pull = statistics.deviation_from(self.mean)
        excess = statistics.scatter_about(self.mean) - rows[:, None] * self.covariance
        return {"mean": (precision @ pull[..., None])[..., 0], "covariance": precision @ excess @ precision / 2}


def checked_mean_and_matrices(
    mean: ArrayLike, matrices: ArrayLike, names: tuple[str, str], family: str
) -> tuple[FloatArray, FloatArray]:
    """Check a row and a positive definite matrix for each state, which the user knows by these `names`."""
    rows = numbers(
        with_room(mean, "channels"), names[0], REAL, [2], "a row for each state with a column for each channel"
    )
    check_size(*rows.shape, family)  # type: ignore[call-arg]
    given, shape = (
        numbers(matrices, names[1], COVARIANCE, [2, 3], "a matrix, or one for each state"),
        (*rows.shape, rows.shape[1]),
    )
    if given.shape != shape[-given.ndim :]:
        raise ModelError(
            f"{names[0]} has the shape {rows.shape}, so {names[1]} must have {shape} or {shape[1:]}, "
            f"not {given.shape}. For independent channels use {family.removeprefix('Multivariate')}."
        )
    return rows, np.broadcast_to(symmetric_covariances(given, names[1]), shape)


def check_size(states: int, channels: int, family: str) -> None:
    """Refuse more channels than the kernels have room for."""
    if channels > MOST_CHANNELS:
        raise ModelError(
            f"A {family} takes at most {MOST_CHANNELS} channels, not {channels}. "
            f"Use {family.removeprefix('Multivariate')}, or a Joint of smaller groups."
        )
    require_entries(states * channels**2, f"{states:,} covariances of {channels} channels")
