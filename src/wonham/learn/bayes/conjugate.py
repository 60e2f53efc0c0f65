"""What both methods ask of a distribution over parameters that the data updates in closed form."""

import dataclasses
from collections.abc import Mapping
from typing import Any, ClassVar, Self

import numpy as np

from wonham.common.arrays import Array, FloatArray, IntArray
from wonham.common.schema import check_keys
from wonham.data import Data
from wonham.emissions import Accumulator, Family, Training
from wonham.errors import ModelError
from wonham.parameters import POSITIVE, Domain, Values, numbers

JEFFREYS = 0.5  # of a count


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Conjugate:
    """A prior or a posterior. Its fields are arrays whose first axis runs over the states."""

    domains: ClassVar[Mapping[str, Domain]] = {}  # of the fields that need not be positive

    def fields(self) -> dict[str, FloatArray]:
        return {field.name: getattr(self, field.name) for field in dataclasses.fields(self)}

    @classmethod
    def weak(cls, emission: Any, training: Training) -> Self:
        """The default prior, which is the same for every state."""
        raise NotImplementedError

    @classmethod
    def check(cls, emission: Any, data: Data, training: Training) -> None:
        """Refuse the forms of the family, and the data, to which this is not conjugate."""

    def updated(self, statistics: Any, emission: Any) -> Self:
        """The posterior, given the family's own statistics."""
        raise NotImplementedError

    def divergence(self, prior: Self) -> float:
        """Kullback and Leibler's, of this from the prior."""
        raise NotImplementedError

    def estimate(self) -> Values:
        """The family's parameters, at their means. A spread is that of the mean precision, which always exists."""
        raise NotImplementedError

    def draw(self, random: np.random.Generator) -> Values:
        raise NotImplementedError

    def averaged(self, emission: Any, training: Training) -> tuple[Any, Accumulator]:
        """A accumulator that scores each row by its mean log-density, and the emission whose statistics it brings back.

        That mean is the log-density of one member of the family plus a constant for each value that is present.
        """
        raise NotImplementedError

    def completed(self, emission: Any, training: Training, path: IntArray, random: np.random.Generator) -> Training:
        """The data with a draw in each gap that would spoil conjugacy."""
        return training

    def taking(self, states: Array) -> Self:
        return type(self)(**{name: field[states] for name, field in self.fields().items()})

    def overridden(self, given: Any, what: str) -> Self:
        """With the fields that a user names. One that has a single field may be given that alone."""
        fields = self.fields()
        if isinstance(given, type(self)):
            given = given.fields()
        elif len(fields) == 1 and not isinstance(given, Mapping):
            given = dict.fromkeys(fields, given)
        check_keys(dict(given) if isinstance(given, Mapping) else given, fields, (), f"the prior of {what}")
        own = dict(fields)
        for name, value in given.items():
            title, shape = f"The {name} of the prior of {what}", fields[name].shape
            array = numbers(value, title, self.domains.get(name, POSITIVE), range(4), "a number or an array")
            if array.shape != shape[len(shape) - array.ndim :]:
                for_all = f"{shape[1:]} for all states alike, " if len(shape) > 1 else ""
                raise ModelError(f"{title} has shape {array.shape}; give {shape}, {for_all}or one number.")
            own[name] = np.broadcast_to(array, shape)
        return type(self)(**own)

    def __repr__(self) -> str:
        with np.printoptions(precision=4, threshold=64):
            shown = (f"{name}={np.array2string(field, separator=', ')}" for name, field in self.fields().items())
            return f"{type(self).__name__}({' '.join(', '.join(shown).split())})"


def total(terms: FloatArray) -> float:
    """As `sum`, which on a few numbers spends most of its time setting out."""
    return float(np.add.reduce(terms, None))


def offset_tally(accumulator: Accumulator, slot: int, excess: FloatArray) -> Accumulator:
    """For a compiled scorer that keeps its constant term in this slot of the parameters' last axis."""
    parameters = accumulator.scorer.parameters.copy()
    parameters[..., slot] += excess
    return accumulator._replace(scorer=accumulator.scorer._replace(parameters=parameters))


class Offset(Family, abstract=True):
    """A family that is scored from its `log_density`, with a constant added to that."""

    family_itself: Family
    excess: FloatArray

    def __init__(self, family: Family, excess: FloatArray) -> None:
        vars(self).update(family_itself=family, excess=excess, support=family.support)
        self._lay_out(family.layout)

    def log_density(self, y: FloatArray) -> FloatArray:
        return self.family_itself.log_density(y) + self.excess
