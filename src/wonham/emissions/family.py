"""The base of a family of distributions, and how any such family learns from data."""

from typing import Annotated, Any, Self, TypeAlias, dataclass_transform

import numpy as np

from wonham.common.arrays import FloatArray, IntArray
from wonham.data import Data
from wonham.emissions.numerics.channels import by_state, first_channel, layout_of
from wonham.emissions.sizes import require_room
from wonham.emissions.training import (
    LEAST_SPREAD,
    Accumulator,
    Training,
    Weighted,
    least_spreads,
    moments_of,
    robust_spreads,
    with_gaps,
)
from wonham.emissions.univariate import Univariate, check_support
from wonham.engine import counting, given_scorer, table_scorer
from wonham.errors import ModelError
from wonham.parameters import COUNT, NON_NEGATIVE, POSITIVE, PROBABILITY, REAL, Domain, Parameter, Update, numbers

_SHAPE = POSITIVE._replace(description="a finite number above 0")

Real: TypeAlias = Annotated[Any, REAL]
"""A parameter that is any number, in the data's units."""
Positive: TypeAlias = Annotated[Any, POSITIVE]
"""A spread above 0, in the data's units. A fit keeps it above the data's resolution."""
Shape: TypeAlias = Annotated[Any, _SHAPE]
"""A parameter above 0 that is the same in any units of the data."""
NonNegative: TypeAlias = Annotated[Any, NON_NEGATIVE]
"""A parameter of 0 or more, in the data's units."""
Probability: TypeAlias = Annotated[Any, PROBABILITY]
"""A parameter from 0 to 1."""


@dataclass_transform()
class Family(Univariate, abstract=True):
    """Annotate the parameters with their domains and write `log_density`; the rest follows.

    The parameters share one shape, (states,) or (states, channels), and the methods are given arguments that
    broadcast against it.
    """

    def __init_subclass__(cls, abstract: bool = False) -> None:
        super().__init_subclass__(abstract)
        if "maximised" in vars(cls):  # the manual's other name for the M-step
            cls.m_step = vars(cls)["maximised"]  # type: ignore[method-assign]

    @classmethod
    def guess(cls, mean: FloatArray, spread: FloatArray) -> dict[str, Any]:
        """Rough parameters for data of this mean and standard deviation. By default, a location and a scale."""
        return {
            name: {REAL: mean, PROBABILITY: 0.5, _SHAPE: 1.0}.get(domain, spread)
            for name, domain in cls.domains.items()
        }

    @classmethod
    def initialise(cls, data: Data, states: int, **given: Any) -> Self:
        """`given` has values for the parameters that are never fitted."""
        if given.keys() != set(wanted := [name for name, domain in cls.domains.items() if not domain.link]):
            right = f"{cls.__name__}.of({', '.join(f'{name}=...' for name in wanted)})" if wanted else cls.__name__
            raise ModelError(f"Give the emission as {right}. To hold other parameters, fit a model with fixed=.")
        require_room(states, len(data.levels), "channels")
        check_support(data, cls.support, cls.__name__)
        mean, spread = moments_of(data, data.numbers(), cls.support is not COUNT)
        shape = layout_of(states, len(mean))
        given = {
            name: numbers(value, name, cls.domains[name], [0, 1], "a number, or one for each channel")
            for name, value in given.items()
        }
        if odd := [name for name, value in given.items() if value.size not in (1, len(mean))]:
            raise ModelError(f"{odd[0]} has {given[odd[0]].size} entries, but the data has {len(mean)} channel(s).")
        guessed = {name: _inside(value, cls.domains[name]) for name, value in cls.guess(mean, spread).items()}
        return cls(**{name: np.broadcast_to(value, shape) for name, value in (guessed | given).items()})

    def prepare(self, data: Data) -> Training:
        values = super().prepare(data).values
        spreads, shape = moments_of(data, values, self.support is not COUNT)[1], self.layout[1:]
        spread = spreads.reshape(shape)
        if self.support is not COUNT:
            unit, floor = robust_spreads(data, values, spreads), least_spreads(data, values, spreads)
            values = values.astype(np.float64, copy=False)
            return Training(values, spread, unit=unit.reshape(shape), floor=floor.reshape(shape))
        if self.channels > 1:
            return Training(values.astype(np.float64, copy=False), spread, unit=spread)
        distinct = np.unique(values[values == values])
        codes = with_gaps(np.searchsorted(distinct, values).astype(np.int32), len(distinct))
        return Training(codes, spread, distinct.astype(np.float64)[:, None], unit=spread)

    def parameters(self, training: Training) -> dict[str, Parameter]:
        """By default a real parameter has the data's units, and a positive one may collapse as a scale does."""
        parameters = {}
        for name, domain in self.domains.items():
            if domain is POSITIVE and self.support is not COUNT:
                # Another kind of parameter, such as a variance or a gamma's scale, may truly lie below the resolution.
                low = np.minimum(training.floor, np.inf if self._is_spread(name) else LEAST_SPREAD * training.unit)
                parameters[name] = Parameter(getattr(self, name), domain, low=low, collapses=True)
            elif domain.link:
                in_units = domain in (REAL, NON_NEGATIVE)
                parameters[name] = Parameter(getattr(self, name), domain, training.unit if in_units else 1.0)
        return parameters

    def _is_spread(self, name: str) -> bool:
        """Whether doubling this parameter halves the density at the location, as it does for a standard deviation."""
        location = next((getattr(self, key) for key, domain in self.domains.items() if domain is REAL), None)
        if location is None or self.support is not REAL:
            return False
        wider, y = self.with_parameters({name: 2 * getattr(self, name)}), location[None]
        with np.errstate(all="ignore"):
            return bool(np.abs(self.log_density(y) - wider.log_density(y) - np.log(2)).max() < 1e-6)

    def accumulator(self, training: Training) -> Accumulator:
        if training.distinct is None:
            return Accumulator(given_scorer(), self.scores(training.values), wants_laws=True)
        scorer = counting(table_scorer(self.scores(training.distinct, all_valid=True), is_log=True, logs=False))
        return Accumulator(scorer, training.values, scorer.parameters.size)

    def statistics(self, training: Training, sums: FloatArray, laws: FloatArray) -> Any:
        if training.distinct is not None:
            return self._rows(training.distinct, sums.reshape(-1, self.layout[0])[: len(training.distinct)])
        rows = self._rows(training.values, laws)
        if not (missing := np.isnan(rows.y)).any():
            return rows
        return Weighted(np.where(missing, np.fmax.reduce(rows.y, axis=0), rows.y), np.where(missing, 0.0, rows.weights))

    def _rows(self, y: FloatArray, laws: FloatArray) -> Weighted:
        """From (rows, channels) values and (rows, states) weights, with no copy of either."""
        if len(self.layout) == 1:
            return Weighted(y, laws)
        return Weighted(y[:, None], np.broadcast_to(laws[..., None], (len(y), *self.layout)))

    def q_function(self, statistics: Any) -> FloatArray:
        with np.errstate(all="ignore"):
            return by_state(statistics.total(self.log_density(statistics.y)))

    @property
    def keeps_rows(self) -> bool:
        """Whether its statistics are the rows themselves, with their weights."""
        return type(self).statistics is Family.statistics

    def m_step_on(self, rows: Weighted, update: Update) -> dict[str, FloatArray] | None:
        """`m_step`, for a caller that weights the rows itself."""
        return self.m_step(rows, update) if self.keeps_rows else None

    def features(self, training: Training) -> FloatArray:
        values = training.values
        if training.distinct is not None:
            values = np.append(training.distinct, np.nan)[np.nan_to_num(values, nan=-1).astype(np.intp)]
        return np.sqrt(values) if self.support in (COUNT, POSITIVE, NON_NEGATIVE) else values

    def started(self, training: Training, states: IntArray, random: np.random.Generator) -> Self:
        """Without a closed form, each state sets out from the `guess` for its own rows.

        A few numerical steps from the neutral model would not reach a state that is far narrower than the data.
        """
        if self.support is COUNT or type(self).m_step is not Family.m_step:
            return self
        values = {name: getattr(self, name).copy() for name, domain in self.domains.items() if domain.link}
        for state in np.unique(states):
            rows = np.ma.masked_invalid(training.values[states == state])
            mean, spread = rows.mean(axis=0).filled(np.nan), rows.std(axis=0).filled(np.nan)
            with np.errstate(all="ignore"):
                guessed = self.guess(mean, np.maximum(spread, training.floor))
            for name in values.keys() & guessed.keys():
                own, domain = values[name].reshape(-1, self.channels)[state], self.domains[name]
                np.copyto(own, guess := _inside(guessed[name], domain), where=domain.contains(guess))
        return self.with_parameters(values)

    def ranks(self) -> FloatArray:
        try:
            return super().ranks()
        except ModelError:
            return first_channel(getattr(self, next(iter(self.domains))))


def _inside(guess: Any, domain: Domain) -> FloatArray:
    """A fit takes a parameter that starts on a boundary as known, and a guess is not."""
    return np.where(np.isin(guess, domain.ends), np.abs(np.subtract(guess, 1e-3)), guess)
