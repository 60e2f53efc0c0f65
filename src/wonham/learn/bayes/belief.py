"""A distribution over all of a model's parameters, and which families have one."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from wonham.common.arrays import Array, FloatArray, frozen
from wonham.common.schema import check_keys
from wonham.emissions import (
    Bernoulli,
    Binomial,
    Categorical,
    Exponential,
    Gaussian,
    Multinomial,
    MultivariateGaussian,
    Poisson,
)
from wonham.errors import ModelError
from wonham.learn.bayes.conjugate import JEFFREYS, Conjugate
from wonham.learn.bayes.dirichlet import Beta, Dirichlet
from wonham.learn.bayes.gamma import GammaExponential, GammaPoisson
from wonham.learn.bayes.normal import NormalGamma, NormalWishart
from wonham.learn.problem import EMISSION
from wonham.parameters import Values

_CONJUGATES: dict[type, type[Conjugate]] = {
    Categorical: Dirichlet,
    Multinomial: Dirichlet,
    Bernoulli: Beta,
    Binomial: Beta,
    Poisson: GammaPoisson,
    Exponential: GammaExponential,
    Gaussian: NormalGamma,
    MultivariateGaussian: NormalWishart,
}


def conjugate_of(family: type) -> type[Conjugate]:
    if family not in _CONJUGATES:
        known = ", ".join(kind.__name__ for kind in _CONJUGATES)
        raise ModelError(f"A {family.__name__} emission has no conjugate prior here. Use fit, or one of {known}.")
    return _CONJUGATES[family]


class Counts(NamedTuple):
    """All that a path, or a distribution over paths, says of the parameters."""

    first: FloatArray
    moves: FloatArray
    statistics: Any  # the emission's
    log_total: float  # of the weights of all paths

    @property
    def occupancy(self) -> FloatArray:
        return self.first + self.moves.sum(axis=0)


class Belief(NamedTuple):
    """A prior or a posterior, whose three parts are independent."""

    initial: Dirichlet
    transition: Dirichlet
    emission: Any  # the family's Conjugate

    @classmethod
    def weak(cls, states: int, emission: Conjugate) -> "Belief":
        return cls(Dirichlet(np.full(states, JEFFREYS)), Dirichlet(np.full((states, states), JEFFREYS)), emission)

    def overridden(self, given: Any) -> "Belief":
        """With the parts that a user gives as `priors`."""
        if isinstance(given, Belief | Mapping):
            given = given._asdict() if isinstance(given, Belief) else dict(given)
        check_keys(given, self._fields, (), "priors")
        return self._replace(
            **{name: getattr(self, name).overridden(own, f"the {name}") for name, own in given.items()}
        )

    def updated(self, counts: Counts, emission: Any) -> "Belief":
        own = self.emission.updated(counts.statistics, emission)
        return Belief(self.initial.updated(counts.first), self.transition.updated(counts.moves), own)

    def divergence(self, prior: "Belief") -> float:
        of_chain = self.initial.divergence(prior.initial) + self.transition.divergence(prior.transition)
        return of_chain + self.emission.divergence(prior.emission)

    def estimate(self) -> Values:
        return _by_path(self.initial.mean(), self.transition.mean(), self.emission.estimate())

    def draw(self, random: np.random.Generator) -> Values:
        return _by_path(self.initial.laws(random), self.transition.laws(random), self.emission.draw(random))

    def taking(self, states: Array) -> "Belief":
        """Renumbered, and given that the chain keeps to these states."""
        between = Dirichlet(self.transition.concentration[np.ix_(states, states)])
        return Belief(self.initial.taking(states), between, self.emission.taking(states))

    def arrays(self) -> list[FloatArray]:
        return [field for part in self for field in part.fields().values()]

    def is_like(self, other: "Belief") -> bool:
        return all(map(np.array_equal, self.arrays(), other.arrays()))

    def frozen(self) -> "Belief":
        """Made read-only, for a user."""
        for array in self.arrays():
            frozen(array)
        return self


def _by_path(initial: FloatArray, transition: FloatArray, emission: Values) -> Values:
    return {"initial": initial, "transition": transition} | {EMISSION + name: own for name, own in emission.items()}


def renumbered(values: Values, order: Array, leading: int = 0) -> Values:
    """State i becomes what state `order[i]` was. The states' axis comes after `leading` others."""
    taken = {path: own.take(order, leading) for path, own in values.items()}
    return taken | {"transition": taken["transition"].take(order, leading + 1)}
