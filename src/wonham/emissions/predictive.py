"""Predictive distributions: what an emission says of the observation at each of some rows, a channel at a time.

Arrays are (rows, *shape), where `shape` is () or (channels,). An array of values `y` may have further axes in front.
"""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from functools import cached_property
from typing import Any, NamedTuple, NoReturn

import numpy as np

from wonham.common.arrays import Array, FloatArray, IntArray, above_zero
from wonham.emissions.numerics import correlated_noise
from wonham.errors import ModelError
from wonham.parameters import COUNT, wrapped

_SIGN, _FARTHEST = np.int64(-(2**63)), 1e300
_LANDMARKS = np.array([1e-15, 1e-3, 0.5, 1 - 1e-3, 1 - 1e-14])  # levels that show where a component's mass lies
_NODES = np.linspace(-3, 3, 73)  # of the tanh-sinh rule
_MOST_TERMS = 4096  # of a sum over counts, beyond which it takes strides
_MOST_SCENARIOS, _FEWEST_SCENARIOS, _MOST_NUMBERS = 2**19, 10_000, 2**26
_USUAL_NUMBERS, _DRAWN_AT_ONCE = 2**24, 2**22
_NO_DIRECTION = 1e-12


def _flipped(bits: Array) -> Array:
    """Map a double's bits to an integer that sorts as the double does. The map is its own inverse."""
    return np.where(bits < 0, _SIGN - bits, bits)


def least_reaching(cdf: Callable[[FloatArray], FloatArray], levels: FloatArray, shape: tuple[int, ...]) -> FloatArray:
    """Find the (levels, *shape) least values at which distribution functions reach the levels, or NaN if none does.

    Bisecting the doubles' bit patterns needs no bracket, whatever the units, and ends on the exact double.
    """
    low, high = (_flipped(np.full((len(levels), *shape), bound).view(np.int64)) for bound in (-_FARTHEST, _FARTHEST))
    levels = levels.reshape(-1, *[1] * len(shape))
    for _ in range(64):
        middle = (low >> 1) + (high >> 1) + (low & high & 1)
        reached = cdf(_flipped(middle).view(np.float64)) >= levels
        low, high = np.where(reached, low, middle), np.where(reached, middle, high)
    return np.where(np.abs(found := _flipped(high).view(np.float64)) < _FARTHEST * (1 - 1e-9), found, np.nan)


class Distribution:
    """The distribution of each row's observation. A subclass gives the first four methods, and the rest follow.

    Those four are linear in the distribution, so that a mixture is a sum of parts whose masses are below 1.
    """

    rows: int
    shape: tuple[int, ...]
    name = "This"  # of the emission, for messages
    is_normal = False  # given the state

    def refuse(self, what: str) -> NoReturn:
        raise ModelError(f"{self.name} emission's forecast has no {what}.")

    def means(self) -> FloatArray:
        self.refuse("mean")

    def squares(self, centre: FloatArray) -> FloatArray:
        """Return the mean of (Y - centre) ** 2."""
        self.refuse("standard deviation")

    def cdf(self, y: FloatArray) -> FloatArray:
        self.refuse("quantiles")

    def shortfall_below(self, y: FloatArray) -> FloatArray:
        """Return the mean of max(y - Y, 0)."""
        self.refuse("expected shortfall")

    def variances(self) -> FloatArray:
        return self.squares(self.means())

    def quantiles(self, levels: FloatArray) -> FloatArray:
        """Return the quantiles, with a first axis of levels."""
        return least_reaching(self.cdf, levels, (self.rows, *self.shape))

    def shortfalls(self, levels: FloatArray) -> FloatArray:
        """Return the mean of each level's share of lowest outcomes, with a first axis of levels."""
        quantiles = self.quantiles(levels)
        return quantiles - self.shortfall_below(quantiles) / levels.reshape(-1, *[1] * (quantiles.ndim - 1))

    def sample(self, states: IntArray, random: np.random.Generator) -> Array:
        """Draw a value for each row, given its state."""
        self.refuse("samples")


class Mixed(Distribution):
    """A mixture of components, such as the states of a `Family`, with (rows, components) weights.

    The components' parameters are (components, *shape), or (rows, components, *shape). They need `means` and `cdf`.
    Without their own `variances` and `shortfall_below`, those are found by integrating `cdf`.
    """

    def __init__(self, weights: FloatArray, components: Any, shape: tuple[int, ...] = ()) -> None:
        self.rows, self.shape, self.name = len(weights), shape, f"A {type(components).__name__}"
        self._weights, self._components = weights.reshape(*weights.shape, *[1] * len(shape)), components
        self._axis, self._is_whole = -1 - len(shape), getattr(components, "support", None) is COUNT
        self.is_normal = vars(type(components)).get("is_normal", False)  # a subclass may have another density

    def _mixed(self, terms: Any) -> FloatArray:
        """Add up the components' terms. One of weight 0 may be infinite or NaN."""
        return np.where(self._weights == 0, 0.0, self._weights * terms).sum(axis=self._axis)

    @cached_property
    def _means(self) -> FloatArray:
        return np.where(np.isfinite(means := self._components.means()), means, np.nan)

    def _cdf(self, y: FloatArray) -> FloatArray:
        if not hasattr(self._components, "cdf"):
            self.refuse("quantiles")
        return np.asarray(self._components.cdf(np.floor(y) if self._is_whole else y))

    def means(self) -> FloatArray:
        return self._mixed(self._means)

    def cdf(self, y: FloatArray) -> FloatArray:
        return self._mixed(self._cdf(np.expand_dims(y, self._axis)))

    def squares(self, centre: FloatArray) -> FloatArray:
        if (variances := getattr(self._components, "variances", lambda: None)()) is None:
            low, _, median, _, high = self._landmarks
            variances = self._integral(lambda y: 2 * (median - y) * self._cdf(y), low, median)
            variances += self._integral(lambda y: 2 * (y - median) * (1 - self._cdf(y)), median, high)
            variances = np.maximum(variances - (self._means - median) ** 2, 0.0)
        return self._mixed(variances + (self._means - np.expand_dims(centre, self._axis)) ** 2)

    def shortfall_below(self, y: FloatArray) -> FloatArray:
        y = np.expand_dims(y, self._axis)
        if hasattr(self._components, "shortfall_below"):
            return self._mixed(self._components.shortfall_below(y))
        low, _, median, _, high = self._landmarks
        found = self._integral(self._cdf, low, np.clip(y, low, median)) + np.maximum(y - median, 0.0)
        found -= self._integral(lambda y: 1 - self._cdf(y), median, np.clip(y, median, high))
        return self._mixed(found + 0 * self._means)  # without a mean, the integral may not converge

    @cached_property
    def _landmarks(self) -> FloatArray:
        return least_reaching(self._cdf, _LANDMARKS, self._means.shape)

    def _integral(self, function: Callable[[FloatArray], FloatArray], low: FloatArray, high: FloatArray) -> FloatArray:
        """Integrate a function that is smooth between these bounds or, for counts, between whole numbers."""
        total = np.zeros(np.broadcast_shapes(low.shape, high.shape))
        if self._is_whole:
            stride = np.maximum(1.0, (high - low) / _MOST_TERMS)
            for term in range(math.ceil(np.fmax.reduce((high - low) / stride, axis=None, initial=0.0))):
                width = np.clip(high - low - term * stride, 0.0, stride)
                total += width * function(low + term * stride + width / 2)
            return total
        # In these coordinates a long tail is short, and the rule's nodes crowd at both ends.
        _, below, median, above, _ = self._landmarks
        scale = np.where(above > below, above - below, 1.0) / 6
        start, stop = np.arcsinh((low - median) / scale), np.arcsinh((high - median) / scale)
        for node in _NODES:
            inner = np.pi / 2 * np.sinh(node)
            at = start + (stop - start) * (1 + np.tanh(inner)) / 2
            total += np.cosh(node) / np.cosh(inner) ** 2 * np.cosh(at) * function(median + scale * np.sinh(at))
        return total * scale * (stop - start) * np.pi / 4 * (_NODES[1] - _NODES[0])

    def sample(self, states: IntArray, random: np.random.Generator) -> Array:
        if not hasattr(self._components, "taking"):
            self.refuse("samples")
        by_row = self._means.ndim == self._weights.ndim
        return np.asarray(self._components.taking((np.arange(self.rows), states) if by_row else states).sample(random))


class Correlated(Mixed):
    """A mixture of normals with means for each row, whose channels' covariances have the Cholesky factors `roots`."""

    def __init__(self, weights: FloatArray, marginals: Any, roots: FloatArray) -> None:
        super().__init__(weights, marginals, roots.shape[-1:])
        self._roots = roots

    def sample(self, states: IntArray, random: np.random.Generator) -> Array:
        return self._means[np.arange(self.rows), states] + correlated_noise(self._roots, states, random)


class Points(NamedTuple):
    """Components that each take one value."""

    values: FloatArray

    def means(self) -> FloatArray:
        return self.values

    def variances(self) -> FloatArray:
        return np.zeros(())

    def cdf(self, y: FloatArray) -> FloatArray:
        return np.where(y >= self.values, 1.0, 0.0)

    def shortfall_below(self, y: FloatArray) -> FloatArray:
        return np.maximum(y - self.values, 0.0)


class Circular(Mixed):
    """A mixture of angles. Its mean is a direction, and its quantiles are counted from the opposite one.

    `vectors` are the components' mean unit vectors. `turns` is their distribution function, rising by 1 with each turn.
    """

    def __init__(
        self, weights: FloatArray, components: Any, shape: tuple[int, ...], vectors: Array, turns: Callable[..., Array]
    ) -> None:
        super().__init__(weights, components, shape)
        self._vectors, self._turns = self._mixed(vectors), turns

    def means(self) -> FloatArray:
        return np.where(np.abs(self._vectors) > _NO_DIRECTION, np.angle(self._vectors), np.nan) * self._mixed(1.0)

    def squares(self, centre: FloatArray) -> FloatArray:
        """Return the square of the circular standard deviation."""
        return -2 * np.log(np.minimum(np.abs(self._vectors) / above_zero(self._mixed(1.0)), 1.0)) * self._mixed(1.0)

    def _arc_to(self, y: FloatArray) -> FloatArray:
        start = np.expand_dims(np.angle(self._vectors) - np.pi, self._axis)
        stop = np.clip(np.expand_dims(y, self._axis), start, start + 2 * np.pi)
        return self._mixed(self._turns(stop) - self._turns(start))

    def cdf(self, y: FloatArray) -> FloatArray:
        return self._arc_to(np.angle(self._vectors) + wrapped(y - np.angle(self._vectors)))

    def quantiles(self, levels: FloatArray) -> FloatArray:
        return least_reaching(self._arc_to, levels, (self.rows, *self.shape))

    def shortfall_below(self, y: FloatArray) -> FloatArray:
        self.refuse("expected shortfall")


class Summed(Distribution):
    """A mixture of parts whose masses add up to 1."""

    def __init__(self, parts: Sequence[Distribution]) -> None:
        self._parts, self.rows, self.shape, self.name = parts, parts[0].rows, parts[0].shape, "A Mixture"

    def _total(self, method: str, *y: FloatArray) -> FloatArray:
        front = y[0].shape[: y[0].ndim - len(self.shape)] if y else (self.rows,)
        terms = (getattr(part, method)(*(each.reshape(*front, *part.shape) for each in y)) for part in self._parts)
        return np.sum([term.reshape(*front, *self.shape) for term in terms], axis=0)

    def means(self) -> FloatArray:
        return self._total("means")

    def squares(self, centre: FloatArray) -> FloatArray:
        return self._total("squares", centre)

    def cdf(self, y: FloatArray) -> FloatArray:
        return self._total("cdf", y)

    def shortfall_below(self, y: FloatArray) -> FloatArray:
        return self._total("shortfall_below", y)


class ByColumn(Distribution):
    """Parts that each have some of the channels. NaN stands for a part with no answer, as symbols have no mean."""

    def __init__(self, rows: int, channels: int, parts: Iterable[tuple[Distribution, list[int]]]) -> None:
        self._parts, self.rows, self.shape, self.name = list(parts), rows, (channels,), "A Joint"

    def _gathered(self, front: tuple[int, ...], answer: Callable[[Distribution, list[int]], Array]) -> FloatArray:
        found = np.full((*front, *self.shape), np.nan)
        for part, places in self._parts:
            with suppress(ModelError):
                found[..., places] = answer(part, places).reshape(*front, len(places))
        return found

    def _at(self, method: str, y: FloatArray) -> FloatArray:
        front = y.shape[:-1]
        return self._gathered(front, lambda part, at: getattr(part, method)(y[..., at].reshape(*front, *part.shape)))

    def means(self) -> FloatArray:
        return self._gathered((self.rows,), lambda part, _: part.means())

    def variances(self) -> FloatArray:
        return self._gathered((self.rows,), lambda part, _: part.variances())

    def squares(self, centre: FloatArray) -> FloatArray:
        return self._at("squares", centre)

    def cdf(self, y: FloatArray) -> FloatArray:
        return self._at("cdf", y)

    def shortfall_below(self, y: FloatArray) -> FloatArray:
        return self._at("shortfall_below", y)

    def quantiles(self, levels: FloatArray) -> FloatArray:
        return self._gathered((len(levels), self.rows), lambda part, _: part.quantiles(levels))

    def shortfalls(self, levels: FloatArray) -> FloatArray:
        return self._gathered((len(levels), self.rows), lambda part, _: part.shortfalls(levels))

    def sample(self, states: IntArray, random: np.random.Generator) -> Array:
        return self._gathered((self.rows,), lambda part, _: part.sample(states, random))


class ByRow(Distribution):
    """Rows whose distributions are made in turn, and not kept. `make(True)` need get only their moments right."""

    def __init__(self, rows: int, shape: tuple[int, ...], make: Callable[[bool], Iterator[Distribution]]) -> None:
        self.rows, self.shape, self._make = rows, shape, make

    def means(self) -> FloatArray:
        return np.concatenate([row.means() for row in self._make(True)])

    def variances(self) -> FloatArray:
        return np.concatenate([row.variances() for row in self._make(True)])

    def quantiles(self, levels: FloatArray) -> FloatArray:
        return np.concatenate([row.quantiles(levels) for row in self._make(False)], axis=1)

    def shortfalls(self, levels: FloatArray) -> FloatArray:
        return np.concatenate([row.shortfalls(levels) for row in self._make(False)], axis=1)


class FourierSeries(Distribution):
    """Distributions that lie between `low` and `low + period`, from their characteristic functions about `low`.

    Those are given as (rows, *shape, terms), at the first few multiples of 2 pi / period.
    """

    def __init__(self, low: FloatArray, period: FloatArray, characteristic: Array) -> None:
        self.rows, self.shape, self._low, self._period = len(low), low.shape[1:], low, period
        self._turns = 2j * np.pi * np.arange(1, characteristic.shape[-1] + 1)
        self._terms = 2 * characteristic / self._turns

    def _integrated(self, y: FloatArray, terms: Array) -> tuple[FloatArray, FloatArray]:
        """Return how far through the period each value is, and the series with these terms, less its value at 0."""
        share = np.clip((y - self._low) / self._period, 0.0, 1.0)
        waves = np.broadcast_to(np.exp(-self._turns[0] * share)[..., None], (*share.shape, len(self._turns)))
        return share, (terms.sum(axis=-1) - np.einsum("...k,...k->...", waves.cumprod(axis=-1), terms)).real

    def cdf(self, y: FloatArray) -> FloatArray:
        return np.add(*self._integrated(y, self._terms))

    def shortfall_below(self, y: FloatArray) -> FloatArray:
        share, waves = self._integrated(y, self._terms / self._turns)
        return self._period * (share**2 / 2 + share * self._terms.sum(axis=-1).real - waves)


class Scenarios(NamedTuple):
    """A source of random futures. `draw(n, random)` gives (n, rows, *shape), with NaN after a sequence's end."""

    draw: Callable[[int, np.random.Generator], Array]
    rows: int
    shape: tuple[int, ...]
    width: int  # the channels that are drawn for a row

    @classmethod
    def of(cls, emission: Any, draw: Callable[[int, np.random.Generator], Array], rows: int) -> Scenarios:
        return cls(draw, rows, (emission.channels,) if emission.channels > 1 else (), emission.channels)


class Sampled(Distribution):
    """A distribution that is known through seeded scenarios, but for what is given exactly.

    A `base` gives the moments, and the quantiles of the rows marked `is_exact`. `means` and `variances` overrule it;
    the latter may return None.
    """

    def __init__(
        self,
        scenarios: Scenarios,
        base: Distribution | None = None,
        is_exact: Array | None = None,
        means: Callable[[], FloatArray] | None = None,
        variances: Callable[[], FloatArray | None] | None = None,
    ) -> None:
        self._scenarios, self._base, self._is_exact = scenarios, base, is_exact
        self._means = means or (None if base is None else base.means)
        self._variances = variances or (None if base is None else base.variances)
        self.rows, self.shape = scenarios.rows, (base or scenarios).shape

    @cached_property
    def _sorted(self) -> FloatArray:
        """The draws, in order along a last axis, with any NaN last."""
        size, random = max(1, self.rows * math.prod(self.shape)), np.random.default_rng(0)
        if size > _MOST_NUMBERS // _FEWEST_SCENARIOS:
            raise ModelError(
                f"This needs {_FEWEST_SCENARIOS:,} scenarios, which can have {_MOST_NUMBERS // _FEWEST_SCENARIOS:,} "
                f"numbers each, not {size:,}. Take fewer rows or one sequence at a time, or use sample()."
            )
        count = min(_MOST_SCENARIOS, max(_FEWEST_SCENARIOS, _USUAL_NUMBERS // size))
        draws, at_once = np.empty((self.rows, *self.shape, count)), _DRAWN_AT_ONCE // (size * self._scenarios.width) + 1
        for first in range(0, count, at_once):
            batch = self._scenarios.draw(min(at_once, count - first), random)
            draws[..., first : first + at_once] = np.moveaxis(batch.reshape(len(batch), *draws.shape[:-1]), 0, -1)
        draws.sort(axis=-1)
        return draws

    @cached_property
    def _counts(self) -> IntArray:
        return np.count_nonzero(self._sorted == self._sorted, axis=-1)

    def _average(self, terms: Array) -> FloatArray:
        return np.nansum(terms, axis=-1) / np.where(self._counts > 0, self._counts, np.nan)

    def means(self) -> FloatArray:
        return self._average(self._sorted) if self._means is None else self._means()

    def squares(self, centre: FloatArray) -> FloatArray:
        return self._average((self._sorted - centre[..., None]) ** 2)

    def variances(self) -> FloatArray:
        exact = None if self._variances is None else self._variances()
        return super().variances() if exact is None else exact

    def cdf(self, y: FloatArray) -> FloatArray:
        return self._average(self._sorted <= y[..., None])

    def shortfall_below(self, y: FloatArray) -> FloatArray:
        return self._average(np.maximum(y[..., None] - self._sorted, 0.0))

    def _in_turn(self, method: str, levels: FloatArray, answer: Callable[[float], FloatArray]) -> FloatArray:
        """Answer for each level from the base where that is exact, and elsewhere from the draws."""
        if self._base is None or self._is_exact is None:
            return np.array(list(map(answer, levels)))
        exact, is_exact = getattr(self._base, method)(levels), self._is_exact.reshape(-1, *[1] * len(self.shape))
        return exact if is_exact.all() else np.where(is_exact, exact, np.array(list(map(answer, levels))))

    def _quantile(self, level: float) -> FloatArray:
        places = np.maximum(np.ceil(level * self._counts).astype(np.int64) - 1, 0)
        return np.take_along_axis(self._sorted, places[..., None], axis=-1)[..., 0]

    def _shortfall(self, level: float) -> FloatArray:
        quantile, lowest = self._quantile(level), self._sorted[..., : math.ceil(level * self._sorted.shape[-1])]
        return quantile - self._average(np.maximum(quantile[..., None] - lowest, 0.0)) / level

    def quantiles(self, levels: FloatArray) -> FloatArray:
        return self._in_turn("quantiles", levels, self._quantile)

    def shortfalls(self, levels: FloatArray) -> FloatArray:
        return self._in_turn("shortfalls", levels, self._shortfall)
