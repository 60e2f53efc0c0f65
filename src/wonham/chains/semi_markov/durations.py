"""How long a visit lasts: one row and then a random count of more, or as a table says."""

from collections.abc import Mapping
from functools import cached_property
from typing import Any, Self

import numpy as np

from wonham.chains.base import TooManyStates
from wonham.common.arrays import Array, FloatArray, IntArray, above_zero
from wonham.emissions import NegativeBinomial, Poisson, Training, Weighted, size_link
from wonham.engine import logarithm
from wonham.errors import ModelError
from wonham.parameters import LAW, Parameter, Update, laws

PATH = "transition.durations"
RAREST = 1e-14  # the share of visits that may outlast the ages that are followed at first
_NEGLIGIBLE = 36  # nats
_MOST_NUMBERS = 2**22
_LEAST_SIZE = 0.05  # of a fitted negative binomial, whose tail lengthens without limit as its size falls
_MOST_SIZE = 1e6
_LEAST_GAIN = 1e-10  # nats
_SIZE = size_link(1.0, _MOST_SIZE)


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

    def _logs(self, ages: IntArray) -> FloatArray:
        means = self.distribution.means()[~self.absorbing]
        count = max(2 * int(ages.max()), 64 + 4 * int(min(means.max(initial=0.0), _MOST_NUMBERS)))
        while count * len(ages) <= _MOST_NUMBERS:
            with np.errstate(all="ignore"):
                logs = self.distribution.log_density(np.arange(float(count))[:, None])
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


def _by_path(by_name: Mapping[str, Any]) -> dict[str, Any]:
    return {f"{PATH}.{name}": value for name, value in by_name.items()}


def durations_of(distribution: Any, absorbing: Array) -> TabulatedDurations | ParametricDurations:
    """Check the user's `durations` argument."""
    if isinstance(distribution, Poisson | NegativeBinomial):
        if distribution.layout != absorbing.shape:
            raise ModelError(
                f"The durations have shape {distribution.layout}; give a number for each of {len(absorbing)} states."
            )
        return ParametricDurations(distribution, absorbing)
    table = laws(
        distribution, "durations", [2], "a Poisson, a NegativeBinomial, or a row of probabilities for each state"
    )
    if len(table) != len(absorbing):
        raise ModelError(f"durations has {len(table)} rows, but jumps has {len(absorbing)} states.")
    return TabulatedDurations(table, absorbing)
