"""Any family, with extra zeros."""

from functools import cached_property
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from wonham.common.arrays import Array, FloatArray
from wonham.data import Data
from wonham.emissions.base import Emission, initial_emission
from wonham.emissions.description import ChannelDescription, Description
from wonham.emissions.family import Family
from wonham.emissions.training import Training, Weighted
from wonham.errors import DataError, ModelError
from wonham.parameters import COUNT, POSITIVE, PROBABILITY, Domain, Parameter, Update


def _checked(emission: Any) -> Family:
    if not isinstance(emission, Family) or "zero" in emission.domains:
        raise ModelError(f"ZeroInflated takes a family of single numbers, such as Poisson, not {emission!r:.60}.")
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

    def m_step(self, statistics: Weighted, update: Update) -> dict[str, FloatArray] | None:
        y, weights = statistics
        if self.support is COUNT:
            with np.errstate(all="ignore"):
                extra = (y == 0) * np.nan_to_num(np.exp(np.log(self.zero) - self.log_density(np.zeros(()))))
        else:
            extra, y = (y == 0) * 1.0, np.where(y == 0, np.max(y, axis=0, where=y != 0, initial=-np.inf), y)
        drawn = self.emission.m_step_from_rows(Weighted(y, weights * (1 - extra)), update)
        return drawn and drawn | {"zero": update.ratio("zero", statistics.total(extra), statistics.total())}

    def finished(self, training: Training, statistics: Any) -> Self:
        return type(self)(self.emission.checked(), self.zero)

    def features(self, training: Training) -> FloatArray:
        values = super().features(training)
        return np.sqrt(values) if self.emission.support is POSITIVE else values
