"""A distribution over one number, with independent channels: its scores, draws and quantiles."""

import inspect
from collections.abc import Mapping
from functools import cached_property
from typing import Any, ClassVar, Self, get_type_hints

import numpy as np

from wonham.common.arrays import Array, FloatArray, IntArray
from wonham.data import Data
from wonham.emissions.base import Emission
from wonham.emissions.forecast_context import ForecastContext
from wonham.emissions.numerics.quantiles import mixture_quantiles
from wonham.emissions.sizes import with_room
from wonham.engine import Scorer, given_scorer, is_readable, table_scorer
from wonham.errors import DataError, ModelError
from wonham.parameters import COUNT, REAL, Domain, numbers, signature_of

_LAYOUT = "one number for each state, or a row for each state with a column for each channel"
_SMALL_TABLE = 256
_LARGEST_TABLE = 2**18
_AT_ONCE = 2**16  # numbers, so that NumPy's temporaries stay in the cache


class Univariate(Emission, abstract=True):
    """The parameters share one `layout`, (states,) or (states, channels), and arguments broadcast against it."""

    support: ClassVar[Domain] = REAL
    domains: dict[str, Domain]
    layout: tuple[int, ...]
    shape: Any

    def __init_subclass__(cls, abstract: bool = False) -> None:
        super().__init_subclass__(abstract)
        hints = get_type_hints(cls, include_extras=True)
        cls.domains = {name: hint.__metadata__[0] for name, hint in hints.items() if hasattr(hint, "__metadata__")}
        kind = inspect.Parameter.POSITIONAL_OR_KEYWORD
        signature = inspect.Signature([inspect.Parameter(name, kind) for name in cls.domains])
        cls.__signature__ = None if "__init__" in vars(cls) else signature  # type: ignore[attr-defined]

    def __init__(self, *positional: Any, **named: Any) -> None:
        if not self.domains:
            raise ModelError(f"{type(self).__name__} has no parameters. Annotate each, as in `scale: wonham.Positive`.")
        try:
            given = signature_of(type(self)).bind(*positional, **named).arguments
        except TypeError as error:
            raise ModelError(f"{type(self).__name__}({', '.join(self.domains)}): {error}.") from None
        self._take(given)

    def _take(self, given: Mapping[str, Any]) -> None:
        self._broadcast(
            {
                name: numbers(with_room(given[name], "channels"), name, domain, [0, 1, 2], _LAYOUT)
                for name, domain in self.domains.items()
            }
        )

    def _broadcast(self, arrays: dict[str, FloatArray]) -> None:
        shapes = {array.shape for array in arrays.values() if array.ndim}
        if len(shapes) != 1:
            found = " and ".join(f"{name} has shape {array.shape}" for name, array in arrays.items())
            raise ModelError(f"The parameters must have one shape, {_LAYOUT}, but {found}.")
        (layout,) = shapes
        vars(self).update({name: np.broadcast_to(array, layout) for name, array in arrays.items()})
        self._lay_out(layout)

    def _lay_out(self, layout: tuple[int, ...]) -> None:
        vars(self).update(self._sizes(layout))

    def _sizes(self, layout: tuple[int, ...]) -> dict[str, Any]:
        """The attributes that follow from a layout."""
        sizes = {"layout": layout, "n_states": layout[0], "channels": layout[1] if len(layout) > 1 else 1}
        return sizes if "shape" in self.domains else sizes | {"shape": layout}

    def log_density(self, y: FloatArray) -> FloatArray:
        """For values in the support."""
        raise ModelError(f"{type(self).__name__} needs a `log_density(self, y)` method.")

    def distribution(self) -> Any:
        """The same as a frozen `scipy.stats` distribution, from which draws, means and quantiles follow."""
        raise ModelError(
            f"To simulate, forecast or give residuals, {type(self).__name__} needs a `distribution(self)` method "
            "that returns a frozen scipy.stats distribution."
        )

    def sample(self, random: np.random.Generator) -> Array:
        """One draw for each entry of the parameters."""
        return np.asarray(self.distribution().rvs(self.layout, random_state=random))

    def cdf(self, y: FloatArray) -> FloatArray:
        return np.asarray(self.distribution().cdf(y))

    def means(self) -> FloatArray:
        return np.asarray(self.distribution().mean())

    def forecast_means(self, context: ForecastContext) -> FloatArray:
        """NaN where a state that has no mean is possible."""
        laws, means = context.laws, self.means()
        absent = ~np.isfinite(means)
        return np.where(laws @ absent > 0, np.nan, laws @ np.where(absent, 0.0, means))

    def cdf_below(self, y: FloatArray, upto: FloatArray) -> FloatArray:
        """P(Y < y), given P(Y <= y)."""
        return self.cdf(y - 1) if self.support is COUNT else upto

    def cumulative(self, data: Data) -> tuple[FloatArray, FloatArray]:
        self.check_channels(data)
        y = data.numbers().astype(np.float64)
        if has_gaps := (missing := np.isnan(y)).any():
            y[missing] = 0.0
        below, upto = self._sides_of_counts(y) if self.support is COUNT else self._sides(y)
        if has_gaps:
            return np.where(missing[:, None], np.nan, below), np.where(missing[:, None], np.nan, upto)
        return below, upto

    @cached_property
    def _by_channel(self) -> Self:
        """The same, with an axis of channels even if there is only one."""
        return self.taking(np.s_[:] if len(self.layout) > 1 else np.s_[:, None])

    def _sides(self, y: FloatArray) -> tuple[FloatArray, FloatArray]:
        columns = self._by_channel
        with np.errstate(all="ignore"):
            upto = columns.cdf(y[:, None])
            return columns.cdf_below(y[:, None], upto), upto

    def _sides_of_counts(self, y: FloatArray) -> tuple[FloatArray, FloatArray]:
        """Counts repeat, and SciPy's sums for them are slow."""
        distinct, cases = np.unique(y.ravel(), return_inverse=True)
        if len(distinct) >= len(y):
            return self._sides(y)
        entries = cases.reshape(y.shape) * self.channels + np.arange(self.channels)
        tables = (side.mT.reshape(-1, self.layout[0]) for side in self._sides(distinct[:, None]))
        below, upto = (table.take(entries, axis=0).mT for table in tables)
        return below, upto

    def taking(self, index: Any) -> Self:
        """The emission whose parameters are these indexed."""
        return self.laid_out({name: getattr(self, name)[index] for name in self.domains})

    def laid_out(self, values: dict[str, FloatArray]) -> Self:
        """`replaced`, for values that may have another layout."""
        return self._twin(values | self._sizes(next(iter(values.values())).shape))

    def draw(self, states: IntArray, random: np.random.Generator) -> Array:
        try:
            return self.taking(states).sample(random)
        except ModelError:
            raise
        except ValueError as error:  # such as counts past 64 bits
            raise ModelError(f"This {type(self).__name__} cannot be simulated: {error}.") from error

    def quantiles(self, laws: FloatArray, level: float) -> FloatArray:
        return mixture_quantiles(self.cdf, laws, self.layout[1:], level, whole=self.support is COUNT)

    def scores(self, values: Array, all_valid: bool = False) -> FloatArray:
        """The (rows, states) log-likelihoods of (rows, channels) values, by default with missing or invalid ones."""
        scores = np.empty((len(values), self.layout[0]))
        rows = max(1, _AT_ONCE // (self.layout[0] * self.channels))
        for first in range(0, len(values), rows):
            y = values[first : first + rows].astype(np.float64, copy=False)
            y = y[:, None] if len(self.layout) > 1 else y
            with np.errstate(all="ignore"):
                terms = self.log_density(y)
            if not all_valid and not (valid := self.support.contains(y)).all():
                terms = np.where(valid, terms, np.where(np.isnan(y), 0.0, -np.inf))
            scores[first : first + rows] = terms.sum(axis=2) if len(self.layout) > 1 else terms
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
        if largest >= min(max(_SMALL_TABLE, len(values)), _LARGEST_TABLE):
            return None
        return (int(largest) // 16 + 1) * 16  # rounded up, so that similar data finds its table made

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
