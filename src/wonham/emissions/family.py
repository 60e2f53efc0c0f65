"""The base class of distributions over one number, and how any of them learns from data."""

import inspect
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Annotated, Any, ClassVar, Self, dataclass_transform, get_type_hints

import numpy as np
from numpy.typing import ArrayLike

from wonham.common.arrays import Array, FloatArray, IntArray
from wonham.data import Data
from wonham.emissions.base import FAMILIES, Emission
from wonham.emissions.checks import check_support, require_room, with_room
from wonham.emissions.counts import coded, compact, expected_counts, has_room, lookup_scorer
from wonham.emissions.description import Description
from wonham.emissions.numerics import by_state, first_channel, layout_of
from wonham.emissions.predictive import Distribution, Mixed
from wonham.emissions.training import LEAST_SPREAD, Accumulator, Training, Weighted, moments_of
from wonham.engine import Scorer, is_readable, precomputed_scorer
from wonham.errors import ModelError
from wonham.formulas import Formulas
from wonham.parameters import (
    ANGLE,
    COUNT,
    NON_NEGATIVE,
    POSITIVE,
    PROBABILITY,
    REAL,
    Domain,
    Parameter,
    is_built_in,
    numbers,
    signature_of,
    wrapped,
)

_LAYOUT = "one number for each state, or a row for each state with a column for each channel"
_STEP = 1e-5  # the step of a central difference
_SMALL_TABLE = 256
_COMMON_COUNTS = 32  # a fit of several channels tabulates the counts below this without looking for which occur
_LARGEST_TABLE = 2**18
_AT_ONCE = 2**16  # how many numbers are scored at once, so that NumPy's temporaries stay in the cache
_SHAPE = POSITIVE._replace(description="a finite number above 0")

Real = Annotated[Any, REAL]
"""Annotates a `Family`'s parameter that is any number in the data's units, as in `location: Real`.

A search starts it from the data's mean.
"""
Positive = Annotated[Any, POSITIVE]
"""Annotates a `Family`'s parameter that is a spread above 0 in the data's units, as in `scale: Positive`.

A search starts it from the data's standard deviation, and a fit keeps it above the data's resolution.
"""
Shape = Annotated[Any, _SHAPE]
"""Annotates a `Family`'s parameter that is above 0 and has no units, as in `df: Shape`.

A search starts it from 1.
"""
NonNegative = Annotated[Any, NON_NEGATIVE]
"""Annotates a `Family`'s parameter that is 0 or more in the data's units, as in `rate: NonNegative`.

A search starts it from the data's standard deviation.
"""
Probability = Annotated[Any, PROBABILITY]
"""Annotates a `Family`'s parameter that is from 0 to 1, as in `chance: Probability`.

A search starts it from 0.5.
"""
Angle = Annotated[Any, ANGLE]
"""Annotates a `Family`'s parameter that is a direction in radians, as in `mean: Angle`.

A fit moves it round the circle, and a search takes the data for angles too and starts it from their mean direction.
"""


@dataclass_transform()
class Family(Emission, abstract=True):
    """The base class of distributions over one number. Subclass it to add your own.

    Annotate the parameters with their ranges and write `log_density`. That is enough to score, fit, stream and save.
    The constructor takes the parameters in the order of their annotations. They share one shape, (states,) or
    (states, channels), and a single number stands for all entries. Channels are independent given the state.

    Notes
    -----
    A parameter is annotated `Real`, `Positive`, `NonNegative`, `Shape`, `Probability` or `Angle`.
    A subclass may also define:

    - `distribution(self)`, a frozen SciPy distribution, for simulations, forecasts and residuals;
    - `support`, the range of the data, from `wonham.parameters.domains`;
    - `guess(cls, mean, spread)`, a class method that gives a search its starting values;
    - `m_step(self, statistics, update)`, a closed-form M-step in place of numerical steps.

    Examples
    --------
    >>> class Gumbel(wh.Family):
    ...     mode: wh.Real
    ...     scale: wh.Positive
    ...
    ...     def log_density(self, y):
    ...         z = (y - self.mode) / self.scale
    ...         return -z - np.exp(-z) - np.log(self.scale)
    >>> model = wh.HMM([[0.9, 0.1], [0.1, 0.9]], Gumbel(mode=[0, 10], scale=1))
    >>> model.viterbi([0.3, 1.2, 10.5, 11.0]).states.tolist()
    [0, 0, 1, 1]
    """

    support: Domain = REAL
    domains: dict[str, Domain]  # each parameter's domain, by name
    layout: tuple[int, ...]  # the shape that they share
    shape: Any  # the same, unless a parameter has this name
    statistics_type: ClassVar[Any] = Weighted
    _public = (*Emission._public, "log_density", "cdf", "means")

    def __init_subclass__(cls, abstract: bool = False) -> None:
        super().__init_subclass__(abstract)
        hints = get_type_hints(cls, include_extras=True)
        cls.domains = {name: hint.__metadata__[0] for name, hint in hints.items() if hasattr(hint, "__metadata__")}
        kind = inspect.Parameter.POSITIONAL_OR_KEYWORD
        signature = inspect.Signature([inspect.Parameter(name, kind, annotation="ArrayLike") for name in cls.domains])
        cls.__signature__ = None if "__init__" in vars(cls) else signature  # type: ignore[attr-defined]
        if "maximised" in vars(cls):  # the manual's other name for the M-step
            cls.m_step = vars(cls)["maximised"]  # type: ignore[method-assign]
        if "log_density" in vars(cls) and "derivatives" not in vars(cls):  # those inherited are of another density
            cls.derivatives = Family.derivatives  # type: ignore[method-assign]

    def __init__(self, *positional: ArrayLike, **named: ArrayLike) -> None:
        if not self.domains:
            raise ModelError(f"{type(self).__name__} has no parameters. Annotate each, as in `scale: wonham.Positive`.")
        try:
            is_plain = not positional and named.keys() == self.domains.keys()
            arguments = named if is_plain else signature_of(type(self)).bind(*positional, **named).arguments
        except TypeError as error:
            raise ModelError(f"{type(self).__name__}({', '.join(self.domains)}): {error}.") from None
        self._take(arguments)

    def _take(self, arguments: Mapping[str, Any]) -> None:
        """Check the parameters and keep them."""
        self._broadcast(
            {
                name: numbers(with_room(arguments[name], "channels"), name, domain, [0, 1, 2], _LAYOUT)
                for name, domain in self.domains.items()
            }
        )

    def _broadcast(self, arrays: dict[str, FloatArray]) -> None:
        """Keep the parameters, each broadcast to the one shape that they must share."""
        shapes = {array.shape for array in arrays.values() if array.ndim}
        if len(shapes) != 1:
            found = " and ".join(f"{name} has shape {array.shape}" for name, array in arrays.items())
            raise ModelError(f"The parameters must have one shape, {_LAYOUT}, but {found}.")
        (layout,) = shapes
        for name, array in arrays.items():
            is_ready = array.shape == layout and not array.flags.writeable
            vars(self)[name] = array if is_ready else np.broadcast_to(array, layout)
        self._lay_out(layout)

    def _lay_out(self, layout: tuple[int, ...]) -> None:
        vars(self).update(self._sizes(layout))

    def _sizes(self, layout: tuple[int, ...]) -> dict[str, Any]:
        """Return the attributes that follow from the parameters' shape."""
        sizes = {"layout": layout, "n_states": layout[0], "channels": layout[1] if len(layout) > 1 else 1}
        return sizes if "shape" in self.domains else sizes | {"shape": layout}

    def log_density(self, y: FloatArray) -> FloatArray:
        """Return the log-density, or for counts the log-probability, of values in the family's range.

        Parameters
        ----------
        y : ndarray
            Values that broadcast against the parameters, such as a column of shape (rows, 1).

        Returns
        -------
        ndarray
            Of the broadcast shape, such as (rows, states).

        Examples
        --------
        >>> wh.Poisson(rate=[1, 5]).log_density(np.array([[0], [4]])).round(2)
        array([[-1.  , -5.  ],
               [-4.18, -1.74]])
        """
        raise ModelError(f"{type(self).__name__} needs a `log_density(self, y)` method.")

    def derivatives(self, y: FloatArray) -> dict[str, FloatArray]:
        """Return the derivative of `log_density(y)` in each fitted parameter, by default by central differences."""
        spread = next((getattr(self, name) for name, domain in self.domains.items() if domain is POSITIVE), 1.0)
        scales = {name: spread if domain is REAL else 1.0 for name, domain in self.domains.items() if domain.link}
        return self._differences(y, scales)

    def _differences(self, y: FloatArray, scales: Mapping[str, Any]) -> dict[str, FloatArray]:
        """Move all of a parameter's entries at once, since each has a term of the density to itself."""
        derivatives = {}
        for name, scale in scales.items():
            link = self.domains[name].link
            assert link
            coordinates = link.to_coordinate(getattr(self, name) / scale)
            up, down = (scale * link.to_value(coordinates + step) for step in (_STEP, -_STEP))
            width = wrapped(up - down) if self.domains[name] is ANGLE else up - down
            rise = self.with_parameters({name: up}).log_density(y) - self.with_parameters({name: down}).log_density(y)
            derivatives[name] = np.where(width != 0, rise / width, 0.0)
        return derivatives

    def observed(self, data: Data) -> Array:
        """Return the (rows, channels) numbers that `log_density` takes."""
        return data.numbers()

    def at_rows(self, data: Data) -> dict[str, FloatArray]:
        """Return the parameters that are read from the data's inputs, as (rows, 1) or (rows, 1, channels) arrays."""
        return {}

    def distribution(self) -> Any:
        """Return the family as a frozen `scipy.stats` distribution, from which draws, means and quantiles follow."""
        raise ModelError(
            f"To simulate, forecast or give residuals, {type(self).__name__} needs a `distribution(self)` method "
            "that returns a frozen scipy.stats distribution."
        )

    def sample(self, random: np.random.Generator) -> Array:
        """Draw one value for each entry of the parameters."""
        return np.asarray(self.distribution().rvs(self.layout, random_state=random))

    def cdf(self, y: FloatArray) -> FloatArray:
        """Return P(Y <= y) in each state.

        Parameters
        ----------
        y : ndarray
            Values that broadcast against the parameters, such as a column of shape (rows, 1).

        Returns
        -------
        ndarray
            Of the broadcast shape, such as (rows, states).

        Examples
        --------
        >>> wh.Gaussian(mean=[0, 2], std=1).cdf(np.array([[0.0]])).round(3)
        array([[0.5  , 0.023]])
        """
        return np.asarray(self.distribution().cdf(y))

    def means(self) -> FloatArray:
        return np.asarray(self.distribution().mean())

    def variances(self) -> FloatArray | None:
        """Return each state's variance, or None to have it found by integrating `cdf`."""
        return None if type(self).distribution is Family.distribution else np.asarray(self.distribution().var())

    def cdf_below(self, y: FloatArray, upto: FloatArray) -> FloatArray:
        """Return P(Y < y), where `upto` is P(Y <= y)."""
        return self.cdf(y - 1) if self.support is COUNT else upto

    def cumulative(self, data: Data) -> tuple[FloatArray, FloatArray]:
        self.check_channels(data)
        y = self.observed(data).astype(np.float64)
        if has_gaps := (missing := np.isnan(y)).any():
            y[missing] = 0.0
        below, upto = self._cumulative_of_counts(y) if self.support is COUNT else self._cumulative(y)
        if has_gaps:
            return np.where(missing[:, None], np.nan, below), np.where(missing[:, None], np.nan, upto)
        return below, upto

    @cached_property
    def _by_channel(self) -> Self:
        """The same family, with an axis of channels even if there is only one."""
        return self.taking(np.s_[:] if len(self.layout) > 1 else np.s_[:, None])

    def _cumulative(self, y: FloatArray) -> tuple[FloatArray, FloatArray]:
        columns = self._by_channel
        with np.errstate(all="ignore"):
            upto = columns.cdf(y[:, None])
            return columns.cdf_below(y[:, None], upto), upto

    def _cumulative_of_counts(self, y: FloatArray) -> tuple[FloatArray, FloatArray]:
        """Work out each distinct count once, since counts repeat and SciPy's sums for them are slow."""
        distinct, cases = np.unique(y.ravel(), return_inverse=True)
        if len(distinct) >= len(y):
            return self._cumulative(y)
        entries = cases.reshape(y.shape) * self.channels + np.arange(self.channels)
        tables = (side.mT.reshape(-1, self.layout[0]) for side in self._cumulative(distinct[:, None]))
        below, upto = (table.take(entries, axis=0).mT for table in tables)
        return below, upto

    def taking(self, index: Any) -> Self:
        """Return the family with each of its parameters indexed by `index`."""
        return self.laid_out({name: getattr(self, name)[index] for name in self.domains})

    def laid_out(self, values: dict[str, FloatArray]) -> Self:
        """Return a copy with new parameters, which may have another shape. Nothing is checked."""
        return self._twin(values | self._sizes(next(iter(values.values())).shape))

    @classmethod
    def at(cls, **values: Any) -> Self:
        """Return the family with parameters of any shapes that broadcast, as for each row. Nothing is checked."""
        return object.__new__(cls).laid_out(dict(zip(values, np.broadcast_arrays(*values.values()), strict=True)))

    def draw(self, states: IntArray, random: np.random.Generator) -> Array:
        try:
            return self.taking(states).sample(random)
        except ModelError:
            raise
        except ValueError as error:  # such as counts past 64 bits
            raise ModelError(f"This {type(self).__name__} cannot be simulated: {error}.") from error

    def predictive(self, probabilities: FloatArray, data: Data) -> Distribution:
        return Mixed(probabilities, self, self.layout[1:])

    def scores(self, values: Array) -> FloatArray:
        """Return the (rows, states) log-densities of (rows, channels) values.

        A missing value scores 0 and an invalid one minus infinity.
        """
        scores = np.empty((len(values), self.layout[0]))
        rows = max(1, _AT_ONCE // (self.layout[0] * self.channels))
        for first in range(0, len(values), rows):
            y = values[first : first + rows].astype(np.float64, copy=False)
            y = y[:, None] if len(self.layout) > 1 else y
            with np.errstate(all="ignore"):
                terms = self.log_density(y)
            if not (valid := self.support.contains(y)).all():
                terms = np.where(valid, terms, np.where(np.isnan(y), 0.0, -np.inf))
            scores[first : first + rows] = terms.sum(axis=2) if len(self.layout) > 1 else terms
        return scores

    def _table(self, distinct: FloatArray, logs: bool) -> Scorer:
        """Make a scorer that looks up the log-probabilities of these (codes, channels) counts."""
        y = distinct[:, None] if len(self.layout) > 1 else distinct
        with np.errstate(all="ignore"):
            table = np.where(COUNT.contains(y), self.log_density(y), -np.inf)
        return lookup_scorer(table.reshape(len(y), self.layout[0], self.channels), logs)

    @cached_property
    def _tables(self) -> dict[bool, tuple[int, Scorer]]:
        return {}

    def _table_up_to(self, size: int, logs: bool) -> Scorer:
        if (kept := self._tables.get(logs)) is None or kept[0] != size:
            kept = self._tables[logs] = size, self._table(np.arange(1.0 * size)[:, None], logs)
        return kept[1]

    def _largest(self, values: Array) -> float:
        """Return a bound on the counts that have any probability among these."""
        return float(np.fmax.reduce(values, axis=None, initial=0))

    def _table_size(self, values: Array) -> int | None:
        """Return the size of a table of every count up to the largest, or None if it is more work than the data."""
        if self.support is not COUNT or not len(values):
            return None
        if (largest := self._largest(values)) >= min(max(_SMALL_TABLE, len(values) // self.channels), _LARGEST_TABLE):
            return None
        size = (int(largest) // 16 + 1) * 16  # rounded up, so that similar data finds its table made
        return size if has_room(size, self.layout[0], self.channels) else None

    def reads_in_place(self, data: Data) -> bool:
        return not any(data.levels) and is_readable(data.values) and self._table_size(data.values) is not None

    def evidence(self, data: Data, logs: bool) -> tuple[Scorer, Array]:
        self.check_channels(data)
        values = self.observed(data)
        if (size := self._table_size(values)) is not None:
            return self._table_up_to(size, logs), values
        if self.support is COUNT and len(values) > 2 * _SMALL_TABLE:
            codes, distinct = coded(values, _SMALL_TABLE)
            if has_room(len(distinct), self.layout[0], self.channels):
                return self._table(distinct, logs), codes
        return precomputed_scorer(), self.scores(values)

    def live(self) -> tuple[Scorer, None] | None:
        is_tabulated = self.support is COUNT and has_room(_SMALL_TABLE, self.layout[0], self.channels)
        return (self._table_up_to(_SMALL_TABLE, False), None) if is_tabulated else None

    def describe(self) -> Description:
        """Add the class's `worked_formula`. A subclass, whose density may differ, inherits none."""
        return super().describe()._replace(formula=vars(type(self)).get("worked_formula"))

    def with_formulas(self, formulas: Formulas) -> Emission:
        return FAMILIES["with_formulas"].of_family(self, formulas)  # type: ignore[attr-defined]

    # Learning.

    @classmethod
    def guess(cls, mean: FloatArray, spread: FloatArray) -> dict[str, Any]:
        """Return rough parameters for data of this mean and standard deviation. By default, a location and a scale."""
        return {
            name: {REAL: mean, ANGLE: mean, PROBABILITY: 0.5, _SHAPE: 1.0}.get(domain, spread)
            for name, domain in cls.domains.items()
        }

    @classmethod
    def initialise(cls, data: Data, states: int, **constants: Any) -> Self:
        """Start every state from `guess`. `constants` has values for the parameters that are never fitted."""
        if constants.keys() != set(wanted := [name for name, domain in cls.domains.items() if not domain.link]):
            right = f"{cls.__name__}.of({', '.join(f'{name}=...' for name in wanted)})" if wanted else cls.__name__
            raise ModelError(f"Give the emission as {right}. To hold other parameters, fit a model with fixed=.")
        require_room(states, len(data.levels), "channels")
        check_support(data, cls.support, cls.__name__)
        mean, spread = moments_of(data, data.numbers(), cls.support is not COUNT)
        shape = layout_of(states, len(mean))
        constants = {
            name: numbers(value, name, cls.domains[name], [0, 1], "a number, or one for each channel")
            for name, value in constants.items()
        }
        if odd := [name for name, value in constants.items() if value.size not in (1, len(mean))]:
            raise ModelError(f"{odd[0]} has {constants[odd[0]].size} entries, but the data has {len(mean)} channel(s).")
        guessed = {name: _inside(value, cls.domains[name]) for name, value in cls.guess(mean, spread).items()}
        return cls(**{name: np.broadcast_to(value, shape) for name, value in (guessed | constants).items()})

    def prepare(self, data: Data) -> Training:
        self.check_channels(data)
        self.check(data)
        values = np.ascontiguousarray(self.observed(data))
        if self.support is not COUNT:
            return Training.of_measurements(data, values, self.layout[1:])
        spread = moments_of(data, values, must_vary=False)[1].reshape(self.layout[1:])
        small = int(min(self._largest(values) + 1, _COMMON_COUNTS)) if self.channels > 1 else 0
        codes, distinct = coded(values, small)
        if not has_room(len(distinct), self.layout[0], self.channels):
            return Training(values.astype(np.float64, copy=False), spread, unit=spread)
        if small and len(distinct):  # so that each channel ends at its own largest count
            distinct = np.fmin(distinct, np.fmax.reduce(values, axis=0))
        return Training(compact(codes, len(distinct)), spread, distinct, unit=spread)

    def parameters(self, training: Training) -> dict[str, Parameter]:
        """Give a real parameter the data's units, and keep a positive one above the floor of a spread."""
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
        """Say whether doubling this parameter halves the density at the location, as for a standard deviation."""
        location = next((getattr(self, key) for key, domain in self.domains.items() if domain is REAL), None)
        if location is None or self.support is not REAL:
            return False
        wider, y = self.with_parameters({name: 2 * getattr(self, name)}), location[None]
        with np.errstate(all="ignore"):
            return bool(np.abs(self.log_density(y) - wider.log_density(y) - np.log(2)).max() < 1e-6)

    def accumulator(self, training: Training) -> Accumulator:
        if training.distinct is None:
            return Accumulator(precomputed_scorer(), self.scores(training.values), wants_posterior=True)
        scorer = self._table(training.distinct, False)
        return Accumulator(scorer, training.values, scorer.parameters.size)

    def statistics(self, training: Training, sums: FloatArray, posterior: FloatArray) -> Any:
        if training.distinct is not None:
            y = training.distinct[:, None] if len(self.layout) > 1 else training.distinct
            return Weighted(y, expected_counts(sums, len(y), self.layout[0], self.channels).reshape(-1, *self.layout))
        rows = self._rows(training.values, posterior)
        if not (missing := np.isnan(rows.y)).any():
            return rows
        return Weighted(np.where(missing, np.fmax.reduce(rows.y, axis=0), rows.y), np.where(missing, 0.0, rows.weights))

    def _rows(self, y: FloatArray, posterior: FloatArray) -> Weighted:
        """Shape (rows, channels) values and their (rows, states) posterior as statistics, without copying either."""
        if len(self.layout) == 1:
            return Weighted(y, posterior)
        return Weighted(y[:, None], np.broadcast_to(posterior[..., None], (len(y), *self.layout)))

    def statistics_of(self, rows: Weighted) -> Any:
        """Return the statistics of weighted rows, for a caller that sets the weights itself."""
        return rows

    def q_function(self, statistics: Any) -> FloatArray:
        with np.errstate(all="ignore"):
            return by_state(statistics.total(self.log_density(statistics.y)))

    def gradient(self, statistics: Any, parameters: Mapping[str, Parameter]) -> dict[str, FloatArray]:
        with np.errstate(all="ignore"):
            if type(self).derivatives is Family.derivatives:  # a fit knows better than the family what a small step is
                derivatives = self._differences(statistics.y, {name: each.scale for name, each in parameters.items()})
            else:
                derivatives = self.derivatives(statistics.y)
            return {name: statistics.total(derivatives[name]) for name in parameters}

    @property
    def keeps_rows(self) -> bool:
        return type(self).statistics is Family.statistics

    @property
    def can_merge(self) -> bool:
        return self.keeps_rows and self.support is COUNT

    def merge(self, parts: Sequence[Any], weights: Sequence[float], keep_rows: bool = False) -> Any:
        if self.unmergeable(keep_rows):
            return None
        y = np.concatenate([part.y for part in parts])
        rows = Weighted(y, np.concatenate([weight * part.weights for part, weight in zip(parts, weights, strict=True)]))
        return rows.distinct() if self.can_merge else rows.latest()

    def features(self, training: Training) -> FloatArray:
        values = training.values
        if training.distinct is not None:
            table = np.vstack([training.distinct, np.full(self.channels, np.nan)])
            values = np.take_along_axis(table, np.nan_to_num(values, nan=-1).astype(np.intp), axis=0)
        if ANGLE in self.domains.values():
            return np.hstack([np.cos(values), np.sin(values)])
        return np.sqrt(values) if self.support in (COUNT, POSITIVE, NON_NEGATIVE) else values

    def started(self, training: Training, states: IntArray, random: np.random.Generator) -> Self:
        """Start each state from the `guess` for its rows, unless the M-step has a closed form.

        A few numerical steps from a state that fits all the data would not reach one that is far narrower.
        """
        if self.support is COUNT or type(self).m_step is not Family.m_step:
            return self
        values = {name: getattr(self, name).copy() for name, domain in self.domains.items() if domain.link}
        for state in np.unique(states):
            rows = np.ma.masked_invalid(training.values[states == state])
            mean, spread = rows.mean(axis=0).filled(np.nan), rows.std(axis=0).filled(np.nan)
            if ANGLE in self.domains.values():
                mean = np.angle(np.nansum(np.exp(1j * training.values[states == state]), axis=0))
            with np.errstate(all="ignore"):
                guessed = self.guess(mean, np.maximum(spread, training.floor))
            for name in values.keys() & guessed.keys():
                entries, domain = values[name].reshape(-1, self.channels)[state], self.domains[name]
                np.copyto(entries, guess := _inside(guessed[name], domain), where=domain.contains(guess))
        return self.with_parameters(values)

    def repeated(self, count: int) -> Self | None:
        """A user's class may have been written for one number of states, so it is never repeated."""
        return self.taking(np.arange(count * self.layout[0]) % self.layout[0]) if is_built_in(type(self)) else None

    def ranks(self) -> FloatArray:
        try:
            return super().ranks()
        except ModelError:
            return first_channel(getattr(self, next(iter(self.domains))))


def _inside(guess: Any, domain: Domain) -> FloatArray:
    """Move a guess off the ends of its domain, since a fit holds a parameter that starts there."""
    return np.where(np.isin(guess, domain.ends), np.abs(np.subtract(guess, 1e-3)), guess)
