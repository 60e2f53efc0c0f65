"""The columns that each factor of a formula makes, and what it learns from the data to make them again.

What is learnt is a small table of plain values, which a model file holds: a category's levels, a spline's knots.
"""

import ast
import math
from collections.abc import Mapping
from functools import cached_property
from typing import Any, ClassVar

import numpy as np
lazy from scipy.interpolate import BSpline, CubicSpline
lazy from scipy.linalg import null_space

from wonham.common.arrays import Array, FloatArray, IntArray
from wonham.common.names import listed
from wonham.common.schema import check_keys
from wonham.data import Data, NamedInput, seconds_in
from wonham.errors import DataError, ModelError
from wonham.formulas.syntax import RANDOM, Factor, evaluate
from wonham.parameters import POSITIVE, REAL, numbers, whole_number

_MOST_FUNCTIONS = 100  # of one basis


class Basis:
    """A factor that is one column of numbers. Subclasses make other columns of those numbers."""

    keys: ClassVar[tuple[str, ...]] = ()  # of what it learns
    n_penalised = 0  # its last columns have coefficients that are independent normal with one variance
    width = 1

    def __init__(self, factor: Factor, learnt: Mapping[str, Any]) -> None:
        check_keys(learnt, self.keys, self.keys, f"what is learnt of {factor.label}")
        self.factor, self.learnt = factor, dict(learnt)

    def _array(self, key: str, dimensions: int = 1) -> FloatArray:
        return numbers(self.learnt[key], f"The {key} of {self.factor.label}", REAL, [dimensions], "numbers")

    def _knots(self, fewest: int) -> FloatArray:
        knots = self._array("knots")
        if not fewest <= len(knots) <= _MOST_FUNCTIONS + 2 or (np.diff(knots) <= 0).any():
            raise ModelError(f"The knots of {self.factor.label} must be {fewest} or more numbers in rising order.")
        return knots

    @classmethod
    def learn(cls, factor: Factor, x: FloatArray) -> dict[str, Any]:
        return {}

    def names(self, is_full: bool) -> list[str]:
        """Name its columns. A category that `is_full` has one for its first level too."""
        label = self.factor.label
        return [label] if self.width == 1 else [f"{label}[{at + 1}]" for at in range(self.width)]

    def columns(self, data: Data, needed: Array, is_full: bool) -> FloatArray:
        """Return the (rows, columns) values, with zeros in the rows that are not `needed`."""
        x = values_of(self.factor, data, needed)
        if needed.all():
            return self._of(x)
        columns = np.zeros((len(x), self.width))
        if needed.any():
            columns[needed] = self._of(x[needed])
        return columns

    def _of(self, x: FloatArray) -> FloatArray:
        return x[:, None]


def values_of(factor: Factor, data: Data, needed: Array) -> FloatArray:
    """Return the numbers that a factor's argument stands for, which must be finite in the `needed` rows."""
    is_dated = isinstance(factor.options.get("period"), str)
    x = evaluate(factor.argument, lambda name: NamedInput(data, name).numbers(needed, is_dated))
    if (wrong := needed & ~np.isfinite(x)).any():
        row = wrong.argmax()
        raise DataError(f"{factor.label} is {x[row]} at {data.place(row)}; it must be a finite number.")
    return x


def _whole(factor: Factor, option: str, least: int, most: int = _MOST_FUNCTIONS) -> int:
    return whole_number(factor.options[option], f"{option} in {factor.label}", least, most)


def _period(factor: Factor) -> float:
    """Return the period in the input's own units or, if it is a word such as "day", in seconds."""
    if isinstance(period := factor.options["period"], str):
        return seconds_in(period)
    return float(numbers(period, f"period in {factor.label}", POSITIVE, [0], "a number, or a word such as 'day'"))


def _require_distinct(factor: Factor, x: FloatArray, fewest: int) -> FloatArray:
    if len(distinct := np.unique(x)) < fewest:
        raise DataError(f"{factor.label} needs {fewest} or more distinct values, and the data has {len(distinct)}.")
    return distinct


class Standardised(Basis):
    """`center(x)` and `scale(x)`."""

    keys = "mean", "std"

    @classmethod
    def learn(cls, factor: Factor, x: FloatArray) -> dict[str, Any]:
        _require_distinct(factor, x, 2)
        return {"mean": float(x.mean()), "std": float(x.std(ddof=1)) if factor.basis == "scale" else 1.0}

    def __init__(self, factor: Factor, learnt: Mapping[str, Any]) -> None:
        super().__init__(factor, learnt)
        self._mean = self._array("mean", 0)
        self._std = numbers(learnt["std"], f"The std of {factor.label}", POSITIVE, [0], "a number")

    def _of(self, x: FloatArray) -> FloatArray:
        return ((x - self._mean) / self._std)[:, None]


class Polynomial(Basis):
    """`poly(x, degree)`: as in R, polynomials that are orthonormal over the rows that they were learnt from."""

    keys = "alpha", "norms"  # of their three-term recurrence

    @classmethod
    def learn(cls, factor: Factor, x: FloatArray) -> dict[str, Any]:
        _require_distinct(factor, x, (degree := _whole(factor, "degree", 1, 20)) + 1)
        alpha, norms, before, current = [], [math.sqrt(len(x))], 0 * x, np.full(len(x), 1 / math.sqrt(len(x)))
        for _ in range(degree):
            alpha.append(float(x @ current**2))
            following = (x - alpha[-1]) * current - norms[-1] * before
            norms.append(float(np.linalg.norm(following)))
            before, current = current, following / norms[-1]
        return {"alpha": alpha, "norms": norms}

    def __init__(self, factor: Factor, learnt: Mapping[str, Any]) -> None:
        super().__init__(factor, learnt)
        self.width, self._alpha, self._norms = _whole(factor, "degree", 1, 20), *map(self._array, self.keys)
        if not len(self._alpha) == self.width == len(self._norms) - 1 or self._norms.min() <= 0:
            raise ModelError(f"{factor.label} needs {self.width} of alpha, and {self.width + 1} positive norms.")

    def _of(self, x: FloatArray) -> FloatArray:
        if self.factor.options["raw"]:
            return x[:, None] ** np.arange(1, self.width + 1)
        columns = [np.zeros(len(x)), np.full(len(x), 1 / self._norms[0])]
        for alpha, norm, following in zip(self._alpha, self._norms, self._norms[1:], strict=False):
            columns.append(((x - alpha) * columns[-1] - norm * columns[-2]) / following)
        return np.column_stack(columns[2:])


class BSplines(Basis):
    """`bs(x, df)`: as in R, B-splines with knots at quantiles, less the first, which the intercept makes up for."""

    keys = ("knots",)  # with the two ends

    @classmethod
    def learn(cls, factor: Factor, x: FloatArray) -> dict[str, Any]:
        degree, inner = _whole(factor, "degree", 1, 5), factor.options["knots"]
        if inner is None:
            count = 0 if factor.options["df"] is None else _whole(factor, "df", degree) - degree
            inner = np.quantile(x, np.linspace(0, 1, count + 2)[1:-1])
        elif factor.options["df"] is not None:
            raise ModelError(f"Give {factor.label} its df or its knots, not both.")
        else:
            inner = np.sort(numbers(inner, f"knots in {factor.label}", REAL, [0, 1], "a list of numbers").ravel())
        if (np.diff(knots := np.r_[x.min(), inner, x.max()]) <= 0).any():
            raise DataError(f"The knots of {factor.label} must differ and lie within the data: {listed(knots)}.")
        return {"knots": knots.tolist()}

    def __init__(self, factor: Factor, learnt: Mapping[str, Any]) -> None:
        super().__init__(factor, learnt)
        knots, degree = self._knots(2), _whole(factor, "degree", 1, 5)
        self.width = len(knots) + degree - 2
        self._spline = BSpline(np.pad(knots, degree, "edge"), np.eye(self.width + 1)[:, 1:], degree)

    def _of(self, x: FloatArray) -> FloatArray:
        return self._spline(x)


class Cycle(Basis):
    """`cycle(x, period, harmonics)`: a cosine and a sine of each harmonic."""

    def __init__(self, factor: Factor, learnt: Mapping[str, Any]) -> None:
        super().__init__(factor, learnt)
        self._period, self.width = _period(factor), 2 * _whole(factor, "harmonics", 1, _MOST_FUNCTIONS // 2)

    def names(self, is_full: bool) -> list[str]:
        return [f"{self.factor.label}[{wave}{at + 1}]" for at in range(self.width // 2) for wave in ("cos", "sin")]

    def _of(self, x: FloatArray) -> FloatArray:
        angles = np.outer(x % self._period / self._period, 2 * np.pi * np.arange(1, self.width // 2 + 1))
        return np.dstack([np.cos(angles), np.sin(angles)]).reshape(len(x), -1)


class Smooth(Basis):
    """`s(x, k, period)`: a natural or periodic cubic spline with k knots, penalised by its squared second derivative.

    Its columns average 0 over the rows that it was learnt from, and are turned so that the penalty is the sum of their
    coefficients' squares. A natural spline's straight line has no penalty, and comes first.
    """

    keys = "knots", "heights"  # of each column at each knot

    @classmethod
    def learn(cls, factor: Factor, x: FloatArray) -> dict[str, Any]:
        count, is_periodic = _whole(factor, "k", 4), factor.options["period"] is not None
        distinct = _require_distinct(factor, x % _period(factor) if is_periodic else x, 3)
        count = min(count, len(distinct) + is_periodic)
        knots = (
            np.linspace(0, _period(factor), count) if is_periodic else np.quantile(distinct, np.linspace(0, 1, count))
        )
        heights = np.eye(count - 1)[np.r_[: count - 1, 0]] if is_periodic else np.eye(count)
        columns = (spline := _cubic(knots, heights, is_periodic))(x)
        # The second derivative is linear between the knots, so Simpson's rule integrates its square exactly.
        ends, middles, gaps = spline(knots, 2), spline((knots[1:] + knots[:-1]) / 2, 2), np.diff(knots)[:, None]
        penalty = sum(share * part.T @ (gaps * part) for share, part in ((1, ends[1:]), (1, ends[:-1]), (4, middles)))
        centred = null_space(columns.mean(axis=0, keepdims=True))
        roughness, axes = np.linalg.eigh(centred.T @ penalty @ centred)
        straight = int(not is_periodic)
        turn = centred @ axes[:, straight:] / np.sqrt(roughness[straight:])
        # A variance of 1 then moves the curve by about 1.
        heights = heights @ turn / math.sqrt(np.square(columns @ turn).sum() / len(x))
        if straight:
            heights = np.column_stack([(knots - x.mean()) / x.std(), heights])
        return {"knots": knots.tolist(), "heights": heights.tolist()}

    def __init__(self, factor: Factor, learnt: Mapping[str, Any]) -> None:
        super().__init__(factor, learnt)
        knots, heights, is_periodic = self._knots(3), self._array("heights", 2), factor.options["period"] is not None
        if heights.shape != (len(knots), len(knots) - 1 - is_periodic) or (
            is_periodic and (heights[0] != heights[-1]).any()
        ):
            raise ModelError(f"The heights of {factor.label} are not those of its columns at its knots.")
        self.width, self.n_penalised = heights.shape[1], len(knots) - 2
        self._spline, self._range = _cubic(knots, heights, is_periodic), None if is_periodic else knots[[0, -1]]

    def _of(self, x: FloatArray) -> FloatArray:
        if self._range is None or ((inside := np.clip(x, *self._range)) == x).all():
            return self._spline(x)
        return self._spline(inside) + self._spline(inside, 1) * (x - inside)[:, None]  # it goes straight on


def _cubic(knots: FloatArray, heights: FloatArray, is_periodic: bool) -> Any:
    return CubicSpline(knots, heights, bc_type="periodic" if is_periodic else "natural")


class Category(Basis):
    """Text, or `C(x)`: a column of 0 and 1 for each level but the first, which is the reference."""

    keys = ("levels",)
    levels: list[Any]

    @classmethod
    def learn_from(cls, factor: Factor, data: Data, needed: Array) -> dict[str, Any]:
        codes, found = cls._coded(factor, data, needed)
        present = {_key(found[code]): _plain(found[code]) for code in np.flatnonzero(np.bincount(codes[needed]))}
        levels = sorted(present.values(), key=lambda level: (isinstance(level, str), level))
        if len(levels) < 2:
            raise DataError(f"{factor.label} has only the level {listed(levels)} in the rows that count. Leave it out.")
        if (reference := factor.options.get("reference")) is not None:
            if _key(reference) not in present:
                raise DataError(f"{factor.label} has no level {reference!r:.60}. Its levels are {listed(levels)}.")
            levels.sort(key=lambda level: _key(level) != _key(reference))
        return {"levels": levels}

    def __init__(self, factor: Factor, learnt: Mapping[str, Any]) -> None:
        super().__init__(factor, learnt)
        levels = self.levels = learnt["levels"]
        is_plain = isinstance(levels, list | tuple) and all(isinstance(level, str | int | float) for level in levels)
        if not is_plain or not 1 < len(self._positions) == len(levels):
            raise ModelError(f"The levels of {factor.label} must be a list of two or more distinct names or numbers.")

    @cached_property
    def _positions(self) -> dict[str, int]:
        return {_key(level): at for at, level in enumerate(self.levels)}

    @staticmethod
    def _coded(factor: Factor, data: Data, needed: Array) -> tuple[Array, tuple[Any, ...]]:
        if isinstance(factor.argument, ast.Name):
            return NamedInput(data, factor.argument.id).coded(needed)
        found, codes = np.unique(values_of(factor, data, needed), return_inverse=True)
        return codes, tuple(found.tolist())

    def codes(self, data: Data, needed: Array, may_lack: bool = False) -> IntArray:
        """Return the number of each row's level, and the number of levels where it is missing or not needed."""
        if not needed.any():
            return np.full(len(needed), len(self.levels))
        codes, found = self._coded(self.factor, data, needed & (not may_lack))
        table = np.array([*(self._positions.get(_key(level), -1) for level in found), len(self.levels)])
        if (numbers := np.where(needed, table[codes], len(self.levels))).min() < 0:
            level = found[codes[row := numbers.argmin()]]
            advice = " For one that is new, leave the id missing, and its effects are 0." * may_lack
            raise DataError(
                f"Unknown level {_plain(level)!r:.60} of {self.factor.label} at {data.place(row)}. "
                f"The model's levels are {listed(self.levels)}.{advice}"
            )
        return numbers

    def names(self, is_full: bool) -> list[str]:
        label = self.factor.inputs[0] if isinstance(self.factor.argument, ast.Name) else self.factor.label
        return [f"{label}[{level}]" for level in self.levels[not is_full :]]

    def columns(self, data: Data, needed: Array, is_full: bool) -> FloatArray:
        return 1.0 * (self.codes(data, needed)[:, None] == np.arange(not is_full, len(self.levels)))


def _plain(level: Any) -> Any:
    if isinstance(level, int | float):
        return int(level) if isinstance(level, int) or level.is_integer() else level
    return str(level)


def _key(level: Any) -> str:
    """Spell a level so that it is the same in a frame and in a file, where an id may be a number or text."""
    return str(_plain(level))


_KINDS: dict[str, type[Basis]] = {
    **dict.fromkeys(("C", "factor", RANDOM), Category),
    **dict.fromkeys(("center", "scale"), Standardised),
    **{"poly": Polynomial, "bs": BSplines, "cycle": Cycle, "s": Smooth},
}


def basis_of(factor: Factor, learnt: Any) -> Basis:
    """Return a factor's basis, given what was learnt of it. A bare name is a category if it has levels."""
    return _KINDS.get(factor.basis, Category if learnt and not factor.basis else Basis)(factor, learnt)


def learn(factor: Factor, data: Data, needed: Array) -> dict[str, Any]:
    """Learn a factor's levels or knots from the rows that are `needed`."""
    kind, is_name = _KINDS.get(factor.basis, Basis), not factor.basis and isinstance(factor.argument, ast.Name)
    if kind is Category or (is_name and NamedInput(data, factor.label).is_category):
        return Category.learn_from(factor, data, needed)
    return kind.learn(factor, values_of(factor, data, needed)[needed])
