"""Symbols that have an order, under the proportional odds model."""

from collections.abc import Iterable, Mapping
from functools import cached_property
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from wonham.common.arrays import Array, FloatArray, IntArray
from wonham.common.names import Name, Names, listed
from wonham.data import Data, sorted_names
from wonham.emissions.base import Emission, for_each_channel
from wonham.emissions.description import ChannelDescription, Description
from wonham.emissions.families.categorical import Categorical
from wonham.emissions.family import Family, Real
from wonham.emissions.predictive import Distribution, Mixed
from wonham.emissions.training import Training, with_gaps
from wonham.engine import Scorer
from wonham.errors import DataError, ModelError
from wonham.parameters import COUNT, REAL, Parameter, numbers

_MOST_SYMBOLS = 1000
_UNIT = 2.0  # about the standard deviation of the logistic distribution


def _logistic(x: FloatArray) -> FloatArray:
    return np.exp(-np.logaddexp(0.0, -x))


class Ordinal(Family):
    """Symbols in order, such as ratings: P(Y <= symbol m) = logistic(cutpoints[m] - location).

    Each state shifts one common scale, so it has one parameter whatever the number of symbols. A formula on
    `location` makes this an ordinal regression with proportional odds.

    Parameters
    ----------
    location : array_like of shape (states,)
        The higher it is, the likelier the later symbols.
    cutpoints : array_like of shape (symbols - 1,)
        In rising order, and common to all the states. A fit holds the first, since only differences matter.
    symbols : sequence of str or int, optional
        From the lowest to the highest. By default they are 0, 1, 2, ...

    Notes
    -----
    `wonham.fit` puts whole numbers in order by itself. Text needs `Ordinal.of(symbols=[...])`. Several channels get a
    `Joint` with an `Ordinal` for each. `log_density` and `cdf` take a symbol's position.

    Examples
    --------
    >>> health = wh.Ordinal(location=[-1, 3], cutpoints=[0, 2], symbols=["poor", "fair", "good"])
    >>> health.probabilities.round(2)
    array([[0.73, 0.22, 0.05],
           [0.05, 0.22, 0.73]])
    """

    location: Real
    cutpoints: FloatArray
    symbols: tuple[Name, ...]
    alphabet: Names
    support = COUNT
    ranked_by = "their location"
    _public = (*Emission._public, "probabilities")
    _sources: IntArray  # for each cutpoint, the parameter that sets it: its own, unless an optimiser has crossed them

    def __init__(self, location: ArrayLike, cutpoints: ArrayLike, symbols: Iterable[Name] | None = None) -> None:
        self._take({"location": numbers(location, "location", REAL, [1], "one number for each state")})
        cuts = numbers(cutpoints, "cutpoints", REAL, [1], "a list of numbers in rising order")
        _require_few(len(cuts) + 1)
        if (np.diff(cuts) < 0).any():
            at = np.diff(cuts).argmin()
            raise ModelError(
                f"cutpoints[{at + 1}] is {cuts[at + 1]:.12g}, which is below the one before; they must rise."
            )
        alphabet = Names(symbols, len(cuts) + 1, "symbol")
        vars(self).update(cutpoints=cuts, symbols=alphabet.names, alphabet=alphabet, _sources=np.arange(len(cuts)))

    def arguments(self) -> dict[str, Any]:
        """The cutpoints are a list, since an array would be taken to have an entry for each state."""
        return super().arguments() | {"cutpoints": self.cutpoints.tolist()}

    @cached_property
    def probabilities(self) -> FloatArray:
        """The (states, symbols) probability of each symbol.

        Examples
        --------
        >>> wh.Ordinal(location=[0], cutpoints=[0]).probabilities
        array([[0.5, 0.5]])
        """
        positions = np.arange(1.0 * len(self.symbols)).reshape(-1, *[1] * self.location.ndim)
        return np.moveaxis(np.exp(self.log_density(positions)), 0, -1)

    def _bounds(self, y: FloatArray) -> tuple[IntArray, FloatArray, FloatArray]:
        """Return the positions as indices, with the cutpoints below and above each."""
        edges, at = np.concatenate([[-np.inf], self.cutpoints, [np.inf]]), np.nan_to_num(y).clip(0, len(self.cutpoints))
        return (at := at.astype(np.int64)), edges[at], edges[at + 1]

    def log_density(self, y: FloatArray) -> FloatArray:
        _, below, above = self._bounds(y)
        with np.errstate(divide="ignore"):
            width = np.where(y < len(self.symbols), np.log(-np.expm1(below - above)), -np.inf)
        return width - np.logaddexp(0.0, self.location - above) - np.logaddexp(0.0, below - self.location)

    def derivatives(self, y: FloatArray) -> dict[str, FloatArray]:
        at, below, above = self._bounds(y)
        lower, higher, narrowness = (
            _logistic(below - self.location),
            _logistic(self.location - above),
            1 / np.expm1(above - below),
        )
        sources = np.concatenate([[-1], self._sources, [-1]])
        of_below, of_above = (sources[edge, None] == np.arange(len(self.cutpoints)) for edge in (at, at + 1))
        along = of_above * (higher + narrowness)[..., None] - of_below * (lower + narrowness)[..., None]
        return {"location": lower - higher, "cutpoints": along}

    def cdf(self, y: FloatArray) -> FloatArray:
        return np.where(y < 0, 0.0, _logistic(self._bounds(y)[2] - self.location))

    def sample(self, random: np.random.Generator) -> Array:
        return self.alphabet.array[self.cutpoints.searchsorted(random.logistic(self.location))]

    def means(self) -> FloatArray:
        return Emission.means(self)

    def predictive(self, probabilities: FloatArray, data: Data) -> Distribution:
        """Refuse means and quantiles, as for any symbols."""
        return Mixed(probabilities, Categorical(np.eye(1)))

    def observed(self, data: Data) -> Array:
        self.check_channels(data)
        return with_gaps(data.codes(self.alphabet), len(self.symbols))[:, None]

    def check(self, data: Data) -> None:
        data.codes(self.alphabet)

    def reads_in_place(self, data: Data) -> bool:
        return False

    def _largest(self, values: Array) -> float:
        return len(self.cutpoints)

    def live(self) -> tuple[Scorer, Mapping[Any, int]]:  # type: ignore[override]
        return self._table_up_to(len(self.symbols), False), self.alphabet.positions

    def describe(self) -> Description:
        return Description(
            [ChannelDescription(self.alphabet)],
            parameters={"location": self.location},
            probabilities=self.probabilities,
        )

    # Learning.

    @classmethod
    def initialise(cls, data: Data, states: int, symbols: Iterable[Name] | None = None) -> Emission:  # type: ignore[override]
        """Start from the symbols' overall frequencies."""
        names = None if symbols is None else list(symbols)
        if len(data.levels) > 1:
            return for_each_channel(cls.of(symbols=names), data, states)
        if names is None:
            names = sorted_names(data.values[:, 0], data.levels[0])
            if any(isinstance(name, str) for name in names):
                raise DataError(
                    f"The order of the symbols {listed(names)} is not known. List them from the lowest to the highest, "
                    "as in Ordinal.of(symbols=[...])."
                )
        _require_few(len(names))
        counts = np.bincount(data.codes(Names(names, len(names), "symbol")), minlength=len(names))[: len(names)] + 0.5
        odds = np.log(counts.cumsum()[:-1] / counts[::-1].cumsum()[-2::-1])
        return cls(np.full(states, -odds[0]), odds - odds[0], names)

    def parameters(self, training: Training) -> dict[str, Parameter]:
        cutpoints = np.tile(self.cutpoints, (len(self.location), 1))
        is_first = np.arange(len(self.cutpoints)) == 0
        return {
            "location": Parameter(self.location, REAL, _UNIT),
            "cutpoints": Parameter(cutpoints, REAL, _UNIT, held=is_first, is_common=True),
        }

    def with_parameters(self, values: Mapping[str, FloatArray]) -> Self:
        if "cutpoints" not in values:
            return super().with_parameters(values)
        rising = np.maximum.accumulate(given := values["cutpoints"][0])
        sources = np.maximum.accumulate(np.where(given == rising, np.arange(len(given)), 0))
        return self._twin({**values, "cutpoints": rising, "_sources": sources})

    def gradient(self, statistics: Any, parameters: Mapping[str, Parameter]) -> dict[str, FloatArray]:
        with np.errstate(all="ignore"):
            along = self.derivatives(statistics.y)
            by_cutpoint = statistics._replace(weights=statistics.weights[..., None]).total(along["cutpoints"])
            return {"location": statistics.total(along["location"]), "cutpoints": by_cutpoint}

    def repeated(self, count: int) -> None:
        return None

    def ranks(self) -> FloatArray:
        return self.location


def _require_few(symbols: int) -> None:
    if not 2 <= symbols <= _MOST_SYMBOLS:
        raise ModelError(f"An Ordinal has from 2 to {_MOST_SYMBOLS:,} symbols, not {symbols:,}.")
