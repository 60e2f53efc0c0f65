"""The predictive distribution of some rows, and the one-step forecasts of the rows of the data."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import cached_property
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from wonham import engine
from wonham.chains import normalise_rows
from wonham.common.arrays import Array, FloatArray, frozen
from wonham.common.names import listed
from wonham.data import Data
from wonham.emissions import Distribution, Emission, Sampled, Scenarios, resolve_columns
from wonham.engine import choose, logarithm, row_scores
from wonham.errors import ModelError
from wonham.inference import NO_EVIDENCE, Process
from wonham.parameters import REAL, Seed, generator, most_rows, numbers, whole_number
from wonham.results.base import Columns, Result, channel_columns, checked_levels, with_unique_names


class Predictions(Result):
    """The distribution of the observation at each of some rows, or of a sum of the observations."""

    _weights: FloatArray | None = None  # of the channels, if this is the distribution of their weighted sum
    _is_cumulative = False

    # What a subclass gives.

    @property
    def _distribution(self) -> Distribution:
        raise NotImplementedError

    @property
    def _scenarios(self) -> Scenarios:
        raise NotImplementedError

    @property
    def _names_from(self) -> Data | None:
        """The data that names the channels."""
        raise NotImplementedError

    def _as_shown(self, values: Array, is_spread: bool = False) -> Array:
        """Turn (any, rows[, channels]) values from the distribution into what the user is given."""
        return frozen(values)

    # Sums.

    def _with(self, **changes: Any) -> Self:
        return self._from_document(self._document() | changes)

    def _document(self) -> dict[str, Any]:
        return {"process": self._process, "weights": self._weights, "is_cumulative": self._is_cumulative}

    @classmethod
    def _from_document(cls, document: dict[str, Any]) -> Self:
        result = cls(**{key: entry for key, entry in document.items() if key not in ("weights", "is_cumulative")})
        vars(result).update(_weights=document.get("weights"), _is_cumulative=document.get("is_cumulative", False))
        return result

    @cached_property
    def _emission(self) -> Emission | None:
        """The emission of the channels or of their weighted sum, or None if that sum has no closed form."""
        emission = self._process.emission
        return emission if self._weights is None else emission.weighted_sum(self._weights)

    @cached_property
    def _can_be_added(self) -> Array:
        """Which channels hold amounts, and not symbols or angles."""
        channels = self._process.emission.describe().channels
        return np.array([channel.alphabet is None and channel.span != (-np.pi, np.pi) for channel in channels])

    def _amounts(self, values: Array, axes: int) -> FloatArray:
        """Return the values as floats, with NaN for what cannot be added. Any channels follow so many `axes`."""
        if not self._can_be_added.all():
            values = np.where(self._can_be_added, values.reshape(*values.shape[:axes], -1), np.nan).reshape(
                values.shape
            )
        return np.asarray(values, np.float64)

    def _weighted(self, values: Array, axes: int) -> Array:
        """Return the weighted sum of the channels, if there are weights. A channel of weight 0 may be missing."""
        if self._weights is None:
            return values
        used = np.flatnonzero(self._weights)
        return values.reshape(*values.shape[:axes], -1)[..., used].astype(np.float64) @ self._weights[used]

    def _of_weighted_sum(self, scenarios: Scenarios) -> Scenarios:
        if self._weights is None:
            return scenarios
        return scenarios._replace(draw=lambda n, random: self._weighted(scenarios.draw(n, random), 2), shape=())

    def _sampled_sum(self, channels: Distribution, scenarios: Scenarios) -> Distribution:
        """Return the distribution of a weighted sum that has no closed form, but for its mean."""
        return Sampled(self._of_weighted_sum(scenarios), means=lambda: self._weighted(channels.means(), 1))

    def weighted_sum(self, weights: ArrayLike | Mapping[Any, float]) -> Self:
        """Return the same for a weighted sum of the channels, such as the return of a portfolio.

        It is exact for normal and multivariate t emissions and their mixtures. Otherwise it comes from scenarios.

        Parameters
        ----------
        weights : array_like of shape (channels,), or mapping from channels' names to weights
            A channel that the mapping leaves out has no weight.

        Examples
        --------
        >>> model = wh.HMM([[1]], wh.MultivariateGaussian([[0, 1]], [[4, -1], [-1, 2]]))
        >>> model.forecast(steps=1).weighted_sum([0.5, 0.5]).std
        array([1.])
        """
        names = list(self._process.channel_names(self._names_from))
        if self._weights is not None:
            raise ModelError("This is a weighted sum already.")
        if hasattr(weights, "items"):
            if unknown := [name for name, _ in weights.items() if name not in names]:
                raise ModelError(f"There is no channel {unknown[0]!r:.60}. The channels are {listed(names)}.")
            weights = [dict(weights.items()).get(name, 0.0) for name in names]
        checked = numbers(weights, "weights", REAL, [1], "a number for each channel")
        if len(checked) != len(names) or not checked.any():
            raise ModelError(f"weights must have a number for each of the {len(names)} channels, and not only zeros.")
        if (is_wrong := (checked != 0) & ~self._can_be_added).any():
            raise ModelError(f"The channel {names[is_wrong.argmax()]!r} holds symbols or angles, which have no sum.")
        return self._with(weights=checked)

    def cumulative(self) -> Self:
        """Return the same for the running sum of each sequence's rows, such as a return over several days.

        A forecast sums the rows to come. Its mean is exact, and so is its `std` unless rows depend on earlier ones.
        So are its quantiles and shortfalls if rows are normal given the states; other later ones come from seeded
        scenarios. One-step forecasts add the rows seen so far.

        Examples
        --------
        >>> wh.HMM([[1]], wh.Gaussian([1], [2])).forecast(steps=4).cumulative().std.round(2)
        array([2.  , 2.83, 3.46, 4.  ])
        """
        if self._is_cumulative:
            raise ModelError("This is a running sum already.")
        if not self._can_be_added.any():
            raise ModelError(f"A {type(self._process.emission).__name__} emits symbols or angles, which have no sum.")
        return self._with(is_cumulative=True)

    # What is said of each row.

    @cached_property
    @np.errstate(all="ignore")
    def mean(self) -> FloatArray:
        """The expected observation, as (rows,) or (rows, channels). For `Events`, the expected rate of events.

        Examples
        --------
        >>> model = wh.HMM([[0.9, 0.1], [0.2, 0.8]], wh.Gaussian([0, 5], [1, 1]))
        >>> model.forecast([0.1, 5.2], steps=2).mean.round(2)
        array([4. , 3.3])
        """
        return self._as_shown(self._distribution.means()[None])[0]

    @cached_property
    @np.errstate(all="ignore")
    def std(self) -> FloatArray:
        """The standard deviation of the observation, in the shape of `mean`. For an angle, it is the circular one.

        Examples
        --------
        >>> model = wh.HMM([[0.9, 0.1], [0.2, 0.8]], wh.Gaussian([0, 5], [1, 1]))
        >>> model.forecast([0.1, 5.2], steps=2).std.round(2)
        array([2.24, 2.57])
        """
        return self._as_shown(np.sqrt(self._distribution.variances())[None], is_spread=True)[0]

    @np.errstate(all="ignore")
    def _at_levels(self, method: str, q: Any) -> FloatArray:
        levels = checked_levels(q)
        found = np.moveaxis(self._as_shown(getattr(self._distribution, method)(levels.ravel())), 0, -1)
        return found if levels.ndim else found[..., 0]

    def quantile(self, q: float | Sequence[float]) -> FloatArray:
        """Return quantiles of the observation. A low one, with its sign turned, is a value at risk.

        Parameters
        ----------
        q : float or list of float
            Levels between 0 and 1.

        Returns
        -------
        array
            It has the shape of `mean`, with one more axis at the end for a list of levels.

        Examples
        --------
        >>> model = wh.HMM([[0.9, 0.1], [0.2, 0.8]], wh.Gaussian([0, 5], [1, 1]))
        >>> model.forecast([0.1, 5.2], steps=2).quantile([0.05, 0.95]).round(2)
        array([[-0.67,  6.53],
               [-1.05,  6.43]])
        """
        return self._at_levels("quantiles", q)

    def shortfall(self, q: float | Sequence[float]) -> FloatArray:
        """Return the expected shortfall: the mean below a quantile. For counts, the mean of the lowest share `q`.

        Parameters
        ----------
        q : float or list of float
            Levels between 0 and 1.

        Returns
        -------
        array
            It has the shape of `mean`, with one more axis at the end for a list of levels.

        Examples
        --------
        >>> wh.HMM([[1]], wh.Gaussian([0], [1])).forecast(steps=1).shortfall(0.025).round(3)
        array([-2.338])
        """
        return self._at_levels("shortfalls", q)

    def sample(self, n: int, *, seed: Seed = None) -> Array:
        """Draw scenarios. Those of a forecast are whole paths, and one-step forecasts are drawn row by row.

        Parameters
        ----------
        n : int
            How many to draw.
        seed : int or numpy.random.Generator, optional
            The same seed gives the same draws.

        Returns
        -------
        array of shape (n, rows) or (n, rows, channels)
            Rows after a sequence's end are missing.

        Examples
        --------
        >>> model = wh.HMM([[0.9, 0.1], [0.2, 0.8]], wh.Gaussian([0, 5], [1, 1]))
        >>> model.forecast([0.1, 5.2], steps=3).sample(1000, seed=0).shape
        (1000, 3)
        """
        scenarios = self._scenarios
        n = whole_number(n, "n", 1, most_rows(2 * max(1, scenarios.rows) * scenarios.width))
        return self._as_shown(scenarios.draw(n, generator(seed)))

    def to_frame(
        self,
        backend: str | None = None,
        *,
        quantiles: Sequence[float] = (),
        shortfalls: Sequence[float] = (),
        std: bool = False,
    ) -> Any:
        """Return a table with a row for each row that is forecast.

        Parameters
        ----------
        backend : {"polars", "pandas", "pyarrow"}, optional
            The library of the frame. By default, the one that the data came from, or else one that is installed.
        quantiles, shortfalls : list of float
            The levels of those to add as columns.
        std : bool
            Add the standard deviation.

        Returns
        -------
        data frame

        Examples
        --------
        >>> model = wh.HMM([[0.9, 0.1], [0.2, 0.8]], wh.Gaussian([0, 5], [1, 1]))
        >>> model.forecast([0.1, 5.2], steps=2).to_frame("pandas", quantiles=[0.9]).round(2)
           step     0     1  mean  quantile 0.9
        0     1  0.20  0.80   4.0          6.15
        1     2  0.34  0.66   3.3          6.03
        """
        columns = [*self._columns(slice(None)), *(self._numeric_columns("std", self.std) if std else ())]
        for name, asked in (("quantile", quantiles), ("shortfall", shortfalls)):
            if len(levels := np.atleast_1d(asked)):
                for level, found in zip(levels, np.moveaxis(getattr(self, name)(levels), -1, 0), strict=True):
                    columns += self._numeric_columns(f"{name} {level:g}", found)
        return self._frame(with_unique_names(columns), backend)

    def _numeric_columns(self, name: str, values: FloatArray) -> list[tuple[object, Array]]:
        """Return a column for each channel that holds numbers."""
        columns = channel_columns(name, values, self._process.channel_names(self._names_from))
        if self._weights is not None:
            return columns
        channels = self._process.emission.describe().channels
        return [column for column, channel in zip(columns, channels, strict=True) if channel.alphabet is None]

    def _mean_columns(self, rows: Any) -> Columns:
        with suppress(ModelError):  # not every emission has a mean
            yield from self._numeric_columns("mean", self.mean[rows])

    def _subject(self) -> str:
        """Say which sum this is of, to end a heading."""
        return " of the running sum" * self._is_cumulative + " of a weighted sum" * (self._weights is not None)


class Predictive(Predictions):
    """What `Filtered.predictive` is: the forecast of each row of the data, given the rows before it.

    The rows are in the order of the data. Set against what happened, these forecasts test a model.

    Examples
    --------
    >>> model = wh.HMM([[0.9, 0.1], [0.2, 0.8]], wh.Gaussian([0, 5], [1, 1]))
    >>> model.filter([0.1, 5.2, 4.8]).predictive.mean.round(2)
    array([1.67, 0.5 , 4.  ])
    """

    _kind = "Predictive"
    _data: Data
    _predicted: FloatArray  # (stored rows, states)

    def __init__(self, process: Process, data: Data, predicted: FloatArray) -> None:
        vars(self).update(_process=process, _data=data, _predicted=predicted)

    def _document(self) -> dict[str, Any]:
        return super()._document() | {"data": self._data, "predicted": self._predicted}

    @property
    def _names_from(self) -> Data:
        return self._data

    @cached_property
    def _observed(self) -> FloatArray:
        """The (stored rows, channels) observations or their weighted sum, with NaN for symbols."""
        data, described = self._data, self._process.emission.describe()
        found = (
            resolve_columns(data, described.columns) if described.columns else data.columns or range(len(data.levels))
        )
        columns = [
            data.select([name]).numbers()[:, 0] if channel.alphabet is None else np.full(data.n_rows, np.nan)
            for name, channel in zip(found, described.channels, strict=True)
        ]
        return self._weighted(np.column_stack(columns).astype(np.float64), 1).reshape(data.n_rows, -1)

    @cached_property
    def _emitted(self) -> Data:
        """The data that `_emission` observes."""
        if self._weights is None or self._emission is None:
            return self._data
        return self._data.replaced(values=self._observed, levels=(None,), columns=None)

    @cached_property
    def _distribution(self) -> Distribution:
        distribution = (self._emission or self._process.emission).predictive(self._predicted, self._emitted)
        return distribution if self._emission else self._sampled_sum(distribution, self._of_channels)

    @property
    def _of_channels(self) -> Scenarios:
        emission, data = self._process.emission, self._data

        def draw(n: int, random: np.random.Generator) -> Array:
            states = choose(self._predicted, np.tile(np.arange(data.n_rows), n), random).reshape(n, -1)
            if not emission.lookback:
                return emission.scenarios(states, data, random)
            distribution = emission.predictive(self._predicted, data)  # each row follows the data, not the draws
            with np.errstate(all="ignore"):
                return np.array([distribution.sample(path, random) for path in states])

        return Scenarios.of(emission, draw, data.n_rows)

    @property
    def _scenarios(self) -> Scenarios:
        scenarios = self._of_weighted_sum(self._of_channels)
        if not self._is_cumulative or self._weights is not None:
            return scenarios
        return scenarios._replace(draw=lambda n, random: self._amounts(scenarios.draw(n, random), 2))

    def _as_shown(self, values: Array, is_spread: bool = False) -> Array:
        data = self._data
        if self._is_cumulative and not is_spread:
            sums = np.nancumsum(np.vstack([np.zeros(self._observed.shape[1]), self._observed]), axis=0)
            sums = sums[:-1] - sums[data.offsets[:-1].repeat(data.lengths)]
            values = values + sums.reshape(values.shape[1:])
        return frozen(data.in_callers_order(values.swapaxes(0, 1)).swapaxes(0, 1))

    @cached_property
    def log_scores(self) -> FloatArray:
        """The (rows,) log-density of what each row turned out to be. It is NaN for a row that is no evidence.

        Examples
        --------
        >>> wh.HMM([[1]], wh.Poisson([2])).filter([0, None]).predictive.log_scores.round(2)
        array([-2., nan])
        """
        if self._emission is None:
            raise ModelError(f"A weighted sum of a {type(self._process.emission).__name__} has no density to score.")
        scores = row_scores(*self._emission.evidence(self._emitted, True), self._predicted.shape[1])
        if self._weights is None:
            found = engine.step_log_likelihoods(self._process.trellis(self._data)._replace(ends=False))
        else:
            found = np.logaddexp.reduce(logarithm(self._predicted) + scores, axis=1)
        is_evidence = (np.abs(scores) > NO_EVIDENCE).any(axis=1) | self._emission.changes_chain
        return frozen(self._data.in_callers_order(np.where(is_evidence, found, np.nan)))

    @property
    def log_score(self) -> float:
        """The mean of `log_scores`. Higher is better, and on new data it compares any two models.

        Examples
        --------
        >>> round(wh.HMM([[1]], wh.Poisson([2])).filter([0, None, 1]).predictive.log_score, 2)
        -1.65
        """
        known = self.log_scores[self.log_scores == self.log_scores]
        return float(known.mean()) if len(known) else np.nan

    @np.errstate(all="ignore")
    def coverage(self, q: float | Sequence[float]) -> Any:
        """Return the share of the observations that fell at or below their forecast's quantile.

        If the model is right that is `q`, or for counts a little more.

        Parameters
        ----------
        q : float or list of float
            Levels between 0 and 1.

        Returns
        -------
        float or array
            It has an axis for any channels, and then one for a list of levels.

        Examples
        --------
        >>> wh.HMM([[1]], wh.Gaussian([0], [1])).filter([-3, 0.2, 1, -0.5]).predictive.coverage(0.05)
        0.25
        """
        levels, distribution = checked_levels(q), self._distribution
        y = self._observed.reshape(-1, *distribution.shape)
        below = np.where(y == y, distribution.cdf(np.nextafter(y, -np.inf)), np.nan)
        shares = (below[..., None] < levels.ravel()).sum(axis=0) / (below == below).sum(axis=0)[..., None]
        return shares if levels.ndim else shares[..., 0] if distribution.shape else shares.item()

    def _columns(self, rows: Any) -> Columns:
        if self._weights is not None or self._process.emission.describe().symbols is None:
            observed = self._observed if self._observed.shape[1] > 1 else self._observed[:, 0]
            yield from self._numeric_columns("observed", self._as_shown(observed[None])[0, rows])
        yield from self._mean_columns(rows)
        if self._emission is not None:
            yield "log_score", self.log_scores[rows]

    def _frame(self, columns: dict[str, Array], backend: str | None) -> Any:
        return self._data.to_frame(columns, backend)

    def _count_rows(self) -> int:
        return self._data.n_rows

    def _heading(self) -> str:
        return f"One-step forecasts{self._subject()}"


def scored_predictions(process: Process, data: Data, predicted: FloatArray) -> FloatArray:
    """Return each stored row's predicted probabilities, of histories of states if the emission reads those."""
    if process.emission.lookback and (trellis := process.trellis(data)).evidence.reported != predicted.shape[1]:
        logs = engine.log_predictions(trellis)
        return normalise_rows(np.exp(logs - logs.max(axis=1, keepdims=True)))
    return data.in_stored_order(predicted, "predictions")
