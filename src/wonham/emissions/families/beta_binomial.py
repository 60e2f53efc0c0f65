"""Successes in trials, varying more than a binomial's."""

from typing import Annotated, Any

import numpy as np

from wonham.common.arrays import Array, FloatArray, above_zero
from wonham.emissions.families.negative_binomial import log_negative_binomial, size_link
from wonham.emissions.families.trials import OverTrials
from wonham.emissions.family import Probability, Shape
from wonham.emissions.numerics import digamma_gap, log_ratio
from wonham.emissions.scoring import Measurement, outer_products, scoring_m_step
from wonham.emissions.training import NO_WEIGHT, Training, Weighted
from wonham.errors import ModelError
from wonham.parameters import COUNT, POSITIVE, Parameter, Update

_SIZES = 1e-6, 1e10  # the limits of a fit; at the upper one the distribution is as good as binomial
_MOST_TERMS = 10**5  # of the sum that is the distribution function


class BetaBinomial(OverTrials):
    """Successes in n trials that vary more than a binomial's, as read counts do.

    Each row's chance of a success is drawn from a beta distribution with a = probability * size and
    b = (1 - probability) * size. The variance is the binomial's times (n + size) / (1 + size).

    Parameters
    ----------
    probability : array_like of shape (states,) or (states, channels)
        The mean chance that a trial succeeds.
    size : array_like of the same shape
        Above 0. As it grows, the distribution nears a binomial's.
    trials : int, array_like, str or list of str
        The number of trials, n, or the name of the input that holds each row's own, as for `Binomial`.

    Notes
    -----
    `wonham.fit` needs the trials, as in `BetaBinomial.of(trials="depth")`.

    Examples
    --------
    >>> model = wh.HMM([[0.9, 0.1], [0.1, 0.9]], wh.BetaBinomial([0.5, 0.9], size=20, trials="depth"))
    >>> model.viterbi(wh.Data([6, 19, 28, 9], inputs={"depth": [11, 45, 30, 9]})).states.tolist()
    [0, 0, 1, 1]
    """

    probability: Probability
    size: Shape
    trials: Annotated[Any, COUNT]

    @property
    def _shares(self) -> tuple[FloatArray, FloatArray]:
        """The chances of a success and of a failure, kept just above 0."""
        return np.maximum(self.probability, 1e-200), np.maximum(1 - self.probability, 1e-200)

    def log_density(self, y: FloatArray) -> FloatArray:
        """Take it as a negative binomial count given its sum with another, in which no large terms cancel."""
        trials, (p, q) = self._numeric_trials(), self._shares
        logs = log_negative_binomial(y, trials * self.probability, p * self.size)
        logs = logs + log_negative_binomial(np.maximum(trials - y, 0.0), trials * (1 - self.probability), q * self.size)
        return np.where(y <= trials, logs - log_negative_binomial(trials, trials, self.size), -np.inf)

    def derivatives(self, y: FloatArray) -> dict[str, FloatArray]:
        trials, size, (p, q) = self._numeric_trials(), self.size, self._shares
        common, along, excesses = digamma_gap(size) - digamma_gap(trials + size), [], []
        for count, share in (y, p), (np.maximum(trials - y, 0.0), q):
            whole, shape = share * (trials + size), share * size
            excesses.append((count - trials * share) / whole)
            along.append(
                digamma_gap(count + shape)
                - digamma_gap(shape)
                + common
                + log_ratio((count + shape) / whole, excesses[-1])
            )
        # The excesses' shares add up to 0, and taking them away leaves nothing to cancel for a large size.
        return {
            "probability": size * (along[0] - along[1]),
            "size": p * (along[0] - excesses[0]) + q * (along[1] - excesses[1]),
        }

    def sample(self, random: np.random.Generator) -> Array:
        p, q = self._shares
        return np.asarray(random.binomial(np.int64(self._numeric_trials()), random.beta(p * self.size, q * self.size)))

    def cdf(self, y: FloatArray) -> FloatArray:
        """Add up the probabilities, each from the one before."""
        trials, (p, q) = self._numeric_trials(), self._shares
        a, b, terms = p * self.size, q * self.size, int(np.where(y < trials, y + 1, 0).max(initial=0))
        if terms > _MOST_TERMS:
            raise ModelError(f"A BetaBinomial has quantiles and residuals for at most {_MOST_TERMS:,} trials.")
        total = np.zeros(np.broadcast_shapes(np.shape(y), np.shape(trials), a.shape))
        with np.errstate(all="ignore"):
            logs = self._twin({"probability": np.minimum(p, 1 - 1e-16)}).log_density(np.zeros(()))
            for count in range(terms):
                total += np.where(count <= y, np.exp(logs), 0.0)
                logs = logs + np.log(
                    (trials - count)
                    * (count + a)
                    / ((count + 1) * np.maximum(trials - count - 1 + b, 1e-16 * self.size))
                )
        return np.where(y < trials, np.minimum(total, 1.0), 1.0)

    def means(self) -> FloatArray:
        return self._numeric_trials() * self.probability

    def variances(self) -> FloatArray:
        return self.means() * (1 - self.probability) * (self.trials + self.size) / (1 + self.size)

    @classmethod
    def guess(cls, mean: FloatArray, spread: FloatArray) -> dict[str, Any]:
        return {"probability": 0.5, "size": 10.0}

    def parameters(self, training: Training) -> dict[str, Parameter]:
        size = Parameter(self.size, POSITIVE, 1.0, *_SIZES, link=size_link(10.0, _SIZES[1]))
        return super().parameters(training) | {"size": size}

    def m_step_from_rows(self, rows: Weighted, update: Update) -> dict[str, FloatArray] | None:
        weights = np.where(rows.weights > NO_WEIGHT, rows.weights, 0.0)

        def measure(values: dict[str, FloatArray]) -> Measurement:
            family = self.with_parameters(values)
            derivatives = np.stack(list(family.derivatives(rows.y).values()), axis=-1)
            gradient = np.einsum("n...,n...i->...i", weights, derivatives)
            # Far from the optimum, the mean derivative would pass for information and shorten the step.
            derivatives -= gradient / above_zero(weights.sum(axis=0))[..., None]
            return rows.total(family.log_density(rows.y)), gradient, outer_products(weights, derivatives)

        return scoring_m_step({"probability": self.probability, "size": self.size}, measure, update)
