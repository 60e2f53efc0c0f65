"""Any family, with extra zeros."""

import math
from collections.abc import Collection, Mapping, Sequence
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike

from wonham.common.arrays import Array, FloatArray, above_zero
from wonham.data import Data
from wonham.emissions.base import Emission, ScoredInPlace, initial_emission
from wonham.emissions.description import ChannelDescription, Description
from wonham.emissions.family import Family
from wonham.emissions.numerics import by_state, weighted_sum
from wonham.emissions.training import Accumulator, Training, Weighted
from wonham.engine import Scorer, logarithm
from wonham.engine.simd import Callback, Floats, Vectors, across_sum, call, inline, scratch, splat, where
from wonham.errors import DataError, ModelError
from wonham.parameters import COUNT, POSITIVE, PROBABILITY, Domain, Parameter, Update

_MOST_CHANNELS = 256  # for the compiled scorer, which copies a tile of them to the stack


@inline
def _blank_zeros(observed: Vectors, count: int, copy: Vectors) -> None:
    for at in range(count):
        copy[at] = where(observed[at] == 0.0, math.nan, observed[at])


@Callback
def _score(parameters: Floats, observed: Vectors, steps: int, states: int, channels: int, scores: Vectors) -> None:
    """The parameters are the family's two callbacks, each entry's log(zero) and log(1 - zero), and the family's own."""
    drawn, logs = scratch(steps * channels), parameters[2:]
    _blank_zeros(observed, steps * channels, drawn)
    call(int(parameters[0]), logs[2 * states * channels :], drawn, steps, states, channels, scores)
    for state in range(states):
        for step in range(steps):
            total = scores[step * states + state]
            for channel in range(channels):
                y, pair = observed[channel * steps + step], logs[2 * (state * channels + channel) :]
                total += where(y == y, where(y == 0.0, pair[0], pair[1]), 0.0)
            scores[step * states + state] = total


@Callback
def _accumulate(
    parameters: Floats, observed: Vectors, steps: int, states: int, channels: int, posterior: Vectors, sums: Floats
) -> None:
    """The sums are each entry's weight of zeros and of other values, and then the family's own."""
    drawn, size = scratch(steps * channels), 2 * states * channels
    _blank_zeros(observed, steps * channels, drawn)
    for state in range(states):
        for channel in range(channels):
            zeros = others = splat(0.0)
            for step in range(steps):
                at, weight = channel * steps + step, posterior[step * states + state]
                zeros += where(observed[at] == 0.0, weight, 0.0)
                others += where(drawn[at] == drawn[at], weight, 0.0)
            sums[2 * (state * channels + channel)] += across_sum(zeros)
            sums[2 * (state * channels + channel) + 1] += across_sum(others)
    if len(sums) > size:
        call(int(parameters[1]), parameters[2 + size :], drawn, steps, states, channels, posterior, sums[size:])


class _Statistics(NamedTuple):
    """The statistics around a compiled family. Around any other they are the weighted rows, or a table of counts."""

    drawn: Any  # the family's statistics, of the rows that are no extra zero
    zeros: FloatArray  # the weight of the extra zeros
    others: FloatArray


def _checked(emission: Any) -> Family:
    if not isinstance(emission, Family) or "zero" in emission.domains:
        raise ModelError(f"ZeroInflated takes a family of single numbers, such as Poisson, not {emission!r:.60}.")
    if emission.inputs or emission.describe().symbols:
        raise ModelError(f"ZeroInflated cannot take a {type(emission).__name__} that reads inputs or emits symbols.")
    return emission


def _or_zero(support: Domain) -> Domain:
    if support.contains(np.zeros(())):
        return support
    return Domain(f"0 or {support.description}", lambda y: (y == 0) | support.contains(y))


def _without_zeros(data: Data) -> Data:
    values = data.numbers()
    return data.replaced(values=np.where(values == 0, np.nan, values), levels=(None,) * values.shape[1])


class ZeroInflated(Family):
    """Any family with extra zeros: y is 0 with probability `zero`, and otherwise a draw from `emission`.

    A family of counts also makes zeros itself. With a continuous family, every exact zero is an extra one. The family's
    parameters are attributes here too, and keep their paths, such as "emission.rate".

    Parameters
    ----------
    emission : Family
        A distribution over one number, with its parameters.
    zero : float or array_like with the shape of those parameters
        The probability of an extra zero.

    Notes
    -----
    `wonham.fit` needs the family, as in `ZeroInflated.of(Poisson)`.

    Examples
    --------
    >>> wh.ZeroInflated(wh.Poisson(rate=[2, 10]), zero=[0.5, 0.1]).means()
    array([1., 9.])
    """

    zero: FloatArray
    _template: Family

    def __init__(self, emission: Family, zero: ArrayLike) -> None:
        inner = _checked(Emission.from_document(emission) if isinstance(emission, dict) else emission)
        vars(self).update(_template=inner, _public=(*self._public, *inner.domains))
        vars(self).update(support=_or_zero(inner.support), domains=inner.domains | {"zero": PROBABILITY})
        self._take({name: getattr(inner, name) for name in inner.domains} | {"zero": zero})

    @cached_property
    def emission(self) -> Family:
        """The family without the extra zeros.

        Examples
        --------
        >>> wh.ZeroInflated(wh.Poisson([2, 10]), zero=0.5).emission.rate
        array([ 2., 10.])
        """
        return self._template.laid_out({name: getattr(self, name) for name in self._template.domains})

    def log_density(self, y: FloatArray) -> FloatArray:
        drawn = np.log1p(-self.zero) + self.emission.log_density(y)
        at_zero = np.log(self.zero)
        return np.where(y == 0, np.logaddexp(at_zero, drawn) if self.support is COUNT else at_zero, drawn)

    def _extra(self, y: FloatArray) -> FloatArray:
        """Return the probability that y is an extra zero."""
        if self.support is not COUNT:
            return (y == 0) * 1.0
        with np.errstate(all="ignore"):
            return (y == 0) * np.nan_to_num(np.exp(np.log(self.zero) - self.log_density(np.zeros(()))))

    def derivatives(self, y: FloatArray) -> dict[str, FloatArray]:
        extra = self._extra(y)
        with np.errstate(all="ignore"):
            drawn = {
                name: np.where(extra < 1, (1 - extra) * terms, 0.0)
                for name, terms in self.emission.derivatives(y).items()
            }
        return drawn | {"zero": self._along_zero(extra, 1 - extra)}

    def _along_zero(self, zeros: FloatArray, others: FloatArray) -> FloatArray:
        return zeros / above_zero(self.zero) - others / above_zero(1 - self.zero)

    @property
    def _is_compiled(self) -> bool:
        return isinstance(self._template, ScoredInPlace) and self.channels <= _MOST_CHANNELS

    def _around(self, inner: Scorer) -> Scorer:
        """Add the zeros to the family's compiled scorer."""
        logs = logarithm(np.stack([self.zero, 1 - self.zero], axis=-1))
        parameters = np.concatenate([[inner.score, inner.accumulate], logs, inner.parameters], axis=None)
        return Scorer(_score.address, parameters, False, _accumulate.address)

    @cached_property
    def _live(self) -> tuple[Scorer, None] | None:
        inner = self.emission.live() if self._is_compiled else None
        return inner and (self._around(inner[0]), None)

    def live(self) -> tuple[Scorer, None] | None:
        return self._live or super().live()

    def reads_in_place(self, data: Data) -> bool:
        return self.emission.reads_in_place(data) if self._is_compiled else super().reads_in_place(data)

    def evidence(self, data: Data, logs: bool) -> tuple[Scorer, Array]:
        if self._live is None:
            return super().evidence(data, logs)
        return self._live[0], self.emission.evidence(data, logs)[1]

    def sample(self, random: np.random.Generator) -> Array:
        return np.where(random.random(self.layout) < self.zero, 0, self.emission.sample(random))

    def cdf(self, y: FloatArray) -> FloatArray:
        return self.zero * (y >= 0) + (1 - self.zero) * self.emission.cdf(y)

    def cdf_below(self, y: FloatArray, upto: FloatArray) -> FloatArray:
        return self.cdf(y - 1) if self.support is COUNT else np.where(y > 0, upto, upto - self.zero * (y == 0))

    def means(self) -> FloatArray:
        return (1 - self.zero) * self.emission.means()

    def check(self, data: Data) -> None:
        self.emission.check(_without_zeros(data))

    def describe(self) -> Description:
        is_count = self.support is COUNT
        return Description([ChannelDescription(is_count=is_count, has_zero_mass=not is_count)] * self.channels)

    def document(self) -> dict[str, Any]:
        return super().document() | {"emission": self.emission.document()}

    @classmethod
    def initialise(cls, data: Data, states: int, emission: Any = None) -> Self:  # type: ignore[override]
        if emission is None:
            raise ModelError("Say which family has the extra zeros, as in ZeroInflated.of(Poisson).")
        if (data.numbers() == 0).any() and not np.nan_to_num(data.numbers()).any(axis=0).all():
            raise DataError("A column holds nothing but zeros, so what else it might hold cannot be learnt.")
        inner = _checked(initial_emission(emission, _without_zeros(data), states))
        share = np.clip((data.numbers() == 0).mean(axis=0), 0.01, 0.99).reshape(inner.layout[1:])
        if inner.support is COUNT:  # the family makes some of the zeros itself
            share = share / 2
        return cls(inner, np.broadcast_to(share, inner.layout))

    def prepare(self, data: Data) -> Training:
        return super().prepare(data)._replace(extra=self.emission.prepare(_without_zeros(data)))

    def parameters(self, training: Training) -> dict[str, Parameter]:
        return self.emission.parameters(training.extra) | {"zero": Parameter(self.zero, PROBABILITY)}

    def parameterised(self, paths: Collection[str]) -> Self:
        inner = self.emission.parameterised(paths)
        return self if inner is self.emission else type(self)(inner, self.zero)

    def accumulator(self, training: Training) -> Accumulator:
        if not self._is_compiled:
            return super().accumulator(training)
        scorer, _, size, wants_posterior = self.emission.accumulator(training.extra)
        return Accumulator(self._around(scorer), training.values, 2 * self.zero.size + size, wants_posterior)

    def statistics(self, training: Training, sums: FloatArray, posterior: FloatArray) -> Any:
        if not self._is_compiled:
            return super().statistics(training, sums, posterior)
        weights, size = sums[: 2 * self.zero.size].reshape(*self.layout, 2), 2 * self.zero.size
        return _Statistics(
            self.emission.statistics(training.extra, sums[size:], posterior), weights[..., 0], weights[..., 1]
        )

    def _split(self, rows: Weighted) -> _Statistics:
        """Share each row's weight between the extra zeros and the family."""
        y, extra = rows.y, self._extra(rows.y)
        drawn = Weighted(y, rows.weights * (1 - extra))
        if self.support is not COUNT:  # a zero may be outside the family's range
            drawn = drawn._replace(y=np.where(y == 0, np.max(y, axis=0, where=y != 0, initial=-np.inf), y))
        return _Statistics(self.emission.statistics_of(drawn), rows.total(extra), drawn.total())

    def q_function(self, statistics: Any) -> FloatArray:
        if not self._is_compiled:
            return super().q_function(statistics)
        drawn, zeros, others = statistics
        of_zeros = zeros * np.log(above_zero(self.zero)) + others * np.log(above_zero(1 - self.zero))
        return self.emission.q_function(drawn) + by_state(of_zeros)

    def m_step(self, statistics: Any, update: Update) -> dict[str, FloatArray] | None:
        drawn, zeros, others = statistics if self._is_compiled else self._split(statistics)
        values = self.emission.m_step(drawn, update)
        return values and values | {"zero": update.ratio("zero", zeros, zeros + others)}

    def gradient(self, statistics: Any, parameters: Mapping[str, Parameter]) -> dict[str, FloatArray]:
        statistics = statistics if self._is_compiled else self._split(statistics)
        inner = {name: parameter for name, parameter in parameters.items() if name != "zero"}
        return self.emission.gradient(statistics.drawn, inner) | {"zero": self._along_zero(*statistics[1:])}

    @property
    def keeps_rows(self) -> bool:
        return self._template.keeps_rows or not self._is_compiled

    @property
    def can_merge(self) -> bool:
        return self._template.can_merge if self._is_compiled else self.support is COUNT

    def merge(self, parts: Sequence[Any], weights: Sequence[float], keep_rows: bool = False) -> Any:
        if not self._is_compiled or self.unmergeable(keep_rows):
            return super().merge(parts, weights, keep_rows)
        drawn, zeros, others = zip(*parts, strict=True)
        merged = self.emission.merge(drawn, weights, keep_rows)
        return _Statistics(merged, weighted_sum(zeros, weights), weighted_sum(others, weights))

    def statistics_from_arrays(self, arrays: Any) -> Any:
        if len(arrays) == len(Weighted._fields):
            return self._split(Weighted(*arrays)) if self._is_compiled else Weighted(*arrays)
        return _Statistics(self.emission.statistics_from_arrays(arrays[0]), *arrays[1:])

    def finished(self, training: Training, statistics: Any) -> Self:
        return type(self)(self.emission.checked(), self.zero)

    def features(self, training: Training) -> FloatArray:
        values = super().features(training)
        return np.sqrt(values) if self.emission.support is POSITIVE else values
