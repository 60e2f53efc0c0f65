"""The standard error and the interval of any function of a fitted model, and the covariance of its estimates.

The standard error is the delta method's. The interval is Wald's on the scale, plain, logarithmic or logit, on which
the function is most nearly linear in the parameters' own unbounded scales. So it stays within the function's range.
"""

from collections.abc import Callable, Iterator, Mapping
from itertools import islice
from statistics import NormalDist
from typing import Any

import numpy as np
lazy from scipy.linalg import expm

from wonham.common.arrays import Array, FloatArray, Immutable, frozen
from wonham.common.pickling import Pickled
from wonham.common.schema import suggestion
from wonham.data import make_frame
from wonham.errors import DataError, ModelError
from wonham.inference import Process
from wonham.learn.covariance import STEP
from wonham.learn.progress import Progress
from wonham.learn.uncertainty import Uncertainty, wald_limits
from wonham.parameters import (
    COVARIANCE,
    LAW,
    MULTIPLE,
    NON_NEGATIVE,
    POSITIVE,
    PROBABILITY,
    Block,
    Values,
    confidence,
    one_of,
    whole_number,
)
lazy from wonham import show

SCALES = ("auto", "logit", "log", "identity")
_MOST_SLOPES = 2**27  # parameters times quantities
_MOST_DRAWS = 100_000
_ROUNDING = 32 * np.finfo(np.float64).eps
_STRANDED = 100.0  # how many times its standard error a quantity bends over one, where it sits on a boundary
_PROBES, _REACH = 12, 2.0  # pairs of opposite points at which the scales are compared, and their spread in errors
_HANDICAP = 3.0  # how many times worse than the best a bounded scale may fit, and still be chosen
_LONGEST_STRIDE = 5.0  # in a logarithm, since an entry on its boundary has a vast relative error
_ROWS_SHOWN = 40


class _Arrays(Immutable, Pickled):
    """A result whose document is its attributes."""

    def __init__(self, **attributes: Any) -> None:
        vars(self).update({name: frozen(at) if isinstance(at, np.ndarray) else at for name, at in attributes.items()})

    def _document(self) -> dict[str, Any]:
        return dict(vars(self))

    @classmethod
    def _from_document(cls, document: dict[str, Any]) -> Any:
        return cls(**document)


class Derived(_Arrays):
    """A function of a fitted model, with its uncertainty. `Fit.derive` returns one.

    Attributes
    ----------
    estimate, standard_error, lower, upper : float or ndarray
        Each has the shape that the function returns. The last three are NaN where the data does not determine the
        value, or where it rests only on parameters that are on a boundary.
    level : float
        The confidence level of the limits.

    Examples
    --------
    >>> fit = wh.fit([3, 5, 4, 4], 1, wh.Poisson)
    >>> fit.derive(lambda model: 1 / model.emission.rate[0])
    estimate  std error    2.5%   97.5%
        0.25     0.0625  0.1532  0.4081
    """

    _kind = "Derived"
    estimate: Any
    standard_error: Any
    lower: Any
    upper: Any
    level: float

    def _columns(self) -> dict[str, Any]:
        shape, arrays = np.shape(self.estimate), (self.estimate, self.standard_error, self.lower, self.upper)
        entries = {"entry": [str(list(index)) for index in np.ndindex(shape)]} if shape else {}
        return entries | dict(zip(("estimate", "std_error", "lower", "upper"), map(np.ravel, arrays), strict=True))

    def to_frame(self, backend: str | None = None) -> Any:
        """Return a table with a row for each entry.

        Parameters
        ----------
        backend : {"polars", "pandas", "pyarrow"}, optional
            The library of the frame. The default is Polars.

        Returns
        -------
        DataFrame

        Examples
        --------
        >>> wh.fit([3, 5, 4, 4], 1, wh.Poisson).derive(lambda model: model.emission.rate).to_frame().columns
        ['entry', 'estimate', 'std_error', 'lower', 'upper']
        """
        return make_frame(self._columns(), backend)

    def __repr__(self) -> str:
        titles = {
            "std_error": "std error",
            "lower": f"{50 - 50 * self.level:g}%",
            "upper": f"{50 + 50 * self.level:g}%",
        }
        columns = [
            (titles.get(name, name), [cell if name == "entry" else f"{cell:.4g}" for cell in cells[:_ROWS_SHOWN]])
            for name, cells in self._columns().items()
        ]
        more = np.size(self.estimate) - _ROWS_SHOWN
        return str(show.text_table(columns)) + f"\nand {more:,} more" * (more > 0)


class Covariance(_Arrays):
    """The covariance of a fit's estimates, labelled by path. `Fit.covariance` returns one.

    `np.asarray` gives the matrix. Index it by two labels for one number, or by whole paths for a block.

    Attributes
    ----------
    labels : tuple of str
        The path of each fitted entry. Entries that are fixed have none.
    matrix : ndarray of shape (entries, entries)
        It is singular where entries are tied or sum to 1. An entry without a standard error has NaN.

    Examples
    --------
    >>> covariance = wh.fit([1.0, 2.0, 3.0, 2.0], 1, wh.Gaussian).covariance()
    >>> covariance.labels
    ('emission.mean[0]', 'emission.std[0]')
    >>> round(covariance["emission.mean[0]", "emission.mean[0]"], 3)
    0.125
    """

    _kind = "Covariance"
    labels: tuple[str, ...]
    matrix: FloatArray

    @property
    def shape(self) -> tuple[int, ...]:
        """The shape of the matrix.

        Examples
        --------
        >>> wh.fit([1.0, 2.0, 3.0, 2.0], 1, wh.Gaussian).covariance().shape
        (2, 2)
        """
        return self.matrix.shape

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        return np.array(self.matrix, dtype)

    def _positions(self, path: Any) -> Any:
        if not isinstance(path, str):
            return np.arange(len(self.labels))[path]
        if path in self.labels:
            return self.labels.index(path)
        if not (below := [at for at, label in enumerate(self.labels) if label.startswith((f"{path}[", f"{path}."))]):
            raise ModelError(f"The covariance has no entry {path!r:.60}.{suggestion(path, self.labels)}")
        return below

    def __getitem__(self, paths: Any) -> Any:
        rows, columns = map(self._positions, paths if isinstance(paths, tuple) else (paths, paths))
        block = self.matrix[rows][..., columns]
        return block if block.ndim else float(block)

    def to_frame(self, backend: str | None = None) -> Any:
        """Return the matrix as a table, with the column `parameter` and then a column for each label.

        Parameters
        ----------
        backend : {"polars", "pandas", "pyarrow"}, optional
            The library of the frame. The default is Polars.

        Returns
        -------
        DataFrame

        Examples
        --------
        >>> wh.fit([3, 5, 4, 4], 1, wh.Poisson).covariance().to_frame().columns
        ['parameter', 'emission.rate[0]']
        """
        return make_frame({"parameter": list(self.labels)} | dict(zip(self.labels, self.matrix, strict=True)), backend)

    def __repr__(self) -> str:
        return f"Covariance of {len(self.labels):,} estimates"


def derive(
    uncertainty: Uncertainty, function: Callable[[Process], Any], fitted: Process, level: Any, scale: str, draws: Any
) -> Derived:
    """Return a function's value at the `fitted` model, with its uncertainty. This is `Fit.derive`."""
    z, normal = NormalDist().inv_cdf((1 + confidence(level)) / 2), uncertainty.normal
    one_of(scale, "scale", SCALES)
    if draws is not None and scale != "auto":
        raise ModelError("With draws= the limits are quantiles, which have no scale. Leave out scale=.")
    count = 0 if draws is None else whole_number(draws, "draws", 2, _MOST_DRAWS)
    shape = (estimates := _numbers(function(fitted))).shape
    if estimates.size * max(len(normal.factor), count) > _MOST_SLOPES:
        raise ModelError(f"The function's {estimates.size:,} numbers times its calls are over {_MOST_SLOPES:,}.")

    def value_at(values: Values) -> FloatArray:
        if (found := _numbers(function(normal.process_at(values)))).shape != shape:
            raise ModelError(f"The function returns the shape {shape} at the estimates, and {found.shape} beside them.")
        progress()
        return found.ravel()

    with Progress("Derived quantities", "") as progress:
        estimates, centre = estimates.ravel(), value_at(normal.top.values)
        bends = np.zeros(len(centre))

        def change(ends: tuple[Values, Values]) -> FloatArray:
            above, below = (_difference(value_at(values), centre) for values in ends)
            bends[:] += np.abs(above + below)
            return above - below

        slopes = normal.slopes(map(change, normal.neighbours()), len(centre))
        errors = normal.errors(slopes)
        # On a boundary a coordinate moves its parameter only to the second order, and one that is held not at all.
        is_stranded = bends / STEP**2 > _STRANDED * errors
        if normal.held.any():
            is_stranded |= (errors == 0) & (_difference(value_at(normal.values_at(1e-6 * normal.held)), centre) != 0)
        errors = np.where(is_stranded | np.isnan(estimates), np.nan, errors)
        if count:
            drawn = np.array([value_at(values) for values, _ in _drawn(uncertainty, (count + 1) // 2, 1.0)])
            limits = np.quantile(drawn, [(1 - level) / 2, (1 + level) / 2], axis=0, method="nearest")
            limits[:, np.isnan(errors)] = np.nan
        else:
            scales = np.full(len(centre), "identity" if scale == "auto" else scale)
            if scale == "auto" and (errors > 0).any():
                probes = _drawn(uncertainty, _PROBES, _REACH)
                scales = _most_linear(centre, ((_attempt(value_at, values), step @ slopes) for values, step in probes))
            limits = _limits(estimates, z * errors, scales)
    arrays = (array.reshape(shape) if shape else array.item() for array in (estimates.copy(), errors, *limits))
    return Derived(
        **dict(zip(("estimate", "standard_error", "lower", "upper"), arrays, strict=True)), level=float(level)
    )


def _limits(estimates: FloatArray, margins: FloatArray, scales: Array) -> FloatArray:
    if ((scales == "logit") & ((estimates < 0) | (estimates > 1))).any():
        raise ModelError("scale='logit' is for values from 0 to 1.")
    limits = np.empty((2, len(estimates)))
    for name in SCALES[1:]:
        limits[:, scales == name] = wald_limits(name, estimates[scales == name], margins[scales == name])
    return limits


def _numbers(result: Any) -> FloatArray:
    try:
        if result is None or isinstance(result, str | Mapping):
            raise TypeError
        return np.array(result.toarray() if hasattr(result, "toarray") else result, np.float64)
    except TypeError, ValueError:
        raise ModelError(f"The function must return a number or an array of them, not {result!r:.60}.") from None


def _difference(values: FloatArray, centre: FloatArray) -> FloatArray:
    """Subtract, with 0 for what differs only by rounding and for an infinity that stays so."""
    with np.errstate(invalid="ignore"):
        return np.where(
            (values == centre) | (np.abs(values - centre) < _ROUNDING * np.abs(centre)), 0.0, values - centre
        )


def _attempt(value_at: Callable[[Values], FloatArray], values: Values) -> FloatArray | None:
    """Return the function's value at a probe, or None if that lies too far out to be a model."""
    try:
        with np.errstate(all="ignore"):
            return value_at(values)
    except ModelError, DataError, np.linalg.LinAlgError:
        return None


def _drawn(uncertainty: Uncertainty, pairs: int, spread: float) -> Iterator[tuple[Values, FloatArray]]:
    """Yield opposite pairs of draws that are normal on the parameters' own scales, each with its step in coordinates.

    `spread` multiplies the standard errors. The draws are the same on every call.
    """
    normal, random = uncertainty.normal, np.random.default_rng(0)
    steps = (normal.factor @ random.normal(0, spread, normal.factor.shape[1]) for _ in range(pairs))
    for step in (sign * drawn for drawn in steps for sign in (1, -1)):
        changes, values = iter(np.nan_to_num(step @ uncertainty.slopes)), {}
        for key, block in normal.objective.blocks.items():
            change = np.zeros(block.start.shape)
            change[block.free] = list(islice(changes, block.free.sum()))
            values[key] = np.where(block.free, _moved(block, normal.top.values[key], change), normal.top.values[key])
        yield values, step


def _moved(block: Block, values: FloatArray, change: FloatArray) -> FloatArray:
    """Move a parameter in a straight line on its unbounded scale, so that to the first order it gains `change`."""

    def grown(amounts: FloatArray, gains: FloatArray) -> FloatArray:
        return amounts * np.exp(np.clip(gains / np.maximum(amounts, 1e-200), -_LONGEST_STRIDE, _LONGEST_STRIDE))

    if block.domain in (POSITIVE, NON_NEGATIVE, MULTIPLE):
        return grown(values, change)
    if block.domain is PROBABILITY:
        return (chance := grown(values, change)) / (chance + grown(1 - values, -change))
    if block.domain is LAW:
        shares = grown(values, change) * block.free
        return shares * block.mass / np.maximum(shares.sum(axis=-1, keepdims=True), 1e-300)
    if block.domain is COVARIANCE:
        moved = values @ expm(np.linalg.solve(values, change))
        return (moved + moved.mT) / 2
    return values + change


def _most_linear(centre: FloatArray, probes: Iterator[tuple[FloatArray | None, FloatArray]]) -> Array:
    """Name each quantity's scale, given its values at the probes and the changes that its slopes predict there."""
    misses = np.zeros((3, len(centre)))
    with np.errstate(all="ignore"):
        for values, predicted in probes:
            if values is not None:
                logs = np.log(values / centre)
                odds = np.where((centre > 0) & (centre < 1), logs - np.log((1 - values) / (1 - centre)), np.nan)
                misses += np.abs(np.array([odds * centre * (1 - centre), logs * centre, values - centre]) - predicted)
    misses = np.nan_to_num(misses, nan=np.inf, posinf=np.inf)
    is_good = np.isfinite(misses) & (misses <= _HANDICAP * np.min(misses, axis=0))
    return np.array(SCALES[1:])[np.where(is_good.any(axis=0), is_good.argmax(axis=0), 2)]
