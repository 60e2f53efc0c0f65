"""Emissions that are a distribution over one number, with independent channels."""

import inspect
from functools import cached_property
from typing import Annotated, Any, ClassVar, Self, TypeAlias, dataclass_transform, get_type_hints

import numpy as np

from wonham.arrays import Array, FloatArray, IntArray
from wonham.data import Data
from wonham.domains import COUNT, NON_NEGATIVE, POSITIVE, PROBABILITY, REAL, Domain, Parameter
from wonham.emissions.base import Emission
from wonham.emissions.quantiles import mixture_quantiles
from wonham.emissions.training import LEAST_SPREAD, Tally, Training, Weighted, moments_of
from wonham.engine.evidence import Scorer, is_readable
from wonham.engine.scorers import counting, given_scorer, table_scorer
from wonham.errors import DataError, ModelError
from wonham.parameters import numbers

Real: TypeAlias = Annotated[Any, REAL]
Positive: TypeAlias = Annotated[Any, POSITIVE]
NonNegative: TypeAlias = Annotated[Any, NON_NEGATIVE]
Probability: TypeAlias = Annotated[Any, PROBABILITY]

_SHAPE = "one number for each state, or a row for each state with a column for each channel"
_SMALL_TABLE = 256
_LARGEST_TABLE = 2**18
_AT_ONCE = 2**16  # numbers, so that NumPy's temporaries stay in the cache


@dataclass_transform()
class Family(Emission, abstract=True):
    """Annotate the parameters with their domains and write `log_density`; the rest follows.

    The parameters share one shape, (states,) or (states, channels), and the methods are given arguments that
    broadcast against it.
    """

    support: ClassVar[Domain] = REAL
    domains: ClassVar[dict[str, Domain]]

    def __init_subclass__(cls, abstract: bool = False) -> None:
        super().__init_subclass__(abstract)
        hints = get_type_hints(cls, include_extras=True)
        cls.domains = {name: hint.__metadata__[0] for name, hint in hints.items() if hasattr(hint, "__metadata__")}
        kind = inspect.Parameter.POSITIONAL_OR_KEYWORD
        cls.__signature__ = inspect.Signature([inspect.Parameter(name, kind) for name in cls.domains])  # type: ignore[attr-defined]

    def __init__(self, *positional: Any, **named: Any) -> None:
        given = inspect.signature(type(self)).bind(*positional, **named).arguments
        arrays = {name: numbers(given[name], name, domain, [0, 1, 2], _SHAPE) for name, domain in self.domains.items()}
        shapes = {array.shape for array in arrays.values() if array.ndim}
        if len(shapes) != 1:
            found = " and ".join(f"{name} has shape {array.shape}" for name, array in arrays.items())
            raise ModelError(f"The parameters must have one shape, {_SHAPE}, but {found}.")
        (shape,) = shapes
        vars(self).update({name: np.broadcast_to(array, shape) for name, array in arrays.items()})
        vars(self).update(n_states=shape[0], channels=shape[1] if len(shape) > 1 else 1)

    def log_density(self, y: FloatArray) -> FloatArray:
        """For values in the support."""
        raise NotImplementedError

    def distribution(self) -> Any:
        """The same as a frozen `scipy.stats` distribution, from which draws, means and quantiles follow."""
        raise ModelError(f"{type(self).__name__} needs a `distribution` method for this.")

    def sample(self, random: np.random.Generator) -> Array:
        """One draw for each entry of the parameters."""
        return np.asarray(self.distribution().rvs(self.shape, random_state=random))

    def cdf(self, y: FloatArray) -> FloatArray:
        return np.asarray(self.distribution().cdf(y))

    def means(self) -> FloatArray:
        return np.asarray(self.distribution().mean())

    @property
    def shape(self) -> tuple[int, ...]:
        return getattr(self, next(iter(self.domains))).shape

    def taking(self, index: Any) -> Self:
        """The emission whose parameters are these indexed."""
        part = object.__new__(type(self))
        vars(part).update({name: getattr(self, name)[index] for name in self.domains})
        vars(part).update(n_states=part.shape[0], channels=part.shape[1] if len(part.shape) > 1 else 1)
        return part

    def draw(self, states: IntArray, random: np.random.Generator) -> Array:
        return self.taking(states).sample(random)

    def quantiles(self, laws: FloatArray, level: float) -> FloatArray:
        return mixture_quantiles(self.cdf, laws, self.shape[1:], level, whole=self.support is COUNT)

    def scores(self, values: Array) -> FloatArray:
        """The (rows, states) log-likelihoods of (rows, channels) values, some of which may be missing or invalid."""
        scores = np.empty((len(values), self.shape[0]))
        rows = max(1, _AT_ONCE // (self.shape[0] * self.channels))
        for first in range(0, len(values), rows):
            y = values[first : first + rows].astype(np.float64, copy=False)
            y = y[:, None] if len(self.shape) > 1 else y
            with np.errstate(all="ignore"):
                terms = self.log_density(y)
            if not (valid := self.support.contains(y)).all():
                terms = np.where(valid, terms, np.where(np.isnan(y), 0.0, -np.inf))
            scores[first : first + rows] = terms.sum(axis=2) if len(self.shape) > 1 else terms
        return scores

    @cached_property
    def _tables(self) -> dict[bool, Scorer]:
        return {}

    def _table(self, size: int, logs: bool) -> Scorer:
        scorer = self._tables.get(logs)
        if scorer is None or len(scorer.parameters) - 2 != size:
            scorer = self._tables[logs] = table_scorer(self.scores(np.arange(size)[:, None]), is_log=True, logs=logs)
        return scorer

    def _table_size(self, values: Array) -> int | None:
        """Counts are scored by looking them up, unless the table would be more work than the data."""
        if self.support is not COUNT or self.channels > 1 or not len(values):
            return None
        largest = max(0.0, float(np.fmax.reduce(values, axis=None)))
        return (int(largest) | 15) + 1 if largest < min(max(_SMALL_TABLE, len(values)), _LARGEST_TABLE) else None

    def reads_in_place(self, data: Data) -> bool:
        return data.levels == (None,) and is_readable(data.values) and self._table_size(data.values) is not None

    def evidence(self, data: Data, logs: bool) -> tuple[Scorer, Array]:
        self.check_channels(data)
        values = data.numbers()
        if (size := self._table_size(values)) is not None:
            return self._table(size, logs), values
        return given_scorer(), self.scores(values)

    def live(self) -> tuple[Scorer, None] | None:
        return (self._table(_SMALL_TABLE, False), None) if self.support is COUNT and self.channels == 1 else None

    def check(self, data: Data) -> None:
        check_support(data, self.support, type(self).__name__)

    @classmethod
    def guess(cls, mean: FloatArray, spread: FloatArray) -> dict[str, Any]:
        """Rough parameters for data of this mean and standard deviation. By default, a location and a scale."""
        return {name: {REAL: mean, PROBABILITY: 0.5}.get(domain, spread) for name, domain in cls.domains.items()}

    @classmethod
    def neutral(cls, data: Data, states: int, **given: Any) -> Self:
        """`given` has values for the parameters that are never fitted."""
        check_support(data, cls.support, cls.__name__)
        mean, spread = moments_of(data, data.numbers(), cls.support is not COUNT)
        shape = (states, len(mean))[: 1 + (len(mean) > 1)]
        return cls(**{name: np.broadcast_to(value, shape) for name, value in (cls.guess(mean, spread) | given).items()})

    def training(self, data: Data) -> Training:
        values = super().training(data).values
        spread = moments_of(data, values, self.support is not COUNT)[1].reshape(self.shape[1:])
        if self.support is not COUNT or self.channels > 1:
            return Training(values.astype(np.float64, copy=False), spread)
        distinct = np.unique(values[values == values])
        return Training(np.searchsorted(distinct, values).astype(np.int32), spread, distinct.astype(np.float64))

    def parameters(self, training: Training) -> dict[str, Parameter]:
        """By default a real parameter has the data's units, and a positive one may collapse as a scale does."""
        parameters = {}
        for name, domain in self.domains.items():
            if domain is POSITIVE and self.support is not COUNT:
                low = LEAST_SPREAD * training.spread
                parameters[name] = Parameter(getattr(self, name), domain, low=low, collapses=True)
            elif domain.link:
                in_units = domain in (REAL, NON_NEGATIVE)
                parameters[name] = Parameter(getattr(self, name), domain, training.spread if in_units else 1.0)
        return parameters

    def tally(self, training: Training) -> Tally:
        if training.distinct is None:
            return Tally(given_scorer(), self.scores(training.values), wants_laws=True)
        # The code after the last stands for a missing value.
        table = self.scores(np.append(training.distinct, np.nan)[:, None])
        scorer = counting(table_scorer(table, is_log=True, logs=False))
        return Tally(scorer, training.values, scorer.parameters.size)

    def statistics(self, training: Training, sums: FloatArray, laws: FloatArray) -> Any:
        y = training.values
        if training.distinct is not None:
            y, laws = training.distinct[:, None], sums.reshape(-1, self.shape[0])[: len(training.distinct)]
        if len(self.shape) > 1:
            y, laws = y[:, None], np.broadcast_to(laws[..., None], (len(y), *self.shape))
        if (missing := np.isnan(y)).any():
            y, laws = np.where(missing, np.nanmax(y, axis=0), y), np.where(missing, 0.0, laws)
        return Weighted(y, laws)

    def expected(self, statistics: Any) -> FloatArray:
        with np.errstate(all="ignore"):
            totals = statistics.total(self.log_density(statistics.y))
        return totals.reshape(len(totals), -1).sum(axis=1)

    def features(self, training: Training) -> FloatArray:
        values = training.values if training.distinct is None else np.append(training.distinct, np.nan)[training.values]
        return np.sqrt(values) if self.support in (COUNT, POSITIVE, NON_NEGATIVE) else values

    def ranks(self) -> FloatArray:
        try:
            return super().ranks()
        except ModelError:
            return getattr(self, next(iter(self.domains))).reshape(self.shape[0], -1)[:, 0]


def check_support(data: Data, support: Domain, family: str) -> None:
    values = data.numbers()
    for first in range(0, len(values), _AT_ONCE):
        block = values[first : first + _AT_ONCE].astype(np.float64, copy=False)
        if (outside := ~(support.contains(block) | np.isnan(block))).any():
            row, channel = np.argwhere(outside)[0]
            raise DataError(
                f"The value {block[row, channel]:.12g} at {data.place(first + row, channel)} cannot come from a "
                f"{family} emission; it must be {support.description}, or missing."
            )
