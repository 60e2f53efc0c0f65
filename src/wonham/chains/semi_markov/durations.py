"""How long a visit lasts: one row and then a random count of more, a discretised amount, or as a table says."""

from collections.abc import Mapping
from functools import cached_property
from typing import Any, Self

import numpy as np

from wonham.chains.base import TooManyStates
from wonham.common.arrays import Array, FloatArray, IntArray, above_zero
from wonham.emissions import (
    Gamma,
    LogNormal,
    Measurement,
    NegativeBinomial,
    Poisson,
    Training,
    Weighted,
    outer_products,
    scoring_m_step,
    size_link,
)
from wonham.engine import logarithm
from wonham.errors import ModelError
from wonham.parameters import LAW, POSITIVE, REAL, Parameter, Update, laws

PATH = "transition.durations"
RAREST = 1e-14  # the share of visits that may outlast the ages that are followed at first
_NEGLIGIBLE = 36  # nats
_MOST_NUMBERS = 2**22
_LEAST_SIZE = 0.05  # of a fitted negative binomial, whose tail lengthens without limit as its size falls
_MOST_SIZE = 1e6
_LEAST_GAIN = 1e-10  # nats
_SIZE = size_link(1.0, _MOST_SIZE)
# The limits of a fitted gamma or log-normal, in rows. Within them a visit may be of one length for certain.
_LIMITS = {"shape": (_LEAST_SIZE, _MOST_SIZE), "scale": (1e-6, None), "mean": (0.01, None), "std": (0.01, None)}
_LIMITS |= {"mu": (-5.0, None), "sigma": (1e-3, None)}


def sums_onward(logs: FloatArray) -> FloatArray:
    """Down each column, the logarithm of the sum from each entry on."""
    return np.logaddexp.accumulate(logs[::-1])[::-1]


class Durations:
    """The distribution of each state's visit lengths. An age counts the rows of a visit before the present one.

    A visit to an `absorbing` state is taken to last one row, after which another begins.
    """

    def __init__(self, distribution: Any, absorbing: Array) -> None:
        self.distribution, self.absorbing = distribution, absorbing

    def _logs(self, ages: IntArray) -> FloatArray:
        """The log probability of each duration: [age, state]. It goes past `ages`, until the rest are negligible."""
        raise NotImplementedError

    def levels(self, ages: IntArray) -> FloatArray:
        """Three tables of logarithms, as [level, age, state]. Each is the onward sum of the one before.

        Level 0 is the probability that a visit ends at this age, level 1 the probability that it reaches this age, and
        level 2 the mean number of rows that it has from this age on.
        """
        logs = np.pad(self._logs(ages), ((0, 2), (0, 0)), constant_values=-np.inf)
        logs[:, self.absorbing], logs[0, self.absorbing] = -np.inf, 0.0
        return np.array([logs, reached := sums_onward(logs), sums_onward(reached)])

    @cached_property
    def usual_levels(self) -> FloatArray:
        return self.levels(np.zeros(len(self.absorbing), np.int64))

    @cached_property
    def usual_ages(self) -> IntArray:
        """How many ages of each state cover every visit, or all but the `RAREST`."""
        raise NotImplementedError

    @property
    def are_unbounded(self) -> Array:
        return np.zeros_like(self.absorbing)

    def means(self) -> FloatArray:
        return np.exp(self.usual_levels[2, 0])


class TabulatedDurations(Durations):
    """`distribution[k, d]` is the probability that a visit to k lasts d + 1 rows."""

    def _logs(self, ages: IntArray) -> FloatArray:
        return logarithm(self.distribution.T)

    @cached_property
    def usual_ages(self) -> IntArray:
        return (self.usual_levels[1] > -np.inf).sum(axis=0)

    def parameters(self) -> dict[str, Parameter]:
        return {PATH: Parameter(self.distribution, LAW, held=self.absorbing[:, None])}

    def with_parameters(self, values: Mapping[str, FloatArray], absorbing: Array) -> Self:
        return type(self)(values[PATH], absorbing)

    def finished(self) -> Any:
        return self.distribution

    def m_step(self, counts: FloatArray, update: Update) -> dict[str, FloatArray] | None:
        return {PATH: update.law(PATH, counts[:-2].T)}

    def gradient(self, counts: FloatArray) -> dict[str, FloatArray]:
        return {PATH: counts[:-2].T / above_zero(self.distribution)}

    def started(self, stays: FloatArray, visits: FloatArray, update: Update) -> dict[str, FloatArray]:
        return {PATH: update.law(PATH, (stays / (stays + visits))[:, None] ** np.arange(self.distribution.shape[1]))}


class ParametricDurations(Durations):
    """`distribution` is that of the number of rows after the first."""

    def _first_logs(self, count: int) -> FloatArray:
        """The log probabilities of the `count` shortest durations."""
        return self.distribution.log_density(np.arange(float(count))[:, None])

    def _logs(self, ages: IntArray) -> FloatArray:
        means = self.distribution.means()[~self.absorbing]
        count = max(2 * int(ages.max()), 64 + 4 * int(min(means.max(initial=0.0), _MOST_NUMBERS)))
        while count * len(ages) <= _MOST_NUMBERS:
            with np.errstate(all="ignore"):
                logs = self._first_logs(count)
            last = np.minimum(np.log(RAREST), sums_onward(logs)[ages + 1, np.arange(len(ages))])
            if ((logs[-1] <= last - _NEGLIGIBLE) | self.absorbing).all():
                return logs
            count *= 2
        raise TooManyStates(
            f"Visits that last {means.max() + 1:,.6g} rows on average, and vary so much, are too long to follow."
        )

    @cached_property
    def usual_ages(self) -> IntArray:
        ages = (self.usual_levels[1] > np.log(RAREST)).sum(axis=0)
        # Rounding up lets most passes of a fit use the same pattern of moves.
        return np.where(self.are_unbounded, ages // 8 * 8 + 8, 1)

    @property
    def are_unbounded(self) -> Array:
        return (self.distribution.means() > 0) & ~self.absorbing

    def _by_name(self) -> dict[str, Parameter]:
        parameters = self.distribution.parameters(Training(np.empty((0, 1))))
        if size := parameters.get("size"):
            parameters["size"] = size._replace(low=np.minimum(size.values, _LEAST_SIZE), high=_MOST_SIZE, link=_SIZE)
        return {name: entry._replace(held=self.absorbing) for name, entry in parameters.items()}

    def parameters(self) -> dict[str, Parameter]:
        return _by_path(self._by_name())

    def with_parameters(self, values: Mapping[str, FloatArray], absorbing: Array) -> Self:
        by_name = {name: values[f"{PATH}.{name}"] for name in self.distribution.domains}
        return type(self)(self.distribution.with_parameters(by_name), absorbing)

    def finished(self) -> Any:
        return self.distribution.checked()

    def _visits(self, counts: FloatArray) -> Weighted:
        ages = np.flatnonzero((np.abs(counts) > 1e-18).any(axis=1))
        return Weighted(ages[:, None].astype(np.float64), counts[ages])

    def m_step(self, counts: FloatArray, update: Update) -> dict[str, FloatArray] | None:
        values = self.distribution.m_step(self._visits(counts), update.within(PATH))
        return None if values is None else _by_path(values)

    def lengthened(self, values: dict[str, FloatArray], visits: FloatArray, update: Update) -> dict[str, FloatArray]:
        """The M-step's `values`, doubled for as long as that is likelier in states whose visits hardly ever end.

        The M-step fills in how a censored visit would have gone on, from the present durations. Where nearly all visits
        are censored it therefore barely moves, so the doubling is judged by the visits as they were seen. `visits` is
        [ended or cut off, age, state].
        """
        ended, cut_off = visits.sum(axis=1)
        if not (is_open := (ended < 0.5 * np.minimum(cut_off, 1.0)) & ~self.absorbing).any():
            return values
        blocks = {path: update.block(path) for path in values}
        if any(block.is_shared or block.pseudocounts is not None for block in blocks.values()):
            return values

        def log_likelihoods(trial: dict[str, FloatArray]) -> FloatArray:
            with np.errstate(all="ignore"):
                ends = self.with_parameters(trial, self.absorbing).distribution.log_density(
                    np.arange(1.0 * len(visits[0]))[:, None]
                )
                reaches = np.log1p(-np.minimum(np.exp(ends).cumsum(axis=0) - np.exp(ends), 1.0))
                return np.where(visits > 0, visits * np.array([ends, reaches]), 0.0).sum(axis=(0, 1))

        longest, best = values, log_likelihoods(values)
        while (is_open := is_open & (best < -_LEAST_GAIN) & (best > -np.inf)).any():
            # A size grows faster than the mean, or the tail would lengthen and be costly to follow.
            factors = {path: np.where(is_open, 16.0 if path.endswith(".size") else 2.0, 1.0) for path in values}
            longer = {path: block.settled(longest[path] * factors[path]) for path, block in blocks.items()}
            before, best = best, log_likelihoods(longer)
            is_open &= best > before + _LEAST_GAIN
            longest = {path: np.where(is_open, longer[path], longest[path]) for path in values}
        try:
            if any((longest[path] != values[path]).any() for path in values):
                _ = self.with_parameters(longest, self.absorbing).usual_ages
        except TooManyStates:
            return values
        return longest

    def gradient(self, counts: FloatArray) -> dict[str, FloatArray]:
        return _by_path(self.distribution.gradient(self._visits(counts), self._by_name()))

    def started(self, stays: FloatArray, visits: FloatArray, update: Update) -> dict[str, FloatArray]:
        path = f"{PATH}.{next(iter(self.distribution.domains))}"
        return {path: update.ratio(path, stays, visits)}


class DiscretisedDurations(ParametricDurations):
    """A visit lasts 1, 2, 3, ... rows with probabilities in proportion to the density of `distribution` there."""

    def _first_logs(self, count: int) -> FloatArray:
        logs = self.distribution.log_density(np.arange(1.0, count + 1)[:, None])
        logs -= logs.max(axis=0)
        return logs - np.log(np.exp(logs).sum(axis=0))

    @property
    def are_unbounded(self) -> Array:
        return ~self.absorbing

    def _by_name(self) -> dict[str, Parameter]:
        return {
            name: Parameter(
                getattr(self.distribution, name),
                REAL if name == "mu" else POSITIVE,
                1.0,
                *_LIMITS[name],
                held=self.absorbing,
            )
            for name in self.distribution.domains
        }

    def _measured(self, counts: FloatArray) -> Measurement:
        """The Q function of the expected `counts` of each duration, with its gradient and the information."""
        logs = self._first_logs(len(counts))
        lengths = 1.0 + np.flatnonzero(((logs > 2 * np.log(RAREST)) | (np.abs(counts) > 1e-18)).any(axis=1))
        logs, counts = (table[lengths.astype(np.intp) - 1] for table in (logs, counts))
        derivatives = np.stack(list(self.distribution.derivatives(lengths[:, None]).values()), axis=-1)
        derivatives -= np.einsum("dk,dki->ki", probabilities := np.exp(logs), derivatives)
        information = outer_products(probabilities * counts.sum(axis=0), derivatives)
        return (counts * logs).sum(axis=0), np.einsum("dk,dki->ki", counts, derivatives), information

    def m_step(self, counts: FloatArray, update: Update) -> dict[str, FloatArray] | None:
        def measure(values: dict[str, FloatArray]) -> Measurement:
            trial = type(self)(self.distribution.with_parameters(values), self.absorbing)
            objective, gradient, information = trial._measured(counts)
            # The table was made long enough for the present durations, and shows nothing of much longer ones.
            is_covered = trial.distribution.cdf(np.full(1, len(counts) * 1.0)) > 1 - RAREST
            return np.where(is_covered, objective, -np.inf), gradient, information

        values = scoring_m_step(self.distribution.arguments(), measure, update.within(PATH))
        return None if values is None else _by_path(values)

    def lengthened(self, values: dict[str, FloatArray], visits: FloatArray, update: Update) -> dict[str, FloatArray]:
        return values

    def gradient(self, counts: FloatArray) -> dict[str, FloatArray]:
        return _by_path(dict(zip(self.distribution.domains, self._measured(counts)[1].T, strict=True)))

    def started(self, stays: FloatArray, visits: FloatArray, update: Update) -> dict[str, FloatArray]:
        guessed = _about(type(self.distribution), 1 + stays / visits).parameterised(self.distribution.domains)
        return {path: update.block(path).settled(values) for path, values in _by_path(guessed.arguments()).items()}


def _about(family: Any, means: FloatArray) -> Any:
    """A gamma or a log-normal distribution of these means, with a moderate spread."""
    return family(**family.guess(means, means / 2))


def initial_durations(family: Any, states: int) -> Any:
    """The durations that a search starts from."""
    means = np.full(states, 5.0)
    if family is Poisson or family is NegativeBinomial:
        return Poisson(means) if family is Poisson else NegativeBinomial(means, 2.0)
    if family is Gamma or family is LogNormal:
        return _about(family, 1 + means)
    raise ModelError(f'durations is {family!r:.60}; it must be NegativeBinomial, Poisson, Gamma, LogNormal or "table".')


def _by_path(by_name: Mapping[str, Any]) -> dict[str, Any]:
    return {f"{PATH}.{name}": value for name, value in by_name.items()}


def durations_of(distribution: Any, absorbing: Array) -> TabulatedDurations | ParametricDurations:
    """Check the user's `durations` argument."""
    if isinstance(distribution, Poisson | NegativeBinomial | Gamma | LogNormal):
        if distribution.layout != absorbing.shape:
            raise ModelError(
                f"The durations have shape {distribution.layout}; give a number for each of {len(absorbing)} states."
            )
        kind = DiscretisedDurations if distribution.support is POSITIVE else ParametricDurations
        return kind(distribution, absorbing)
    table = laws(
        distribution,
        "durations",
        [2],
        "a Poisson, NegativeBinomial, Gamma or LogNormal, or a row of probabilities for each state",
    )
    if len(table) != len(absorbing):
        raise ModelError(f"durations has {len(table)} rows, but jumps has {len(absorbing)} states.")
    return TabulatedDurations(table, absorbing)
